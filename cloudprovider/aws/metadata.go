package aws

import (
	"cmp"
	"context"
	"math"
	"net/netip"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

type metadata struct {
	instances *instances
	labeler   *labeler
	families  []v1.IPFamily
}

func newMetadata(client *ec2.Client, instances *instances, families []v1.IPFamily) *metadata {
	return &metadata{instances: instances, labeler: newLabeler(client), families: families}
}

// LookupMetadata implements [cloudprovider.Metadata].
func (m *metadata) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	found, err := m.instances.locate(ctx, "", targetsOf(req.Nodes))
	if err != nil {
		return nil, err
	}
	answers := make([]cloudprovider.InstanceMetadata, len(found))
	var unlabeled []labelJob
	for i, l := range found {
		answers[i] = m.describe(req.Nodes[i], l)
		if answers[i].ProviderID != "" && !req.AddressesOnly {
			unlabeled = append(unlabeled, labelJob{has: req.Nodes[i].Labels, instance: l.instance, answer: &answers[i]})
		}
	}
	m.labeler.label(ctx, unlabeled)
	return answers, nil
}

func (m *metadata) describe(node *v1.Node, l located) cloudprovider.InstanceMetadata {
	switch status := l.status(); status.State {
	case cloudprovider.InstanceUnknown:
		return cloudprovider.InstanceMetadata{Err: status.Err}
	case cloudprovider.InstanceForeign:
		return cloudprovider.InstanceMetadata{Foreign: true}
	case cloudprovider.InstanceGone:
		return cloudprovider.InstanceMetadata{Err: m.instances.missing(cloudprovider.TargetOf(node), status)}
	}
	zone := zoneOf(l.instance)
	return cloudprovider.InstanceMetadata{
		ProviderID:   cmp.Or(node.Spec.ProviderID, formatProviderID(aws.ToString(l.instance.InstanceId), zone)),
		Addresses:    addressesOf(l.instance, m.families),
		InstanceType: string(l.instance.InstanceType),
		Zone:         zone,
		Region:       m.instances.region,
	}
}

// missing is the error for a Node whose instance is gone.
func (s *instances) missing(node cloudprovider.RouteTarget, status cloudprovider.InstanceStatus) error {
	if node.ProviderID == "" && !status.Terminated {
		return errorOfKind(cloudprovider.ErrNotFound,
			"no instance in %s is named %q; "+
				"name the Node after its instance's private DNS name or ID, or set the kubelet's --provider-id",
			s.region, node.NodeName)
	}
	return errorOfKind(cloudprovider.ErrNotFound, "instance %q is %s in %s",
		cmp.Or(node.ProviderID, node.NodeName), status.Detail, s.region)
}

// addressesOf keeps the order of the vendor's manager, so that a takeover
// changes no Node.
func addressesOf(instance *types.Instance, families []v1.IPFamily) []v1.NodeAddress {
	var addresses []v1.NodeAddress
	add := func(kind v1.NodeAddressType, value *string) {
		address := aws.ToString(value)
		if ip, err := netip.ParseAddr(address); err == nil {
			address = ip.String()
		}
		if address != "" {
			addresses = append(addresses, v1.NodeAddress{Type: kind, Address: address})
		}
	}
	interfaces := slices.DeleteFunc(interfacesOf(instance), func(i types.InstanceNetworkInterface) bool {
		return i.Status != types.NetworkInterfaceStatusInUse
	})
	for _, family := range families {
		if family == v1.IPv6Protocol {
			for _, eni := range interfaces {
				isPrimary := func(a types.InstanceIpv6Address) *bool { return a.IsPrimaryIpv6 }
				if ips := primaryFirst(eni.Ipv6Addresses, isPrimary); len(ips) > 0 {
					add(v1.NodeInternalIP, ips[0].Ipv6Address)
				}
			}
			continue
		}
		for _, eni := range interfaces {
			isPrimary := func(a types.InstancePrivateIpAddress) *bool { return a.Primary }
			for _, ip := range primaryFirst(eni.PrivateIpAddresses, isPrimary) {
				add(v1.NodeInternalIP, ip.PrivateIpAddress)
			}
		}
		add(v1.NodeExternalIP, instance.PublicIpAddress)
		add(v1.NodeInternalDNS, instance.PrivateDnsName)
		add(v1.NodeHostName, instance.PrivateDnsName)
		add(v1.NodeExternalDNS, instance.PublicDnsName)
	}
	return addresses
}

func primaryFirst[T any](addresses []T, isPrimary func(T) *bool) []T {
	i := slices.IndexFunc(addresses, func(a T) bool { return aws.ToBool(isPrimary(a)) })
	if i <= 0 {
		return addresses
	}
	return slices.Concat(addresses[i:i+1], addresses[:i], addresses[i+1:])
}

// interfacesOf returns a copy of the interfaces, the primary first. EC2 lists
// them in any order.
func interfacesOf(instance *types.Instance) []types.InstanceNetworkInterface {
	position := func(i types.InstanceNetworkInterface) (device, card int32) {
		if i.Attachment == nil {
			return math.MaxInt32, 0
		}
		return aws.ToInt32(i.Attachment.DeviceIndex), aws.ToInt32(i.Attachment.NetworkCardIndex)
	}
	return slices.SortedStableFunc(slices.Values(instance.NetworkInterfaces), func(a, b types.InstanceNetworkInterface) int {
		deviceA, cardA := position(a)
		deviceB, cardB := position(b)
		return cmp.Or(cmp.Compare(deviceA, deviceB), cmp.Compare(cardA, cardB))
	})
}
