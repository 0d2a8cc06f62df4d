package cloudnode_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

// These tests are about a process that knows little: it has just started, has the
// wrong credentials, or has been frozen.

var defaults = cloudnode.LifecycleOptions{}

func (w *world) keepRestarting(every, until time.Duration) {
	for range until / every {
		w.startManager(defaults)
		w.Pass(every)
	}
}

func TestWrongCredentialsWithNoReadyNodeDeleteNothing(t *testing.T) {
	playEach(t, map[string]time.Duration{
		"one process": 20 * minute, "restarts": 20 * second,
	}, func(w *world, every time.Duration) {
		w.addMany("a", 3, fake.Running)
		w.Cloud.Inject(fake.Fault{KnowsNobody: true})
		w.keepRestarting(every, 20*minute)
		w.Want("Nodes", w.count(nil), 3)
		w.WantMetric(3, "ccmkit_node_deletions_held", "ReadyNodesNotFound")
	})
}

func TestLastNodeIsDeletedUnderARunningController(t *testing.T) {
	playEach(t, map[string]func(*world){
		"alone":        func(w *world) { w.startLifecycle(defaults) },
		"in a manager": func(w *world) { w.startManager(defaults) },
		"after an outage": func(w *world) {
			w.Cloud.Inject(fake.Fault{Err: errServerDown, For: minute})
			w.startLifecycle(defaults)
		},
	}, func(w *world, start func(*world)) {
		w.add("a", fake.Running, ready)
		start(w)
		w.Pass(3 * minute)
		w.powerOff("a", fake.Vanished)
		w.deletedWithin(15*second, 17*second, "a")
	})
}

func TestRestartsDoNotSpeedUpUnwitnessedDeletions(t *testing.T) {
	play(t, func(w *world) {
		w.add("found", fake.Stopped)
		w.addMany("a", 10, fake.Vanished)
		w.keepRestarting(20*second, 3*minute)
		w.AtMost("deletes in three minutes", w.Client.RequestCount(fake.Delete), 3)
	})
}

func TestRestartDoesNotSpeedUpTheDeletionOfALoneNode(t *testing.T) {
	play(t, func(w *world) {
		w.add("found", fake.Stopped)
		w.addMany("a", 2, fake.Vanished)
		w.startManager(defaults)
		w.Await(2*minute, "one is deleted", func() bool { return w.count(nil) == 2 })
		w.startManager(defaults)
		w.Within(minute, 80*second, "the other is deleted", func() bool { return w.count(nil) == 1 })
	})
}

func TestWithoutLeasesOnlyAnUnknownNodeIsDeletedOnANotFound(t *testing.T) {
	play(t, func(w *world) {
		w.Client.Inject(fake.APIFault{Resource: "leases", Err: errForbidden})
		w.add("found", fake.Running, ready)
		w.addMany("a", 40, fake.Vanished, notReady)
		w.startLifecycle(defaults)
		w.Pass(6 * minute)
		w.Want("Nodes", w.count(nil), 41)
		w.WantEvents(40, "Warning", "DeletionHeld", "allow get and list on leases")
		w.EditNode("a0", silent)
		w.deletedWithin(15*second, 17*second, "a0")
	})
}

func TestNodeWithNoProviderIDOutlivesARestart(t *testing.T) {
	playEach(t, map[string]fake.State{
		"unknown": fake.Vanished, "dead namesake": fake.Terminated, "stopped namesake": fake.Stopped,
	},
		func(w *world, byName fake.State) {
			w.add("cloud", fake.Running, ready)
			w.add("metal", byName, providerID(""))
			w.startManager(fencing)
			w.Pass(minute)
			w.DeleteNode("cloud")
			w.startManager(fencing)
			w.Pass(20 * minute)
			w.Want("Nodes in service", w.count(nil)-w.count(has(outOfService)), 1)
		})
}

func TestAdoptedNodeIsNeverFenced(t *testing.T) {
	type row struct {
		state fake.State
		// adopt ends the machine, and has a new kubelet start on the Node.
		adopt func(w *world, end func())
	}
	whileSilent := func(w *world, end func()) {
		end()
		w.EditNode("a", notReady)
		w.Pass(second)
		w.EditNode("a", ready)
	}
	unnoticed := func(_ *world, end func()) { end() }
	playEach(t, map[string]row{
		"the controller's own lookup":       {fake.Terminated, whileSilent},
		"its own lookup, not found":         {fake.Vanished, whileSilent},
		"a refresh of addresses":            {fake.Terminated, unnoticed},
		"a refresh of addresses, not found": {fake.Vanished, unnoticed},
	}, func(w *world, tc row) {
		w.add("other", fake.Running, ready)
		w.add("a", fake.Running, ready)
		stop := w.beat(func() { w.RenewLease("a") })
		w.startManager(fencing)
		w.Pass(minute)
		tc.adopt(w, func() { w.Cloud.SetState("a", tc.state) })
		w.Pass(5 * minute)
		w.WantEvents(1, "Warning a DeletionHeld", remedy)

		// It pauses just as a new process takes over.
		stop()
		w.Stop()
		w.EditNode("a", silent)
		w.startManager(fencing)
		w.deletedWithin(10*minute, 11*minute+2*second, "a")
		w.WantEvents(0, "NodeFenced")
	})
}

func TestRebootedKubeletHasItsMachineChecked(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready, booted("first"))
		w.beat(func() { w.RenewLease("a") })
		w.startLifecycle(fencing)
		w.Pass(minute)
		w.Cloud.SetState("a", fake.Terminated)
		w.EditNode("a", booted("second"))
		w.Pass(20 * second)
		w.WantEvents(1, remedy)
	})
}

func TestDoubtEndsWhenTheCloudFindsTheMachine(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready, inDoubt)
		w.startLifecycle(fencing)
		w.Pass(2 * minute)
		w.Want("annotations", len(w.Node("a").Annotations), 0)
		w.WantMetric(0, "ccmkit_node_deletions_held", "Heartbeating")
		w.powerOff("a", fake.Stopped)
		w.fencedWithin(5*second, 6*second, "a")
	})
}

func TestMachineThatEndsUnderAReadyNodeRaisesNoDoubt(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated, ready)
		w.RenewLease("a")
		w.startManager(fencing)
		w.Pass(50 * second)
		w.EditNode("a", silent)
		w.fencedWithin(5*second, 6*second, "a")
	})
}

func TestWrongCredentialsMarkNoLiveNode(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready)
		w.beat(func() { w.RenewLease("a") })
		w.Cloud.Inject(fake.Fault{KnowsNobody: true})
		w.startManager(fencing)
		w.Pass(hour)
		w.WantWrites(0)
	})
}

func TestFrozenProcessWritesNothingOnOldEvidence(t *testing.T) {
	type row struct {
		opts  cloudnode.LifecycleOptions
		state fake.State
		// The process freezes in this lookup, or in this read of the Lease.
		lookup, leaseRead int
	}
	playEach(t, map[string]row{
		"delete, in the second lookup":     {defaults, fake.Terminated, 2, 0},
		"delete, in the second Lease read": {defaults, fake.Terminated, 0, 2},
		"fence, in the second lookup":      {fencing, fake.Stopped, 2, 0},
		"fence, in the second Lease read":  {fencing, fake.Stopped, 0, 2},
		"fence, in the last Lease read":    {fencing, fake.Stopped, 0, 3},
	}, func(w *world, tc row) {
		w.add("a", fake.Running, ready)
		w.startLifecycle(tc.opts)
		w.Pass(minute)
		w.powerOff("a", tc.state)
		freezeAt := func(nth int) func() bool {
			return func() bool {
				if nth--; nth == 0 {
					w.Freeze()
				}
				return false
			}
		}
		lookup, leaseRead := freezeAt(tc.lookup), freezeAt(tc.leaseRead)
		w.Cloud.Inject(fake.Fault{When: func(fake.Call) bool { return lookup() }})
		w.Client.Inject(fake.APIFault{Resource: "leases", When: func(fake.Request) bool { return leaseRead() }})
		w.Await(minute, "the process is frozen", w.Frozen)

		w.Cloud.SetState("a", fake.Running)
		w.beat(func() { w.RenewLease("a") })
		w.Pass(12 * second)
		w.Wake(minute)
		w.Pass(5 * minute)
		w.wantTaints("a")
		w.WantEvents(0, "NodeFenced")
	})
}

func TestYoungNodeThatWasFoundIsDeletedPromptly(t *testing.T) {
	play(t, func(w *world) {
		w.startManager(defaults)
		w.add("a", fake.Running, fresh, aged(0))
		w.Pass(30 * second)
		w.Cloud.SetState("a", fake.Vanished)
		w.deletedWithin(15*second, 36*second, "a")
	})
}
