package cloudnode

import (
	"slices"
	"sync/atomic"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/machines"
)

func schemeOf(node *v1.Node) machines.Scheme { return machines.SchemeOf(node.Spec.ProviderID) }

// ownership knows which Nodes are the provider's, where the provider cannot say.
type ownership struct {
	// declared holds the provider's name and the option ProviderIDSchemes.
	declared []machines.Scheme
	// found reports whether the cloud has found a machine of a scheme.
	found func(machines.Scheme) bool
	// idsInUse stays set when the last Node with a provider ID leaves.
	idsInUse atomic.Bool
}

func newOwnership(provider string, others []string, found func(machines.Scheme) bool) *ownership {
	o := &ownership{found: found}
	for _, name := range append([]string{provider}, others...) {
		o.declared = append(o.declared, machines.SchemeNamed(name))
	}
	return o
}

// see takes note of a Node of the cluster.
func (o *ownership) see(node *v1.Node) {
	if node.Spec.ProviderID != "" {
		o.idsInUse.Store(true)
	}
}

// owns takes a Node with no provider ID for the provider's only on a positive sign. That
// no other Node has one is none: they may have left before this process started.
func (o *ownership) owns(node *v1.Node) bool {
	if node.Spec.ProviderID == "" {
		return isUninitialized(node) || !o.idsInUse.Load() && o.found(machines.NoProviderID)
	}
	return slices.Contains(o.declared, schemeOf(node)) || o.found(schemeOf(node))
}
