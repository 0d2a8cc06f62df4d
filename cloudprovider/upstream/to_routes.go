package upstream

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
)

// exportedRoutes translates between upstream, which knows a route's target by
// its Node's name alone, and providers that know it by provider ID.
type exportedRoutes struct {
	routes cloudprovider.Routes

	// nodes is set before any call, or never. Without it, names pass as they are.
	nodes coreinformers.NodeInformer

	mu sync.Mutex
	// listed is the last listing, since upstream's Route has no room for a handle.
	listed map[routeKey]cloudprovider.Route
}

type routeKey struct {
	name, destination string
	target            types.NodeName
}

func keyOf(route *k8scloud.Route) routeKey {
	return routeKey{route.Name, route.DestinationCIDR, route.TargetNode}
}

func (e *exportedRoutes) watch(nodes coreinformers.NodeInformer) {
	nodes.Informer() // The factory starts only the informers that were asked for.
	e.nodes = nodes
}

func (e *exportedRoutes) ListRoutes(ctx context.Context, clusterName string) ([]*k8scloud.Route, error) {
	found, err := e.routes.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: clusterName})
	if err != nil {
		return nil, retryable(err)
	}
	owners, err := e.owners()
	if err != nil {
		return nil, err
	}
	var routes []*k8scloud.Route
	listed := make(map[routeKey]cloudprovider.Route, len(found))
	for _, route := range found {
		target, owner := route.Target, owners[route.Destination]
		switch {
		case owner != nil && route.LeadsTo(cloudprovider.TargetOf(owner)):
			if route.Partial {
				continue // So that upstream creates it again.
			}
			target.NodeName = owner.Name
		case route.Foreign:
			continue // Upstream would delete it.
		case owner == nil && !route.Blackhole && target.NodeName == "" && target.ProviderID == "" && len(target.Addresses) == 0:
			continue // A gateway's, which upstream would delete if it merely overlapped the cluster CIDR.
		case owner != nil && target.NodeName == owner.Name:
			target.NodeName = "" // It leads to an earlier machine of that name.
		}
		out := &k8scloud.Route{
			DestinationCIDR:     route.Destination.String(),
			TargetNode:          types.NodeName(target.NodeName),
			TargetNodeAddresses: target.Addresses,
			EnableNodeAddresses: route.FollowsAddresses,
			Blackhole:           route.Blackhole,
		}
		if route.Handle != nil {
			out.Name = route.Handle.String()
		}
		routes, listed[keyOf(out)] = append(routes, out), route
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.listed = listed
	return routes, nil
}

// owners returns the Node that has each Pod CIDR.
func (e *exportedRoutes) owners() (map[netip.Prefix]*v1.Node, error) {
	owners := map[netip.Prefix]*v1.Node{}
	if e.nodes == nil {
		return owners, nil
	}
	if !e.nodes.Informer().HasSynced() {
		return nil, errors.New("routes cannot be matched to Nodes until the Node informer has synced")
	}
	all, err := e.nodes.Lister().List(labels.Everything())
	for _, node := range all {
		for _, text := range node.Spec.PodCIDRs {
			if destination, err := cidr.Parse(text); err == nil {
				owners[destination] = node
			}
		}
	}
	return owners, err
}

func (e *exportedRoutes) CreateRoute(ctx context.Context, clusterName, nameHint string, route *k8scloud.Route) error {
	destination, err := cidr.Parse(route.DestinationCIDR)
	if err != nil {
		return cloudprovider.WithKind(err, cloudprovider.ErrInvalid)
	}
	target := cloudprovider.RouteTarget{NodeName: string(route.TargetNode), Addresses: route.TargetNodeAddresses}
	if e.nodes != nil {
		if node, err := e.nodes.Lister().Get(target.NodeName); err == nil {
			target.ProviderID = node.Spec.ProviderID
		}
	}
	_, err = e.routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{
		ClusterName: clusterName,
		NameHint:    nameHint,
		Destination: destination,
		Target:      target,
	})
	return retryable(err)
}

func (e *exportedRoutes) DeleteRoute(ctx context.Context, clusterName string, route *k8scloud.Route) error {
	listed, ok := e.recall(route)
	if !ok {
		if _, err := e.ListRoutes(ctx, clusterName); err != nil {
			return fmt.Errorf("find route %s: %w", route.DestinationCIDR, err)
		}
		if listed, ok = e.recall(route); !ok {
			return nil
		}
	}
	err := e.routes.DeleteRoute(ctx, cloudprovider.DeleteRouteRequest{ClusterName: clusterName, Route: listed})
	if errors.Is(err, cloudprovider.ErrNotFound) {
		return nil
	}
	return retryable(err)
}

func (e *exportedRoutes) recall(route *k8scloud.Route) (cloudprovider.Route, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	listed, ok := e.listed[keyOf(route)]
	return listed, ok
}
