package aws_test

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

const cidr = "10.244.1.0/24"

func (a *account) createRoute(destination string, to awsserver.Instance) (cloudprovider.Route, error) {
	return a.Capabilities.Routes.CreateRoute(a.t.Context(), cloudprovider.CreateRouteRequest{
		ClusterName: cluster, Destination: netip.MustParsePrefix(destination), Target: cloudprovider.TargetOf(nodeOf(to)),
	})
}

func (a *account) route(destination string, to awsserver.Instance) cloudprovider.Route {
	a.t.Helper()
	route, err := a.createRoute(destination, to)
	noError(a.t, err)
	return route
}

func (a *account) unroute(route cloudprovider.Route) {
	a.t.Helper()
	noError(a.t, a.Capabilities.Routes.DeleteRoute(a.t.Context(), cloudprovider.DeleteRouteRequest{ClusterName: cluster, Route: route}))
}

func (a *account) listRoutes() ([]cloudprovider.Route, error) {
	return a.Capabilities.Routes.ListRoutes(a.t.Context(), cloudprovider.ListRoutesRequest{ClusterName: cluster})
}

func (a *account) listed() []cloudprovider.Route {
	a.t.Helper()
	routes, err := a.listRoutes()
	noError(a.t, err)
	return routes
}

// wantHolders checks which instance a destination leads to in each table.
func (a *account) wantHolders(destination string, want map[string]string) {
	a.t.Helper()
	got := map[string]string{}
	for table := range want {
		got[table] = a.Server.Routes(table)[destination].InstanceID
	}
	same(a.t, "holders of "+destination, got, want)
}

func describeRoutes(routes []cloudprovider.Route) []string {
	var lines []string
	for _, route := range routes {
		line := strings.TrimSpace(route.Destination.String() + " " + strings.TrimPrefix(route.Target.ProviderID, "aws:///"))
		if route.Blackhole {
			line += " blackhole"
		}
		if route.Partial {
			line += " partial"
		}
		lines = append(lines, line)
	}
	return lines
}

func TestRoutesGoIntoEveryTaggedTableAndNoOther(t *testing.T) {
	inBubble(t, awsserver.Options{PageSize: 2, EmptyPages: true}, func(t *testing.T, a *account) {
		node := a.launchNode()
		want := map[string]string{
			a.table(owned): node.ID, a.table(awsserver.Shared(cluster)): node.ID, a.table(awsserver.Tags{"KubernetesCluster": cluster}): node.ID,
			a.table(awsserver.Owned("prod-eu")): "", a.table(awsserver.Tags{"KubernetesCluster": "prod-eu"}): "", a.vpc.MainTableID: "",
		}
		for _, destination := range []string{cidr, "fd00:10:244:1::/64"} {
			created := a.route(destination, node)
			a.wantHolders(destination, want)
			same(t, "listing", a.listed(), []cloudprovider.Route{created})
			a.unroute(created)
			same(t, "listing after the delete", a.listed(), nil)
		}
		same(t, "whether the instance forwards", a.Interface(node.InterfaceID).Forwards, true)
		same(t, "source/destination calls", len(a.Calls("ec2:ModifyInstanceAttribute")), 1)
	})
}

func TestWhichTablesAreTheClusters(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		_, err := a.listRoutes()
		wantError(t, err, cloudprovider.ErrInvalid, "kubernetes.io/cluster/prod", "RouteTableID")
		same(t, "a lookup meanwhile", a.status(nodeOf(node)).State, cloudprovider.InstancePresent)

		tagged := a.table(owned)
		same(t, "the listing once a table is tagged", a.listed(), nil)
		namesake := a.AddRouteTable(awsserver.RouteTable{VPCID: a.AddVPC(awsserver.VPC{}).ID, Tags: owned})
		_, err = a.listRoutes()
		wantError(t, err, cloudprovider.ErrInvalid, namesake, "set VPC")

		a.restart(aws.Options{ClusterID: cluster, VPCID: a.vpc.ID})
		a.route(podCIDR(1), node)
		a.wantHolders(podCIDR(1), map[string]string{tagged: node.ID, namesake: ""})

		first, second := a.table(nil), a.table(nil)
		a.restart(aws.Options{RouteTableIDs: []string{first, second}})
		a.route(podCIDR(2), node)
		a.wantHolders(podCIDR(2), map[string]string{first: node.ID, second: node.ID, tagged: ""})
		a.Remove(second)
		_, err = a.listRoutes()
		wantError(t, err, cloudprovider.ErrInvalid, second)

		a.restart(aws.Options{ClusterID: "pro*"})
		_, err = a.listRoutes()
		wantError(t, err, cloudprovider.ErrInvalid, "no route table")
	})
}

func TestListingShowsWhatDeliversAndWhatDoesNot(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, stopped, ended, vpn := a.launchNode(), a.launchNode(), a.launchNode(), a.launch(awsserver.Instance{Tags: awsserver.Tags{}})
		common := []awsserver.Route{
			{Destination: "0.0.0.0/0", GatewayID: "igw-1"},
			{Destination: "pl-63a5400a", GatewayID: "vpce-1"},
			{Destination: "10.244.128.0/17", GatewayID: "vgw-1"},
			{Destination: podCIDR(1), InstanceID: node.ID},
			{Destination: podCIDR(1), GatewayID: "vgw-1", Propagated: true},
			{Destination: podCIDR(2), InstanceID: stopped.ID},
			{Destination: podCIDR(3), InstanceID: ended.ID},
			{Destination: "172.20.0.0/16", InstanceID: vpn.ID},
		}
		a.SetRoute(a.table(owned, common...), awsserver.Route{Destination: podCIDR(4), InstanceID: node.ID})
		a.SetRoute(a.table(owned, common...), awsserver.Route{Destination: podCIDR(4), InstanceID: vpn.ID})
		a.SetState(stopped.ID, awsserver.Stopped)
		a.Remove(ended.ID)

		routes := a.listed()
		same(t, "routes", describeRoutes(routes), []string{
			podCIDR(1) + " " + node.ID, podCIDR(2) + " " + stopped.ID + " blackhole", podCIDR(3) + " blackhole",
			podCIDR(4) + " " + node.ID + " partial", podCIDR(4) + " " + vpn.ID + " partial", "172.20.0.0/16 " + vpn.ID,
		})
		same(t, "Node name", routes[0].Target.NodeName, node.PrivateDNSName)
		a.ResetCalls()
		a.listed()
		a.wantCalls(map[string]int{"ec2:DescribeRouteTables": 1})

		a.unroute(routes[2])
		a.unroute(routes[4])
		same(t, "routes after two deletes", describeRoutes(a.listed()), describeRoutes([]cloudprovider.Route{routes[0], routes[1], routes[3], routes[5]}))
	})
}

func TestListingUsesTheNameThatANodeWasLookedUpBy(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		a.table(owned, awsserver.Route{Destination: cidr, InstanceID: node.ID})
		a.Inject(awsserver.Fault{Action: "ec2:DescribeInstances", Code: awsserver.Throttled, Times: 1})
		_, err := a.listRoutes()
		wantError(t, err, cloudprovider.ErrThrottled)
		a.status(newNode("worker-1", node.ProviderID()))
		same(t, "Node name", a.listed()[0].Target.NodeName, "worker-1")
	})
}

func TestCreatingAgainCompletesAPartialRouteAndTouchesNoOtherTable(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		old := a.table(owned)
		a.route(cidr, node)
		added := a.table(owned)
		a.restart(aws.Options{ClusterID: cluster})
		same(t, "routes", describeRoutes(a.listed()), []string{cidr + " " + node.ID + " partial"})
		a.ResetCalls()
		a.route(cidr, node)
		a.wantHolders(cidr, map[string]string{old: node.ID, added: node.ID})
		a.wantCalls(map[string]int{"ec2:CreateRoute": 2, "ec2:DescribeRouteTables": 1})
	})
}

func TestThrottlingDoesNotStarveTheLastTable(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		want := map[string]string{a.table(owned): node.ID, a.table(owned): node.ID, a.table(owned): node.ID}
		a.Inject(awsserver.Fault{Action: "ec2:CreateRoute", Code: awsserver.Throttled, Bucket: rate.NewLimiter(1, 1)})
		for range 2 {
			_, err := a.createRoute(cidr, node)
			wantError(t, err, cloudprovider.ErrThrottled)
			time.Sleep(time.Second)
		}
		a.route(cidr, node)
		a.wantHolders(cidr, want)
	})
}

func TestATakenDestinationIsReplaced(t *testing.T) {
	for name, policy := range map[string][]string{"in one call": nil, "under the vendor's policy": vendorPolicy} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{InstanceMeansPrimary: true}, func(t *testing.T, a *account) {
				a.AllowOnly(policy...)
				node, other, ended := a.launchNode(), a.launchNode(), a.launchNode()
				second := a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: node.ID, DeviceIndex: 1})
				table := a.table(owned, awsserver.Route{Destination: podCIDR(0), InstanceID: other.ID},
					awsserver.Route{Destination: podCIDR(1), InstanceID: ended.ID}, awsserver.Route{Destination: podCIDR(2), InterfaceID: second})
				a.SetState(ended.ID, awsserver.Terminated)
				for i := range 3 {
					a.route(podCIDR(i), node)
					same(t, "interface", a.Server.Routes(table)[podCIDR(i)].InterfaceID, node.InterfaceID)
				}
				same(t, "whether routes were deleted", len(a.Calls("ec2:DeleteRoute")) > 0, policy != nil)
			})
		})
	}
}

func TestALostReplyIsSettledByTheNextCreate(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.AllowOnly(vendorPolicy...)
		node := a.launchNode()
		a.table(owned)
		thaw := a.Freeze()
		a.Inject(awsserver.Fault{Action: "ec2:CreateRoute", Code: awsserver.Internal, AfterEffect: true, Times: 1})
		_, err := a.createRoute(cidr, node)
		wantError(t, err, nil)
		_, err = a.createRoute(cidr, node)
		wantError(t, err, cloudprovider.ErrConflict, "does not show it yet")
		thaw()
		a.route(cidr, node)
		same(t, "deletes", len(a.Calls("ec2:DeleteRoute")), 0)
	})
}

func TestALaggingReadCausesNoFalseSuccessAndNoWrongDelete(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		first, second := a.launchNode(), a.launchNode()
		table := a.table(owned)
		old := a.route(cidr, first)
		a.Freeze()
		a.route(cidr, second)
		a.unroute(old)
		a.wantHolders(cidr, map[string]string{table: second.ID})
		a.route(cidr, first)
		a.wantHolders(cidr, map[string]string{table: first.ID})

		a.unroute(a.route(podCIDR(2), first))
		a.wantHolders(podCIDR(2), map[string]string{table: ""})
	})
}

func TestADeleteSparesARouteThatSomeoneElseHasReplaced(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		table := a.table(owned)
		old := a.route(cidr, a.launchNode())
		for _, heir := range []awsserver.Route{{Destination: cidr, InstanceID: a.launchNode().ID}, {Destination: cidr, GatewayID: "tgw-1"}} {
			a.SetRoute(table, heir)
			time.Sleep(2 * time.Minute)
			a.unroute(old)
		}
		same(t, "deletes", len(a.Calls("ec2:DeleteRoute")), 0)
	})
}

func TestSeveralInterfacesMeanThePrimary(t *testing.T) {
	for _, late := range []bool{false, true} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			node, table := a.launchNode(), a.table(owned)
			if late {
				a.status(nodeOf(node))
			}
			second := a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: node.ID, DeviceIndex: 1})
			created := a.route(cidr, node)
			same(t, "the route's interface", a.Server.Routes(table)[cidr].InterfaceID, node.InterfaceID)
			same(t, "which interfaces forward", []bool{a.Interface(node.InterfaceID).Forwards, a.Interface(second).Forwards}, []bool{true, false})
			same(t, "listing", a.listed(), []cloudprovider.Route{created})
		})
	}
}

func TestSeveralInterfacesUnderTheVendorsPolicy(t *testing.T) {
	for _, lenient := range []bool{true, false} {
		inBubble(t, awsserver.Options{InstanceMeansPrimary: lenient}, func(t *testing.T, a *account) {
			a.AllowOnly(vendorPolicy...)
			node, table := a.launchNode(), a.table(owned)
			a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: node.ID, DeviceIndex: 1})
			if _, err := a.createRoute(cidr, node); !lenient {
				wantError(t, err, cloudprovider.ErrDenied, "allow ec2:ModifyNetworkInterfaceAttribute")
			}
			_, routed := a.Server.Routes(table)[cidr]
			same(t, "routed and forwarding", []bool{routed, a.Interface(node.InterfaceID).Forwards}, []bool{lenient, lenient})
		})
	}
}

func TestSeveralInterfacesNeedNoPermissionIfTheCheckIsOffAlready(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, table := a.launchNode(), a.table(owned)
		a.route(podCIDR(0), node)
		a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: node.ID, DeviceIndex: 1})
		a.AllowOnly(vendorPolicy...)
		a.restart(aws.Options{ClusterID: cluster})
		a.route(cidr, node)
		same(t, "the route's interface", a.Server.Routes(table)[cidr].InterfaceID, node.InterfaceID)
	})
}

func TestARouteThatCannotBeMadeSaysWhy(t *testing.T) {
	inBubble(t, awsserver.Options{RouteQuota: 1}, func(t *testing.T, a *account) {
		node, ended, table := a.launchNode(), a.launchNode(), a.table(owned)
		a.SetState(ended.ID, awsserver.Terminated)
		_, err := a.createRoute(cidr, ended)
		wantError(t, err, cloudprovider.ErrNotFound, "terminated")
		_, err = a.createRoute(cidr, a.launch(awsserver.Instance{State: awsserver.Pending}))
		wantError(t, err, cloudprovider.ErrConflict)
		_, err = a.createRoute(cidr, awsserver.Instance{ID: "i-1", Zone: "eu-west-1a"})
		wantError(t, err, cloudprovider.ErrInvalid, "eu-west-1")
		_, err = a.createRoute(awsserver.VPCRange, node)
		wantError(t, err, cloudprovider.ErrInvalid, "outside the VPC")

		same(t, "a stopped instance's route is a blackhole", a.route(cidr, a.launch(awsserver.Instance{State: awsserver.Stopped})).Blackhole, true)
		a.route("fd00:10:244:1::/64", node)
		_, err = a.createRoute(podCIDR(2), node)
		wantError(t, err, cloudprovider.ErrQuota, table, "Routes per route table")
	})
}
