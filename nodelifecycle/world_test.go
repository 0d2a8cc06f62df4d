package nodelifecycle_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr/funcr"
	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

const s = time.Second

var errAway = apierrors.NewServiceUnavailable("the API server is away")

func TestMain(m *testing.M) {
	// A default handler of informer errors sleeps until the real time of day,
	// which is decades away in a synctest bubble.
	utilruntime.ErrorHandlers = nil
	m.Run()
}

// world is a cluster in virtual time. Times are counted from its start, and
// kubelets that join then heartbeat at 10 s, 20 s and so on.
type world struct {
	record.EventRecorder
	t       *testing.T
	began   time.Time
	cluster *fake.Cluster
	cloud   *fake.Cloud
	// client is the controller's, and kubeletClient the kubelets'.
	client, kubeletClient *fake.Client
	kubelets              map[string]*fake.Kubelet
	registry              *prometheus.Registry
	// stop ends the controller.
	stop func()

	mu sync.Mutex
	// unknownAt and evictedAt hold the first time that each Node was so.
	unknownAt, evictedAt map[string]time.Duration
	events, logs         []string
}

func simulate(t *testing.T, story func(w *world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		w := &world{
			t: t, began: time.Now(), cluster: cluster, cloud: fake.NewCloud(fake.CloudOptions{}),
			client: cluster.NewClient(), kubeletClient: cluster.NewClient(), kubelets: map[string]*fake.Kubelet{},
			registry: prometheus.NewRegistry(), unknownAt: map[string]time.Duration{}, evictedAt: map[string]time.Duration{},
		}
		watch, err := cluster.CoreV1().Nodes().Watch(t.Context(), metav1.ListOptions{})
		w.check(err)
		t.Cleanup(watch.Stop)
		go func() {
			for event := range watch.ResultChan() {
				w.note(event.Object.(*v1.Node))
			}
		}()
		story(w)
	})
}

func (w *world) note(node *v1.Node) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if _, seen := w.unknownAt[node.Name]; !seen && nodes.Readiness(node) == v1.ConditionUnknown {
		w.unknownAt[node.Name] = time.Since(w.began)
	}
	evicted := slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Effect == v1.TaintEffectNoExecute })
	if _, seen := w.evictedAt[node.Name]; !seen && evicted {
		w.evictedAt[node.Name] = time.Since(w.began)
	}
}

// Event is all that the controller uses of a recorder.
func (w *world) Event(about runtime.Object, _, reason, message string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.events = append(w.events, fmt.Sprintf("%s %s: %s", about.(metav1.Object).GetName(), reason, message))
}

func (w *world) check(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// run starts a controller, and returns the function that stops it.
func run(ctx context.Context, t testing.TB, client kubernetes.Interface, opts nodelifecycle.Options) (stop func()) {
	t.Helper()
	factory := informers.NewSharedInformerFactory(client, 0)
	controller, err := nodelifecycle.New(client, factory.Core().V1().Nodes(), opts)
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan error)
	go func() { done <- controller.Run(ctx) }()
	factory.StartWithContext(ctx)
	stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run returned %v", err)
		}
		factory.Shutdown()
	})
	t.Cleanup(stop)
	return stop
}

func (w *world) start(opts nodelifecycle.Options) {
	w.t.Helper()
	opts.Recorder, opts.Registerer = w, w.registry
	log := funcr.New(func(_, line string) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.logs = append(w.logs, line)
	}, funcr.Options{})
	w.stop = run(klog.NewContext(w.t.Context(), log), w.t, w.client, opts)
	synctest.Wait()
	w.client.ResetRequests()
}

func (w *world) join(names ...string) {
	for _, name := range names {
		w.joinWith(name, nil, fake.KubeletOptions{})
	}
}

func (w *world) joinWith(name string, labels map[string]string, opts fake.KubeletOptions) {
	w.t.Helper()
	node := w.cloud.AddInstance(fake.Instance{Name: name}).Node()
	node.Labels, opts.Cloud = labels, w.cloud
	kubelet, err := fake.StartKubelet(w.t.Context(), w.kubeletClient, node, opts)
	w.check(err)
	w.kubelets[name] = kubelet
}

func (w *world) silence(names ...string) {
	for _, name := range names {
		w.kubelets[name].Pause()
	}
}

func (w *world) resume(names ...string) {
	for _, name := range names {
		w.kubelets[name].Resume()
	}
}

// until lets time pass, and everything that is due by then happen.
func (w *world) until(t time.Duration) {
	time.Sleep(t - time.Since(w.began))
	synctest.Wait()
}

func (w *world) node(name string) *v1.Node {
	w.t.Helper()
	node, err := w.cluster.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	w.check(err)
	return node
}

// post writes a condition as another component would.
func (w *world) post(name string, conditionType v1.NodeConditionType, status v1.ConditionStatus) {
	w.t.Helper()
	c, _ := nodelifecycle.GetCondition(w.node(name), conditionType)
	c.Type, c.Status, c.Reason = conditionType, status, "AnotherWriter"
	_, err := nodes.PatchConditions(w.t.Context(), w.cluster, w.node(name), nodes.SameUID, c)
	w.check(err)
}

// wantUnknown asserts that a Node first turned Unknown at its deadline.
func (w *world) wantUnknown(name string, deadline time.Duration) {
	w.t.Helper()
	w.wantUnknownBetween(name, deadline, deadline+700*time.Millisecond)
}

func (w *world) wantUnknownBetween(name string, earliest, latest time.Duration) {
	w.t.Helper()
	w.until(latest)
	w.mu.Lock()
	defer w.mu.Unlock()
	if at, ok := w.unknownAt[name]; !ok {
		w.t.Errorf("%s is not Unknown at %v", name, latest)
	} else if at < earliest || at > latest {
		w.t.Errorf("%s turned Unknown at %v, want %v to %v", name, at, earliest, latest)
	}
}

func (w *world) wantNeverUnknown(names ...string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, name := range names {
		if at, ok := w.unknownAt[name]; ok {
			w.t.Errorf("%s turned Unknown at %v, want never", name, at)
		}
	}
}

// wantEvents asserts how many Events contain a text, written "object reason: message".
func (w *world) wantEvents(want int, text string) {
	w.t.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	got := slices.DeleteFunc(slices.Clone(w.events), func(e string) bool { return !strings.Contains(e, text) })
	if len(got) != want {
		w.t.Errorf("%d Events have %q, want %d; all are:\n%s", len(got), text, want, strings.Join(w.events, "\n"))
	}
}

func (w *world) wantWrites(want int) {
	w.t.Helper()
	if got := w.client.Requests(fake.Writes()...); len(got) != want {
		w.t.Errorf("the controller made %d writes, want %d: %+v", len(got), want, got)
	}
}

// wantMetric asserts the sum of a counter's or gauge's series.
func (w *world) wantMetric(name string, want float64) {
	w.t.Helper()
	families, err := w.registry.Gather()
	w.check(err)
	var got float64
	for _, family := range families {
		if family.GetName() == name {
			for _, series := range family.GetMetric() {
				got += series.GetCounter().GetValue() + series.GetGauge().GetValue()
			}
		}
	}
	if got != want {
		w.t.Errorf("%s is %v, want %v", name, got, want)
	}
}

// stall holds back the events of the controller's watches of a resource.
func (w *world) stall(resource string, d time.Duration) {
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: resource, Hang: true, For: d})
}

// beforePatch does something just ahead of the controller's next patch of a resource.
func (w *world) beforePatch(resource string, do func()) {
	once := sync.OnceFunc(do)
	w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Resource: resource, When: func(fake.Request) bool {
		once()
		return false
	}})
}

func names(prefix string, n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = fmt.Sprint(prefix, i)
	}
	return all
}
