package teardown_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/ccmkit/ccmkit/test/moto"
)

const image = "ami-12c6146b"

// account builds and reads an AWS account through the SDK, apart from the provider.
type account struct {
	t           *testing.T
	ec2         *ec2.Client
	elb         *elb.Client
	elbv2       *elbv2.Client
	autoscaling *autoscaling.Client
}

func newAccount(t *testing.T, endpoint string) account {
	config := aws.Config{Region: moto.Region, BaseEndpoint: &endpoint, Credentials: credentials.NewStaticCredentialsProvider("test", "test", "")}
	return account{t, ec2.NewFromConfig(config), elb.NewFromConfig(config), elbv2.NewFromConfig(config), autoscaling.NewFromConfig(config)}
}

// do makes a call that must succeed.
func do[In, Out, Option any](a account, call func(context.Context, *In, ...Option) (*Out, error), in *In) *Out {
	a.t.Helper()
	out, err := call(a.t.Context(), in)
	if err != nil {
		a.t.Fatal(err)
	}
	return out
}

type tags map[string]string

func ownedBy(cluster string) tags { return tags{"kubernetes.io/cluster/" + cluster: "owned"} }

func (a account) tag(id *string, tags tags) string {
	for _, key := range slices.Sorted(maps.Keys(tags)) {
		do(a, a.ec2.CreateTags, &ec2.CreateTagsInput{Resources: []string{*id}, Tags: []types.Tag{{Key: &key, Value: new(tags[key])}}})
	}
	return *id
}

type network struct {
	vpc, table string
	subnets    []string
}

// network makes a VPC with two subnets, a route table, and both sorts of gateway.
func (a account) network(prefix string, tags tags) (n network) {
	n.vpc = a.tag(do(a, a.ec2.CreateVpc, &ec2.CreateVpcInput{CidrBlock: new(prefix + ".0.0/16")}).Vpc.VpcId, tags)
	options := a.tag(do(a, a.ec2.CreateDhcpOptions, &ec2.CreateDhcpOptionsInput{
		DhcpConfigurations: []types.NewDhcpConfiguration{{Key: new("domain-name"), Values: []string{"example.internal"}}},
	}).DhcpOptions.DhcpOptionsId, tags)
	do(a, a.ec2.AssociateDhcpOptions, &ec2.AssociateDhcpOptionsInput{DhcpOptionsId: &options, VpcId: &n.vpc})
	gateway := a.tag(do(a, a.ec2.CreateInternetGateway, &ec2.CreateInternetGatewayInput{}).InternetGateway.InternetGatewayId, tags)
	do(a, a.ec2.AttachInternetGateway, &ec2.AttachInternetGatewayInput{InternetGatewayId: &gateway, VpcId: &n.vpc})
	n.table = a.tag(do(a, a.ec2.CreateRouteTable, &ec2.CreateRouteTableInput{VpcId: &n.vpc}).RouteTable.RouteTableId, tags)
	do(a, a.ec2.CreateRoute, &ec2.CreateRouteInput{RouteTableId: &n.table, DestinationCidrBlock: new("0.0.0.0/0"), GatewayId: &gateway})
	for i, zone := range []string{"a", "b"} {
		subnet := a.tag(do(a, a.ec2.CreateSubnet, &ec2.CreateSubnetInput{
			VpcId: &n.vpc, CidrBlock: new(fmt.Sprintf("%s.%d.0/24", prefix, i)), AvailabilityZone: new(moto.Region + zone),
		}).Subnet.SubnetId, tags)
		do(a, a.ec2.AssociateRouteTable, &ec2.AssociateRouteTableInput{RouteTableId: &n.table, SubnetId: &subnet})
		n.subnets = append(n.subnets, subnet)
	}
	address := a.tag(do(a, a.ec2.AllocateAddress, &ec2.AllocateAddressInput{Domain: types.DomainTypeVpc}).AllocationId, tags)
	a.tag(do(a, a.ec2.CreateNatGateway, &ec2.CreateNatGatewayInput{SubnetId: &n.subnets[0], AllocationId: &address}).NatGateway.NatGatewayId, tags)
	return n
}

func (a account) instance(subnet string, tags tags, groups ...string) string {
	return a.tag(do(a, a.ec2.RunInstances, &ec2.RunInstancesInput{
		ImageId: new(image), MinCount: aws.Int32(1), MaxCount: aws.Int32(1), SubnetId: &subnet, SecurityGroupIds: groups,
	}).Instances[0].InstanceId, tags)
}

// instanceWithData launches an instance whose second volume is set to go with it.
func (a account) instanceWithData(subnet string, tags tags) (data string) {
	const device = "/dev/sdf"
	doomed := &types.EbsBlockDevice{VolumeSize: aws.Int32(10), DeleteOnTermination: new(true)}
	instance := do(a, a.ec2.RunInstances, &ec2.RunInstancesInput{
		ImageId: new(image), MinCount: aws.Int32(1), MaxCount: aws.Int32(1), SubnetId: &subnet,
		BlockDeviceMappings: []types.BlockDeviceMapping{{DeviceName: new("/dev/sda1"), Ebs: doomed}, {DeviceName: new(device), Ebs: doomed}},
	}).Instances[0]
	a.tag(instance.InstanceId, tags)
	i := slices.IndexFunc(instance.BlockDeviceMappings, func(m types.InstanceBlockDeviceMapping) bool { return *m.DeviceName == device })
	return *instance.BlockDeviceMappings[i].Ebs.VolumeId
}

func (a account) route(table, destination, instance string) {
	do(a, a.ec2.CreateRoute, &ec2.CreateRouteInput{RouteTableId: &table, DestinationCidrBlock: &destination, InstanceId: &instance})
}

// cluster makes a network with a resource of every type, and returns its data disk.
func (a account) cluster(name, prefix string) (data string) {
	owned := ownedBy(name)
	n := a.network(prefix, owned)
	groups := a.securityGroups(n, owned)
	control := a.instance(n.subnets[0], owned, groups[0])
	do(a, a.ec2.StopInstances, &ec2.StopInstancesInput{InstanceIds: []string{a.instance(n.subnets[1], owned, groups[1])}})
	a.tag(do(a, a.ec2.CreateNetworkInterface, &ec2.CreateNetworkInterfaceInput{SubnetId: &n.subnets[1]}).NetworkInterface.NetworkInterfaceId, owned)
	data = a.tag(do(a, a.ec2.CreateVolume, &ec2.CreateVolumeInput{AvailabilityZone: new(moto.Region + "a"), Size: aws.Int32(10)}).VolumeId, owned)
	do(a, a.ec2.AttachVolume, &ec2.AttachVolumeInput{VolumeId: &data, InstanceId: &control, Device: new("/dev/xvdaa")})

	key, value := new("kubernetes.io/cluster/"+name), new("owned")
	template := *do(a, a.ec2.CreateLaunchTemplate, &ec2.CreateLaunchTemplateInput{
		LaunchTemplateName: &name, LaunchTemplateData: &types.RequestLaunchTemplateData{ImageId: new(image), InstanceType: types.InstanceTypeT3Micro},
		// moto shows only the tags that a template was created with.
		TagSpecifications: []types.TagSpecification{{ResourceType: types.ResourceTypeLaunchTemplate, Tags: []types.Tag{{Key: key, Value: value}}}},
	}).LaunchTemplate.LaunchTemplateId
	do(a, a.autoscaling.CreateAutoScalingGroup, &autoscaling.CreateAutoScalingGroupInput{
		AutoScalingGroupName: &name, MinSize: aws.Int32(2), MaxSize: aws.Int32(2), VPCZoneIdentifier: &n.subnets[0],
		LaunchTemplate: &astypes.LaunchTemplateSpecification{LaunchTemplateId: &template, Version: new("1")},
		Tags:           []astypes.Tag{{Key: key, Value: value, PropagateAtLaunch: new(true)}},
	})

	do(a, a.elb.CreateLoadBalancer, &elb.CreateLoadBalancerInput{
		LoadBalancerName: &name, Subnets: n.subnets, SecurityGroups: groups[:1], Tags: []elbtypes.Tag{{Key: key, Value: value}},
		Listeners: []elbtypes.Listener{{Protocol: new("tcp"), LoadBalancerPort: 443, InstancePort: aws.Int32(443)}},
	})
	v2Tags := []v2types.Tag{{Key: key, Value: value}}
	balancer := do(a, a.elbv2.CreateLoadBalancer, &elbv2.CreateLoadBalancerInput{Name: &name, Subnets: n.subnets, SecurityGroups: groups[1:], Tags: v2Tags})
	targets := do(a, a.elbv2.CreateTargetGroup, &elbv2.CreateTargetGroupInput{Name: &name, VpcId: &n.vpc, Protocol: v2types.ProtocolEnumHttp, Port: aws.Int32(80), Tags: v2Tags})
	do(a, a.elbv2.CreateListener, &elbv2.CreateListenerInput{
		LoadBalancerArn: balancer.LoadBalancers[0].LoadBalancerArn, Protocol: v2types.ProtocolEnumHttp, Port: aws.Int32(80),
		DefaultActions: []v2types.Action{{Type: v2types.ActionTypeEnumForward, TargetGroupArn: targets.TargetGroups[0].TargetGroupArn}},
	})
	return data
}

// securityGroups makes two groups whose rules name each other.
func (a account) securityGroups(n network, tags tags) (groups []string) {
	for _, name := range []string{"control", "nodes"} {
		groups = append(groups, a.tag(do(a, a.ec2.CreateSecurityGroup, &ec2.CreateSecurityGroupInput{GroupName: &name, Description: &name, VpcId: &n.vpc}).GroupId, tags))
	}
	for i, group := range groups {
		do(a, a.ec2.AuthorizeSecurityGroupIngress, &ec2.AuthorizeSecurityGroupIngressInput{GroupId: &group, IpPermissions: []types.IpPermission{{
			IpProtocol: new("tcp"), FromPort: aws.Int32(443), ToPort: aws.Int32(443), UserIdGroupPairs: []types.UserIdGroupPair{{GroupId: &groups[1-i], Description: new("from the other")}},
		}}})
	}
	return groups
}

// snapshot holds each live resource as the API describes it, by ID.
type snapshot map[string]string

// record adds the items for which id returns one.
func record[T any](a account, s snapshot, items []T, id func(T) *string) {
	for _, item := range items {
		described, err := json.MarshalIndent(item, "", " ")
		if err != nil {
			a.t.Fatal(err)
		}
		if key := id(item); key != nil {
			s[*key] = string(described)
		}
	}
}

func unless(dead bool, id *string) *string {
	if dead {
		return nil
	}
	return id
}

func (a account) snapshot() snapshot {
	s := snapshot{}
	for _, r := range do(a, a.ec2.DescribeInstances, nil).Reservations {
		record(a, s, r.Instances, func(i types.Instance) *string {
			return unless(i.State.Name == types.InstanceStateNameTerminated, i.InstanceId)
		})
	}
	// moto keeps the interfaces of terminated instances and of deleted NAT gateways.
	record(a, s, do(a, a.ec2.DescribeNetworkInterfaces, nil).NetworkInterfaces, func(i types.NetworkInterface) *string {
		return unless(i.Attachment != nil && s[aws.ToString(i.Attachment.InstanceId)] == "", i.NetworkInterfaceId)
	})
	record(a, s, do(a, a.ec2.DescribeNatGateways, nil).NatGateways, func(n types.NatGateway) *string {
		if n.State != types.NatGatewayStateDeleted {
			return n.NatGatewayId
		}
		delete(s, *n.NatGatewayAddresses[0].NetworkInterfaceId)
		return nil
	})
	record(a, s, do(a, a.ec2.DescribeVpcs, nil).Vpcs, func(v types.Vpc) *string { return v.VpcId })
	record(a, s, do(a, a.ec2.DescribeDhcpOptions, nil).DhcpOptions, func(o types.DhcpOptions) *string { return o.DhcpOptionsId })
	subnets := do(a, a.ec2.DescribeSubnets, nil).Subnets
	for i := range subnets {
		subnets[i].AvailableIpAddressCount = nil // It still counts those interfaces.
	}
	record(a, s, subnets, func(n types.Subnet) *string { return n.SubnetId })
	record(a, s, do(a, a.ec2.DescribeRouteTables, nil).RouteTables, func(t types.RouteTable) *string { return t.RouteTableId })
	record(a, s, do(a, a.ec2.DescribeInternetGateways, nil).InternetGateways, func(g types.InternetGateway) *string { return g.InternetGatewayId })
	record(a, s, do(a, a.ec2.DescribeAddresses, nil).Addresses, func(ip types.Address) *string { return ip.AllocationId })
	record(a, s, do(a, a.ec2.DescribeSecurityGroups, nil).SecurityGroups, func(g types.SecurityGroup) *string { return g.GroupId })
	record(a, s, do(a, a.ec2.DescribeVolumes, nil).Volumes, func(v types.Volume) *string { return v.VolumeId })
	record(a, s, do(a, a.ec2.DescribeLaunchTemplates, nil).LaunchTemplates, func(t types.LaunchTemplate) *string { return t.LaunchTemplateId })
	record(a, s, do(a, a.autoscaling.DescribeAutoScalingGroups, nil).AutoScalingGroups, func(g astypes.AutoScalingGroup) *string { return g.AutoScalingGroupARN })
	record(a, s, do(a, a.elb.DescribeLoadBalancers, nil).LoadBalancerDescriptions, func(lb elbtypes.LoadBalancerDescription) *string { return lb.DNSName })
	record(a, s, do(a, a.elbv2.DescribeLoadBalancers, nil).LoadBalancers, func(lb v2types.LoadBalancer) *string { return lb.LoadBalancerArn })
	record(a, s, do(a, a.elbv2.DescribeTargetGroups, nil).TargetGroups, func(g v2types.TargetGroup) *string { return g.TargetGroupArn })
	return s
}
