//go:build upgrade

package upgrade_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

const driver = "disks.csi.example.com"

var flags = []string{
	"--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=2s", "--node-status-update-frequency=5s",
	"--controllers=*,node-health-controller,volume-attachment-controller,multi-attach-controller",
	"--manage-node-taints", "--fence-dead-nodes", "--volume-attacher-name=" + driver,
}

func TestTodaysManagerTakesOverWithNoWrite(t *testing.T) {
	t.Parallel()
	old := build(t, newModule(t, released(t)), library+"/examples/cloud-controller-manager")
	t.Run("aws", func(t *testing.T) {
		t.Parallel()
		takeOver(t, old, clouds.NewAWS(t, moto.Start(t)), "DescribeRouteTables")
	})
	t.Run("gce", func(t *testing.T) {
		t.Parallel()
		takeOver(t, old, clouds.NewGCE(t), "routes.list", v1.TaintNodeNetworkUnavailable) // The route turns into a blackhole.
	})
}

// takeOver has the old manager serve two Nodes with a disk each, and fence one. It is
// ended once that Node has the usual taints and these, so that it leaves no work undone.
func takeOver(t *testing.T, old string, cloud clouds.Cloud, listRoutes string, taints ...string) {
	c := cluster{t, controlplane.Start(t), cloud}
	machines := cloud.Launch(t, 2)
	live, dead := machines[0], machines[1]
	c.join(live, "10.244.0.0/24")
	deadKubelet := c.join(dead, "10.244.1.0/24")
	c.Manager = old
	manager := cloud.StartManager(t, c.Plane, flags...)
	c.AwaitServedNodes(t, 2)
	c.attach("live", live)
	deadDisk := c.attach("dead", dead)
	deadKubelet.Pause()
	cloud.Stop(t, dead)
	c.awaitTaints(dead, append(taints, v1.TaintNodeOutOfService, v1.TaintNodeUnreachable, api.TaintNodeShutdown)...)
	c.awaitCalls(listRoutes, 3)
	manager.Signal(os.Kill)
	manager.Wait(t)

	before := c.cloudWrites()
	kubeconfig, apiWrites := c.recordWrites()
	c.Manager = ""
	cloud.StartManager(t, c.Plane, append(slices.Clone(flags), "--kubeconfig="+kubeconfig)...)
	c.awaitCalls(listRoutes, 30) // A minute, which is longer than any confirmation and the grace period.
	if writes := apiWrites(); len(writes) > 0 {
		t.Errorf("it wrote to the API server: %q", writes)
	}
	if diff := cmp.Diff(before, c.cloudWrites()); diff != "" {
		t.Errorf("it wrote to the cloud:\n%s", diff)
	}

	// What it inherited is its own to undo.
	check(t, c.Client.StorageV1().VolumeAttachments().Delete(t.Context(), "dead", metav1.DeleteOptions{}))
	process.Eventually(t, "the fenced machine's disk is free", func() error {
		if holders := cloud.Holders(t, deadDisk); len(holders) > 0 {
			return fmt.Errorf("%v holds it", holders)
		}
		return nil
	})
}

type cluster struct {
	t *testing.T
	*controlplane.Plane
	cloud clouds.Cloud
}

func (c cluster) join(m clouds.Machine, podCIDR string) *fake.Kubelet {
	_, err := c.Client.StorageV1().CSINodes().Create(c.t.Context(), &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: m.NodeName},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: driver, NodeID: m.ID}}},
	}, metav1.CreateOptions{})
	check(c.t, err)
	node := fake.Instance{Name: m.NodeName}.Node(podCIDR)
	kubelet, err := fake.StartKubelet(c.t.Context(), c.Client, node, fake.KubeletOptions{Uninitialized: true})
	check(c.t, err)
	c.t.Cleanup(kubelet.Stop)
	return kubelet
}

func (c cluster) attach(volume string, m clouds.Machine) (disk string) {
	disk = c.cloud.AddDisk(c.t)
	c.AddHeldVolume(c.t, &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: volume},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: m.NodeName},
	}, disk)
	process.Eventually(c.t, "the disk is attached", func() error {
		va, err := c.Client.StorageV1().VolumeAttachments().Get(c.t.Context(), volume, metav1.GetOptions{})
		if err == nil && !va.Status.Attached {
			err = fmt.Errorf("its status is %+v", va.Status)
		}
		return err
	})
	return disk
}

func (c cluster) awaitTaints(m clouds.Machine, keys ...string) {
	process.Eventually(c.t, "the Node is fenced", func() error {
		node, err := c.Client.CoreV1().Nodes().Get(c.t.Context(), m.NodeName, metav1.GetOptions{})
		if err == nil && slices.ContainsFunc(keys, func(key string) bool { return nodes.Taint(node, key) == nil }) {
			err = fmt.Errorf("its taints are %v", node.Spec.Taints)
		}
		return err
	})
}

func (c cluster) awaitCalls(call string, more int) {
	want := c.cloud.Calls()[call] + more
	process.Eventually(c.t, "the manager has looked again and again", func() error {
		if c.cloud.Calls()[call] < want {
			return errors.New("it has not")
		}
		return nil
	})
}

var cloudRead = regexp.MustCompile(`^(Describe|Get)|(\.get|[lL]ist|\.wait)$`)

func (c cluster) cloudWrites() map[string]int {
	writes := c.cloud.Calls()
	for call := range writes {
		if cloudRead.MatchString(call) {
			delete(writes, call)
		}
	}
	return writes
}

// recordWrites returns a kubeconfig for the manager's ServiceAccount, and the writes made
// with it so far. Events, dry runs and questions about permissions do not count.
func (c cluster) recordWrites() (kubeconfig string, writes func() []string) {
	config, _ := c.User(c.t, "system:serviceaccount:kube-system:ccmkit", "system:serviceaccounts")
	target, err := url.Parse(config.Host)
	check(c.t, err)
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.Transport, err = rest.TransportFor(config)
	check(c.t, err)

	var mu sync.Mutex
	var seen []string
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asks := r.Method == http.MethodGet || r.URL.Query().Has("dryRun") || strings.HasSuffix(r.URL.Path, "accessreviews")
		if !asks && !strings.Contains(r.URL.Path, "/events") {
			mu.Lock()
			seen = append(seen, r.Method+" "+r.URL.String())
			mu.Unlock()
		}
		forward.ServeHTTP(w, r)
	}))
	c.t.Cleanup(proxy.Close)

	kubeconfig = filepath.Join(c.t.TempDir(), "kubeconfig")
	check(c.t, clientcmd.WriteToFile(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"proxy": {Server: proxy.URL}},
		Contexts:       map[string]*clientcmdapi.Context{"proxy": {Cluster: "proxy"}},
		CurrentContext: "proxy",
	}, kubeconfig))
	return kubeconfig, func() []string {
		mu.Lock()
		defer mu.Unlock()
		return slices.Clone(seen)
	}
}
