package clouds

import (
	"slices"
	"testing"
)

// OpenSubnet routes the cluster's subnet to an internet gateway, as a load balancer needs.
func (c *AWS) OpenSubnet(t testing.TB) {
	t.Helper()
	var created struct {
		Gateway string `xml:"internetGateway>internetGatewayId"`
		Table   string `xml:"routeTable>routeTableId"`
	}
	c.call(t, &created, "CreateInternetGateway", params{})
	c.call(t, &created, "CreateRouteTable", params{"VpcId": c.vpc})
	c.call(t, &struct{}{}, "AttachInternetGateway", params{"InternetGatewayId": created.Gateway, "VpcId": c.vpc})
	c.call(t, &struct{}{}, "AssociateRouteTable", params{"RouteTableId": created.Table, "SubnetId": c.subnet})
	c.call(t, &struct{}{}, "CreateRoute", params{
		"RouteTableId": created.Table, "DestinationCidrBlock": "0.0.0.0/0", "GatewayId": created.Gateway,
	})
}

func (c *AWS) callBalancing(t testing.TB, reply any, action string, p params) {
	t.Helper()
	p["Version"] = "2015-12-01"
	c.callService(t, "elasticloadbalancing", reply, action, p)
}

// Balancers returns the host names of the network load balancers, in order.
func (c *AWS) Balancers(t testing.TB) []string {
	t.Helper()
	var reply struct {
		Names []string `xml:"DescribeLoadBalancersResult>LoadBalancers>member>DNSName"`
	}
	c.callBalancing(t, &reply, "DescribeLoadBalancers", params{})
	slices.Sort(reply.Names)
	return reply.Names
}

// Targets returns the instances of each target group, in order.
func (c *AWS) Targets(t testing.TB) (groups [][]string) {
	t.Helper()
	var listed struct {
		ARNs []string `xml:"DescribeTargetGroupsResult>TargetGroups>member>TargetGroupArn"`
	}
	c.callBalancing(t, &listed, "DescribeTargetGroups", params{})
	for _, arn := range listed.ARNs {
		var reply struct {
			IDs []string `xml:"DescribeTargetHealthResult>TargetHealthDescriptions>member>Target>Id"`
		}
		c.callBalancing(t, &reply, "DescribeTargetHealth", params{"TargetGroupArn": arn})
		slices.Sort(reply.IDs)
		groups = append(groups, reply.IDs)
	}
	return groups
}
