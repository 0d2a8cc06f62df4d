package cloudnode_test

import (
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/rig"
)

// In these tests the kubelet of a new machine takes over a Node, whose provider ID goes on
// naming the old machine.

const remedy = "delete the Node and restart its kubelet"

func booted(id string) edit { return func(n *v1.Node) { n.Status.NodeInfo.BootID = id } }

func onHardware(uuid string) edit { return func(n *v1.Node) { n.Status.NodeInfo.SystemUUID = uuid } }

func justTurnedReady(n *v1.Node) {
	ready(n)
	n.Status.Conditions[0].LastTransitionTime = metav1.Now()
}

// pauseUnderANewProcess has a Node fall silent just as a new process takes over.
func (w *world) pauseUnderANewProcess(name string) {
	w.Helper()
	fences := w.Events.Count("NodeFenced")
	w.Stop()
	w.EditNode(name, silent)
	w.startManager(fencing)
	w.Pass(5 * minute)
	w.Node(name)
	w.WantEvents(fences, "NodeFenced")
}

func TestAdopterOfAStoppedMachinesNodeIsNeverFenced(t *testing.T) {
	afterFence := func(status edit) func(*world) {
		return func(w *world) {
			w.powerOff("a", fake.Stopped)
			w.Pass(hour)
			w.EditNode("a", status)
		}
	}
	playEach(t, map[string]func(*world){
		"after the fence":     afterFence(ready),
		"its kubelet is sick": afterFence(notReady),
		"before a first answer": func(w *world) {
			w.Cloud.Inject(fake.Fault{Err: errServerDown, For: 25 * second})
			w.powerOff("a", fake.Stopped)
			w.Pass(4 * second)
			w.EditNode("a", ready)
		},
		"with no gap": func(w *world) {
			w.Cloud.SetState("a", fake.Stopped)
			w.EditNode("a", booted("second"))
		},
		"while no manager runs": func(w *world) {
			w.Stop()
			w.Cloud.SetState("a", fake.Stopped)
			w.EditNode("a", justTurnedReady)
			w.startManager(fencing)
		},
	}, func(w *world, adopt func(*world)) {
		w.add("a", fake.Running, ready, booted("first"))
		w.startManager(fencing)
		w.Pass(minute)
		adopt(w)
		stop := w.beat(func() { w.RenewLease("a") })
		w.Pass(70 * second)
		w.WantEvents(1, "Warning a FencingHeld", remedy)

		stop()
		w.pauseUnderANewProcess("a")
		w.Cloud.SetState("a", fake.Terminated)
		w.deletedWithin(10*minute, 12*minute, "a")
	})
}

func TestMachineThatIsStoppedAndStartedIsFencedAsPromptlyAgain(t *testing.T) {
	type row struct {
		// lag is how long the cloud goes on saying stopped.
		lag      time.Duration
		warnings int
	}
	playEach(t, map[string]row{
		"a prompt cloud": {0, 0}, "one that lags": {14 * second, 0}, "one that lags by minutes": {2 * minute, 1},
	}, func(w *world, tc row) {
		w.add("a", fake.Running, ready)
		w.startLifecycle(fencing)
		w.powerOff("a", fake.Stopped)
		w.fencedWithin(5*second, 6*second, "a")

		time.AfterFunc(tc.lag, func() { w.Cloud.SetState("a", fake.Running) })
		w.EditNode("a", ready)
		stop := w.beat(func() { w.RenewLease("a") })
		w.Pass(2*tc.lag + 5*second)
		w.unfencedWithin(0, "a")
		w.WantEvents(tc.warnings, "Warning")

		stop()
		w.powerOff("a", fake.Stopped)
		w.fencedWithin(5*second, 6*second, "a")
	})
}

func TestNodeOnOtherHardwareIsInDoubtAtOnce(t *testing.T) {
	playEach(t, map[string]func(*world){
		"stopped":    func(w *world) { w.Cloud.SetState("a", fake.Stopped) },
		"terminated": func(w *world) { w.Cloud.SetState("a", fake.Terminated) },
		"the cloud is down": func(w *world) {
			w.Cloud.SetState("a", fake.Stopped)
			w.Cloud.Inject(fake.Fault{Err: errServerDown, For: minute})
		},
	}, func(w *world, end func(*world)) {
		w.add("a", fake.Running, ready, onHardware("first"))
		w.startManager(fencing)
		w.Pass(minute)
		end(w)
		w.EditNode("a", onHardware("second"))
		w.Pass(second)
		w.pauseUnderANewProcess("a")
	})
}

func TestOldMachineThatOutlastsTheAdoptionIsWatched(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready, onHardware("first"))
		stop := w.beat(func() { w.RenewLease("a") })
		w.startManager(fencing)
		w.EditNode("a", onHardware("second"))
		w.Pass(minute)
		w.WantWrites(0)
		w.Cloud.SetState("a", fake.Stopped)
		w.Pass(2 * minute)
		stop()
		w.pauseUnderANewProcess("a")
	})
}

func TestAdoptionIsToldOfPromptlyAfterTheCloudWasDown(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready, booted("first"))
		w.beat(func() { w.RenewLease("a") })
		w.startLifecycle(defaults)
		w.Pass(minute)
		w.Cloud.Inject(fake.Fault{Err: errServerDown, For: 10 * minute})
		w.Cloud.SetState("a", fake.Vanished)
		w.EditNode("a", booted("second"))
		w.Pass(10*minute + 80*second)
		w.WantEvents(1, remedy)
	})
}

func TestAdoptionOfAYoungNodeIsToldOfWhenItComesOfAge(t *testing.T) {
	play(t, func(w *world) {
		w.add("other", fake.Running, ready)
		w.add("a", fake.Vanished, ready, aged(0))
		w.beat(func() { w.RenewLease("a") })
		w.startManager(defaults)
		w.Within(5*minute, 5*minute+16*second, "the Event", func() bool { return w.Events.Count(remedy) > 0 })
	})
}

func TestHeartbeatCountsAlthoughLookupsFailBetweenTheAnswers(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready, booted("first"))
		w.beat(func() { w.RenewLease("a") })
		w.startLifecycle(defaults)
		w.Pass(minute)
		calls := 0
		w.Cloud.Inject(fake.Fault{Err: errServerDown, When: func(fake.Call) bool {
			calls++
			return calls%2 == 0
		}})
		w.Cloud.SetState("a", fake.Vanished)
		w.EditNode("a", booted("second"))
		w.Pass(30 * second)
		w.WantEvents(1, remedy)
	})
}

// It looks just like the wrong account, so the Event names both remedies and no Node is written.
func TestAdoptionIsToldOfAlthoughNoMachineWasEverFound(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Vanished, ready)
		w.beat(func() { w.RenewLease("a") })
		w.startManager(defaults)
		w.Pass(20 * second)
		w.WantEvents(1, "Warning a DeletionHeld", remedy, "check the account and region")
		w.WantWrites(0)
	})
}

func TestAdopterThatTurnsReadyDuringALookupIsCheckedAgain(t *testing.T) {
	play(t, func(w *world) {
		w.add("other", fake.Running, ready)
		w.startLifecycle(defaults)
		w.Pass(minute)
		w.Cloud.Inject(fake.Fault{Latency: 2 * second, Times: 1})
		w.add("a", fake.Terminated, notReady)
		w.beat(func() { w.RenewLease("a") })
		w.Pass(second)
		w.EditNode("a", ready)
		w.Pass(30 * second)
		w.WantEvents(1, remedy)
	})
}

func TestAnotherLookupsDenialEndsTheBackOff(t *testing.T) {
	type row struct {
		status edit
		// answered is how long the cloud answers before it goes down.
		answered time.Duration
	}
	playEach(t, map[string]row{
		"Ready": {ready, 0}, "not Ready": {notReady, 0}, "denied once before": {ready, second},
	}, func(w *world, tc row) {
		w.add("other", fake.Running, ready)
		w.add("a", fake.Running, ready, booted("first"))
		w.beat(func() { w.RenewLease("a") })
		w.Provider = rig.Must(cloudprovider.Wrap(w.Provider, cloudprovider.WrapOptions{}))
		w.startLifecycle(defaults)
		w.Pass(minute)
		w.Cloud.SetState("a", fake.Vanished)
		var down atomic.Bool
		down.Store(tc.answered == 0)
		w.Cloud.Inject(fake.Fault{Err: errServerDown, When: func(fake.Call) bool { return down.Load() }})
		w.EditNode("a", tc.status)
		w.EditNode("a", booted("second"))
		w.Pass(tc.answered)
		down.Store(true)
		w.Pass(145 * second)
		down.Store(false)

		node := w.Node("a")
		machines.New(w.Provider, informer.StoreOf(node), 0).Status(w.Context(), node)
		w.Pass(20 * second)
		w.WantEvents(1, remedy)
	})
}
