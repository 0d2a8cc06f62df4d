package cloudprovider

import (
	"context"
	"errors"

	v1 "k8s.io/api/core/v1"
)

// LoadBalancers gives Services load balancers. Calls about one Service never overlap.
//
// A balancer often has several parts, so a write that fails may have done some of its
// work, whatever the error's kind. For a balancer that is not ready yet, a provider
// may either wait or return [RetryLater].
type LoadBalancers interface {
	// GetLoadBalancer describes a Service's balancer. Having none is no error.
	GetLoadBalancer(ctx context.Context, req GetLoadBalancerRequest) (LoadBalancer, error)

	// EnsureLoadBalancer creates the balancer, or brings it in step with the Service
	// and the Nodes. It finishes one that is half-built. Repeating it changes nothing.
	EnsureLoadBalancer(ctx context.Context, req EnsureLoadBalancerRequest) (LoadBalancer, error)

	// UpdateLoadBalancer makes the Nodes the balancer's only backends. If it fails,
	// EnsureLoadBalancer follows.
	UpdateLoadBalancer(ctx context.Context, req UpdateLoadBalancerRequest) error

	// DeleteLoadBalancer removes every part of the balancer, even where
	// GetLoadBalancer finds none. It succeeds if there is nothing to remove.
	DeleteLoadBalancer(ctx context.Context, req DeleteLoadBalancerRequest) error
}

// ErrImplementedElsewhere is how a method of [LoadBalancers] says that another
// controller looks after this Service's balancer. It is no failure, and not a kind.
var ErrImplementedElsewhere = errors.New("another controller implements this load balancer")

// LoadBalancer is what the cloud says of a Service's balancer.
type LoadBalancer struct {
	// Exists is whether GetLoadBalancer found it. EnsureLoadBalancer need not set it.
	Exists bool
	// Status has its addresses, as the Service should show them.
	Status v1.LoadBalancerStatus
}

// GetLoadBalancerRequest names one balancer.
type GetLoadBalancerRequest struct {
	// ClusterName is the cluster that the Service belongs to.
	ClusterName string
	// Service may have another type by now.
	Service *v1.Service
}

// EnsureLoadBalancerRequest describes the balancer that is wanted.
type EnsureLoadBalancerRequest struct {
	// ClusterName is the cluster that the Service belongs to.
	ClusterName string
	// Service has the type LoadBalancer.
	Service *v1.Service
	// Nodes are the backends. There may be none, and some may be not Ready, not yet
	// initialized, or another provider's.
	Nodes []*v1.Node
}

// UpdateLoadBalancerRequest gives a balancer its backends.
type UpdateLoadBalancerRequest struct {
	// ClusterName is the cluster that the Service belongs to.
	ClusterName string
	// Service has the type LoadBalancer.
	Service *v1.Service
	// Nodes are as in [EnsureLoadBalancerRequest].
	Nodes []*v1.Node
}

// DeleteLoadBalancerRequest names one balancer.
type DeleteLoadBalancerRequest struct {
	// ClusterName is the cluster that the Service belongs to.
	ClusterName string
	// Service is being deleted, or has another type by now.
	Service *v1.Service
}
