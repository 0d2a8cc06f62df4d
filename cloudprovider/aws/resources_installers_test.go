package aws_test

import (
	"slices"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/teardown"
)

func byClusterAPI(name string) awsserver.Tags {
	return awsserver.Tags{"sigs.k8s.io/cluster-api-provider-aws/cluster/" + name: "owned"}
}

// addKOps follows tests/integration/update_cluster/minimal-ipv6 of kubernetes/kops.
// It returns what a teardown keeps.
func (a *account) addKOps(name string) (kept []string) {
	tags := awsserver.Owned(name).With(awsserver.Tags{"KubernetesCluster": name})
	vpc := a.AddVPC(awsserver.VPC{Tags: tags, DHCPOptionsID: a.AddDHCPOptions(tags)}).ID
	utility, private := a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: tags}), a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: tags})
	gateway, nat := a.AddInternetGateway(vpc, tags), a.AddNAT(awsserver.NAT{SubnetID: utility, AddressID: a.AddAddress("", tags), Tags: tags})
	a.AddRouteTable(awsserver.RouteTable{VPCID: vpc, Tags: tags, Subnets: []string{utility}, Routes: []awsserver.Route{
		{Destination: "0.0.0.0/0", GatewayID: gateway}, {Destination: "::/0", GatewayID: gateway},
	}})
	a.AddRouteTable(awsserver.RouteTable{VPCID: vpc, Tags: tags, Subnets: []string{private}, Routes: []awsserver.Route{
		{Destination: "0.0.0.0/0", GatewayID: nat}, {Destination: "64:ff9b::/96", GatewayID: nat},
		{Destination: "::/0", GatewayID: a.AddEgressGateway(vpc, tags)},
	}})
	api := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: tags})
	masters := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: tags, Rules: []awsserver.Rule{{Port: 443, GroupID: api}}})
	nodes := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: tags, Rules: []awsserver.Rule{{Port: 10250, GroupID: masters}}})
	a.AddRule(masters, awsserver.Rule{Port: 443, GroupID: nodes})
	targets := []string{a.AddTargetGroup(awsserver.TargetGroup{Name: "tcp", VPCID: vpc, Tags: tags})}
	a.AddBalancer(awsserver.Balancer{Name: "api", SubnetID: utility, Tags: tags, SecurityGroups: []string{api}, TargetGroups: targets})
	master := a.AddGroup(awsserver.Group{Name: "masters." + name, SubnetID: private, TemplateID: a.AddLaunchTemplate(tags),
		Tags: tags, InstanceTags: tags, SecurityGroups: []string{masters}, TargetGroups: targets}, 1)[0]
	a.AddGroup(awsserver.Group{Name: "nodes." + name, SubnetID: private, TemplateID: a.AddLaunchTemplate(tags),
		Tags: tags, InstanceTags: tags, SecurityGroups: []string{nodes}}, 2)
	for _, device := range []string{"/dev/xvdu", "/dev/xvdv"} {
		kept = append(kept, a.AddVolume(awsserver.Volume{Tags: tags, Attachments: []awsserver.Attachment{{InstanceID: master.ID, Device: device}}}))
	}
	return append(kept, a.AddTagged("sqs", name+"-nth", tags), a.AddTagged("events", "rule/"+name+"-SpotInterruption", tags),
		a.AddTagged("ec2", "key-pair/"+name, tags))
}

// addClusterAPI follows pkg/cloud/services of kubernetes-sigs/cluster-api-provider-aws,
// which adds the cloud provider's tag only to what that provider looks for.
func (a *account) addClusterAPI(name string) (kept []string) {
	own := byClusterAPI(name)
	both := own.With(awsserver.Owned(name))
	vpc := a.AddVPC(awsserver.VPC{Tags: own}).ID
	public, private := a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: both}), a.AddSubnet(awsserver.Subnet{VPCID: vpc, Tags: both})
	a.AddRouteTable(awsserver.RouteTable{VPCID: vpc, Tags: both, Subnets: []string{public},
		Routes: []awsserver.Route{{Destination: "0.0.0.0/0", GatewayID: a.AddInternetGateway(vpc, own)}}})
	a.AddRouteTable(awsserver.RouteTable{VPCID: vpc, Tags: both, Subnets: []string{private}, Routes: []awsserver.Route{
		{Destination: "0.0.0.0/0", GatewayID: a.AddNAT(awsserver.NAT{SubnetID: public, AddressID: a.AddAddress("", own), Tags: own})},
		{Destination: "pl-63a5400a", GatewayID: a.AddEndpoint(awsserver.Endpoint{VPCID: vpc, Tags: own})},
	}})
	api, services := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: own}), a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: both})
	control := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: own, Rules: []awsserver.Rule{{Port: 6443, GroupID: api}}})
	nodes := a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: vpc, Tags: own, Rules: []awsserver.Rule{{Port: 10250, GroupID: control}}})
	a.AddRule(control, awsserver.Rule{Port: 6443, GroupID: nodes})
	a.AddBalancer(awsserver.Balancer{Name: name + "-apiserver", Classic: true, SubnetID: public, Tags: own, SecurityGroups: []string{api}})
	a.AddInstance(awsserver.Instance{SubnetID: public, Tags: own, PublicIP: "203.0.113.9"}) // The bastion.
	a.AddInstance(awsserver.Instance{SubnetID: private, Tags: both, SecurityGroups: []string{control, nodes, services}})
	a.AddGroup(awsserver.Group{Name: name + "-pool", SubnetID: private, TemplateID: a.AddLaunchTemplate(both),
		Tags: both, InstanceTags: both, SecurityGroups: []string{nodes, services}}, 2)
	return []string{a.AddTagged("secretsmanager", "secret:aws.cluster.x-k8s.io/"+name, both)}
}

func TestAnInstallersClusterGoesWithNoFlagBesideAnother(t *testing.T) {
	for name, add := range map[string]func(*account, string) []string{"prod.k8s.local": (*account).addKOps, "prod": (*account).addClusterAPI} {
		inBubble(t, slowCloud, func(t *testing.T, a *account) {
			add(a, "eu."+name)
			want := a.State()
			kept := add(a, name)
			for _, id := range kept {
				want[id] = ""
			}
			a.restart(aws.Options{})
			engine, err := teardown.New(a.provider, teardown.Options{ClusterName: name})
			noError(t, err)
			report, err := engine.Run(t.Context())
			noError(t, err)
			got := a.State()
			for _, k := range report.Kept {
				got[k.ID] = ""
			}
			same(t, "state of "+name+", with what is reported blanked", got, want)
			a.wantExisting(true, kept...)
		})
	}
}

func TestAnEKSClusterIsRefused(t *testing.T) {
	for _, add := range []func(*account){
		func(a *account) {
			a.launch(awsserver.Instance{Tags: owned.With(awsserver.Tags{"eks:cluster-name": cluster})})
		},
		func(a *account) {
			a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: a.vpc.ID, Tags: owned.With(awsserver.Tags{"aws:eks:cluster-name": cluster})})
		},
		func(a *account) {
			a.AddInterface(awsserver.Interface{SubnetID: a.subnet, Owner: "eks", Description: "Amazon EKS prod"})
		},
		func(a *account) {
			a.launch(awsserver.Instance{Tags: byClusterAPI(cluster).With(awsserver.Tags{"aws:eks:cluster-name": "default_prod-control-plane"})})
		},
	} {
		inBubble(t, awsserver.Options{}, func(_ *testing.T, a *account) {
			a.launchNode()
			add(a)
			a.wantRefusal(cloudprovider.ErrInvalid, "EKS cluster", "eksctl delete cluster")
		})
	}
}

func TestWhatADeletedEKSClusterLeftCanBeDeleted(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		volume := a.AddVolume(awsserver.Volume{Tags: owned.With(awsserver.Tags{"eks:cluster-name": cluster})})
		report, err := a.tearDown(everything)
		noError(t, err)
		same(t, "whether it went", slices.ContainsFunc(report.Deleted, func(r cloudprovider.Resource) bool { return r.ID == volume }), true)
	})
}
