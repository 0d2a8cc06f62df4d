package cloudnode_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

var stopping = cloudnode.LifecycleOptions{Fence: true, StopSilentAfter: minute}

func withVolume(n *v1.Node) { n.Status.VolumesAttached = []v1.AttachedVolume{{Name: "data"}} }

// fleet is Nodes n0, n1 and so on, which hold volumes and renew their Leases together.
type fleet struct {
	*world
	hung sync.Map
}

func (w *world) addFleet(size int, edits ...edit) *fleet {
	f := &fleet{world: w}
	w.addMany("n", size, fake.Running, append([]edit{ready, withVolume}, edits...)...)
	w.beat(func() {
		for _, name := range rig.Names("n", size) {
			if _, hung := f.hung.Load(name); !hung {
				w.RenewLease(name)
			}
		}
	})
	w.Pass(0)
	return f
}

// hang has Nodes send a last heartbeat. It marks them Unknown after 50 seconds.
func (f *fleet) hang(names ...string) {
	f.mute(names...)
	f.Pass(50 * second)
	for _, name := range names {
		f.EditNode(name, silent)
	}
}

func (f *fleet) mute(names ...string) {
	for _, name := range names {
		f.hung.Store(name, true)
		f.RenewLease(name)
	}
}

func (f *fleet) revive(names ...string) {
	for _, name := range names {
		f.hung.Delete(name)
		f.RenewLease(name)
		f.EditNode(name, ready)
	}
}

func (w *world) stoppedWithin(earliest, latest time.Duration, name string) {
	w.Helper()
	w.Within(earliest, latest, name+" is stopped", func() bool { return w.Cloud.Instance(name).State != fake.Running })
}

func (w *world) wantNoStopFor(d time.Duration) {
	w.Helper()
	before := w.Cloud.CallCount(fake.StopInstance)
	w.Pass(d)
	w.WantCalls(before, fake.StopInstance)
}

func TestAHungMachineIsStoppedAndThenFenced(t *testing.T) {
	playEach(t, map[string]int{"alone": 1, "one of two": 2, "one of ten": 10}, func(w *world, size int) {
		f := w.addFleet(size)
		w.startLifecycle(stopping)
		w.Pass(minute)
		f.hang("n0")
		w.stoppedWithin(10*second, 11*second, "n0")
		w.fencedWithin(4*second, 5*second, "n0") // That is 15 to 16 s after the hang.
		record := w.Node("n0").Annotations
		if record[cloudnode.StoppedAtAnnotation] == "" ||
			!strings.Contains(record[cloudnode.StoppedBecauseAnnotation], "silent for 1m0s") {
			w.Errorf("the annotations are %v", record)
		}
		w.WantEvents(1, "n0 StoppingInstance", "start it in the cloud")
		w.WantMetric(1, "ccmkit_node_stops_total")

		// It takes its time to boot.
		w.Cloud.SetState("n0", fake.Running)
		w.wantNoStopFor(10 * minute)
		f.revive("n0")
		w.unfencedWithin(second, "n0")
		w.WantCalls(1, fake.StopInstance)
	})
}

func TestNoMachineIsStoppedWithoutTheOption(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(1)
		w.startLifecycle(fencing)
		f.hang("n0")
		w.wantNoStopFor(12 * minute)
		w.WantWrites(0)
		w.WantEvents(0, "Stopping")
	})
}

func TestSomeMachinesAreNeverStopped(t *testing.T) {
	const controlPlane = "node-role.kubernetes.io/control-plane"
	playEach(t, map[string]struct {
		edit   edit
		effect fake.StopEffect
		held   string
	}{
		"no volume":           {edit: func(n *v1.Node) { n.Status.VolumesAttached = nil }},
		"exempt":              {edit: labeled(cloudnode.FenceExemptLabel, ""), held: "Exempt"},
		"excluded":            {edit: labeled("excluded", "yes")},
		"foreign":             {edit: providerID("other://n0")},
		"no provider ID":      {edit: providerID("")},
		"control-plane label": {edit: labeled(controlPlane, ""), held: "ControlPlane"},
		"control-plane taint": {edit: tainted(controlPlane, "", v1.TaintEffectNoSchedule), held: "ControlPlane"},
		"wiped":               {edit: ready, effect: fake.StopWipes, held: "UnsafeToStop"},
		"destroyed":           {edit: ready, effect: fake.StopDestroys, held: "UnsafeToStop"},
	}, func(w *world, tc struct {
		edit   edit
		effect fake.StopEffect
		held   string
	}) {
		f, opts := w.addFleet(1, tc.edit), stopping
		opts.ExcludeNodes = labels.SelectorFromSet(labels.Set{"excluded": "yes"})
		w.Cloud.SetStop("n0", tc.effect, 0)
		w.startLifecycle(opts)
		f.hang("n0")
		w.wantNoStopFor(12 * minute)
		w.WantWrites(0)
		if tc.held != "" {
			w.WantEvents(1, "n0 StoppingHeld")
			w.WantMetric(1, "ccmkit_node_stops_held", tc.held)
		}
	})
}

func TestAVolumeAttachmentMakesAStopWorthwhile(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(3, func(n *v1.Node) { n.Status.VolumesAttached = nil })
		w.Cluster.Add(&storagev1.VolumeAttachment{
			ObjectMeta: objectNamed("data", false), Spec: storagev1.VolumeAttachmentSpec{NodeName: "n0"},
			Status: storagev1.VolumeAttachmentStatus{Attached: true},
		})
		w.startLifecycle(stopping)
		f.hang("n0")
		w.stoppedWithin(10*second, 11*second, "n0")
	})
}

func TestAPartitionStopsNothing(t *testing.T) {
	playEach(t, map[string]bool{"cluster": false, "zone": true}, func(w *world, zoned bool) {
		f := w.addFleet(map[bool]int{false: 9, true: 20}[zoned])
		for _, name := range rig.Names("n", 9) {
			if zoned {
				w.EditNode(name, labeled(v1.LabelTopologyZone, "east"))
			}
		}
		w.startLifecycle(stopping)
		// The second is still Ready when the first reaches the threshold.
		f.mute("n0")
		w.Pass(40 * second)
		f.mute("n1")
		w.Pass(10 * second)
		w.EditNode("n0", silent)
		w.wantNoStopFor(10 * minute)
		w.WantEvents(1, "Warning n0 StoppingHeld", "2 of the", "9 Nodes")
		w.WantMetric(1, "ccmkit_node_stops_held", "Partition")

		// The last Node to come back has the whole time again.
		f.revive("n1")
		w.stoppedWithin(minute, minute+3*second, "n0")
	})
}

func TestSilenceThatCouldNotBeHeardDoesNotCount(t *testing.T) {
	for _, size := range []int{1, 5} {
		playEach(t, map[string]func(*world){
			fmt.Sprint("restart of ", size): func(w *world) {
				w.Stop()
				w.Pass(5 * minute)
				w.startLifecycle(stopping)
			},
			fmt.Sprint("freeze of ", size): func(w *world) {
				w.Freeze()
				w.Pass(5 * minute)
				w.Wake(0)
			},
			fmt.Sprint("outage of ", size): func(w *world) {
				w.Client.Inject(fake.APIFault{Err: errServerDown, For: 5 * minute})
				w.Pass(5 * minute)
			},
		}, func(w *world, deafen func(*world)) {
			f := w.addFleet(size)
			w.startLifecycle(stopping)
			f.hang("n0")
			deafen(w)
			w.WantCalls(0, fake.StopInstance)
			w.stoppedWithin(57*second, 2*minute+5*second, "n0")
		})
	}
}

func TestAMachineThatHasJustStartedGetsTheWholeTime(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(3)
		w.startLifecycle(stopping)
		w.Cloud.SetState("n0", fake.Suspended)
		f.hang("n0")
		w.Pass(10 * minute)
		w.Cloud.SetState("n0", fake.Running)
		w.stoppedWithin(minute, 2*minute+second, "n0")
	})
}

func TestALastMomentChangePreventsTheStop(t *testing.T) {
	playEach(t, map[string]func(*fleet){
		"a heartbeat that the watch misses": func(f *fleet) {
			f.StallWatch("leases", 20*second)
			f.hung.Delete("n0")
			f.RenewLease("n0")
		},
		"a label that the watch misses": func(f *fleet) {
			f.StallWatch("nodes", 20*second)
			f.EditNode("n0", labeled(cloudnode.FenceExemptLabel, ""))
		},
	}, func(w *world, change func(*fleet)) {
		f := w.addFleet(3)
		w.startLifecycle(stopping)
		w.Before(fake.Create, "leases", func() { change(f) })
		f.hang("n0")
		w.wantNoStopFor(5 * minute)
		w.Want("annotations", len(w.Node("n0").Annotations), 0)
	})
}

func TestAProcessFrozenAfterItsLastReadStopsNothing(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(3)
		w.startLifecycle(stopping)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Resource: "leases", Name: "n0",
			When: func(fake.Request) bool {
				w.Freeze()
				return false
			}})
		f.hang("n0")
		w.Await(minute, "the process is frozen", w.Frozen)
		w.Pass(6 * second)
		f.revive("n0")
		w.Wake(3 * second)
		w.wantNoStopFor(5 * minute)
		w.Want("annotations", len(w.Node("n0").Annotations), 0)
	})
}

func TestTheBudgetOutlastsRestartsAndDeletedNodes(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(5)
		for _, name := range rig.Names("n", 3) {
			w.Stop()
			w.startLifecycle(stopping)
			f.hang(name)
			w.stoppedWithin(10*second, 11*second, name)
			w.DeleteNode(name)
		}
		w.Stop()
		w.startLifecycle(stopping)
		f.hang("n3")
		w.wantNoStopFor(55 * minute)
		w.WantMetric(1, "ccmkit_node_stops_held", "TooManyStops")
		w.stoppedWithin(2*minute, 3*minute, "n3")
	})
}

func TestAStuckStopFencesNothingAndHoldsTheNext(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(10)
		w.Cloud.SetStop("n0", fake.StopKeeps, -1)
		w.startLifecycle(stopping)
		f.hang("n0")
		w.stoppedWithin(10*second, 11*second, "n0")
		f.hang("n1")
		w.wantNoStopFor(10 * minute)
		w.wantTaints("n0")
		w.WantEvents(1, "Warning n0 StoppingFailed", "stopping")
		w.WantMetric(1, "ccmkit_node_stops_held", "StopStuck")

		w.Stop()
		w.startLifecycle(stopping)
		w.Pass(10 * minute)
		w.WantMetric(1, "ccmkit_node_stops_held", "StopStuck")
		ofSecond := func(c fake.Call) bool { return c.Targets[0] == "n1" }
		if slices.ContainsFunc(w.Cloud.Calls(fake.StopInstance), ofSecond) {
			w.Error("a second stop began")
		}
		w.Cloud.SetState("n0", fake.Stopped)
		w.stoppedWithin(0, 90*second, "n1")
	})
}

func TestAFailedStopIsReportedAndCostsNoBudget(t *testing.T) {
	playEach(t, map[string]error{
		"denied": cloudprovider.ErrDenied, "unknown outcome": errors.New("reset"),
	}, func(w *world, err error) {
		f, opts := w.addFleet(3), stopping
		opts.MaxStopsPerHour = 1
		mend := w.Cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.StopInstance}, Err: err})
		w.startLifecycle(opts)
		f.hang("n0")
		w.Pass(20 * minute)
		w.wantTaints("n0")
		w.WantEvents(1, "Warning n0 StoppingFailed", err.Error())
		w.WantMetric(1, "ccmkit_node_stops_held", "StopFailed")
		w.AtMost("calls", w.Cloud.CallCount(fake.StopInstance), 10)
		_, recorded := w.Node("n0").Annotations[cloudnode.StoppedAtAnnotation]
		if recorded == errors.Is(err, cloudprovider.ErrDenied) {
			w.Errorf("the Node has the record of a stop: %t", recorded)
		}
		mend()
		w.stoppedWithin(0, 5*minute+second, "n0")
	})
}

func TestAStopWhoseReplyIsLostIsReported(t *testing.T) {
	play(t, func(w *world) {
		f := w.addFleet(3)
		w.Cloud.Inject(fake.Fault{
			Operations: []fake.Operation{fake.StopInstance}, Err: errors.New("reset"), AfterEffect: true,
		})
		w.startLifecycle(stopping)
		f.hang("n0")
		w.fencedWithin(15*second, 17*second, "n0")
		w.WantEvents(1, "n0 StoppingInstance")
		w.WantMetric(1, "ccmkit_node_stops_total")
	})
}

func TestADryRunStopsNothing(t *testing.T) {
	play(t, func(w *world) {
		f, opts := w.addFleet(3), stopping
		opts.DryRun = true
		w.startLifecycle(opts)
		f.hang("n0")
		w.wantNoStopFor(20 * minute)
		w.WantWrites(0)
		w.WantEvents(1, "n0 StoppingInstance", "(dry run)")
		w.WantEvents(0, "Warning")
		w.WantMetric(0, "ccmkit_node_stops_total")
	})
}

type powerless struct{ cloudprovider.CloudProvider }

func (p powerless) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Instances: p.CloudProvider.Capabilities().Instances}
}

func TestStoppingNeedsFencingAndPower(t *testing.T) {
	play(t, func(w *world) {
		nodes := informers.NewSharedInformerFactory(w.Client, 0).Core().V1().Nodes()
		_, err := cloudnode.NewLifecycle(w.Client, nodes, w.Cloud, cloudnode.LifecycleOptions{StopSilentAfter: minute})
		w.WantError(err, nil, "needs Fence")
		_, err = cloudnode.NewLifecycle(w.Client, nodes, powerless{w.Cloud}, stopping)
		w.WantError(err, errors.ErrUnsupported, "Power")
	})
}

func TestPlanOfStops(t *testing.T) {
	now := time.Now()
	for silent, want := range map[int][]cloudnode.Reason{
		1: {cloudnode.ReasonSilent, cloudnode.ReasonReady},
		2: {cloudnode.ReasonSilent, cloudnode.ReasonStopInFlight},
		3: {cloudnode.ReasonPartition, cloudnode.ReasonPartition},
	} {
		observed := make([]cloudnode.Observation, 10)
		for i := range observed {
			node := fake.Instance{Name: fmt.Sprint("n", i), ProviderID: fmt.Sprint("fake://n", i)}.Node()
			withVolume(node)
			if ready(node); i < silent {
				node.Status.Conditions[0].Status = v1.ConditionUnknown
				node.Status.Conditions[0].LastTransitionTime.Time = now.Add(-minute)
			}
			observed[i] = cloudnode.Observation{Node: node, Instance: present, Heartbeating: i >= silent}
		}
		plan := rig.Must(cloudnode.PlanLifecycle("fake", observed, stopping, now))
		if plan[0].Reason != want[0] || plan[1].Reason != want[1] {
			t.Errorf("with %d silent: got %v, want %v", silent, plan[:2], want)
		}
	}
}
