package providertest_test

import (
	"context"

	v1 "k8s.io/api/core/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// sloppyBalancers is the fake's balancers alone, with a hook ahead of two calls.
type sloppyBalancers struct {
	cp.LoadBalancers
	cloud        *fake.Cloud
	fault        fake.Fault
	beforeEnsure func(*fake.Cloud, *v1.Service)
	// ifAbsent, unless nil, replaces a delete for which GetLoadBalancer finds nothing.
	ifAbsent func() error
}

func (sloppyBalancers) Name() string                    { return "sloppy" }
func (s sloppyBalancers) Capabilities() cp.Capabilities { return cp.Capabilities{LoadBalancers: s} }

func (s sloppyBalancers) EnsureLoadBalancer(
	ctx context.Context, req cp.EnsureLoadBalancerRequest,
) (cp.LoadBalancer, error) {
	if s.beforeEnsure != nil {
		s.beforeEnsure(s.cloud, req.Service)
	}
	return s.LoadBalancers.EnsureLoadBalancer(ctx, req)
}

func (s sloppyBalancers) DeleteLoadBalancer(ctx context.Context, req cp.DeleteLoadBalancerRequest) error {
	if found, _ := s.GetLoadBalancer(ctx, cp.GetLoadBalancerRequest(req)); !found.Exists && s.ifAbsent != nil {
		return s.ifAbsent()
	}
	return s.LoadBalancers.DeleteLoadBalancer(ctx, req)
}

func (s sloppyBalancers) on(cloud *fake.Cloud) cp.CloudProvider {
	cloud.Inject(s.fault)
	s.cloud, s.LoadBalancers = cloud, cloud.Capabilities().LoadBalancers
	return s
}

func balancerFlaws() []flaw {
	const ensure = "EnsureLoadBalancer can be repeated, and GetLoadBalancer agrees"
	const deletion = "DeleteLoadBalancer can be repeated, and GetLoadBalancer agrees"
	get := []fake.Operation{fake.GetLoadBalancer}
	givesUp := sloppyBalancers{ifAbsent: func() error { return nil }}
	return []flaw{
		{ensure, "set Exists", sloppyBalancers{fault: fake.Fault{Operations: get, KnowsNobody: true}}},
		{ensure, "and keep it", sloppyBalancers{beforeEnsure: (*fake.Cloud).RemoveLoadBalancer}},
		{ensure, "copy before you write", sloppyBalancers{beforeEnsure: func(_ *fake.Cloud, s *v1.Service) {
			s.Spec.Ports = nil
		}}},
		{deletion, "is no error", sloppyBalancers{fault: fake.Fault{Operations: get, Err: cp.ErrNotFound}}},
		{deletion, "nothing to delete", sloppyBalancers{ifAbsent: func() error { return cp.ErrNotFound }}},
		{"a half-built load balancer can be deleted", "left 1 parts", givesUp},
		{"throttling has its kind", "DeleteLoadBalancer reports success although the cloud refuses it", givesUp},
	}
}
