package cloudnode_test

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/rig"
)

// Whatever the annotation holds, a taint is ours only if that is its time.
func FuzzFencedAt(f *testing.F) {
	for _, seed := range []string{
		"2026-01-02T03:04:05Z", "2026-01-02T04:04:05+01:00", "2026-01-02T03:04:05.5Z", "2026-01-02T03:04:06Z", "",
		"soon",
	} {
		f.Add(seed)
	}
	added := metav1.Date(2026, time.January, 2, 3, 4, 5, 0, time.UTC)
	f.Fuzz(func(t *testing.T, annotation string) {
		node := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{cloudnode.FencedAtAnnotation: annotation}},
			Spec: v1.NodeSpec{
				Taints: []v1.Taint{
					{
						Key: v1.TaintNodeOutOfService, Value: "nodeshutdown", Effect: v1.TaintEffectNoExecute,
						TimeAdded: &added,
					},
				},
			},
			Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
		}
		want := cloudnode.ReasonTakenOver
		if at, err := time.Parse(time.RFC3339, annotation); err == nil && at.Equal(added.Time) {
			want = cloudnode.ReasonReady
		}
		got := rig.Must(cloudnode.PlanLifecycle("fake", []cloudnode.Observation{{Node: node}},
			cloudnode.LifecycleOptions{}, added.Add(time.Hour)))[0]
		if got.Action != cloudnode.ActionUnfence || got.Reason != want {
			t.Errorf("for %q got %+v, want Unfence for the reason %s", annotation, got, want)
		}
	})
}

// Whatever the kubelet asks for, a Node gets an IP address, and only its machine's.
func FuzzProvidedNodeIP(f *testing.F) {
	for _, seed := range []string{
		"10.0.0.1", "10.0.0.2,fd00::1", "FD00:0::1", "010.0.0.1", "10.0.0.9", "0.0.0.0", ",", "",
	} {
		f.Add(seed)
	}
	machine := cloudprovider.InstanceMetadata{ProviderID: "fake:///a", Addresses: []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: "10.0.0.1"}, {Type: v1.NodeInternalIP, Address: "10.0.0.2"},
		{Type: v1.NodeInternalIP, Address: "fd00::1"}, {Type: v1.NodeHostName, Address: "a"},
	}}
	f.Fuzz(func(t *testing.T, annotation string) {
		node, err := cloudnode.PlanInitialization(&v1.Node{
			ObjectMeta: metav1.ObjectMeta{
				Annotations: map[string]string{cloudproviderapi.AnnotationAlphaProvidedIPAddr: annotation},
			},
			Spec: v1.NodeSpec{
				Taints: []v1.Taint{
					{Key: cloudproviderapi.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule},
				},
			},
		}, machine)
		if err != nil {
			return
		}
		hasIP := false
		for _, address := range node.Status.Addresses {
			if !slices.Contains(machine.Addresses, address) {
				t.Errorf("for %q the Node has %v, which its machine lacks", annotation, address)
			}
			_, err := netip.ParseAddr(address.Address)
			hasIP = hasIP || err == nil
		}
		if !hasIP {
			t.Errorf("for %q the Node has only %v", annotation, node.Status.Addresses)
		}
	})
}
