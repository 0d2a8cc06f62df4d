package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Two clusters of one name can share a project, and only the network tells their
// routes apart.
var errNoNetwork = invalidf("the cluster's network is unknown; set network-name in the cloud config")

// routeAPI implements Routes.
type routeAPI struct{ *Provider }

func (p routeAPI) homeOf(ctx context.Context, cluster string) (*home, error) {
	if err := checkClusterName(cluster); err != nil {
		return nil, err
	}
	return p.home(ctx)
}

func (p routeAPI) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	h, err := p.homeOf(ctx, req.ClusterName)
	if err != nil {
		return cloudprovider.Route{}, err
	}
	if h.network.name == "" {
		return cloudprovider.Route{}, errNoNetwork
	}
	machines, err := p.locate(ctx, p.nextHops, []cloudprovider.RouteTarget{req.Target})
	if err != nil {
		return cloudprovider.Route{}, err
	}
	route, err := planRoute(h, req.Destination, machines[0])
	if err != nil {
		return cloudprovider.Route{}, err
	}
	if foreign := machines[0].checkCluster(req.ClusterName); foreign != nil || req.KeepExisting {
		if err := p.checkFree(ctx, h, route, foreign); err != nil {
			return cloudprovider.Route{}, err
		}
	}
	preferredFamily := req.Destination.Addr().Is6() == p.opts.PreferIPv6
	for _, route.Name = range routeNames(req.ClusterName, req.NameHint, route, preferredFamily) {
		if err = p.insert(ctx, h, route); !errors.Is(err, cloudprovider.ErrAlreadyExists) {
			break
		}
	}
	if err != nil {
		return cloudprovider.Route{}, fmt.Errorf("insert route %s: %w", route.Name, err)
	}
	created := describeRoute(req.ClusterName, route, machines[0])
	// Until it has a provider ID, a Node whose name has a domain is matched by that name.
	created.Target.NodeName = req.Target.NodeName
	return created, nil
}

// checkFree fails if another route has the destination, since routes that share one
// share its traffic. foreign says why the new route's target is another cluster's.
func (p routeAPI) checkFree(ctx context.Context, h *home, want *compute.Route, foreign error) error {
	routes, err := p.listRoutes(ctx, h)
	if err != nil {
		return fmt.Errorf("list routes: %w", err)
	}
	for _, r := range routes {
		switch {
		case r.DestRange != want.DestRange || sameRoute(r, want):
		case foreign != nil:
			return fmt.Errorf("route %s keeps %s: %w", r.Name, r.DestRange, foreign)
		default:
			return cloudprovider.WithKind(fmt.Errorf(
				"route %s has %s, and may not be the cluster's; delete it, or give the Node another Pod CIDR",
				r.Name, r.DestRange), cloudprovider.ErrAlreadyExists)
		}
	}
	return nil
}

// planRoute refuses a route that the API would accept and that would drop packets.
func planRoute(h *home, destination netip.Prefix, m machine) (*compute.Route, error) {
	switch {
	case m.err != nil:
		return nil, m.err
	case m.foreign != "":
		return nil, invalidf("the Node is not this cluster's: %s", m.foreign)
	case m.instance == nil:
		return nil, m.notFound()
	}
	address, err := m.nextHopAddress(h.network, destination)
	if err != nil {
		return nil, err
	}
	route := &compute.Route{
		Description: podRouteDescription,
		Priority:    podRoutePriority,
		Network:     h.network.String(),
		DestRange:   destination.String(),
	}
	if h.sharedVPC() {
		// A route cannot name an instance of another project.
		route.NextHopIp = address
	} else {
		route.NextHopInstance = m.ref.String()
	}
	return route, nil
}

// insert succeeds also if the same route exists under the name.
func (p routeAPI) insert(ctx context.Context, h *home, want *compute.Route) error {
	err := write(ctx, p.api, p.api.Routes.Insert(h.network.project, want), h.route(want.Name), "compute.routes.create")
	if !errors.Is(err, cloudprovider.ErrAlreadyExists) {
		return err
	}
	got, failed := p.api.Routes.Get(h.network.project, want.Name).Context(ctx).Do()
	switch failed = classify(failed, "compute.routes.get"); {
	case errors.Is(failed, cloudprovider.ErrNotFound):
		return cloudprovider.WithKind(errors.New("an earlier operation on the route has not ended"), cloudprovider.ErrConflict)
	case failed != nil:
		return failed
	case sameRoute(got, want):
		return nil
	default:
		return err
	}
}

func sameRoute(a, b *compute.Route) bool {
	return a.DestRange == b.DestRange && a.Description == b.Description &&
		linkTo(a.NextHopInstance) == linkTo(b.NextHopInstance) && hopAt(a.Network, a.NextHopIp) == hopAt(b.Network, b.NextHopIp)
}

func (p routeAPI) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	h, err := p.homeOf(ctx, req.ClusterName)
	if err != nil {
		return err
	}
	if h.network.name == "" {
		return errNoNetwork
	}
	name, _ := req.Route.Handle.(cloudprovider.RouteName)
	if !isPodRouteName(req.ClusterName, name.String()) {
		return invalidf("%q is not a route of cluster %s; pass the route as it was listed", name, req.ClusterName)
	}
	if err = p.checkTarget(ctx, h, req); err == nil {
		call := p.api.Routes.Delete(h.network.project, name.String())
		err = write(ctx, p.api, call, h.route(name.String()), "compute.routes.delete")
	}
	if err != nil {
		return fmt.Errorf("delete route %s: %w", name, err)
	}
	return nil
}

// checkTarget fails unless a route's target is known not to be another cluster's.
func (p routeAPI) checkTarget(ctx context.Context, h *home, req cloudprovider.DeleteRouteRequest) error {
	if req.ClusterName == defaultClusterName {
		return nil
	}
	if r, ok := parseProviderID(req.Route.Target.ProviderID); ok {
		instance, err := p.getInstance(ctx, r)
		if err != nil && !errors.Is(err, cloudprovider.ErrNotFound) {
			return err
		}
		return machine{ref: r, instance: instance}.checkCluster(req.ClusterName)
	}
	route, err := p.api.Routes.Get(h.network.project, req.Route.Handle.String()).Context(ctx).Do()
	if err != nil {
		return classify(err, "compute.routes.get")
	}
	targets, err := p.targetsOf(ctx, h, []*compute.Route{route})
	if err != nil {
		return err
	}
	return cmp.Or(targets[0].err, targets[0].checkCluster(req.ClusterName))
}

func (h *home) route(name string) ref {
	return ref{project: h.network.project, scope: global, collection: "routes", name: name}
}
