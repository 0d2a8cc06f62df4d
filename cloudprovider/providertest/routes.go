package providertest

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const concurrentNodes = 8

// The rules on which the advice rests.
const (
	ruleRoundTrip = "a route is listed until it is deleted"
	ruleAtOnce    = "calls may run at once"
)

func routeChecks() []check {
	return []check{
		{ruleRoundTrip, (*suite).routeRoundTrip},
		{"a route can be deleted as it was created", (*suite).deleteAsCreated},
		{"a Node with no provider ID can be routed", (*suite).routeByName},
		{"creating a route twice is harmless", (*suite).createTwice},
		{"a taken destination is no false success", (*suite).createOverAnother},
		advisory(check{"a route is kept on request", (*suite).keepExisting}),
		advisory(check{"a route is not given up for a machine that is gone", (*suite).createForNobody}),
		{"a unique handle deletes no later route", (*suite).uniqueHandle},
		{"a route outlives its machine", (*suite).routeOutlivesMachine},
		{ruleAtOnce, (*suite).concurrentCalls},
		{"a listing of routes shows writes in time", (*suite).routesShow},
	}
}

// routeRoundTrip gives one Node a route of each IP family, so they share a name hint.
func (s *suite) routeRoundTrip(ctx context.Context) error {
	m, err := s.launch(ctx)
	if err != nil {
		return err
	}
	if len(s.ClusterCIDRs) == 1 {
		s.note("One IP family was tried. If the provider routes both, give both in Harness.ClusterCIDRs.")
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
	if _, err := s.awaitRoute(ctx, destination, m); err != nil {
		return err
	}
	if created.Handle == nil && !created.Destination.IsValid() {
		return skipped("CreateRoute returns the zero Route, as it may")
	}
	if created.Destination != destination || !created.LeadsTo(cloudprovider.TargetOf(m.Node)) {
		return fmt.Errorf("CreateRoute of %s to %s returned %+v; "+
			"describe the route as a listing would, or return the zero Route", destination, m.Name, created)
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
	_, err = s.createRoute(ctx, route.Destination, m)
	if err != nil && !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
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
		return fmt.Errorf("the listed target %+v fits both %s and %s; list a provider ID that tells machines apart",
			held.Target, holder.Name, heir.Name)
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
func (s *suite) launchRival(
	ctx context.Context,
) (holder *machine, held cloudprovider.Route, rival *machine, err error) {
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
		return fmt.Errorf("CreateRoute with KeepExisting succeeded although %s leads to %s; return ErrAlreadyExists",
			held.Destination, holder.Name)
	}
	if !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("CreateRoute with KeepExisting failed: %w; "+
			"for a destination that is taken, return ErrAlreadyExists", err)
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
	_, err = s.createRoute(ctx, held.Destination, rival)
	if err == nil || errors.Is(err, cloudprovider.ErrAlreadyExists) {
		return fmt.Errorf("CreateRoute of %s to the terminated machine %s succeeded or said ErrAlreadyExists; "+
			"check the target before the destination", held.Destination, rival.Name)
	}
	_, err = s.awaitRoute(ctx, held.Destination, holder)
	return err
}

func (s *suite) uniqueHandle(ctx context.Context) error {
	_, old, heir, err := s.launchRival(ctx)
	if err != nil {
		return err
	}
	if !old.UniqueHandle {
		return skipped("the provider does not set UniqueHandle")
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
		return fmt.Errorf("%s is no longer listed once its machine is terminated; "+
			"list it with what you know of its target, or it is never deleted", route.Destination)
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
