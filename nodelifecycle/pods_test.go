package nodelifecycle_test

import (
	"errors"
	"testing"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func newPod(name, node string, ready v1.ConditionStatus) *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: "default"}, Spec: v1.PodSpec{NodeName: node}}
	pod.Status.Conditions = []v1.PodCondition{{Type: v1.ContainersReady, Status: v1.ConditionTrue}}
	if ready != "" {
		pod.Status.Conditions = append(pod.Status.Conditions, v1.PodCondition{
			Type: v1.PodReady, Status: ready, Reason: "AsPosted",
		})
	}
	return pod
}

func podReady(pod *v1.Pod) v1.PodCondition {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodReady {
			return c
		}
	}
	return v1.PodCondition{}
}

func (w *healthRig) addPod(name, node string, ready v1.ConditionStatus) {
	w.Cluster.Add(newPod(name, node, ready))
}

func (w *healthRig) wantPod(name string, want v1.ConditionStatus) *v1.Pod {
	w.Helper()
	pod, err := w.Cluster.CoreV1().Pods("default").Get(w.Context(), name, metav1.GetOptions{})
	w.Check(err)
	if got := podReady(pod).Status; got != want {
		w.Errorf("at %v, Pod %s has Ready=%q, want %q", w.Elapsed(), name, got, want)
	}
	return pod
}

func TestPodsOfASilentNodeAreMarkedNotReady(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.addPod("web", "a", v1.ConditionTrue)
		w.addPod("failing", "a", v1.ConditionFalse)
		w.addPod("pending", "a", "")
		w.addPod("elsewhere", "b", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})

		// A kubelet that says it is not ready still speaks for its Pods.
		w.kubelets["a"].SetReady(false)
		w.Until(5 * s)
		w.silence("a")
		w.Until(49 * s)
		w.wantPod("web", v1.ConditionTrue)

		w.wantUnknown("a", 50*s)
		web := w.wantPod("web", v1.ConditionFalse)
		if ready := podReady(web); ready.Reason != "AsPosted" ||
			!ready.LastTransitionTime.Time.Equal(time.Now().Add(50*s-w.Elapsed())) || len(web.Status.Conditions) != 2 {
			t.Errorf("got %+v, want only the status and transition time of Ready changed", web.Status.Conditions)
		}
		w.wantPod("pending", "")
		w.wantPod("elsewhere", v1.ConditionTrue)

		w.addPod("late", "a", v1.ConditionTrue)
		w.Until(51 * s)
		w.wantPod("late", v1.ConditionFalse)
		w.Until(10 * time.Minute)
		w.WantWrites(3)
		w.WantEvents(2, "NodeNotReady: Node is not ready")
		w.WantMetric(2, "ccmkit_node_health_pods_marked_not_ready_total")
	})
}

func TestPodsAreMarkedWhenAnotherWriterWasFirst(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Until(5 * s)
		w.post("a", v1.NodeReady, v1.ConditionUnknown)
		w.Until(6 * s)
		w.wantPod("web", v1.ConditionFalse)
	})
}

func TestASuccessorMarksThePodsThatWereLeft(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.silence("a")
		mend := w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Resource: "pods", Err: errAway})
		w.wantUnknown("a", 50*s)
		w.Stop()
		mend()
		w.wantPod("web", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.wantPod("web", v1.ConditionFalse)
	})
}

func TestAPodThatCannotBeWrittenHoldsUpNoOther(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		for _, name := range rig.Names("web-", 5) {
			w.addPod(name, "a", v1.ConditionTrue)
		}
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Client.Inject(fake.APIFault{
			Resource: "pods", Name: "web-2", Err: errors.New("a webhook said no"), For: 100 * s,
		})
		w.Until(50 * s)
		w.WantEvents(4, "Node is not ready")
		w.Until(110 * s)
		w.wantPod("web-2", v1.ConditionFalse)
		w.WantEvents(1, "Could not mark pod default/web-2 of node a not ready: a webhook said no")
	})
}

func TestPodsOfANodeThatIsBackAreLeftAlone(t *testing.T) {
	for name, comeBack := range map[string]func(w *healthRig){
		"the Pod's status comes before the Node's": func(w *healthRig) {
			w.kubeletClient.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Resource: "nodes", Err: errAway})
		},
		"only the Pod watch works": func(w *healthRig) {
			w.StallWatch("nodes", time.Minute)
			w.StallWatch("leases", time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.join("a")
				w.start(nodelifecycle.Options{})
				w.silence("a")
				w.wantUnknown("a", 50*s)
				comeBack(w)
				w.resume("a")
				w.Until(52 * s)
				w.addPod("web", "a", v1.ConditionTrue)
				w.Until(205 * s)
				w.wantPod("web", v1.ConditionTrue)

				w.silence("a")
				w.Until(251 * s)
				w.wantPod("web", v1.ConditionFalse)
			})
		})
	}
}

func TestAPodsNamesakeOnAnotherNodeIsLeftAlone(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.addPod("db-0", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Before(fake.Patch, "pods", func() {
			w.Check(w.Cluster.CoreV1().Pods("default").Delete(t.Context(), "db-0", metav1.DeleteOptions{}))
			w.addPod("db-0", "b", v1.ConditionTrue)
		})
		w.Until(2 * time.Minute)
		w.WantWrites(2)
		w.wantPod("db-0", v1.ConditionTrue)
	})
}

func TestManyPodsMakeNoOtherNodeLate(t *testing.T) {
	simulate(t, func(w *healthRig) {
		crowded := rig.Names("crowded-", 8)
		w.join(crowded...)
		for i, name := range rig.Names("web-", 240) {
			w.addPod(name, crowded[i%len(crowded)], v1.ConditionTrue)
		}
		w.start(nodelifecycle.Options{})
		w.Client.Inject(fake.APIFault{Limiter: rate.NewLimiter(20, 30)})
		w.Until(4 * s)
		w.join("next")
		w.silence(append(crowded, "next")...)
		w.wantUnknown("next", 54*s)
		w.Until(70 * s)
		w.WantEvents(240, "Node is not ready")
	})
}

func TestAPodThatSomeoneKeepsCallingReadyIsMarkedSlowly(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.wantUnknown("a", 50*s)
		w.Client.ResetRequests()
		stop := w.Every(77*time.Millisecond, func() {
			pod := newPod("web", "a", v1.ConditionTrue)
			rig.Must(w.Cluster.CoreV1().Pods("default").UpdateStatus(w.Context(), pod, metav1.UpdateOptions{}))
		})
		w.Pass(time.Minute)
		stop()
		w.AtMost("writes in a minute", w.Writes(), 12)
		w.Pass(10 * s)
		w.wantPod("web", v1.ConditionFalse)
	})
}

func TestAWokenControllerLeavesThePodsOfANodeThatIsBack(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.addPod("web", "a", v1.ConditionTrue)
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Before(fake.Get, "nodes", w.Freeze)
		w.wantUnknown("a", 50*s)
		w.resume("a")
		w.Pass(15 * s)
		w.Wake(time.Minute)
		w.Pass(2 * time.Minute)
		w.wantPod("web", v1.ConditionTrue)
	})
}
