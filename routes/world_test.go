package routes_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/routes"
)

func TestMain(m *testing.M) {
	// A default handler sleeps until the real time of day, decades away in a bubble.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{}.WithSink(nil))
	m.Run()
}

const (
	cidrA = "10.244.1.0/24"
	cidrB = "10.244.2.0/24"
	cidrC = "10.244.3.0/24"

	routed   = "False RouteCreated"
	unrouted = "True NoRouteCreated"
)

var (
	prefix       = netip.MustParsePrefix
	clusterCIDRs = []netip.Prefix{prefix("10.244.0.0/16"), prefix("fd00:244::/48")}

	lists   = []fake.Operation{fake.ListRoutes}
	creates = []fake.Operation{fake.CreateRoute}
	deletes = []fake.Operation{fake.DeleteRoute}
	writes  = []fake.Operation{fake.CreateRoute, fake.DeleteRoute}

	errNoKind = errors.New("the cloud hiccupped")
)

// world is a cluster and a cloud, in which a write takes 1 s and a listing 0.2 s.
// It fails the test whenever a rule that always holds is broken.
type world struct {
	t       *testing.T
	cloud   *fake.Cloud
	cluster *fake.Cluster
	client  *fake.Client
	// provider and opts may be changed until start.
	provider cloudprovider.CloudProvider
	opts     routes.Options
	registry *prometheus.Registry
	events   *recorder
	stop     func()
	// credulous allows a Node to be called routable without its routes.
	credulous bool
}

func scenario(t *testing.T, cloudOptions fake.CloudOptions, play func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, cloud: fake.NewCloud(cloudOptions), cluster: fake.NewCluster(), events: &recorder{}, registry: prometheus.NewRegistry(), stop: func() {}}
		w.client, w.provider = w.cluster.NewClient(), w.cloud
		w.opts = routes.Options{ClusterName: "prod", ClusterCIDRs: clusterCIDRs, Recorder: w.events, Registerer: w.registry}
		w.cloud.Inject(fake.Fault{Operations: writes, Latency: time.Second})
		w.cloud.Inject(fake.Fault{Operations: lists, Latency: 200 * time.Millisecond})
		w.client.Inject(fake.APIFault{Resource: "nodes", When: w.checkRequest})
		defer func() {
			w.stop()
			w.checkCalls()
		}()
		play(w)
	})
}

func play(t *testing.T, f func(*world)) {
	t.Helper()
	scenario(t, fake.CloudOptions{}, f)
}

// onEveryCloud plays on each way of treating a taken destination, through a
// tidy provider and through an untidy one.
func onEveryCloud(t *testing.T, f func(*world)) {
	for name, conflict := range map[string]fake.RouteConflict{"rejects": fake.RejectRoute, "overwrites": fake.OverwriteRoute, "duplicates": fake.DuplicateRoute} {
		t.Run(name+"/tidy", func(t *testing.T) { scenario(t, fake.CloudOptions{RouteConflict: conflict}, f) })
		t.Run(name+"/untidy", func(t *testing.T) {
			scenario(t, fake.CloudOptions{RouteConflict: conflict}, func(w *world) {
				w.untidy()
				f(w)
			})
		})
	}
}

func (w *world) checkRequest(r fake.Request) bool {
	patch, isPatch := r.Action.(clienttesting.PatchAction)
	switch {
	case r.Verb == fake.List || r.Verb == fake.Watch:
	case !isPatch || r.Subresource != "status":
		w.t.Errorf("upstream's role does not allow %s of nodes/%s", r.Verb, r.Subresource)
	case strings.Contains(string(patch.GetPatch()), `"status":"False"`) && !w.credulous:
		node, err := w.cluster.CoreV1().Nodes().Get(w.t.Context(), r.Name, metav1.GetOptions{})
		if err != nil || !strings.Contains(string(patch.GetPatch()), string(node.UID)) {
			break // The patch will be refused.
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if !w.delivers(cidr, node) {
				w.t.Errorf("%s: node %s is called routable while %s has the routes %+v", stamp(time.Now()), node.Name, cidr, w.cloud.Routes(prefix(cidr)))
			}
		}
	}
	return false
}

func stamp(t time.Time) string { return t.Format("04:05.000") }

func (w *world) delivers(cidr string, node *v1.Node) bool {
	found := w.cloud.Routes(prefix(cidr).Masked())
	return len(found) > 0 && !slices.ContainsFunc(found, func(r cloudprovider.Route) bool {
		return r.Blackhole || r.Partial || !r.LeadsTo(cloudprovider.TargetOf(node))
	})
}

func (w *world) checkCalls() {
	lastEnd := map[string]time.Time{}
	for _, call := range w.cloud.Calls(writes...) {
		destination := call.Targets[0]
		if call.Start.Before(lastEnd[destination]) {
			w.t.Errorf("two writes to %s overlapped", destination)
		}
		lastEnd[destination] = call.End
		if call.Operation == fake.DeleteRoute && !isInside(prefix(destination), w.opts.ClusterCIDRs) {
			w.t.Errorf("the foreign route %s was deleted", destination)
		}
	}
}

func isInside(p netip.Prefix, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Overlaps(p) && r.Bits() <= p.Bits() })
}

// start runs a controller, in place of any earlier one.
func (w *world) start() {
	w.t.Helper()
	w.stop()
	factory := informers.NewSharedInformerFactory(w.client, 0)
	c, err := routes.New(w.client, factory.Core().V1().Nodes(), w.provider, w.opts)
	w.must(err)
	ctx, cancel := context.WithCancel(w.t.Context())
	done := make(chan error)
	go func() { done <- c.Run(ctx) }()
	factory.Start(ctx.Done())
	w.stop = sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			w.t.Errorf("Run: %v", err)
		}
		factory.Shutdown()
	})
	synctest.Wait()
}

// startAndSettle returns once the first writes no longer outrank listings, with
// the logs of calls and requests emptied.
func (w *world) startAndSettle() {
	w.t.Helper()
	w.start()
	w.sleep(2 * time.Minute)
	w.cloud.ResetCalls()
	w.client.ResetRequests()
}

func (w *world) sleep(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// machine launches an instance, and returns its Node, which has not joined.
func (w *world) machine(name string, cidrs ...string) *v1.Node {
	node := w.cloud.AddInstance(fake.Instance{Name: name}).Node(cidrs...)
	setCondition(node, v1.NodeReady, v1.ConditionTrue, "KubeletReady")
	return node
}

func (w *world) add(node *v1.Node) *v1.Node {
	w.cluster.Add(node)
	synctest.Wait()
	return node
}

func (w *world) join(name string, cidrs ...string) *v1.Node { return w.add(w.machine(name, cidrs...)) }

// joinRouted adds a Node as an earlier controller would have left it.
func (w *world) joinRouted(name string, cidrs ...string) *v1.Node {
	node := w.machine(name, cidrs...)
	setCondition(node, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
	for _, cidr := range cidrs {
		w.route(cidr, node)
	}
	return w.add(node)
}

func (w *world) route(cidr string, to *v1.Node) {
	w.cloud.AddRoute(routeTo(cidr, to))
}

func routeTo(cidr string, node *v1.Node) cloudprovider.Route {
	return cloudprovider.Route{Destination: prefix(cidr), Target: cloudprovider.RouteTarget{NodeName: node.Name, ProviderID: node.Spec.ProviderID}}
}

func (w *world) leave(name string) {
	w.t.Helper()
	w.must(w.cluster.CoreV1().Nodes().Delete(w.t.Context(), name, metav1.DeleteOptions{}))
	synctest.Wait()
}

func (w *world) node(name string) *v1.Node {
	w.t.Helper()
	node, err := w.cluster.CoreV1().Nodes().Get(w.t.Context(), name, metav1.GetOptions{})
	w.must(err)
	return node
}

func (w *world) editSpec(name string, edit func(*v1.Node)) {
	w.t.Helper()
	node := w.node(name)
	edit(node)
	_, err := w.cluster.CoreV1().Nodes().Update(w.t.Context(), node, metav1.UpdateOptions{})
	w.must(err)
}

func (w *world) editStatus(name string, edit func(*v1.Node)) {
	w.t.Helper()
	node := w.node(name)
	edit(node)
	_, err := w.cluster.CoreV1().Nodes().UpdateStatus(w.t.Context(), node, metav1.UpdateOptions{})
	w.must(err)
}

func (w *world) post(name string, t v1.NodeConditionType, status v1.ConditionStatus, reason string) {
	w.t.Helper()
	w.editStatus(name, func(node *v1.Node) { setCondition(node, t, status, reason) })
}

func (w *world) heartbeat(name string) {
	w.t.Helper()
	w.post(name, v1.NodeReady, v1.ConditionTrue, "KubeletReady")
}

func setCondition(node *v1.Node, t v1.NodeConditionType, status v1.ConditionStatus, reason string) {
	if nodes.Condition(node, t) == nil {
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: t})
	}
	*nodes.Condition(node, t) = v1.NodeCondition{Type: t, Status: status, Reason: reason, LastHeartbeatTime: metav1.Now()}
}

// network returns the status and reason of NetworkUnavailable, or "".
func (w *world) network(name string) string {
	w.t.Helper()
	if c := nodes.Condition(w.node(name), v1.NodeNetworkUnavailable); c != nil {
		return fmt.Sprint(c.Status, " ", c.Reason)
	}
	return ""
}

// routableWithin waits for a Node to be called routable, and returns how long that took.
func (w *world) routableWithin(name string, limit time.Duration) time.Duration {
	w.t.Helper()
	start := time.Now()
	for w.network(name) != routed {
		if time.Since(start) >= limit {
			w.t.Fatalf("node %s is not routable after %v: its condition is %q, and the Events are %q", name, limit, w.network(name), w.events.with(""))
		}
		w.sleep(50 * time.Millisecond)
	}
	return time.Since(start)
}

func (w *world) wantNetwork(name, want string) {
	w.t.Helper()
	if got := w.network(name); got != want {
		w.t.Errorf("NetworkUnavailable of node %s is %q, want %q", name, got, want)
	}
}

// wantRoutes takes all routes, each as "destination target".
func (w *world) wantRoutes(want ...string) {
	w.t.Helper()
	var got []string
	for _, r := range w.cloud.Routes() {
		got = append(got, strings.TrimSpace(fmt.Sprint(r.Destination, " ", r.Target.NodeName)))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		w.t.Errorf("the routes are %q, want %q", got, want)
	}
}

func (w *world) wantCalls(operations []fake.Operation, want int) {
	w.t.Helper()
	if got := w.cloud.CallCount(operations...); got != want {
		w.t.Errorf("%d calls of %v, want %d", got, operations, want)
	}
}

func (w *world) wantCallsAtMost(operations []fake.Operation, limit int) {
	w.t.Helper()
	if got := w.cloud.CallCount(operations...); got > limit {
		w.t.Errorf("%d calls of %v, want at most %d", got, operations, limit)
	}
}

func (w *world) wantNodeWrites(want int) {
	w.t.Helper()
	if got := w.client.RequestCount(fake.Writes()...); got != want {
		w.t.Errorf("%d API writes, want %d", got, want)
	}
}

// wantEvent wants exactly one Event with the reason, which has all the words.
func (w *world) wantEvent(reason string, words ...string) {
	w.t.Helper()
	w.wantEvents(1, reason, words...)
}

func (w *world) wantEvents(count int, reason string, words ...string) {
	w.t.Helper()
	got := w.events.with(reason)
	if len(got) != count || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got[count-1], word) }) {
		w.t.Errorf("want %d %s Events with %q, got %q", count, reason, words, w.events.with(""))
	}
}

func (w *world) wantNoWarnings() {
	w.t.Helper()
	if got := w.events.with(v1.EventTypeWarning); len(got) > 0 {
		w.t.Errorf("want no warnings, got %q", got)
	}
}

// recorder keeps Events as "type reason object: message".
type recorder struct {
	mu     sync.Mutex
	events []string
}

func (r *recorder) Event(about runtime.Object, eventType, reason, message string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events = append(r.events, fmt.Sprintf("%s %s %s: %s", eventType, reason, about.(*v1.ObjectReference).Name, message))
}

func (r *recorder) Eventf(about runtime.Object, eventType, reason, format string, args ...any) {
	r.Event(about, eventType, reason, fmt.Sprintf(format, args...))
}

func (r *recorder) AnnotatedEventf(about runtime.Object, _ map[string]string, eventType, reason, format string, args ...any) {
	r.Eventf(about, eventType, reason, format, args...)
}

func (r *recorder) with(word string) []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.events), func(e string) bool { return !strings.Contains(e, word) })
}
