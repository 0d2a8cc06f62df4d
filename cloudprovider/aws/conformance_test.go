package aws_test

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func TestConformance(t *testing.T) {
	t.Parallel()
	a := onSocket(t, awsserver.Options{PageSize: 5})
	a.table(owned)
	a.table(awsserver.Shared(cluster))
	ids := map[string]string{}
	launch := func(instanceType string) func(context.Context) (*v1.Node, error) {
		return func(context.Context) (*v1.Node, error) {
			instance := a.launch(awsserver.Instance{Type: instanceType})
			ids[instance.PrivateDNSName] = instance.ID
			return nodeOf(instance), nil
		}
	}
	moveTo := func(state awsserver.InstanceState) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error { a.SetState(ids[node.Name], state); return nil }
	}
	codes := map[error]string{cloudprovider.ErrThrottled: awsserver.Throttled, cloudprovider.ErrDenied: awsserver.Denied, nil: awsserver.Internal}
	var report strings.Builder
	noError(t, providertest.Check(t.Context(), a.provider, providertest.Harness{
		Report:          &report,
		CountRequests:   a.CallCounts,
		ClusterName:     cluster,
		ClusterCIDRs:    []netip.Prefix{clusterCIDR, netip.MustParsePrefix("fd00:10:244::/56")},
		Launch:          launch("m5.large"),
		LaunchEphemeral: launch("m5d.large"),
		Terminate:       moveTo(awsserver.Terminated),
		Stop:            moveTo(awsserver.Stopped),
		Start:           moveTo(awsserver.Running),
		BeginStop:       moveTo(awsserver.Stopping),
		Suspend:         func(_ context.Context, node *v1.Node) error { a.Hibernate(ids[node.Name]); return nil },
		Refuse:          func(kind error) func() { return a.Inject(awsserver.Fault{Code: codes[kind]}) },
		Hang:            func() func() { return a.Inject(awsserver.Fault{Hang: true}) },
		CreateDisk: func(context.Context) (cloudprovider.DiskID, error) {
			return cloudprovider.DiskID(a.AddVolume(awsserver.Volume{})), nil
		},
		DeleteDisk:     func(_ context.Context, id cloudprovider.DiskID) error { a.Remove(string(id)); return nil },
		CreateResource: a.createResource,
		CreateProtectedResource: func(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
			subnet := a.AddSubnet(awsserver.Subnet{VPCID: spec.Network.ID})
			instance := a.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: awsserver.Owned(spec.Cluster), Protected: true})
			return cloudprovider.ResourceRef{Type: "instance", ID: instance.ID}, nil
		},
		RemoveResource: func(_ context.Context, ref cloudprovider.ResourceRef) error { a.Remove(ref.ID); return nil },
	}))
	if !strings.Contains(report.String(), " 0 warned, ") {
		t.Error(&report)
	}
}

func (a *account) createResource(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
	var tags awsserver.Tags
	if spec.Shared {
		tags = awsserver.Shared(spec.Cluster)
	} else if spec.Cluster != "" {
		tags = awsserver.Owned(spec.Cluster)
	}
	switch spec.Role {
	case providertest.RoleNetwork:
		return cloudprovider.ResourceRef{Type: "vpc", ID: a.AddVPC(awsserver.VPC{Tags: tags}).ID}, nil
	case providertest.RoleFirewall:
		return cloudprovider.ResourceRef{Type: "security-group", ID: a.AddSecurityGroup(awsserver.SecurityGroup{VPCID: spec.Network.ID, Tags: tags})}, nil
	case providertest.RoleInstance:
		subnet := a.AddSubnet(awsserver.Subnet{VPCID: spec.Network.ID})
		return cloudprovider.ResourceRef{Type: "instance", ID: a.AddInstance(awsserver.Instance{SubnetID: subnet, Tags: tags}).ID}, nil
	case providertest.RoleDataDisk:
		return cloudprovider.ResourceRef{Type: "volume", ID: a.AddVolume(awsserver.Volume{Tags: tags})}, nil
	}
	return cloudprovider.ResourceRef{}, errors.ErrUnsupported
}
