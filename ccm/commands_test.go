package ccm_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	k8sfake "k8s.io/cloud-provider/fake"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// mainStyle is the variable that turns the test binary into a vendor's manager.
const mainStyle = "CCM_TEST_MAIN"

func vendorsMain(style string) {
	k8scloud.RegisterCloudProvider("old", newOldCloud)
	k8scloud.RegisterCloudProvider("native", func(io.Reader) (k8scloud.Interface, error) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		cloud.AddResources(fake.Resource{Type: "network", ID: "net-1", Cluster: "prod"})
		return upstream.To(cloud), nil
	})
	stock, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	opts := ccm.Options{
		ExcludeNodes: labels.SelectorFromSet(labels.Set{"metal": "yes"}), ProviderIDSchemes: []string{"robot"},
		MinNodeAge: time.Minute, LoadBalancers: true, LoadBalancerClasses: []string{"ours"},
	}
	var flags cliflag.NamedFlagSets
	constructors := ccm.Extend(app.DefaultInitFuncConstructors, opts, &flags)
	command := app.NewCloudControllerManagerCommand(stock, nil, constructors, names.CCMControllerAliases(), flags, nil)
	command.AddCommand(ccm.NewInspectCommand(opts), ccm.NewTeardownCommand(opts))
	if style == "cli.Run" {
		os.Exit(cli.Run(command))
	}
	if err := command.Execute(); err != nil {
		log.Fatal(err)
	}
	os.Exit(0)
}

// oldCloud has no routes, and only the first version of Instances. It finds machines
// through its informer, logs, and patches Nodes. Its config is one word for a further flaw.
type oldCloud struct {
	k8sfake.Cloud
	flaw   string
	client kubernetes.Interface
	nodes  corelisters.NodeLister
}

func newOldCloud(config io.Reader) (k8scloud.Interface, error) {
	flaw, err := io.ReadAll(config) // Like many, it panics without a config.
	return &oldCloud{flaw: string(flaw)}, err
}

func (c *oldCloud) Initialize(clients k8scloud.ControllerClientBuilder, _ <-chan struct{}) {
	klog.Info("Starting the old cloud")
	switch c.flaw {
	case "hangs":
		time.Sleep(time.Hour)
	case "exits":
		klog.Exit("no token")
	}
	c.client = kubernetes.NewForConfigOrDie(clients.ConfigOrDie("old"))
	_ = clients.ClientOrDie("old").CoreV1().Nodes().Delete(context.Background(), "up", metav1.DeleteOptions{})
}

func (c *oldCloud) SetInformers(factory informers.SharedInformerFactory) {
	if c.nodes = factory.Core().V1().Nodes().Lister(); c.flaw == "snoops" {
		factory.Core().V1().Secrets().Informer()
	}
}

func (*oldCloud) ProviderName() string                    { return "old" }
func (*oldCloud) Routes() (k8scloud.Routes, bool)         { return nil, false }
func (*oldCloud) Zones() (k8scloud.Zones, bool)           { return nil, false }
func (c *oldCloud) Instances() (k8scloud.Instances, bool) { return c, true }

func (c *oldCloud) InstanceExistsByProviderID(_ context.Context, id string) (bool, error) {
	_, err := c.nodes.Get(path.Base(id))
	return err == nil && path.Base(id) != "gone", nil
}

func (*oldCloud) InstanceShutdownByProviderID(_ context.Context, id string) (bool, error) {
	return path.Base(id) == "off", nil
}

func (c *oldCloud) NodeAddressesByProviderID(ctx context.Context, id string) ([]v1.NodeAddress, error) {
	_, err := c.client.CoreV1().Nodes().Patch(ctx, path.Base(id), types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	return []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}}, err
}

func (*oldCloud) InstanceTypeByProviderID(context.Context, string) (string, error) {
	return "small", nil
}

// smallCluster is an API server that allows no watch, and no look at Secrets.
type smallCluster struct {
	mu     sync.Mutex
	writes []string
}

func (c *smallCluster) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var reply any = struct{}{}
	switch resource := path.Base(r.URL.Path); {
	case r.Method != http.MethodGet:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writes = append(c.writes, r.Method+" dryRun="+r.URL.Query().Get("dryRun"))
	case resource == "secrets" || r.URL.Query().Has("watch"):
		http.Error(w, "no", http.StatusForbidden)
		return
	case resource == "nodes":
		reply = smallClustersNodes()
	case resource == "services":
		reply = v1.ServiceList{Items: []v1.Service{{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web"},
			Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, LoadBalancerClass: new("ours")},
		}}}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(reply) // The client reports a broken reply.
}

func smallClustersNodes() (list v1.NodeList) {
	born := metav1.NewTime(time.Now().Add(-2 * time.Minute))
	for _, id := range []string{"old://up", "old://new", "old://off", "robot://gone", "old://metal"} {
		node := v1.Node{ObjectMeta: metav1.ObjectMeta{Name: path.Base(id), CreationTimestamp: born}, Spec: v1.NodeSpec{ProviderID: id}}
		ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, LastHeartbeatTime: metav1.Now()}
		switch node.Name {
		case "new":
			node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule}}
		case "metal":
			node.Labels = map[string]string{"metal": "yes"}
		case "off", "gone":
			ready.Status, ready.LastHeartbeatTime = v1.ConditionUnknown, born
		}
		node.Status.Conditions = []v1.NodeCondition{ready}
		list.Items = append(list.Items, node)
	}
	return list
}

func TestTheSubcommandsWorkUnderUpstreamsCommand(t *testing.T) {
	var cluster smallCluster
	server := httptest.NewServer(&cluster)
	defer server.Close()
	dir := t.TempDir()
	files := map[string]string{
		"kubeconfig": fmt.Sprintf("current-context: c\nclusters: [{name: c, cluster: {server: %q}}]\n"+
			"contexts: [{name: c, context: {cluster: c}}]", server.URL),
		"tidy": "", "hangs": "hangs", "exits": "exits", "snoops": "snoops",
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}

	const inspect, teardown = "inspect --kubeconfig=kubeconfig --cloud-provider=old ", "teardown --cluster-name=prod "
	const tidy = inspect + "--cloud-config=tidy "
	for _, tc := range []struct {
		style, args string
		status      int
		want        []string
	}{
		{"cli.Run", "inspect --help", 0, []string{"Compare a cluster", "manager inspect --cloud-provider=NAME", "--route-quota"}},
		{"Execute", "help teardown", 0, []string{"Delete everything", "--delete-leftovers"}},
		{"cli.Run", tidy + "up -v=1", 0, []string{"and old agree on this Node"}},
		{"cli.Run", tidy + "--cluster-cidr=10.244.0.0/16", 1, []string{
			"NotFound <unknown> Delete", "NotAsked <unknown> Skip", "Present <unknown> Initialize", "Stopped <unknown> Taint",
			"shop/web Pending", "no address yet. Its Events", "since the provider has none",
		}},
		{"Execute", tidy + "-o json --fence-dead-nodes --trust-provider-shutdown --node-deletion-min-age=1h", 1, []string{`"Fence"`, `"Young"`}},
		{"cli.Run", tidy + "--load-balancer-classes=theirs", 1, []string{"from the controller of the class ours"}},
		{"cli.Run", tidy + "--leader-elect", 2, []string{"unknown flag", "Run cloud-controller-manager inspect --help"}},
		{"Execute", inspect, 2, []string{"it panicked", "give --cloud-config"}},
		{"cli.Run", inspect + "--cloud-config=hangs --timeout=100ms", 2, []string{"raise --timeout"}},
		{"cli.Run", inspect + "--cloud-config=exits", 2, []string{"no token"}},
		{"cli.Run", inspect + "--cloud-config=snoops", 2, []string{"list /api/v1/secrets: 403 Forbidden; allow list and watch"}},
		{"cli.Run", teardown + "--cloud-provider=native --yes", 0, []string{"Deleted 1"}},
		{"cli.Run", teardown + "--cloud-provider=native --yes now", 2, []string{`"now" is not a flag`}},
		{"Execute", teardown + "--cloud-provider=old --cloud-config=tidy", 1, []string{"lacks the Resources capability"}},
	} {
		var stdout, stderr strings.Builder
		manager := exec.CommandContext(t.Context(), self, strings.Fields(tc.args)...)
		manager.Env, manager.Dir = []string{mainStyle + "=" + tc.style, "GORACE=atexit_sleep_ms=0"}, dir
		manager.Stdout, manager.Stderr = &stdout, &stderr
		if err := manager.Run(); manager.ProcessState == nil {
			t.Fatal(err)
		}
		printed := strings.Join(strings.Fields(stdout.String()+stderr.String()), " ")
		lacks := slices.ContainsFunc(tc.want, func(part string) bool { return !strings.Contains(printed, part) })
		noisy := strings.Contains(stdout.String(), "Starting the old cloud") || strings.Contains(printed, "--secure-port") ||
			strings.Contains(printed, "command failed") || strings.Contains(printed, "DATA RACE")
		if status := manager.ProcessState.ExitCode(); status != tc.status || lacks || noisy {
			t.Errorf("%s exits with %d, want %d and %q:\n%s%s", tc.args, status, tc.status, tc.want, &stdout, &stderr)
		}
	}

	cluster.mu.Lock()
	defer cluster.mu.Unlock()
	slices.Sort(cluster.writes)
	if got := slices.Compact(cluster.writes); !slices.Equal(got, []string{"DELETE dryRun=All", "PATCH dryRun=All"}) {
		t.Errorf("the provider's writes arrived as %q", got)
	}
}

func TestACallerThatTakesTheOutputGetsTheExitStatusAsAnError(t *testing.T) {
	command := ccm.NewInspectCommand(ccm.Options{})
	command.SetOut(io.Discard)
	command.SetErr(io.Discard)
	command.SetArgs([]string{"--output=yaml"})
	var exit interface{ ExitCode() int }
	if err := command.ExecuteContext(t.Context()); !errors.As(err, &exit) || exit.ExitCode() != 2 {
		t.Errorf("got %v, want an error with status 2", err)
	}
}
