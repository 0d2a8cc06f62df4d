// Package nodes reads Nodes, and writes them with patches that cannot undo
// another writer's change or land on a namesake.
package nodes

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
)

// Condition returns the Node's condition of a type, or nil. The result points
// into the Node.
func Condition(node *v1.Node, t v1.NodeConditionType) *v1.NodeCondition {
	for i := range node.Status.Conditions {
		if node.Status.Conditions[i].Type == t {
			return &node.Status.Conditions[i]
		}
	}
	return nil
}

// Readiness returns the status of the Node's Ready condition, or "" if the Node
// never posted one.
func Readiness(node *v1.Node) v1.ConditionStatus {
	if c := Condition(node, v1.NodeReady); c != nil {
		return c.Status
	}
	return ""
}

// IsUnknown reports whether a controller has marked the Node Unknown.
func IsUnknown(node *v1.Node) bool { return Readiness(node) == v1.ConditionUnknown }

// PostedStatus reports whether the kubelet wrote the Ready condition between two
// versions of a Node. Only controllers write Unknown.
func PostedStatus(before, after *v1.Node) bool {
	none := &v1.NodeCondition{}
	was, is := cmp.Or(Condition(before, v1.NodeReady), none), cmp.Or(Condition(after, v1.NodeReady), none)
	changed := is.Status != was.Status || !is.LastHeartbeatTime.Equal(&was.LastHeartbeatTime)
	return changed && is.Status != v1.ConditionUnknown
}

// Taint returns the Node's first taint with a key, or nil. The result points
// into the Node.
func Taint(node *v1.Node, key string) *v1.Taint {
	for i := range node.Spec.Taints {
		if node.Spec.Taints[i].Key == key {
			return &node.Spec.Taints[i]
		}
	}
	return nil
}

// Excluded reports whether an ExcludeNodes option selects the Node. Unlike in the
// Kubernetes API, an empty selector selects none.
func Excluded(selector labels.Selector, node *v1.Node) bool {
	// Guard: all controllers leave an excluded Node alone.
	if selector != nil && !selector.Empty() {
		return selector.Matches(labels.Set(node.Labels))
	}
	return false
}
