package loadbalancers_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func tainted(key string) func(*v1.Node) {
	return func(n *v1.Node) { n.Spec.Taints = []v1.Taint{{Key: key, Effect: v1.TaintEffectNoSchedule}} }
}

func untainted(n *v1.Node) { n.Spec.Taints = nil }

func labelled(key, value string) func(*v1.Node) { return func(n *v1.Node) { n.Labels[key] = value } }

func TestWhichChangesToANodeReachTheBalancer(t *testing.T) {
	for name, tc := range map[string]struct {
		edit     func(*v1.Node)
		updates  int
		backends string
	}{
		"address":         {func(n *v1.Node) { n.Status.Addresses[0].Address = "10.9.9.9" }, 1, "a b"},
		"provider ID":     {func(n *v1.Node) { n.Spec.ProviderID = "fake://other" }, 1, "a b"},
		"a chosen label":  {labelled("pool", "y"), 1, "a b"},
		"another label":   {labelled("team", "y"), 0, "a b"},
		"excluded":        {labelled(v1.LabelNodeExcludeBalancers, ""), 1, "b"},
		"excluded: false": {labelled(v1.LabelNodeExcludeBalancers, "False"), 0, "a b"},
		"cordoned":        {func(n *v1.Node) { n.Spec.Unschedulable = true }, 0, "a b"},
		"not Ready":       {func(n *v1.Node) { n.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: "False"}} }, 0, "a b"},
		"being drained":   {tainted(autoscalerTaint), 0, "a b"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.opts.NodeLabels = []string{"pool"}
				w.serve("web")
				w.EditNode("a", tc.edit)
				w.Pass(2 * time.Second)
				w.WantCalls(tc.updates, update)
				w.Pass(time.Hour)
				w.WantCalls(tc.updates, update, ensure)
				w.wantBackends("web", tc.backends)
			})
		})
	}
}

func TestNodesAreReadJustBeforeEachUpdate(t *testing.T) {
	play(t, func(w *world) {
		names := rig.Names("web", 10)
		w.serve(names...)
		for i, node := range rig.Names("node", 40) {
			w.join(node)
			w.Pass(time.Second)
			for _, name := range names {
				w.AtMost(name+"'s missing Nodes", i+3-len(w.balancer(name).Backends), 12)
			}
		}
		w.Pass(12 * time.Second)
		w.Want("backends", len(w.balancer("web0").Backends), 42)
		w.AtMost("updates", w.Cloud.CallCount(update), 51)
	})
}

func TestLabelsThatFlapArePaced(t *testing.T) {
	play(t, func(w *world) {
		w.opts.NodeLabels = []string{"pool"}
		w.serve("web")
		for i := range 120 {
			w.EditNode("a", labelled("pool", fmt.Sprint(i)))
			w.Pass(500 * time.Millisecond)
		}
		w.WantCalls(12, update)
	})
}

func TestANodeThatReturnsUnderItsNameIsUpdated(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.DeleteNode("a")
		w.join("a")
		w.Pass(time.Minute)
		w.WantCalls(1, update)
	})
}

func TestAnUninitializedNodeIsPassedOnTwice(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.join("c", tainted(api.TaintExternalCloudProvider))
		w.Pass(2 * time.Second)
		w.wantBackends("web", "a b c")
		w.EditNode("c", untainted)
		w.Pass(2 * time.Second)
		w.WantCalls(2, update)
	})
}

func TestTheAutoscalersTaint(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.EditNode("a", tainted(autoscalerTaint))
		w.Pass(time.Minute)
		w.EditNode("a", untainted)
		w.Pass(time.Minute)
		w.EditNode("a", tainted(autoscalerTaint))
		w.Pass(time.Hour)
		w.WantCalls(0, update)

		w.join("c")
		w.Pass(2 * time.Second)
		w.wantBackends("web", "b c")
		w.EditNode("a", untainted)
		w.Pass(2 * time.Second)
		w.wantBackends("web", "a b c")
	})
}

func TestNoNodeIsLeft(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.DeleteNode("a")
		w.EditNode("b", labelled(v1.LabelNodeExcludeBalancers, "true"))
		w.Pass(2 * time.Second)
		w.wantBackends("web", "")
		w.wantCondition("web", "NoBackends", v1.LabelNodeExcludeBalancers)
		w.WantEvents(1, "Warning", "UnAvailableLoadBalancer")
		w.join("c")
		w.Pass(2 * time.Second)
		w.wantCondition("web", "Ready", "")
	})
}

func TestAnUpdateSeesTheStatusAlthoughTheCacheLags(t *testing.T) {
	play(t, func(w *world) {
		w.hook(hooked{updated: func(s *v1.Service, _ []*v1.Node) { w.Want("addresses", len(s.Status.LoadBalancer.Ingress), 1) }})
		w.start()
		w.create("web")
		w.Pass(time.Second)
		w.StallWatch("services", time.Minute)
		w.join("c")
		w.Pass(3 * time.Second)
		w.wantBackends("web", "a b c")
		w.Pass(time.Hour)
		w.WantCalls(2, ensure, update)
	})
}

func TestAFailedUpdateIsMendedWhateverGetSays(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{KnowsNobody: true, For: 5 * time.Second}, get, update)
		w.join("c")
		w.Pass(3 * time.Second)
		w.wantCondition("web", "UpdateFailed", "not found")
		w.Pass(2 * time.Second)
		w.wantBackends("web", "a b c")
		w.wantCondition("web", "Ready", "")
		w.WantEvents(1, "Warning", "UpdateLoadBalancerFailed")
		w.WantMetric(1, "service_controller_nodesync_error_total")
	})
}

func TestABalancerFollowsTheNodesWhileItsEnsuresFail(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{Err: errBroken}, ensure)
		w.edit("web", withAnnotation("a typo"))
		w.Pass(time.Hour)
		w.join("c")
		w.Pass(4 * time.Second)
		w.wantBackends("web", "a b c")
		w.wantCondition("web", "EnsureFailed", errBroken.Error())
	})
}
