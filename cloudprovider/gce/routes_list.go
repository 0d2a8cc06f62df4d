package gce

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// defaultClusterName is the default of --cluster-name, which says nothing about labels.
const defaultClusterName = "kubernetes"

func (p routeAPI) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	h, err := p.homeOf(ctx, req.ClusterName)
	if err != nil {
		return nil, err
	}
	listed, err := p.listPodRoutes(ctx, h, req.ClusterName)
	if err != nil {
		return nil, fmt.Errorf("list routes: %w", err)
	}
	targets, err := p.targetsOf(ctx, h, listed)
	if err != nil {
		return nil, err
	}
	routes := make([]cloudprovider.Route, len(listed))
	for i, r := range listed {
		routes[i] = describeRoute(req.ClusterName, r, targets[i])
	}
	return routes, nil
}

// listRoutes returns those of the cluster's network, or of all if that is unknown,
// by name. It sends no filter, since filters have a small quota of their own.
func (p routeAPI) listRoutes(ctx context.Context, h *home) ([]*compute.Route, error) {
	listed, missed, err := collect[compute.Route](ctx, p.api.Routes.List(h.network.project))
	if err != nil {
		return nil, classifyListing(err, "compute.routes.list")
	}
	var routes []*compute.Route
	for _, r := range listed {
		if h.network.name == "" || linkTo(r.Network) == h.network {
			routes = append(routes, r)
		}
	}
	slices.SortFunc(routes, func(a, b *compute.Route) int { return strings.Compare(a.Name, b.Name) })
	return routes, missed.err()
}

func (p routeAPI) listPodRoutes(ctx context.Context, h *home, cluster string) ([]*compute.Route, error) {
	routes, err := p.listRoutes(ctx, h)
	routes = slices.DeleteFunc(routes, func(r *compute.Route) bool {
		return r.Description != podRouteDescription || !isPodRouteName(cluster, r.Name)
	})
	if slices.ContainsFunc(routes, func(r *compute.Route) bool { return linkTo(r.Network) != linkTo(routes[0].Network) }) {
		return nil, fmt.Errorf("several networks have routes of a cluster of this name: %w", errNoNetwork)
	}
	return routes, err
}

// targetsOf returns the instance that each route leads to, as listings show it.
func (p routeAPI) targetsOf(ctx context.Context, h *home, routes []*compute.Route) ([]machine, error) {
	targets := make([]machine, len(routes))
	if slices.ContainsFunc(routes, func(r *compute.Route) bool { return r.NextHopIp != "" }) {
		instances, missed, err := p.listInstances(ctx, h.project, "")
		if err != nil {
			return nil, err
		}
		hosts := byAddress(instances)
		for i, r := range routes {
			// A route whose instance is missing here is still matched to its Node, by the address.
			if targets[i] = hosts[hopAt(r.Network, r.NextHopIp)]; targets[i].instance == nil {
				targets[i].err = missed.err()
			}
		}
	}
	instanceCatalog := catalog[compute.Instance]{list: p.listInstances}
	refs, sightings := findParsed(ctx, instanceCatalog, routes, func(r *compute.Route) (ref, error) {
		if instance, ok := parseLink(r.NextHopInstance); ok {
			return instance, nil
		}
		return ref{}, invalidf("route %s names no instance", r.Name)
	})
	for i, s := range sightings {
		if _, instance := s.only(); refs[i] != (ref{}) {
			targets[i] = machine{ref: refs[i], instance: instance, err: s.err}
		}
	}
	return targets, ctx.Err()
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

func byAddress(instances map[ref]*compute.Instance) map[hop]machine {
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
	return hosts
}

// describeRoute translates a route. What its target says of itself outranks the
// route's warnings, which also cover states that pass, such as PENDING_STOP.
func describeRoute(cluster string, r *compute.Route, target machine) cloudprovider.Route {
	destination, _ := netip.ParsePrefix(r.DestRange)
	route := cloudprovider.Route{Destination: destination, Handle: cloudprovider.RouteName(r.Name), UniqueHandle: true}
	warns := func(code string) bool {
		return slices.ContainsFunc(r.Warnings, func(w *compute.RouteWarnings) bool { return w.Code == code })
	}
	if target.instance != nil {
		route.Blackhole = target.status().State == cloudprovider.InstanceStopped
		route.Foreign = target.checkCluster(cluster) != nil
		if _, err := target.nextHopAddress(linkTo(r.Network), destination); err != nil {
			route.Defect = err.Error()
		}
	} else {
		route.Blackhole = warns("NEXT_HOP_INSTANCE_NOT_FOUND") || warns("NEXT_HOP_NOT_RUNNING") ||
			warns("NEXT_HOP_ADDRESS_NOT_ASSIGNED") && target.err == nil
	}
	if target.ref.name != "" {
		route.Target = cloudprovider.RouteTarget{NodeName: target.ref.name, ProviderID: target.ref.providerID()}
	}
	if r.NextHopIp != "" {
		route.Target.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: r.NextHopIp}}
	}
	return route
}

// checkCluster returns an error if the instance is labeled for other clusters only.
func (m machine) checkCluster(cluster string) error {
	if m.instance == nil || cluster == "" || cluster == defaultClusterName {
		return nil
	}
	v, marked := judgeMarks((&object{Labels: m.instance.Labels}).marks(), cluster)
	if marked && v.ownership == cloudprovider.OwnershipForeign {
		return invalidf("instance %s has the %s, and this cluster is %q; check the kubeconfig, --cluster-name and the labels",
			m.ref.name, v.evidence, cluster)
	}
	return nil
}

// nextHopAddress returns the instance's address, or why it would drop a route's packets.
func (m machine) nextHopAddress(network ref, destination netip.Prefix) (string, error) {
	if !m.instance.CanIpForward {
		return "", invalidf("instance %s lacks canIpForward, so no route to it delivers; if Pods use an overlay or alias IPs, "+
			"set --configure-cloud-routes=false, and otherwise set canIpForward on the instance and in its template", m.ref.name)
	}
	i := slices.IndexFunc(m.instance.NetworkInterfaces, func(nic *compute.NetworkInterface) bool {
		return linkTo(nic.Network) == network
	})
	if i < 0 {
		return "", invalidf("instance %s is not on %s; check network-name and network-project-id", m.ref.name, network)
	}
	address := m.instance.NetworkInterfaces[i].NetworkIP
	if destination.Addr().Is6() {
		address = ipv6Of(m.instance.NetworkInterfaces[i])
	}
	if address == "" {
		return "", invalidf("instance %s has no address in the family of %s; make its interface dual-stack",
			m.ref.name, destination)
	}
	return address, nil
}
