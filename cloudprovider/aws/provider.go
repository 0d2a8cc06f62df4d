// Package aws is the cloud provider for Amazon EC2: Pod routes, instance states
// and metadata, EBS attachments, power, and the resources that a cluster owns. It has
// no load balancers.
//
// It uses the provider IDs, tags, labels and config file of
// kubernetes/cloud-provider-aws, so either can take over from the other.
package aws

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const providerName = "aws"

// Provider is one region of one AWS account. It is safe for concurrent use.
type Provider struct {
	capabilities cloudprovider.Capabilities
}

// New returns a provider. It makes no EC2 call, and asks the instance metadata
// service for the region only if nothing else names one.
func New(ctx context.Context, opts Options) (*Provider, error) {
	if err := opts.validate(); err != nil {
		return nil, fmt.Errorf("aws: %w", err)
	}
	api, err := connect(ctx, opts)
	if err != nil {
		return nil, fmt.Errorf("aws: %w", err)
	}
	if isZone(api.region) {
		return nil, fmt.Errorf("aws: the region is %q, which is a zone; use %s", api.region, regionOf(api.region))
	}
	opts.RouteTableIDs = sortedSet(opts.RouteTableIDs)
	families := slices.Clone(opts.NodeIPFamilies)
	if len(families) == 0 {
		families = []v1.IPFamily{v1.IPv4Protocol}
	}

	describer := &describer{ec2: api.ec2}
	cluster := &clusterResolver{id: opts.ClusterID, name: opts.ClusterName, imds: api.imds, describer: describer}
	instances := newInstances(describer, cluster, api.region, opts.VPCID)
	instanceTypes := newInstanceTypes(api.ec2)
	p := &Provider{capabilities: cloudprovider.Capabilities{
		Routes:     newRoutes(api.ec2, instances, newTableFinder(api.ec2, cluster, opts)),
		Instances:  instances,
		Metadata:   newMetadata(api.ec2, instances, families),
		Disks:      &disks{ec2: api.ec2, instances: instances, cards: newCardPicker(instanceTypes)},
		Power:      &power{ec2: api.ec2, instances: instances, types: instanceTypes},
		MaxBatch:   maxInstanceIDs,
		Region:     api.region,
		RouteQuota: cloudprovider.RouteQuota{Limit: 500, PerFamily: true, Source: `the default of "Routes per route table"`},
	}}
	if api.sts != nil {
		p.capabilities.Resources = &resources{
			api:           api,
			clusterID:     opts.ClusterID,
			vpcID:         opts.VPCID,
			routeTableIDs: opts.RouteTableIDs,
		}
	}
	return p, nil
}

// Name returns "aws".
func (p *Provider) Name() string { return providerName }

// Region returns the region that the provider works in.
func (p *Provider) Region() string { return p.capabilities.Region }

// Capabilities returns what the provider can do, which is all but LoadBalancers
// unless [Options.EC2] says otherwise.
func (p *Provider) Capabilities() cloudprovider.Capabilities { return p.capabilities }

func sortedSet(values []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(values)))
}
