package gce

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Two clusters of one name can share a project, and only the network tells their
// routes apart.
var errNoNetwork = invalidf("the cluster's network is unknown; set network-name in the cloud config")

// routeAPI implements Routes.
type routeAPI struct{ *Provider }

func (p routeAPI) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	h, err := p.homeOf(ctx, req.ClusterName)
	if err != nil {
		return nil, err
	}
	listed, err := p.listPodRoutes(ctx, h, req.ClusterName)
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	var hosts map[hop]machine
	if slices.ContainsFunc(listed, func(r *compute.Route) bool { return r.NextHopIp != "" }) {
		if hosts, err = p.hosts(ctx, h); err != nil {
			return nil, err
		}
	}
	routes := make([]cloudprovider.Route, len(listed))
	for i, r := range listed {
		routes[i] = describeRoute(r, hosts[hopAt(r.Network, r.NextHopIp)])
	}
	return routes, nil
}

func (p routeAPI) homeOf(ctx context.Context, cluster string) (*home, error) {
	if err := checkClusterName(cluster); err != nil {
		return nil, err
	}
	return p.home(ctx)
}

func (p routeAPI) listPodRoutes(ctx context.Context, h *home, cluster string) ([]*compute.Route, error) {
	call := p.api.Routes.List(h.network.project).Filter(fmt.Sprintf(`name eq "%s.*"`, routePrefix(cluster)))
	listed, missed, err := collect[compute.Route](ctx, call)
	if err != nil {
		return nil, classifyListing(err, "compute.routes.list")
	}
	var routes []*compute.Route
	for _, r := range listed {
		if r.Description == podRouteDescription && isPodRouteName(cluster, r.Name) && (h.network.name == "" || linkTo(r.Network) == h.network) {
			routes = append(routes, r)
		}
	}
	slices.SortFunc(routes, func(a, b *compute.Route) int { return strings.Compare(a.Name, b.Name) })
	if slices.ContainsFunc(routes, func(r *compute.Route) bool { return linkTo(r.Network) != linkTo(routes[0].Network) }) {
		return nil, fmt.Errorf("several networks have routes of a cluster of this name: %w", errNoNetwork)
	}
	return routes, missed.err()
}

// hop is an address on a network.
type hop struct {
	network ref
	ip      netip.Addr
}

func hopAt(network, address string) hop {
	ip, _ := netip.ParseAddr(address)
	return hop{linkTo(network), ip}
}

// hosts returns the instances by their addresses. A route to one that is missing
// here is still matched to its Node, by the address.
func (p routeAPI) hosts(ctx context.Context, h *home) (map[hop]machine, error) {
	instances, _, err := p.listInstances(ctx, h.project, "")
	hosts := map[hop]machine{}
	for r, instance := range instances {
		for _, nic := range instance.NetworkInterfaces {
			for _, address := range []string{nic.NetworkIP, ipv6Of(nic)} {
				if at := hopAt(nic.Network, address); at.ip.IsValid() {
					hosts[at] = machine{ref: r, instance: instance}
				}
			}
		}
	}
	return hosts, err
}

// describeRoute translates a route. host is its next hop, where that is known.
func describeRoute(r *compute.Route, host machine) cloudprovider.Route {
	destination, _ := netip.ParsePrefix(r.DestRange)
	route := cloudprovider.Route{
		Destination: destination,
		Handle:      cloudprovider.RouteName(r.Name),
		// A route has no state. Each NEXT_HOP warning is a reason why it drops packets.
		Blackhole: host.status().State == cloudprovider.InstanceStopped ||
			slices.ContainsFunc(r.Warnings, func(w *compute.RouteWarnings) bool { return strings.HasPrefix(w.Code, "NEXT_HOP_") }),
	}
	if instance, ok := parseLink(r.NextHopInstance); ok {
		host.ref = instance
	}
	if host.ref.name != "" {
		route.Target = cloudprovider.RouteTarget{NodeName: host.ref.name, ProviderID: host.ref.providerID()}
	}
	if r.NextHopIp != "" {
		route.Target.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: r.NextHopIp}}
	}
	return route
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
	for _, route.Name = range routeNames(req.ClusterName, req.NameHint, route, req.Destination.Addr().Is6() == p.opts.PreferIPv6) {
		if err = p.insert(ctx, h, route); !errors.Is(err, cloudprovider.ErrAlreadyExists) {
			break
		}
	}
	if err != nil {
		return cloudprovider.Route{}, fmt.Errorf("insert route %s: %w", route.Name, err)
	}
	created := describeRoute(route, machines[0])
	// Until it has a provider ID, a Node whose name has a domain is matched by that name.
	created.Target.NodeName = req.Target.NodeName
	return created, nil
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
	case !m.instance.CanIpForward:
		return nil, invalidf("instance %s may not forward packets; set canIpForward on it and in its template", m.ref.name)
	}
	i := slices.IndexFunc(m.instance.NetworkInterfaces, func(nic *compute.NetworkInterface) bool { return linkTo(nic.Network) == h.network })
	if i < 0 {
		return nil, invalidf("instance %s is not on %s; check network-name and network-project-id", m.ref.name, h.network)
	}
	address := m.instance.NetworkInterfaces[i].NetworkIP
	if destination.Addr().Is6() {
		address = ipv6Of(m.instance.NetworkInterfaces[i])
	}
	if address == "" {
		return nil, invalidf("instance %s has no address in the family of %s; make its interface dual-stack", m.ref.name, destination)
	}
	route := &compute.Route{Description: podRouteDescription, Priority: podRoutePriority, Network: h.network.String(), DestRange: destination.String()}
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
	if err := write(ctx, p.api, p.api.Routes.Delete(h.network.project, name.String()), h.route(name.String()), "compute.routes.delete"); err != nil {
		return fmt.Errorf("delete route %s: %w", name, err)
	}
	return nil
}

func (h *home) route(name string) ref {
	return ref{project: h.network.project, scope: global, collection: "routes", name: name}
}
