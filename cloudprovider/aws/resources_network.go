package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func (c *clients) listNATs(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeNatGatewaysInput{Filter: filterBy("nat-gateway-id", ids...), MaxResults: aws.Int32(maxPage)}
	return allPages(ctx, ec2.NewDescribeNatGatewaysPaginator(c.ec2, in), func(page *ec2.DescribeNatGatewaysOutput) []*item {
		return mapSlice(page.NatGateways, func(nat types.NatGateway) *item {
			it := newItem(typeNAT, nat.NatGatewayId, nat.VpcId, ec2Tags(nat.Tags))
			// AWS removes a gateway that failed to start by itself.
			it.Done = nat.State == types.NatGatewayStateDeleted || nat.State == types.NatGatewayStateFailed
			it.public = nat.ConnectivityType != types.ConnectivityTypePrivate
			for _, address := range nat.NatGatewayAddresses {
				it.blocks(typeAddress, aws.ToString(address.AllocationId))
				it.parts = append(it.parts, refTo(typeInterface, address.NetworkInterfaceId))
			}
			return it.runsIn(aws.ToString(nat.SubnetId)).blocks(typeVPC, it.vpcID)
		})
	})
}

func (c *clients) deleteNAT(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteNatGateway(ctx, &ec2.DeleteNatGatewayInput{NatGatewayId: &r.ID})
	return err
}

func (c *clients) listInterfaces(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeNetworkInterfacesInput{
		Filters:                 filterBy("network-interface-id", ids...),
		MaxResults:              aws.Int32(maxPage),
		IncludeManagedResources: aws.Bool(true),
	}
	pages := ec2.NewDescribeNetworkInterfacesPaginator(c.ec2, in)
	return allPages(ctx, pages, func(page *ec2.DescribeNetworkInterfacesOutput) []*item {
		return mapSlice(page.NetworkInterfaces, interfaceItem)
	})
}

func interfaceItem(eni types.NetworkInterface) *item {
	it := newItem(typeInterface, eni.NetworkInterfaceId, eni.VpcId, ec2Tags(eni.TagSet))
	description := aws.ToString(eni.Description)
	it.Name = cmp.Or(it.Name, description)
	it.public = eni.Association != nil && aws.ToString(eni.Association.PublicIp) != ""
	switch a := eni.Attachment; {
	case a != nil && aws.ToString(a.InstanceId) != "":
		it.holder, it.goesWithHolder = refTo(typeInstance, a.InstanceId), aws.ToBool(a.DeleteOnTermination)
	case aws.ToBool(eni.RequesterManaged) || a != nil && a.Status == types.AttachmentStatusAttached:
		it.service = cmp.Or(description, string(eni.InterfaceType), "an interface of a service")
		if name, ok := strings.CutPrefix(description, "ELB "); ok {
			it.holder, it.goesWithHolder = ref{Type: typeClassicLB, ID: name}, true
		} else if id, ok := strings.CutPrefix(description, "Interface for NAT Gateway "); ok {
			it.holder, it.goesWithHolder = ref{Type: typeNAT, ID: id}, true
		}
	}
	for _, group := range eni.Groups {
		it.blocks(typeSecurityGroup, aws.ToString(group.GroupId))
	}
	if it.service != "" || it.holder.ID != "" {
		it.needs(typeSubnet, aws.ToString(eni.SubnetId))
	}
	return it.blocks(typeSubnet, aws.ToString(eni.SubnetId))
}

func (c *clients) deleteInterface(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteNetworkInterface(ctx, &ec2.DeleteNetworkInterfaceInput{NetworkInterfaceId: &r.ID})
	return err
}

// listAddresses puts an address inside no network, so it is never a leftover:
// it blocks nothing, and once released it cannot be had again.
func (c *clients) listAddresses(ctx context.Context, ids []string) ([]*item, error) {
	out, err := c.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: filterBy("allocation-id", ids...)})
	if err != nil {
		return nil, err
	}
	return mapSlice(out.Addresses, func(address types.Address) *item {
		it := newItem(typeAddress, address.AllocationId, nil, ec2Tags(address.Tags))
		it.Name = cmp.Or(it.Name, aws.ToString(address.PublicIp))
		it.after = []ref{refTo(typeInterface, address.NetworkInterfaceId), refTo(typeInstance, address.InstanceId)}
		return it
	}), nil
}

func (c *clients) releaseAddress(ctx context.Context, r cloudprovider.Resource) error {
	// Without its border group, an address in a Local Zone is "not found".
	in := &ec2.ReleaseAddressInput{AllocationId: &r.ID}
	out, err := c.ec2.DescribeAddresses(ctx, &ec2.DescribeAddressesInput{Filters: filterBy("allocation-id", r.ID)})
	if err != nil {
		return err
	}
	for _, address := range out.Addresses {
		in.NetworkBorderGroup = address.NetworkBorderGroup
	}
	_, err = c.ec2.ReleaseAddress(ctx, in)
	if _, unclear := refusedWith(err, "AuthFailure", "InvalidAddress.NotFound"); !unclear {
		return err
	}
	// EC2 says these of an address that a NAT gateway is still letting go of, of one
	// in another border group, and of one that has passed to another account.
	shown, listErr := c.listAddresses(ctx, []string{r.ID})
	switch {
	case listErr != nil:
		return listErr
	case len(shown) == 0:
		return errorOfKind(cloudprovider.ErrNotFound, "%s is released", r.ID)
	}
	return errorOfKind(cloudprovider.ErrInUse, "%s is still associated", r.ID)
}

func (c *clients) describeGateways(ctx context.Context, ids []string) ([]types.InternetGateway, error) {
	in := &ec2.DescribeInternetGatewaysInput{Filters: filterBy("internet-gateway-id", ids...), MaxResults: aws.Int32(maxPage)}
	return allPages(ctx, ec2.NewDescribeInternetGatewaysPaginator(c.ec2, in),
		func(page *ec2.DescribeInternetGatewaysOutput) []types.InternetGateway { return page.InternetGateways })
}

func (c *clients) listGateways(ctx context.Context, ids []string) ([]*item, error) {
	gateways, err := c.describeGateways(ctx, ids)
	return mapSlice(gateways, func(gateway types.InternetGateway) *item {
		it := newItem(typeGateway, gateway.InternetGatewayId, nil, ec2Tags(gateway.Tags))
		for _, a := range gateway.Attachments {
			it.vpcID = aws.ToString(a.VpcId)
		}
		return it.blocks(typeVPC, it.vpcID)
	}), err
}

func (c *clients) deleteGateway(ctx context.Context, r cloudprovider.Resource) error {
	gateways, err := c.describeGateways(ctx, []string{r.ID})
	if err != nil {
		return err
	}
	for _, gateway := range gateways {
		for _, a := range gateway.Attachments {
			detach := &ec2.DetachInternetGatewayInput{InternetGatewayId: &r.ID, VpcId: a.VpcId}
			if _, err := c.ec2.DetachInternetGateway(ctx, detach); ignoreNotFound(err) != nil {
				return err
			}
		}
	}
	_, err = c.ec2.DeleteInternetGateway(ctx, &ec2.DeleteInternetGatewayInput{InternetGatewayId: &r.ID})
	return err
}

// listRouteTables also returns the routes that may be Pod routes.
func (c *clients) listRouteTables(ctx context.Context, ids []string) ([]*item, error) {
	tables, err := describeTables(ctx, c.ec2, filterBy("route-table-id", ids...))
	var items []*item
	for _, table := range tables {
		it := newItem(typeRouteTable, table.RouteTableId, table.VpcId, ec2Tags(table.Tags))
		for _, a := range table.Associations {
			if aws.ToBool(a.Main) {
				it.holder, it.goesWithHolder = refTo(typeVPC, table.VpcId), true
			}
			it.after = append(it.after, refTo(typeSubnet, a.SubnetId), refTo(typeGateway, a.GatewayId))
		}
		it.needsTargets(table.Routes)
		items = append(items, it.blocks(typeVPC, it.vpcID))
		routes := readTable(table).routes
		for _, destination := range slices.SortedFunc(maps.Keys(routes), netip.Prefix.Compare) {
			if route := routes[destination]; route.mayBePodRoute() {
				entry := newItem(typeRoute, aws.String(it.ID+":"+destination.String()), nil, nil)
				entry.Name, entry.holder = string(handleOf(destination, route.hop())), it.ResourceRef
				entry.route = &podRoute{destination: destination, instanceID: route.instanceID}
				items = append(items, entry)
			}
		}
	}
	return items, err
}

func (c *clients) deleteRouteTable(ctx context.Context, r cloudprovider.Resource) error {
	in := &ec2.DeleteRouteTableInput{RouteTableId: &r.ID}
	if _, err := c.ec2.DeleteRouteTable(ctx, in); !errors.Is(err, cloudprovider.ErrInUse) {
		return err
	}
	if err := c.dropStaleAssociations(ctx, r.ID); err != nil {
		return err
	}
	_, err := c.ec2.DeleteRouteTable(ctx, in)
	return err
}

// dropStaleAssociations ends the associations that have outlived their subnets.
// A subnet that exists is never moved to another table.
func (c *clients) dropStaleAssociations(ctx context.Context, tableID string) error {
	tables, err := describeTables(ctx, c.ec2, filterBy("route-table-id", tableID))
	if err != nil || len(tables) == 0 {
		return err
	}
	for _, a := range tables[0].Associations {
		if a.SubnetId == nil {
			continue
		}
		subnets, err := c.listSubnets(ctx, []string{*a.SubnetId})
		if err == nil && len(subnets) == 0 {
			_, err = c.ec2.DisassociateRouteTable(ctx, &ec2.DisassociateRouteTableInput{AssociationId: a.RouteTableAssociationId})
		}
		if ignoreNotFound(err) != nil {
			return err
		}
	}
	return nil
}

func (c *clients) deletePodRoute(ctx context.Context, r cloudprovider.Resource) error {
	tableID, cidr, _ := strings.Cut(r.ID, ":")
	destination, err := netip.ParsePrefix(cidr)
	if err != nil {
		return errorOfKind(cloudprovider.ErrInvalid, "route %q is not TABLE:DESTINATION", r.ID)
	}
	return deleteRoute(ctx, c.ec2, tableID, destination)
}

func (c *clients) listSubnets(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeSubnetsInput{Filters: filterBy("subnet-id", ids...), MaxResults: aws.Int32(maxPage)}
	return listItems(ctx, ec2.NewDescribeSubnetsPaginator(c.ec2, in), subnetItem,
		func(page *ec2.DescribeSubnetsOutput) []types.Subnet { return page.Subnets })
}

func subnetItem(subnet types.Subnet) *item {
	it := newItem(typeSubnet, subnet.SubnetId, subnet.VpcId, ec2Tags(subnet.Tags))
	return it.blocks(typeVPC, it.vpcID)
}

func (c *clients) deleteSubnet(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteSubnet(ctx, &ec2.DeleteSubnetInput{SubnetId: &r.ID})
	return err
}

func (c *clients) listVPCs(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeVpcsInput{Filters: filterBy("vpc-id", ids...), MaxResults: aws.Int32(maxPage)}
	return listItems(ctx, ec2.NewDescribeVpcsPaginator(c.ec2, in), vpcItem,
		func(page *ec2.DescribeVpcsOutput) []types.Vpc { return page.Vpcs })
}

func vpcItem(vpc types.Vpc) *item {
	return newItem(typeVPC, vpc.VpcId, nil, ec2Tags(vpc.Tags)).blocks(typeDHCPOptions, aws.ToString(vpc.DhcpOptionsId))
}

func (c *clients) deleteVPC(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteVpc(ctx, &ec2.DeleteVpcInput{VpcId: &r.ID})
	if errors.Is(err, cloudprovider.ErrInUse) {
		return fmt.Errorf("%w; look for VPN, carrier and transit gateways, which teardown does not delete, "+
			"and for types that were not searched", err)
	}
	return err
}

func (c *clients) listDHCPOptions(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeDhcpOptionsInput{Filters: filterBy("dhcp-options-id", ids...), MaxResults: aws.Int32(maxPage)}
	return listItems(ctx, ec2.NewDescribeDhcpOptionsPaginator(c.ec2, in), dhcpOptionsItem,
		func(page *ec2.DescribeDhcpOptionsOutput) []types.DhcpOptions { return page.DhcpOptions })
}

func dhcpOptionsItem(options types.DhcpOptions) *item {
	return newItem(typeDHCPOptions, options.DhcpOptionsId, nil, ec2Tags(options.Tags))
}

func (c *clients) deleteDHCPOptions(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteDhcpOptions(ctx, &ec2.DeleteDhcpOptionsInput{DhcpOptionsId: &r.ID})
	return err
}
