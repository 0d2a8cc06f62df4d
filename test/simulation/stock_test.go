package simulation

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// markSilentNodes plays kube-controller-manager's node lifecycle controller. It takes
// the place of node health where stock's RBAC denies the manager Leases.
func (w *world) markSilentNodes() {
	if time.Since(w.spells[kubeletsCutOff]) < gracePeriod {
		return
	}
	for _, node := range w.nodes.all() {
		m := w.byUID[node.UID]
		if time.Since(m.beats[len(m.beats)-1].at) < gracePeriod {
			continue
		}
		if !isUnknown(node) {
			w.changeStatus(m, func(node *v1.Node) {
				ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}
				if posted := nodes.Condition(node, v1.NodeReady); posted != nil {
					ready.LastHeartbeatTime = posted.LastHeartbeatTime
				}
				removeCondition(node, v1.NodeReady)
				node.Status.Conditions = append(node.Status.Conditions, ready)
			})
		}
		for _, pod := range filter(w.podsOn(m.name), isPodReady) {
			pod = pod.DeepCopy()
			pod.Status.Conditions[0].Status = v1.ConditionFalse
			w.wrote(w.cluster.CoreV1().Pods(namespace).UpdateStatus(background, pod, metav1.UpdateOptions{}))
		}
	}
}
