package cloudnode_test

import (
	"context"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/textlogger"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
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

func TestMain(m *testing.M) {
	utilruntime.ErrorHandlers = nil // One of them sleeps by a clock from outside the bubble.
	klog.SetLogger(klog.Logger{})   // Upstream's controller logs globally.
	os.Exit(m.Run())
}

// world is a cloud, a cluster and what a controller says about them.
type world struct {
	testing.TB
	cloud    *fake.Cloud
	cluster  *fake.Cluster
	client   *fake.Client
	registry *prometheus.Registry
	events   *journal
	log      *journal
	// provider and api are what controllers get: cloud and client, unless replaced.
	provider cloudprovider.CloudProvider
	api      kubernetes.Interface
}

func newWorld(tb testing.TB, opts fake.CloudOptions) *world {
	w := &world{TB: tb, cloud: fake.NewCloud(opts), cluster: fake.NewCluster(), registry: prometheus.NewRegistry(), events: &journal{}, log: &journal{}}
	w.client = w.cluster.NewClient()
	w.provider, w.api = w.cloud, w.client
	return w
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

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// start runs a controller until stop is called or the test ends.
func (w *world) start(build func(coreinformers.NodeInformer) func(context.Context) error) (stop func()) {
	logger := textlogger.NewLogger(textlogger.NewConfig(textlogger.Output(w.log)))
	ctx, cancel := context.WithCancel(klog.NewContext(w.Context(), logger))
	factory := informers.NewSharedInformerFactory(w.api, 0)
	run := build(factory.Core().V1().Nodes())
	var running sync.WaitGroup
	running.Go(func() {
		if err := run(ctx); err != nil {
			w.Errorf("Run: %v", err)
		}
	})
	factory.StartWithContext(ctx)
	stop = func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}
	w.Cleanup(stop)
	synctest.Wait()
	return stop
}

func (w *world) startLifecycle(opts cloudnode.LifecycleOptions) (stop func()) {
	opts.Recorder, opts.Registerer = w.events, w.registry
	return w.start(func(nodes coreinformers.NodeInformer) func(context.Context) error {
		return must(cloudnode.NewLifecycle(w.api, nodes, w.provider, opts)).Run
	})
}

func (w *world) startInitializer(opts cloudnode.InitializerOptions) (stop func()) {
	opts.Recorder, opts.Registerer = w.events, w.registry
	return w.start(func(nodes coreinformers.NodeInformer) func(context.Context) error {
		return must(cloudnode.NewInitializer(w.api, nodes, w.provider, opts)).Run
	})
}

type edit = func(*v1.Node)

func readiness(status v1.ConditionStatus) edit {
	return func(n *v1.Node) { n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: status}} }
}

var ready, notReady, silent = readiness(v1.ConditionTrue), readiness(v1.ConditionFalse), readiness(v1.ConditionUnknown)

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
	node := w.cloud.AddInstance(instance).Node()
	for _, edit := range append([]edit{aged(time.Hour), silent}, edits...) {
		edit(node)
	}
	w.cluster.Add(node)
}

func (w *world) addMany(prefix string, count int, state fake.State, edits ...edit) {
	for i := range count {
		w.add(fmt.Sprint(prefix, i), state, edits...)
	}
}

// node returns a Node, or nil.
func (w *world) node(name string) *v1.Node {
	node, err := w.cluster.CoreV1().Nodes().Get(w.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return node
}

func (w *world) count(keep func(*v1.Node) bool) (count int) {
	all := must(w.cluster.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
	for i := range all {
		if keep == nil || keep(&all[i]) {
			count++
		}
	}
	return count
}

func (w *world) change(name string, edit edit) {
	before, node := w.node(name), w.node(name)
	edit(node)
	node.ResourceVersion = must(w.cluster.CoreV1().Nodes().Update(w.Context(), node, metav1.UpdateOptions{})).ResourceVersion
	// A needless second write could lose a race with the controller's reaction to the first.
	if !reflect.DeepEqual(node.Status, before.Status) {
		must(w.cluster.CoreV1().Nodes().UpdateStatus(w.Context(), node, metav1.UpdateOptions{}))
	}
}

// renew renews a Node's Lease, which it creates if need be.
func (w *world) renew(name string) {
	leases := w.cluster.CoordinationV1().Leases(v1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: v1.NamespaceNodeLease}}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	if _, err := leases.Update(context.Background(), lease, metav1.UpdateOptions{}); apierrors.IsNotFound(err) {
		w.cluster.Add(lease)
	}
}

// beat calls f now and then as often as a kubelet would, until stop is called or the test ends.
func (w *world) beat(f func()) (stop func()) {
	ctx, stop := context.WithCancel(w.Context())
	f()
	go func() {
		for ticks := time.Tick(10 * time.Second); ; f() {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
			}
		}
	}()
	return stop
}

// before runs f once, just ahead of the controller's first such request.
func (w *world) before(verb fake.Verb, resource string, f func()) {
	var once sync.Once
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{verb}, Resource: resource, When: func(fake.Request) bool {
		once.Do(f)
		return false
	}})
}

// answer makes the cloud give these answers about a Node, and then the truth.
func (w *world) answer(name string, answers ...cloudprovider.InstanceStatus) {
	for i := range answers {
		calls := 0
		w.cloud.Inject(fake.Fault{Target: name, Answer: &answers[i], When: func(fake.Call) bool {
			calls++
			return calls == i+1
		}})
	}
}

func (w *world) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within fails unless done becomes true between earliest and latest from now.
func (w *world) within(earliest, latest time.Duration, what string, done func() bool) {
	w.Helper()
	if earliest > 0 {
		if w.pass(earliest - time.Millisecond); done() {
			w.Fatalf("%s in less than %v\n%v", what, earliest, w.events)
		}
	}
	if w.pass(latest - earliest + time.Millisecond); !done() {
		w.Fatalf("not so after %v: %s\n%v", latest, what, w.events)
	}
}

func (w *world) deletedWithin(earliest, latest time.Duration, name string) {
	w.Helper()
	w.within(earliest, latest, name+" is deleted", func() bool { return w.node(name) == nil })
}

func (w *world) wantTaints(name string, want ...string) {
	w.Helper()
	node := w.node(name)
	if node == nil {
		w.Errorf("%s was deleted\n%v", name, w.events)
		return
	}
	var got []string
	for _, taint := range node.Spec.Taints {
		got = append(got, taint.Key)
	}
	if !slices.Equal(got, want) {
		w.Fatalf("%s has the taints %v, want %v\n%v", name, got, want, w.events)
	}
}

func has(key string) func(*v1.Node) bool {
	return func(n *v1.Node) bool { return n != nil && nodes.Taint(n, key) != nil }
}

func (w *world) want(what string, got, want int) {
	w.Helper()
	if got != want {
		w.Errorf("%s: %d, want %d\n%v", what, got, want, w.events)
	}
}

func (w *world) atMost(what string, got, limit int) {
	w.Helper()
	if got > limit {
		w.Errorf("%s: %d, want at most %d", what, got, limit)
	}
}

// wantEvents checks how many Events have all of the given words.
func (w *world) wantEvents(count int, words ...string) {
	w.Helper()
	w.want(fmt.Sprintf("Events with %q", words), w.events.count(words...), count)
}

func (w *world) writes() int { return w.client.RequestCount(fake.Writes()...) }

// metric returns the value of a series, or the count of a histogram.
func (w *world) metric(name string, labelValues ...string) int {
	w.Helper()
	for _, family := range must(w.registry.Gather()) {
		for _, m := range family.GetMetric() {
			var values []string
			for _, label := range m.GetLabel() {
				values = append(values, label.GetValue())
			}
			if family.GetName() == name && slices.Equal(values, labelValues) {
				return int(m.GetCounter().GetValue()+m.GetGauge().GetValue()) + int(m.GetHistogram().GetSampleCount())
			}
		}
	}
	w.Fatalf("no series %s%q", name, labelValues)
	return 0
}

// journal keeps Events or log lines.
type journal struct {
	record.EventRecorder
	mu    sync.Mutex
	lines []string
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.lines = append(j.lines, string(line))
	return len(line), nil
}

func (j *journal) Event(about runtime.Object, eventType, reason, message string) {
	_, _ = fmt.Fprintln(j, time.Now().Format(time.TimeOnly), "node/"+about.(*v1.Node).Name, eventType, reason, message)
}

func (j *journal) count(words ...string) (count int) {
	for line := range strings.Lines(j.String()) {
		if !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(line, word) }) {
			count++
		}
	}
	return count
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return strings.Join(j.lines, "")
}
