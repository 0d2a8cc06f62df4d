package volumes_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/ccmkit/ccmkit/fake"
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

func (w *world) explainIn(ctx context.Context, client kubernetes.Interface) *prometheus.Registry {
	factory, registry := informers.NewSharedInformerFactory(client, 0), prometheus.NewRegistry()
	c, err := volumes.NewMultiAttachController(client, factory.Core().V1().Nodes(), volumes.MultiAttachOptions{Registerer: registry})
	w.ok(err)
	w.run(ctx, c.Run)
	pass(time.Millisecond) // The Node informer may start after Run.
	factory.Start(ctx.Done())
	w.Cleanup(factory.Shutdown)
	return registry
}

// wantTold wants one Warning on shop/new for each phrase, in order.
func (w *world) wantTold(client kubernetes.Interface, phrases ...string) []v1.Event {
	w.Helper()
	events := w.events(client, reasonBlocked)
	if len(events) != len(phrases) {
		w.Fatalf("got %d Events, want %d: %v", len(events), len(phrases), events)
	}
	for i, e := range events {
		if about := e.InvolvedObject; e.Type != v1.EventTypeWarning || about.Kind != "Pod" || about.Namespace != "shop" || about.Name != "new" {
			w.Errorf("got the Event %v", e)
		}
		wantPhrases(w.T, e.Message, phrases[i])
	}
	return events
}

func TestAPodIsToldOfEachChangeOfCause(t *testing.T) {
	inWorld(t, func(w *world) {
		s := blocked()
		s.Pods[1].Finalizers, s.Attachments[0].Finalizers = []string{"test/hold"}, []string{"test/hold"}
		waiting := s.Pods[0]
		s.Pods = s.Pods[1:]
		cluster := fake.NewCluster(objectsOf(s)...)
		registry := w.explainIn(w.Context(), cluster)
		pass(time.Minute)

		var told []string
		step := func(err error, says string) {
			w.Helper()
			w.ok(err)
			pass(5 * time.Second)
			told = append(told, says)
			w.wantTold(cluster, told...)
		}
		cluster.Add(waiting)
		step(nil, "Pod old. That Pod is still running")
		step(cluster.CoreV1().Pods("shop").Delete(w.Context(), "old", metav1.DeleteOptions{}), "terminating")
		_, err := cluster.CoreV1().Nodes().UpdateStatus(w.Context(), newNode("secret-node", v1.ConditionUnknown), metav1.UpdateOptions{})
		step(err, "unreachable")
		step(cluster.StorageV1().VolumeAttachments().Delete(w.Context(), "pv-secret-node", metav1.DeleteOptions{}), "being detached")
		conflicts := func(cause string) float64 { return metric(w.T, registry, "ccmkit_volume_conflicts", cause) }
		if conflicts("Detaching") != 1 || conflicts("PodRunning") != 0 {
			w.Error("the gauge does not follow the cause")
		}

		w.ok(cluster.CoreV1().Pods("shop").Delete(w.Context(), "new", metav1.DeleteOptions{}))
		pass(2 * time.Hour)
		if events := w.wantTold(cluster, told...); events[3].Count != 1 || conflicts("Detaching") != 0 {
			w.Error("the wait has outlived its Pod")
		}
	})
}

func TestAnEventIsRenewedAndNotRepeated(t *testing.T) {
	inWorld(t, func(w *world) {
		s := blocked()
		s.Pods = append(s.Pods, newPod("shop", "other", "secret-node", v1.PodRunning))
		cluster := fake.NewCluster(objectsOf(s)...)
		w.explainIn(w.Context(), cluster)
		for i := range 100 {
			s.Pods[0].Labels = map[string]string{"churn": fmt.Sprint(i)}
			_, err := cluster.CoreV1().Pods("shop").Update(w.Context(), s.Pods[0], metav1.UpdateOptions{})
			w.ok(err)
			pass(time.Minute)
		}
		if got := w.wantTold(cluster, "Pods old, other")[0].Count; got != 4 {
			w.Errorf("it was sent %d times in 100 minutes, want 4", got)
		}

		w.ok(cluster.CoreV1().Pods("shop").Delete(w.Context(), "other", metav1.DeleteOptions{}))
		pass(time.Minute)
		w.wantTold(cluster, "Pods old, other")
		cluster.Add(newPod("shop", "third", "secret-node", v1.PodRunning))
		pass(time.Minute)
		w.wantTold(cluster, "Pods old, other", "Pods old, third")
	})
}

func TestAQuickHandoverHasNoEvent(t *testing.T) {
	inWorld(t, func(w *world) {
		cluster := fake.NewCluster(objectsOf(blocked())...)
		w.explainIn(w.Context(), cluster)
		pass(4 * time.Second)
		w.ok(cluster.StorageV1().VolumeAttachments().Delete(w.Context(), "pv-secret-node", metav1.DeleteOptions{}))
		pass(time.Hour)
		w.wantTold(cluster)
	})
}

func TestOnlyTheLogNamesOtherNamespaces(t *testing.T) {
	inWorld(t, func(w *world) {
		s := blocked()
		s.Pods[1] = newPod("secret", "secret-pod", "secret-node", v1.PodRunning)
		client := clientfake.NewSimpleClientset(objectsOf(s)...)
		logger := ktesting.NewLogger(ktesting.NopTL{}, ktesting.NewConfig(ktesting.BufferLogs(true), ktesting.Verbosity(0)))
		w.explainIn(klog.NewContext(w.Context(), logger), client)
		pass(time.Minute)
		w.wantTold(client, `Volume "pv" is exclusively attached to another Node, where it is used by 1 Pod in another namespace. That`)
		wantPhrases(w.T, logger.GetSink().(ktesting.Underlier).GetBuffer().String(), "secret-pod", `holder="secret-node"`)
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
