package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Metadata describes Nodes' machines.
type Metadata interface {
	// LookupMetadata returns one description for each Node, in the request's
	// order. A Node is found by its provider ID, or by its name if it has none.
	// Trouble with one Node goes into that Node's Err.
	LookupMetadata(ctx context.Context, req LookupMetadataRequest) ([]InstanceMetadata, error)
}

// LookupMetadataRequest names the Nodes to describe.
type LookupMetadataRequest struct {
	// Nodes may come from a shared cache, and must not be changed.
	Nodes []*v1.Node
	// AddressesOnly says that the caller reads nothing but addresses, so the
	// provider may skip calls for the rest.
	AddressesOnly bool
}

// InstanceMetadata describes one machine.
type InstanceMetadata struct {
	// ProviderID is what the Node's spec.providerID should be.
	ProviderID string
	// WithoutProviderID means that this cloud gives its machines no provider
	// IDs, so that an empty ProviderID is no fault.
	WithoutProviderID bool
	// Addresses are in order of preference.
	Addresses []v1.NodeAddress
	// InstanceType, Zone and Region become the well-known labels, unless empty.
	InstanceType, Zone, Region string
	// Labels are further labels for a new Node.
	Labels map[string]string
	// Foreign means that the Node is not this provider's to describe.
	Foreign bool
	// Err says why there is no description. It is [ErrNotFound] if the cloud
	// knows no such machine.
	Err error
}
