package nodelifecycle_test

import (
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func nodeWith(name string, conditions ...v1.NodeCondition) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}, Status: v1.NodeStatus{Conditions: conditions}}
}

func readyNode(name string) *v1.Node {
	return nodeWith(name, v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue})
}

func TestEvaluate(t *testing.T) {
	const none, ask, mark = nodelifecycle.ActionNone, nodelifecycle.ActionAskCloud, nodelifecycle.ActionMarkUnknown
	type status = cloudprovider.InstanceStatus
	var (
		ready     = readyNode("a")
		fresh     = nodeWith("a")
		unknown   = nodeWith("a", v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown})
		cloud     = fake.NewCloud(fake.CloudOptions{})
		withCloud = nodelifecycle.Options{Cloud: cloud}
		stopped   = status{State: cloudprovider.InstanceStopped}
	)
	for name, tc := range map[string]struct {
		node     *v1.Node
		silence  time.Duration
		instance status
		opts     nodelifecycle.Options
		want     nodelifecycle.Action
		early    bool
		recheck  time.Duration
	}{
		"just before the deadline": {node: ready, silence: 50*s - 1, want: none, recheck: 1},
		"at the deadline":          {node: ready, silence: 50 * s, want: mark},
		"a shorter grace period": {
			node: ready, silence: 10 * s, opts: nodelifecycle.Options{GracePeriod: 10 * s}, want: mark,
		},
		"a negative grace period": {
			node: ready, opts: nodelifecycle.Options{GracePeriod: -s}, want: none, recheck: 50 * s,
		},
		"still starting": {node: fresh, silence: 50 * s, want: none, recheck: 10 * s},
		"never started": {
			node: fresh, silence: 5 * s, opts: nodelifecycle.Options{StartupGracePeriod: 5 * s}, want: mark,
		},
		"Unknown and heard": {
			node: unknown, silence: 30 * s, opts: withCloud, instance: stopped, want: none, recheck: 20 * s,
		},
		"Unknown throughout": {
			node: unknown, silence: time.Hour, opts: nodelifecycle.Options{
				Conditions: []v1.NodeConditionType{v1.NodeReady},
			}, want: none,
		},
		"too soon to ask": {
			node: ready, silence: 15 * s, opts: withCloud, instance: stopped, want: none, recheck: 5 * s,
		},
		"time to ask": {node: ready, silence: 20 * s, opts: withCloud, want: ask, recheck: 30 * s},
		"asking would be too late": {
			node: ready, opts: nodelifecycle.Options{Cloud: cloud, GracePeriod: 10 * s}, want: none, recheck: 10 * s,
		},
		"an empty selector": {
			node: ready, silence: 20 * s, opts: nodelifecycle.Options{
				Cloud: cloud, ExcludeNodes: labels.Everything(),
			}, want: ask, recheck: 30 * s,
		},
		"stopped": {node: ready, silence: 20 * s, opts: withCloud, instance: stopped, want: mark, early: true},
		"foreign": {
			node: ready, silence: 20 * s, opts: withCloud, instance: status{State: cloudprovider.InstanceForeign},
			want: ask, recheck: 30 * s,
		},
		"terminated, or foreign": {node: ready, silence: 20 * s, opts: withCloud, want: ask, recheck: 30 * s,
			instance: status{State: cloudprovider.InstanceGone, Terminated: true, MayBeForeign: true}},
	} {
		seen := nodelifecycle.Observation{Silence: tc.silence, Instance: tc.instance}
		got := nodelifecycle.Evaluate(tc.node, seen, tc.opts)
		if got.Action != tc.want || got.Early != tc.early || got.RecheckAfter != tc.recheck || got.Message == "" ||
			(len(got.Conditions) > 0) != (tc.want == mark) {
			t.Errorf("%s: got %+v, want %v (early: %v) and a recheck after %v",
				name, got, tc.want, tc.early, tc.recheck)
		}
	}
}

func TestEvaluateWritesWhatUpstreamWrites(t *testing.T) {
	created, posted, now := metav1.Unix(100, 0), metav1.Unix(200, 0), metav1.Unix(300, 0)
	node := nodeWith("a",
		v1.NodeCondition{
			Type: v1.NodeReady, Status: v1.ConditionFalse, LastHeartbeatTime: posted, LastTransitionTime: created,
		},
		v1.NodeCondition{Type: v1.NodeDiskPressure, Status: v1.ConditionUnknown, Reason: "AnotherWriter"},
		v1.NodeCondition{Type: v1.NodeMemoryPressure, Status: v1.ConditionFalse})
	node.CreationTimestamp = created
	before := node.DeepCopy()

	got := nodelifecycle.Evaluate(node, nodelifecycle.Observation{Now: now.Time, Silence: time.Hour},
		nodelifecycle.Options{Conditions: []v1.NodeConditionType{"OutOfDisk", v1.NodeDiskPressure, "OutOfDisk"}})
	want := []v1.NodeCondition{
		{
			Type: v1.NodeReady, Status: v1.ConditionUnknown, Reason: "NodeStatusUnknown",
			Message: "Kubelet stopped posting node status.", LastHeartbeatTime: posted, LastTransitionTime: now,
		},
		{
			Type: "OutOfDisk", Status: v1.ConditionUnknown, Reason: "NodeStatusNeverUpdated",
			Message: "Kubelet never posted node status.", LastHeartbeatTime: created, LastTransitionTime: now,
		},
	}
	if diff := cmp.Diff(want, got.Conditions) + cmp.Diff(before, node); diff != "" {
		t.Error(diff)
	}
}
