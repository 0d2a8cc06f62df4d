package routes_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestFailedListingDeletesNothingAndLetsNewNodesIn(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		mend := w.Cloud.Inject(fake.Fault{Operations: lists, Err: cloudprovider.ErrDenied})
		w.joinRouted("a", cidrA)
		w.route(cidrC, w.machine("c"))
		w.start()
		w.join("b", cidrB)
		w.routableWithin("b", 1300*time.Millisecond)
		w.Pass(time.Hour)
		w.WantCalls(1, writes...)
		w.wantCallsAtMost(lists, 130)
		w.wantNetwork("a", routed)
		w.WantEvents(3, "FailedToListRoutes", "denied")

		mend()
		w.Pass(35 * time.Second)
		w.wantRoutes(cidrA+" a", cidrB+" b")
	})
}

func TestFailedListingIsNotAnEmptyOne(t *testing.T) {
	play(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		w.Pass(time.Hour)
		w.WantCalls(0, writes...)
		w.WantWrites(0)
	})
}

func TestListingThatKeepsFailingDoesNotSlowOtherReads(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		w.start()
		w.Pass(time.Hour)
		if rate := w.Metric("ccmkit_cloud_limiter_rate", "read", "fake"); rate < 50 {
			w.Errorf("reads are down to %v a second", rate)
		}
	})
}

func TestFirstListingThatHangsLetsNewNodesIn(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{Operations: lists, Hang: true})
		w.join("a", cidrA)
		w.start()
		w.routableWithin("a", 11*time.Second)
	})
}

func TestNothingHappensUntilNodesCanBeListed(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Client.Inject(fake.APIFault{Err: errNoKind})
		w.joinRouted("a", cidrA)
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix(cidrB), Blackhole: true})
		w.start()
		w.Pass(time.Hour)
		w.WantCalls(0)
	})
}

func TestUnknownOutcomeIsSettledBeforeTheNextWrite(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: writes, Err: errNoKind, AfterEffect: true})
		w.leave("a")
		w.join("b", cidrA)
		w.routableWithin("b", 10*time.Second)
		var got []fake.Operation
		for _, call := range w.Cloud.Calls() {
			got = append(got, call.Operation)
		}
		if want := "[DeleteRoute ListRoutes CreateRoute ListRoutes]"; fmt.Sprint(got) != want {
			w.Errorf("the calls were %v, want %v", got, want)
		}
	})
}

func TestListingFromBeforeACallDoesNotSettleIt(t *testing.T) {
	play(t, func(w *routeRig) {
		w.startAndSettle()
		// This listing reads the cloud at 5:00 and returns at 5:10.
		w.Cloud.Inject(fake.Fault{Operations: lists, Latency: 10 * time.Second, Lag: 10 * time.Second, Times: 1})
		w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind, AfterEffect: true, Times: 1})
		w.Pass(3*time.Minute + time.Second)
		w.join("a", cidrA)
		w.routableWithin("a", 15*time.Second)
		w.WantCalls(1, creates...)
		w.wantNoWarnings()
	})
}

func TestRouteThatMayBeDeletedIsNotReliedOn(t *testing.T) {
	play(t, func(w *routeRig) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 20 * time.Second})
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: errNoKind, AfterEffect: true})
		w.leave("a")
		w.Pass(500 * time.Millisecond)
		w.add(a)
		w.routableWithin("a", time.Minute)
	})
}

func TestRouteThatALostReplyLeftIsFoundBeforeTheNextNodeIsRoutable(t *testing.T) {
	for _, next := range []string{"a", "b"} {
		t.Run("handed to "+next, func(t *testing.T) {
			onEveryCloud(t, func(w *routeRig) {
				w.joinRouted("c", cidrC)
				w.startAndSettle()
				w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 20 * time.Second})
				w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind, AfterEffect: true, Times: 1})
				w.join("a", cidrA)
				w.Pass(1500 * time.Millisecond) // A listing has shown no route.
				w.leave("a")
				w.join(next, cidrA)
				w.routableWithin(next, 2*time.Minute)
			})
		})
	}
}

func TestOwnWritesOutrankListingsThatLag(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.DriftPeriod = 10 * time.Second
		w.Cloud.Inject(fake.Fault{Operations: lists, Lag: 55 * time.Second})
		w.joinRouted("a", cidrA)
		w.Pass(time.Minute)
		w.startAndSettle()
		w.leave("a")
		w.join("b", cidrA)
		w.join("c", cidrC)
		w.Pass(10 * time.Minute)
		w.WantCalls(1, deletes...)
		w.WantCalls(4, creates...) // Listings show no route for c, so that one is created twice more.
		w.WantWrites(2)
		w.wantNoWarnings()
	})
}

func TestRemovedRouteIsRepairedWithinThePeriod(t *testing.T) {
	// The listing at 5:00 is outranked by a create in the minute before it.
	joins := []time.Duration{0, 3 * time.Minute, 241 * time.Second, 297 * time.Second, 299 * time.Second}
	for _, joinAt := range joins {
		t.Run(fmt.Sprint("created at ", joinAt), func(t *testing.T) {
			onEveryCloud(t, func(w *routeRig) {
				w.start()
				w.Pass(joinAt)
				w.join("a", cidrA)
				w.routableWithin("a", 1300*time.Millisecond)
				w.Cloud.RemoveRoutes(prefix(cidrA))
				w.Pass(5*time.Minute + 2*time.Second)
				w.wantRoutes(cidrA + " a")
				w.Pass(time.Hour)
				w.WantWrites(1)
			})
		})
	}
}

func TestRepairThatFailsOrDragsOnShowsInTheCondition(t *testing.T) {
	for name, tc := range map[string]struct {
		fault fake.Fault
		after time.Duration
	}{
		"fails": {fake.Fault{Operations: creates, Err: cloudprovider.ErrQuota}, 2 * time.Second},
		"hangs": {fake.Fault{Operations: creates, Hang: true}, 61 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.joinRouted("a", cidrA)
				w.Cloud.RemoveRoutes(prefix(cidrA))
				mend := w.Cloud.Inject(tc.fault)
				w.start()
				w.Pass(tc.after)
				w.wantNetwork("a", unrouted)
				mend()
				w.routableWithin("a", 3*time.Second)
			})
		})
	}
}

func TestThrottlingIsNoFailure(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{
			Operations: writes, Err: cloudprovider.Throttled(errNoKind, time.Second), For: 30 * time.Second,
		})
		w.joinRouted("a", cidrA)
		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.join("b", cidrB)
		w.start()
		w.Pass(36 * time.Second)
		w.wantRoutes(cidrA+" a", cidrB+" b")
		w.wantNoWarnings()
		w.WantWrites(1)
		w.WantCalls(1, lists...)
	})
}

func TestThrottlingThatLastsIsToldAndStillNotBackedOffFrom(t *testing.T) {
	play(t, func(w *routeRig) {
		mend := w.Cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.Throttled(errNoKind, time.Second)})
		w.join("a", cidrA)
		w.start()
		w.Pass(70 * time.Second)
		w.wantNetwork("a", unrouted)
		w.Pass(10 * time.Minute)
		w.wantEvent("FailedToCreateRoute", "hiccupped", "API rate limit")
		mend()
		w.routableWithin("a", 4*time.Second)
	})
}

func TestWorkIsPlannedAgainAfterTheLimiter(t *testing.T) {
	play(t, func(w *routeRig) {
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.Throttled(errNoKind, time.Minute), Times: 1})
		w.join("a", cidrA)
		w.Pass(10 * time.Second)
		w.leave("a")
		w.join("b", cidrA)
		w.routableWithin("b", time.Minute)
		w.WantCalls(2, writes...)
	})
}

func TestDeleteFailures(t *testing.T) {
	play(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.joinRouted("b", cidrB)
		w.startAndSettle()
		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.leave("a")
		w.Pass(time.Minute)
		w.WantCalls(1)
		w.wantNoWarnings()

		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrDenied})
		w.leave("b")
		w.join("c", cidrB)
		w.Pass(time.Minute)
		w.WantCalls(0, creates...)
		w.wantNetwork("c", unrouted)
		w.wantEvent("FailedToDeleteRoute", cidrB, "grant the permission")
	})
}

func TestQuotaEventGivesTheRemedy(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteQuota: 1}, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.join("b", cidrB)
		w.startAndSettle()
		w.wantEvent("FailedToCreateRoute", "may have 1 routes", "raise the network's route quota")
	})
}

func TestConditionThatANodeIsBornWith(t *testing.T) {
	for _, tc := range []struct {
		status       v1.ConditionStatus
		reason, want string
	}{
		{v1.ConditionTrue, "NoRouteCreated", routed},
		{v1.ConditionUnknown, "Pending", routed},
		{v1.ConditionTrue, "NodeInitialization", routed},
		{v1.ConditionTrue, "CalicoIsDown", routed},
		{v1.ConditionFalse, "CNIIsUp", "False CNIIsUp"},
	} {
		t.Run(tc.reason, func(t *testing.T) {
			play(t, func(w *routeRig) {
				a := w.machine("a", cidrA)
				setCondition(a, v1.NodeNetworkUnavailable, tc.status, tc.reason)
				w.add(a)
				w.startAndSettle()
				w.wantRoutes(cidrA + " a")
				w.wantNetwork("a", tc.want)
			})
		})
	}
}

func TestConditionWriteLosesTheRaceWithAnotherComponent(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Latency: time.Second})
		w.join("a", cidrA)
		w.start()
		w.Pass(1500 * time.Millisecond)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue, "CNIStarting")
		w.Pass(time.Hour)
		w.wantNetwork("a", "True CNIStarting")
		w.WantEvents(3, "NetworkConditionLeft", "CNIStarting")
		w.wantNoWarnings()
	})
}

func TestConditionIsWrittenAgainAtOnceAfterAHeartbeatRacedIt(t *testing.T) {
	play(t, func(w *routeRig) {
		w.startAndSettle()
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Latency: 200 * time.Millisecond, Times: 1})
		w.join("a", cidrA)
		w.Pass(1100 * time.Millisecond)
		w.heartbeat("a")
		w.routableWithin("a", 100*time.Millisecond)

		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue, "NoRouteCreated")
		w.routableWithin("a", 50*time.Millisecond)
		w.WantCalls(1)
	})
}

func TestConditionIsNotWrittenTwiceWhileTheWatchLags(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.start()
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true, For: 20 * time.Second})
		w.Pass(time.Minute)
		w.WantWrites(1)
	})
}

func TestRefusedConditionWriteBacksOffWithOneEvent(t *testing.T) {
	play(t, func(w *routeRig) {
		forbidden := apierrors.NewForbidden(v1.Resource("nodes/status"), "a", errors.New("no such rule"))
		mend := w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Err: forbidden})
		w.join("a", cidrA)
		w.start()
		w.Pass(10 * time.Minute)
		if got := w.Client.RequestCount(fake.Patch); got > 30 {
			t.Errorf("%d patches in 10 minutes", got)
		}
		w.wantEvent("FailedToUpdateNetworkCondition", "forbidden")
		mend()
		w.routableWithin("a", 30*time.Second)
		w.WantCalls(1, writes...)
	})
}

func TestSuccessorConvergesWhereverTheControllerStopped(t *testing.T) {
	for stopAfter := time.Duration(0); stopAfter < 3*time.Second; stopAfter += 550 * time.Millisecond {
		t.Run(stopAfter.String(), func(t *testing.T) {
			onEveryCloud(t, func(w *routeRig) {
				w.route(cidrA, w.machine("old"))
				w.join("a", cidrA, "fd00:244:0:1::/64")
				w.start()
				w.Pass(stopAfter)
				w.start()
				w.routableWithin("a", 4*time.Second)
				w.wantRoutes(cidrA+" a", "fd00:244:0:1::/64 a")
				w.wantNoWarnings()
			})
		})
	}
}

func TestListingThatNeverSucceedsKeepsNoNodeFromItsRoute(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.untidy()
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		w.Cloud.Inject(fake.Fault{Operations: creates, Target: "a", Err: errNoKind, Times: 2})
		w.join("a", cidrA)
		b := w.machine("b", cidrB)
		setCondition(b, v1.NodeNetworkUnavailable, v1.ConditionFalse, "CiliumIsUp")
		w.add(b)
		w.start()
		w.Pass(3 * time.Minute)
		w.wantRoutes(cidrA+" a", cidrB+" b")
		w.wantNetwork("a", routed)

		w.leave("a")
		w.join("c", cidrA)
		w.routableWithin("c", 2*time.Minute)
	})
}

func TestLongDriftPeriodMeansFewListings(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.DriftPeriod = 12 * time.Hour
		w.joinRouted("a", cidrA)
		w.join("b", cidrB)
		w.join("c", cidrC)
		w.start()
		w.leave("a")
		w.Pass(6 * time.Minute)
		w.Cloud.ResetCalls()
		w.Pass(11 * time.Hour)
		w.WantCalls(0)
	})
}
