package inspectcmd

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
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

func TestAMachineThatTheControllerStoppedIsListed(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a", "b")
		s.lose("b", fake.Running)
		s.edit("b", func(node *v1.Node) { node.Status.VolumesAttached = []v1.AttachedVolume{{Name: "data"}} })
		s.runControllers(cloudnode.LifecycleOptions{Fence: true, StopSilentAfter: time.Minute})
		s.runControllers(cloudnode.LifecycleOptions{Fence: true}) // A start lists the routes, and finds the blackhole.

		at := s.json(exitAgree, "--fence-dead-nodes").Nodes[1].StoppedAt
		all, _ := s.run(exitAgree, "--fence-dead-nodes")
		one, _ := s.run(exitAgree, "--fence-dead-nodes", "b")
		wantParts(s, strings.Join(strings.Fields(all+one), " "), "Stopped: by the controller at "+at,
			"Machines that the controller stopped: NODE AT INSTANCE WHY b "+at+" Stopped The Node has been silent", "start it in the cloud")
	})
}
