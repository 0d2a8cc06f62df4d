package inspect_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"
	"sigs.k8s.io/yaml"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/process"
)

const withRoutes = "--cluster-cidr=10.244.0.0/16"

// addNew adds a Node that waits to be initialized.
func (r rig) addNew(name string) {
	node := fake.Instance{Name: name}.Node()
	node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule}}
	_, err := r.plane.Client.CoreV1().Nodes().Create(r.Context(), node, metav1.CreateOptions{})
	r.must(err)
}

func (r rig) readDeployed(file string, into any) {
	data, err := os.ReadFile(filepath.Join(process.Root(r), "deploy", file))
	r.must(err)
	r.must(yaml.Unmarshal(data, into))
}

func testAWS(r rig) {
	cloud := awsserver.Start(awsserver.Options{})
	defer cloud.Close()
	var policy struct {
		Statement []struct {
			Sid    string
			Action []string
		}
	}
	r.readDeployed("aws/manager.json", &policy)
	var reads []string
	for _, statement := range policy.Statement {
		if statement.Sid != "WriteRoutes" {
			reads = append(reads, statement.Action...)
		}
	}
	cloud.AllowOnly(reads...)

	vpc := cloud.AddVPC(awsserver.VPC{})
	subnet := cloud.AddSubnet(awsserver.Subnet{VPCID: vpc.ID})
	table := cloud.AddRouteTable(awsserver.RouteTable{VPCID: vpc.ID, Tags: awsserver.Owned("prod")})
	launch := func() awsserver.Instance {
		return cloud.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: awsserver.Owned("prod")})
	}
	a, b, dead, fresh := launch(), launch(), launch(), launch()
	cloud.SetRoute(table, awsserver.Route{Destination: "10.244.0.0/24", InstanceID: a.ID})
	cloud.SetRoute(table, awsserver.Route{Destination: "192.168.0.0/24", InstanceID: b.ID})
	r.join("a", a.ProviderID(), "10.244.0.0/24")

	r = r.on("aws", cloud.Env()...)
	r.want(0, withRoutes, "Present Routed <none>", "192.168.0.0/24 "+b.PrivateDNSName, "IPv4 2 2 500 498", "aws (us-east-1) agree on 1 Node")
	r.on("aws", append(cloud.Env(), "AWS_REGION=eu-west-1")...).want(2, withRoutes, "it is in region us-east-1, and the provider is in eu-west-1")

	r.join("b", b.ProviderID(), "10.244.1.0/24")
	cloud.SetRoute(table, awsserver.Route{Destination: "10.244.9.0/24", InstanceID: dead.ID})
	cloud.SetState(dead.ID, awsserver.Terminated)
	r.addSilent("dead", dead.ProviderID(), v1.ConditionUnknown)
	r.addNew(fresh.PrivateDNSName)
	before := cloud.State()
	r.want(1, withRoutes+" --route-quota=2", "Present Missing CreateRoute", "Terminated <none> Delete", "provider ID "+fresh.ProviderID(),
		"(blackhole) DeleteRoute", "IPv4 3 3 2 -1", "differ: 3 of 4 Nodes, 1 orphan route")
	for action := range cloud.CallCounts() {
		if !slices.Contains(reads, action) || !maps.Equal(before, cloud.State()) {
			r.Errorf("it called %s, or changed the account", action)
		}
	}

	cloud.AllowOnly("sts:GetCallerIdentity")
	r.want(2, withRoutes, "allow ec2:DescribeInstances in the IAM policy", "allow ec2:DescribeRouteTables in the IAM policy")

	empty := awsserver.Start(awsserver.Options{})
	defer empty.Close()
	r.on("aws", empty.Env()...).want(2, "", "aws in us-east-1 finds no Node's machine", "check the account and region")
}

func testGCE(r rig) {
	cloud := gceserver.Start(r)
	var role struct{ IncludedPermissions []string }
	r.readDeployed("gce/inspect-role.yaml", &role)
	cloud.Behave(gceserver.Behavior{Granted: role.IncludedPermissions})

	a, stopped := cloud.AddInstance(gceserver.ZoneA, "a"), cloud.AddInstance(gceserver.ZoneB, "stopped")
	cloud.AddPodRoute("prod", "00000000-0000-4000-8000-000000000001", "10.244.0.0/24", a)
	r.join("a", a.ProviderID(), "10.244.0.0/24")

	r = r.on("gce", cloud.Env(r)...)
	r.want(0, withRoutes, "Present Routed <none>", "All 1 1 200 199", "gce agree on 1 Node")
	config := filepath.Join(r.TempDir(), "gce.conf")
	r.must(os.WriteFile(config, []byte("[global]\nlocal-zone = europe-west1-b\n"), 0o600))
	r.want(2, withRoutes+" --cloud-config="+config, "the instance is in region us-central1, not europe-west1")

	cloud.SetStatus(stopped, "TERMINATED")
	r.addSilent("stopped", stopped.ProviderID(), v1.ConditionUnknown)
	cloud.AddInstance(gceserver.ZoneA, "new")
	r.addNew("new")
	r.want(1, withRoutes, "Stopped <none> Taint", "provider ID gce://shop/us-central1-a/new")
	r.want(1, "stopped --fence-dead-nodes", "Instance: Stopped (TERMINATED)", "cloud-node-lifecycle-controller Fence")
	for _, permission := range cloud.Permissions() {
		if !strings.HasSuffix(permission, ".get") && !strings.HasSuffix(permission, ".list") {
			r.Errorf("it needed %s", permission)
		}
	}

	cloud.Behave(gceserver.Behavior{Granted: []string{}})
	r.want(2, withRoutes, "compute.instances.", "compute.routes.list")
}
