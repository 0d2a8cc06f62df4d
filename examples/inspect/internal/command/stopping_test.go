package command

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

func TestAStopIsPredictedUnlessItWouldWipeTheMachine(t *testing.T) {
	inScene(t, func(s *scene) {
		flags := []string{"--fence-dead-nodes", "--stop-silent-nodes-after=60s"}
		s.join("a", "b")
		s.kubelets["b"].Pause()
		s.lose("b", fake.Running)
		s.edit("b", func(node *v1.Node) {
			node.Status.VolumesAttached = []v1.AttachedVolume{{Name: "data"}}
			nodes.Condition(node, v1.NodeReady).LastTransitionTime = metav1.Now()
		})
		pass(2 * time.Minute)
		s.wantActions(s.json(exitDiffer, flags...), "b Stop")
		s.cloud.SetStop("b", fake.StopWipes, 0)
		s.wantActions(s.json(exitDiffer, flags...), "b HoldStop")
		if calls := s.cloud.CallCount(fake.StopInstance); calls > 0 {
			s.Errorf("inspect made %d calls to stop the machine", calls)
		}
	})
}
