package cloudnode_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clienttesting "k8s.io/client-go/testing"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

func (w *world) findPod(name string) *v1.Pod {
	pod, err := w.Cluster.CoreV1().Pods("default").Get(w.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return pod
}

func (w *world) wantUntouched(name string) {
	w.Helper()
	if pod := w.findPod(name); pod == nil || pod.Status.Phase != "" {
		w.Errorf("pod %s was changed: %v", name, pod)
	}
}

func withFinalizer(pod *v1.Pod) { pod.Finalizers = []string{"example.com/keep"} }

func TestEvictedPodsOfAFencedNodeAreFinished(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Stopped)
		w.add("by-hand", fake.Stopped, tainted(outOfService, "nodeshutdown", v1.TaintEffectNoExecute))
		w.schedule("a", "evicted", true, nil)
		w.schedule("a", "kept", true, withFinalizer)
		w.schedule("a", "done", true, func(pod *v1.Pod) { withFinalizer(pod); pod.Status.Phase = v1.PodSucceeded })
		w.schedule("a", "tolerant", false, func(pod *v1.Pod) {
			pod.Spec.Tolerations = []v1.Toleration{{Operator: "Exists"}}
		})
		w.schedule("by-hand", "elsewhere", true, nil)
		remove := w.schedule("a", "late", false, nil)
		w.startLifecycle(fencing)
		w.fencedWithin(5*second, 6*second, "a")
		w.Within(0, second/10, "the evicted Pod is gone", func() bool { return w.findPod("evicted") == nil })

		w.Pass(second)
		w.wantUntouched("late")
		remove()
		w.schedule("a", "late", true, nil)
		w.Within(0, second/2, "the Pod that was evicted later is gone", func() bool { return w.findPod("late") == nil })

		w.Pass(minute)
		w.wantUntouched("tolerant")
		w.wantUntouched("elsewhere")
		for name, want := range map[string]v1.PodPhase{"kept": v1.PodFailed, "done": v1.PodSucceeded} {
			if pod := w.findPod(name); pod == nil || pod.Status.Phase != want || len(pod.Finalizers) != 1 {
				w.Errorf("pod %s is %v, want it %s with its finalizer", name, pod, want)
			}
		}
		for _, r := range w.Client.Requests(fake.Delete) {
			opts := r.Action.(clienttesting.DeleteAction).GetDeleteOptions()
			if len(opts.DryRun) == 0 && (*opts.GracePeriodSeconds != 0 || *opts.Preconditions.UID == "") {
				w.Errorf("%s was deleted with %v", r.Name, opts)
			}
		}
	})
}

func TestAPodsNamesakeIsNotFinished(t *testing.T) {
	playEach(t, map[string]fake.Verb{"patch": fake.Patch, "delete": fake.Delete}, func(w *world, verb fake.Verb) {
		w.add("a", fake.Stopped)
		remove := w.schedule("a", "db-0", true, nil)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{verb}, Name: "db-0", When: func(fake.Request) bool {
			remove()
			w.schedule("b", "db-0", false, nil)
			return false
		}})
		w.startLifecycle(fencing)
		w.Pass(minute)
		w.wantUntouched("db-0")
	})
}

func TestPodsOfANodeThatIsBackAreNotFinished(t *testing.T) {
	playEach(t, map[string]bool{"stale cache": false, "frozen after the read": true}, func(w *world, frozen bool) {
		w.add("a", fake.Stopped)
		w.schedule("a", "db", true, nil)
		w.startLifecycle(fencing)
		w.StallWatch("nodes", hour)
		if frozen {
			w.Before(fake.Get, "nodes", w.Freeze)
		} else {
			w.Before(fake.List, "pods", func() { w.EditNode("a", ready) })
		}
		w.Pass(30 * second)
		w.EditNode("a", ready)
		w.Wake(0)
		w.Pass(minute)
		w.wantUntouched("db")
	})
}

func TestPodsAreLeftToKubernetesWithoutThePermission(t *testing.T) {
	playEach(t, map[string]fake.Verb{"patch": fake.Patch, "delete": fake.Delete}, func(w *world, verb fake.Verb) {
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{verb}, Resource: "pods", Err: errForbidden})
		for _, name := range []string{"a", "b"} {
			w.add(name, fake.Stopped)
			w.schedule(name, name, true, nil)
		}
		w.startLifecycle(fencing)
		w.Pass(10 * minute)
		w.Want("fenced", w.count(has(outOfService)), 2)
		w.wantUntouched("a")
		w.Want("log lines", w.Log.Count("evicted Pods"), 1)
		w.WantEvents(0, "Warning")
	})
}

func TestADryRunFinishesNoPod(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Stopped)
		w.schedule("a", "db", true, nil)
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: true, DryRun: true})
		w.Pass(minute)
		w.WantWrites(0)
	})
}
