package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// maxEgressPage is the most that DescribeEgressOnlyInternetGateways takes.
const maxEgressPage = 255

func (c *clients) listEndpoints(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeVpcEndpointsInput{Filters: filterBy("vpc-endpoint-id", ids...), MaxResults: aws.Int32(maxPage)}
	return listItems(ctx, ec2.NewDescribeVpcEndpointsPaginator(c.ec2, in), endpointItem,
		func(page *ec2.DescribeVpcEndpointsOutput) []types.VpcEndpoint { return page.VpcEndpoints })
}

func endpointItem(endpoint types.VpcEndpoint) *item {
	it := newItem(typeEndpoint, endpoint.VpcEndpointId, endpoint.VpcId, ec2Tags(endpoint.Tags))
	// The SDK spells the states with capitals, and EC2 without.
	it.Done = strings.EqualFold(string(endpoint.State), string(types.StateDeleted))
	if it.Name == "" {
		it.Name = aws.ToString(endpoint.ServiceName)
	}
	if aws.ToBool(endpoint.RequesterManaged) {
		it.service = "an endpoint of " + aws.ToString(endpoint.ServiceName)
	}
	it.parts = mapSlice(endpoint.NetworkInterfaceIds, func(id string) ref { return ref{Type: typeInterface, ID: id} })
	for _, group := range endpoint.Groups {
		it.blocks(typeSecurityGroup, aws.ToString(group.GroupId))
	}
	return it.blocks(typeSubnet, endpoint.SubnetIds...).blocks(typeVPC, it.vpcID)
}

func (c *clients) deleteEndpoint(ctx context.Context, r cloudprovider.Resource) error {
	out, err := c.ec2.DeleteVpcEndpoints(ctx, &ec2.DeleteVpcEndpointsInput{VpcEndpointIds: []string{r.ID}})
	if err != nil || len(out.Unsuccessful) == 0 || out.Unsuccessful[0].Error == nil {
		return err
	}
	// This call reports a failure inside a success.
	fault := out.Unsuccessful[0].Error
	failure := &refusal{
		service:   ec2.ServiceID,
		operation: "DeleteVpcEndpoints",
		code:      aws.ToString(fault.Code),
		message:   aws.ToString(fault.Message),
	}
	return cloudprovider.WithKind(failure, failure.kind())
}

func (c *clients) listEgressGateways(ctx context.Context, _ []string) ([]*item, error) {
	in := &ec2.DescribeEgressOnlyInternetGatewaysInput{MaxResults: aws.Int32(maxEgressPage)}
	return listItems(ctx, ec2.NewDescribeEgressOnlyInternetGatewaysPaginator(c.ec2, in), egressGatewayItem,
		func(page *ec2.DescribeEgressOnlyInternetGatewaysOutput) []types.EgressOnlyInternetGateway {
			return page.EgressOnlyInternetGateways
		})
}

func egressGatewayItem(gateway types.EgressOnlyInternetGateway) *item {
	it := newItem(typeEgressGateway, gateway.EgressOnlyInternetGatewayId, nil, ec2Tags(gateway.Tags))
	for _, a := range gateway.Attachments {
		it.vpcID = aws.ToString(a.VpcId)
	}
	return it.blocks(typeVPC, it.vpcID)
}

func (c *clients) deleteEgressGateway(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteEgressOnlyInternetGateway(ctx, &ec2.DeleteEgressOnlyInternetGatewayInput{
		EgressOnlyInternetGatewayId: &r.ID,
	})
	return err
}

func (c *clients) listACLs(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeNetworkAclsInput{Filters: filterBy("network-acl-id", ids...), MaxResults: aws.Int32(maxPage)}
	return listItems(ctx, ec2.NewDescribeNetworkAclsPaginator(c.ec2, in), aclItem,
		func(page *ec2.DescribeNetworkAclsOutput) []types.NetworkAcl { return page.NetworkAcls })
}

func aclItem(acl types.NetworkAcl) *item {
	it := newItem(typeACL, acl.NetworkAclId, acl.VpcId, ec2Tags(acl.Tags))
	if aws.ToBool(acl.IsDefault) {
		it.holder, it.goesWithHolder = refTo(typeVPC, acl.VpcId), true
	}
	for _, association := range acl.Associations {
		it.after = append(it.after, refTo(typeSubnet, association.SubnetId))
	}
	return it.blocks(typeVPC, it.vpcID)
}

func (c *clients) deleteACL(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteNetworkAcl(ctx, &ec2.DeleteNetworkAclInput{NetworkAclId: &r.ID})
	return err
}

// endedPeerings are the states of a peering that AWS only goes on showing.
var endedPeerings = []types.VpcPeeringConnectionStateReasonCode{
	types.VpcPeeringConnectionStateReasonCodeDeleted, types.VpcPeeringConnectionStateReasonCodeExpired,
	types.VpcPeeringConnectionStateReasonCodeFailed, types.VpcPeeringConnectionStateReasonCodeRejected,
}

// listPeerings puts a peering inside neither of its VPCs, so it is never a leftover.
func (c *clients) listPeerings(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeVpcPeeringConnectionsInput{
		Filters:    filterBy("vpc-peering-connection-id", ids...),
		MaxResults: aws.Int32(maxPage),
	}
	return listItems(ctx, ec2.NewDescribeVpcPeeringConnectionsPaginator(c.ec2, in), peeringItem,
		func(page *ec2.DescribeVpcPeeringConnectionsOutput) []types.VpcPeeringConnection {
			return page.VpcPeeringConnections
		})
}

func peeringItem(peering types.VpcPeeringConnection) *item {
	it := newItem(typePeering, peering.VpcPeeringConnectionId, nil, ec2Tags(peering.Tags))
	it.Done = peering.Status != nil && slices.Contains(endedPeerings, peering.Status.Code)
	for _, end := range []*types.VpcPeeringConnectionVpcInfo{peering.RequesterVpcInfo, peering.AccepterVpcInfo} {
		if end != nil {
			it.homes = append(it.homes, aws.ToString(end.VpcId))
		}
	}
	return it.blocks(typeVPC, it.homes...)
}

func (c *clients) deletePeering(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteVpcPeeringConnection(ctx, &ec2.DeleteVpcPeeringConnectionInput{VpcPeeringConnectionId: &r.ID})
	return err
}

// needsTargets notes what a table leads through, which AWS would delete all the
// same. A machine counts only as a way out, since other routes to one are for its Pods.
func (it *item) needsTargets(routes []types.Route) {
	for _, route := range routes {
		if route.State == types.RouteStateBlackhole {
			continue
		}
		it.Needs = append(it.Needs,
			refTo(typeNAT, route.NatGatewayId), refTo(typeGateway, route.GatewayId), refTo(typeEndpoint, route.GatewayId),
			refTo(typeEgressGateway, route.EgressOnlyInternetGatewayId), refTo(typePeering, route.VpcPeeringConnectionId))
		if aws.ToString(route.DestinationCidrBlock) == "0.0.0.0/0" || aws.ToString(route.DestinationIpv6CidrBlock) == "::/0" {
			it.Needs = append(it.Needs, refTo(typeInstance, route.InstanceId), refTo(typeInterface, route.NetworkInterfaceId))
		}
	}
}

// linkNeeds completes the way from a machine to the outside: its subnet, that
// subnet's table, and what the table leads through.
func (g *graph) linkNeeds() {
	mainTables, tables := map[string]*item{}, map[ref]*item{}
	for _, it := range g.items {
		if it.Type != typeRouteTable {
			continue
		}
		// A peering with a VPC that goes leads nowhere, whoever keeps a route to it.
		// If that VPC has to stay, its own tables keep the peering.
		isOwnedPeer := func(vpc ref) bool { return vpc.ID != it.vpcID && g.byRef[vpc].owned() }
		it.Needs = slices.DeleteFunc(it.Needs, func(r ref) bool {
			target := g.byRef[r]
			return target == nil || r.Type == typePeering && slices.ContainsFunc(target.Blocks, isOwnedPeer)
		})
		if it.goesWithHolder {
			mainTables[it.vpcID] = it
		}
		for _, subnet := range it.after {
			tables[subnet] = it
		}
	}
	for _, it := range g.items {
		switch table, main := tables[it.ResourceRef], mainTables[it.vpcID]; {
		case it.Type != typeSubnet:
		case table != nil && table != main:
			it.needs(typeRouteTable, table.ID)
		case main != nil:
			// The main table may be reported only as a part of its VPC.
			it.Needs = append(it.Needs, main.Needs...)
		}
	}
}
