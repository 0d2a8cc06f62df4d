package routes_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func nthPodCIDR(i int) string { return fmt.Sprintf("10.244.%d.0/24", i) }

// strangers gives running machines that are no Nodes a route each, and returns their Nodes.
func (w *routeRig) strangers(count int) (all []*v1.Node) {
	for i := range count {
		all = append(all, w.machine(fmt.Sprint("stranger-", i), nthPodCIDR(i)))
		w.route(nthPodCIDR(i), all[i])
	}
	return all
}

func (w *routeRig) wantRouteCount(want int) {
	w.Helper()
	w.Want("routes", len(w.Cloud.Routes()), want)
}

// bothWays plays with a controller that is restarted, and with Reconcile.
func bothWays(t *testing.T, story func(w *routeRig, run func())) {
	t.Run("Controller", func(t *testing.T) {
		onEveryCloud(t, func(w *routeRig) {
			story(w, func() {
				w.start()
				w.Pass(10 * time.Minute)
			})
		})
	})
	t.Run("Reconcile", func(t *testing.T) {
		onEveryCloud(t, func(w *routeRig) { story(w, func() { _, _ = w.reconcile() }) })
	})
}

func TestOneUnrelatedNodeDoesNotEndTheHold(t *testing.T) {
	bothWays(t, func(w *routeRig, run func()) {
		w.strangers(10)
		w.join("a", nthPodCIDR(200))
		run()
		run()
		w.WantCalls(0, deletes...)
		w.wantNetwork("a", routed)
		w.WantEvents(2, "Warning", "RouteHeld", "10 of them", "kubeconfig")
		w.WantMetric(10, "ccmkit_route_held_routes")
	})
}

func TestAsManyRoutesTooManyAsNodesGoAtOnce(t *testing.T) {
	bothWays(t, func(w *routeRig, run func()) {
		w.strangers(2)
		w.joinRouted("a", nthPodCIDR(200))
		w.join("b", nthPodCIDR(201))
		run()
		w.wantRouteCount(2)
		w.wantNoWarnings()
		if last := w.Cloud.Calls(deletes...)[1]; last.End.Sub(w.Cloud.Calls()[0].Start) > 3*time.Second {
			w.Errorf("the last delete ended at %s", stamp(last.End))
		}
	})
}

func TestEtcdIsRestoredUnderARunningController(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		all := w.strangers(10)
		for _, node := range all {
			w.add(node.DeepCopy())
		}
		w.startAndSettle()
		w.Client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
		for _, node := range all[1:] {
			w.leave(node.Name)
		}
		w.Cluster.Compact()
		w.Pass(20 * time.Minute)
		w.WantCalls(0, writes...)
		w.wantEvent("RouteHeld", "9 of them", "restart")
	})
}

func TestARouteWhoseCreateHasNotReturnedCountsTowardsTheHold(t *testing.T) {
	play(t, func(w *routeRig) {
		for _, node := range w.strangers(2) {
			w.add(node)
		}
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: writes, Times: 1, Latency: 50 * time.Second})
		joined := w.join("new", nthPodCIDR(2))
		w.Pass(time.Second)
		w.route(nthPodCIDR(2), joined) // The create has landed, and only its reply is slow.
		w.Client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
		w.leave("stranger-1")
		w.leave("new")
		w.Cluster.Compact()
		w.Pass(10 * time.Minute)
		w.WantCalls(0, fake.DeleteRoute)
	})
}

func TestEachRemedyEndsTheHold(t *testing.T) {
	for name, tc := range map[string]struct {
		remedy func(w *routeRig, node *v1.Node, i int)
		routes int
	}{
		"the kubelets register again": {func(w *routeRig, node *v1.Node, _ int) { w.add(node) }, 7},
		"with each other's Pod CIDRs": {func(w *routeRig, node *v1.Node, i int) {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = "", []string{nthPodCIDR(5 - i)}
			w.add(node)
		}, 7},
		"the machines are terminated": {
			func(w *routeRig, node *v1.Node, _ int) { w.Cloud.SetState(node.Name, fake.Terminated) }, 1,
		},
		"the routes are deleted": {
			func(w *routeRig, _ *v1.Node, i int) { w.Cloud.RemoveRoutes(prefix(nthPodCIDR(i))) }, 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.opts.DriftPeriod = 24 * time.Hour
				all := w.strangers(6)
				w.joinRouted("a", nthPodCIDR(200))
				w.startAndSettle()
				for i, node := range all {
					tc.remedy(w, node, i)
				}
				w.Pass(6 * time.Minute)
				w.wantRouteCount(tc.routes)
				w.WantMetric(0, "ccmkit_route_held_routes")
				w.WantMetric(0, "ccmkit_route_unroutable_nodes")
			})
		})
	}
}

func TestRoutesToMachinesThatAreGoneAreNotHeldThoughNoneIsABlackhole(t *testing.T) {
	for name, tc := range map[string]struct {
		fault  fake.Fault
		routes int
	}{
		"the cloud answers":      {fake.Fault{}, 3},
		"the cloud knows nobody": {fake.Fault{KnowsNobody: true}, 7},
		"it is wrong once":       {fake.Fault{KnowsNobody: true, Times: 1}, 3},
		"lookups fail":           {fake.Fault{Err: errNoKind}, 7},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				u := w.untidy()
				u.looksUp, u.list = true, func(r *cloudprovider.Route) { r.Blackhole, r.Target.ProviderID = false, "" }
				tc.fault.Operations = []fake.Operation{fake.LookupInstances}
				w.Cloud.Inject(tc.fault)
				w.joinRouted("a", nthPodCIDR(200))
				for _, node := range w.strangers(6)[2:] {
					w.Cloud.SetState(node.Name, fake.Terminated)
				}
				w.start()
				w.Pass(10 * time.Second)
				w.wantRouteCount(tc.routes)
			})
		})
	}
}

// The other cluster's machines are in another account.
func TestAnotherClustersNodesWithTheSamePodCIDRsTakeNoRoute(t *testing.T) {
	for _, network := range []v1.ConditionStatus{v1.ConditionFalse, v1.ConditionUnknown} {
		t.Run("NetworkUnavailable is "+string(network), func(t *testing.T) {
			bothWays(t, func(w *routeRig, run func()) {
				w.strangers(5)
				for i := range 5 {
					name := fmt.Sprint("other-", i)
					node := fake.Instance{Name: name, ProviderID: "fake:///" + name}.Node(nthPodCIDR(i))
					setCondition(node, v1.NodeNetworkUnavailable, network, "RouteCreated")
					w.add(node)
				}
				run()
				w.WantCalls(0, deletes...)
				w.wantRouteCount(5)
				if network == v1.ConditionFalse {
					w.WantWrites(0)
				}
				if w.Events.Count("Warning", "kubeconfig") == 0 {
					w.Errorf("no Warning has the remedy: %v", w.Events)
				}
			})
		})
	}
}

func TestWorkingRouteStaysUntilItsReplacementCanBeMade(t *testing.T) {
	for _, refusal := range []error{cloudprovider.ErrInvalid, cloudprovider.ErrDenied, cloudprovider.ErrQuota} {
		t.Run(refusal.Error(), func(t *testing.T) {
			play(t, func(w *routeRig) {
				mend := w.Cloud.Inject(fake.Fault{Operations: creates, Err: refusal})
				w.joinRouted("a", cidrA)
				w.route(cidrB, w.machine("old"))
				w.join("b", cidrB)
				w.start()
				w.Pass(10 * time.Minute)
				w.wantRoutes(cidrA+" a", cidrB+" old")
				w.wantEvent("FailedToCreateRoute", "is kept")
				mend()
				w.routableWithin("b", 6*time.Minute)
			})
		})
	}
}

func TestProviderThatListsOnlyNamesIsAskedForTheNodesMachineFirst(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy().looksUp = true
		w.joinRouted("a", cidrA)
		w.route(cidrB, w.machine("old"))
		w.join("b", cidrB)
		w.Cloud.SetState("b", fake.Terminated)
		w.start()
		w.Pass(20 * time.Minute)
		w.wantRoutes(cidrA+" a", cidrB+" old")

		w.leave("b")
		w.join("c", cidrB)
		w.routableWithin("c", 2*time.Minute)
	})
}

func TestDefectiveRouteIsKeptAndItsNodeLeftSchedulable(t *testing.T) {
	bothWays(t, func(w *routeRig, run func()) {
		a := w.machine("a", cidrA)
		setCondition(a, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
		r := routeTo(cidrA, w.add(a))
		r.Defect = "the machine may not forward; set --configure-cloud-routes=false"
		w.Cloud.AddRoute(r)
		run()
		w.WantCalls(0, writes...)
		w.WantWrites(0)
		w.wantEvent("DefectiveRoute", "Warning", "--configure-cloud-routes=false")
	})
}

func TestRoutesThatAreNotOursAreNeitherDeletedNorOverwritten(t *testing.T) {
	bothWays(t, func(w *routeRig, run func()) {
		const peered = "192.168.1.0/24"
		theirs := w.machine("theirs")
		w.joinRouted("a", cidrA)
		w.Cloud.AddRoute(foreign(routeTo(cidrB, theirs)))
		w.Cloud.AddRoute(foreign(routeTo(cidrC, theirs)))
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix(peered), Blackhole: true})
		w.join("b", cidrB)
		w.join("c", peered)
		run()
		w.WantCalls(0, writes...)
		w.WantEvents(1, "b ConflictingPodCIDR", "another cluster's")
		w.WantEvents(1, "c ConflictingPodCIDR", "not ours")
	})
}

func TestRouteOutsideTheClusterThatNoListingShowedIsNotOverwritten(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errors.New("no listing today")})
		w.route("192.168.1.0/24", w.machine("vpn"))
		w.join("a", "192.168.1.0/24")
		w.startAndSettle()
		w.wantRoutes("192.168.1.0/24 vpn")
	})
}

func TestRouteToAStoppedMachineStillMatchesItsNode(t *testing.T) {
	play(t, func(w *routeRig) {
		w.strangers(1)
		w.joinRouted("a", cidrA)
		w.Cloud.SetState("a", fake.Stopped)
		w.post("a", v1.NodeReady, v1.ConditionUnknown, "NodeStatusUnknown")
		w.startAndSettle()
		w.wantRoutes(cidrA + " a")
	})
}
