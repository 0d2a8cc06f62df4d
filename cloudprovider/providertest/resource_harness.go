package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// ResourceSpec describes a resource for [Harness.CreateResource] to make.
type ResourceSpec struct {
	// Role says what sort of resource to make.
	Role ResourceRole
	// Cluster is the cluster to mark it for. Empty means no mark.
	Cluster string
	// Shared makes that mark say shared, and not owned.
	Shared bool
	// Network is the network to make it in, for the roles that are in one.
	Network cloudprovider.ResourceRef
}

// ResourceRole is a sort of resource that most clouds have. Later releases may
// add roles.
type ResourceRole string

const (
	// RoleNetwork is a network, with nothing in it that blocks its deletion. The
	// provider must not be configured to look only in another.
	RoleNetwork ResourceRole = "Network"
	// RoleFirewall is a firewall rule, a security group, or anything else in a
	// network that blocks its deletion and runs no code.
	RoleFirewall ResourceRole = "Firewall"
	// RoleInstance is a running machine in a network, with whatever it needs.
	RoleInstance ResourceRole = "Instance"
	// RoleDataDisk is a disk that is attached to nothing.
	RoleDataDisk ResourceRole = "DataDisk"
)

const errNoResources = skipped("set Harness.CreateResource and Harness.RemoveResource")

// createResource makes a resource that lives until the current check ends.
func (s *suite) createResource(ctx context.Context, spec ResourceSpec) (cloudprovider.ResourceRef, error) {
	return s.createWith(ctx, s.CreateResource, spec)
}

type resourceMaker = func(context.Context, ResourceSpec) (cloudprovider.ResourceRef, error)

func (s *suite) createWith(
	ctx context.Context, create resourceMaker, spec ResourceSpec,
) (cloudprovider.ResourceRef, error) {
	ref, err := create(ctx, spec)
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		return ref, skipped("have the harness make resources of the role " + spec.Role)
	case err != nil:
		return ref, fmt.Errorf("the harness's CreateResource failed for %+v: %w", spec, err)
	}
	s.cleanup(func(ctx context.Context) error { return s.RemoveResource(ctx, ref) })
	return ref, nil
}

// createInNetwork makes a network that the cluster owns, and one resource in it.
func (s *suite) createInNetwork(
	ctx context.Context, spec ResourceSpec,
) (network, member cloudprovider.ResourceRef, err error) {
	if spec.Network, err = s.createResource(ctx, ResourceSpec{Role: RoleNetwork, Cluster: s.ClusterName}); err != nil {
		return network, member, err
	}
	member, err = s.createResource(ctx, spec)
	return spec.Network, member, err
}

// listing is an inventory by reference.
type listing map[cloudprovider.ResourceRef]cloudprovider.Resource

// listResources checks what every listing must keep to.
func (s *suite) listResources(
	ctx context.Context, cluster string, claimed ...cloudprovider.ResourceRef,
) (listing, error) {
	inventory, err := s.caps.Resources.ListResources(ctx,
		cloudprovider.ListResourcesRequest{ClusterName: cluster, Claimed: claimed})
	if err != nil {
		return nil, fmt.Errorf("ListResources failed: %w", err)
	}
	l := listing{}
	for _, r := range inventory.Resources {
		if _, twice := l[r.ResourceRef]; twice || r.Type == "" || r.ID == "" {
			return nil, fmt.Errorf("ListResources gave %q twice, or without a type or ID; "+
				"list each resource once, with both", r.ResourceRef)
		}
		l[r.ResourceRef] = r
	}
	return l, nil
}

// awaitListed returns the cluster's listing, once it shows the given resources.
func (s *suite) awaitListed(
	ctx context.Context, cluster string, refs ...cloudprovider.ResourceRef,
) (l listing, err error) {
	err = s.eventually(ctx, func() error {
		if l, err = s.listResources(ctx, cluster); err != nil {
			return err
		}
		for _, ref := range refs {
			if r, listed := l[ref]; !listed || r.Done {
				return fmt.Errorf("ListResources for cluster %q leaves out %v, or calls it done; "+
					"list what is marked for the cluster, and whatever blocks that", cluster, ref)
			}
		}
		return nil
	})
	return l, err
}

// leadsTo says whether the listing makes one resource wait for another, directly or not.
func (l listing) leadsTo(blocker, blocked cloudprovider.ResourceRef) bool {
	reached := []cloudprovider.ResourceRef{blocker}
	for i := 0; i < len(reached); i++ {
		for ref, r := range l {
			waits := slices.Contains(l[reached[i]].Blocks, ref) || slices.Contains(r.BlockedBy, reached[i])
			if waits && !slices.Contains(reached, ref) {
				reached = append(reached, ref)
			}
		}
	}
	return slices.Contains(reached, blocked)
}

// deleteResource returns the provider's error for the resource or the call.
func (s *suite) deleteResource(ctx context.Context, r cloudprovider.Resource) error {
	results, err := s.caps.Resources.DeleteResources(ctx,
		cloudprovider.DeleteResourcesRequest{Resources: []cloudprovider.Resource{r}})
	switch {
	case err != nil:
		return err
	case len(results) != 1:
		return fmt.Errorf("DeleteResources gave %d results for one resource; give one for each", len(results))
	}
	return results[0].Err
}

// lookUpResources returns which of the resources are gone.
func (s *suite) lookUpResources(ctx context.Context, resources ...cloudprovider.Resource) ([]bool, error) {
	statuses, err := s.caps.Resources.LookupResources(ctx, cloudprovider.LookupResourcesRequest{Resources: resources})
	switch {
	case err != nil:
		return nil, err
	case len(statuses) != len(resources):
		return nil, fmt.Errorf("LookupResources gave %d answers about %d resources; "+
			"give one for each, in the request's order", len(statuses), len(resources))
	}
	gone := make([]bool, len(statuses))
	for i, status := range statuses {
		if status.Err != nil {
			return nil, status.Err
		}
		gone[i] = status.Gone
	}
	return gone, nil
}

// awaitGone waits until lookups say of each resource what want does.
func (s *suite) awaitGone(ctx context.Context, want []bool, resources ...cloudprovider.Resource) error {
	return s.eventually(ctx, func() error {
		gone, err := s.lookUpResources(ctx, resources...)
		if err != nil {
			return fmt.Errorf("LookupResources failed: %w; a resource that does not exist is Gone, with no error", err)
		}
		for i, r := range resources {
			if gone[i] != want[i] {
				return fmt.Errorf("LookupResources says Gone=%v for %v; "+
					"say for each, in the request's order, whether the cloud still shows it", gone[i], r.ResourceRef)
			}
		}
		return nil
	})
}
