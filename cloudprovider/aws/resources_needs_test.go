package aws_test

import (
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/teardown"
)

func TestAStrangerInAnOwnedVPCKeepsItsPeering(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned})
		peering := a.AddPeering(awsserver.Peering{Requester: vpc.ID, Accepter: a.vpc.ID, Tags: owned})
		a.SetRoute(vpc.MainTableID, awsserver.Route{Destination: "10.1.0.0/16", GatewayID: peering})
		stranger := a.AddInstance(awsserver.Instance{SubnetID: a.AddSubnet(awsserver.Subnet{VPCID: vpc.ID, Tags: owned})})
		a.wantRefusal(nil, stranger.ID)

		a.Remove(stranger.ID)
		_, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		a.wantExisting(false, vpc.ID, peering)
	})
}

func TestABalancerThatServesOthersStays(t *testing.T) {
	for name, arrange := range map[string]func(*account) (targets string){
		"another cluster's target group": func(a *account) string {
			return a.AddTargetGroup(awsserver.TargetGroup{Name: "shop", VPCID: a.vpc.ID, Tags: awsserver.Owned("other")})
		},
		"a group that stays": func(a *account) string {
			targets := a.AddTargetGroup(awsserver.TargetGroup{Name: "shop", VPCID: a.vpc.ID})
			a.AddGroup(awsserver.Group{Name: "shop", SubnetID: a.subnet, TargetGroups: []string{targets}}, 1)
			return targets
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				balancer := a.AddBalancer(awsserver.Balancer{Name: "edge", SubnetID: a.subnet, Tags: owned, TargetGroups: []string{arrange(a)}})
				want := a.State()
				a.launchNode()
				report, err := a.tearDown(everything)
				noError(t, err)
				same(t, "state", a.State(), want)
				same(t, "kept as needed", keptFor(report, teardown.ReasonNeeded), []string{balancer})
			})
		})
	}
}

func TestWhatAKeptLaunchTemplateNamesStays(t *testing.T) {
	inBubble(t, awsserver.Options{PageSize: 1}, func(t *testing.T, a *account) {
		group := func() string { return a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned}) }
		byDefault, byLatest, byOurs := group(), group(), group()
		subnet := a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID, Tags: owned})
		theirs := a.AddLaunchTemplate(nil, awsserver.TemplateVersion{SecurityGroups: []string{byDefault}},
			awsserver.TemplateVersion{SubnetID: subnet, InterfaceGroups: []string{byLatest}})
		ours := a.AddLaunchTemplate(owned, awsserver.TemplateVersion{SecurityGroups: []string{byOurs}})

		report, err := a.tearDown(everything)
		noError(t, err)
		a.wantExisting(true, theirs, byDefault, byLatest, subnet)
		a.wantExisting(false, ours, byOurs)
		same(t, "kept as needed", len(keptFor(report, teardown.ReasonNeeded)), 3)
	})
}

func TestAGroupThatALaunchTemplateKeepsLosesNoRule(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		named := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned})
		peer := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned})
		a.AddRule(named, awsserver.Rule{GroupID: peer})
		a.AddLaunchTemplate(nil, awsserver.TemplateVersion{SecurityGroups: []string{named}})
		want := a.State()
		_, err := a.tearDown(everything)
		noError(t, err)
		same(t, "state", a.State(), want)
	})
}

func TestLaunchTemplatesThatCannotBeReadAreReportedAndStopNothing(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		const action = "ec2:DescribeLaunchTemplateVersions"
		a.AddLaunchTemplate(nil)
		template := a.AddLaunchTemplate(owned)
		a.Inject(awsserver.Fault{Action: action, Code: awsserver.Denied})
		report, err := a.tearDown(everything)
		noError(t, err)
		a.wantExisting(false, template)
		wantError(t, report.NotSearched[0].Err, cloudprovider.ErrDenied, "allow "+action+" ")
	})
}
