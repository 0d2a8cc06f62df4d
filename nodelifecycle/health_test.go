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
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func TestEachNodeTurnsUnknownAtItsOwnDeadline(t *testing.T) {
	simulate(t, func(w *world) {
		w.start(nodelifecycle.Options{})
		w.join("a", "healthy")
		w.until(1300 * time.Millisecond)
		w.join("b")
		w.joinWith("no-lease", nil, fake.KubeletOptions{NoLease: true})
		w.until(25 * s)
		w.silence("a", "b", "no-lease")
		w.wantUnknown("a", 70*s)
		w.wantUnknown("b", 71300*time.Millisecond)
		w.wantUnknown("no-lease", 71300*time.Millisecond)

		w.until(10 * time.Minute)
		w.wantNeverUnknown("healthy")
		for _, conditionType := range nodelifecycle.DefaultConditions() {
			w.check(nodelifecycle.VerifyCondition(w.node("a"), v1.NodeCondition{
				Type: conditionType, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown", Message: "Kubelet stopped posting node status.",
			}))
		}
		w.wantWrites(3)
		w.wantEvents(1, "a NodeNotReady: Node a status is now: NodeNotReady")
		w.wantMetric("ccmkit_node_health_marked_unknown_total", 3)
		w.wantMetric("ccmkit_node_health_blind_seconds_total", 0)
	})
}

func TestTheOnlyNodeIsMarkedOnTimeAgainAndAgain(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		for round := range 3 {
			began := time.Duration(round) * time.Hour
			w.until(began + 25*s)
			w.silence("a")
			w.wantUnknown("a", began+70*s)
			w.client.ResetRequests()
			w.until(began + time.Hour - 5*s)
			if requests := w.client.Requests(); len(requests) > 0 {
				t.Errorf("a cluster that is known to be down cost %d requests", len(requests))
			}
			clear(w.unknownAt)
			w.resume("a")
		}
		w.wantMetric("ccmkit_node_health_blind_seconds_total", 0)
	})
}

func TestAnIdleHourCostsNothing(t *testing.T) {
	for name, kubelet := range map[string]fake.KubeletOptions{"with a Lease": {}, "without": {NoLease: true}} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.joinWith("a", nil, kubelet)
				w.start(nodelifecycle.Options{Cloud: w.cloud, ManageTaints: true})
				w.until(time.Hour)
				if requests, calls := w.client.RequestCount(), w.cloud.CallCount(); requests+calls+len(w.logs)+len(w.events) > 0 {
					t.Errorf("got %d requests, %d cloud calls, logs %q and Events %q, want none", requests, calls, w.logs, w.events)
				}
			})
		})
	}
}

func TestANodesClockMayJumpEitherWay(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.joinWith("no-lease", nil, fake.KubeletOptions{NoLease: true})
		w.start(nodelifecycle.Options{})
		for i, skew := range []time.Duration{0, -24 * time.Hour, 24 * time.Hour} {
			w.kubelets["a"].SetClockSkew(skew)
			w.kubelets["no-lease"].SetClockSkew(skew)
			w.until(time.Duration(i+1)*200*s + 5*s)
		}
		w.wantNeverUnknown("a", "no-lease")

		// The last heartbeats, at 600 s, are dated a day ahead.
		w.silence("a", "no-lease")
		w.wantUnknown("a", 650*s)
		w.wantUnknown("no-lease", 650*s)
	})
}

func TestFromFalseToUnknownAndBack(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.until(3 * s)
		w.kubelets["a"].SetReady(false)
		w.until(5 * s)
		w.silence("a")
		w.wantUnknown("a", 53*s)

		w.until(100 * s)
		w.kubelets["a"].SetReady(true)
		w.resume("a")
		w.until(10 * time.Minute)
		w.check(nodelifecycle.VerifyCondition(w.node("a"), v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue}))
		w.wantWrites(1)
	})
}

func TestAStatusPostedJustBeforeTheWriteSurvives(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.beforePatch("nodes", func() { w.post("a", v1.NodeReady, v1.ConditionFalse) })
		w.wantUnknown("a", 100*s)
		w.wantEvents(0, "Failed")
	})
}

func TestAnUnrelatedChangeIsNoHeartbeatAndIsNotLost(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.stall("nodes", 2*time.Minute)
		w.until(30 * s)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionFalse)
		w.beforePatch("nodes", func() { w.post("a", v1.NodeNetworkUnavailable, v1.ConditionTrue) })
		w.wantUnknown("a", 50*s)
		w.check(nodelifecycle.VerifyCondition(w.node("a"), v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue}))
	})
}

func TestLosingItsLeaseIsNoHeartbeat(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.until(30 * s)
		w.check(w.cluster.CoordinationV1().Leases(v1.NamespaceNodeLease).Delete(t.Context(), "a", metav1.DeleteOptions{}))
		w.wantUnknown("a", 50*s)
	})
}

func TestANodeThatNeverPostedHasTheStartupGracePeriod(t *testing.T) {
	simulate(t, func(w *world) {
		// The API server's clock dates the creation, and this one is old in any case.
		w.cluster.Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "old", CreationTimestamp: metav1.NewTime(w.began.Add(-time.Hour))}})
		w.start(nodelifecycle.Options{})
		w.until(7 * s)
		w.cluster.Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "new"}})
		w.wantUnknown("old", 60*s)
		w.wantUnknown("new", 67*s)
		w.check(nodelifecycle.VerifyCondition(w.node("new"), v1.NodeCondition{Type: v1.NodeReady, Reason: "NodeStatusNeverUpdated"}))
		w.until(10 * time.Minute)
		w.wantWrites(2)
	})
}

func TestANamesakeHasAGracePeriodOfItsOwn(t *testing.T) {
	for name, arrange := range map[string]func(w *world, replace func()){
		"replaced just before the write": func(w *world, replace func()) { w.beforePatch("nodes", replace) },
		"replaced behind a stalled watch": func(w *world, replace func()) {
			w.stall("nodes", 3*time.Minute)
			w.until(45 * s)
			replace()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *world) {
				w.join("a")
				w.start(nodelifecycle.Options{})
				w.silence("a")
				twin := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a"}, Status: w.node("a").Status}
				arrange(w, func() {
					w.check(w.cluster.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}))
					w.cluster.Add(twin)
				})
				w.wantUnknown("a", 100*s)
			})
		})
	}
}

func TestAnAddedConditionTurnsUnknownOnceWhoeverMarksReady(t *testing.T) {
	const deadlock = v1.NodeConditionType("KernelDeadlock")
	simulate(t, func(w *world) {
		w.join("a")
		w.post("a", deadlock, v1.ConditionFalse)
		w.start(nodelifecycle.Options{Conditions: append(nodelifecycle.DefaultConditions(), deadlock)})
		w.silence("a")
		w.until(40 * s)
		w.post("a", v1.NodeReady, v1.ConditionUnknown)
		w.until(51 * s)
		w.check(nodelifecycle.VerifyCondition(w.node("a"), v1.NodeCondition{Type: deadlock, Status: v1.ConditionUnknown}))
		w.check(nodelifecycle.VerifyCondition(w.node("a"), v1.NodeCondition{Type: v1.NodeReady, Reason: "AnotherWriter"}))

		// Its own writer has outlived the kubelet.
		w.post("a", deadlock, v1.ConditionTrue)
		w.until(10 * time.Minute)
		w.wantWrites(1)
		w.wantEvents(0, "NodeNotReady")
	})
}

func TestAFailedWriteIsReportedOnceAndRetried(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a", "b", "healthy")
		w.start(nodelifecycle.Options{})
		w.silence("a", "b")
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Name: "a", Err: errors.New("a webhook said no"), For: 200 * s})
		w.wantUnknown("b", 50*s)
		w.wantUnknownBetween("a", 200*s, 210*s)
		w.wantEvents(1, "a NodeHealthUpdateFailed: Could not mark node a Unknown: a webhook said no")
	})
}

func TestALastingFailureIsReportedAgain(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a", "healthy")
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Name: "a", Err: errors.New("a webhook said no")})
		w.until(45 * time.Minute)
		w.wantEvents(2, "a NodeHealthUpdateFailed")
	})
}

func TestADryRunReportsOnceAndWritesNothing(t *testing.T) {
	simulate(t, func(w *world) {
		w.join("a", "b", "c")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{DryRun: true, ManageTaints: true})
		w.silence("a")
		w.kubelets["b"].SetReady(false)
		w.until(100 * s)
		w.post("a", v1.NodeNetworkUnavailable, v1.ConditionFalse)
		w.until(20 * time.Minute)
		w.wantWrites(0)
		w.wantEvents(1, "a NodeNotReady: (dry run) ")
		w.wantEvents(1, "web NodeNotReady: (dry run) ")
		w.wantEvents(1, "b TaintsDiffer: (dry run) On Node b: add taint node.kubernetes.io/not-ready:NoSchedule")
		w.wantEvents(1, "b EvictingNode: (dry run) ")
		w.wantEvents(4, "")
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
		run(t.Context(), t, client, nodelifecycle.Options{})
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
		client := clientfake.NewSimpleClientset(readyNode("alive"), readyNode("dead"), lease, newPod("web", "dead", v1.ConditionTrue))
		run(ctx, t, client, nodelifecycle.Options{ManageTaints: true})
		for range 12 {
			time.Sleep(10 * s)
			lease.Spec.RenewTime = new(metav1.NowMicro())
			if _, err := client.CoordinationV1().Leases(lease.Namespace).Update(ctx, lease, metav1.UpdateOptions{}); err != nil {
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
			t.Errorf("got taints %v, Pod %v and Events %v, want two taints, a Pod that is not ready and three Events", dead.Spec.Taints, web.Status, events.Items)
		}
	})
}
