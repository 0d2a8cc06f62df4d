package provider

import (
	"context"

	v1 "k8s.io/api/core/v1"
	cloudprovider "k8s.io/cloud-provider"

	"example.com/nimbus/sdk"
)

// frontEnd is the address of all of an account's balancers.
const frontEnd = "203.0.113.1"

func status(address string) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: address}}}
}

func (Cloud) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return cloudprovider.DefaultLoadBalancerName(service)
}

func (c Cloud) GetLoadBalancer(
	ctx context.Context, cluster string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	account, err := c.API.Get()
	balancer, found := account.Balancers[c.GetLoadBalancerName(ctx, cluster, service)]
	if !found {
		return nil, false, err
	}
	return status(balancer.Address), true, nil
}

func (c Cloud) EnsureLoadBalancer(
	ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	if err := c.UpdateLoadBalancer(ctx, cluster, service, nodes); err != nil {
		return nil, err
	}
	return status(frontEnd), nil
}

func (c Cloud) UpdateLoadBalancer(ctx context.Context, cluster string, service *v1.Service, nodes []*v1.Node) error {
	balancer := sdk.Balancer{Address: frontEnd}
	for _, node := range nodes {
		balancer.Backends = append(balancer.Backends, node.Name)
	}
	return c.API.Update(func(a *sdk.Account) { a.Balancers[c.GetLoadBalancerName(ctx, cluster, service)] = balancer })
}

func (c Cloud) EnsureLoadBalancerDeleted(ctx context.Context, cluster string, service *v1.Service) error {
	return c.API.Update(func(a *sdk.Account) { delete(a.Balancers, c.GetLoadBalancerName(ctx, cluster, service)) })
}
