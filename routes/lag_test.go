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
