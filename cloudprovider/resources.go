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
	// listed to its end, either the error or Inventory.NotSearched names the type.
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
	// Known are the resources that earlier listings of the same run showed as
	// owned and unprotected. A provider may spare itself asking about their
	// protection, and may go on owning those whose evidence the run has deleted.
	Known []ResourceRef
}

// Inventory is what a listing found.
type Inventory struct {
	// Account and Region say where the provider looked.
	Account, Region string
	// Resources holds each resource once.
	Resources []Resource
	// Refusal, unless nil, says why nothing may be deleted, and what to do: the
	// name may mean two clusters, say, or one that a managed service runs.
	Refusal error
	// NotSearched says what the listing does not cover.
	NotSearched []Omission
	// Clusters are the names in the marks that the provider saw, for a user who
	// has misspelt one.
	Clusters []string
}

// Omission is a part of the cloud that a listing does not cover.
type Omission struct {
	// Types says to people what was not searched.
	Types string
	// Err is why the search failed, or nil if the provider never searches there.
	Err error
	// Deletable means that the provider deletes these types, so that a teardown
	// cannot be complete without them.
	Deletable bool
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
	// HoldsData marks a data disk or a snapshot, which is deleted only on request.
	HoldsData bool
	// RunsCode marks an instance or a group of them, which is deleted only if
	// it is owned.
	RunsCode bool
	// Protection, unless empty, says what protects the resource against deletion,
	// and how to lift that. Nothing is deleted while the plan holds such a resource.
	Protection string
	// Done means that the resource is deleted, although the cloud still lists it.
	Done bool
	// Blocks lists the resources that cannot be deleted until this one is gone.
	Blocks []ResourceRef
	// BlockedBy lists the resources that must be gone before this one is
	// deleted. A dependency needs stating on only one of its sides.
	BlockedBy []ResourceRef
	// Needs lists what this resource stops working without, even if the cloud
	// would delete it: a route table needs its NAT gateway. While this resource
	// is kept, so are they.
	Needs []ResourceRef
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
	// OwnershipRelated means marked with this cluster's name, and yet not to be
	// deleted: the mark does not say "owned", the provider cannot delete the type,
	// or the resource may be a namesake's. Evidence says which.
	OwnershipRelated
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
	case OwnershipRelated:
		return "Related"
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
