package upstream

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// machinesV1 is upstream's older pair of interfaces.
type machinesV1 struct {
	scheme    string
	instances k8scloud.Instances
	// zones is nil if the provider has none.
	zones k8scloud.Zones
}

func (m machinesV1) providerID(ctx context.Context, node *v1.Node) (string, error) {
	if node.Spec.ProviderID != "" {
		return node.Spec.ProviderID, nil
	}
	id, err := m.instances.InstanceID(ctx, types.NodeName(node.Name))
	if err != nil {
		return "", fmt.Errorf("find the instance of node %s: %w", node.Name, err)
	}
	return m.scheme + "://" + id, nil
}

func (m machinesV1) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	id, err := m.providerID(ctx, node)
	if errors.Is(err, k8scloud.InstanceNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	return m.instances.InstanceExistsByProviderID(ctx, id)
}

func (m machinesV1) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	id, err := m.providerID(ctx, node)
	if err != nil {
		return false, err
	}
	return m.instances.InstanceShutdownByProviderID(ctx, id)
}

func (m machinesV1) describe(
	ctx context.Context, node *v1.Node, addressesOnly bool,
) (d cloudprovider.InstanceMetadata, err error) {
	d.ProviderID = node.Spec.ProviderID
	if !addressesOnly {
		d.ProviderID, err = m.providerID(ctx, node)
		if d.WithoutProviderID = errors.Is(err, k8scloud.NotImplemented); err != nil && !d.WithoutProviderID {
			return d, err
		}
	}
	name := types.NodeName(node.Name)
	d.Addresses, err = byIDOrName(ctx, d.ProviderID, name, m.instances.NodeAddressesByProviderID, m.instances.NodeAddresses)
	if err != nil || addressesOnly {
		return d, err
	}
	d.InstanceType, err = byIDOrName(ctx, d.ProviderID, name, m.instances.InstanceTypeByProviderID, m.instances.InstanceType)
	if err != nil || m.zones == nil {
		return d, err
	}
	zone, err := byIDOrName(ctx, d.ProviderID, name, m.zones.GetZoneByProviderID, m.zones.GetZoneByNodeName)
	d.Zone, d.Region = zone.FailureDomain, zone.Region
	return d, err
}

// byIDOrName falls back after any error, because providers implement one of the
// two ways and refuse the other in words of their own.
func byIDOrName[T any](ctx context.Context, id string, name types.NodeName,
	byID func(context.Context, string) (T, error), byName func(context.Context, types.NodeName) (T, error),
) (T, error) {
	answer, idErr := byID(ctx, id)
	if idErr == nil {
		return answer, nil
	}
	answer, err := byName(ctx, name)
	if err != nil {
		err = fmt.Errorf("by provider ID: %w; by name: %w", idErr, err)
	}
	return answer, err
}
