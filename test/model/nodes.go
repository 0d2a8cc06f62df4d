package model

import (
	"cmp"
	"fmt"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"
)

const clusterCIDR = "10.0.0.0/8"

// Spec describes a Node. The zero value is one that is a day old, Ready and
// initialized, and has a running machine, a Pod CIDR and no route.
type Spec struct {
	// Machine is its machine, unless it has NoMachine.
	Machine   Machine
	NoMachine bool
	// CIDR is its Pod CIDR, unless it has NoCIDR. Empty means an unused one.
	CIDR   string
	NoCIDR bool
	// Routed gives it its route, and calls it routable.
	Routed bool
	// Uninitialized gives it the taint, in place of a provider ID and addresses.
	Uninitialized bool
	// NotReady makes its Ready condition Unknown.
	NotReady bool
	// Young makes it new.
	Young bool
	// ProviderID, unless empty, replaces its machine's.
	ProviderID string
}

// Node is a Node of the model. It has no Lease.
type Node struct {
	Name, CIDR string

	address string
	added   time.Time
	reached [milestones]time.Time
	// misled means that it was called routable while it had no route.
	misled bool
}

// Add adds a Node to the cluster, and its machine to the cloud.
func (w *World) Add(spec Spec) *Node {
	w.mu.Lock()
	w.serial++
	i := w.serial
	n := &Node{
		Name:    fmt.Sprint("node-", i),
		address: netip.AddrFrom4([4]byte{172, 16 + byte(i>>16), byte(i >> 8), byte(i)}).String(),
		added:   time.Now(),
	}
	if !spec.NoCIDR {
		n.CIDR = cmp.Or(spec.CIDR, fmt.Sprintf("10.%d.%d.%d/26", byte(i>>10), byte(i>>2), byte(i<<6)))
	}
	w.nodes[n.Name] = n
	w.mu.Unlock()

	if !spec.NoMachine {
		w.Cloud.Launch(n, spec.Machine)
	}
	if spec.Routed {
		w.Cloud.SetRoute(n.CIDR, n.Name)
	}
	w.cluster.Add(n.object(spec))
	return n
}

// AddMany adds Nodes that are alike.
func (w *World) AddMany(count int, spec Spec) []*Node {
	added := make([]*Node, count)
	for i := range added {
		added[i] = w.Add(spec)
	}
	return added
}

// Delete deletes a Node, and terminates its machine.
func (w *World) Delete(n *Node) {
	w.Cloud.Terminate(n)
	w.must(w.cluster.CoreV1().Nodes().Delete(w.ctx, n.Name, metav1.DeleteOptions{}))
}

// PostReady writes a Node's Ready condition, with a new heartbeat.
func (w *World) PostReady(n *Node, status v1.ConditionStatus) {
	client := w.cluster.CoreV1().Nodes()
	node, err := client.Get(w.ctx, n.Name, metav1.GetOptions{})
	if err == nil {
		for i := range node.Status.Conditions {
			if c := &node.Status.Conditions[i]; c.Type == v1.NodeReady {
				c.Status, c.LastHeartbeatTime = status, metav1.Now()
			}
		}
		node.ResourceVersion = ""
		_, err = client.UpdateStatus(w.ctx, node, metav1.UpdateOptions{})
	}
	w.must(err)
}

func (n *Node) object(spec Spec) *v1.Node {
	created := metav1.Now()
	if !spec.Young {
		created.Time = created.Add(-24 * time.Hour)
	}
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{
		Name:              n.Name,
		CreationTimestamp: created,
		Labels:            map[string]string{v1.LabelHostname: n.Name},
	}}
	if n.CIDR != "" {
		node.Spec.PodCIDR, node.Spec.PodCIDRs = n.CIDR, []string{n.CIDR}
	}
	if spec.Uninitialized {
		node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}}
	} else {
		node.Spec.ProviderID, node.Status.Addresses = cmp.Or(spec.ProviderID, providerID(n.Name)), addresses(n.Name, n.address)
	}
	ready := v1.NodeCondition{
		Type:               v1.NodeReady,
		Status:             v1.ConditionTrue,
		LastHeartbeatTime:  metav1.Now(),
		LastTransitionTime: created,
	}
	if spec.NotReady {
		ready.Status = v1.ConditionUnknown
	}
	node.Status.Conditions = []v1.NodeCondition{ready}
	if spec.Routed {
		node.Status.Conditions = append(node.Status.Conditions,
			v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"})
	}
	return node
}
