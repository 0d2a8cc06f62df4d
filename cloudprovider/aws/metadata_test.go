package aws_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

const zoneIDLabel = "topology.k8s.aws/zone-id"

func (a *account) describe(nodes ...*v1.Node) []cloudprovider.InstanceMetadata {
	a.t.Helper()
	described, err := a.Metadata.LookupMetadata(a.t.Context(), cloudprovider.LookupMetadataRequest{Nodes: nodes})
	noError(a.t, err)
	return described
}

// The order and the labels are those of the vendor's manager.
func TestMetadataOfAnInstanceWithSeveralInterfaces(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		instance := a.launch(awsserver.Instance{
			Type: "p5.48xlarge", PrivateIP: "10.0.0.9", SecondaryIPs: []string{"10.0.0.5"}, PublicIP: "203.0.113.7",
			IPv6: []string{"2001:DB8:0::1", "2001:db8::2"}, Topology: []string{"nn-1", "nn-2"},
		})
		a.AddInterface(awsserver.Interface{SubnetID: a.subnet, InstanceID: instance.ID, DeviceIndex: 1, PrivateIP: "10.0.0.4", IPv6: []string{"2001:db8::3"}})
		ipv4 := []v1.NodeAddress{
			{Type: v1.NodeInternalIP, Address: "10.0.0.9"},
			{Type: v1.NodeInternalIP, Address: "10.0.0.5"},
			{Type: v1.NodeInternalIP, Address: "10.0.0.4"},
			{Type: v1.NodeExternalIP, Address: "203.0.113.7"},
			{Type: v1.NodeInternalDNS, Address: "ip-10-0-0-9.ec2.internal"},
			{Type: v1.NodeHostName, Address: "ip-10-0-0-9.ec2.internal"},
			{Type: v1.NodeExternalDNS, Address: "ec2-203-0-113-7.compute-1.amazonaws.com"},
		}
		same(t, "metadata", a.describe(newNode(instance.PrivateDNSName, ""))[0], cloudprovider.InstanceMetadata{
			ProviderID: "aws:///us-east-1a/" + instance.ID, Addresses: ipv4, InstanceType: "p5.48xlarge", Zone: "us-east-1a", Region: "us-east-1",
			Labels: map[string]string{zoneIDLabel: "use1-az1", "topology.k8s.aws/network-node-layer-1": "nn-1", "topology.k8s.aws/network-node-layer-2": "nn-2"},
		})
		same(t, "the provider ID of a Node that has one", a.describe(newNode("a", instance.ID))[0].ProviderID, instance.ID)

		a.restart(aws.Options{NodeIPFamilies: []v1.IPFamily{v1.IPv6Protocol, v1.IPv4Protocol}})
		same(t, "addresses with IPv6 first", a.describe(nodeOf(instance))[0].Addresses,
			append([]v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "2001:db8::1"}, {Type: v1.NodeInternalIP, Address: "2001:db8::3"}}, ipv4...))
	})
}

func TestLabelsCostNoCallOnceKnown(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		_, err := a.Metadata.LookupMetadata(t.Context(), cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{nodeOf(a.launchNode())}, AddressesOnly: true})
		noError(t, err)
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
		a.describe(nodeOf(a.launchNode()))
		a.ResetCalls()
		same(t, "labels", a.describe(nodeOf(a.launchNode()))[0].Labels, map[string]string{zoneIDLabel: "use1-az1"})
		a.wantCalls(map[string]int{"ec2:DescribeInstances": 1})
	})
}

func TestOnlyTypesThatNeedTopologyWaitForIt(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		plain, gpu := nodeOf(a.launchNode()), nodeOf(a.launch(awsserver.Instance{Type: "p5.48xlarge", Topology: []string{"nn-1"}}))
		a.Inject(awsserver.Fault{Action: "ec2:DescribeInstanceTopology", Code: awsserver.Throttled, Times: 1})
		got := a.describe(plain, gpu)
		noError(t, got[0].Err)
		wantError(t, got[1].Err, cloudprovider.ErrThrottled)

		a.Inject(awsserver.Fault{Action: "ec2:DescribeInstanceTopology", Code: awsserver.Denied})
		for range 2 {
			same(t, "labels without the permission", a.describe(gpu)[0].Labels, map[string]string{zoneIDLabel: "use1-az1"})
		}
		same(t, "topology calls", len(a.Calls("ec2:DescribeInstanceTopology")), 2)
	})
}

func TestAFailedZoneLookupLeavesNoNodeHalfLabeled(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		a.Inject(awsserver.Fault{Action: "ec2:DescribeAvailabilityZones", Code: awsserver.Denied})
		wantError(t, a.describe(nodeOf(a.launchNode()))[0].Err, cloudprovider.ErrDenied, "allow ec2:DescribeAvailabilityZones")
	})
}

func TestAFailedTopologyCallCostsLaterNodesNoLabels(t *testing.T) {
	for _, code := range []string{awsserver.Throttled, awsserver.Internal} {
		inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
			describe := func() cloudprovider.InstanceMetadata {
				return a.describe(nodeOf(a.launch(awsserver.Instance{Type: "g6e.48xlarge", Topology: []string{"nn-1"}})))[0]
			}
			a.Inject(awsserver.Fault{Action: "ec2:DescribeInstanceTopology", Code: code, Times: 1})
			describe()
			same(t, "the next Node's label", describe().Labels["topology.k8s.aws/network-node-layer-1"], "nn-1")

			a.Inject(awsserver.Fault{Action: "ec2:DescribeInstanceTopology", Code: code, Times: 1})
			same(t, "whether a Node waits once its type is known to have labels", describe().Err != nil, true)
		})
	}
}
