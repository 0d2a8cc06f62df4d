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
	onEveryCloud(t, func(w *world) {
		mend := w.cloud.Inject(fake.Fault{Operations: lists, Err: cloudprovider.ErrDenied})
		w.joinRouted("a", cidrA)
		w.route(cidrC, w.machine("c"))
		w.start()
		w.join("b", cidrB)
		w.routableWithin("b", 1300*time.Millisecond)
		w.sleep(time.Hour)
		w.wantCalls(writes, 1)
		w.wantCallsAtMost(lists, 130)
		w.wantNetwork("a", routed)
		w.wantEvents(3, "FailedToListRoutes", "denied")

		mend()
		w.sleep(35 * time.Second)
		w.wantRoutes(cidrA+" a", cidrB+" b")
	})
}

func TestFailedListingIsNotAnEmptyOne(t *testing.T) {
	play(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		w.sleep(time.Hour)
		w.wantCalls(writes, 0)
		w.wantNodeWrites(0)
	})
}

func TestListingThatKeepsFailingDoesNotSlowOtherReads(t *testing.T) {
	play(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind})
		w.start()
		w.sleep(time.Hour)
		if rate := w.metric("ccmkit_cloud_limiter_rate read fake"); rate < 50 {
			w.t.Errorf("reads are down to %v a second", rate)
		}
	})
}

func TestFirstListingThatHangsLetsNewNodesIn(t *testing.T) {
	play(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: lists, Hang: true})
		w.join("a", cidrA)
		w.start()
		w.routableWithin("a", 11*time.Second)
	})
}

func TestNothingHappensUntilNodesCanBeListed(t *testing.T) {
	play(t, func(w *world) {
		w.client.Inject(fake.APIFault{Err: errNoKind})
		w.joinRouted("a", cidrA)
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix(cidrB), Blackhole: true})
		w.start()
		w.sleep(time.Hour)
		w.wantCalls(nil, 0)
	})
}

func TestUnknownOutcomeIsSettledBeforeTheNextWrite(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: writes, Err: errNoKind, AfterEffect: true})
		w.leave("a")
		w.join("b", cidrA)
		w.routableWithin("b", 10*time.Second)
		var got []fake.Operation
		for _, call := range w.cloud.Calls() {
			got = append(got, call.Operation)
		}
		if want := "[DeleteRoute ListRoutes CreateRoute ListRoutes]"; fmt.Sprint(got) != want {
			w.t.Errorf("the calls were %v, want %v", got, want)
		}
	})
}

func TestListingFromBeforeACallDoesNotSettleIt(t *testing.T) {
	play(t, func(w *world) {
		w.startAndSettle()
		// This listing reads the cloud at 5:00 and returns at 5:10.
		w.cloud.Inject(fake.Fault{Operations: lists, Latency: 10 * time.Second, Lag: 10 * time.Second, Times: 1})
		w.cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind, AfterEffect: true, Times: 1})
		w.sleep(3*time.Minute + time.Second)
		w.join("a", cidrA)
		w.routableWithin("a", 15*time.Second)
		w.wantCalls(creates, 1)
		w.wantNoWarnings()
	})
}

func TestRouteThatMayBeDeletedIsNotReliedOn(t *testing.T) {
	play(t, func(w *world) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: lists, Lag: 20 * time.Second})
		w.cloud.Inject(fake.Fault{Operations: deletes, Err: errNoKind, AfterEffect: true})
		w.leave("a")
		w.sleep(500 * time.Millisecond)
		w.add(a)
		w.routableWithin("a", time.Minute)
	})
}

func TestRouteThatALostReplyLeftIsFoundBeforeTheNextNodeIsRoutable(t *testing.T) {
	for _, next := range []string{"a", "b"} {
		t.Run("handed to "+next, func(t *testing.T) {
			onEveryCloud(t, func(w *world) {
				w.joinRouted("c", cidrC)
				w.startAndSettle()
				w.cloud.Inject(fake.Fault{Operations: lists, Lag: 20 * time.Second})
				w.cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind, AfterEffect: true, Times: 1})
				w.join("a", cidrA)
				w.sleep(1500 * time.Millisecond) // A listing has shown no route.
				w.leave("a")
				w.join(next, cidrA)
				w.routableWithin(next, 2*time.Minute)
			})
		})
	}
}

func TestOwnWritesOutrankListingsThatLag(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.opts.DriftPeriod = 10 * time.Second
		w.cloud.Inject(fake.Fault{Operations: lists, Lag: 55 * time.Second})
		w.joinRouted("a", cidrA)
		w.sleep(time.Minute)
		w.startAndSettle()
		w.leave("a")
		w.join("b", cidrA)
		w.join("c", cidrC)
		w.sleep(10 * time.Minute)
		w.wantCalls(writes, 3)
		w.wantNodeWrites(2)
	})
}

func TestRemovedRouteIsRepairedWithinThePeriod(t *testing.T) {
	// The listing at 5:00 is outranked by a create in the minute before it.
	for _, joinAt := range []time.Duration{0, 3 * time.Minute, 241 * time.Second, 297 * time.Second, 299 * time.Second} {
		t.Run(fmt.Sprint("created at ", joinAt), func(t *testing.T) {
			onEveryCloud(t, func(w *world) {
				w.start()
				w.sleep(joinAt)
				w.join("a", cidrA)
				w.routableWithin("a", 1300*time.Millisecond)
				w.cloud.RemoveRoutes(prefix(cidrA))
				w.sleep(5*time.Minute + 2*time.Second)
				w.wantRoutes(cidrA + " a")
				w.sleep(time.Hour)
				w.wantNodeWrites(1)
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
			play(t, func(w *world) {
				w.joinRouted("a", cidrA)
				w.cloud.RemoveRoutes(prefix(cidrA))
				mend := w.cloud.Inject(tc.fault)
				w.start()
				w.sleep(tc.after)
				w.wantNetwork("a", unrouted)
				mend()
				w.routableWithin("a", 3*time.Second)
			})
		})
	}
}

func TestThrottlingIsNoFailure(t *testing.T) {
	play(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.Throttled(errNoKind, time.Second), For: 30 * time.Second})
		w.joinRouted("a", cidrA)
		w.cloud.RemoveRoutes(prefix(cidrA))
		w.join("b", cidrB)
		w.start()
		w.sleep(36 * time.Second)
		w.wantRoutes(cidrA+" a", cidrB+" b")
		w.wantNoWarnings()
		w.wantNodeWrites(1)
		w.wantCalls(lists, 1)
	})
}

func TestThrottlingThatLastsIsToldAndStillNotBackedOffFrom(t *testing.T) {
	play(t, func(w *world) {
		mend := w.cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.Throttled(errNoKind, time.Second)})
		w.join("a", cidrA)
		w.start()
		w.sleep(70 * time.Second)
		w.wantNetwork("a", unrouted)
		w.sleep(10 * time.Minute)
		w.wantEvent("FailedToCreateRoute", "hiccupped", "API rate limit")
		mend()
		w.routableWithin("a", 4*time.Second)
	})
}

func TestWorkIsPlannedAgainAfterTheLimiter(t *testing.T) {
	play(t, func(w *world) {
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.Throttled(errNoKind, time.Minute), Times: 1})
		w.join("a", cidrA)
		w.sleep(10 * time.Second)
		w.leave("a")
		w.join("b", cidrA)
		w.routableWithin("b", time.Minute)
		w.wantCalls(writes, 2)
	})
}

func TestDeleteFailures(t *testing.T) {
	play(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.joinRouted("b", cidrB)
		w.startAndSettle()
		w.cloud.RemoveRoutes(prefix(cidrA))
		w.leave("a")
		w.sleep(time.Minute)
		w.wantCalls(nil, 1)
		w.wantNoWarnings()

		w.cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrDenied})
		w.leave("b")
		w.join("c", cidrB)
		w.sleep(time.Minute)
		w.wantCalls(creates, 0)
		w.wantNetwork("c", unrouted)
		w.wantEvent("FailedToDeleteRoute", cidrB, "grant the permission")
	})
}

func TestQuotaEventGivesTheRemedy(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteQuota: 1}, func(w *world) {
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
		{v1.ConditionTrue, "CNIStarting", "True CNIStarting"},
		{v1.ConditionFalse, "CNIIsUp", "False CNIIsUp"},
	} {
		t.Run(tc.reason, func(t *testing.T) {
			play(t, func(w *world) {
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
	play(t, func(w *world) {
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Latency: time.Second})
		w.join("a", cidrA)
		w.start()
		w.sleep(1500 * time.Millisecond)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue, "CNIStarting")
		w.sleep(time.Hour)
		w.wantNetwork("a", "True CNIStarting")
		w.wantNoWarnings()
	})
}

func TestConditionIsWrittenAgainAtOnceAfterAHeartbeatRacedIt(t *testing.T) {
	play(t, func(w *world) {
		w.startAndSettle()
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Latency: 200 * time.Millisecond, Times: 1})
		w.join("a", cidrA)
		w.sleep(1100 * time.Millisecond)
		w.heartbeat("a")
		w.routableWithin("a", 100*time.Millisecond)

		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue, "NoRouteCreated")
		w.routableWithin("a", 50*time.Millisecond)
		w.wantCalls(nil, 1)
	})
}

func TestConditionIsNotWrittenTwiceWhileTheWatchLags(t *testing.T) {
	play(t, func(w *world) {
		w.join("a", cidrA)
		w.start()
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true, For: 20 * time.Second})
		w.sleep(time.Minute)
		w.wantNodeWrites(1)
	})
}

func TestRefusedConditionWriteBacksOffWithOneEvent(t *testing.T) {
	play(t, func(w *world) {
		forbidden := apierrors.NewForbidden(v1.Resource("nodes/status"), "a", errors.New("no such rule"))
		mend := w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Err: forbidden})
		w.join("a", cidrA)
		w.start()
		w.sleep(10 * time.Minute)
		if got := w.client.RequestCount(fake.Patch); got > 30 {
			t.Errorf("%d patches in 10 minutes", got)
		}
		w.wantEvent("FailedToUpdateNetworkCondition", "forbidden")
		mend()
		w.routableWithin("a", 30*time.Second)
		w.wantCalls(writes, 1)
	})
}

func TestSuccessorConvergesWhereverTheControllerStopped(t *testing.T) {
	for stopAfter := time.Duration(0); stopAfter < 3*time.Second; stopAfter += 550 * time.Millisecond {
		t.Run(stopAfter.String(), func(t *testing.T) {
			onEveryCloud(t, func(w *world) {
				w.route(cidrA, w.machine("old"))
				w.join("a", cidrA, "fd00:244:0:1::/64")
				w.start()
				w.sleep(stopAfter)
				w.start()
				w.routableWithin("a", 3*time.Second)
				w.wantRoutes(cidrA+" a", "fd00:244:0:1::/64 a")
				w.wantNoWarnings()
			})
		})
	}
}
