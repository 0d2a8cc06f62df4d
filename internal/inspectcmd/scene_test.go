package inspectcmd

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const clusterCIDR = "10.244.0.0/16"

// scene is a cluster and its cloud, in virtual time.
type scene struct {
	*testing.T
	cluster *fake.Cluster
	// client is the command's.
	client *fake.Client
	cloud  *fake.Cloud
	// provider is what the command opens.
	provider cloudprovider.CloudProvider
	kubelets map[string]*fake.Kubelet
}

func inScene(t *testing.T, test func(*scene)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
		test(&scene{T: t, cluster: cluster, client: cluster.NewClient(), cloud: cloud, provider: cloud, kubelets: map[string]*fake.Kubelet{}})
	})
}

// join adds Nodes that are in every way as they should be.
func (s *scene) join(names ...string) {
	for _, name := range names {
		node := s.nextNode(name)
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}}
		s.route(node.Spec.PodCIDR, cloudprovider.TargetOf(node))
		s.register(node, fake.KubeletOptions{Cloud: s.cloud})
	}
}

func (s *scene) nextNode(name string) *v1.Node {
	return s.cloud.AddInstance(fake.Instance{Name: name}).Node(fmt.Sprintf("10.244.%d.0/24", len(s.kubelets)))
}

func (s *scene) register(node *v1.Node, opts fake.KubeletOptions) {
	kubelet, err := fake.StartKubelet(s.Context(), s.cluster, node, opts)
	s.must(err)
	s.Cleanup(kubelet.Stop)
	s.kubelets[node.Name] = kubelet
}

func (s *scene) route(destination string, target cloudprovider.RouteTarget) {
	s.cloud.AddRoute(cloudprovider.Route{Destination: netip.MustParsePrefix(destination), Target: target})
}

// lose changes a machine's state, and marks its Node Unknown as kube-controller-manager would.
func (s *scene) lose(name string, state fake.State) {
	s.cloud.SetState(name, state)
	s.kubelets[name].Pause()
	s.edit(name, func(node *v1.Node) {
		for i := range node.Status.Conditions {
			if c := &node.Status.Conditions[i]; c.Type != v1.NodeNetworkUnavailable {
				c.Status = v1.ConditionUnknown
			}
		}
	})
}

func (s *scene) edit(name string, change func(*v1.Node)) {
	synctest.Wait() // Or a kubelet may write in between.
	api := s.cluster.CoreV1().Nodes()
	node, err := api.Get(s.Context(), name, metav1.GetOptions{})
	s.must(err)
	change(node)
	written, err := api.Update(s.Context(), node, metav1.UpdateOptions{})
	s.must(err)
	written.Status = node.Status
	_, err = api.UpdateStatus(s.Context(), written, metav1.UpdateOptions{})
	s.must(err)
}

func (s *scene) hasTaint(name, key string) bool {
	node, err := s.cluster.CoreV1().Nodes().Get(s.Context(), name, metav1.GetOptions{})
	return err == nil && nodes.Taint(node, key) != nil
}

// volume adds an exclusive volume with a claim of its name, and returns an
// attachment to a Node that is still to be added.
func (s *scene) volume(name, holder string) *storagev1.VolumeAttachment {
	s.cluster.Add(&v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.PersistentVolumeSpec{
		AccessModes:            []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
		PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "disks", VolumeHandle: name}},
	}}, &v1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}, Spec: v1.PersistentVolumeClaimSpec{VolumeName: name}})
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: "csi-" + name, Finalizers: []string{"attacher"}},
		Spec:       storagev1.VolumeAttachmentSpec{NodeName: holder, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &name}},
		Status:     storagev1.VolumeAttachmentStatus{Attached: true},
	}
}

func pod(name, node, claim string, phase v1.PodPhase) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, Finalizers: []string{"kubelet"}}, Status: v1.PodStatus{Phase: phase},
		Spec: v1.PodSpec{NodeName: node, Volumes: []v1.Volume{{VolumeSource: v1.VolumeSource{
			PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}}}},
	}
}

func deleted[T metav1.Object](object T) T {
	object.SetDeletionTimestamp(new(metav1.Now()))
	return object
}

// unsettle gives the cluster one of each trouble that the controllers can mend.
func (s *scene) unsettle() {
	s.join("healthy", "silent", "stopped", "terminated", "unrouted")
	s.lose("stopped", fake.Stopped)
	s.lose("terminated", fake.Terminated)
	s.kubelets["silent"].Pause()
	s.cloud.RemoveRoutes(netip.MustParsePrefix("10.244.4.0/24"))
	s.route("10.244.99.0/24", cloudprovider.RouteTarget{NodeName: "departed"})
	s.route("192.168.0.0/24", cloudprovider.RouteTarget{NodeName: "vpn"})
	fresh := s.nextNode("new")
	fresh.Spec.ProviderID = ""
	s.register(fresh, fake.KubeletOptions{Uninitialized: true})
}

// pass lets time go by, and ends between two heartbeats.
func pass(d time.Duration) { time.Sleep(d + 4*time.Second) }

func (s *scene) must(err error) {
	s.Helper()
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) command(stdout, stderr *strings.Builder) Command {
	return Command{connection: &connection{client: s.client}, Env: envOf(s.provider, stdout, stderr)}
}

func envOf(cloud cloudprovider.CloudProvider, stdout, stderr *strings.Builder) cli.Env {
	return cli.Env{
		Providers: []string{"fake"}, Stdout: stdout, Stderr: stderr,
		Open: func(context.Context, cli.Cloud) (cloudprovider.CloudProvider, error) { return cloud, nil },
	}
}

func withFlags(args ...string) []string {
	return append([]string{"--cloud-provider=fake", "--cluster-name=prod", "--cluster-cidr=" + clusterCIDR}, args...)
}

// run checks the exit status, and that the command only reads.
func (s *scene) run(status int, args ...string) (stdout, stderr string) {
	s.Helper()
	s.cloud.ResetCalls()
	s.client.ResetRequests()
	var out, errOut strings.Builder
	if got := s.command(&out, &errOut).Run(s.Context(), withFlags(args...)); got != status {
		s.Errorf("%v exited with %d, want %d:\n%s%s", args, got, status, &out, &errOut)
	}
	if s.client.RequestCount() != s.client.RequestCount(fake.List) || s.cloud.CallCount() != s.cloud.CallCount(fake.ListRoutes, fake.LookupInstances, fake.CheckStop, fake.LookupMetadata) {
		s.Errorf("it did more than read: %v, %v", s.client.Requests(), s.cloud.Calls())
	}
	return out.String(), errOut.String()
}

func (s *scene) json(status int, args ...string) (d document) {
	s.Helper()
	stdout, _ := s.run(status, append(args, "-o", "json")...)
	s.must(json.Unmarshal([]byte(stdout), &d))
	return d
}

// wantActions checks the actions of every Node that has any.
func (s *scene) wantActions(d document, want ...string) {
	s.Helper()
	var got []string
	for _, n := range d.Nodes {
		for _, step := range n.Steps {
			if step.Action != inspect.ActionNone {
				got = append(got, n.Name+" "+string(step.Action))
			}
		}
	}
	if !slices.Equal(got, want) {
		s.Errorf("the actions are %q, want %q", got, want)
	}
}

func wantParts(t testing.TB, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}
