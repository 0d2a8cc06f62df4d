package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/api/compute/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// nodeAPI implements Instances and Metadata.
type nodeAPI struct{ *Provider }

func (p nodeAPI) locateNodes(ctx context.Context, nodes []*v1.Node) ([]machine, error) {
	targets := make([]cloudprovider.RouteTarget, len(nodes))
	for i, node := range nodes {
		targets[i] = cloudprovider.TargetOf(node)
	}
	return p.locate(ctx, p.lookups, targets)
}

func (p nodeAPI) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	machines, err := p.locateNodes(ctx, req.Nodes)
	if err != nil {
		return nil, err
	}
	statuses := make([]cloudprovider.InstanceStatus, len(machines))
	var gone []ref
	for i, m := range machines {
		if statuses[i] = m.status(); statuses[i].State == cloudprovider.InstanceGone && !m.ref.isVague() {
			gone = append(gone, m.ref)
		}
	}
	deleted, denied := p.deletions(ctx, gone)
	for i, m := range machines {
		if statuses[i].State != cloudprovider.InstanceGone {
			continue
		}
		// Names are reused: a deletion before the Node registered was of an older VM.
		if at, ok := deleted[m.ref]; ok && !at.Before(req.Nodes[i].CreationTimestamp.Time) {
			statuses[i].Terminated, statuses[i].Detail = true, "deleted"
		} else if denied {
			statuses[i].Detail += "; grant " + listOperations + " to learn whether it was deleted"
		}
	}
	return statuses, nil
}

// deletions returns when instances were last deleted, as far as their zones'
// operations tell. That is the only trace that a deleted instance leaves. Without
// it an instance is merely not found, so a failure here is no error.
func (p nodeAPI) deletions(ctx context.Context, instances []ref) (deleted map[ref]time.Time, denied bool) {
	byZone := map[string][]string{}
	for _, r := range instances {
		byZone[r.location] = append(byZone[r.location], r.name)
	}
	ctx, cancel := context.WithTimeout(ctx, sideTimeout)
	defer cancel()
	deleted = map[ref]time.Time{}
	for zone, names := range byZone {
		for chunk := range slices.Chunk(names, maxNames) {
			filter := fmt.Sprintf(`targetLink eq ".*/instances/(%s)"`, strings.Join(chunk, "|"))
			ops, _, err := collect[compute.Operation](ctx, p.api.ZoneOperations.List(instances[0].project, zone).Filter(filter))
			if err = classify(err, listOperations); err != nil {
				denied = denied || errors.Is(err, cloudprovider.ErrDenied)
				klog.FromContext(ctx).V(2).Info("Cannot tell whether instances were deleted or are only not found",
					"zone", zone, "err", err)
				break
			}
			for _, op := range ops {
				if target := linkTo(op.TargetLink); deletedAt(op).After(deleted[target]) {
					deleted[target] = deletedAt(op)
				}
			}
		}
	}
	return deleted, denied
}

// deletedAt returns the end of a delete that succeeded, or else the zero time.
func deletedAt(op *compute.Operation) time.Time {
	at, err := time.Parse(time.RFC3339, op.EndTime)
	// The second type is that of a VM which Google deletes at its time limit.
	deletes := op.OperationType == "delete" || op.OperationType == "compute.instances.deferredDelete"
	if err != nil || !deletes || op.Status != "DONE" || op.Error != nil {
		return time.Time{}
	}
	return at
}

func (p nodeAPI) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	machines, err := p.locateNodes(ctx, req.Nodes)
	if err != nil {
		return nil, err
	}
	described := make([]cloudprovider.InstanceMetadata, len(machines))
	for i, m := range machines {
		switch {
		case m.err != nil || m.foreign != "":
			described[i] = cloudprovider.InstanceMetadata{Err: m.err, Foreign: m.foreign != ""}
		case m.instance == nil:
			described[i].Err = m.notFound()
		default:
			described[i] = cloudprovider.InstanceMetadata{
				ProviderID:   cmp.Or(req.Nodes[i].Spec.ProviderID, m.ref.providerID()),
				Addresses:    addresses(m.instance, p.opts.PreferIPv6),
				InstanceType: path.Base(m.instance.MachineType),
				Zone:         m.ref.location,
				Region:       regionOf(m.ref.location),
			}
		}
	}
	return described, nil
}

func (m machine) notFound() error {
	return notFoundf("project %s has no instance %s", m.ref.project, path.Join(m.ref.location, m.ref.name))
}

// addresses are in the order of the vendor's manager: the preferred family first,
// and within a family by interface. An external IPv6 address counts as internal.
func addresses(instance *compute.Instance, preferIPv6 bool) []v1.NodeAddress {
	var preferred, others []v1.NodeAddress
	add := func(kind v1.NodeAddressType, address string) {
		switch ip, err := netip.ParseAddr(address); {
		case err != nil: // A stopped instance has access configs with no address.
		case ip.Is6() == preferIPv6:
			preferred = append(preferred, v1.NodeAddress{Type: kind, Address: address})
		default:
			others = append(others, v1.NodeAddress{Type: kind, Address: address})
		}
	}
	for _, nic := range instance.NetworkInterfaces {
		add(v1.NodeInternalIP, nic.NetworkIP)
		for _, access := range nic.AccessConfigs {
			add(v1.NodeExternalIP, access.NatIP)
		}
		add(v1.NodeInternalIP, ipv6Of(nic))
	}
	return append(preferred, others...)
}

func ipv6Of(nic *compute.NetworkInterface) string {
	if n := len(nic.Ipv6AccessConfigs); nic.Ipv6Address == "" && nic.Ipv6AccessType == "EXTERNAL" && n > 0 {
		return nic.Ipv6AccessConfigs[n-1].ExternalIpv6
	}
	return nic.Ipv6Address
}
