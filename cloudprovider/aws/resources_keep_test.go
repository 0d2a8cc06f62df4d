package aws_test

import (
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/teardown"
)

var everything = teardown.Policy{DeleteData: true, DeleteLeftovers: true}

// doomedVolume adds a volume that EC2 would delete with the instance.
func (a *account) doomedVolume(instance awsserver.Instance, device string, tags awsserver.Tags) string {
	return a.AddVolume(awsserver.Volume{Tags: tags, Attachments: []awsserver.Attachment{{InstanceID: instance.ID, Device: device, DeleteOnTermination: true}}})
}

func keptFor(report teardown.Report, reason teardown.Reason) []string {
	var ids []string
	for _, kept := range report.Kept {
		if kept.Reason == reason {
			ids = append(ids, kept.ID)
		}
	}
	return slices.Sorted(slices.Values(ids))
}

func TestOnlyTheRootVolumeGoesWithItsInstance(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		lone := a.launchNode()
		member := a.AddGroup(awsserver.Group{Name: "nodes", SubnetID: a.subnet, Tags: owned, InstanceTags: owned}, 1)[0]
		claim := awsserver.Tags{"kubernetes.io/created-for/pv/name": "pvc-1"}
		var data, shared, foreign []string
		for _, i := range []awsserver.Instance{lone, member} {
			data = append(data, a.doomedVolume(i, "/dev/xvdb", nil), a.doomedVolume(i, "/dev/xvdc", owned), a.doomedVolume(i, "/dev/xvdd", owned.With(claim)))
			shared = append(shared, a.doomedVolume(i, "/dev/xvde", awsserver.Shared(cluster)))
			foreign = append(foreign, a.doomedVolume(i, "/dev/xvdf", awsserver.Owned("prod-2")), a.doomedVolume(i, "/dev/xvdg", claim))
		}
		if evidence := a.inventory()[lone.ID].Evidence; !strings.Contains(evidence, lone.RootVolumeID) {
			t.Errorf("the instance's evidence %q does not name its root volume", evidence)
		}

		for _, action := range []string{"ec2:CreateTags", "ec2:ModifyInstanceAttribute"} {
			allow := a.Inject(awsserver.Fault{Action: action, Code: awsserver.Denied})
			_, err := a.tearDown(teardown.Policy{})
			wantError(t, err, cloudprovider.ErrDenied, "allow "+action)
			a.wantExisting(true, lone.ID, member.ID)
			allow()
		}

		report, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		a.wantExisting(false, lone.ID, lone.RootVolumeID, member.ID, member.RootVolumeID)
		a.wantExisting(true, slices.Concat(data, shared, foreign)...)
		same(t, "kept as data", keptFor(report, teardown.ReasonData), data)
		same(t, "kept as foreign", keptFor(report, teardown.ReasonForeign), foreign)

		_, err = a.tearDown(everything)
		noError(t, err)
		a.wantExisting(false, data...)
		a.wantExisting(true, slices.Concat(shared, foreign)...)
	})
}

func TestAnUntaggedVolumeOfAnInstanceGoesInTheSameRunOnRequest(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		volume := a.doomedVolume(a.launchNode(), "/dev/xvdb", nil)
		_, err := a.tearDown(teardown.Policy{DeleteData: true})
		noError(t, err)
		a.wantExisting(false, volume)
	})
}

func TestAnUnmarkedMemberHoldsItsGroup(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		member := a.AddGroup(awsserver.Group{Name: "nodes", SubnetID: a.subnet, Tags: owned}, 1)[0]
		before := a.State()
		report, _ := a.tearDown(everything)
		same(t, "blockers", heldBy(report), []string{member.ID})
		same(t, "state", a.State(), before)
		same(t, "evidence", a.inventory()[member.ID].Evidence, "tagged for no cluster; tag it, or detach it from nodes")
	})
}

func TestAPrimaryInterfaceThatOutlivesItsInstanceIsPlannedAsALeftover(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned}).ID
		node := a.launch(awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: owned}), KeepsInterface: true})
		inventory := a.inventory()
		same(t, "ownership", inventory[node.InterfaceID].Ownership, cloudprovider.OwnershipLeftover)
		same(t, "whether the instance is said to take it", strings.Contains(inventory[node.ID].Evidence, node.InterfaceID), false)
		_, err := a.tearDown(teardown.Policy{DeleteLeftovers: true})
		noError(t, err)
		a.wantExisting(false, node.InterfaceID, vpc)
	})
}

func TestWhatAnotherToolTaggedForAnotherClusterIsNoLeftover(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned}).ID
		subnet := a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: owned})
		add := func(name string) []string {
			return []string{
				a.AddBalancer(awsserver.Balancer{Name: name, SubnetID: subnet, Tags: awsserver.Tags{"elbv2.k8s.aws/cluster": name}}),
				a.AddInterface(awsserver.Interface{SubnetID: subnet, Tags: awsserver.Tags{"cluster.k8s.amazonaws.com/name": name}}),
				a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: awsserver.Tags{"sigs.k8s.io/cluster-api-provider-aws/cluster/" + name: "owned"}}),
			}
		}
		ours, theirs := add(cluster), add("prod-eu")
		report, _ := a.tearDown(everything)
		same(t, "blockers", heldBy(report), theirs)
		a.wantExisting(true, theirs...)
		a.wantExisting(false, ours...)
	})
}

func TestAVPCThatStaysInUseSaysWhatToLookFor(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.AddVPC(awsserver.VPC{Tags: owned})
		a.Inject(awsserver.Fault{Action: "ec2:DeleteVpc", Code: "DependencyViolation"})
		_, err := a.tearDown(everything)
		wantError(t, err, cloudprovider.ErrInUse, "VPN, carrier and transit gateways")
	})
}

func TestTeardownEndsOnAnAccountThatThrottlesEveryFourthRequest(t *testing.T) {
	inBubble(t, awsserver.Options{PageSize: 5}, func(t *testing.T, a *account) {
		estate, random := a.SeedEstate(), rand.New(rand.NewPCG(1, 1))
		a.Inject(awsserver.Fault{Code: awsserver.Throttled, When: func(awsserver.Call) bool { return random.IntN(4) == 0 }})
		engine, err := teardown.New(a.provider, teardown.Options{ClusterName: cluster, ClusterCIDRs: []netip.Prefix{clusterCIDR}})
		noError(t, err)
		_, err = engine.Run(t.Context())
		noError(t, err)
		noError(t, estate.Check(estate.DataVolume))
	})
}

func TestAListingThatStaysThrottledTellsTheLimiter(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.Inject(awsserver.Fault{Action: "ec2:DescribeSubnets", Code: awsserver.Throttled})
		_, err := a.Resources.ListResources(t.Context(), cloudprovider.ListResourcesRequest{ClusterName: cluster})
		wantError(t, err, cloudprovider.ErrThrottled, "list every subnet")
	})
}
