package providertest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// podCIDRIndexBits is the room for the Pod CIDRs of one check.
const podCIDRIndexBits = 5

func podCIDRBits(cluster netip.Prefix) int {
	if cluster.Addr().Is4() {
		return 24
	}
	return 64
}

// newDestination returns an unused Pod CIDR, whose routes go when the current check ends.
func (s *suite) newDestination(cluster netip.Prefix) netip.Prefix {
	bits, address := podCIDRBits(cluster), cluster.Masked().Addr().AsSlice()
	address[bits/8-1] |= byte(s.podCIDRs % (1 << podCIDRIndexBits))
	s.podCIDRs++
	start, _ := netip.AddrFromSlice(address)
	destination := netip.PrefixFrom(start, bits)
	s.cleanup(func(ctx context.Context) error { return s.deleteListed(ctx, destination) })
	return destination
}

func (s *suite) createRoute(ctx context.Context, destination netip.Prefix, m *machine) (cloudprovider.Route, error) {
	defer s.seen.timeCall(&s.seen.slowestRoute, time.Now())
	route, err := s.caps.Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{
		ClusterName: s.ClusterName, NameHint: string(m.UID), Destination: destination,
		Target: cloudprovider.TargetOf(m.DeepCopy()),
	})
	if err != nil {
		return route, fmt.Errorf("CreateRoute of %s to %s failed: %w", destination, m.Name, err)
	}
	return route, nil
}

// deleteRoute counts a route that was gone before as deleted.
func (s *suite) deleteRoute(ctx context.Context, route cloudprovider.Route) error {
	err := s.caps.Routes.DeleteRoute(ctx, cloudprovider.DeleteRouteRequest{ClusterName: s.ClusterName, Route: route})
	if err != nil && !errors.Is(err, cloudprovider.ErrNotFound) {
		return fmt.Errorf("DeleteRoute of %s failed: %w", route.Destination, err)
	}
	return nil
}

func (s *suite) listRoutes(ctx context.Context, destination netip.Prefix) ([]cloudprovider.Route, error) {
	routes, err := s.caps.Routes.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: s.ClusterName})
	if err != nil {
		return nil, fmt.Errorf("ListRoutes failed: %w", err)
	}
	return slices.DeleteFunc(slices.Clone(routes), func(r cloudprovider.Route) bool {
		return r.Destination != destination
	}), nil
}

func (s *suite) deleteListed(ctx context.Context, destination netip.Prefix) error {
	routes, err := s.listRoutes(ctx, destination)
	for _, route := range routes {
		// The listing may lag, and some providers cannot say that a route was gone before.
		if failed := s.deleteRoute(ctx, route); failed != nil && !s.hasKind(failed, cloudprovider.ErrNotFound) {
			err = failed
		}
	}
	return err
}

// findRoute returns the listed route that delivers a destination to a machine.
func (s *suite) findRoute(
	ctx context.Context, destination netip.Prefix, m *machine,
) (none cloudprovider.Route, _ error) {
	routes, err := s.listRoutes(ctx, destination)
	if err != nil {
		return none, err
	}
	i := slices.IndexFunc(routes, func(r cloudprovider.Route) bool { return r.LeadsTo(cloudprovider.TargetOf(m.Node)) })
	switch {
	case len(routes) == 0:
		return none, fmt.Errorf("CreateRoute succeeded, yet %s is not listed; "+
			"report success only once the route exists, and list every page and IP family", destination)
	case i < 0:
		return none, fmt.Errorf("CreateRoute to %s succeeded, yet %s is listed with the target %+v; "+
			"list the target's provider ID or Node name, "+
			"and return ErrAlreadyExists if another target has the destination",
			m.Name, destination, routes[0].Target)
	case routes[i].Blackhole || routes[i].Partial:
		return none, fmt.Errorf("the route %s to the running machine %s is listed as a blackhole or as partial; "+
			"create it in every table that needs it", destination, m.Name)
	}
	return routes[i], nil
}

// awaitRoute is findRoute for a listing that may lag.
func (s *suite) awaitRoute(
	ctx context.Context, destination netip.Prefix, m *machine,
) (route cloudprovider.Route, err error) {
	err = s.eventually(ctx, func() (err error) {
		route, err = s.findRoute(ctx, destination, m)
		return err
	})
	return route, err
}

// route creates a route, and returns it as it is listed.
func (s *suite) route(ctx context.Context, destination netip.Prefix, m *machine) (cloudprovider.Route, error) {
	if _, err := s.createRoute(ctx, destination, m); err != nil {
		return cloudprovider.Route{}, err
	}
	return s.awaitRoute(ctx, destination, m)
}

// launchRouted launches a machine and gives it a route.
func (s *suite) launchRouted(ctx context.Context) (*machine, cloudprovider.Route, error) {
	m, err := s.launch(ctx)
	if err != nil {
		return nil, cloudprovider.Route{}, err
	}
	route, err := s.route(ctx, s.newDestination(s.ClusterCIDRs[0]), m)
	return m, route, err
}

// unroute deletes a route, and waits until it is no longer listed.
func (s *suite) unroute(ctx context.Context, route cloudprovider.Route) error {
	if err := s.deleteRoute(ctx, route); err != nil {
		return err
	}
	return s.awaitNoRoute(ctx, route)
}

func (s *suite) lacksRoute(ctx context.Context, route cloudprovider.Route) error {
	routes, err := s.listRoutes(ctx, route.Destination)
	if len(routes) > 0 {
		return fmt.Errorf("DeleteRoute with the handle %v did not fail, yet %s is still listed; "+
			"put all that a delete needs into the handle, and return once the route is gone",
			route.Handle, route.Destination)
	}
	return err
}

func (s *suite) awaitNoRoute(ctx context.Context, route cloudprovider.Route) error {
	return s.eventually(ctx, func() error { return s.lacksRoute(ctx, route) })
}
