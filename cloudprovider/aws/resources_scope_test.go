package aws_test

import (
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/internal/ini"
	"github.com/ccmkit/ccmkit/teardown"
)

// added returns the IDs of what build adds to the account.
func (a *account) added(build func()) []string {
	before := a.State()
	build()
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.State())), func(id string) bool { return before[id] != "" })
}

// site is a small cluster in a VPC of its own.
type site struct {
	vpc, subnet, table, nat string
	node                    awsserver.Instance
	all                     []string
}

func (a *account) addSite(name string) (s site) {
	s.all = a.added(func() {
		s.vpc = a.AddVPC(awsserver.VPC{Tags: owned, DHCPOptionsID: a.AddDHCPOptions(owned)}).ID
		s.subnet = a.AddSubnet(awsserver.Subnet{VPCID: s.vpc, Tags: owned})
		s.nat = a.AddNAT(awsserver.NAT{SubnetID: s.subnet, AddressID: a.AddAddress("", owned), Tags: owned})
		s.node = a.AddGroup(awsserver.Group{Name: name, SubnetID: s.subnet, TemplateID: a.AddLaunchTemplate(owned), Tags: owned, InstanceTags: owned}, 1)[0]
		data := a.AddVolume(awsserver.Volume{Tags: owned, Attachments: []awsserver.Attachment{{InstanceID: s.node.ID, Device: "/dev/xvdc"}}})
		a.AddSnapshot(awsserver.Snapshot{VolumeID: data, Tags: owned})
		s.table = a.AddRouteTable(awsserver.RouteTable{VPCID: s.vpc, Tags: owned, Subnets: []string{s.subnet}, Routes: []awsserver.Route{
			{Destination: "0.0.0.0/0", GatewayID: a.AddInternetGateway(s.vpc, owned)}, {Destination: cidr, InstanceID: s.node.ID},
		}})
	})
	return s
}

// wantRefusal checks that a teardown with every flag fails and changes nothing.
func (a *account) wantRefusal(kind error, words ...string) {
	a.t.Helper()
	before := a.State()
	_, err := a.tearDown(everything)
	wantError(a.t, err, kind, words...)
	same(a.t, "state", a.State(), before)
}

func TestNamesakesStopTeardownUntilAVPCIsChosen(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		blue, green := a.addSite("blue"), a.addSite("green")
		eithers := a.AddVolume(awsserver.Volume{Tags: owned})
		a.wantRefusal(cloudprovider.ErrInvalid, blue.vpc, green.vpc, "choose one with VPC")

		want := a.State()
		maps.DeleteFunc(want, func(id, _ string) bool { return slices.Contains(blue.all, id) })
		a.restart(aws.Options{VPCID: blue.vpc})
		for range 2 {
			report, err := a.tearDown(everything)
			noError(t, err)
			same(t, "state", a.State(), want)
			same(t, "whether the volume of either is reported", slices.Contains(keptFor(report, teardown.ReasonRelated), eithers), true)
		}

		a.restart(aws.Options{VPCID: green.vpc})
		_, err := a.tearDown(everything)
		noError(t, err)
		a.wantExisting(false, append(green.all, eithers)...)
	})
}

func TestAConfigThatIsAnotherClustersStopsTeardown(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(_ *testing.T, a *account) {
		s, elsewhere := a.addSite("nodes"), a.table(nil)
		for words, opts := range map[string]aws.Options{
			`KubernetesClusterID is "staging"`: {ClusterID: "staging"},
			"correct RouteTableID or VPC":      {RouteTableIDs: []string{elsewhere}},
			"add VPC = " + s.vpc:               {RouteTableIDs: []string{"rtb-0"}},
		} {
			a.restart(opts)
			a.wantRefusal(cloudprovider.ErrInvalid, words)
		}
	})
}

func TestOnlyAStrictFileRefusesTyposAndContradictions(t *testing.T) {
	for file, want := range map[string]string{
		"[Global]\nRegoin = eu-west-1":                                         "did you mean Region?",
		"[Globals]\nRegion = eu-west-1":                                        "did you mean [Global]?",
		"[Global]\nVPCID = vpc-1":                                              "did you mean VPC?",
		"[Global]\nRegion = eu-west-1\nZone = us-east-1a":                      "is not in Region",
		"[Global]\nSubnetID = s\nElbSecurityGroup = sg-1\nZone=us-east-1a":     "",
		"[ServiceOverride \"1\"]\nService=ec2\nURL=http://a\nSigningMethod=v4": "",
	} {
		_, err := aws.ReadConfig(t.Context(), strings.NewReader(file))
		noError(t, err)
		if _, err = aws.ReadConfig(t.Context(), ini.Strict{Reader: strings.NewReader(file)}); want == "" {
			noError(t, err)
		} else {
			wantError(t, err, nil, want)
		}
	}
}

func TestProtectionIsFoundBeforeTheFirstDelete(t *testing.T) {
	for words, protect := range map[string]func(*account, site){
		"disableApiTermination": func(a *account, s site) { a.launch(awsserver.Instance{SubnetID: s.subnet, Protected: true}) },
		"prevent-force-deletion": func(a *account, s site) {
			a.AddGroup(awsserver.Group{Name: "kept", SubnetID: s.subnet, Tags: owned, Protection: "prevent-force-deletion"}, 0)
		},
		"deletion_protection.enabled": func(a *account, s site) {
			a.AddBalancer(awsserver.Balancer{Name: "api", SubnetID: s.subnet, Tags: owned, Protected: true})
		},
		"allow ec2:DescribeInstanceAttribute": func(a *account, _ site) {
			a.Inject(awsserver.Fault{Action: "ec2:DescribeInstanceAttribute", Code: awsserver.Denied})
		},
	} {
		inBubble(t, awsserver.Options{}, func(_ *testing.T, a *account) {
			protect(a, a.addSite("nodes"))
			a.wantRefusal(cloudprovider.ErrDenied, words)
		})
	}
}

func TestEachInstanceIsAskedAboutItsProtectionOnce(t *testing.T) {
	inBubble(t, slowCloud, func(t *testing.T, a *account) {
		a.addSite("nodes")
		_, err := a.tearDown(everything)
		noError(t, err)
		same(t, "calls", a.CallCounts()["ec2:DescribeInstanceAttribute"], 1)
	})
}

func TestWhatAKeptTableLeadsThroughStays(t *testing.T) {
	for name, target := range map[string]func(*account) awsserver.Route{
		"a NAT gateway, with its address, subnet, table and gateway": func(a *account) awsserver.Route {
			public := a.AddSubnet(awsserver.Subnet{VPCID: a.vpc.ID, Tags: owned})
			a.AddRouteTable(awsserver.RouteTable{VPCID: a.vpc.ID, Tags: owned, Subnets: []string{public},
				Routes: []awsserver.Route{{Destination: "0.0.0.0/0", GatewayID: a.AddInternetGateway(a.vpc.ID, owned)}}})
			return awsserver.Route{GatewayID: a.AddNAT(awsserver.NAT{SubnetID: public, AddressID: a.AddAddress("", owned), Tags: owned})}
		},
		"a NAT instance, with its group": func(a *account) awsserver.Route {
			return awsserver.Route{InstanceID: a.AddGroup(awsserver.Group{Name: "nat", SubnetID: a.subnet, Tags: owned, InstanceTags: owned}, 1)[0].ID}
		},
		"an egress-only gateway": func(a *account) awsserver.Route {
			return awsserver.Route{GatewayID: a.AddEgressGateway(a.vpc.ID, owned)}
		},
		"an endpoint": func(a *account) awsserver.Route {
			return awsserver.Route{GatewayID: a.AddEndpoint(awsserver.Endpoint{VPCID: a.vpc.ID, Tags: owned})}
		},
		"a peering": func(a *account) awsserver.Route {
			return awsserver.Route{GatewayID: a.AddPeering(awsserver.Peering{Requester: a.vpc.ID, Accepter: "vpc-0", Tags: owned})}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
				route := target(a)
				route.Destination = "0.0.0.0/0"
				a.AddRouteTable(awsserver.RouteTable{VPCID: a.vpc.ID, Subnets: []string{a.subnet}, Routes: []awsserver.Route{route}})
				want := a.State()
				a.launchNode()
				report, err := a.tearDown(everything)
				noError(t, err)
				same(t, "state", a.State(), want)
				same(t, "whether it is reported", slices.Contains(keptFor(report, teardown.ReasonNeeded), route.GatewayID+route.InstanceID), true)
			})
		})
	}
}

func TestAStrangerInAnOwnedVPCKeepsItsWayOutThroughTheMainTable(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned})
		private, public := a.AddSubnet(awsserver.Subnet{VPCID: vpc.ID, Tags: owned}), a.AddSubnet(awsserver.Subnet{VPCID: vpc.ID, Tags: owned})
		nat := a.AddNAT(awsserver.NAT{SubnetID: public, AddressID: a.AddAddress("", owned), Tags: owned})
		a.SetRoute(vpc.MainTableID, awsserver.Route{Destination: "0.0.0.0/0", GatewayID: nat})
		stranger := a.AddInstance(awsserver.Instance{SubnetID: private})
		a.wantRefusal(nil, stranger.ID)

		a.Remove(stranger.ID)
		_, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		a.wantExisting(false, vpc.ID, nat)
	})
}

func TestAPeeredVPCStaysAndOnlyAnOwnedPeeringGoes(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		vpc := a.AddVPC(awsserver.VPC{Tags: owned}).ID
		theirs := a.AddPeering(awsserver.Peering{Requester: a.vpc.ID, Accepter: vpc})
		a.wantRefusal(nil, theirs)

		a.Remove(theirs)
		ours := a.AddPeering(awsserver.Peering{Requester: vpc, Accepter: a.vpc.ID, Tags: owned})
		table := a.table(nil, awsserver.Route{Destination: "10.1.0.0/16", GatewayID: ours})
		_, err := a.tearDown(everything)
		noError(t, err)
		a.wantExisting(false, vpc, ours)
		a.wantExisting(true, a.vpc.ID, table)
	})
}

func TestWhateverCarriesTheClustersNameIsReported(t *testing.T) {
	inBubble(t, awsserver.Options{PageSize: 5}, func(t *testing.T, a *account) {
		a.launchNode()
		backup, ofImage := a.AddSnapshot(awsserver.Snapshot{Tags: owned}), a.AddSnapshot(awsserver.Snapshot{Tags: owned})
		related := []string{
			a.AddImage(awsserver.Image{SnapshotID: ofImage, Tags: owned}),
			a.AddBalancer(awsserver.Balancer{Name: "ingress", SubnetID: a.subnet, Tags: awsserver.Tags{"elbv2.k8s.aws/cluster": cluster}}),
			a.AddTagged("elasticfilesystem", "file-system/fs-1", owned),
			a.AddTagged("sqs", "prod-nth", awsserver.Tags{"KubernetesCluster": cluster}),
		}
		a.AddTagged("sqs", "other", awsserver.Owned("prod-2"))
		report, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		same(t, "kept as data", keptFor(report, teardown.ReasonData), []string{backup, ofImage})
		same(t, "kept as related", keptFor(report, teardown.ReasonRelated), slices.Sorted(slices.Values(related)))
		same(t, "omissions", len(report.NotSearched), 1)

		_, err = a.tearDown(everything)
		noError(t, err)
		a.wantExisting(false, backup)
		a.wantExisting(true, append(related, ofImage)...)
	})
}

func TestASearchThatIsDeniedIsReportedWithItsRemedy(t *testing.T) {
	for action, fails := range map[string]bool{
		"tag:GetResources": false, "ec2:DescribeImages": false, "ec2:DescribeSnapshots": true, "ec2:DescribeVpcEndpoints": true,
		"ec2:DescribeNetworkAcls": true, "ec2:DescribeVpcPeeringConnections": true, "ec2:DescribeEgressOnlyInternetGateways": true,
	} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			node := a.launchNode()
			a.Inject(awsserver.Fault{Action: action, Code: awsserver.Denied})
			report, err := a.tearDown(everything)
			same(t, "whether the run fails without "+action, errors.Is(err, cloudprovider.ErrDenied), fails)
			wantError(t, report.NotSearched[0].Err, cloudprovider.ErrDenied, "allow "+action+" ")
			a.wantExisting(false, node.ID)
		})
	}
}

func TestTheTagSearchIsNotSentToAWSWhenEC2IsElsewhere(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		config, opts := a.config.Copy(), aws.Options{}
		config.BaseEndpoint, opts.Config = nil, &config
		for _, service := range []string{"ec2", "sts", "autoscaling", "elasticloadbalancing", "elasticloadbalancingv2"} {
			opts.Endpoints = append(opts.Endpoints, aws.Endpoint{Service: service, URL: a.URL})
		}
		a.restart(opts)
		report, err := a.tearDown(everything)
		noError(t, err)
		wantError(t, report.NotSearched[0].Err, nil, "ServiceOverride for resourcegroupstaggingapi")
		same(t, "searches", a.CallCounts()["tag:GetResources"], 0)
	})
}

func TestTheListingNamesTheClustersThatItSaw(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.launch(awsserver.Instance{Tags: awsserver.Owned("production")})
		a.AddVPC(awsserver.VPC{Tags: byClusterAPI("staging")})
		inventory, err := a.Resources.ListResources(t.Context(), cloudprovider.ListResourcesRequest{ClusterName: cluster})
		noError(t, err)
		same(t, "clusters", inventory.Clusters, []string{"production", "staging"})
	})
}

func TestAnAddressInALocalZoneIsReleased(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		address := a.AddAddress("", owned)
		a.MoveAddress(address, "us-east-1-bos-1")
		_, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		a.wantExisting(false, address)
	})
}

func TestOnlyBottlerocketsSecondVolumeIsScratch(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		bottlerocket := a.launch(awsserver.Instance{ImageID: a.AddImage(awsserver.Image{Name: "bottlerocket-aws-k8s-1.33-x86_64-v1.42.0"})})
		ubuntu := a.launch(awsserver.Instance{ImageID: a.AddImage(awsserver.Image{Name: "ubuntu-noble"})})
		scratch := a.doomedVolume(bottlerocket, "/dev/xvdb", owned)
		data := []string{a.doomedVolume(bottlerocket, "/dev/xvdc", owned), a.doomedVolume(ubuntu, "/dev/xvdb", owned)}
		report, err := a.tearDown(teardown.Policy{})
		noError(t, err)
		a.wantExisting(false, scratch)
		same(t, "kept as data", keptFor(report, teardown.ReasonData), data)
	})
}

func TestTheTeardownPolicyLetsNoWriteReachEverything(t *testing.T) {
	raw, err := os.ReadFile("../../deploy/aws/teardown.json")
	noError(t, err)
	var document struct {
		Statement []struct {
			Sid                 string
			Resource, Condition json.RawMessage
		}
	}
	noError(t, json.Unmarshal(raw, &document))
	for _, s := range document.Statement {
		if broad := string(s.Resource) == `"*"` || strings.Contains(string(s.Resource), "instance"); broad && s.Sid != "Plan" {
			same(t, "whether "+s.Sid+" tests a tag", strings.Contains(string(s.Condition), "aws:ResourceTag/"), true)
		}
	}
}

// slowClient answers each request after a second.
type slowClient struct{ *awsserver.Server }

func (c slowClient) Do(r *http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	return c.Server.Do(r)
}

func TestAListingThatIsSlowAndAnsweredIsNoStall(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.launchNode()
		a.config.HTTPClient = slowClient{a.Server}
		a.restart(aws.Options{})
		engine, err := teardown.New(a.provider, teardown.Options{ClusterName: cluster, StallTimeout: 5 * time.Second})
		noError(t, err)
		plan, err := engine.Plan(t.Context())
		noError(t, err)
		same(t, "steps", len(plan.Delete), 1)
	})
}
