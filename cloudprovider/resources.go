package cloudprovider

import (
	"context"
	"fmt"
	"net/netip"
)

// Resources finds and deletes what a cluster owns. The provider reports facts,
// and package teardown decides what goes and when.
type Resources interface {
	// ListResources returns what is marked for the cluster, and whatever else
	// stands in the way of deleting that. If any type of resource cannot be
	// listed to its end, the error names the type.
	ListResources(ctx context.Context, req ListResourcesRequest) (Inventory, error)

	// DeleteResources asks for one resource, or several of one Group, to be
	// deleted. It may return before they are gone. It returns one result for
	// each, in the request's order, or one error for them all.
	DeleteResources(ctx context.Context, req DeleteResourcesRequest) ([]DeleteResult, error)

	// LookupResources says for each resource, in the request's order, whether
	// the cloud still shows it. The resources are of any number and of one Type.
	LookupResources(ctx context.Context, req LookupResourcesRequest) ([]ResourceStatus, error)
}

// ResourceType is a provider's name for a sort of resource, such as "subnet".
type ResourceType string

// ResourceRef identifies a resource. It stays comparable, so it may be a map key.
type ResourceRef struct {
	// Type is the sort of resource.
	Type ResourceType
	// ID is unique within the type, and is all that the provider needs to find
	// the resource again.
	ID string
}

// String returns the reference as "type/id".
func (r ResourceRef) String() string { return string(r.Type) + "/" + r.ID }

// ListResourcesRequest names a cluster.
type ListResourcesRequest struct {
	// ClusterName must match a resource's mark exactly.
	ClusterName string
	// ClusterCIDRs tell the cluster's Pod routes from others in a shared table.
	// Without them, such routes are not the cluster's.
	ClusterCIDRs []netip.Prefix
	// Claimed are resources that the user says the cluster owns, for types that
	// cannot carry a mark. A shared mark or another cluster's still wins.
	Claimed []ResourceRef
}

// Inventory is what a listing found.
type Inventory struct {
	// Account and Region say where the provider looked.
	Account, Region string
	// Resources holds each resource once.
	Resources []Resource
}

// Resource is one thing in the cloud.
type Resource struct {
	ResourceRef
	// Name is for people, and proves nothing.
	Name string
	// Ownership says whose the resource is.
	Ownership Ownership
	// Evidence says to people how Ownership is known, such as a tag.
	Evidence string
	// HoldsData marks a data disk, which is deleted only on request.
	HoldsData bool
	// RunsCode marks an instance or a group of them, which is deleted only if
	// it is owned.
	RunsCode bool
	// Done means that the resource is deleted, although the cloud still lists it.
	Done bool
	// Blocks lists the resources that cannot be deleted until this one is gone.
	Blocks []ResourceRef
	// BlockedBy lists the resources that must be gone before this one is
	// deleted. A dependency needs stating on only one of its sides.
	BlockedBy []ResourceRef
	// Group, unless empty, lets resources that share it be deleted in one call.
	Group string
}

// Ownership says whose a resource is. The zero value is never deleted. Later
// releases may add more, so treat one that you do not know as [OwnershipForeign].
type Ownership int

const (
	// OwnershipForeign means another cluster's, or nobody's that we know.
	OwnershipForeign Ownership = iota
	// OwnershipOwned means marked as owned by exactly this cluster.
	OwnershipOwned
	// OwnershipShared means used by this cluster, and meant to outlive it.
	OwnershipShared
	// OwnershipLeftover means marked for no cluster, and inside a network that
	// this cluster owns.
	OwnershipLeftover
)

// String returns the ownership as one word, such as "Shared".
func (o Ownership) String() string {
	switch o {
	case OwnershipForeign:
		return "Foreign"
	case OwnershipOwned:
		return "Owned"
	case OwnershipShared:
		return "Shared"
	case OwnershipLeftover:
		return "Leftover"
	}
	return fmt.Sprintf("Ownership(%d)", int(o))
}

// DeleteResourcesRequest names what to delete.
type DeleteResourcesRequest struct {
	// Resources are as ListResources returned them.
	Resources []Resource
}

// DeleteResult is the outcome of deleting one resource.
type DeleteResult struct {
	// Err is nil if the cloud accepted the delete, [ErrNotFound] if the resource
	// was gone before, and [ErrInUse] if something still depends on it.
	Err error
}

// LookupResourcesRequest names what to look for.
type LookupResourcesRequest struct {
	// Resources are as ListResources returned them.
	Resources []Resource
}

// ResourceStatus is the cloud's answer about one resource.
type ResourceStatus struct {
	// Gone means that the cloud no longer shows the resource, or shows it as
	// deleted.
	Gone bool
	// Err says why there is no answer.
	Err error
}
