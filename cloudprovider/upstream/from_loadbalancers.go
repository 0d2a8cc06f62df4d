package upstream

import (
	"context"
	"errors"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// withBalancers adds what the cloud's LoadBalancer method offers to a provider, if
// the options ask for that. Stock would use that method too, so it wins over a
// capability that the provider has.
func withBalancers(provider cloudprovider.CloudProvider, cloud k8scloud.Interface, opts Options) cloudprovider.CloudProvider {
	if !opts.LoadBalancers {
		return provider
	}
	balancers, ok := cloud.LoadBalancer()
	capabilities := provider.Capabilities()
	if _, exported := balancers.(exportedBalancers); !ok || balancers == nil || exported && capabilities.LoadBalancers != nil {
		return provider
	}
	capabilities.LoadBalancers = importedBalancers{balancers, opts}
	return &imported{name: provider.Name(), capabilities: capabilities}
}

type importedBalancers struct {
	balancers k8scloud.LoadBalancer
	opts      Options
}

func (b importedBalancers) GetLoadBalancer(
	ctx context.Context, req cloudprovider.GetLoadBalancerRequest,
) (cloudprovider.LoadBalancer, error) {
	status, exists, err := b.balancers.GetLoadBalancer(ctx, req.ClusterName, req.Service)
	if err != nil || !exists {
		return cloudprovider.LoadBalancer{}, b.classify(err)
	}
	found := cloudprovider.LoadBalancer{Exists: true}
	if status != nil {
		status.DeepCopyInto(&found.Status)
	}
	return found, nil
}

func (b importedBalancers) EnsureLoadBalancer(
	ctx context.Context, req cloudprovider.EnsureLoadBalancerRequest,
) (cloudprovider.LoadBalancer, error) {
	status, err := b.balancers.EnsureLoadBalancer(ctx, req.ClusterName, req.Service, req.Nodes)
	if err != nil {
		return cloudprovider.LoadBalancer{}, b.classify(err)
	}
	if status == nil {
		return cloudprovider.LoadBalancer{}, errors.New(
			"the provider's EnsureLoadBalancer returned neither a status nor an error")
	}
	return cloudprovider.LoadBalancer{Exists: true, Status: *status.DeepCopy()}, nil
}

func (b importedBalancers) UpdateLoadBalancer(ctx context.Context, req cloudprovider.UpdateLoadBalancerRequest) error {
	return b.classify(b.balancers.UpdateLoadBalancer(ctx, req.ClusterName, req.Service, req.Nodes))
}

func (b importedBalancers) DeleteLoadBalancer(ctx context.Context, req cloudprovider.DeleteLoadBalancerRequest) error {
	return b.classify(b.balancers.EnsureLoadBalancerDeleted(ctx, req.ClusterName, req.Service))
}

// classify differs from that of other calls over api.RetryError. Upstream defines it
// as one balancer that is not ready yet, which must not pause the calls about others.
func (b importedBalancers) classify(err error) error {
	if errors.Is(err, k8scloud.ImplementedElsewhere) {
		return cloudprovider.ErrImplementedElsewhere
	}
	retry, ok := errors.AsType[*api.RetryError](err)
	if ok && (b.opts.Classify == nil || !errors.Is(b.opts.Classify(err), cloudprovider.ErrThrottled)) {
		return cloudprovider.RetryLater(err, retry.RetryAfter())
	}
	return b.opts.classify(err)
}
