package controlplane_test

import (
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/controlplane"
)

// Every controller's safety rests on how a real API server treats these patches.
func TestGuardedPatches(t *testing.T) {
	client := controlplane.Start(t).Client
	ctx, api := t.Context(), client.CoreV1().Nodes()
	create := func(name string) *v1.Node {
		t.Helper()
		node, err := api.Create(ctx, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err != nil {
			t.Fatal(err)
		}
		return node
	}
	ready := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "KubeletReady", Message: "fine"}
	addresses := []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.2"}, {Type: v1.NodeInternalIP, Address: "10.0.0.1"}}
	writes := func(node *v1.Node, guard nodes.Guard) map[string]error {
		tainted := node.DeepCopy()
		tainted.Spec.Taints = append(tainted.Spec.Taints, v1.Taint{Key: "a", Effect: v1.TaintEffectNoSchedule})
		_, conditionErr := nodes.PatchConditions(ctx, client, node, guard, ready)
		_, addressErr := nodes.PatchAddresses(ctx, client, node, guard, addresses)
		_, specErr := nodes.Patch(ctx, client, node, tainted)
		return map[string]error{"conditions": conditionErr, "addresses": addressErr, "spec": specErr}
	}

	predecessor := create("namesake")
	if err := api.Delete(ctx, predecessor.Name, metav1.DeleteOptions{}); err != nil {
		t.Fatal(err)
	}
	create("namesake")
	for what, err := range writes(predecessor, nodes.SameUID) {
		if !nodes.IsStale(err) {
			t.Errorf("patching the %s of a namesake: got %v, want a stale error", what, err)
		}
	}

	old := create("changed")
	if _, err := nodes.PatchConditions(ctx, client, old, nodes.SameVersion, ready); err != nil {
		t.Fatal(err)
	}
	for what, err := range writes(old, nodes.SameVersion) {
		if !nodes.IsStale(err) {
			t.Errorf("patching the %s of an old version: got %v, want a stale error", what, err)
		}
	}

	if _, err := nodes.PatchAddresses(ctx, client, old, nodes.SameUID, addresses); err != nil {
		t.Fatal(err)
	}
	got, err := nodes.PatchConditions(ctx, client, old, nodes.SameUID, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse})
	if err != nil {
		t.Fatal(err)
	}
	if len(got.Status.Conditions) != 2 || *nodes.Condition(got, v1.NodeReady) != ready || !slices.Equal(got.Status.Addresses, addresses) {
		t.Errorf("one writer undid another: %+v", got.Status)
	}
}
