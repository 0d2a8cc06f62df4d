package gce_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func TestConformanceOverLoopback(t *testing.T) {
	c := onLoopback(t)
	c.conforms(t, gceserver.DefaultNetwork)
}

func TestConformanceOnASlowCloudWithShortPages(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{PageSize: 2, EmptyPages: true, OperationTime: 3 * time.Second})
		c.conforms(t, gceserver.DefaultNetwork)
	})
}

func TestConformanceOnASharedVPC(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.conforms(t, c.shareVPC())
	})
}

func (c *cloud) conforms(t *testing.T, network gceserver.Link) {
	t.Helper()
	var report strings.Builder
	h := c.harness(network)
	h.Report = &report
	must(t, providertest.Check(t.Context(), c.unconfined(), h))
	if !strings.Contains(report.String(), " 0 warned, ") {
		t.Error(&report)
	}
}

func on(network gceserver.Link) func(*gceserver.Resource) {
	return func(r *gceserver.Resource) { r.NetworkInterfaces[0].Network = network }
}

func (c *cloud) harness(network gceserver.Link) providertest.Harness {
	count := 0
	name := func() string { count++; return fmt.Sprint("thing-", count) }
	set := func(status string) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error { c.SetStatus(vm(node), status); return nil }
	}
	inject := func(f gceserver.Fault) func() { c.Inject(f); return c.Heal }
	refusals := map[error]*gceserver.Error{
		cloudprovider.ErrThrottled: gceserver.ErrRateLimit, cloudprovider.ErrDenied: {Status: 403, Reason: "forbidden"}, nil: gceserver.ErrBackend,
	}
	return providertest.Harness{
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/56")},
		Launch:       func(context.Context) (*v1.Node, error) { return c.launch(name(), on(network)), nil },
		Terminate:    func(_ context.Context, node *v1.Node) error { c.Remove(vm(node)); return nil },
		Stop:         set("TERMINATED"), Start: set("RUNNING"), BeginStop: set("STOPPING"), Suspend: set("SUSPENDED"),
		LaunchEphemeral: func(context.Context) (*v1.Node, error) { return c.launch(name(), on(network), withLocalSSD), nil },
		Refuse:          func(kind error) func() { return inject(gceserver.Fault{Err: refusals[kind]}) },
		Hang:            func() func() { return inject(gceserver.Fault{Hang: true}) },
		CountRequests: func() map[string]int {
			counts := map[string]int{}
			for _, call := range c.Calls("") {
				counts[call.Method]++
			}
			return counts
		},
		CreateDisk: func(context.Context) (cloudprovider.DiskID, error) {
			return cloudprovider.DiskID(c.AddDisk(zoneA, name())), nil
		},
		DeleteDisk: func(_ context.Context, id cloudprovider.DiskID) error { c.Remove(gceserver.Link(id)); return nil },
		CreateResource: func(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
			return c.createResource(name(), spec)
		},
		CreateProtectedResource: func(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
			ref, err := c.createResource(name(), spec)
			c.Update(gceserver.Link(ref.ID), func(r *gceserver.Resource) { r.DeletionProtection = true })
			return ref, err
		},
		RemoveResource: func(_ context.Context, ref cloudprovider.ResourceRef) error {
			c.Remove(gceserver.Link(ref.ID))
			return nil
		},
	}
}

func (c *cloud) createResource(name string, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
	var described, labelled gceserver.Resource
	if value := map[bool]string{false: "owned", true: "shared"}[spec.Shared]; spec.Cluster != "" {
		described.Description = "kubernetes.io/cluster/" + spec.Cluster + "=" + value
		labelled.Labels = map[string]string{"kubernetes-io-cluster-" + spec.Cluster: value}
	}
	described.Network = gceserver.Link(spec.Network.ID)
	switch spec.Role {
	case providertest.RoleNetwork:
		return refTo("network", c.Put(gceserver.Global("networks", name), described)), nil
	case providertest.RoleFirewall:
		return refTo("firewall", c.Put(gceserver.Global("firewalls", name), described)), nil
	case providertest.RoleDataDisk:
		return refTo("disk", c.Put(gceserver.Zonal(zoneA, "disks", name), labelled)), nil
	case providertest.RoleInstance:
		return refTo("instance", c.AddInstance(zoneA, name, on(described.Network), func(r *gceserver.Resource) { r.Labels = labelled.Labels })), nil
	}
	return cloudprovider.ResourceRef{}, errors.ErrUnsupported
}

func refTo(t cloudprovider.ResourceType, l gceserver.Link) cloudprovider.ResourceRef {
	return cloudprovider.ResourceRef{Type: t, ID: string(l)}
}
