package upstream

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/adapted"
)

// The Origin methods are for package providertest, which finds them by a type assertion.
var _ = []adapted.Capability{importedInstances{}, importedRoutes{}, importedBalancers{}}

func (r importedRoutes) Origin() adapted.Origin    { return r.opts.origin() }
func (b importedBalancers) Origin() adapted.Origin { return b.opts.origin() }

func (i importedInstances) Origin() adapted.Origin {
	origin := i.opts.origin()
	m, _ := machinesOf(i.cloud) // Without machines there is nothing to fall back from.
	_, origin.FallsBackToName = m.(machinesV1)
	origin.InstanceExists = i.asking(machines.InstanceExists)
	origin.InstanceShutdown = i.asking(machines.InstanceShutdown)
	return origin
}

func (o Options) origin() adapted.Origin {
	return adapted.Origin{
		TrustShutdown: o.TrustShutdown,
		Classify:      o.Classify != nil,
		Refine:        o.Refine != nil,
		Power:         o.Power != nil,
		SkipRoutes:    o.SkipRoutes,
		LoadBalancers: o.LoadBalancers,
	}
}

func (i importedInstances) asking(
	question func(machines, context.Context, *v1.Node) (bool, error),
) func(context.Context, *v1.Node) (bool, error) {
	return func(ctx context.Context, node *v1.Node) (bool, error) {
		m, err := machinesOf(i.cloud)
		if err != nil {
			return false, err
		}
		answer, err := question(m, ctx, node.DeepCopy())
		return answer, i.classify(err)
	}
}
