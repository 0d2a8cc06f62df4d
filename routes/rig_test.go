package routes_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/routes"
)

func TestMain(m *testing.M) { rig.Main(m) }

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

// routeRig has a cloud in which a write takes 1 s and a listing 0.2 s. It fails the
// test whenever a rule that always holds is broken.
type routeRig struct {
	*rig.Rig
	// opts may be changed until start.
	opts routes.Options
	// credulous allows a Node to be called routable without its routes.
	credulous bool
}

func newRouteRig(r *rig.Rig) *routeRig {
	w := &routeRig{Rig: r, opts: routes.Options{
		ClusterName: "prod", ClusterCIDRs: clusterCIDRs, Recorder: r.Events, Registerer: r.Registry,
	}}
	w.Client.Inject(fake.APIFault{Resource: "nodes", When: w.checkRequest})
	return w
}

func scenario(t *testing.T, cloudOptions fake.CloudOptions, story func(*routeRig)) {
	t.Helper()
	rig.Play(t, cloudOptions, func(r *rig.Rig) {
		w := newRouteRig(r)
		w.Cloud.Inject(fake.Fault{Operations: writes, Latency: time.Second})
		w.Cloud.Inject(fake.Fault{Operations: lists, Latency: 200 * time.Millisecond})
		story(w)
		w.Stop()
		w.checkCalls()
	})
}

func play(t *testing.T, f func(*routeRig)) {
	t.Helper()
	scenario(t, fake.CloudOptions{}, f)
}

// onEveryCloud plays on each way of treating a taken destination, through a
// tidy provider and through an untidy one.
func onEveryCloud(t *testing.T, f func(*routeRig)) {
	for name, conflict := range map[string]fake.RouteConflict{
		"rejects": fake.RejectRoute, "overwrites": fake.OverwriteRoute, "duplicates": fake.DuplicateRoute,
	} {
		t.Run(name+"/tidy", func(t *testing.T) { scenario(t, fake.CloudOptions{RouteConflict: conflict}, f) })
		t.Run(name+"/untidy", func(t *testing.T) {
			scenario(t, fake.CloudOptions{RouteConflict: conflict}, func(w *routeRig) {
				w.untidy()
				f(w)
			})
		})
	}
}

func (w *routeRig) checkRequest(r fake.Request) bool {
	patch, isPatch := r.Action.(clienttesting.PatchAction)
	switch {
	case r.Verb == fake.List || r.Verb == fake.Watch:
	case !isPatch || r.Subresource != "status":
		w.Errorf("upstream's role does not allow %s of nodes/%s", r.Verb, r.Subresource)
	case strings.Contains(string(patch.GetPatch()), `"status":"False"`) && !w.credulous:
		node, err := w.Cluster.CoreV1().Nodes().Get(w.Context(), r.Name, metav1.GetOptions{})
		if err != nil || !strings.Contains(string(patch.GetPatch()), string(node.UID)) {
			break // The patch will be refused.
		}
		for _, cidr := range node.Spec.PodCIDRs {
			if !w.delivers(cidr, node) {
				w.Errorf("%s: node %s is called routable while %s has the routes %+v",
					stamp(time.Now()), node.Name, cidr, w.Cloud.Routes(prefix(cidr)))
			}
		}
	}
	return false
}

func stamp(t time.Time) string { return t.Format("04:05.000") }

func (w *routeRig) delivers(cidr string, node *v1.Node) bool {
	found := w.Cloud.Routes(prefix(cidr).Masked())
	return len(found) > 0 && !slices.ContainsFunc(found, func(r cloudprovider.Route) bool {
		return r.Blackhole || r.Partial || !r.LeadsTo(cloudprovider.TargetOf(node))
	})
}

func (w *routeRig) checkCalls() {
	lastEnd := map[string]time.Time{}
	for _, call := range w.Cloud.Calls(writes...) {
		destination := call.Targets[0]
		if call.Start.Before(lastEnd[destination]) {
			w.Errorf("two writes to %s overlapped", destination)
		}
		lastEnd[destination] = call.End
		if call.Operation == fake.DeleteRoute && !isInside(prefix(destination), w.opts.ClusterCIDRs) {
			w.Errorf("the foreign route %s was deleted", destination)
		}
	}
}

func isInside(p netip.Prefix, ranges []netip.Prefix) bool {
	return slices.ContainsFunc(ranges, func(r netip.Prefix) bool { return r.Overlaps(p) && r.Bits() <= p.Bits() })
}

// start runs a controller, in place of any earlier one.
func (w *routeRig) start() {
	w.Helper()
	w.Restart(func(nodes rig.Nodes) (rig.Controller, error) { return routes.New(w.Client, nodes, w.Provider, w.opts) })
}

// startAndSettle returns once the first writes no longer outrank listings, with
// the logs of calls and requests emptied.
func (w *routeRig) startAndSettle() {
	w.Helper()
	w.start()
	w.Pass(2 * time.Minute)
	w.Cloud.ResetCalls()
	w.Client.ResetRequests()
}

// machine launches an instance, and returns its Node, which has not joined.
func (w *routeRig) machine(name string, cidrs ...string) *v1.Node {
	node := w.Cloud.AddInstance(fake.Instance{Name: name}).Node(cidrs...)
	setCondition(node, v1.NodeReady, v1.ConditionTrue, "KubeletReady")
	return node
}

func (w *routeRig) add(node *v1.Node) *v1.Node {
	w.Cluster.Add(node)
	synctest.Wait()
	return node
}

func (w *routeRig) join(name string, cidrs ...string) *v1.Node {
	return w.add(w.machine(name, cidrs...))
}

// joinRouted adds a Node as an earlier controller would have left it.
func (w *routeRig) joinRouted(name string, cidrs ...string) *v1.Node {
	node := w.machine(name, cidrs...)
	setCondition(node, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
	for _, cidr := range cidrs {
		w.route(cidr, node)
	}
	return w.add(node)
}

func (w *routeRig) route(cidr string, to *v1.Node) {
	w.Cloud.AddRoute(routeTo(cidr, to))
}

func routeTo(cidr string, node *v1.Node) cloudprovider.Route {
	return cloudprovider.Route{Destination: prefix(cidr), Target: cloudprovider.RouteTarget{
		NodeName: node.Name, ProviderID: node.Spec.ProviderID,
	}}
}

func (w *routeRig) leave(name string) {
	w.Helper()
	w.DeleteNode(name)
	synctest.Wait()
}

func (w *routeRig) post(name string, t v1.NodeConditionType, status v1.ConditionStatus, reason string) {
	w.Helper()
	w.EditNode(name, func(node *v1.Node) { setCondition(node, t, status, reason) })
}

func (w *routeRig) heartbeat(name string) {
	w.Helper()
	w.post(name, v1.NodeReady, v1.ConditionTrue, "KubeletReady")
}

func setCondition(node *v1.Node, t v1.NodeConditionType, status v1.ConditionStatus, reason string) {
	if nodes.Condition(node, t) == nil {
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: t})
	}
	*nodes.Condition(node, t) = v1.NodeCondition{
		Type: t, Status: status, Reason: reason, LastHeartbeatTime: metav1.Now(),
	}
}

// network returns the status and reason of NetworkUnavailable, or "".
func (w *routeRig) network(name string) string {
	w.Helper()
	if c := nodes.Condition(w.Node(name), v1.NodeNetworkUnavailable); c != nil {
		return fmt.Sprint(c.Status, " ", c.Reason)
	}
	return ""
}

// routableWithin waits for a Node to be called routable, and returns how long that took.
func (w *routeRig) routableWithin(name string, limit time.Duration) time.Duration {
	w.Helper()
	return w.Await(limit, "node "+name+" is routable", func() bool { return w.network(name) == routed })
}

func (w *routeRig) wantNetwork(name, want string) {
	w.Helper()
	if got := w.network(name); got != want {
		w.Errorf("NetworkUnavailable of node %s is %q, want %q", name, got, want)
	}
}

// wantRoutes takes all routes, each as "destination target".
func (w *routeRig) wantRoutes(want ...string) {
	w.Helper()
	var got []string
	for _, r := range w.Cloud.Routes() {
		got = append(got, strings.TrimSpace(fmt.Sprint(r.Destination, " ", r.Target.NodeName)))
	}
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		w.Errorf("the routes are %q, want %q", got, want)
	}
}

func (w *routeRig) wantCallsAtMost(operations []fake.Operation, limit int) {
	w.Helper()
	w.AtMost(fmt.Sprint("calls of ", operations), w.Cloud.CallCount(operations...), limit)
}

// wantEvent wants exactly one Event with the reason, which has all the words.
func (w *routeRig) wantEvent(reason string, words ...string) {
	w.Helper()
	w.WantEvents(1, reason)
	w.WantEvents(1, append(words, reason)...)
}

func (w *routeRig) wantNoWarnings() {
	w.Helper()
	w.WantEvents(0, v1.EventTypeWarning)
}
