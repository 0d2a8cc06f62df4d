package gce

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// The collections that have rules of their own.
const (
	collectionAddresses       = "addresses"
	collectionAutoscalers     = "autoscalers"
	collectionBackendServices = "backendServices"
	collectionDisks           = "disks"
	collectionFirewalls       = "firewalls"
	collectionForwardingRules = "forwardingRules"
	collectionGroups          = "instanceGroups"
	collectionInstances       = "instances"
	collectionManagedGroups   = "instanceGroupManagers"
	collectionNetworks        = "networks"
	collectionRouters         = "routers"
	collectionRoutes          = "routes"
	collectionSnapshots       = "snapshots"
	collectionSubnetworks     = "subnetworks"
	collectionTemplates       = "instanceTemplates"
)

// resourceType is how to list and delete one collection.
type resourceType struct {
	name       cloudprovider.ResourceType
	collection string
	list       lister
	// delete is empty for a type that is only reported.
	delete map[scope]deleter
}

type (
	lister  func(ctx context.Context, project, filter string) (map[ref]*object, gaps, error)
	deleter func(ctx context.Context, api *compute.Service, r ref) error
	// in has a deleter for each scope that the type occurs in.
	in = map[scope]deleter
)

func resourceTypes(api *compute.Service) []resourceType {
	return []resourceType{
		{"autoscaler", collectionAutoscalers, aggregated(api.Autoscalers.AggregatedList, autoscalerObject), in{
			zonal: local(api.Autoscalers.Delete, ""), regional: local(api.RegionAutoscalers.Delete, "")}},
		{"managed-instance-group", collectionManagedGroups,
			aggregated(api.InstanceGroupManagers.AggregatedList, managedGroupObject), in{
				zonal:    local(api.InstanceGroupManagers.Delete, ""),
				regional: local(api.RegionInstanceGroupManagers.Delete, "")}},
		{"instance-group", collectionGroups, aggregated(api.InstanceGroups.AggregatedList, groupObject), in{
			zonal: local(api.InstanceGroups.Delete, "")}},
		{"instance-template", collectionTemplates, aggregated(api.InstanceTemplates.AggregatedList, templateObject), in{
			global: whole(api.InstanceTemplates.Delete, ""), regional: local(api.RegionInstanceTemplates.Delete, "")}},
		{"instance", collectionInstances, aggregated(api.Instances.AggregatedList, instanceObject), in{
			zonal: local(api.Instances.Delete, "")}},
		{"disk", collectionDisks, aggregated(api.Disks.AggregatedList, diskObject), in{
			zonal: local(api.Disks.Delete, ""), regional: local(api.RegionDisks.Delete, "")}},

		{"forwarding-rule", collectionForwardingRules, aggregated(api.ForwardingRules.AggregatedList, forwardingRuleObject), in{
			global: whole(api.GlobalForwardingRules.Delete, "global"), regional: local(api.ForwardingRules.Delete, "")}},
		{"target-pool", "targetPools", aggregated(api.TargetPools.AggregatedList, targetPoolObject), in{
			regional: local(api.TargetPools.Delete, "")}},
		{"target-instance", "targetInstances", aggregated(api.TargetInstances.AggregatedList, targetInstanceObject), in{
			zonal: local(api.TargetInstances.Delete, "")}},
		{"target-http-proxy", "targetHttpProxies", aggregated(api.TargetHttpProxies.AggregatedList, httpProxyObject), in{
			global: whole(api.TargetHttpProxies.Delete, ""), regional: local(api.RegionTargetHttpProxies.Delete, "region")}},
		{"target-https-proxy", "targetHttpsProxies", aggregated(api.TargetHttpsProxies.AggregatedList, httpsProxyObject), in{
			global: whole(api.TargetHttpsProxies.Delete, ""), regional: local(api.RegionTargetHttpsProxies.Delete, "region")}},
		{"target-tcp-proxy", "targetTcpProxies", aggregated(api.TargetTcpProxies.AggregatedList, tcpProxyObject), in{
			global: whole(api.TargetTcpProxies.Delete, ""), regional: local(api.RegionTargetTcpProxies.Delete, "region")}},
		{"target-ssl-proxy", "targetSslProxies", plain(api.TargetSslProxies.List, sslProxyObject), in{
			global: whole(api.TargetSslProxies.Delete, "")}},
		{"url-map", "urlMaps", aggregated(api.UrlMaps.AggregatedList, urlMapObject), in{
			global: whole(api.UrlMaps.Delete, ""), regional: local(api.RegionUrlMaps.Delete, "region")}},
		{"backend-service", collectionBackendServices, aggregated(api.BackendServices.AggregatedList, backendServiceObject), in{
			global: whole(api.BackendServices.Delete, ""), regional: local(api.RegionBackendServices.Delete, "region")}},
		{"network-endpoint-group", "networkEndpointGroups",
			aggregated(api.NetworkEndpointGroups.AggregatedList, endpointGroupObject), in{
				global:   whole(api.GlobalNetworkEndpointGroups.Delete, "global"),
				regional: local(api.RegionNetworkEndpointGroups.Delete, "region"),
				zonal:    local(api.NetworkEndpointGroups.Delete, "")}},
		{"health-check", "healthChecks", aggregated(api.HealthChecks.AggregatedList, healthCheckObject), in{
			global: whole(api.HealthChecks.Delete, ""), regional: local(api.RegionHealthChecks.Delete, "region")}},
		{"http-health-check", "httpHealthChecks", plain(api.HttpHealthChecks.List, httpHealthCheckObject), in{
			global: whole(api.HttpHealthChecks.Delete, "")}},

		{"address", collectionAddresses, aggregated(api.Addresses.AggregatedList, addressObject), in{
			global: whole(api.GlobalAddresses.Delete, "global"), regional: local(api.Addresses.Delete, "")}},
		{"firewall", collectionFirewalls, plain(api.Firewalls.List, firewallObject), in{
			global: whole(api.Firewalls.Delete, "")}},
		{"route", collectionRoutes, plain(api.Routes.List, routeObject), in{
			global: whole(api.Routes.Delete, "")}},
		{"router", collectionRouters, aggregated(api.Routers.AggregatedList, routerObject), in{
			regional: local(api.Routers.Delete, "")}},
		{"subnetwork", collectionSubnetworks, aggregated(api.Subnetworks.AggregatedList, subnetworkObject), in{
			regional: local(api.Subnetworks.Delete, "")}},
		{"network", collectionNetworks, plain(api.Networks.List, networkObject), in{
			global: whole(api.Networks.Delete, "")}},

		{"snapshot", collectionSnapshots, plain(api.Snapshots.List, snapshotObject), in{
			global: whole(api.Snapshots.Delete, "")}},
		{"image", "images", plain(api.Images.List, imageObject), nil},
		{"ssl-certificate", "sslCertificates", aggregated(api.SslCertificates.AggregatedList, certificateObject), nil},
		{"vpn-gateway", "vpnGateways", aggregated(api.VpnGateways.AggregatedList, vpnGatewayObject), nil},
		{"vpn-tunnel", "vpnTunnels", aggregated(api.VpnTunnels.AggregatedList, vpnTunnelObject), nil},
	}
}

// isOptional reports whether the other types can be deleted safely without a listing of this one.
func (t resourceType) isOptional() bool {
	return t.delete == nil || t.collection == collectionSnapshots
}

// carriesLabels reports whether the API has labels for a collection.
func carriesLabels(collection string) bool {
	return slices.Contains([]string{
		collectionInstances, collectionDisks, collectionSnapshots, collectionAddresses, collectionForwardingRules,
	}, collection)
}

type listCall[C, P any] interface {
	pager[P]
	Filter(string) C
}

type aggregatedCall[C, P any] interface {
	listCall[C, P]
	IncludeAllScopes(bool) C
}

func plain[C listCall[C, P], P, T any](list func(project string) C, convert func(*T) *object) lister {
	return func(ctx context.Context, project, filter string) (map[ref]*object, gaps, error) {
		items, missed, err := collect[T, P](ctx, list(project).Filter(filter))
		objects := make(map[ref]*object, len(items))
		for r, item := range items {
			objects[r] = convert(item)
		}
		return objects, missed, err
	}
}

// aggregated asks for all scopes, or older types leave out their newer ones.
func aggregated[C aggregatedCall[C, P], P, T any](list func(project string) C, convert func(*T) *object) lister {
	return plain[C, P](func(project string) C { return list(project).IncludeAllScopes(true) }, convert)
}

// local deletes in a zone or region. Some permissions put a prefix before the
// collection, as in compute.regionUrlMaps.delete.
func local[C writeCall[C]](call func(project, location, name string) C, prefix string) deleter {
	return func(ctx context.Context, api *compute.Service, r ref) error {
		collection := r.collection
		if prefix != "" {
			collection = prefix + strings.ToUpper(collection[:1]) + collection[1:]
		}
		return write(ctx, api, call(r.project, r.location, r.name), r, "compute."+collection+".delete")
	}
}

// whole is local for a global resource.
func whole[C writeCall[C]](call func(project, name string) C, prefix string) deleter {
	return local(func(project, _, name string) C { return call(project, name) }, prefix)
}
