// Package adapted lets the conformance suite see the upstream provider behind an
// adapter, without an exported name in either package.
package adapted

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Capability is one that upstream.From made from an upstream provider.
type Capability interface {
	Origin() Origin
}

// Origin describes an upstream provider and the options that it was adapted with.
type Origin struct {
	// These say which fields of upstream.Options are set.
	TrustShutdown, Classify, Refine, Power, SkipRoutes, LoadBalancers bool
	// FallsBackToName means that the adapter repeats a failed lookup of metadata with
	// the Node's name, as it does for upstream's older interface.
	FallsBackToName bool
	// InstanceExists and InstanceShutdown ask the provider one question each, whereas
	// the adapter asks the second only if the first succeeds. Only Instances has them.
	InstanceExists, InstanceShutdown func(context.Context, *v1.Node) (bool, error)
}
