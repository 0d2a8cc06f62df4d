package nodelifecycle

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// eviction says what becomes of a Node's NoExecute taints while it is not Ready.
type eviction int

const (
	// evictionUnchanged keeps an eviction that has begun, and begins none.
	evictionUnchanged eviction = iota
	evictionBegins
	evictionCalledOff
)

// taintRule is one taint that the controller keeps, and whether a Node should have it.
type taintRule struct {
	key    string
	effect v1.TaintEffect
	wanted bool
}

func (r taintRule) matches(t v1.Taint) bool { return t.Key == r.key && t.Effect == r.effect }

func taintRules(node *v1.Node, e eviction) []taintRule {
	is := func(t v1.NodeConditionType, status v1.ConditionStatus) bool {
		c := nodes.Condition(node, t)
		return c != nil && c.Status == status
	}
	notReady, unreachable := is(v1.NodeReady, v1.ConditionFalse), is(v1.NodeReady, v1.ConditionUnknown)
	rules := []taintRule{
		{v1.TaintNodeNotReady, v1.TaintEffectNoSchedule, notReady},
		{v1.TaintNodeUnreachable, v1.TaintEffectNoSchedule, unreachable},
		{v1.TaintNodeMemoryPressure, v1.TaintEffectNoSchedule, is(v1.NodeMemoryPressure, v1.ConditionTrue)},
		{v1.TaintNodeDiskPressure, v1.TaintEffectNoSchedule, is(v1.NodeDiskPressure, v1.ConditionTrue)},
		{v1.TaintNodePIDPressure, v1.TaintEffectNoSchedule, is(v1.NodePIDPressure, v1.ConditionTrue)},
		{v1.TaintNodeNetworkUnavailable, v1.TaintEffectNoSchedule, is(v1.NodeNetworkUnavailable, v1.ConditionTrue)},
		{v1.TaintNodeUnschedulable, v1.TaintEffectNoSchedule, node.Spec.Unschedulable},
	}
	if nodes.Readiness(node) == "" && e != evictionCalledOff {
		// A Node that has said nothing keeps what it registered with.
		return rules
	}
	evict := e == evictionBegins || e == evictionUnchanged && beingEvicted(node)
	return append(rules,
		taintRule{v1.TaintNodeNotReady, v1.TaintEffectNoExecute, evict && notReady},
		taintRule{v1.TaintNodeUnreachable, v1.TaintEffectNoExecute, evict && unreachable})
}

// wantedTaints names the NoSchedule taints that a Node's conditions call for.
func wantedTaints(node *v1.Node) string {
	rules := taintRules(node, evictionCalledOff)
	return fmt.Sprint(slices.DeleteFunc(rules, func(r taintRule) bool { return !r.wanted }))
}

func beingEvicted(node *v1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool {
		return t.Effect == v1.TaintEffectNoExecute &&
			(t.Key == v1.TaintNodeNotReady || t.Key == v1.TaintNodeUnreachable)
	})
}

func awaitsEviction(node *v1.Node) bool {
	return (nodes.IsUnknown(node) || nodes.Readiness(node) == v1.ConditionFalse) && !beingEvicted(node)
}

// planTaints returns the Node as it should be, and the changes in words, which
// are empty if there are none. A taint that stays keeps its time, from which
// Pods' tolerations are counted.
func planTaints(node *v1.Node, e eviction, now time.Time) (planned *v1.Node, changes string) {
	taints := slices.Clone(node.Spec.Taints)
	var steps []string
	for _, rule := range taintRules(node, e) {
		taint := v1.Taint{Key: rule.key, Effect: rule.effect}
		switch has := slices.ContainsFunc(taints, rule.matches); {
		case rule.wanted && !has:
			taint.TimeAdded = new(metav1.NewTime(now))
			taints = append(taints, taint)
			steps = append(steps, "add taint "+taint.ToString())
		case !rule.wanted && has:
			taints = slices.DeleteFunc(taints, rule.matches)
			steps = append(steps, "remove taint "+taint.ToString())
		}
	}

	// Kubelets leave the beta labels, which old workloads select on, to this controller.
	labels := node.Labels
	for _, stable := range []string{v1.LabelOSStable, v1.LabelArchStable} {
		if value, ok := labels[stable]; ok && labels["beta."+stable] != value {
			labels = maps.Clone(labels)
			labels["beta."+stable] = value
			steps = append(steps, "set label beta."+stable)
		}
	}
	if len(steps) == 0 {
		return node, ""
	}
	planned = node.DeepCopy()
	planned.Spec.Taints, planned.Labels = taints, labels
	return planned, strings.Join(steps, ", ")
}
