package cloudnode_test

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

const (
	second = time.Second
	minute = time.Minute
	hour   = time.Hour
)

func TestGoneNodeIsDeletedOnTheSecondAnswer(t *testing.T) {
	type row struct {
		state  fake.State
		edit   edit
		reason string
	}
	playEach(t, map[string]row{
		"terminated":          {fake.Terminated, silent, "Terminated"},
		"terminated young":    {fake.Terminated, aged(20 * second), "Terminated"},
		"not found":           {fake.Vanished, silent, "NotFound"},
		"reported not ready":  {fake.Vanished, notReady, "NotFound"},
		"never initialized":   {fake.Vanished, fresh, "NotFound"},
		"with a bare machine": {fake.Terminated, func(n *v1.Node) { n.Status = v1.NodeStatus{} }, "Terminated"},
	}, func(w *world, tc row) {
		w.add("witness", fake.Running, ready)
		w.add("a", tc.state, tc.edit)
		w.RenewLease("a")
		node := w.FindNode("a")
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(15*second, 17*second, "a")

		w.Want("writes", w.Writes(), 1)
		guard := w.Client.Requests(fake.Delete)[0].Action.(clienttesting.DeleteAction).GetDeleteOptions().Preconditions
		if *guard.UID != node.UID || *guard.ResourceVersion != node.ResourceVersion {
			w.Errorf("preconditions %v, want those of %v", guard, node.ObjectMeta)
		}
		w.WantEvents(1)
		w.WantEvents(1, "DeletingNode: Deleting node a because it does not exist in the cloud provider")
		w.WantMetric(1, "ccmkit_node_deletions_total", tc.reason)
		w.WantMetric(2, "cloud_node_lifecycle_controller_cloud_provider_calls_total", "instance_exists",
			"instance_not_found")
	})
}

func TestAnotherAnswerRestartsTheCount(t *testing.T) {
	failed := cloudprovider.InstanceStatus{Err: errors.New("oops")}
	playEach(t, map[string][]cloudprovider.InstanceStatus{
		"one wrong answer":             {terminated},
		"present in between":           {terminated, present, terminated},
		"stopped in between":           {terminated, stopped, terminated},
		"an error in between":          {terminated, failed, terminated},
		"no answer in between":         {terminated, {}, terminated},
		"not yet listed, then a wrong": {notFound, notFound, terminated},
	}, func(w *world, answers []cloudprovider.InstanceStatus) {
		w.add("a", fake.Running, aged(0))
		w.answer("a", answers...)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(10 * minute)
		w.Want("Nodes", w.count(nil), 1)
	})
}

func TestThrottlingOnlyDelaysTheSecondAnswer(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.answer("a", terminated, cloudprovider.InstanceStatus{Err: cloudprovider.ErrThrottled})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(16*second, 18*second, "a")
		w.WantEvents(0, "Warning")
	})
}

func TestErrorIsNeverAnAnswer(t *testing.T) {
	type row struct {
		fault fake.Fault
		says  string
	}
	playEach(t, map[string]row{
		"denied": {
			fake.Fault{Err: cloudprovider.WithKind(errors.New("no ec2:Describe"), cloudprovider.ErrDenied)},
			"no ec2:Describe",
		},
		"not found": {fake.Fault{Err: cloudprovider.ErrNotFound}, "not found"},
		"throttled": {fake.Fault{Err: cloudprovider.ErrThrottled}, "throttled"},
		"timeout":   {fake.Fault{Hang: true}, "got no answer in"},
		"zero":      {fake.Fault{Answer: &cloudprovider.InstanceStatus{}}, "state Unknown and no error"},
	}, func(w *world, tc row) {
		w.add("a", fake.Terminated)
		mend := w.Cloud.Inject(tc.fault)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(hour)
		w.wantTaints("a")
		w.WantEvents(2, "Warning", "InstanceLookupFailed", tc.says)
		w.AtMost("lookups", w.Cloud.CallCount(), 70)
		w.WantMetric(1, "ccmkit_node_deletions_held", "LookupFailed")

		mend()
		w.deletedWithin(15*second, 80*second, "a")
		w.WantMetric(0, "ccmkit_node_deletions_held", "LookupFailed")
	})
}

func TestYoungNodeOutlivesNotFound(t *testing.T) {
	play(t, func(w *world) {
		w.add("witness", fake.Running, ready)
		w.add("lost", fake.Vanished, notReady, aged(20*second))
		w.add("late", fake.Running, notReady, aged(20*second))
		w.add("future", fake.Vanished, aged(-24*hour))
		// The listing catches up after the last routine answer, just before the Node comes of age.
		w.Cloud.Inject(fake.Fault{Target: "late", KnowsNobody: true, For: 279 * second})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(280*second, 287*second, "lost")
		w.deletedWithin(10*second, 25*second, "future")
		w.Pass(hour)
		w.wantTaints("late")
		w.WantEvents(1, "Normal lost DeletionHeld", "first 5m0s")
	})
}

func TestANotFoundFromANodesYouthDoesNotAgeWithIt(t *testing.T) {
	play(t, func(w *world) {
		w.add("witness", fake.Running, ready)
		w.add("late", fake.Running, notReady, aged(4*minute))
		w.Cloud.Inject(fake.Fault{Target: "late", KnowsNobody: true, For: 50 * second})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(20 * second)
		// The next answer is on its way until the Node is of age, and the machine listed.
		w.Cloud.Inject(fake.Fault{Target: "late", Hang: true, AfterEffect: true, For: minute})
		w.Pass(hour)
		w.wantTaints("late")
	})
}

func TestSignsOfLifeOutrankTheCloud(t *testing.T) {
	playEach(t, map[string]func(*world) (stop func()){
		"Lease": func(w *world) func() { return w.beat(func() { w.RenewLease("a") }) },
		"Lease behind a stalled watch": func(w *world) func() {
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Resource: "leases", Hang: true})
			return w.beat(func() { w.RenewLease("a") })
		},
		"Lease that can only be listed": func(w *world) func() {
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Resource: "leases", Err: errForbidden})
			return w.beat(func() { w.RenewLease("a") })
		},
		"status": func(w *world) func() {
			return w.beat(func() {
				w.EditNode("a", func(n *v1.Node) { n.Status.Conditions[0].LastHeartbeatTime = metav1.Now() })
			})
		},
	}, func(w *world, beat func(*world) func()) {
		w.add("ready", fake.Terminated, ready)
		w.add("a", fake.Terminated, notReady)
		stop := beat(w)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(10*minute + second)
		w.Want("Nodes", w.count(nil), 2)
		w.WantEvents(1, "Warning a DeletionHeld", "heartbeats")

		stop()
		w.deletedWithin(10*minute-second, 11*minute+16*second, "a")
	})
}

func TestMomentOfReadinessIsASignOfLife(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(10 * second)
		w.EditNode("a", ready)
		w.EditNode("a", silent)
		w.deletedWithin(10*minute, 11*minute, "a")
	})
}

func TestUnreadableLeaseHoldsDeletion(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Client.Inject(fake.APIFault{Resource: "leases", Err: errServerDown, For: 10 * minute})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(10*minute+15*second, 11*minute, "a")
		w.WantEvents(1, "Warning", "DeletionHeld", "the server is down")
	})
}

func TestForbiddenLeasesAreDoneWithout(t *testing.T) {
	play(t, func(w *world) {
		w.Client.Inject(fake.APIFault{Resource: "leases", Err: errForbidden})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(second)
		w.Want("lines about Leases at the start", w.Log.Count("Leases"), 1)
		w.addMany("a", 20, fake.Terminated)
		w.Within(15*second, 17*second, "all are deleted", func() bool { return w.count(nil) == 0 })
		w.Want("lines about Leases", w.Log.Count("Leases"), 1)
	})
}

func TestBacklogRechecksLeasesAndAnswers(t *testing.T) {
	type row struct {
		wait   time.Duration
		revive func(*world)
	}
	playEach(t, map[string]row{
		"Lease":  {10 * second, func(w *world) { w.beat(func() { w.RenewLease("b") }) }},
		"answer": {2 * minute, func(w *world) { w.Cloud.SetState("b", fake.Running) }},
	}, func(w *world, tc row) {
		w.add("a", fake.Terminated)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Delete}, Name: "a", Latency: tc.wait})
		// The only worker is busy with a from just after the second question about b.
		w.Cloud.Inject(fake.Fault{Target: "a", Latency: second, Times: 2})
		w.startLifecycle(cloudnode.LifecycleOptions{Workers: 1})
		w.Pass(2200 * time.Millisecond)
		afterThree := func(fake.Call) bool { return w.Cloud.CallCount() > 3 }
		w.Cloud.Inject(fake.Fault{Target: "b", When: afterThree, Latency: second, Times: 1})
		w.add("b", fake.Terminated)
		w.Pass(20 * second)
		w.Want("answers before the revival", w.Cloud.CallCount(), 4)
		tc.revive(w)
		w.Pass(10 * minute)
		w.wantTaints("b")
		w.Want("Nodes", w.count(nil), 1)
	})
}

func TestOthersNodesAreSkipped(t *testing.T) {
	type row struct {
		edit   edit
		answer *cloudprovider.InstanceStatus
	}
	playEach(t, map[string]row{
		"another scheme":           {providerID("metal://7"), nil},
		"another region":           {silent, &cloudprovider.InstanceStatus{State: cloudprovider.InstanceForeign}},
		"a scheme never found":     {providerID("metal://7"), &maybeForeign},
		"a bare ID":                {providerID("7"), &maybeForeign},
		"no ID, and none expected": {providerID(""), nil},
	}, func(w *world, tc row) {
		w.add("witness", fake.Running, ready)
		w.add("a", fake.Terminated, tc.edit)
		w.Cloud.Inject(fake.Fault{Target: "a", Answer: tc.answer})
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: true})
		w.Pass(30 * minute)
		// Scaling to zero changes nothing.
		_ = w.Cluster.CoreV1().Nodes().Delete(w.Context(), "witness", metav1.DeleteOptions{})
		w.Pass(30 * minute)
		w.wantTaints("a")
		w.WantEvents(1)
		w.WantEvents(1, "Normal", "NodeSkipped")
		w.WantMetric(1, "ccmkit_node_deletions_held", "Foreign")
		w.AtMost("lookups", w.Cloud.CallCount(), 20)
	})
}

func TestSchemeIsOursByNameOptionOrDiscovery(t *testing.T) {
	type row struct {
		id, siblingID string
		schemes       []string
		sibling       edit
	}
	playEach(t, map[string]row{
		"the provider's name":   {"FAKE:///i-9", "robot://1", nil, ready},
		"an option":             {"robot://9", "fake://1", []string{"robot"}, ready},
		"an empty one":          {"9", "fake://1", []string{""}, ready},
		"a Ready Node":          {"robot://9", "robot://1", nil, ready},
		"a Node that is silent": {"robot://9", "robot://1", nil, silent},
		"no Node has an ID":     {"", "", nil, ready},
	}, func(w *world, tc row) {
		w.startLifecycle(cloudnode.LifecycleOptions{ProviderIDSchemes: tc.schemes})
		w.Pass(second) // A Node that waits at the start, with no witness, waits a minute.
		w.addInstance(fake.Instance{Name: "sibling", ProviderID: tc.siblingID}, tc.sibling, providerID(tc.siblingID))
		w.Cloud.Inject(fake.Fault{Target: "a", Answer: &maybeForeign})
		w.add("a", fake.Vanished, providerID(tc.id))
		w.deletedWithin(15*second, 17*second, "a")
	})
}

func TestWrongRegionDeletesNothing(t *testing.T) {
	play(t, func(w *world) {
		w.addMany("ready", 8, fake.Running, ready)
		w.add("cut-off", fake.Running)
		w.add("lost", fake.Vanished)
		w.add("new", fake.Running, fresh)
		mend := w.Cloud.Inject(fake.Fault{KnowsNobody: true})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(hour)
		w.Want("writes", w.Writes(), 0)
		w.WantEvents(3*2, "Warning", "DeletionHeld", "account and region")
		w.WantMetric(3, "ccmkit_node_deletions_held", "ReadyNodesNotFound")

		mend()
		w.Pass(80 * second)
		w.Want("Nodes once the region is right", w.count(nil), 10)
		w.WantMetric(0, "ccmkit_node_deletions_held", "ReadyNodesNotFound")
	})
}

func TestSpellOfIgnoranceDeletesNothingWheneverItEnds(t *testing.T) {
	for length := 15 * second; length < 17*second; length += 100 * time.Millisecond {
		play(t, func(w *world) {
			w.add("witness", fake.Running, ready)
			w.add("lost", fake.Vanished)
			w.startLifecycle(cloudnode.LifecycleOptions{})
			// The sample that deleted one Node must not vouch for the next.
			w.deletedWithin(15*second, 16*second, "lost")
			w.Cloud.Inject(fake.Fault{KnowsNobody: true, For: length})
			w.add("a", fake.Running)
			w.Pass(minute)
			w.wantTaints("a")
		})
	}
}

func TestUnansweredSampleHoldsDeletion(t *testing.T) {
	play(t, func(w *world) {
		w.add("witness", fake.Running, ready)
		w.add("a", fake.Vanished)
		w.Cloud.Inject(fake.Fault{Target: "witness", Err: errors.New("zone is down"), For: 10 * minute})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(10*minute, 11*minute+2*second, "a")
		w.WantEvents(1, "InstanceLookupFailed", "zone is down")
	})
}

func TestWithoutWitnessesOneNodeGoesAMinute(t *testing.T) {
	playEach(t, map[string]func(*world){
		"scaled to zero": func(*world) {},
		"others' Nodes remain": func(w *world) {
			w.add("metal", fake.Running, ready, providerID("metal://1"))
			w.add("excluded", fake.Running, ready, labeled("keep", "yes"))
		},
		"another region's Nodes remain": func(w *world) {
			w.addMany("far", 12, fake.Running, ready)
			for _, far := range w.Cloud.Instances() {
				w.Cloud.Inject(fake.Fault{
					Target: far.Name, Answer: &cloudprovider.InstanceStatus{State: cloudprovider.InstanceForeign},
				})
			}
		},
	}, func(w *world, others func(*world)) {
		others(w)
		remaining := w.count(nil)
		w.addMany("a", 5, fake.Running, ready)
		w.startLifecycle(cloudnode.LifecycleOptions{ExcludeNodes: labels.SelectorFromSet(labels.Set{"keep": "yes"})})
		w.Pass(10 * second)
		for _, name := range rig.Names("a", 5) {
			w.Cloud.SetState(name, fake.Vanished)
			w.EditNode(name, silent)
		}
		w.Within(4*minute+15*second, 5*minute, "all are deleted", func() bool { return w.count(nil) == remaining })
		deletes := w.Client.Requests(fake.Delete)
		for i := 1; i < len(deletes); i++ {
			if gap := deletes[i].Start.Sub(deletes[i-1].End); gap < minute {
				w.Errorf("deletion %d came %v after the last", i, gap)
			}
		}
		w.WantEvents(4, "DeletionHeld", "one Node goes every 1m0s")
	})
}

func TestSampledNodeThatHasJustGoneBlocksNothing(t *testing.T) {
	type row struct {
		others func(*world)
		latest time.Duration
	}
	playEach(t, map[string]row{
		"another is found": {func(w *world) {
			w.addMany("doomed", 4, fake.Vanished, ready)
			w.add("witness", fake.Running, ready)
		}, 17 * second},
		"it was seen to terminate": {func(w *world) { w.add("doomed", fake.Terminated, ready) }, 17 * second},
		"it falls silent in turn": {func(w *world) {
			w.add("doomed", fake.Running, ready)
			time.AfterFunc(5*second, func() { w.Cloud.SetState("doomed", fake.Vanished) })
			time.AfterFunc(50*second, func() { w.EditNode("doomed", silent) })
		}, 135 * second},
	}, func(w *world, tc row) {
		tc.others(w)
		w.add("a", fake.Vanished)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(15*second, tc.latest, "a")
	})
}

func TestStoppedNodeIsTaintedUntilItsMachineRuns(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Stopped, labeled("team", "x"), tainted("mine", "", v1.TaintEffectNoSchedule))
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(second)
		w.wantTaints("a", "mine", shutdown)
		w.Pass(24 * hour)
		w.AtMost("lookups in a day", w.Cloud.CallCount(), 24*60)

		w.Cloud.SetState("a", fake.Running)
		w.Pass(minute + second)
		w.wantTaints("a", "mine")
		w.EditNode("a", ready)
		w.Pass(0)
		w.Want("writes", w.Writes(), 2)
		w.Want("labels", len(w.FindNode("a").Labels), 2)
	})
}

func TestNodeThatReturnsJustBeforeItsDeletionStays(t *testing.T) {
	playEach(t, map[string]func(*world){
		"Ready": func(w *world) { w.EditNode("a", ready) },
		"namesake": func(w *world) {
			_ = w.Cluster.CoreV1().Nodes().Delete(w.Context(), "a", metav1.DeleteOptions{})
			w.add("a", fake.Running)
		},
	}, func(w *world, comeBack func(*world)) {
		w.add("a", fake.Terminated)
		w.Before(fake.Delete, "nodes", func() { comeBack(w) })
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(hour)
		w.wantTaints("a")
		w.Want("deletes", w.Client.RequestCount(fake.Delete), 1)
		w.WantEvents(0, "DeletingNode")
	})
}

func TestRefusedDeleteNeedsNewAnswers(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Before(fake.Delete, "nodes", func() { w.EditNode("a", labeled("touched", "yes")) })
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(30*second, 33*second, "a")
		w.Want("lookups", w.Cloud.CallCount(), 4)
	})
}

func TestFailedDeleteIsReportedAndRetried(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Delete}, Err: errServerDown, Times: 1})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.deletedWithin(15*second, 17*second, "a")
		w.WantEvents(1, "DeletingNodeFailed: Failed deleting node a: the server is down")
	})
}

func TestWriteThatIsAlwaysRefusedCostsLittle(t *testing.T) {
	playEach(t, map[string]fake.State{
		"delete": fake.Terminated, "taint": fake.Stopped,
	}, func(w *world, state fake.State) {
		w.add("a", state)
		w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errForbidden})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(hour)
		w.AtMost("attempts", w.Writes(), 200)
		w.WantEvents(12, "NodeFailed", "no such rule")
	})
}

func TestNodeIsDeletedOnceThoughItLingers(t *testing.T) {
	playEach(t, map[string]func(*world){
		"finalizer": func(w *world) {
			w.EditNode("a", func(n *v1.Node) { n.Finalizers = []string{"example.com/wait"} })
		},
		"stalled watch": func(w *world) {
			w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Watch}, Hang: true})
		},
	}, func(w *world, linger func(*world)) {
		w.add("witness", fake.Running, ready)
		w.add("a", fake.Vanished, aged(4*minute))
		linger(w)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(10 * minute)
		w.Want("deletes", w.Client.RequestCount(fake.Delete), 1)
	})
}
