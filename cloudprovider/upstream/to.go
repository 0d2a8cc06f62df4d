package upstream

import (
	"errors"
	"fmt"

	"k8s.io/client-go/informers"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// To returns a ccmkit provider as an upstream one, for upstream's
// RegisterCloudProvider or its command's cloud initializer. The result offers
// InstancesV2, Routes and LoadBalancer where the provider can.
// ccmkit's controllers see through it to the original, with every capability.
//
// To add an Initialize or upstream's kind of load balancers, embed both the result and
// the provider in a type of your own. Without the provider, the controllers would see
// only what upstream's interfaces can say.
func To(provider cloudprovider.CloudProvider) k8scloud.Interface {
	if provider == nil {
		return nil
	}
	e := &exported{provider: provider}
	if routes := provider.Capabilities().Routes; routes != nil {
		e.routes = &exportedRoutes{routes: routes}
	}
	return e
}

type exported struct {
	provider cloudprovider.CloudProvider
	routes   *exportedRoutes
}

var _ k8scloud.InformerUser = (*exported)(nil)

func (e *exported) ProviderName() string { return e.provider.Name() }

func (e *exported) SetInformers(factory informers.SharedInformerFactory) {
	if e.routes != nil {
		e.routes.watch(factory.Core().V1().Nodes())
	}
}

func (e *exported) Routes() (k8scloud.Routes, bool) {
	if e.routes == nil {
		return nil, false
	}
	return e.routes, true
}

func (e *exported) InstancesV2() (k8scloud.InstancesV2, bool) {
	c := e.provider.Capabilities()
	if c.Instances == nil && c.Metadata == nil {
		return nil, false
	}
	return exportedInstances{c.Instances, c.Metadata}, true
}

func (*exported) Initialize(k8scloud.ControllerClientBuilder, <-chan struct{}) {}
func (*exported) HasClusterID() bool                                           { return true }
func (*exported) Instances() (k8scloud.Instances, bool)                        { return nil, false }
func (*exported) Zones() (k8scloud.Zones, bool)                                { return nil, false }
func (*exported) Clusters() (k8scloud.Clusters, bool)                          { return nil, false }

// retryable makes throttling recognisable to upstream's code.
func retryable(err error) error {
	if !errors.Is(err, cloudprovider.ErrThrottled) {
		return err
	}
	return fmt.Errorf("%w: %w", api.NewRetryError("try again later", cloudprovider.RetryAfter(err)), err)
}
