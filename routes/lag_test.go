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
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *world) {
		w.joinRouted("other", cidrB)
		w.joinRouted("old", cidrA)
		w.startAndSettle()
		w.sleep(2 * time.Minute)
		w.cloud.Inject(fake.Fault{Operations: writes, Times: 2, Err: errors.New("connection reset"), AfterEffect: true})
		w.cloud.Inject(fake.Fault{Operations: lists, Lag: 30 * time.Second, When: func(fake.Call) bool { return w.cloud.CallCount(fake.CreateRoute) > 0 }})
		w.leave("old")
		w.join("new", cidrA)
		w.routableWithin("new", 2*time.Minute)
		w.wantCalls([]fake.Operation{fake.DeleteRoute}, 1)
	})
}

// Without a listing, nobody knows that the create overwrites an old route.
func TestAListingFromBeforeALostOverwriteDoesNotUndoIt(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *world) {
		w.route(cidrA, w.machine("old"))
		mend := w.cloud.Inject(fake.Fault{Operations: lists, Err: cloudprovider.ErrDenied})
		w.cloud.Inject(fake.Fault{Operations: writes, Times: 1, Err: errors.New("connection reset"), AfterEffect: true})
		w.start()
		w.sleep(time.Minute)
		w.join("new", cidrA)
		w.sleep(2 * time.Second)
		mend()
		w.cloud.Inject(fake.Fault{Operations: lists, Lag: 50 * time.Second})
		w.routableWithin("new", 2*time.Minute)
		w.wantCalls(writes, 1)
	})
}

func TestARefusedCreateDoesNotHideAnOldRouteFromTheFirstListing(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.DuplicateRoute}, func(w *world) {
		w.route(cidrA, w.machine("old"))
		w.join("new", cidrA)
		w.cloud.Inject(fake.Fault{Operations: lists, Times: 1, Latency: 15 * time.Second})
		w.cloud.Inject(fake.Fault{Operations: writes, Times: 1, Latency: 10 * time.Second, Err: cloudprovider.ErrConflict})
		w.opts.DriftPeriod = 5 * time.Minute
		w.start()
		w.routableWithin("new", time.Minute)
		if routes := w.cloud.Routes(); len(routes) != 1 {
			w.t.Errorf("the Node is called routable, and the cloud has %v", routes)
		}
	})
}

func TestANamesakeThatRegistersTwiceInheritsNoRoute(t *testing.T) {
	play(t, func(w *world) {
		w.untidy()
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.ErrDenied, For: 10 * time.Second})
		w.leave("a")
		node := w.machine("a", cidrA)
		w.add(node.DeepCopy())
		w.leave("a")
		w.add(node)
		w.routableWithin("a", 2*time.Minute)
		if !w.delivers(cidrA, node) {
			w.t.Error("the route still leads to the earlier machine")
		}
	})
}
