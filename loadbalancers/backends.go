package loadbalancers

import (
	"cmp"
	"hash/maphash"
	"slices"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// autoscalerTaint marks a Node that the cluster autoscaler is about to remove.
const autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

// backends are the Nodes that every balancer should have.
type backends struct {
	// labels are the keys of the Node labels that matter.
	labels []string
	seed   maphash.Seed
	// nodes is in order of name.
	nodes   []*v1.Node
	version version
}

// version stands for one set of backends, so that a Service need not remember its Nodes.
type version struct {
	// sum adds up the Nodes' hashes. It is zero for backends that are unknown.
	sum uint64
	// round counts the rounds of updates. Some changes start none, and wait for the next.
	round int
}

// emptySum is the sum of no Nodes.
const emptySum = 1

// nodeChange says how soon a change to a Node must reach the balancers.
type nodeChange int

const (
	// canWait is for changes that balancers ignore, and for a Node that is about to go.
	// To remove that one early would cut the connections that it is draining.
	canWait nodeChange = iota
	// detailsChanged is for addresses and labels, which may flap.
	detailsChanged
	membersChanged
)

func newBackends(labels []string) backends {
	return backends{labels: labels, seed: maphash.MakeSeed(), version: version{sum: emptySum}}
}

// apply takes two versions of a Node, of which either may be nil.
func (b *backends) apply(before, after *v1.Node) nodeChange {
	name := cmp.Or(after, before).Name
	i, present := slices.BinarySearchFunc(b.nodes, name, func(n *v1.Node, name string) int { return cmp.Compare(n.Name, name) })
	if present {
		b.version.sum -= b.hash(b.nodes[i])
	}
	switch wanted := after != nil && isBackend(after); {
	case wanted && present:
		b.nodes[i] = after
		b.version.sum += b.hash(after)
	case wanted:
		b.nodes = slices.Insert(b.nodes, i, after)
		b.version.sum += b.hash(after)
	case present:
		b.nodes = slices.Delete(b.nodes, i, i+1)
	}

	switch {
	case before == nil || after == nil || identityOf(before) != identityOf(after):
		return membersChanged
	case excludedByLabel(before) != excludedByLabel(after) || !present && isBackend(after):
		return membersChanged
	case isBackend(after) && b.hash(before) != b.hash(after):
		return detailsChanged
	}
	return canWait
}

// isBackend is stock's rule. A Node that is not Ready or is cordoned stays in, since
// the balancer's health checks know better whether it can serve.
func isBackend(node *v1.Node) bool {
	return node.DeletionTimestamp == nil && !excludedByLabel(node) && nodes.Taint(node, autoscalerTaint) == nil
}

func excludedByLabel(node *v1.Node) bool {
	value, labelled := node.Labels[v1.LabelNodeExcludeBalancers]
	if !labelled {
		return false
	}
	excluded, err := strconv.ParseBool(value)
	return excluded || err != nil
}

// identity is what a provider finds a Node's machine by.
type identity struct {
	name, uid, providerID string
	initialized           bool
}

func identityOf(node *v1.Node) identity {
	return identity{node.Name, string(node.UID), node.Spec.ProviderID, nodes.Taint(node, api.TaintExternalCloudProvider) == nil}
}

// hash covers all that a balancer may depend on. The order of addresses does not count.
func (b *backends) hash(node *v1.Node) uint64 {
	var details uint64
	for _, address := range node.Status.Addresses {
		details += maphash.Comparable(b.seed, address)
	}
	for _, key := range b.labels {
		if value, ok := node.Labels[key]; ok {
			details += maphash.Comparable(b.seed, [2]string{key, value})
		}
	}
	return maphash.Comparable(b.seed, struct {
		identity
		details uint64
	}{identityOf(node), details})
}

// copyNodes keeps a provider that edits its arguments away from the informer's cache.
func copyNodes(shared []*v1.Node) []*v1.Node {
	var copies []*v1.Node
	for _, node := range shared {
		copies = append(copies, node.DeepCopy())
	}
	return copies
}
