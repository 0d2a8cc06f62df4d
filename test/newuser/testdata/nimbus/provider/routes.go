package provider

import (
	"context"

	"k8s.io/apimachinery/pkg/types"
	cloudprovider "k8s.io/cloud-provider"

	"example.com/nimbus/sdk"
)

func (c Cloud) ListRoutes(context.Context, string) ([]*cloudprovider.Route, error) {
	account, err := c.API.Get()
	var routes []*cloudprovider.Route
	for destination, server := range account.Routes {
		_, alive := account.Servers[server]
		routes = append(routes, &cloudprovider.Route{
			Name: destination, DestinationCIDR: destination, TargetNode: types.NodeName(server), Blackhole: !alive,
		})
	}
	return routes, err
}

func (c Cloud) CreateRoute(_ context.Context, _, _ string, route *cloudprovider.Route) error {
	return c.API.Update(func(a *sdk.Account) { a.Routes[route.DestinationCIDR] = string(route.TargetNode) })
}

func (c Cloud) DeleteRoute(_ context.Context, _ string, route *cloudprovider.Route) error {
	return c.API.Update(func(a *sdk.Account) { delete(a.Routes, route.DestinationCIDR) })
}
