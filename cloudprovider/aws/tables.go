package aws

import (
	"cmp"
	"context"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// routeTable is a route table as one request showed it.
type routeTable struct {
	id, vpcID string
	// clusters are those that its tags name.
	clusters []string
	routes   map[netip.Prefix]tableRoute
}

// tableRoute is one entry of a table. Propagated routes are left out, since a
// static route to the same destination outranks them.
type tableRoute struct {
	instanceID, interfaceID, gatewayID string
	blackhole                          bool
	// local marks the route to the VPC's own range.
	local bool
}

// hop names the route's target, or is empty for a gateway.
func (r tableRoute) hop() string { return cmp.Or(r.instanceID, r.interfaceID) }

// mayBePodRoute is false for a working route to a gateway. Somebody made that on
// purpose, even inside the cluster CIDR, and the vendor's manager leaves it too.
func (r tableRoute) mayBePodRoute() bool { return !r.local && (r.hop() != "" || r.blackhole) }

func readTable(table types.RouteTable) routeTable {
	t := routeTable{id: aws.ToString(table.RouteTableId), vpcID: aws.ToString(table.VpcId), routes: map[netip.Prefix]tableRoute{}}
	t.clusters = ec2Tags(table.Tags).clusters()
	for _, route := range table.Routes {
		cidr := cmp.Or(aws.ToString(route.DestinationCidrBlock), aws.ToString(route.DestinationIpv6CidrBlock))
		destination, err := netip.ParsePrefix(cidr)
		local := route.Origin == types.RouteOriginCreateRouteTable || aws.ToString(route.GatewayId) == "local"
		if err != nil || !local && route.Origin != "" && route.Origin != types.RouteOriginCreateRoute {
			continue
		}
		t.routes[destination.Masked()] = tableRoute{
			instanceID: aws.ToString(route.InstanceId), interfaceID: aws.ToString(route.NetworkInterfaceId),
			gatewayID: aws.ToString(cmp.Or(
				route.GatewayId, route.VpcPeeringConnectionId, route.TransitGatewayId, route.NatGatewayId,
			)),
			blackhole: route.State == types.RouteStateBlackhole, local: local,
		}
	}
	return t
}

func describeTables(ctx context.Context, client *ec2.Client, filters []types.Filter) ([]types.RouteTable, error) {
	in := &ec2.DescribeRouteTablesInput{Filters: filters, MaxResults: aws.Int32(maxTablePage)}
	return allPages(ctx, ec2.NewDescribeRouteTablesPaginator(client, in),
		func(page *ec2.DescribeRouteTablesOutput) []types.RouteTable { return page.RouteTables })
}

// tableFinder finds the tables that must hold a cluster's routes. Its methods
// take a request's cluster name.
type tableFinder struct {
	ec2        *ec2.Client
	cluster    *clusterResolver
	configured []string
	vpcID      string

	last       memo[string, []routeTable]
	guessedIDs memo[string, []string]
	shared     sharedRead[string, map[string]foundTables]
}

type foundTables struct {
	tables []routeTable
	err    error
}

func newTableFinder(client *ec2.Client, cluster *clusterResolver, opts Options) *tableFinder {
	f := &tableFinder{
		ec2:        client,
		cluster:    cluster,
		configured: opts.RouteTableIDs,
		vpcID:      opts.VPCID,
		last:       newMemo[string, []routeTable](briefly),
	}
	f.guessedIDs = newMemo[string, []string](briefly)
	f.shared = newSharedRead(lookupWindow, func(ctx context.Context, names []string) (map[string]foundTables, error) {
		found := map[string]foundTables{}
		for _, name := range sortedSet(names) {
			tables, err := f.read(ctx, name)
			found[name] = foundTables{tables, err}
		}
		return found, nil
	})
	return f
}

// recent is for a caller that needs to know the tables, and not their routes.
func (f *tableFinder) recent(ctx context.Context, clusterName string) ([]routeTable, error) {
	if tables, ok := f.last.get(clusterName); ok {
		return tables, nil
	}
	return f.current(ctx, clusterName)
}

// current is read, in a request that concurrent callers share.
func (f *tableFinder) current(ctx context.Context, clusterName string) ([]routeTable, error) {
	found, err := f.shared.get(ctx, clusterName)
	return found[clusterName].tables, cmp.Or(err, found[clusterName].err)
}

// read returns at least one table, in the order of their IDs.
func (f *tableFinder) read(ctx context.Context, clusterName string) ([]routeTable, error) {
	var found []types.RouteTable
	var err error
	if len(f.configured) > 0 {
		found, err = f.readConfigured(ctx)
	} else {
		found, err = f.readTagged(ctx, clusterName)
	}
	if err != nil {
		return nil, err
	}
	tables := mapSlice(found, readTable)
	slices.SortFunc(tables, func(a, b routeTable) int { return cmp.Compare(a.id, b.id) })
	tables = slices.CompactFunc(tables, func(a, b routeTable) bool { return a.id == b.id })
	for _, table := range tables {
		if table.vpcID != tables[0].vpcID {
			// One of the VPCs may hold another cluster of the same name.
			return nil, errorOfKind(cloudprovider.ErrInvalid,
				"route table %s is in %s and %s is in %s; set VPC or RouteTableID in the cloud config to the cluster's own",
				tables[0].id, tables[0].vpcID, table.id, table.vpcID)
		}
	}
	f.last.put(clusterName, tables)
	return tables, nil
}

func (f *tableFinder) readConfigured(ctx context.Context) ([]types.RouteTable, error) {
	found, err := describeTables(ctx, f.ec2, filterBy("route-table-id", f.configured...))
	if err != nil {
		return nil, err
	}
	for _, id := range f.configured {
		if !slices.ContainsFunc(found, func(t types.RouteTable) bool { return aws.ToString(t.RouteTableId) == id }) {
			return nil, errorOfKind(cloudprovider.ErrInvalid,
				"route table %s is not in this account and region; correct RouteTableID in the cloud config", id)
		}
	}
	return found, nil
}

func (f *tableFinder) readTagged(ctx context.Context, clusterName string) ([]types.RouteTable, error) {
	cluster, err := f.cluster.resolve(ctx, clusterName)
	if err != nil {
		return nil, err
	}
	found, err := describeTables(ctx, f.ec2, filterBy("tag-key", clusterTagPrefix+cluster, legacyClusterTag))
	if err != nil {
		return nil, err
	}
	found = slices.DeleteFunc(found, func(t types.RouteTable) bool {
		return !ec2Tags(t.Tags).name(cluster) || f.vpcID != "" && aws.ToString(t.VpcId) != f.vpcID
	})
	if len(found) == 0 {
		return nil, errorOfKind(cloudprovider.ErrInvalid,
			"no route table in %s has the tag %q; check the cluster's name "+
				"(--cluster-name, or KubernetesClusterID in the cloud config), and then tag its tables or set RouteTableID",
			cmp.Or(f.vpcID, "this account and region"), clusterTagPrefix+cluster)
	}
	return found, nil
}

// destinationFields spells a destination in the field for its family.
func destinationFields(destination netip.Prefix) (ipv4, ipv6 *string) {
	if destination.Addr().Is4() {
		return aws.String(destination.String()), nil
	}
	return nil, aws.String(destination.String())
}

func deleteRoute(ctx context.Context, client *ec2.Client, tableID string, destination netip.Prefix) error {
	in := &ec2.DeleteRouteInput{RouteTableId: &tableID}
	in.DestinationCidrBlock, in.DestinationIpv6CidrBlock = destinationFields(destination)
	_, err := client.DeleteRoute(ctx, in)
	return err
}
