package rig

import (
	"context"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
)

func (p *freezable) GetLoadBalancer(ctx context.Context, req cp.GetLoadBalancerRequest) (cp.LoadBalancer, error) {
	return read(ctx, p.freezer, p.inner.LoadBalancers.GetLoadBalancer, req)
}

func (p *freezable) EnsureLoadBalancer(ctx context.Context, req cp.EnsureLoadBalancerRequest) (cp.LoadBalancer, error) {
	if p.freezer.wait() {
		return cp.LoadBalancer{}, errNeverSent
	}
	defer p.freezer.wait()
	return p.inner.LoadBalancers.EnsureLoadBalancer(ctx, req)
}

func (p *freezable) UpdateLoadBalancer(ctx context.Context, req cp.UpdateLoadBalancerRequest) error {
	return write(ctx, p.freezer, p.inner.LoadBalancers.UpdateLoadBalancer, req)
}

func (p *freezable) DeleteLoadBalancer(ctx context.Context, req cp.DeleteLoadBalancerRequest) error {
	return write(ctx, p.freezer, p.inner.LoadBalancers.DeleteLoadBalancer, req)
}
