package routes_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// whileFrozen has a successor serve what happens, and wakes the first process with a cache
// that stays stale for a minute. That process must then take no route away.
func (w *routeRig) whileFrozen(happens func()) {
	w.Helper()
	w.Pass(15 * time.Second)
	successor := newRouteRig(w.Successor())
	successor.start()
	happens()
	w.Pass(3 * time.Minute)
	successor.Stop()

	before := w.Cloud.Routes()
	w.Cloud.ResetCalls()
	w.Wake(time.Minute)
	w.Pass(10 * time.Minute)
	w.WantCalls(0, deletes...)
	after := w.Cloud.Routes()
	for i := range before {
		if len(after) != len(before) || !after[i].LeadsTo(before[i].Target) {
			w.Fatalf("the routes were %+v, and are %+v", before, after)
		}
	}
}

func (w *routeRig) freezeAt(operations []fake.Operation, err error) {
	w.Cloud.Inject(fake.Fault{Operations: operations, Err: err, Times: 1, When: func(fake.Call) bool {
		w.Freeze()
		return true
	}})
}

func TestWokenProcessTakesNoRouteAway(t *testing.T) {
	for name, story := range map[string]func(w *routeRig, a *v1.Node){
		"a Node has joined": func(w *routeRig, _ *v1.Node) {
			w.Freeze()
			w.whileFrozen(func() { w.join("b", cidrB) })
		},
		"the Pod CIDR has passed on": func(w *routeRig, _ *v1.Node) {
			w.Freeze()
			w.whileFrozen(func() { w.leave("a"); w.join("b", cidrA) })
		},
		"a delete was refused, and the Pod CIDR has passed on": func(w *routeRig, _ *v1.Node) {
			w.freezeAt(deletes, cloudprovider.ErrThrottled)
			w.leave("a")
			w.whileFrozen(func() { w.join("b", cidrA) })
		},
		"a delete failed, and the Node is back": func(w *routeRig, a *v1.Node) {
			w.freezeAt(deletes, errNoKind)
			w.leave("a")
			w.whileFrozen(func() { w.add(a) })
		},
		"a delete failed, and the Node that waited for it has been served": func(w *routeRig, _ *v1.Node) {
			mend := w.Cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrDenied})
			w.leave("a")
			w.join("b", cidrA)
			w.Pass(20 * time.Second)
			w.Freeze()
			mend()
			w.whileFrozen(func() {})
		},
		"a create was refused, and the Pod CIDR has passed on": func(w *routeRig, _ *v1.Node) {
			w.freezeAt(creates, cloudprovider.ErrThrottled)
			w.join("b", cidrB)
			w.whileFrozen(func() { w.leave("b"); w.join("c", cidrB) })
		},
	} {
		for _, period := range []time.Duration{10 * time.Second, time.Hour} {
			t.Run(name+"/"+period.String(), func(t *testing.T) {
				scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
					w.opts.DriftPeriod, w.credulous = period, true
					a := w.machine("a", cidrA)
					w.add(a.DeepCopy())
					w.joinRouted("z", cidrC)
					w.startAndSettle()
					story(w, a)
				})
			})
		}
	}
}

func TestWokenProcessKeepsTheRouteThatItsSuccessorMadeForANamesake(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy()
		w.Provider = w.Freezable(w.Provider)
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Freeze()
		w.whileFrozen(func() {
			w.leave("a")
			w.join("a", cidrA)
			w.Cluster.Compact()
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Err: errNoKind})()
		})
	})
}

func TestWokenProcessDoesNotCallANodeRoutableThatHasLostItsRoute(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DriftPeriod = time.Hour
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Freeze()
		w.whileFrozen(func() {
			w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.ErrQuota})
			w.Cloud.RemoveRoutes(prefix(cidrA))
		})
		w.wantNetwork("a", unrouted)
	})
}

func TestWokenProcessDoesNotCallANodeRoutableOnAnOldCreate(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DriftPeriod = time.Hour
		w.startAndSettle()
		mend := w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.ErrQuota})
		w.join("a", cidrA)
		w.Pass(3 * time.Second)
		w.wantNetwork("a", unrouted)
		mend()
		w.freezeAt(creates, nil)
		w.whileFrozen(func() {
			w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.ErrQuota})
			w.Cloud.RemoveRoutes(prefix(cidrA))
		})
		w.wantNetwork("a", unrouted)
	})
}

func TestRepeatOfADeleteLooksAtTheNodesAgain(t *testing.T) {
	play(t, func(w *routeRig) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrConflict, Times: 1})
		w.leave("a")
		w.StallWatch("nodes", time.Minute)
		w.add(a)
		w.routableWithin("a", 2*time.Minute)
		w.WantCalls(1, writes...)
	})
}

func TestSlowListingsStillLetARouteBeReplaced(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{Operations: lists, Latency: 25 * time.Second})
		w.joinRouted("a", cidrA)
		w.route(cidrB, w.machine("old"))
		w.join("b", cidrB)
		w.start()
		w.routableWithin("b", 3*time.Minute)
	})
}

func TestNodesThatLeaveTogetherShareOneListOfNodes(t *testing.T) {
	play(t, func(w *routeRig) {
		all := w.strangers(50)
		for _, node := range all {
			w.add(node)
		}
		w.startAndSettle()
		for _, node := range all {
			w.leave(node.Name)
			w.Pass(100 * time.Millisecond)
		}
		w.Pass(time.Second)
		w.wantRoutes()
		w.Want("lists of Nodes", w.Client.RequestCount(fake.List), 1)
		w.WantCalls(0, lists...)
	})
}

func TestRouteIsRepairedWhileTheAPIServerIsAway(t *testing.T) {
	play(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Client.Inject(fake.APIFault{Err: errNoKind})
		w.Cloud.Inject(fake.Fault{Operations: creates, Err: cloudprovider.ErrQuota, For: 5 * time.Minute})
		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.Pass(10 * time.Minute)
		w.wantRoutes(cidrA + " a")
	})
}

func TestLongPauseIsToldAtOnceAndNotObeyedForHours(t *testing.T) {
	for reason, operations := range map[string][]fake.Operation{
		"FailedToCreateRoute": creates, "FailedToListRoutes": lists,
	} {
		t.Run(reason, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.Cloud.Inject(fake.Fault{
					Operations: operations, Err: cloudprovider.Throttled(errNoKind, 65535*time.Second), Times: 1,
				})
				w.joinRouted("a", cidrA)
				w.Cloud.RemoveRoutes(prefix(cidrA))
				w.start()
				w.Pass(2 * time.Second)
				w.wantEvent(reason, "Warning", "resume in 5m")
				w.Pass(5*time.Minute + time.Second)
				w.wantRoutes(cidrA + " a")
			})
		})
	}
}

// The namesakes in between leave the woken process expecting more old routes than there were.
func TestWokenProcessAsksWhetherASuccessorHasRoutedANamesake(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.DuplicateRoute}, func(w *routeRig) {
		w.untidy()
		w.Provider = w.Freezable(w.Provider)
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: lists, Err: errNoKind, For: 10 * time.Second})
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: errNoKind, Times: 1})
		for range 2 {
			w.leave("a")
			w.join("a", cidrA)
		}
		w.Await(time.Minute, "the delete is repeated", func() bool { return w.Cloud.CallCount(deletes...) == 2 })
		w.Freeze()
		w.whileFrozen(func() {})
	})
}

func TestRouteIsListedAgainOnceAnotherProcessCallsItsNodeRouted(t *testing.T) {
	for name, joinsFirst := range map[string]bool{"a Node that waits": true, "a Node that is new": false} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.untidy().namesByDestination()
				w.joinRouted("a", cidrA)
				w.startAndSettle()
				w.Cloud.Inject(fake.Fault{Operations: deletes, Err: errNoKind, Times: 1})
				w.leave("a")
				b := w.machine("b", cidrA)
				if joinsFirst {
					w.add(b)
				}
				w.Pass(1500 * time.Millisecond) // The delete has failed, and a listing has shown the old route.
				w.Cloud.RemoveRoutes(prefix(cidrA))
				w.route(cidrA, b)
				if joinsFirst {
					w.post("b", v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
				} else {
					setCondition(b, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
					w.add(b)
				}
				w.Pass(2 * time.Minute)
				w.WantCalls(1, writes...)
			})
		})
	}
}

func TestRoutedNamesakeKeepsItsRouteThoughNeitherNodeHasAProviderID(t *testing.T) {
	play(t, func(w *routeRig) {
		first := w.machine("a", cidrA)
		first.Spec.ProviderID = ""
		w.add(first)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrDenied, Times: 1})
		w.leave("a")
		w.Pass(1500 * time.Millisecond)

		// This is what another process would leave.
		second := w.machine("a", cidrA)
		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.route(cidrA, second)
		second.Spec.ProviderID = ""
		setCondition(second, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
		w.add(second)
		w.Pass(2 * time.Minute)
		w.WantCalls(1, writes...)
	})
}

// The first Node's route went in a delete whose reply was lost, so the new route may be the old one.
func TestDeleteThatFollowsOurOwnCreateLooksAtTheNodesAgain(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy()
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: errNoKind, AfterEffect: true, Times: 1})
		w.leave("a")
		w.Pass(2 * time.Second)
		w.join("a", cidrA)

		// Another process calls the Node routed while our create runs.
		w.Pass(500 * time.Millisecond)
		w.StallWatch("nodes", time.Minute)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
		w.Pass(3 * time.Minute)
		w.WantCalls(1, deletes...)
		w.wantRoutes(cidrA + " a")
	})
}

// The route is unverified at first, so it is the provider ID that makes it the Node's.
func TestWokenProcessDoesNotCallANodeRoutableOnARouteFromBeforeItRegistered(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DriftPeriod = time.Hour
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.Pass(2 * time.Minute)
		w.Cloud.Inject(fake.Fault{Operations: writes, Err: cloudprovider.ErrDenied})
		w.Cloud.RemoveRoutes(prefix(cidrA)) // As a successor would, once the Node has left.
		w.leave("a")
		bare := a.DeepCopy()
		bare.Spec.ProviderID = ""
		w.add(bare)
		w.Pass(time.Second)
		w.EditNode("a", func(n *v1.Node) { n.Spec.ProviderID = a.Spec.ProviderID })
		w.Pass(30 * time.Second)
		w.wantNetwork("a", unrouted)
	})
}

// A Node that a watch delivers on waking may have left long ago, and the rest is yet to come.
func TestWokenProcessDoesNotRouteANodeThatCameAndWent(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.opts.DriftPeriod = time.Hour
		w.startAndSettle()
		w.Pass(3 * time.Minute)
		w.Cloud.Inject(fake.Fault{Operations: deletes, Err: cloudprovider.ErrDenied})
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.List}, Latency: time.Second})
		a, b := w.machine("a", cidrA), w.machine("b", cidrA)
		w.route(cidrA, b)
		a.CreationTimestamp.Time = time.Now().Add(-2 * time.Minute)
		w.add(a)
		w.StallWatch("nodes", time.Minute)
		w.leave("a")
		setCondition(b, v1.NodeNetworkUnavailable, v1.ConditionFalse, "RouteCreated")
		w.add(b)
		w.Pass(30 * time.Second)
		w.WantCalls(0, creates...)
	})
}
