package provider

import (
	"context"

	"github.com/ccmkit/ccmkit/cloudprovider"

	"example.com/acme/sdk"
)

func (p Provider) ListRoutes(ctx context.Context, _ cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	found, err := p.API.Routes(ctx)
	if err != nil {
		return nil, withKind(err)
	}
	routes := make([]cloudprovider.Route, len(found))
	for i, route := range found {
		routes[i] = describe(route)
	}
	return routes, nil
}

func (p Provider) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	route, err := p.API.AddRoute(ctx, req.Destination, serverKey(req.Target))
	if err != nil {
		return cloudprovider.Route{}, withKind(err)
	}
	return describe(route), nil
}

func (p Provider) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	return withKind(p.API.RemoveRoute(ctx, req.Route.Handle.String()))
}

func describe(route sdk.Route) cloudprovider.Route {
	return cloudprovider.Route{
		Destination: route.Destination,
		Target:      cloudprovider.RouteTarget{ProviderID: scheme + route.ServerID},
		Blackhole:   !route.Active,
		Handle:      cloudprovider.RouteName(route.ID),
	}
}
