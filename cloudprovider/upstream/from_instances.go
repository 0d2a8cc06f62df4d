package upstream

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// machines is either generation of upstream's instance interface.
type machines interface {
	InstanceExists(context.Context, *v1.Node) (bool, error)
	InstanceShutdown(context.Context, *v1.Node) (bool, error)
	describe(ctx context.Context, node *v1.Node, addressesOnly bool) (cloudprovider.InstanceMetadata, error)
}

// machinesOf serves one lookup. Stock asks anew each time, so a provider may hand
// out a client whose token expires, or whose cache never does.
func machinesOf(cloud k8scloud.Interface) (machines, error) {
	if instances, ok := cloud.InstancesV2(); ok && instances != nil {
		return machinesV2{instances}, nil
	}
	instances, ok := cloud.Instances()
	if !ok || instances == nil {
		return nil, errors.New("the provider offers neither InstancesV2 nor Instances just now")
	}
	m := machinesV1{scheme: cloud.ProviderName(), instances: instances}
	if zones, ok := cloud.Zones(); ok {
		m.zones = zones
	}
	return m, nil
}

// importedInstances gives the provider a copy of each Node, since some write to it.
type importedInstances struct {
	cloud k8scloud.Interface
	opts  Options
	// schemes holds those of the provider IDs that the provider itself has given.
	schemes *sync.Map
}

// mayBeForeign is false for a scheme that the provider is known to use, so that
// a cluster's last Node can go although no other is left to vouch for it.
func (i importedInstances) mayBeForeign(node *v1.Node) bool {
	scheme, _, ok := strings.Cut(node.Spec.ProviderID, "://")
	_, known := i.schemes.Load(scheme)
	return !ok || !known
}

func (i importedInstances) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	m, err := machinesOf(i.cloud)
	if err != nil {
		return nil, err
	}
	statuses := make([]cloudprovider.InstanceStatus, len(req.Nodes))
	for n, node := range req.Nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		statuses[n] = i.refine(ctx, node, i.status(ctx, m, node.DeepCopy()))
	}
	return statuses, nil
}

// refine asks Options.Refine about a machine that seems to run no code.
func (i importedInstances) refine(
	ctx context.Context, node *v1.Node, status cloudprovider.InstanceStatus,
) cloudprovider.InstanceStatus {
	off := status.State == cloudprovider.InstanceGone || status.State == cloudprovider.InstanceStopped
	if !off || i.opts.Refine == nil {
		return status
	}
	if status = i.opts.Refine(ctx, node.DeepCopy(), status); status.Err != nil {
		return cloudprovider.InstanceStatus{Err: i.classify(status.Err)}
	}
	// A machine that the provider saw end was its own.
	status.MayBeForeign = status.MayBeForeign && status.State == cloudprovider.InstanceGone && !status.Terminated
	return status
}

func (i importedInstances) status(ctx context.Context, m machines, node *v1.Node) cloudprovider.InstanceStatus {
	switch exists, err := m.InstanceExists(ctx, node); {
	case err != nil:
		// InstanceNotFound too: providers rely on only (false, nil) deleting a Node.
		return cloudprovider.InstanceStatus{Err: i.classify(err)}
	case !exists:
		return cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, MayBeForeign: i.mayBeForeign(node)}
	}

	down, err := m.InstanceShutdown(ctx, node)
	switch err = i.classify(err); {
	case err == nil && down:
		stopped := cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped, Detail: "shut down"}
		// Guard: an upstream provider's shutdown fences only if it is trusted.
		stopped.MayResume = !i.opts.TrustShutdown
		return stopped
	case err == nil, errors.Is(err, k8scloud.NotImplemented):
		return cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
	case errors.Is(err, cloudprovider.ErrThrottled), ctx.Err() != nil:
		return cloudprovider.InstanceStatus{Err: err}
	case nodes.Taint(node, api.TaintNodeShutdown) != nil:
		// "Present" would say that the machine runs again, and lift the taint.
		return cloudprovider.InstanceStatus{Err: err}
	default:
		// That it exists is an answer of its own. Some providers fail the second
		// question every time, and could otherwise never vouch for their region.
		return cloudprovider.InstanceStatus{
			State:  cloudprovider.InstancePresent,
			Detail: "exists, but whether it is shut down is unknown: " + err.Error(),
		}
	}
}

func (i importedInstances) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	m, err := machinesOf(i.cloud)
	if err != nil {
		return nil, err
	}
	descriptions := make([]cloudprovider.InstanceMetadata, len(req.Nodes))
	for n, node := range req.Nodes {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		description, err := m.describe(ctx, node.DeepCopy(), req.AddressesOnly)
		if err != nil {
			description = cloudprovider.InstanceMetadata{Err: i.classify(err)}
		}
		// An ID that the Node had already may be a mere echo.
		if scheme, _, ok := strings.Cut(description.ProviderID, "://"); ok && node.Spec.ProviderID == "" {
			i.schemes.Store(scheme, struct{}{})
		}
		// They may be the provider's cached values.
		description.Addresses, description.Labels = slices.Clone(description.Addresses), maps.Clone(description.Labels)
		descriptions[n] = description
	}
	return descriptions, nil
}

// classify also knows InstanceNotFound. Route calls do not, because there
// ErrNotFound would say that the route is gone.
func (i importedInstances) classify(err error) error {
	if err = i.opts.classify(err); cloudprovider.KindOf(err) == nil && errors.Is(err, k8scloud.InstanceNotFound) {
		return cloudprovider.WithKind(err, cloudprovider.ErrNotFound)
	}
	return err
}

type machinesV2 struct{ k8scloud.InstancesV2 }

func (m machinesV2) describe(ctx context.Context, node *v1.Node, _ bool) (cloudprovider.InstanceMetadata, error) {
	known := node.Spec.ProviderID
	found, err := m.InstanceMetadata(ctx, node)
	if err != nil {
		return cloudprovider.InstanceMetadata{}, err
	}
	if found == nil {
		return cloudprovider.InstanceMetadata{Foreign: true}, nil
	}
	return cloudprovider.InstanceMetadata{
		ProviderID:   cmp.Or(found.ProviderID, known),
		Addresses:    found.NodeAddresses,
		InstanceType: found.InstanceType,
		Zone:         found.Zone,
		Region:       found.Region,
		Labels:       found.AdditionalLabels,
	}, nil
}
