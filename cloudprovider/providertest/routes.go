package providertest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// podCIDRIndexBits is the room for the Pod CIDRs of one run.
	podCIDRIndexBits = 5
	concurrentNodes  = 8
)

func routeChecks() []check {
	return []check{
		{"a route is listed until it is deleted", (*suite).routeRoundTrip},
		{"a route can be deleted as it was created", (*suite).deleteAsCreated},
		{"a Node with no provider ID can be routed", (*suite).routeByName},
		{"creating a route twice is harmless", (*suite).createTwice},
		{"a taken destination is no false success", (*suite).createOverAnother},
		{"a route is kept on request", (*suite).keepExisting},
		{"a route is not given up for a machine that is gone", (*suite).createForNobody},
		{"a unique handle deletes no later route", (*suite).uniqueHandle},
		{"a route outlives its machine", (*suite).routeOutlivesMachine},
		{"calls may run at once", (*suite).concurrentCalls},
	}
}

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
	route, err := s.caps.Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{
		ClusterName: s.ClusterName, NameHint: string(m.UID), Destination: destination, Target: cloudprovider.TargetOf(m.DeepCopy()),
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
	return slices.DeleteFunc(slices.Clone(routes), func(r cloudprovider.Route) bool { return r.Destination != destination }), nil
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

// awaitRoute returns the listed route that delivers a destination to a machine.
func (s *suite) awaitRoute(ctx context.Context, destination netip.Prefix, m *machine) (route cloudprovider.Route, err error) {
	err = s.eventually(ctx, func() error {
		routes, err := s.listRoutes(ctx, destination)
		if err != nil {
			return err
		}
		i := slices.IndexFunc(routes, func(r cloudprovider.Route) bool { return r.LeadsTo(cloudprovider.TargetOf(m.Node)) })
		switch {
		case len(routes) == 0:
			return fmt.Errorf("CreateRoute succeeded, yet %s is not listed; report success only once the route exists, and list every page and IP family", destination)
		case i < 0:
			return fmt.Errorf("CreateRoute to %s succeeded, yet %s is listed with the target %+v; list the target's provider ID or Node name, and return ErrAlreadyExists if another target has the destination",
				m.Name, destination, routes[0].Target)
		case routes[i].Blackhole || routes[i].Partial:
			return fmt.Errorf("the route %s to the running machine %s is listed as a blackhole or as partial; create it in every table that needs it", destination, m.Name)
		}
		route = routes[i]
		return nil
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

func (s *suite) awaitNoRoute(ctx context.Context, route cloudprovider.Route) error {
	return s.eventually(ctx, func() error {
		routes, err := s.listRoutes(ctx, route.Destination)
		if len(routes) > 0 {
			return fmt.Errorf("DeleteRoute with the handle %v did not fail, yet %s is still listed; put all that a delete needs into the handle, and return once the route is gone",
				route.Handle, route.Destination)
		}
		return err
	})
}

// routeRoundTrip gives one Node a route of each IP family, so they share a name hint.
func (s *suite) routeRoundTrip(ctx context.Context) error {
	m, err := s.launch(ctx)
	if err != nil {
		return err
	}
	var routes []cloudprovider.Route
	for _, cluster := range s.ClusterCIDRs {
		route, err := s.route(ctx, s.newDestination(cluster), m)
		if err != nil {
			return err
		}
		routes = append(routes, route)
	}
	for _, route := range routes {
		if _, err := s.awaitRoute(ctx, route.Destination, m); err != nil {
			return fmt.Errorf("after a write to the Node's other route, which has the same name hint: %w", err)
		}
		if err := s.unroute(ctx, route); err != nil {
			return err
		}
		if err := s.deleteRoute(ctx, route); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
			return fmt.Errorf("the second %w; for a route that is gone, return nil or ErrNotFound", err)
		}
	}
	return nil
}

func (s *suite) deleteAsCreated(ctx context.Context) error {
	m, err := s.launch(ctx)
	if err != nil {
		return err
	}
	destination := s.newDestination(s.ClusterCIDRs[0])
	created, err := s.createRoute(ctx, destination, m)
	if err != nil {
		return err
	}
	if _, err := s.awaitRoute(ctx, destination, m); err != nil || created.Handle == nil && !created.Destination.IsValid() {
		return err
	}
	if created.Destination != destination || !created.LeadsTo(cloudprovider.TargetOf(m.Node)) {
		return fmt.Errorf("CreateRoute of %s to %s returned %+v; describe the route as a listing would, or return the zero Route", destination, m.Name, created)
	}
	return s.unroute(ctx, created)
}

func (s *suite) routeByName(ctx context.Context) error {
	m, err := s.launch(ctx)
	if err != nil {
		return err
	}
	destination := s.newDestination(s.ClusterCIDRs[0])
	if _, err := s.createRoute(ctx, destination, &machine{Node: m.unregistered()}); err != nil {
		return fmt.Errorf("%w; find a target that has no provider ID by its name or addresses", err)
	}
	_, err = s.awaitRoute(ctx, destination, m)
	return err
}

func (s *suite) createTwice(ctx context.Context) error {
	m, route, err := s.launchRouted(ctx)
	if err != nil {
		return err
	}
	if _, err := s.createRoute(ctx, route.Destination, m); err != nil && !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("the second %w; for a route that exists, return nil or ErrAlreadyExists", err)
	}
	_, err = s.awaitRoute(ctx, route.Destination, m)
	return err
}

func (s *suite) createOverAnother(ctx context.Context) error {
	holder, held, err := s.launchRouted(ctx)
	if err != nil {
		return err
	}
	heir, err := s.launch(ctx)
	if err != nil {
		return err
	}
	if held.LeadsTo(cloudprovider.TargetOf(heir.Node)) {
		return fmt.Errorf("the listed target %+v fits both %s and %s; list a provider ID that tells machines apart", held.Target, holder.Name, heir.Name)
	}
	_, err = s.createRoute(ctx, held.Destination, heir)
	if err == nil {
		_, err = s.awaitRoute(ctx, held.Destination, heir)
		return err
	}
	if !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("%w; for a destination that is taken, return ErrAlreadyExists", err)
	}
	if err := s.unroute(ctx, held); err != nil {
		return err
	}
	_, err = s.route(ctx, held.Destination, heir)
	return err
}

// launchRival returns a routed machine, its route, and a second machine.
func (s *suite) launchRival(ctx context.Context) (holder *machine, held cloudprovider.Route, rival *machine, err error) {
	if holder, held, err = s.launchRouted(ctx); err == nil {
		rival, err = s.launch(ctx)
	}
	return holder, held, rival, err
}

func (s *suite) keepExisting(ctx context.Context) error {
	holder, held, rival, err := s.launchRival(ctx)
	if err != nil {
		return err
	}
	_, err = s.caps.Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{
		ClusterName: s.ClusterName, NameHint: string(rival.UID), Destination: held.Destination,
		Target: cloudprovider.TargetOf(rival.DeepCopy()), KeepExisting: true,
	})
	if err == nil {
		return fmt.Errorf("CreateRoute with KeepExisting succeeded although %s leads to %s; return ErrAlreadyExists", held.Destination, holder.Name)
	}
	if !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("CreateRoute with KeepExisting failed: %w; for a destination that is taken, return ErrAlreadyExists", err)
	}
	_, err = s.awaitRoute(ctx, held.Destination, holder)
	return err
}

func (s *suite) createForNobody(ctx context.Context) error {
	holder, held, rival, err := s.launchRival(ctx)
	if err != nil {
		return err
	}
	if err := s.terminate(ctx, rival); err != nil {
		return err
	}
	if _, err := s.createRoute(ctx, held.Destination, rival); err == nil || errors.Is(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("CreateRoute of %s to the terminated machine %s succeeded or said ErrAlreadyExists; "+
			"check the target before the destination", held.Destination, rival.Name)
	}
	_, err = s.awaitRoute(ctx, held.Destination, holder)
	return err
}

func (s *suite) uniqueHandle(ctx context.Context) error {
	_, old, heir, err := s.launchRival(ctx)
	if err != nil || !old.UniqueHandle {
		return err
	}
	if err := s.unroute(ctx, old); err != nil {
		return err
	}
	if _, err := s.route(ctx, old.Destination, heir); err != nil {
		return err
	}
	if err := s.deleteRoute(ctx, old); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
		return err
	}
	if _, err := s.awaitRoute(ctx, old.Destination, heir); err != nil {
		return fmt.Errorf("after a second delete of the route that it replaced, whose UniqueHandle was set: %w", err)
	}
	return nil
}

func (s *suite) routeOutlivesMachine(ctx context.Context) error {
	m, route, err := s.launchRouted(ctx)
	if err != nil {
		return err
	}
	if err := s.terminate(ctx, m); err != nil {
		return err
	}
	routes, err := s.listRoutes(ctx, route.Destination)
	if err != nil {
		return fmt.Errorf("%w; a target that cannot be resolved must not fail the listing", err)
	}
	if len(routes) == 0 {
		return fmt.Errorf("%s is no longer listed once its machine is terminated; list it with what you know of its target, or it is never deleted", route.Destination)
	}
	return s.unroute(ctx, routes[0])
}

// concurrentCalls finds lost updates, and data races when the detector is on.
func (s *suite) concurrentCalls(ctx context.Context) error {
	machines, err := s.launchMany(ctx, concurrentNodes)
	if err != nil {
		return err
	}
	routes := make([]cloudprovider.Route, len(machines))
	for i := range routes {
		routes[i].Destination = s.newDestination(s.ClusterCIDRs[0])
	}
	for _, step := range []func(i int) error{
		func(i int) error { return s.createWhenFree(ctx, routes[i].Destination, machines[i]) },
		func(i int) (err error) {
			routes[i], err = s.awaitRoute(ctx, routes[i].Destination, machines[i])
			return err
		},
		func(i int) error { return s.whenFree(ctx, func() error { return s.unroute(ctx, routes[i]) }) },
	} {
		if err := atOnce(len(machines), step); err != nil {
			return fmt.Errorf("with %d writes in flight, of which none may undo another: %w", len(machines), err)
		}
	}
	return nil
}

func (s *suite) createWhenFree(ctx context.Context, destination netip.Prefix, m *machine) error {
	return s.whenFree(ctx, func() error {
		_, err := s.createRoute(ctx, destination, m)
		return err
	})
}

// whenFree repeats a call for as long as the cloud is busy, as the controllers would.
func (s *suite) whenFree(ctx context.Context, call func() error) (err error) {
	_ = s.eventually(ctx, func() error {
		if err = call(); errors.Is(err, cloudprovider.ErrConflict) || errors.Is(err, cloudprovider.ErrThrottled) {
			return err
		}
		return nil
	})
	return err
}

func atOnce(n int, do func(i int) error) error {
	var group errgroup.Group
	for i := range n {
		group.Go(func() error { return recovering(func() error { return do(i) }) })
	}
	return group.Wait()
}
