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
		mend := w.Cloud.Inject(fake.Fault{Target: "witness", KnowsNobody: true})
		w.startLifecycle(fencing)
		w.Pass(15 * minute)
		for told := 1; told <= 3; told++ {
			w.WantEvents(told, "Warning lost DeletionHeld")
			w.WantEvents(told, "Warning suspended FencingHeld")
			w.Pass(30 * minute)
		}

		mend()
		w.Cloud.SetState("suspended", fake.Running)
		w.Pass(2 * hour)
		w.WantEvents(2*4, "Held")
	})
}

func TestStoppedMachinesAreToldOfOnce(t *testing.T) {
	playEach(t, map[string]bool{"plain": false, "fencing": true}, func(w *world, fence bool) {
		w.add("stopped", fake.Stopped)
		w.add("exempt", fake.Stopped, labeled(cloudnode.FenceExemptLabel, ""))
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: fence})
		w.Pass(10 * minute)
		told, written := w.Events.Count(), w.Writes()
		w.Pass(2 * hour)
		w.WantEvents(told)
		w.Want("writes", w.Writes(), written)
	})
}
