package cloudnode_test

import (
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/rig"
)

const (
	shutdown      = "node.cloudprovider.kubernetes.io/shutdown"
	uninitialized = "node.cloudprovider.kubernetes.io/uninitialized"
	outOfService  = "node.kubernetes.io/out-of-service"
)

var (
	notFound      = cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone}
	maybeForeign  = cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, MayBeForeign: true}
	terminated    = cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Terminated: true}
	present       = cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
	stopped       = cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped}
	errForbidden  = apierrors.NewForbidden(schema.GroupResource{}, "", fmt.Errorf("no such rule"))
	errServerDown = apierrors.NewServiceUnavailable("the server is down")
)

func TestMain(m *testing.M) { rig.Main(m) }

// world adds to the shared rig what only these controllers need.
type world struct {
	*rig.Rig
	// api is what controllers get: the rig's client, unless a test replaces it.
	api kubernetes.Interface
}

func newWorld(tb testing.TB, opts fake.CloudOptions) *world {
	r := rig.New(tb, opts)
	return &world{r, r.Client}
}

// play runs a story in virtual time.
func play(t *testing.T, story func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { story(newWorld(t, fake.CloudOptions{})) })
}

// playEach runs each of several stories as a subtest.
func playEach[T any](t *testing.T, cases map[string]T, story func(w *world, tc T)) {
	t.Helper()
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) { play(t, func(w *world) { story(w, tc) }) })
	}
}

func (w *world) startLifecycle(opts cloudnode.LifecycleOptions) (stop func()) {
	opts.Recorder, opts.Registerer = w.Events, w.Registry
	return w.StartWith(w.api, func(nodes rig.Nodes) (rig.Controller, error) {
		return cloudnode.NewLifecycle(w.api, nodes, w.Provider, opts)
	})
}

func (w *world) startInitializer(opts cloudnode.InitializerOptions) (stop func()) {
	opts.Recorder, opts.Registerer = w.Events, w.Registry
	return w.StartWith(w.api, func(nodes rig.Nodes) (rig.Controller, error) {
		return cloudnode.NewInitializer(w.api, nodes, w.Provider, opts)
	})
}

// startManager runs both controllers on one wrapped provider, in place of all that run.
func (w *world) startManager(opts cloudnode.LifecycleOptions) {
	w.Stop()
	provider := w.Provider
	w.Provider = rig.Must(cloudprovider.Wrap(provider, cloudprovider.WrapOptions{}))
	w.startInitializer(cloudnode.InitializerOptions{})
	w.startLifecycle(opts)
	w.Provider = provider
}

type edit = func(*v1.Node)

func readiness(status v1.ConditionStatus) edit {
	return func(n *v1.Node) { n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: status}} }
}

var ready, notReady, silent = readiness(v1.ConditionTrue), readiness(v1.ConditionFalse), readiness(v1.ConditionUnknown)

func heartbeat(n *v1.Node) { n.Status.Conditions[0].LastHeartbeatTime = metav1.Now() }

func aged(age time.Duration) edit {
	return func(n *v1.Node) { n.CreationTimestamp = metav1.NewTime(time.Now().Add(-age)) }
}

func providerID(id string) edit { return func(n *v1.Node) { n.Spec.ProviderID = id } }

func tainted(key, value string, effect v1.TaintEffect) edit {
	return func(n *v1.Node) {
		n.Spec.Taints = append(n.Spec.Taints, v1.Taint{Key: key, Value: value, Effect: effect})
	}
}

func labeled(key, value string) edit {
	return func(n *v1.Node) { metav1.SetMetaDataLabel(&n.ObjectMeta, key, value) }
}

// fresh makes a Node what a kubelet registers for an external cloud provider.
func fresh(n *v1.Node) {
	n.Spec.ProviderID, n.Status = "", v1.NodeStatus{}
	tainted(uninitialized, "true", v1.TaintEffectNoSchedule)(n)
}

// add makes a machine and its Node, which is an hour old and silent unless edited.
func (w *world) add(name string, state fake.State, edits ...edit) {
	w.addInstance(fake.Instance{Name: name, State: state}, edits...)
}

func (w *world) addInstance(instance fake.Instance, edits ...edit) {
	node := w.Cloud.AddInstance(instance).Node()
	for _, edit := range append([]edit{aged(time.Hour), silent}, edits...) {
		edit(node)
	}
	w.Cluster.Add(node)
}

func (w *world) addMany(prefix string, count int, state fake.State, edits ...edit) {
	for i := range count {
		w.add(fmt.Sprint(prefix, i), state, edits...)
	}
}

func (w *world) count(keep func(*v1.Node) bool) (count int) {
	all := rig.Must(w.Cluster.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
	for i := range all {
		if keep == nil || keep(&all[i]) {
			count++
		}
	}
	return count
}

// beat calls f now and then as often as a kubelet would, until stop is called or the test ends.
func (w *world) beat(f func()) (stop func()) { return w.Every(10*time.Second, f) }

// answer makes the cloud give these answers about a Node, and then the truth.
func (w *world) answer(name string, answers ...cloudprovider.InstanceStatus) {
	for i := range answers {
		calls := 0
		w.Cloud.Inject(fake.Fault{Target: name, Answer: &answers[i], When: func(fake.Call) bool {
			calls++
			return calls == i+1
		}})
	}
}

func (w *world) deletedWithin(earliest, latest time.Duration, name string) {
	w.Helper()
	w.Within(earliest, latest, name+" is deleted", func() bool { return w.FindNode(name) == nil })
}

func (w *world) wantTaints(name string, want ...string) {
	w.Helper()
	node := w.FindNode(name)
	if node == nil {
		w.Errorf("%s was deleted\n%v", name, w.Events)
		return
	}
	var got []string
	for _, taint := range node.Spec.Taints {
		got = append(got, taint.Key)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("%s has the taints %v, want %v\n%v", name, got, want, w.Events)
	}
}

func has(key string) func(*v1.Node) bool {
	return func(n *v1.Node) bool { return n != nil && nodes.Taint(n, key) != nil }
}
