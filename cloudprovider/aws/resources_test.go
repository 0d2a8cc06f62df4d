package aws_test

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/teardown"
)

// slowCloud takes its time over deletes, so that a wrong order would be refused.
var slowCloud = awsserver.Options{Delay: 5 * time.Second}

// inventory returns the cluster's resources by ID.
func (a *account) inventory(cidrs ...netip.Prefix) map[string]cloudprovider.Resource {
	a.t.Helper()
	inventory, err := a.Resources.ListResources(a.t.Context(), cloudprovider.ListResourcesRequest{ClusterName: cluster, ClusterCIDRs: cidrs})
	noError(a.t, err)
	byID := map[string]cloudprovider.Resource{}
	for _, r := range inventory.Resources {
		byID[r.ID] = r
	}
	return byID
}

func (a *account) tearDown(policy teardown.Policy) (teardown.Report, error) {
	engine, err := teardown.New(a.provider, teardown.Options{ClusterName: cluster, ClusterCIDRs: []netip.Prefix{clusterCIDR}, Policy: policy, StallTimeout: 40 * time.Second})
	noError(a.t, err)
	return engine.Run(a.t.Context())
}

func (a *account) deleteResources(resources ...cloudprovider.Resource) []cloudprovider.DeleteResult {
	a.t.Helper()
	results, err := a.Resources.DeleteResources(a.t.Context(), cloudprovider.DeleteResourcesRequest{Resources: resources})
	noError(a.t, err)
	return results
}

func (a *account) wantExisting(want bool, ids ...string) {
	a.t.Helper()
	state := a.State()
	for _, id := range ids {
		same(a.t, "whether "+id+" exists", state[id] != "", want)
	}
}

// heldBy returns the IDs of the kept resources that the report blames.
func heldBy(report teardown.Report) []string {
	var ids []string
	for _, left := range report.Left {
		for _, ref := range left.HeldBy {
			ids = append(ids, ref.ID)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func TestAnOwnedVPCGoesWholeAndItsNeighboursStay(t *testing.T) {
	t.Parallel()
	a := onSocket(t, awsserver.Options{PageSize: 5, EmptyPages: true})
	estate := a.SeedEstate()
	report, err := a.tearDown(teardown.Policy{})
	noError(t, err)
	noError(t, estate.Check(estate.DataVolume))
	same(t, "where", report.Account+" "+report.Region, awsserver.Account+" "+awsserver.Region)
	same(t, "whether the data disk is reported as kept", slices.ContainsFunc(report.Kept, func(k teardown.Kept) bool {
		return k.ID == estate.DataVolume && k.Reason == teardown.ReasonData
	}), true)

	report, err = a.tearDown(teardown.Policy{DeleteData: true, DeleteLeftovers: true})
	noError(t, err)
	noError(t, estate.Check())
	same(t, "deletes of the second run", len(report.Deleted), 1)
}

func TestTheListedOrderIsTheCloudsOrder(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		estate := a.SeedEstate()
		estate.AddLeftovers()
		inventory, err := a.Resources.ListResources(t.Context(), cloudprovider.ListResourcesRequest{ClusterName: cluster, ClusterCIDRs: []netip.Prefix{clusterCIDR}})
		noError(t, err)
		plan, err := teardown.NewPlan(inventory, teardown.Policy{DeleteData: true, DeleteLeftovers: true})
		noError(t, err)
		// Going against the listing's order wherever the edges allow finds a missing one.
		gone := map[cloudprovider.ResourceRef]bool{}
		steps := slices.Clone(plan.Delete)
		position := func(s teardown.Step) int {
			return slices.IndexFunc(inventory.Resources, func(r cloudprovider.Resource) bool { return r.ResourceRef == s.ResourceRef })
		}
		slices.SortFunc(steps, func(x, y teardown.Step) int { return position(y) - position(x) })
		for len(steps) > 0 {
			i := slices.IndexFunc(steps, func(s teardown.Step) bool {
				return !slices.ContainsFunc(s.After, func(r cloudprovider.ResourceRef) bool { return !gone[r] })
			})
			noError(t, a.deleteResources(steps[i].Resource)[0].Err)
			gone[steps[i].ResourceRef] = true
			steps = slices.Delete(steps, i, i+1)
		}
		noError(t, estate.Check())
	})
}

func TestGroupsGoFirstAndPodRoutesAfterEveryInstance(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		estate := a.SeedEstate()
		a.Inject(awsserver.Fault{Action: "ec2:TerminateInstances", Code: awsserver.Internal, AfterEffect: true, Times: 1})
		report, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		noError(t, estate.Check(estate.DataVolume))
		var order []string
		for _, r := range report.Deleted {
			if r.RunsCode || r.Type == "route" {
				order = append(order, string(r.Type))
			}
		}
		same(t, "instances, of which none is a replacement", strings.Count(strings.Join(order, " "), "instance"), 4)
		same(t, "the last to go", order[len(order)-1], "route")
	})
}

func TestOwnershipByTags(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		legacy := awsserver.Tags{"KubernetesCluster": cluster}
		for want, all := range map[cloudprovider.Ownership][]awsserver.Tags{
			cloudprovider.OwnershipOwned: {owned, legacy, owned.With(legacy)},
			cloudprovider.OwnershipShared: {
				awsserver.Shared(cluster), legacy.With(awsserver.Shared(cluster)), {"kubernetes.io/cluster/prod": ""}, {"kubernetes.io/cluster/prod": "Owned"},
				owned.With(awsserver.Shared("prod-2")), owned.With(awsserver.Owned("prod-2")), owned.With(awsserver.Tags{"KubernetesCluster": "prod-2"}),
			},
			cloudprovider.OwnershipForeign: {nil, {"Name": "prod-nodes"}, awsserver.Owned("prod-2"), awsserver.Owned("Prod"), {"KubernetesCluster": "prod-2"}},
		} {
			ids := map[string]awsserver.Tags{}
			for _, tags := range all {
				ids[a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID, Tags: tags})] = tags
			}
			inventory := a.inventory()
			for id, tags := range ids {
				same(t, fmt.Sprint(tags), inventory[id].Ownership, want)
			}
		}
	})
}

func TestLeftoversAreNamedAndGoOnlyOnRequest(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		estate := a.SeedEstate()
		leftovers := estate.AddLeftovers()
		report, err := a.tearDown(teardown.Policy{DeleteData: true})
		same(t, "whether it stalled", errors.Is(err, teardown.ErrStalled), true)
		same(t, "blockers", heldBy(report), []string{leftovers[0], leftovers[1], leftovers[1] + ":" + estate.NodeGroup})
		a.wantExisting(true, leftovers...)
		a.wantExisting(false, estate.DataVolume)

		_, err = a.tearDown(teardown.Policy{DeleteLeftovers: true})
		noError(t, err)
		noError(t, estate.Check())
	})
}

func TestNoFlagDeletesAnotherOwnersBlocker(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned}).ID
		subnet, free := a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: owned}), a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: owned})
		admitted := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: owned})
		used := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: owned, Rules: []awsserver.Rule{{Port: 1, GroupID: admitted}}})
		unmarked := a.AddInstance(awsserver.Instance{SubnetID: subnet, SecurityGroups: []string{used}})
		second := a.AddInterface(awsserver.Interface{SubnetID: subnet, InstanceID: unmarked.ID, DeviceIndex: 1})
		neighbour := a.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: awsserver.Owned("prod-2")})
		database := a.AddInterface(awsserver.Interface{SubnetID: subnet, Owner: "rds", Description: "RDSNetworkInterface"})
		balancer := a.AddBalancer(awsserver.Balancer{Name: "theirs", SubnetID: subnet, Tags: awsserver.Owned("prod-2")})
		ours := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned})
		theirs := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Rules: []awsserver.Rule{{Port: 5432, GroupID: ours}}})
		address := a.AddAddress(unmarked.InterfaceID, nil)
		want := a.State()
		delete(want, free)

		report, err := a.tearDown(teardown.Policy{DeleteData: true, DeleteLeftovers: true})
		wantError(t, err, nil, subnet)
		same(t, "blockers", heldBy(report), []string{balancer, database, unmarked.ID, neighbour.ID, theirs + ":" + ours})
		a.wantExisting(true, second, address)
		same(t, "state", a.State(), want)
	})
}

func TestRevokingLeavesTheOtherRulesOfAPort(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		named := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned})
		group := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned, Rules: []awsserver.Rule{{Port: 443, CIDR: "10.0.0.0/8"}, {Port: 443, GroupID: a.vpc.DefaultGroupID}}})
		before := a.State()[group]
		a.AddRule(group, awsserver.Rule{Port: 443, GroupID: named, Description: "from the Nodes"})
		rule := a.inventory()[group+":"+named]
		a.Inject(awsserver.Fault{Action: "ec2:RevokeSecurityGroupIngress", Code: "InvalidPermission.NotFound", Times: 1})
		wantError(t, a.deleteResources(rule)[0].Err, cloudprovider.ErrConflict)
		noError(t, a.deleteResources(rule)[0].Err)
		same(t, "group", a.State()[group], before)
		wantError(t, a.deleteResources(rule)[0].Err, cloudprovider.ErrNotFound)
	})
}

func TestNothingThatMustStayGoesWithAnOwnedResource(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		member := a.AddGroup(awsserver.Group{Name: "nodes", SubnetID: a.subnet, Tags: owned, InstanceTags: awsserver.Owned("prod-2")}, 1)[0]
		node := a.launchNode()
		eni := a.AddInterface(awsserver.Interface{SubnetID: a.subnet, Tags: awsserver.Shared(cluster), InstanceID: node.ID, DeviceIndex: 1, DeleteOnTermination: true})
		vpc := a.AddVPC(awsserver.VPC{Tags: owned, DefaultTags: awsserver.Shared(cluster)})
		before, inventory := a.State(), a.inventory()
		for _, id := range []string{"nodes", node.ID, vpc.ID} {
			wantError(t, a.deleteResources(inventory[id])[0].Err, cloudprovider.ErrInUse, "must stay")
		}
		report, _ := a.tearDown(teardown.Policy{DeleteData: true, DeleteLeftovers: true})
		same(t, "blockers", heldBy(report), []string{eni, member.ID, vpc.MainTableID, vpc.DefaultGroupID})
		same(t, "state", a.State(), before)
	})
}

func TestASharedVPCKeepsItsMainTableAndDefaultGroup(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{DefaultTags: owned})
		subnet := a.AddSubnet(awsserver.Subnet{VPCID: vpc.ID, Tags: awsserver.Shared(cluster)})
		a.AddNAT(awsserver.NAT{SubnetID: subnet, AddressID: a.AddAddress("", nil)})
		a.AddRouteTable(awsserver.RouteTable{VPCID: vpc.ID, Subnets: []string{subnet}})
		before := a.State()
		a.SetRoute(vpc.MainTableID, awsserver.Route{Destination: cidr, InstanceID: a.launch(awsserver.Instance{SubnetID: subnet}).ID})
		_, err := a.tearDown(teardown.Policy{DeleteData: true, DeleteLeftovers: true})
		noError(t, err)
		same(t, "state", a.State(), before)
	})
}

func TestWhichRoutesOfATableThatStaysAreTheClusters(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node, ended, neighbour := a.launchNode(), a.launchNode(), a.launch(awsserver.Instance{Tags: awsserver.Owned("prod-2")})
		routes := []awsserver.Route{
			{Destination: podCIDR(1), InstanceID: node.ID}, {Destination: podCIDR(2), InstanceID: ended.ID},
			{Destination: podCIDR(3), InstanceID: neighbour.ID}, {Destination: podCIDR(4), GatewayID: "tgw-1"},
			{Destination: "10.244.0.0/15", InstanceID: node.ID}, {Destination: "10.50.0.0/24", InstanceID: ended.ID},
		}
		shared, untagged := a.table(awsserver.Shared(cluster), routes...), a.table(nil, routes...)
		a.table(awsserver.Owned("prod-2"), routes...)
		a.SetState(ended.ID, awsserver.Terminated)
		podRoutes := func(cidrs ...netip.Prefix) (ids []string) {
			for id, r := range a.inventory(cidrs...) {
				if r.Type == "route" && r.Ownership == cloudprovider.OwnershipOwned {
					ids = append(ids, id)
				}
			}
			return slices.Sorted(slices.Values(ids))
		}
		want := []string{shared + ":" + podCIDR(1), shared + ":" + podCIDR(2)}
		same(t, "without a CIDR", podRoutes(), nil)
		same(t, "with the CIDR", podRoutes(clusterCIDR), want)
		a.restart(aws.Options{ClusterID: "staging", RouteTableIDs: []string{untagged}})
		same(t, "with another cluster's config", podRoutes(clusterCIDR), want)
		a.restart(aws.Options{RouteTableIDs: []string{untagged}})
		same(t, "with the table configured", podRoutes(clusterCIDR), append(want, untagged+":"+podCIDR(1), untagged+":"+podCIDR(2)))
	})
}

func TestOneInstanceDoesNotFailItsBatch(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		instances := []awsserver.Instance{a.launchNode(), a.launch(awsserver.Instance{Protected: true}), a.launchNode(), a.launchNode()}
		inventory := a.inventory()
		a.Remove(instances[3].ID)
		var batch []cloudprovider.Resource
		for _, instance := range instances {
			batch = append(batch, inventory[instance.ID])
		}
		results := a.deleteResources(batch...)
		noError(t, errors.Join(results[0].Err, results[2].Err))
		wantError(t, results[1].Err, cloudprovider.ErrDenied, "disableApiTermination")
		wantError(t, results[3].Err, cloudprovider.ErrNotFound)
		a.wantExisting(false, instances[0].ID, instances[2].ID)
	})
}

func TestOnlyTheAssociationsOfDeletedSubnetsAreEnded(t *testing.T) {
	inBubble(t, awsserver.Options{StaleAssociations: true}, func(t *testing.T, a *account) {
		deleted := a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID})
		table := a.AddRouteTable(awsserver.RouteTable{VPCID: a.vpc.ID, Tags: owned, Subnets: []string{deleted, a.subnet}})
		a.Remove(deleted)
		listed := a.inventory()[table]
		wantError(t, a.deleteResources(listed)[0].Err, cloudprovider.ErrInUse)
		a.Remove(a.subnet)
		noError(t, a.deleteResources(listed)[0].Err)
	})
}

func TestAnInterfaceThatLingersBlocksNothing(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: time.Hour}, func(t *testing.T, a *account) {
		subnet := a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID, Tags: owned})
		ended := a.AddInstance(awsserver.Instance{SubnetID: subnet})
		a.SetState(ended.ID, awsserver.Terminated)
		a.AddInterface(awsserver.Interface{SubnetID: subnet, InstanceID: ended.ID, DeviceIndex: 1})
		balancer := a.AddBalancer(awsserver.Balancer{Name: "api", SubnetID: subnet, Tags: owned})
		noError(t, a.deleteResources(a.inventory()[balancer])[0].Err)
		same(t, "resources", slices.Collect(maps.Keys(a.inventory())), []string{subnet})
	})
}

func TestAnAddressThatIsStillHeldIsInUseAndNotDenied(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		address := a.AddAddress("", owned)
		a.AddNAT(awsserver.NAT{SubnetID: a.subnet, AddressID: address})
		wantError(t, a.deleteResources(a.inventory()[address])[0].Err, cloudprovider.ErrInUse)
	})
}

func TestAFailedListingNamesItsType(t *testing.T) {
	inBubble(t, awsserver.Options{EmptyPages: true}, func(t *testing.T, a *account) {
		a.AddBalancer(awsserver.Balancer{Name: "web", Classic: true, SubnetID: a.subnet})
		secondPage := func(c awsserver.Call) bool { return c.Params.Has("NextToken") || c.Params.Has("Marker") }
		for name, fault := range map[string]awsserver.Fault{
			"auto-scaling-group":    {Action: "autoscaling:DescribeAutoScalingGroups", Garble: func(string) string { return "" }},
			"instance":              {Action: "ec2:DescribeInstances", When: secondPage, Code: awsserver.Internal},
			"target-group":          {Action: "elasticloadbalancing:DescribeTargetGroups", When: secondPage, Code: awsserver.Internal},
			"classic-load-balancer": {Action: "elasticloadbalancing:DescribeTags", Garble: func(body string) string { return strings.ReplaceAll(body, "web", "other") }},
			"dhcp-options":          {Action: "ec2:DescribeDhcpOptions", When: secondPage, Code: awsserver.Internal},
		} {
			remove := a.Inject(fault)
			_, err := a.Resources.ListResources(t.Context(), cloudprovider.ListResourcesRequest{ClusterName: cluster})
			wantError(t, err, nil, "list every "+name)
			remove()
		}
		a.Inject(awsserver.Fault{Action: "elasticloadbalancing:DescribeTargetGroups", Code: awsserver.Denied})
		_, err := a.tearDown(teardown.Policy{})
		wantError(t, err, cloudprovider.ErrDenied, "target-group", "allow elasticloadbalancing:DescribeTargetGroups")
	})
}

func TestABalancerThatVanishesDoesNotFailTheListing(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		for i := range 21 {
			a.AddBalancer(awsserver.Balancer{Name: fmt.Sprint("lb-", i), Classic: true, SubnetID: a.subnet, Tags: owned})
		}
		a.Inject(awsserver.Fault{Code: "LoadBalancerNotFound", When: func(c awsserver.Call) bool { return c.Params.Get("LoadBalancerNames.member.1") == "lb-0" }})
		same(t, "resources", len(a.inventory()), 20)
	})
}

func TestRequestsThatCouldMeanAnythingAreRefused(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		for _, req := range []cloudprovider.ListResourcesRequest{{}, {ClusterName: "prod*"}, {ClusterName: cluster, Claimed: []cloudprovider.ResourceRef{{Type: "vpc", ID: a.vpc.ID}}}} {
			_, err := a.Resources.ListResources(t.Context(), req)
			wantError(t, err, cloudprovider.ErrInvalid, "kubernetes.io/cluster/")
		}
		for _, ref := range []cloudprovider.ResourceRef{{Type: "bucket", ID: "b"}, {Type: "instance"}, {Type: "route", ID: "rtb-1"}} {
			wantError(t, a.deleteResources(cloudprovider.Resource{ResourceRef: ref})[0].Err, cloudprovider.ErrInvalid)
		}
		a.wantCalls(nil)
	})
}
