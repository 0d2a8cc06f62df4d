package upstream

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
)

type importedRoutes struct {
	routes k8scloud.Routes
	opts   Options
	taken  *takenDestinations
}

// takenListingAge is how long one listing serves the creates that must replace nothing.
const takenListingAge = 10 * time.Second

// takenDestinations makes up for upstream's CreateRoute, which may overwrite any route.
type takenDestinations struct {
	// lock is held during a listing, so that concurrent creates share it.
	lock     *semaphore.Weighted
	listedAt time.Time
	routes   map[netip.Prefix][]cloudprovider.Route
}

func importRoutes(routes k8scloud.Routes, opts Options) importedRoutes {
	return importedRoutes{routes: routes, opts: opts, taken: &takenDestinations{lock: semaphore.NewWeighted(1)}}
}

// checkFree returns an error unless req can replace no route that leads elsewhere.
func (r importedRoutes) checkFree(ctx context.Context, req cloudprovider.CreateRouteRequest) error {
	t, asked := r.taken, time.Now()
	if err := t.lock.Acquire(ctx, 1); err != nil {
		return err
	}
	defer t.lock.Release(1)
	if asked.Sub(t.listedAt) > takenListingAge || len(t.routes[req.Destination]) > 0 {
		began := time.Now()
		listed, err := r.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: req.ClusterName})
		if err != nil {
			return fmt.Errorf("check that %s has no route yet: %w", req.Destination, err)
		}
		t.listedAt, t.routes = began, map[netip.Prefix][]cloudprovider.Route{}
		for _, route := range listed {
			t.routes[route.Destination] = append(t.routes[route.Destination], route)
		}
	}
	leadsElsewhere := func(route cloudprovider.Route) bool { return !route.LeadsTo(req.Target) }
	if slices.ContainsFunc(t.routes[req.Destination], leadsElsewhere) {
		return fmt.Errorf("a route for %s to another target %w", req.Destination, cloudprovider.ErrAlreadyExists)
	}
	t.routes[req.Destination] = []cloudprovider.Route{{Target: req.Target}} // The next to ask lists again.
	return nil
}

// listedRoute is a route's handle: the route itself, in the provider's spelling,
// since DeleteRoute may depend on any field.
type listedRoute k8scloud.Route

func (r *listedRoute) String() string { return cmp.Or(r.Name, r.DestinationCIDR) }

// clone parts a route from the provider's cache, in which it may yet change.
func clone(route k8scloud.Route) *k8scloud.Route {
	route.TargetNodeAddresses = slices.Clone(route.TargetNodeAddresses)
	return &route
}

func (r importedRoutes) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	listed, err := r.routes.ListRoutes(ctx, req.ClusterName)
	if err != nil {
		return nil, r.opts.classify(err)
	}
	routes := make([]cloudprovider.Route, 0, len(listed))
	for _, route := range listed {
		if route == nil {
			continue
		}
		destination, err := cidr.Parse(route.DestinationCIDR)
		if err != nil {
			continue // A prefix list or the like, which no Node has.
		}
		route = clone(*route)
		routes = append(routes, cloudprovider.Route{
			Destination:      destination,
			Target:           cloudprovider.RouteTarget{NodeName: string(route.TargetNode), Addresses: route.TargetNodeAddresses},
			Blackhole:        route.Blackhole,
			FollowsAddresses: route.EnableNodeAddresses,
			Handle:           (*listedRoute)(route),
		})
	}
	return routes, nil
}

func (r importedRoutes) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	if req.KeepExisting {
		if err := r.checkFree(ctx, req); err != nil {
			return cloudprovider.Route{}, err
		}
	}
	return cloudprovider.Route{}, r.opts.classify(r.routes.CreateRoute(ctx, req.ClusterName, req.NameHint, &k8scloud.Route{
		TargetNode:          types.NodeName(req.Target.NodeName),
		TargetNodeAddresses: slices.Clone(req.Target.Addresses),
		DestinationCIDR:     req.Destination.String(),
	}))
}

func (r importedRoutes) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	listed, ok := req.Route.Handle.(*listedRoute)
	if !ok {
		return fmt.Errorf("%w: route %s did not come from this provider's ListRoutes; pass it exactly as listed",
			cloudprovider.ErrInvalid, req.Route.Destination)
	}
	return r.opts.classify(r.routes.DeleteRoute(ctx, req.ClusterName, clone(k8scloud.Route(*listed))))
}
