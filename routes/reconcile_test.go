package routes_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/routes"
)

func (w *routeRig) reconcile() (routes.Report, error) {
	return routes.Reconcile(w.Context(), w.Client, w.Provider, w.opts)
}

func (w *routeRig) mustReconcile() routes.Report {
	w.Helper()
	report, err := w.reconcile()
	w.Check(err)
	return report
}

func TestReconcileMendsEverythingAndThenWritesNothing(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		x := w.join("x")
		w.joinRouted("a", cidrA)
		w.join("b", cidrB)
		w.route(cidrB, x)
		w.route(cidrC, x)
		found := summary(w.mustReconcile())
		want := []string{cidrA + " routed", cidrB + " missing -x +b", cidrC + " stale -x", "a", "b", "x"}
		if !slices.EqualFunc(found, want, strings.EqualFold) {
			w.Errorf("it found %q, want %q", found, want)
		}
		w.wantRoutes(cidrA+" a", cidrB+" b")
		w.wantNetwork("b", routed)

		w.Cloud.ResetCalls()
		w.mustReconcile()
		w.WantCalls(1)
		w.WantWrites(1)
	})
}

func TestReconcileSettlesLostRepliesAndOutlastsThrottlingAndConflicts(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.route(cidrA, w.machine("old"))
		w.join("b", cidrB)
		w.Cloud.Inject(fake.Fault{Operations: writes, Target: cidrA, Err: errNoKind, AfterEffect: true})
		w.Cloud.Inject(fake.Fault{Operations: writes, Target: cidrB, Err: cloudprovider.ErrThrottled, Times: 3})
		time.AfterFunc(time.Second, func() { w.heartbeat("a") })
		postFirst := func(fake.Request) bool {
			w.post("b", v1.NodeMemoryPressure, v1.ConditionFalse, "Plenty")
			return true
		}
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Name: "b", Times: 1, When: postFirst})
		w.mustReconcile()
		w.wantNetwork("a", routed)
		w.wantNetwork("b", routed)
		w.wantNoWarnings()
	})
}

func TestReconcileReportsEachFailureAndDoesTheRest(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.join("b", cidrB)
		w.join("c", cidrC)
		w.Cloud.Inject(fake.Fault{Operations: creates, Target: "a", Err: cloudprovider.ErrQuota})
		w.Cloud.Inject(fake.Fault{Operations: creates, Target: "b", Err: errNoKind})
		if _, err := w.reconcile(); !errors.Is(err, cloudprovider.ErrQuota) || !errors.Is(err, errNoKind) {
			t.Errorf("got %v, want both failures", err)
		}
		w.wantNetwork("a", unrouted)
		w.wantNetwork("b", unrouted)
		w.wantNetwork("c", routed)
		w.wantEvent("a FailedToCreateRoute", cidrA)
	})
}

func TestReconcileGivesUpOnACloudThatOnlyThrottles(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.ErrThrottled})
		if _, err := w.reconcile(); err == nil || !strings.Contains(err.Error(), "throttles") {
			t.Errorf("got %v", err)
		}
		w.WantWrites(0)
	})
}

func TestReconcileDeletesNothingWhenAListingFails(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.route(cidrB, w.machine("b"))
		mend := w.Client.Inject(fake.APIFault{Err: errNoKind})
		if _, err := w.reconcile(); !errors.Is(err, errNoKind) {
			t.Errorf("with no list of Nodes, got %v", err)
		}
		w.WantCalls(0, writes...)

		mend()
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		if _, err := w.reconcile(); !errors.Is(err, errNoKind) {
			t.Errorf("with no list of routes, got %v", err)
		}
		w.wantRoutes(cidrA+" a", cidrB+" b")
	})
}

func TestReconcileInADryRun(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DryRun = true
		w.route(cidrB, w.join("a", cidrA))
		w.mustReconcile()
		w.WantCalls(0, writes...)
		w.WantWrites(0)
		w.wantEvent("WouldCreateRoute", cidrA)
		w.wantEvent("WouldDeleteRoute", cidrB)
	})
}

func TestReconcileEndsWithItsContext(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.Cloud.Inject(fake.Fault{Operations: creates, Hang: true})
		ctx, cancel := context.WithTimeout(w.Context(), 10*time.Second)
		defer cancel()
		if _, err := routes.Reconcile(ctx, w.Client, w.Provider, w.opts); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		w.WantWrites(0)
	})
}
