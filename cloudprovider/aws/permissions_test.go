package aws_test

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/teardown"
)

// vendorPolicy holds the EC2 actions of the control plane policy in
// kubernetes/cloud-provider-aws, docs/prerequisites.md.
var vendorPolicy = []string{
	"ec2:AttachVolume", "ec2:AuthorizeSecurityGroupIngress", "ec2:CreateRoute", "ec2:CreateSecurityGroup", "ec2:CreateTags", "ec2:CreateVolume",
	"ec2:DeleteRoute", "ec2:DeleteSecurityGroup", "ec2:DeleteVolume", "ec2:DescribeAvailabilityZones", "ec2:DescribeInstanceTopology",
	"ec2:DescribeInstances", "ec2:DescribeRegions", "ec2:DescribeRouteTables", "ec2:DescribeSecurityGroups", "ec2:DescribeSubnets",
	"ec2:DescribeVolumes", "ec2:DescribeVpcs", "ec2:DetachVolume", "ec2:ModifyInstanceAttribute", "ec2:ModifyVolume", "ec2:RevokeSecurityGroupIngress",
}

// policy returns the actions of a file's statements, or of one of them.
func policy(t *testing.T, file, sid string) []string {
	raw, err := os.ReadFile("../../deploy/aws/" + file)
	noError(t, err)
	var document struct {
		Statement []struct {
			Sid    string
			Action []string
		}
	}
	noError(t, json.Unmarshal(raw, &document))
	var actions []string
	for _, statement := range document.Statement {
		if sid == "" || statement.Sid == sid {
			actions = append(actions, statement.Action...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(actions)))
}

func (a *account) useRoutes() {
	plain, dual := a.launchNode(), a.launchNode()
	a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: dual.ID, DeviceIndex: 1})
	a.table(owned)
	noError(a.t, a.describe(nodeOf(plain))[0].Err)
	a.status(nodeOf(a.launchInterrupted()))
	a.route(cidr, plain)
	a.route(cidr, dual)
	a.unroute(a.listed()[0])
}

func (a *account) useVolumes() {
	node, volume := a.launchNode(), a.AddVolume(awsserver.Volume{})
	noError(a.t, a.lookupDisks(node.ID, volume).Instances[0].Status.Err)
	noError(a.t, a.attach(volume, node.ID, "/dev/xvdaa"))
	noError(a.t, a.detach(volume, node.ID))
}

func (a *account) planEverything() {
	a.SeedEstate()
	a.inventory()
}

func (a *account) tearDownEverything() {
	a.doomedVolume(a.launch(awsserver.Instance{SubnetID: a.SeedEstate().Subnet}), "/dev/xvdb", nil)
	a.AddSnapshot(awsserver.Snapshot{Tags: owned})
	_, err := a.tearDown(teardown.Policy{DeleteData: true})
	noError(a.t, err)
}

func TestEachPolicyHasExactlyTheCallsThatAreMade(t *testing.T) {
	for _, tc := range []struct {
		file, sid string
		use       func(*account)
	}{
		{"manager.json", "", (*account).useRoutes},
		{"volumes.json", "", (*account).useVolumes},
		{"power.json", "", (*account).usePower},
		{"teardown.json", "Plan", (*account).planEverything},
		{"teardown.json", "", (*account).tearDownEverything},
	} {
		inBubble(t, awsserver.Options{StaleAssociations: true}, func(t *testing.T, a *account) {
			allowed := policy(t, tc.file, tc.sid)
			a.AllowOnly(allowed...)
			tc.use(a)
			made := a.CallCounts()
			delete(made, "sts:GetCallerIdentity")
			same(t, "actions of "+tc.file, slices.Sorted(maps.Keys(made)), allowed)
		})
	}
}

func TestTheVendorsPolicyIsEnoughForVolumes(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(_ *testing.T, a *account) {
		a.AllowOnly(vendorPolicy...)
		a.useVolumes()
	})
}
