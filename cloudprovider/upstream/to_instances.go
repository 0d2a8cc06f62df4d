package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

type exportedInstances struct {
	instances cloudprovider.Instances
	metadata  cloudprovider.Metadata
}

// InstanceExists says yes to a foreign Node, since upstream deletes on a no.
func (e exportedInstances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := e.state(ctx, node)
	return err == nil && state != cloudprovider.InstanceGone, err
}

func (e exportedInstances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	state, err := e.state(ctx, node)
	return state == cloudprovider.InstanceStopped, err
}

func (e exportedInstances) state(ctx context.Context, node *v1.Node) (cloudprovider.InstanceState, error) {
	if e.instances == nil {
		return cloudprovider.InstanceUnknown, k8scloud.NotImplemented
	}
	status, err := only(e.instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}}))
	if err = cmp.Or(err, status.Err); err != nil {
		return cloudprovider.InstanceUnknown, retryable(err)
	}
	if status.State == cloudprovider.InstanceUnknown {
		return status.State, fmt.Errorf("the cloud gave no answer about node %s", node.Name)
	}
	return status.State, nil
}

func (e exportedInstances) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	if e.metadata == nil {
		return nil, k8scloud.NotImplemented
	}
	found, err := only(e.metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}}))
	switch err = cmp.Or(err, found.Err); {
	case errors.Is(err, cloudprovider.ErrNotFound):
		return nil, fmt.Errorf("%w: %w", k8scloud.InstanceNotFound, err)
	case err != nil:
		return nil, retryable(err)
	case found.Foreign:
		// Upstream's word for this is nil metadata, on which its address refresh crashes.
		return nil, fmt.Errorf("%w: node %s is another provider's", cloudprovider.ErrInvalid, node.Name)
	}
	return &k8scloud.InstanceMetadata{
		ProviderID:       found.ProviderID,
		NodeAddresses:    found.Addresses,
		InstanceType:     found.InstanceType,
		Zone:             found.Zone,
		Region:           found.Region,
		AdditionalLabels: found.Labels,
	}, nil
}

func only[A any](answers []A, err error) (answer A, _ error) {
	if err != nil {
		return answer, err
	}
	if len(answers) != 1 {
		return answer, fmt.Errorf("the provider gave %d answers about one Node; it must give one", len(answers))
	}
	return answers[0], nil
}
