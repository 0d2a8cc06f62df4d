package failover_test

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/test/process"
)

// runStatefulSets gives each workload a StatefulSet of one Pod, which kube-scheduler may
// put on either of its Nodes. The one that it picks becomes the holder.
func (c *cluster) runStatefulSets(t testing.TB) {
	t.Helper()
	c.StartScheduler(t)
	for _, w := range c.workloads {
		_, err := c.Client.AppsV1().StatefulSets(namespace).Create(t.Context(), w.statefulSet(), metav1.CreateOptions{})
		check(t, err)
	}
	for _, w := range c.workloads {
		name := w.name + "-0"
		process.Eventually(t, name+" is scheduled", func() error {
			pod, err := c.Client.CoreV1().Pods(namespace).Get(t.Context(), name, metav1.GetOptions{})
			switch {
			case err != nil:
				return err
			case pod.Spec.NodeName == "":
				return errors.New(pod.Status.String())
			case pod.Spec.NodeName == w.heir.NodeName:
				w.holder, w.heir = w.heir, w.holder
			}
			return nil
		})
		w.runPod(t, w.holder, name)
	}
}

func (w *workload) statefulSet() *appsv1.StatefulSet {
	labels, spec := map[string]string{"app": w.name}, w.podSpec()
	spec.Affinity = &v1.Affinity{NodeAffinity: &v1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &v1.NodeSelector{
		NodeSelectorTerms: []v1.NodeSelectorTerm{{MatchExpressions: []v1.NodeSelectorRequirement{{
			Key: v1.LabelHostname, Operator: v1.NodeSelectorOpIn, Values: []string{w.holder.NodeName, w.heir.NodeName},
		}}}},
	}}}
	return &appsv1.StatefulSet{ObjectMeta: metav1.ObjectMeta{Name: w.name}, Spec: appsv1.StatefulSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
}
