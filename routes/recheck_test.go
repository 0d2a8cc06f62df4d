package routes_test

import (
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func (w *routeRig) boot(name, bootID string) {
	w.Helper()
	w.EditNode(name, func(n *v1.Node) { n.Status.NodeInfo.BootID = bootID })
}

func TestRoutesAreListedSoonAfterAMachineBoots(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.DriftPeriod = 2 * time.Hour
		a := w.joinRouted("a", cidrA)
		w.joinRouted("b", cidrB)
		w.startAndSettle()
		w.boot("a", "first")
		w.boot("b", "first")
		w.Pass(time.Minute)
		w.WantCalls(0, lists...) // A kubelet's first report is no boot.

		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.boot("a", "second")
		w.Pass(5 * time.Second)
		w.boot("b", "second")
		w.Await(7*time.Second, "the route is back", func() bool { return w.delivers(cidrA, a) })
		w.Pass(time.Hour)
		w.WantCalls(1, lists...)
		w.WantCalls(1, writes...)
	})
}

// A provider that writes back the whole table can restore the route that another write replaced.
func TestReplacementThatAnOverlappingWriteUndidIsRepeated(t *testing.T) {
	play(t, func(w *routeRig) {
		var undone atomic.Bool
		var builtFrom, firstListed sync.Map
		u := w.untidy()
		u.create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			builtFrom.Store(req.Target.NodeName, req.Target.Addresses)
			return req.Target.NodeName == "a" && undone.Swap(false), nil
		}
		u.list = func(r *cloudprovider.Route) {
			name := r.Target.NodeName
			addresses, _ := builtFrom.Load(name)
			r.FollowsAddresses, r.Target = true, cloudprovider.RouteTarget{
				NodeName: name, Addresses: addresses.([]v1.NodeAddress),
			}
			if old, _ := firstListed.LoadOrStore(name, *r); undone.Load() {
				*r = old.(cloudprovider.Route)
			}
		}
		builtFrom.Store("a", w.joinRouted("a", cidrA).DeepCopy().Status.Addresses)
		w.startAndSettle()

		w.EditNode("a", func(n *v1.Node) { n.Status.Addresses[0].Address = "192.168.9.9" })
		w.Pass(1700 * time.Millisecond) // The delete has ended, and the create is running.
		w.join("b", cidrB)
		w.Pass(2 * time.Second)
		w.WantCalls(2, creates...)
		undone.Store(true)
		w.Await(17*time.Second, "the route is created again", func() bool { return !undone.Load() })
		w.Pass(10 * time.Minute)
		w.WantCalls(1, deletes...)
		w.wantNetwork("a", routed)
	})
}

func TestJoinsThatDoNotOverlapCostNoListing(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.DriftPeriod = 2 * time.Hour
		w.startAndSettle()
		for i := range 10 {
			w.join(fmt.Sprint("node-", i), nthPodCIDR(i))
			w.Pass(5 * time.Second)
		}
		w.Pass(time.Hour)
		w.WantCalls(0, lists...)
	})
}

func TestWriteThatKeepsFailingCostsLittleWhateverThePeriod(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DriftPeriod = 10 * time.Second
		w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind})
		w.join("a", cidrA)
		w.startAndSettle()
		w.Pass(time.Hour)
		w.wantCallsAtMost(creates, 20)
	})
}

func TestPauseEndsAtASignThatTheWriteMayWork(t *testing.T) {
	outsider := prefix("192.0.2.0/24")
	for name, giveSign := range map[string]func(w *routeRig, mend func()){
		"listings work again": func(w *routeRig, mend func()) {
			mendListings := w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
			w.Pass(30 * time.Second)
			mend()
			mendListings()
		},
		"the table has room": func(w *routeRig, mend func()) {
			mend()
			w.Cloud.RemoveRoutes(outsider)
		},
		"another retry works": func(w *routeRig, mend func()) {
			w.join("b", cidrB)
			w.Pass(5 * time.Second)
			mend()
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.opts.DriftPeriod = 10 * time.Second
				w.Cloud.AddRoute(cloudprovider.Route{Destination: outsider})
				mend := w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind})
				w.join("a", cidrA)
				w.startAndSettle()
				w.Pass(10 * time.Minute) // Some minutes of the pause are left.
				giveSign(w, mend)
				w.routableWithin("a", 12*time.Second)
			})
		})
	}
}

func TestWithNoPeriodToSpeakOfAFailedWriteIsRetriedWhenAnyNodeChanges(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DriftPeriod = 2 * time.Hour
		mend := w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind})
		w.join("a", cidrA)
		w.joinRouted("b", cidrB)
		w.start()
		w.Pass(10 * time.Minute)
		mend()
		w.leave("b")
		w.routableWithin("a", 12*time.Second)
	})
}
