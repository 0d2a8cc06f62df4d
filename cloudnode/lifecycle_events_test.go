package cloudnode_test

import (
	"testing"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

func TestAHoldIsRepeatedWhileItLasts(t *testing.T) {
	play(t, func(w *world) {
		w.add("witness", fake.Running, ready)
		w.add("lost", fake.Vanished)
		w.add("suspended", fake.Suspended)
		mend := w.cloud.Inject(fake.Fault{Target: "witness", KnowsNobody: true})
		w.startLifecycle(fencing)
		w.pass(15 * minute)
		for told := 1; told <= 3; told++ {
			w.wantEvents(told, "node/lost Warning DeletionHeld")
			w.wantEvents(told, "node/suspended Warning FencingHeld")
			w.pass(30 * minute)
		}

		mend()
		w.cloud.SetState("suspended", fake.Running)
		w.pass(2 * hour)
		w.wantEvents(2*4, "Held")
	})
}

func TestStoppedMachinesAreToldOfOnce(t *testing.T) {
	playEach(t, map[string]bool{"plain": false, "fencing": true}, func(w *world, fence bool) {
		w.add("stopped", fake.Stopped)
		w.add("exempt", fake.Stopped, labeled(cloudnode.FenceExemptLabel, ""))
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: fence})
		w.pass(10 * minute)
		told, written := w.events.count(), w.writes()
		w.pass(2 * hour)
		w.wantEvents(told)
		w.want("writes", w.writes(), written)
	})
}
