// Package machines is where controllers ask the cloud about Nodes' machines. It
// batches their lookups, keeps one bad Node from spoiling the others', dates each
// answer, and remembers what the cloud has found.
//
// Controllers that were given one wrapped provider share that memory.
package machines

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// Answer is what the cloud said about a machine. If it said nothing, Err is set.
type Answer struct {
	cloudprovider.InstanceStatus
	// AskedAt is when the call began, after its wait for the limiter. The machine
	// may have changed at any time since.
	AskedAt time.Time
}

// Found reports whether a status shows that the cloud knows a Node's machine, dead
// or alive. A dead machine that was found by name may be a mere namesake.
func Found(node *v1.Node, status cloudprovider.InstanceStatus) bool {
	terminated := status.State == cloudprovider.InstanceGone && status.Terminated && !status.MayBeForeign
	dead := status.State == cloudprovider.InstanceStopped || terminated
	return status.State == cloudprovider.InstancePresent || dead && node.Spec.ProviderID != ""
}

// Client makes one controller's lookups. It has goroutines only while a caller
// waits. The context of a lookup may carry call.Options.
type Client struct {
	*Memory
	nodes        informer.Store[*v1.Node]
	statuses     *lookups[cloudprovider.InstanceStatus]
	descriptions *lookups[cloudprovider.InstanceMetadata]
	addresses    *lookups[cloudprovider.InstanceMetadata]
}

// New returns a client for a provider that cloudprovider.Wrap returned. At most
// maxInFlight calls of Status run at once, and as many of Describe. Zero means no limit.
// Status needs the provider's Instances capability, and the other lookups Metadata.
//
// Only lookups that wait at the same time share a call, so a loop that makes them
// should have no Limit. They have deadlines of their own, so it needs no Timeout.
//
// Only Nodes that are in the store are remembered. Pass its changes to [Client.NodeChanged].
func New(wrapped cloudprovider.CloudProvider, nodes informer.Store[*v1.Node], maxInFlight int) *Client {
	can := wrapped.Capabilities()
	c := &Client{Memory: memoryOf(wrapped), nodes: nodes}
	c.statuses = newLookups(nodes, can.MaxBatch, maxInFlight,
		func(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
			return can.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
		},
		func(s cloudprovider.InstanceStatus) error { return s.Err })
	describe := func(addressesOnly bool, maxInFlight int) *lookups[cloudprovider.InstanceMetadata] {
		return newLookups(nodes, can.MaxBatch, maxInFlight,
			func(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.InstanceMetadata, error) {
				return can.Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: nodes, AddressesOnly: addressesOnly})
			},
			func(m cloudprovider.InstanceMetadata) error { return m.Err })
	}
	c.descriptions, c.addresses = describe(false, maxInFlight), describe(true, 0)
	c.addresses.aloneEvery = 2 // Its tries are minutes apart.
	return c
}

// Status asks what became of a Node's machine.
func (c *Client) Status(ctx context.Context, node *v1.Node) Answer {
	status, askedAt, err := c.statuses.ask(ctx, node)
	if err != nil {
		return Answer{cloudprovider.InstanceStatus{Err: err}, askedAt}
	}
	answer := Answer{status, askedAt}
	c.learn(c.nodes, node, sighting{
		providerID: node.Spec.ProviderID, answer: answer,
		found: Found(node, status), missing: status.State == cloudprovider.InstanceGone,
	})
	return answer
}

// StatusSince is Status, except that it takes any controller's answer to a call that
// began after the given time.
func (c *Client) StatusSince(ctx context.Context, node *v1.Node, since time.Time) Answer {
	if latest := c.Latest(node); latest.AskedAt.After(since) {
		return latest
	}
	return c.Status(ctx, node)
}

// Isolate gives a Node's next Status a call of its own, if its last call failed whole.
func (c *Client) Isolate(node *v1.Node) { c.statuses.isolate(node) }

// Describe asks for a machine's metadata. Any failure is in its Err.
func (c *Client) Describe(ctx context.Context, node *v1.Node) cloudprovider.InstanceMetadata {
	return c.describe(ctx, c.descriptions, node)
}

// Addresses is Describe for a caller that reads only the addresses.
func (c *Client) Addresses(ctx context.Context, node *v1.Node) cloudprovider.InstanceMetadata {
	return c.describe(ctx, c.addresses, node)
}

func (c *Client) describe(ctx context.Context, from *lookups[cloudprovider.InstanceMetadata], node *v1.Node) cloudprovider.InstanceMetadata {
	metadata, _, err := from.ask(ctx, node)
	if errors.Is(err, cloudprovider.ErrNotFound) {
		c.learn(c.nodes, node, sighting{providerID: node.Spec.ProviderID, missing: true})
	}
	if err != nil {
		return cloudprovider.InstanceMetadata{Err: err}
	}
	// Of a Node that it does not manage, a provider may give nothing but the Node's own ID.
	if !metadata.Foreign && len(metadata.Addresses) > 0 {
		// An ID of another scheme is a machine that was found by name.
		id := node.Spec.ProviderID
		if metadata.ProviderID != "" && SchemeOf(metadata.ProviderID) != SchemeOf(id) {
			id = metadata.ProviderID
		}
		c.learn(c.nodes, node, sighting{providerID: id, found: true})
	}
	return metadata
}

// NodeChanged takes the events of the Node informer, as informer.OnChange passes them.
func (c *Client) NodeChanged(before, after *v1.Node) {
	if before == nil || after != nil && after.UID == before.UID {
		return
	}
	c.forget(before)
	c.statuses.forget(before)
	c.descriptions.forget(before)
	c.addresses.forget(before)
}

func memoryOf(wrapped cloudprovider.CloudProvider) *Memory {
	holder, ok := wrapped.(sharer)
	if !ok {
		panic(fmt.Sprintf("machines: the provider %T is not wrapped", wrapped))
	}
	memory, _ := holder.Shared().LoadOrStore(memoryKey{}, &Memory{})
	return memory.(*Memory)
}
