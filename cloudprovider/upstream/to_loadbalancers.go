package upstream

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func (e *exported) LoadBalancer() (k8scloud.LoadBalancer, bool) {
	balancers := e.provider.Capabilities().LoadBalancers
	if balancers == nil {
		return nil, false
	}
	return exportedBalancers{balancers}, true
}

type exportedBalancers struct{ balancers cloudprovider.LoadBalancers }

func (exportedBalancers) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return k8scloud.DefaultLoadBalancerName(service)
}

func (e exportedBalancers) GetLoadBalancer(
	ctx context.Context, clusterName string, service *v1.Service,
) (*v1.LoadBalancerStatus, bool, error) {
	found, err := e.balancers.GetLoadBalancer(ctx, cloudprovider.GetLoadBalancerRequest{
		ClusterName: clusterName,
		Service:     service,
	})
	switch {
	case errors.Is(err, cloudprovider.ErrImplementedElsewhere):
		return nil, false, nil // Stock would take it for a failure, and never release the Service.
	case err != nil || !found.Exists:
		return nil, false, balancerError(err)
	}
	return &found.Status, true, nil
}

func (e exportedBalancers) EnsureLoadBalancer(
	ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	req := cloudprovider.EnsureLoadBalancerRequest{ClusterName: clusterName, Service: service, Nodes: nodes}
	ensured, err := e.balancers.EnsureLoadBalancer(ctx, req)
	if err != nil {
		return nil, balancerError(err)
	}
	return &ensured.Status, nil
}

func (e exportedBalancers) UpdateLoadBalancer(
	ctx context.Context, clusterName string, service *v1.Service, nodes []*v1.Node,
) error {
	req := cloudprovider.UpdateLoadBalancerRequest{ClusterName: clusterName, Service: service, Nodes: nodes}
	return balancerError(e.balancers.UpdateLoadBalancer(ctx, req))
}

func (e exportedBalancers) EnsureLoadBalancerDeleted(ctx context.Context, clusterName string, service *v1.Service) error {
	req := cloudprovider.DeleteLoadBalancerRequest{ClusterName: clusterName, Service: service}
	return balancerError(e.balancers.DeleteLoadBalancer(ctx, req))
}

// balancerError gives an error the form that stock's service controller knows.
func balancerError(err error) error {
	if errors.Is(err, cloudprovider.ErrImplementedElsewhere) {
		return k8scloud.ImplementedElsewhere
	}
	// Stock repeats a RetryError of no delay at once, without end.
	if delay := cloudprovider.RetryAfter(err); delay > 0 {
		return fmt.Errorf("%w: %w", api.NewRetryError("try again later", delay), err)
	}
	return err
}
