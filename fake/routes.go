package fake

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// RouteConflict is what a cloud does with a new route whose destination is taken.
// Later releases may add more.
type RouteConflict int

const (
	// RejectRoute fails with [cloudprovider.ErrAlreadyExists], even if the
	// route that exists leads to the same machine.
	RejectRoute RouteConflict = iota
	// OverwriteRoute replaces the route that exists. Such a cloud knows a route
	// by its destination, so a late delete removes the replacement.
	OverwriteRoute
	// DuplicateRoute adds a second route, unless one leads to the same machine.
	DuplicateRoute
)

// route is a route through time.
type route struct {
	cloudprovider.Route
	// machine is nil if the target is none of the cloud's instances.
	machine *machine
	exists  timeline[bool]
}

// seen returns the route as it was lag ago.
func (r *route) seen(lag time.Duration) cloudprovider.Route {
	seen := r.Route
	seen.Target.Addresses = slices.Clone(seen.Target.Addresses)
	if r.machine != nil && !r.machine.seen(lag, false).State.runsCode() {
		seen.Blackhole = true
	}
	return seen
}

type routeStore struct {
	byDestination map[netip.Prefix][]*route
	// order caches the sorted destinations, and is nil when they have changed.
	order          []netip.Prefix
	count, created int
}

func newRouteStore() routeStore { return routeStore{byDestination: map[netip.Prefix][]*route{}} }

// to returns the routes that exist for a destination.
func (s *routeStore) to(destination netip.Prefix) []*route {
	return slices.DeleteFunc(slices.Clone(s.byDestination[destination]), func(r *route) bool { return !r.exists.current() })
}

// list returns the routes as they were lag ago.
func (s *routeStore) list(lag time.Duration) []cloudprovider.Route {
	if s.order == nil {
		s.order = slices.SortedFunc(maps.Keys(s.byDestination), netip.Prefix.Compare)
	}
	routes := make([]cloudprovider.Route, 0, s.count)
	for _, destination := range s.order {
		for _, r := range s.byDestination[destination] {
			if existed, _ := r.exists.ago(lag); existed {
				routes = append(routes, r.seen(lag))
			}
		}
	}
	return routes
}

// AddRoute puts any route into the cloud, beside those that its destination
// has and whatever the quota. It may be partial or foreign, or have a target that
// is empty or unknown. The result is the route as it will be listed.
func (c *Cloud) AddRoute(r cloudprovider.Route) cloudprovider.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	r.Target.Addresses = slices.Clone(r.Target.Addresses)
	return c.addRoute(r, c.instances.ofNode(r.Target.NodeName, r.Target.ProviderID))
}

// RemoveRoutes removes every route for exactly the given destination.
func (c *Cloud) RemoveRoutes(destination netip.Prefix) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.removeRoutes(c.routes.to(destination)...)
}

// Routes returns the truth about the routes for the given destinations, or
// about all routes, in order of destination, if none is given. A route is a
// blackhole while its machine runs no code.
func (c *Cloud) Routes(destinations ...netip.Prefix) []cloudprovider.Route {
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(destinations) == 0 {
		return c.routes.list(0)
	}
	var routes []cloudprovider.Route
	for _, destination := range destinations {
		for _, r := range c.routes.to(destination) {
			routes = append(routes, r.seen(0))
		}
	}
	return routes
}

func (c *Cloud) addRoute(listed cloudprovider.Route, m *machine) cloudprovider.Route {
	s := &c.routes
	s.count++
	s.created++
	if listed.Handle == nil {
		listed.Handle = cloudprovider.RouteName(fmt.Sprintf("route-%06d", s.created))
		listed.UniqueHandle = c.opts.RouteConflict != OverwriteRoute
	}
	r := &route{Route: listed, machine: m}
	r.exists.set(true, c.retention)
	if len(s.byDestination[r.Destination]) == 0 {
		s.order = nil
	}
	s.byDestination[r.Destination] = append(s.byDestination[r.Destination], r)
	return r.seen(0)
}

func (c *Cloud) removeRoutes(routes ...*route) {
	s := &c.routes
	for _, r := range routes {
		s.count--
		r.exists.set(false, c.retention)
		c.forgetLater(func() {
			rest := slices.DeleteFunc(s.byDestination[r.Destination], func(other *route) bool { return other == r })
			if s.byDestination[r.Destination] = rest; len(rest) == 0 {
				delete(s.byDestination, r.Destination)
				s.order = nil
			}
		})
	}
}

// routeAPI is the Routes capability.
type routeAPI struct{ *Cloud }

func (c routeAPI) ListRoutes(ctx context.Context, _ cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	var routes []cloudprovider.Route
	err := c.call(ctx, ListRoutes, nil, func(e effects) error {
		if !e.hides() {
			routes = c.routes.list(e.lagFor())
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return routes, nil
}

func (c routeAPI) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	var created cloudprovider.Route
	targets := []string{req.Destination.String(), req.Target.NodeName}
	err := c.call(ctx, CreateRoute, targets, func(e effects) (err error) {
		m := c.instances.ofNode(req.Target.NodeName, req.Target.ProviderID)
		switch {
		case !req.Destination.IsValid() || req.Destination != req.Destination.Masked():
			return fmt.Errorf("destination %s is %w: it must be a network with no host bits set",
				req.Destination, cloudprovider.ErrInvalid)
		case m == nil || m.current().State.ended() || e.hides(targets...):
			return errNoInstance(req.Target.NodeName)
		}
		created, err = c.createRoute(req.Destination, m, req.KeepExisting)
		return err
	})
	if err != nil {
		return cloudprovider.Route{}, err
	}
	return created, nil
}

func (c *Cloud) createRoute(destination netip.Prefix, m *machine, keepExisting bool) (cloudprovider.Route, error) {
	taken := c.routes.to(destination)
	same := slices.IndexFunc(taken, func(r *route) bool { return r.machine == m && !r.Blackhole })
	mustStay := slices.ContainsFunc(taken, func(r *route) bool { return r.machine != m && (keepExisting || r.Foreign) })
	var replaced []*route
	switch mode := c.opts.RouteConflict; {
	case same >= 0 && taken[same].Partial:
		replaced = taken[same : same+1]
	case mode == OverwriteRoute && !mustStay:
		replaced = taken
	case mode == DuplicateRoute && same >= 0:
		return taken[same].seen(0), nil
	case mustStay, mode == RejectRoute && len(taken) > 0:
		return cloudprovider.Route{}, fmt.Errorf("a route for %s %w", destination, cloudprovider.ErrAlreadyExists)
	}
	if quota := c.opts.RouteQuota; quota > 0 && len(replaced) == 0 && c.routes.count >= quota {
		return cloudprovider.Route{}, fmt.Errorf("%w: the network may have %d routes", cloudprovider.ErrQuota, quota)
	}
	c.removeRoutes(replaced...)
	target := cloudprovider.RouteTarget{NodeName: m.current().Name, ProviderID: m.current().ProviderID}
	return c.addRoute(cloudprovider.Route{Destination: destination, Target: target}, m), nil
}

func (c routeAPI) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	destination, handle := req.Route.Destination, req.Route.Handle
	targets := []string{destination.String(), req.Route.Target.NodeName}
	return c.call(ctx, DeleteRoute, targets, func(e effects) error {
		if handle == nil {
			return fmt.Errorf("a route with no handle is %w: delete %s as it was listed", cloudprovider.ErrInvalid, destination)
		}
		doomed := c.routes.to(destination)
		if i := slices.IndexFunc(doomed, func(r *route) bool { return r.Handle.String() == handle.String() }); i >= 0 {
			doomed = doomed[i : i+1]
		} else if c.opts.RouteConflict != OverwriteRoute {
			doomed = nil
		}
		if len(doomed) == 0 || e.hides(targets...) {
			return fmt.Errorf("route %s for %s was %w", handle, destination, cloudprovider.ErrNotFound)
		}
		c.removeRoutes(doomed...)
		return nil
	})
}
