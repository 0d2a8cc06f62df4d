package simulation

import (
	"context"
	"errors"
	"net/netip"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// thirdParty is the cloud as a provider written for k8s.io/cloud-provider shows
// it: routes lead to names, and only throttling has an error of its own.
type thirdParty struct {
	k8scloud.Interface
	cloud         cloudprovider.Capabilities
	routeConflict fake.RouteConflict
}

func throughAdapter(cloud cloudprovider.Capabilities, s setting) cloudprovider.Capabilities {
	provider := thirdParty{cloud: cloud, routeConflict: s.routeConflict}
	return upstream.From(provider, upstream.Options{TrustShutdown: s.trustShutdown}).Capabilities()
}

func (thirdParty) ProviderName() string                        { return "fake" }
func (p thirdParty) Routes() (k8scloud.Routes, bool)           { return p, true }
func (p thirdParty) InstancesV2() (k8scloud.InstancesV2, bool) { return p, true }

func plain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, cloudprovider.ErrThrottled):
		return api.NewRetryError(err.Error(), cloudprovider.RetryAfter(err))
	}
	return errors.New(err.Error())
}

func (p thirdParty) ListRoutes(ctx context.Context, _ string) ([]*k8scloud.Route, error) {
	routes, err := p.cloud.Routes.ListRoutes(ctx, cloudprovider.ListRoutesRequest{})
	var listed []*k8scloud.Route
	for _, r := range routes {
		name := r.Handle.String()
		if p.routeConflict == fake.OverwriteRoute {
			name = "kubernetes-" + r.Destination.String()
		}
		listed = append(listed, &k8scloud.Route{
			Name: name, DestinationCIDR: r.Destination.String(), TargetNode: types.NodeName(r.Target.NodeName),
			Blackhole: r.Blackhole,
		})
	}
	return listed, plain(err)
}

func (p thirdParty) CreateRoute(ctx context.Context, _, nameHint string, r *k8scloud.Route) error {
	_, err := p.cloud.Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{
		NameHint: nameHint, Destination: netip.MustParsePrefix(r.DestinationCIDR),
		Target: cloudprovider.RouteTarget{NodeName: string(r.TargetNode)},
	})
	return plain(err)
}

func (p thirdParty) DeleteRoute(ctx context.Context, _ string, r *k8scloud.Route) error {
	return plain(p.cloud.Routes.DeleteRoute(ctx, cloudprovider.DeleteRouteRequest{Route: cloudprovider.Route{
		Destination: netip.MustParsePrefix(r.DestinationCIDR),
		Target:      cloudprovider.RouteTarget{NodeName: string(r.TargetNode)},
		Blackhole:   r.Blackhole, Handle: cloudprovider.RouteName(r.Name),
	}}))
}

// asUpstreamSees blurs an answer: another provider's machine does not exist, and
// one that is stopping or suspended is shut down unless the provider is trusted.
func (w *world) asUpstreamSees(m *machine, status cloudprovider.InstanceStatus) cloudprovider.InstanceStatus {
	switch {
	case status.State == cloudprovider.InstanceForeign, status.State == cloudprovider.InstanceGone:
		return notFound
	case w.trustShutdown && status.MayResume:
		status.State = cloudprovider.InstancePresent
	case !w.trustShutdown && status.State == cloudprovider.InstancePresent && m.state == fake.Stopping:
		status.State = cloudprovider.InstanceStopped
	}
	return status
}

func (p thirdParty) state(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	statuses, err := p.cloud.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}})
	if err != nil {
		return cloudprovider.InstanceUnknown, plain(err)
	}
	return statuses[0].State, nil
}

// InstanceExists says false beside an error, as most providers do.
func (p thirdParty) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := p.state(ctx, node)
	return err == nil && state != cloudprovider.InstanceGone, err
}

func (p thirdParty) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := p.state(ctx, node)
	return state == cloudprovider.InstanceStopped, err
}

func (p thirdParty) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	found, err := p.cloud.Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}})
	if err != nil {
		return nil, plain(err)
	}
	m := found[0]
	if m.Err != nil || m.Foreign {
		return nil, k8scloud.InstanceNotFound
	}
	return &k8scloud.InstanceMetadata{
		ProviderID: m.ProviderID, NodeAddresses: m.Addresses, InstanceType: m.InstanceType, Zone: m.Zone, Region: m.Region,
	}, nil
}
