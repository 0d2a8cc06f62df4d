package cloudnode_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

var fencing = cloudnode.LifecycleOptions{Fence: true}

func (w *world) fencedWithin(earliest, latest time.Duration, name string) {
	w.Helper()
	w.Within(earliest, latest, name+" is fenced", func() bool { return has(outOfService)(w.FindNode(name)) })
}

func (w *world) unfencedWithin(latest time.Duration, name string) {
	w.Helper()
	w.Within(0, latest, name+" is back in service", func() bool {
		node := w.FindNode(name)
		return len(node.Spec.Taints)+len(node.Annotations) == 0
	})
}

// attach gives a Node a VolumeAttachment of the same name.
func (w *world) attach(node string, leaving bool) (remove func()) {
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: objectNamed(node, leaving), Spec: storagev1.VolumeAttachmentSpec{NodeName: node},
	}
	w.Cluster.Add(attachment)
	return func() {
		_ = w.Cluster.StorageV1().VolumeAttachments().Delete(w.Context(), node, metav1.DeleteOptions{})
	}
}

// schedule gives a Node a Pod.
func (w *world) schedule(node, name string, leaving bool, edit func(*v1.Pod)) (remove func()) {
	pod := &v1.Pod{ObjectMeta: objectNamed(name, leaving), Spec: v1.PodSpec{NodeName: node}}
	pod.Namespace = "default"
	if edit != nil {
		edit(pod)
	}
	w.Cluster.Add(pod)
	return func() { _ = w.Cluster.CoreV1().Pods("default").Delete(w.Context(), name, metav1.DeleteOptions{}) }
}

func objectNamed(name string, leaving bool) metav1.ObjectMeta {
	if leaving {
		return metav1.ObjectMeta{Name: name, DeletionTimestamp: new(metav1.Now())}
	}
	return metav1.ObjectMeta{Name: name}
}

// powerOff has a Node turn Unknown 20 seconds after its last heartbeat, as node health would.
func (w *world) powerOff(name string, state fake.State) {
	w.RenewLease(name)
	w.Cloud.SetState(name, state)
	w.Pass(20 * second)
	w.EditNode(name, silent)
}

func TestOnlyAMachineKnownToBeOffIsFenced(t *testing.T) {
	play(t, func(w *world) {
		w.add("stopped", fake.Running, ready)
		w.add("migrating", fake.Running)
		w.add("stopping", fake.Stopping)
		w.add("not-found", fake.Vanished, aged(0))
		w.add("suspended", fake.Suspended)
		w.add("not-unknown", fake.Stopped, notReady)
		w.add("exempt", fake.Stopped, labeled(cloudnode.FenceExemptLabel, ""))
		w.startLifecycle(fencing)
		w.powerOff("stopped", fake.Stopped)
		w.fencedWithin(5*second, 6*second, "stopped")
		w.Pass(4 * minute)

		w.Want("fenced", w.count(has(outOfService)), 1)
		w.Want("shut down", w.count(has(shutdown)), 4)
		if got := w.FindNode("stopped").Spec.Taints[1].ToString(); got != outOfService+"=nodeshutdown:NoExecute" {
			w.Errorf("the taint is %s", got)
		}
		w.WantEvents(1, "Normal stopped NodeFenced")
		w.WantEvents(1, "Warning suspended FencingHeld", "where it left off (suspended)")
		w.WantEvents(1, "Normal exempt FencingHeld", cloudnode.FenceExemptLabel)
		w.WantMetric(1, "ccmkit_node_fences_total", "Stopped")
		w.WantMetric(1, "ccmkit_node_fences_held", "MayResume")

		w.EditNode("not-unknown", silent)
		w.fencedWithin(0, second, "not-unknown")
		w.EditNode("exempt", labeled(cloudnode.FenceExemptLabel, "false"))
		w.fencedWithin(0, second, "exempt")
	})
}

func TestNothingIsFencedWithoutTheOption(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Stopped)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(hour)
		w.wantTaints("a", shutdown)
	})
}

func TestMachineThatStopsLaterIsFencedPromptly(t *testing.T) {
	for stopping, latest := range map[time.Duration]time.Duration{7 * second: 11 * second, hour: 27 * second} {
		play(t, func(w *world) {
			w.add("a", fake.Running, ready)
			w.startLifecycle(fencing)
			w.powerOff("a", fake.Stopping)
			w.Pass(stopping)
			w.Cloud.SetState("a", fake.Stopped)
			w.fencedWithin(5*second, latest, "a")
		})
	}
}

func TestRebootIsNotFenced(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready)
		w.startLifecycle(fencing)
		w.powerOff("a", fake.Stopped)
		w.Pass(3 * second)
		w.Cloud.SetState("a", fake.Running)
		w.Pass(2 * minute)
		w.wantTaints("a")
		w.EditNode("a", ready)
		w.unfencedWithin(0, "a")
		w.WantEvents(0, "Fenc")
	})
}

func TestRenewedLeaseForbidsFencing(t *testing.T) {
	playEach(t, map[string]fake.APIFault{
		"watched":                {Verbs: []fake.Verb{fake.Watch}},
		"behind a stalled watch": {Verbs: []fake.Verb{fake.Watch}, Resource: "leases", Hang: true},
	}, func(w *world, fault fake.APIFault) {
		w.add("a", fake.Stopped, ready)
		stop := w.beat(func() { w.RenewLease("a") })
		w.startLifecycle(fencing)
		w.Client.Inject(fault)
		// Both answers fall between two renewals.
		w.Pass(minute + second)
		w.EditNode("a", silent)
		w.Pass(20 * second)
		w.wantTaints("a", shutdown)
		w.WantEvents(1, "Warning", "FencingHeld", "heartbeats")
		// These heartbeats are too few to put the provider ID in doubt.
		stop()
		w.fencedWithin(14*second, 32*second, "a")
	})
}

func TestUnreadableLeaseForbidsFencing(t *testing.T) {
	playEach(t, map[string]error{"outage": errServerDown, "rule taken away": errForbidden}, func(w *world, err error) {
		w.startLifecycle(fencing)
		w.Client.Inject(fake.APIFault{
			Verbs: []fake.Verb{fake.Get, fake.List}, Resource: "leases", Err: err, For: minute,
		})
		w.add("a", fake.Stopped)
		w.fencedWithin(minute+5*second, minute+22*second, "a")
		w.WantEvents(1, "FencingHeld", "until its Lease can be read")
	})
}

func TestMachineThatStartsBetweenTheAnswerAndTheWrite(t *testing.T) {
	// Reads of the Lease follow the first answer and the second, and precede the write.
	atRead := func(w *world, n int, f func()) {
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Resource: "leases", When: func(fake.Request) bool {
			if n--; n == 0 {
				w.Cloud.SetState("a", fake.Running)
				f()
			}
			return false
		}})
	}
	type row struct {
		start  func(*world)
		fenced int
	}
	playEach(t, map[string]row{
		"its Lease is renewed":   {func(w *world) { atRead(w, 3, func() { w.RenewLease("a") }) }, 0},
		"its status is posted":   {func(w *world) { atRead(w, 3, func() { w.EditNode("a", notReady) }) }, 0},
		"it has not yet booted":  {func(w *world) { atRead(w, 3, func() {}) }, 1},
		"the answer is too late": {lateAnswer, 0},
		"the API server is slow": {func(w *world) { atRead(w, 3, func() { time.Sleep(50 * second) }) }, 0},
		"the write is retried": {func(w *world) {
			atRead(w, 3, func() {
				w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Err: errServerDown, For: 10 * second})
			})
		}, 0},
	}, func(w *world, tc row) {
		w.add("a", fake.Running, ready)
		w.startLifecycle(fencing)
		tc.start(w)
		w.powerOff("a", fake.Stopped)
		w.Pass(2 * minute)
		w.Want("fenced", w.count(has(outOfService)), tc.fenced)
		w.EditNode("a", ready)
		w.unfencedWithin(second, "a")
	})
}

// lateAnswer makes the second answer take over half a minute, in which the machine starts.
func lateAnswer(w *world) {
	w.Cloud.Inject(fake.Fault{Answer: &stopped, Latency: 32 * second, When: func(fake.Call) bool {
		if w.Cloud.CallCount() != 2 {
			return false
		}
		w.Cloud.SetState("a", fake.Running)
		return true
	}})
}

func TestConflictDoesNotSlowFencing(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Before(fake.Patch, "nodes", func() {
			w.EditNode("a", tainted(v1.TaintNodeUnreachable, "", v1.TaintEffectNoExecute))
		})
		w.startLifecycle(fencing)
		w.fencedWithin(5*second, 7*second, "a")
		w.wantTaints("a", v1.TaintNodeUnreachable, outOfService)
	})
}

func TestFenceIsLiftedOnceTheNodeIsBackAndDrained(t *testing.T) {
	pod := func(w *world) func() { return w.schedule("a", "db", true, nil) }
	attachment := func(w *world) func() { return w.attach("a", true) }
	forbid := func(w *world, resources ...string) {
		for _, resource := range resources {
			w.Client.Inject(fake.APIFault{Resource: resource, Err: errForbidden})
		}
	}
	type row struct {
		stillFencing bool
		block        func(*world) (unblock func())
	}
	playEach(t, map[string]row{
		"an evicted Pod":      {true, pod},
		"a detaching volume":  {true, attachment},
		"with the option off": {false, attachment},
		"Pods cannot be read for once": {false, func(w *world) func() {
			return w.Client.Inject(fake.APIFault{Resource: "pods", Err: errServerDown})
		}},
		"with upstream's rules": {false, func(w *world) func() {
			forbid(w, "pods", "volumeattachments", "leases")
			w.EditNode("a", func(n *v1.Node) { n.Status.VolumesAttached = []v1.AttachedVolume{{Name: "disk"}} })
			return func() { w.EditNode("a", func(n *v1.Node) { n.Status.VolumesAttached = nil }) }
		}},
	}, func(w *world, tc row) {
		w.add("a", fake.Stopped)
		w.schedule("a", "mirror", true, func(p *v1.Pod) {
			p.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "x"}
		})
		w.schedule("b", "elsewhere", true, nil)
		w.attach("b", true)
		stop := w.startLifecycle(fencing)
		w.fencedWithin(5*second, 6*second, "a")
		if !tc.stillFencing {
			stop()
			w.startLifecycle(cloudnode.LifecycleOptions{})
		}
		w.Cloud.SetState("a", fake.Running)
		w.Pass(10 * minute)
		w.wantTaints("a", outOfService)

		unblock := tc.block(w)
		w.EditNode("a", ready)
		w.Pass(2 * minute)
		w.wantTaints("a", outOfService)
		w.WantEvents(1, "UnfencingHeld")
		w.WantMetric(1, "ccmkit_node_unfences_held")
		unblock()
		w.unfencedWithin(6*second, "a")
		w.WantMetric(1, "ccmkit_node_unfences_total")
	})
}

func TestPersonsTaintIsNeverRemoved(t *testing.T) {
	theirs := tainted(outOfService, "nodeshutdown", v1.TaintEffectNoExecute)
	playEach(t, map[string]time.Duration{
		"set first": 0, "set in place of ours": minute,
	}, func(w *world, after time.Duration) {
		w.add("a", fake.Stopped)
		w.startLifecycle(fencing)
		w.Pass(after)
		w.EditNode("a", func(n *v1.Node) {
			n.Spec.Taints = nil
			theirs(n)
			n.Spec.Taints[0].TimeAdded = new(metav1.Now())
		})
		w.Pass(2 * minute)
		w.EditNode("a", ready)
		w.Pass(hour)
		w.wantTaints("a", outOfService)
		w.Want("annotations", len(w.FindNode("a").Annotations), 0)
	})
}

func TestTerminatedNodeIsDeletedOnceItsDisksHaveLeft(t *testing.T) {
	play(t, func(w *world) {
		w.add("diskless", fake.Terminated)
		w.add("drains", fake.Terminated)
		w.add("stuck", fake.Terminated)
		detach := w.attach("drains", false)
		w.attach("stuck", true)
		stop := w.startLifecycle(fencing)
		w.deletedWithin(15*second, 17*second, "diskless")
		w.Pass(43 * second)
		w.WantMetric(2, "ccmkit_node_deletions_held", "Draining")
		detach()
		w.deletedWithin(0, 7*second, "drains")

		// A restart does not lengthen the wait.
		stop()
		w.startLifecycle(fencing)
		w.deletedWithin(237*second, 245*second, "stuck")
		w.WantEvents(3, "NodeFenced")
	})
}

func TestNodeThatAPersonFencedAlsoWaitsForItsDisks(t *testing.T) {
	play(t, func(w *world) {
		theirs := tainted(outOfService, "nodeshutdown", v1.TaintEffectNoExecute)
		disk := func(n *v1.Node) { n.Status.VolumesAttached = []v1.AttachedVolume{{Name: "disk"}} }
		w.add("drains", fake.Vanished, theirs, disk)
		w.add("stuck", fake.Terminated, theirs, disk)
		w.startLifecycle(fencing)
		w.Pass(minute)
		w.WantEvents(2, "DeletionHeld", "while its volumes are detached")
		w.EditNode("drains", func(n *v1.Node) { n.Status.VolumesAttached = nil })
		w.deletedWithin(0, 2*second, "drains")
		w.deletedWithin(4*minute, 6*minute, "stuck")
	})
}

func TestTerminatedNodeWithDisksWaitsToTurnUnknown(t *testing.T) {
	play(t, func(w *world) {
		disk := func(n *v1.Node) { n.Status.VolumesAttached = []v1.AttachedVolume{{Name: "disk"}} }
		w.add("diskless", fake.Terminated, notReady)
		w.add("holder", fake.Terminated, notReady, disk)
		w.add("never-unknown", fake.Terminated, notReady, disk)
		w.attach("holder", false)
		w.startLifecycle(fencing)
		w.deletedWithin(15*second, 17*second, "diskless")
		w.Pass(33 * second)
		w.EditNode("holder", silent)
		w.fencedWithin(0, second, "holder")
		w.deletedWithin(4*minute, 5*minute, "never-unknown")
	})
}

func TestCapOnDrainingNodes(t *testing.T) {
	playEach(t, map[string]func(w *world, node string) (drain func()){
		"volumes": func(w *world, node string) func() { return w.attach(node, false) },
		"Pods":    func(w *world, node string) func() { return w.schedule(node, node, false, nil) },
	}, func(w *world, load func(*world, string) func()) {
		drain := map[string]func(){}
		for i := range 5 {
			name := fmt.Sprint("a", i)
			w.add(name, fake.Stopped)
			w.schedule(name, "agent-"+name, false, func(p *v1.Pod) {
				p.Spec.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
			})
			drain[name] = load(w, name)
		}
		// A fence whose reply is lost counts too.
		w.Client.Inject(fake.APIFault{
			Verbs: []fake.Verb{fake.Patch}, Err: errServerDown, AfterEffect: true, Times: 1,
			When: func(fake.Request) bool { return w.count(has(shutdown)) == 5 },
		})
		opts := cloudnode.LifecycleOptions{Fence: true, MaxDraining: 2}
		stop := w.startLifecycle(opts)
		w.Pass(minute)
		w.Want("fenced", w.count(has(outOfService)), 2)
		w.WantMetric(3, "ccmkit_node_fences_held", "TooManyDraining")
		stop()
		w.startLifecycle(opts)
		w.Pass(minute)
		w.Want("fenced after a restart", w.count(has(outOfService)), 2)

		for name, drain := range drain {
			if has(outOfService)(w.FindNode(name)) {
				drain()
				break
			}
		}
		w.Pass(12 * second)
		w.Want("fenced once one has drained", w.count(has(outOfService)), 3)
		w.Pass(3 * minute)
		w.Want("fenced once another has timed out", w.count(has(outOfService)), 4)
	})
}

func TestCapCountsAFenceThatTheCacheDoesNotShow(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.add("b", fake.Running)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: "nodes", Hang: true})
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Err: errServerDown, AfterEffect: true, Times: 1})
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: true, MaxDraining: 1})
		w.fencedWithin(5*second, 6*second, "a")
		w.Cloud.Inject(fake.Fault{Target: "a", Err: errServerDown})
		w.attach("b", false)
		w.Cloud.SetState("b", fake.Terminated)
		w.Pass(2 * minute)
		w.wantTaints("b")
	})
}

func TestCapDelaysOnlyTheDeletionOfNodesWithDisks(t *testing.T) {
	play(t, func(w *world) {
		w.add("first", fake.Stopped)
		detach := w.attach("first", false)
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: true, MaxDraining: 1})
		w.fencedWithin(5*second, 6*second, "first")
		w.add("diskless", fake.Terminated)
		w.add("holder", fake.Terminated)
		w.attach("holder", false)
		w.deletedWithin(15*second, 17*second, "diskless")
		w.Pass(minute)
		w.wantTaints("holder")
		detach()
		w.fencedWithin(0, 12*second, "holder")
	})
}

func TestFenceThatIsRefusedDoesNotKeepTheNodeForEver(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Err: errForbidden})
		w.startLifecycle(fencing)
		w.deletedWithin(5*minute, 6*minute, "a")
		if w.Events.Count("Warning", "TaintingNodeFailed", "no such rule") == 0 {
			w.Errorf("no Event names the refusal\n%v", w.Events)
		}
	})
}

func TestFencingRefusesToStartWithoutItsRules(t *testing.T) {
	for _, resource := range []string{"leases", "pods", "volumeattachments"} {
		play(t, func(w *world) {
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.List}, Resource: resource, Err: errForbidden})
			nodes := informers.NewSharedInformerFactory(w.Client, 0).Core().V1().Nodes()
			err := rig.Must(cloudnode.NewLifecycle(w.Client, nodes, w.Cloud, fencing)).Run(w.Context())
			want := fmt.Sprintf(`resources: [%q], verbs: ["list"]`, resource)
			if err == nil || !strings.Contains(err.Error(), want) {
				w.Errorf("Run returned %v, want it to name %s", err, want)
			}
		})
	}
}
