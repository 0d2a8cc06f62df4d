package volumes_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/volumes"
)

const reasonBlocked = "VolumeHeldElsewhere"

func objectsOf(s volumes.Snapshot) []runtime.Object {
	return appendAll(appendAll(appendAll(appendAll(appendAll(nil, s.Pods), s.Claims), s.Volumes), s.Attachments), s.Nodes)
}

func appendAll[T runtime.Object](all []runtime.Object, more []T) []runtime.Object {
	for _, obj := range more {
		all = append(all, obj)
	}
	return all
}

func (r *diskRig) explainIn(client kubernetes.Interface) {
	r.StartWith(client, func(nodes rig.Nodes) (rig.Controller, error) {
		return volumes.NewMultiAttachController(client, nodes, volumes.MultiAttachOptions{Registerer: r.Registry})
	})
}

// wantTold wants one Warning on shop/new for each phrase, in order.
func (r *diskRig) wantTold(client kubernetes.Interface, phrases ...string) []v1.Event {
	r.Helper()
	events := r.events(client, reasonBlocked)
	if len(events) != len(phrases) {
		r.Fatalf("got %d Events, want %d: %v", len(events), len(phrases), events)
	}
	for i, e := range events {
		if about := e.InvolvedObject; e.Type != v1.EventTypeWarning || about.Kind != "Pod" || about.Namespace != "shop" || about.Name != "new" {
			r.Errorf("got the Event %v", e)
		}
		wantPhrases(r.TB, e.Message, phrases[i])
	}
	return events
}

func TestAPodIsToldOfEachChangeOfCause(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		s := blocked()
		s.Pods[1].Finalizers, s.Attachments[0].Finalizers = []string{"test/hold"}, []string{"test/hold"}
		waiting := s.Pods[0]
		s.Pods = s.Pods[1:]
		cluster := fake.NewCluster(objectsOf(s)...)
		r.explainIn(cluster)
		r.Pass(time.Minute)

		var told []string
		step := func(err error, says string) {
			r.Helper()
			r.Check(err)
			r.Pass(5 * time.Second)
			told = append(told, says)
			r.wantTold(cluster, told...)
		}
		cluster.Add(waiting)
		step(nil, "Pod old. That Pod is still running")
		step(cluster.CoreV1().Pods("shop").Delete(r.Context(), "old", metav1.DeleteOptions{}), "terminating")
		_, err := cluster.CoreV1().Nodes().UpdateStatus(r.Context(), newNode("secret-node", v1.ConditionUnknown), metav1.UpdateOptions{})
		step(err, "unreachable")
		step(cluster.StorageV1().VolumeAttachments().Delete(r.Context(), "pv-secret-node", metav1.DeleteOptions{}), "being detached")
		conflicts := func(cause string) float64 { return r.Metric("ccmkit_volume_conflicts", cause) }
		if conflicts("Detaching") != 1 || conflicts("PodRunning") != 0 {
			r.Error("the gauge does not follow the cause")
		}

		r.Check(cluster.CoreV1().Pods("shop").Delete(r.Context(), "new", metav1.DeleteOptions{}))
		r.Pass(2 * time.Hour)
		if events := r.wantTold(cluster, told...); events[3].Count != 1 || conflicts("Detaching") != 0 {
			r.Error("the wait has outlived its Pod")
		}
	})
}

func TestAnEventIsRenewedAndNotRepeated(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		s := blocked()
		s.Pods = append(s.Pods, newPod("shop", "other", "secret-node", v1.PodRunning))
		cluster := fake.NewCluster(objectsOf(s)...)
		r.explainIn(cluster)
		for i := range 100 {
			s.Pods[0].Labels = map[string]string{"churn": fmt.Sprint(i)}
			_, err := cluster.CoreV1().Pods("shop").Update(r.Context(), s.Pods[0], metav1.UpdateOptions{})
			r.Check(err)
			r.Pass(time.Minute)
		}
		if got := r.wantTold(cluster, "Pods old, other")[0].Count; got != 4 {
			r.Errorf("it was sent %d times in 100 minutes, want 4", got)
		}

		r.Check(cluster.CoreV1().Pods("shop").Delete(r.Context(), "other", metav1.DeleteOptions{}))
		r.Pass(time.Minute)
		r.wantTold(cluster, "Pods old, other")
		cluster.Add(newPod("shop", "third", "secret-node", v1.PodRunning))
		r.Pass(time.Minute)
		r.wantTold(cluster, "Pods old, other", "Pods old, third")
	})
}

func TestAQuickHandoverHasNoEvent(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		cluster := fake.NewCluster(objectsOf(blocked())...)
		r.explainIn(cluster)
		r.Pass(4 * time.Second)
		r.Check(cluster.StorageV1().VolumeAttachments().Delete(r.Context(), "pv-secret-node", metav1.DeleteOptions{}))
		r.Pass(time.Hour)
		r.wantTold(cluster)
	})
}

func TestOnlyTheLogNamesOtherNamespaces(t *testing.T) {
	withEngine(t, func(r *diskRig) {
		s := blocked()
		s.Pods[1] = newPod("secret", "secret-pod", "secret-node", v1.PodRunning)
		client := clientfake.NewSimpleClientset(objectsOf(s)...)
		r.explainIn(client)
		r.Pass(time.Minute)
		r.wantTold(client, `Volume "pv" is exclusively attached to another Node, where it is used by 1 Pod in another namespace. That`)
		wantPhrases(r.TB, r.Log.String(), "secret-pod", `holder="secret-node"`)
	})
}

func TestNewMultiAttachControllerExplainsBadInput(t *testing.T) {
	cluster := fake.NewCluster()
	nodes := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes()
	for want, opts := range map[string]volumes.MultiAttachOptions{
		"Delay is -1s":           {Delay: -time.Second},
		"shorter than the Delay": {RenewPeriod: time.Second},
	} {
		_, err := volumes.NewMultiAttachController(cluster, nodes, opts)
		wantPhrases(t, fmt.Sprint(err), want)
	}
}
