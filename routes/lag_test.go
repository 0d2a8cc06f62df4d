package routes_test

import (
	"errors"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// Such a cloud deletes by destination, so deleting the old route once more would take the new one.
func TestAListingFromBeforeAHandoverDoesNotUndoALostCreate(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.joinRouted("other", cidrB)
		w.joinRouted("old", cidrA)
		w.startAndSettle()
		w.Pass(2 * time.Minute)
		w.Cloud.Inject(fake.Fault{Operations: writes, Times: 2, Err: errors.New("connection reset"), AfterEffect: true})
		w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 30 * time.Second, When: func(fake.Call) bool {
			return w.Cloud.CallCount(fake.CreateRoute) > 0
		}})
		w.leave("old")
		w.join("new", cidrA)
		w.routableWithin("new", 2*time.Minute)
		w.WantCalls(1, fake.DeleteRoute)
	})
}

// Without a listing, nobody knows that the create overwrites an old route.
func TestAListingFromBeforeALostOverwriteDoesNotUndoIt(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.route(cidrA, w.machine("old"))
		mend := w.Cloud.Inject(fake.Fault{Operations: lists, Err: cloudprovider.ErrDenied})
		w.Cloud.Inject(fake.Fault{Operations: writes, Times: 1, Err: errors.New("connection reset"), AfterEffect: true})
		w.start()
		w.Pass(time.Minute)
		w.join("new", cidrA)
		w.Pass(2 * time.Second)
		mend()
		w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 50 * time.Second})
		w.routableWithin("new", 2*time.Minute)
		w.WantCalls(1, writes...)
	})
}

// Each create gives the route a new handle, and a delete takes it whatever its handle is.
func TestAListingWithAnEarlierHandleDoesNotUndoADelete(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		node := w.joinRouted("a", cidrA)
		w.Pass(40 * time.Second)
		w.Cloud.RemoveRoutes(prefix(cidrA))
		blackhole := routeTo(cidrA, node)
		blackhole.Blackhole = true
		w.Cloud.AddRoute(blackhole)
		w.Cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.CreateRoute}, Times: 1, Err: errNoKind})
		w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 30 * time.Second, When: func(fake.Call) bool {
			return w.Cloud.CallCount(fake.DeleteRoute) > 0
		}})
		w.opts.DriftPeriod = 5 * time.Minute
		w.start()
		w.Pass(90 * time.Second)
		w.wantRouteCount(1)
	})
}

func TestARefusedCreateDoesNotHideAnOldRouteFromTheFirstListing(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.DuplicateRoute}, func(w *routeRig) {
		w.route(cidrA, w.machine("old"))
		w.join("new", cidrA)
		w.Cloud.Inject(fake.Fault{Operations: lists, Times: 1, Latency: 15 * time.Second})
		w.Cloud.Inject(fake.Fault{
			Operations: writes, Times: 1, Latency: 10 * time.Second, Err: cloudprovider.ErrConflict,
		})
		w.opts.DriftPeriod = 5 * time.Minute
		w.start()
		w.routableWithin("new", time.Minute)
		if routes := w.Cloud.Routes(); len(routes) != 1 {
			w.Errorf("the Node is called routable, and the cloud has %v", routes)
		}
	})
}

func TestANamesakeThatRegistersTwiceInheritsNoRoute(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy()
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.ErrDenied, For: 10 * time.Second})
		w.leave("a")
		node := w.machine("a", cidrA)
		w.add(node.DeepCopy())
		w.leave("a")
		w.add(node)
		w.routableWithin("a", 2*time.Minute)
		if !w.delivers(cidrA, node) {
			w.Error("the route still leads to the earlier machine")
		}
	})
}
