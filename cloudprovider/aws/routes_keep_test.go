package aws_test

import (
	"net/netip"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func (a *account) wantNoRouteWrites() {
	a.t.Helper()
	same(a.t, "replaces and deletes", len(a.Calls("ec2:ReplaceRoute", "ec2:DeleteRoute")), 0)
}

func TestARouteToAnotherClustersInstanceIsNeverDeletedOrReplaced(t *testing.T) {
	for name, theirs := range map[string]awsserver.Instance{
		"owned":       {Tags: awsserver.Owned("staging")},
		"shared":      {Tags: awsserver.Shared("staging")},
		"legacy tag":  {Tags: awsserver.Tags{"KubernetesCluster": "staging"}},
		"Cluster API": {Tags: awsserver.Tags{"sigs.k8s.io/cluster-api-provider-aws/cluster/staging": "owned"}},
		"stopped":     {Tags: awsserver.Owned("staging"), State: awsserver.Stopped},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				node, theirs := a.launchNode(), a.launch(theirs)
				empty, table := a.table(owned), a.table(owned, awsserver.Route{Destination: cidr, InstanceID: theirs.ID})
				route := a.listed()[0]
				same(t, "Foreign", route.Foreign, true)

				a.restart(aws.Options{ClusterID: cluster})
				route.Foreign = false
				for _, route := range []cloudprovider.Route{route, {Destination: route.Destination}} {
					err := a.Capabilities.Routes.DeleteRoute(t.Context(), cloudprovider.DeleteRouteRequest{Route: route})
					wantError(t, err, cloudprovider.ErrInvalid, theirs.ID, "staging")
				}
				_, err := a.createRoute(cidr, node)
				wantError(t, err, cloudprovider.ErrAlreadyExists, theirs.ID, "staging")
				a.wantHolders(cidr, map[string]string{table: theirs.ID, empty: ""})
			})
		})
	}
}

func TestWhoseInstanceARouteLeadsTo(t *testing.T) {
	both := owned.With(awsserver.Shared("staging"))
	for name, tc := range map[string]struct {
		clusterID       string
		table, instance awsserver.Tags
		foreign         bool
	}{
		"untagged":                     {cluster, nil, awsserver.Tags{}, false},
		"tagged for both":              {cluster, nil, both, false},
		"in a table that both use":     {cluster, both, awsserver.Owned("staging"), true},
		"no ID, and the table's":       {"", owned, owned, false},
		"no ID, and not the table's":   {"", owned, awsserver.Owned("staging"), true},
		"no ID, and a table with none": {"", nil, owned, false},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				table := a.table(tc.table, awsserver.Route{Destination: cidr, InstanceID: a.launch(awsserver.Instance{Tags: tc.instance}).ID})
				a.restart(aws.Options{ClusterID: tc.clusterID, ClusterName: "kubernetes", RouteTableIDs: []string{table}})
				routes, err := a.Capabilities.Routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{ClusterName: "kubernetes"})
				noError(t, err)
				same(t, "Foreign", routes[0].Foreign, tc.foreign)
			})
		})
	}
}

func TestAWorkingRouteToAGatewayIsNeverReplaced(t *testing.T) {
	for _, gateway := range []string{"pcx-1", "tgw-1", "vgw-1"} {
		for name, policy := range map[string][]string{"": nil, " under the vendor's policy": vendorPolicy} {
			t.Run(gateway+name, func(t *testing.T) {
				inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
					a.AllowOnly(policy...)
					node, table := a.launchNode(), a.table(owned)
					thaw := a.Freeze()
					a.SetRoute(table, awsserver.Route{Destination: cidr, GatewayID: gateway})
					_, err := a.createRoute(cidr, node)
					wantError(t, err, cloudprovider.ErrConflict, "does not show it yet")
					thaw()
					_, err = a.createRoute(cidr, node)
					wantError(t, err, cloudprovider.ErrAlreadyExists, gateway)
					a.wantNoRouteWrites()
				})
			})
		}
	}
}

func TestOurOwnRecentWriteIsNoLicenceToTakeItsHeir(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		table, theirs := a.table(owned), a.launch(awsserver.Instance{Tags: awsserver.Owned("staging")})
		ours := a.route(cidr, a.launchNode())
		for _, heir := range []awsserver.Route{{Destination: cidr, GatewayID: "pcx-1"}, {Destination: cidr, InstanceID: theirs.ID}} {
			a.SetRoute(table, heir)
			a.unroute(ours)
			_, err := a.createRoute(cidr, a.launchNode())
			wantError(t, err, cloudprovider.ErrAlreadyExists)
		}
		a.wantNoRouteWrites()
	})
}

func TestKeepExistingReplacesNothing(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, vpn := a.launchNode(), a.launch(awsserver.Instance{Tags: awsserver.Tags{}})
		table := a.table(owned, awsserver.Route{Destination: cidr, InstanceID: vpn.ID})
		create := func(destination string) error {
			_, err := a.Capabilities.Routes.CreateRoute(t.Context(), cloudprovider.CreateRouteRequest{
				Destination: netip.MustParsePrefix(destination), Target: cloudprovider.TargetOf(nodeOf(node)), KeepExisting: true,
			})
			return err
		}
		wantError(t, create(cidr), cloudprovider.ErrAlreadyExists, vpn.ID)
		a.SetState(vpn.ID, awsserver.Stopped)
		wantError(t, create(cidr), cloudprovider.ErrAlreadyExists, vpn.ID)
		for range 2 {
			noError(t, create(podCIDR(2)))
		}
		a.wantHolders(podCIDR(2), map[string]string{table: node.ID})
		a.wantNoRouteWrites()
	})
}

func TestAWorkingRouteIsNotGivenUpForATargetThatCannotTakeIt(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.table(owned, awsserver.Route{Destination: cidr, InstanceID: a.launchNode().ID})
		elsewhere := a.launch(awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: a.AddVPC(awsserver.VPC{}).ID})})
		for words, tc := range map[string]struct {
			target awsserver.Instance
			kind   error
		}{
			"i-0ff":         {awsserver.Instance{ID: "i-0ff", Zone: "us-east-1a"}, cloudprovider.ErrNotFound},
			elsewhere.VPCID: {elsewhere, cloudprovider.ErrInvalid},
			"staging":       {a.launch(awsserver.Instance{Tags: awsserver.Owned("staging")}), cloudprovider.ErrInvalid},
			"stopped":       {a.launch(awsserver.Instance{State: awsserver.Stopped}), cloudprovider.ErrConflict},
			"shutting-down": {a.launch(awsserver.Instance{State: awsserver.ShuttingDown}), cloudprovider.ErrConflict},
		} {
			_, err := a.createRoute(cidr, tc.target)
			wantError(t, err, tc.kind, words)
		}
		a.wantNoRouteWrites()
		same(t, "whether the instance in another VPC forwards", a.Interface(elsewhere.InterfaceID).Forwards, false)
	})
}
