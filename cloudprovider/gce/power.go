package gce

import (
	"context"
	"fmt"
	"slices"

	"github.com/google/uuid"
	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	stopFields = "status,labels,metadata/items/key,disks/type,networkInterfaces/network,scheduling"
	// Karpenter sets this label on the Nodes that it would replace.
	karpenterLabel = "karpenter.sh/nodepool"
)

// powerAPI implements Power.
type powerAPI struct{ *Provider }

// instanceToStop goes by the provider ID alone.
func (p powerAPI) instanceToStop(ctx context.Context, req cloudprovider.StopInstanceRequest) (*home, ref, error) {
	h, err := p.home(ctx)
	if err != nil {
		return nil, ref{}, err
	}
	if req.Node.Spec.ProviderID == "" {
		return nil, ref{}, invalidf("the Node has no provider ID")
	}
	m := p.identify(h, cloudprovider.TargetOf(req.Node))
	if m.foreign != "" {
		return nil, ref{}, invalidf("the Node is not this cluster's: %s", m.foreign)
	}
	return h, m.ref, nil
}

func (p powerAPI) CheckStop(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	h, r, err := p.instanceToStop(ctx, req)
	if err != nil {
		return err
	}
	instance, err := p.api.Instances.Get(r.project, r.location, r.name).Fields(stopFields).Context(ctx).Do()
	if err != nil {
		return fmt.Errorf("get instance %s: %w", r.name, classify(err, "compute.instances.get"))
	}
	if err := (machine{ref: r, instance: instance}).checkCluster(p.opts.ClusterName); err != nil {
		return err
	}
	onNetwork := func(nic *compute.NetworkInterface) bool { return linkTo(nic.Network) == h.network }
	if h.network.name != "" && !slices.ContainsFunc(instance.NetworkInterfaces, onNetwork) {
		return invalidf("instance %s is not on %s; check network-name and network-project-id", r.name, h.network)
	}
	if _, ok := req.Node.Labels[karpenterLabel]; ok {
		return invalidf("instance %s: Karpenter would replace it once it has stopped", r.name)
	}
	if loss := lossByStop(instance); loss != "" {
		return invalidf("instance %s: %s", r.name, loss)
	}
	return nil
}

// lossByStop says how a stop could cost an instance or its data, or returns "".
func lossByStop(instance *compute.Instance) string {
	isScratch := func(d *compute.AttachedDisk) bool { return d.Type == "SCRATCH" }
	namesGroup := func(item *compute.MetadataItems) bool { return item.Key == "created-by" }
	switch scheduling := instance.Scheduling; {
	case slices.ContainsFunc(instance.Disks, isScratch):
		return "a stop would wipe its Local SSDs"
	case instance.Metadata != nil && slices.ContainsFunc(instance.Metadata.Items, namesGroup):
		return "its managed group would recreate it once it has stopped; if it has left the group, remove its created-by metadata"
	case scheduling == nil:
		return ""
	case scheduling.InstanceTerminationAction == "DELETE":
		return "its termination action is DELETE"
	case scheduling.ProvisioningModel == "FLEX_START" || scheduling.ProvisioningModel == "RESERVATION_BOUND":
		return "its provisioning model is " + scheduling.ProvisioningModel + ", so it may never start again"
	}
	return ""
}

// StopInstance does not await its operation, which lasts until the VM is off. It
// never sets discardLocalSsd, without which the API refuses a VM that has any.
func (p powerAPI) StopInstance(ctx context.Context, req cloudprovider.StopInstanceRequest) error {
	const permission = "compute.instances.stop"
	_, r, err := p.instanceToStop(ctx, req)
	if err != nil {
		return err
	}
	// A graceful shutdown can last an hour. The SDK has no method for the parameter yet.
	op, err := p.api.Instances.Stop(r.project, r.location, r.name).RequestId(uuid.NewString()).Context(ctx).
		Do(googleapi.QueryParameter("noGracefulShutdown", "true"))
	if err = classify(err, permission); err == nil {
		err = operationError(op, permission)
	}
	if err != nil {
		return fmt.Errorf("stop instance %s: %w", r.name, err)
	}
	return nil
}
