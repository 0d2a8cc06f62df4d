// Package upstream adapts providers between ccmkit and k8s.io/cloud-provider.
//
// [From] lets ccmkit's controllers drive a provider that was written for
// upstream. [To] lets upstream's command load a provider that was written for
// ccmkit. Package ccm calls From itself.
package upstream

import (
	"context"
	"errors"
	"sync"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Options tell [From] what upstream's interfaces cannot. The zero value is safe
// for any provider.
type Options struct {
	// Classify returns the kind of one of the provider's errors, such as
	// cloudprovider.ErrQuota, or nil to leave it as it is. Without it, an
	// api.RetryError is throttling, a Kubernetes Conflict is a conflict, and
	// other errors are transient.
	Classify func(err error) (kind error)
	// TrustShutdown says that the provider reports "shut down" only for a
	// machine that has stopped for good: not for one that is stopping or
	// suspended, and not from a cache. Without it, no Node is fenced.
	TrustShutdown bool
	// Refine says more about a machine that the provider reports as missing or
	// shut down. It gets the adapter's status and returns the one to use: it may
	// set Terminated, set or clear MayResume, or answer InstanceForeign for
	// another region's Node. A status with Err is no answer. Without it, a missing
	// machine is merely not found, and its Node is never fenced.
	Refine func(ctx context.Context, node *v1.Node, status cloudprovider.InstanceStatus) cloudprovider.InstanceStatus
	// Power stops the provider's machines, which upstream's interfaces cannot. Its errors
	// go through Classify. A stopped machine is fenced only with TrustShutdown or Refine.
	Power cloudprovider.Power
	// SkipRoutes leaves the provider's Routes method uncalled, since in some
	// providers that alone calls the cloud.
	SkipRoutes bool
	// LoadBalancers has the provider's LoadBalancer method called, once, for the
	// capability of that name. From its calls, an api.RetryError delays only that
	// Service, unless Classify calls it throttling. Package ccm sets this itself.
	LoadBalancers bool
}

// From returns an upstream provider as a ccmkit one. It asks the provider which
// interfaces it has, so call it after the provider's Initialize. As in stock, Routes
// is called once, and InstancesV2, Instances and Zones again for each lookup.
//
// A provider that came from [To] is returned as the original, and one that is also
// a [cloudprovider.CloudProvider] as it is.
func From(cloud k8scloud.Interface, opts Options) cloudprovider.CloudProvider {
	switch own := cloud.(type) {
	case nil:
		return nil
	case *exported:
		return own.provider
	case cloudprovider.CloudProvider:
		return withBalancers(own, cloud, opts)
	}
	// Upstream asks about one Node at a time, and the limiter must see each.
	p := &imported{name: cloud.ProviderName(), capabilities: cloudprovider.Capabilities{MaxBatch: 1}}
	if !opts.SkipRoutes {
		if routes, ok := cloud.Routes(); ok && routes != nil {
			p.capabilities.Routes = importRoutes(routes, opts)
		}
	}
	if _, err := machinesOf(cloud); err == nil {
		instances := importedInstances{cloud: cloud, opts: opts, schemes: new(sync.Map)}
		p.capabilities.Instances, p.capabilities.Metadata = instances, instances
	}
	if opts.Power != nil {
		p.capabilities.Power = importedPower{opts}
	}
	return withBalancers(p, cloud, opts)
}

type imported struct {
	name         string
	capabilities cloudprovider.Capabilities
}

func (p *imported) Name() string                             { return p.name }
func (p *imported) Capabilities() cloudprovider.Capabilities { return p.capabilities }

// classify gives one of the provider's errors its kind.
func (o Options) classify(err error) error {
	if err == nil {
		return nil
	}
	var kind error
	if o.Classify != nil {
		kind = cloudprovider.KindOf(o.Classify(err))
	}
	if retry, ok := errors.AsType[*api.RetryError](err); ok && (kind == nil || errors.Is(kind, cloudprovider.ErrThrottled)) {
		return cloudprovider.Throttled(err, retry.RetryAfter())
	}
	if kind == nil && apierrors.IsConflict(err) {
		kind = cloudprovider.ErrConflict
	}
	return cloudprovider.WithKind(err, kind)
}
