package nodelifecycle_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientfake "k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func TestEachNodeTurnsUnknownAtItsOwnDeadline(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.start(nodelifecycle.Options{})
		w.join("a", "healthy")
		w.Until(1300 * time.Millisecond)
		w.join("b")
		w.joinWith("no-lease", nil, fake.KubeletOptions{NoLease: true})
		w.Until(25 * s)
		w.silence("a", "b", "no-lease")
		w.wantUnknown("a", 70*s)
		w.wantUnknown("b", 71300*time.Millisecond)
		w.wantUnknown("no-lease", 71300*time.Millisecond)

		w.Until(10 * time.Minute)
		w.wantNeverUnknown("healthy")
		for _, conditionType := range nodelifecycle.DefaultConditions() {
			w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
				Type: conditionType, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown",
				Message: "Kubelet stopped posting node status.",
			}))
		}
		w.WantWrites(3)
		w.WantEvents(1, "a NodeNotReady: Node a status is now: NodeNotReady")
		w.WantMetric(3, "ccmkit_node_health_marked_unknown_total")
		w.WantMetric(0, "ccmkit_node_health_blind_seconds_total")
	})
}

func TestTheOnlyNodeIsMarkedOnTimeAgainAndAgain(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		for round := range 3 {
			began := time.Duration(round) * time.Hour
			w.Until(began + 25*s)
			w.silence("a")
			w.wantUnknown("a", began+70*s)
			w.WantWrites(3) // Two are probes.
			w.Client.ResetRequests()
			w.Until(began + time.Hour - 5*s)
			if requests := w.Client.Requests(); len(requests) > 0 {
				t.Errorf("a cluster that is known to be down cost %d requests", len(requests))
			}
			clear(w.unknownAt)
			w.resume("a")
		}
		w.WantMetric(0, "ccmkit_node_health_blind_seconds_total")
	})
}

func TestAnIdleHourCostsNothing(t *testing.T) {
	for name, kubelet := range map[string]fake.KubeletOptions{"with a Lease": {}, "without": {NoLease: true}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.joinWith("a", nil, kubelet)
				w.start(nodelifecycle.Options{Cloud: w.Cloud, ManageTaints: true})
				w.Until(time.Hour)
				if requests, calls := w.Client.RequestCount(),
					w.Cloud.CallCount(); requests+calls+w.Log.Count()+w.Events.Count() > 0 {
					t.Errorf("got %d requests, %d cloud calls, logs %q and Events %q, want none",
						requests, calls, w.Log, w.Events)
				}
			})
		})
	}
}

func TestANodesClockMayJumpEitherWay(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.joinWith("no-lease", nil, fake.KubeletOptions{NoLease: true})
		w.start(nodelifecycle.Options{})
		for i, skew := range []time.Duration{0, -24 * time.Hour, 24 * time.Hour} {
			w.kubelets["a"].SetClockSkew(skew)
			w.kubelets["no-lease"].SetClockSkew(skew)
			w.Until(time.Duration(i+1)*200*s + 5*s)
		}
		w.wantNeverUnknown("a", "no-lease")

		// The last heartbeats, at 600 s, are dated a day ahead.
		w.silence("a", "no-lease")
		w.wantUnknown("a", 650*s)
		w.wantUnknown("no-lease", 650*s)
	})
}

func TestFromFalseToUnknownAndBack(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.Until(3 * s)
		w.kubelets["a"].SetReady(false)
		w.Until(5 * s)
		w.silence("a")
		w.wantUnknown("a", 53*s)

		w.Until(100 * s)
		w.kubelets["a"].SetReady(true)
		w.resume("a")
		w.Until(10 * time.Minute)
		w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
			Type: v1.NodeReady, Status: v1.ConditionTrue,
		}))
		w.wantUpdates(1)
	})
}

func TestAStatusPostedJustBeforeTheWriteSurvives(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.beforeUpdate(func() { w.post("a", v1.NodeReady, v1.ConditionFalse) })
		w.wantUnknown("a", 100*s)
		w.WantEvents(0, "Failed")
	})
}

func TestAnUnrelatedChangeIsNoHeartbeatAndIsNotLost(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.StallWatch("nodes", 2*time.Minute)
		w.Until(30 * s)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionFalse)
		w.beforeUpdate(func() { w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue) })
		w.wantUnknown("a", 50*s)
		w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
			Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue,
		}))
	})
}

func TestLosingItsLeaseIsNoHeartbeat(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Until(30 * s)
		w.Check(w.Cluster.CoordinationV1().Leases(v1.NamespaceNodeLease).Delete(t.Context(), "a",
			metav1.DeleteOptions{}))
		w.wantUnknown("a", 50*s)
	})
}

func TestANodeThatNeverPostedHasTheStartupGracePeriod(t *testing.T) {
	simulate(t, func(w *healthRig) {
		// The API server's clock dates the creation, and this one is old in any case.
		w.Cluster.Add(&v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: "old", CreationTimestamp: metav1.NewTime(time.Now().Add(-time.Hour))},
		})
		w.start(nodelifecycle.Options{})
		w.Until(7 * s)
		w.Cluster.Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}})
		w.wantUnknown("old", 60*s)
		w.wantUnknown("new", 67*s)
		w.Check(nodelifecycle.VerifyCondition(w.Node("new"), v1.NodeCondition{
			Type: v1.NodeReady, Reason: "NodeStatusNeverUpdated",
		}))
		w.Until(10 * time.Minute)
		w.wantUpdates(2)
	})
}

func TestANamesakeHasAGracePeriodOfItsOwn(t *testing.T) {
	for name, arrange := range map[string]func(w *healthRig, replace func()){
		"replaced just before the write": func(w *healthRig, replace func()) { w.beforeUpdate(replace) },
		"replaced behind a stalled watch": func(w *healthRig, replace func()) {
			w.StallWatch("nodes", 3*time.Minute)
			w.Until(45 * s)
			replace()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.join("a")
				w.start(nodelifecycle.Options{})
				w.silence("a")
				twin := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: w.Node("a").Status}
				arrange(w, func() {
					w.DeleteNode("a")
					w.Cluster.Add(twin)
				})
				w.wantUnknown("a", 100*s)
			})
		})
	}
}

func TestAnAddedConditionTurnsUnknownOnceWhoeverMarksReady(t *testing.T) {
	const deadlock = v1.NodeConditionType("KernelDeadlock")
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.post("a", deadlock, v1.ConditionFalse)
		w.start(nodelifecycle.Options{Conditions: append(nodelifecycle.DefaultConditions(), deadlock)})
		w.silence("a")
		w.Until(40 * s)
		w.post("a", v1.NodeReady, v1.ConditionUnknown)
		w.Until(51 * s)
		w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
			Type: deadlock, Status: v1.ConditionUnknown,
		}))
		w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
			Type: v1.NodeReady, Reason: "AnotherWriter",
		}))

		// Its own writer has outlived the kubelet.
		w.post("a", deadlock, v1.ConditionTrue)
		w.Until(10 * time.Minute)
		w.wantUpdates(1)
		w.WantEvents(0, "NodeNotReady")
	})
}

func TestAFailedWriteIsReportedOnceAndRetried(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b", "healthy")
		w.start(nodelifecycle.Options{})
		w.silence("a", "b")
		w.Client.Inject(fake.APIFault{
			Verbs: []fake.Verb{fake.Patch}, Name: "a", Err: errors.New("a webhook said no"), For: 200 * s,
		})
		w.wantUnknown("b", 50*s)
		w.wantUnknownBetween("a", 200*s, 210*s)
		w.WantEvents(1, "a NodeHealthUpdateFailed: Could not mark node a Unknown: a webhook said no")
	})
}

func TestALastingFailureIsReportedAgain(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "healthy")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Name: "a", Err: errors.New("a webhook said no")})
		w.Until(45 * time.Minute)
		w.WantEvents(2, "a NodeHealthUpdateFailed")
	})
}

func TestADryRunReportsOnceAndWritesNothing(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b", "c")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{DryRun: true, ManageTaints: true})
		w.silence("a")
		w.kubelets["b"].SetReady(false)
		w.Until(100 * s)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionFalse)
		w.Until(20 * time.Minute)
		w.WantWrites(0)
		w.WantEvents(1, "a NodeNotReady: (dry run) ")
		w.WantEvents(1, "web NodeNotReady: (dry run) ")
		w.WantEvents(1, "b TaintsDiffer: (dry run) On Node b: add taint node.kubernetes.io/not-ready:NoSchedule")
		w.WantEvents(1, "b EvictingNode: (dry run) ")
		w.WantEvents(4, "")
	})
}

// Users test with client-go's fake, which has no UIDs and no resource versions.
func TestAFailedWriteBacksOffOnThePlainFakeClientsetToo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tooMany = 50
		var attempts atomic.Int32
		client := clientfake.NewSimpleClientset(readyNode("dead"))
		client.PrependReactor("patch", "nodes", func(action clienttesting.Action) (bool, runtime.Object, error) {
			return action.(clienttesting.PatchAction).GetName() == "dead" && attempts.Add(1) < tooMany, nil, errAway
		})
		defer rig.Run(t.Context(), t, client, controller(client, nodelifecycle.Options{}))()
		time.Sleep(2 * time.Minute)
		if got := attempts.Load(); got == 0 || got >= tooMany {
			t.Errorf("got %d attempts, want a few", got)
		}
	})
}

func TestOnThePlainFakeClientset(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: "alive", Namespace: v1.NamespaceNodeLease}}
		client := clientfake.NewSimpleClientset(readyNode("alive"), readyNode("dead"), lease,
			newPod("web", "dead", v1.ConditionTrue))
		defer rig.Run(ctx, t, client, controller(client, nodelifecycle.Options{ManageTaints: true}))()
		for range 12 {
			time.Sleep(10 * s)
			lease.Spec.RenewTime = new(metav1.NowMicro())
			_, err := client.CoordinationV1().Leases(lease.Namespace).Update(ctx, lease, metav1.UpdateOptions{})
			if err != nil {
				t.Fatal(err)
			}
		}
		synctest.Wait()
		alive, aliveErr := client.CoreV1().Nodes().Get(ctx, "alive", metav1.GetOptions{})
		dead, deadErr := client.CoreV1().Nodes().Get(ctx, "dead", metav1.GetOptions{})
		web, webErr := client.CoreV1().Pods("default").Get(ctx, "web", metav1.GetOptions{})
		events, eventsErr := client.CoreV1().Events("").List(ctx, metav1.ListOptions{})
		if err := errors.Join(aliveErr, deadErr, webErr, eventsErr,
			nodelifecycle.VerifyCondition(alive, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue}),
			nodelifecycle.VerifyCondition(dead, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}),
		); err != nil {
			t.Fatal(err)
		}
		if len(dead.Spec.Taints) != 2 || podReady(web).Status != v1.ConditionFalse || len(events.Items) != 3 {
			t.Errorf("got taints %v, Pod %v and Events %v, want two taints, a Pod that is not ready and three Events",
				dead.Spec.Taints, web.Status, events.Items)
		}
	})
}
