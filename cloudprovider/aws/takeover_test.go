package aws_test

import (
	"net/netip"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/routes"
)

// routeForAnHour runs the route controller for Nodes of the instances, by Pod CIDR.
func (a *account) routeForAnHour(nodes map[string]awsserver.Instance) *rig.Rig {
	r := rig.New(a.t, fake.CloudOptions{})
	for destination, instance := range nodes {
		r.Cluster.Add(vendorsNode(instance, instance.ID, destination))
	}
	r.Start(func(nodes rig.Nodes) (rig.Controller, error) {
		return routes.New(r.Client, nodes, a.provider, routes.Options{ClusterCIDRs: []netip.Prefix{clusterCIDR}, Recorder: r.Events})
	})
	r.Pass(time.Hour)
	return r
}

func TestAnotherClustersKubeconfigCostsNoRoute(t *testing.T) {
	for name, launch := range map[string]func(*account) awsserver.Instance{
		"in this VPC": func(a *account) awsserver.Instance {
			return a.launch(awsserver.Instance{Tags: awsserver.Owned("staging")})
		},
		"in another VPC": func(a *account) awsserver.Instance {
			return a.launch(awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: a.AddVPC(awsserver.VPC{}).ID})})
		},
		"in another account": func(a *account) awsserver.Instance {
			instance := a.launchNode()
			a.Remove(instance.ID)
			return instance
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				table, theirs := a.table(owned), map[string]awsserver.Instance{}
				for i := range 3 {
					a.SetRoute(table, awsserver.Route{Destination: podCIDR(i), InstanceID: a.launchNode().ID})
					theirs[podCIDR(i)] = launch(a)
				}
				before := a.Server.Routes(table)
				r := a.routeForAnHour(theirs)
				same(t, "routes", a.Server.Routes(table), before)
				same(t, "warned", r.Events.Count("Warning") > 0, true)
			})
		})
	}
}

func TestTheControllerLeavesOthersRoutesInASharedTable(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		const peered, tunneled = "192.168.1.0/24", "192.168.2.0/24"
		first, second := a.launchNode(), a.launchNode()
		table := a.table(owned,
			awsserver.Route{Destination: podCIDR(1), InstanceID: first.ID},
			awsserver.Route{Destination: podCIDR(2), InstanceID: second.ID},
			awsserver.Route{Destination: podCIDR(3), InstanceID: a.launch(awsserver.Instance{Tags: awsserver.Owned("staging")}).ID},
			awsserver.Route{Destination: peered, GatewayID: "pcx-1"},
			awsserver.Route{Destination: tunneled, InstanceID: a.launch(awsserver.Instance{Tags: awsserver.Tags{}}).ID},
		)
		before := a.Server.Routes(table)
		r := a.routeForAnHour(map[string]awsserver.Instance{
			podCIDR(1): first, podCIDR(2): second, peered: a.launchNode(), tunneled: a.launchNode(),
		})
		same(t, "routes", a.Server.Routes(table), before)
		same(t, "warned of the peering", r.Events.Count("Warning", peered) > 0, true)
	})
}
