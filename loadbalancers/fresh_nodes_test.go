package loadbalancers_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
)

func TestNoUpdateIsSentForAServiceThatHasGoneUnseen(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.StallWatch("services", time.Minute)
		w.Cloud.RemoveLoadBalancer(w.service("web")) // As a successor would.
		w.edit("web", withoutFinalizers)
		w.delete("web")
		w.join("c")
		w.Pass(time.Hour)
		w.WantCalls(0, update, ensure)
	})
}

func TestAProcessThatWasFrozenSendsNoOldBackends(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.join("c")
		w.Pass(500 * time.Millisecond) // Its round of updates has yet to start.
		w.Freeze()
		w.Pass(time.Minute)
		w.join("d")
		w.Wake(time.Minute)
		w.Pass(10 * time.Second)
		w.wantBackends("web", "a b c d")
		w.Pass(time.Hour)
		w.WantCalls(1, update, ensure)
	})
}

func TestAnEnsureDoesNotRestOnAStalledWatchOfNodes(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.StallWatch("nodes", time.Hour)
		w.Pass(time.Minute)
		w.join("c")
		w.edit("web", withPort(443))
		w.Pass(3 * time.Second)
		w.wantBackends("web", "a b c")
	})
}

func TestNodesThatJoinAroundAListAllBecomeBackends(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.List}, Latency: time.Second, Resource: "nodes"})
		w.Pass(time.Minute)
		for _, name := range []string{"c", "d", "e", "f", "g"} {
			w.join(name)
			w.Pass(400 * time.Millisecond)
		}
		w.Pass(10 * time.Second)
		w.wantBackends("web", "a b c d e f g")
	})
}

func TestARecentHeartbeatSparesTheListOfNodes(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.List}, Err: errBroken, Resource: "nodes"})
		w.Pass(time.Minute)
		w.join("c", func(node *v1.Node) {
			node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, LastHeartbeatTime: metav1.Now()}}
		})
		w.Pass(3 * time.Second)
		w.wantBackends("web", "a b c")
	})
}

func TestAnUpdateWaitsForTheAPIServer(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Err: errBroken, For: time.Minute})
		w.join("c")
		w.Pass(70 * time.Second)
		w.wantBackends("web", "a b c")
		w.AtMost("requests", w.Client.RequestCount(), 30)
	})
}

func TestABalancerWhoseRecheckFailsGetsTheNodesThatJoinedBeforeTheStart(t *testing.T) {
	play(t, func(w *world) {
		w.inherit("web")
		w.join("c")
		w.inject(fake.Fault{Err: errBroken}, ensure)
		w.start()
		w.Pass(time.Hour)
		w.wantBackends("web", "a b c")
		w.WantCalls(1, update)
	})
}

func TestABalancerThatWasWronglyMissedFollowsTheNextNodeAtOnce(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{KnowsNobody: true, For: 17 * time.Minute}, get)
		w.Pass(18 * time.Minute)
		w.join("c")
		w.Pass(3 * time.Second)
		w.wantBackends("web", "a b c")
	})
}
