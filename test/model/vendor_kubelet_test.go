package model_test

import (
	"context"
	"fmt"
	"testing/synctest"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// This file has all that writes to Nodes besides the manager: the kubelets,
// kube-controller-manager and the neighbours.

const (
	agentAnnotation = "vendor.example/agent"
	leaseRenewal    = 10 * time.Second
	gracePeriod     = 50 * time.Second
)

// kubelet is the state of a slot's kubelet, and of the agents beside it.
type kubelet struct {
	heardAt, annotatesAt time.Time
	// booted means that it has registered since its machine started, which it does once.
	booted bool
	// adopted means that its Node was made for an earlier machine.
	adopted bool
	// dismissed means that someone deleted its Node on purpose.
	dismissed  bool
	newPodCIDR bool
	// calicoGoneAt is when Calico was uninstalled, or zero.
	calicoGoneAt time.Time
}

// must allows for a Node that the manager has just deleted.
func (s *site) must(_ any, err error) {
	s.t.Helper()
	if err != nil && !apierrors.IsNotFound(err) {
		s.t.Error(err)
	}
}

func (s *site) newNode(slot *slot) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: slot.name, CreationTimestamp: metav1.Now()}}
	node.Spec.PodCIDR, node.Spec.PodCIDRs = slot.podCIDR, []string{slot.podCIDR}
	node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue, LastHeartbeatTime: metav1.Now()}}
	node.Status.NodeInfo.BootID = fmt.Sprint(time.Now().Unix())
	if slot.server.unmanaged {
		node.Labels = map[string]string{unmanagedLabel: "true"}
		node.Spec.ProviderID, node.Status.Addresses = slot.server.id, slot.server.addresses()
	}
	return node
}

// inherit adds a day-old Node, which may be one from which Calico was uninstalled.
func (s *site) inherit(slot *slot, hadCalico bool) {
	node := s.newNode(slot)
	node.CreationTimestamp.Time = time.Now().Add(-24 * time.Hour)
	node.Annotations = map[string]string{agentAnnotation: "done"}
	node.Spec.ProviderID, node.Status.Addresses = slot.server.id, slot.server.addresses()
	network := v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"}
	if s.shows(calico, hadCalico) {
		network.Status, network.Reason, slot.calicoGoneAt = v1.ConditionTrue, "CalicoIsDown", node.CreationTimestamp.Time
	}
	node.Status.Conditions = append(node.Status.Conditions, network)
	s.world.Cluster().Add(node)
	slot.booted = true
}

// boot registers a Node, or takes over the one that has the name.
func (s *site) boot(slot *slot) {
	client := s.world.Cluster().CoreV1().Nodes()
	slot.booted = true
	if known := s.node(slot.name); known != nil {
		slot.adopted = known.Spec.ProviderID != "" && known.Spec.ProviderID != slot.server.id
		s.shows(terraform, slot.adopted)
		node := known.DeepCopy()
		node.ResourceVersion, node.Status.NodeInfo.BootID = "", fmt.Sprint(time.Now().Unix())
		s.must(client.UpdateStatus(context.Background(), node, metav1.UpdateOptions{}))
		s.post(slot, v1.NodeReady, v1.ConditionTrue, "KubeletReady")
	} else {
		if slot.newPodCIDR {
			slot.podCIDR = s.newPodCIDR()
		}
		slot.adopted = false
		node := s.newNode(slot)
		node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}
		s.must(client.Create(context.Background(), node, metav1.CreateOptions{}))
		if s.shows(azureAgent, true) {
			s.post(slot, v1.NodeNetworkUnavailable, v1.ConditionTrue, "NodeInitialization")
		}
	}
	if s.plot.quirks[calico] && slot.calicoGoneAt.IsZero() {
		s.post(slot, v1.NodeNetworkUnavailable, v1.ConditionFalse, "CalicoIsUp")
	}
}

func (s *site) post(slot *slot, condition v1.NodeConditionType, status v1.ConditionStatus, reason string) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: slot.name}}
	s.must(nodes.PatchConditions(context.Background(), s.world.Cluster(), node, nodes.SameUID,
		v1.NodeCondition{Type: condition, Status: status, Reason: reason, LastHeartbeatTime: metav1.Now()}))
	synctest.Wait()
}

func (s *site) renewLease(slot *slot) {
	client := s.world.Cluster().CoordinationV1().Leases(v1.NamespaceNodeLease)
	lease := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: slot.name, Namespace: v1.NamespaceNodeLease}}
	lease.Spec.RenewTime = new(metav1.NowMicro())
	if slot.heardAt.IsZero() {
		s.must(client.Create(context.Background(), lease, metav1.CreateOptions{}))
	} else {
		s.must(client.Update(context.Background(), lease, metav1.UpdateOptions{}))
	}
	slot.heardAt = time.Now()
}

// runKubelet does a second's work on a slot's Node.
func (s *site) runKubelet(slot *slot) {
	runs := slot.server.power == running
	if runs && !slot.booted {
		s.boot(slot)
		s.renewLease(slot)
		synctest.Wait()
	}
	node := s.node(slot.name)
	switch {
	case node == nil:
		return
	case runs && time.Since(slot.heardAt) >= leaseRenewal:
		s.renewLease(slot)
	case !runs && time.Since(slot.heardAt) >= gracePeriod && nodes.Readiness(node) == v1.ConditionTrue:
		s.post(slot, v1.NodeReady, v1.ConditionUnknown, "NodeStatusUnknown")
	}
	agentIsReady := runs && s.plot.quirks[needsAnnotation] && !time.Now().Before(slot.annotatesAt)
	if agentIsReady && !metav1.HasAnnotation(node.ObjectMeta, agentAnnotation) {
		annotated := node.DeepCopy()
		metav1.SetMetaDataAnnotation(&annotated.ObjectMeta, agentAnnotation, "done")
		annotated.ResourceVersion = ""
		s.must(s.world.Cluster().CoreV1().Nodes().Update(context.Background(), annotated, metav1.UpdateOptions{}))
	}
	if s.shows(cilium, runs && !isRoutable(node)) {
		s.post(slot, v1.NodeNetworkUnavailable, v1.ConditionFalse, "CiliumIsUp")
	}
	if !runs && slot.booted {
		if slot.booted = false; s.shows(calico, slot.calicoGoneAt.IsZero()) {
			s.post(slot, v1.NodeNetworkUnavailable, v1.ConditionTrue, "CalicoIsDown")
		}
	}
}

func isRoutable(node *v1.Node) bool {
	network := nodes.Condition(node, v1.NodeNetworkUnavailable)
	return network != nil && network.Status == v1.ConditionFalse
}

func (s *site) removeNode(slot *slot) {
	slot.dismissed = true
	s.must(nil, s.world.Cluster().CoreV1().Nodes().Delete(context.Background(), slot.name, metav1.DeleteOptions{}))
}

func (s *site) removeCalico(slot *slot) {
	if slot.calicoGoneAt.IsZero() {
		slot.calicoGoneAt = time.Now()
		s.post(slot, v1.NodeNetworkUnavailable, v1.ConditionTrue, "CalicoIsDown")
	}
}
