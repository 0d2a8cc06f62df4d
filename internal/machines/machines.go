// Package machines is where controllers ask the cloud about Nodes' machines. It
// batches their lookups, keeps one bad Node from spoiling the others', dates each
// answer, and remembers what the cloud has found.
//
// Controllers that were given one wrapped provider share that memory.
package machines

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// Answer is what the cloud said about a machine. If it said nothing, State is
// InstanceUnknown and Err says why.
type Answer struct {
	cloudprovider.InstanceStatus
	// AskedAt is when the call began, after its wait for the limiter. The machine
	// may have changed at any time since.
	AskedAt time.Time
	// AnsweredAt is when the call ended.
	AnsweredAt time.Time
	// Alone means that the call was about no other Node.
	Alone bool
}

// failure returns why a provider's status is no answer, or nil if it is one.
func (a Answer) failure() error {
	switch a.State { // The others are no answer.
	case cloudprovider.InstancePresent, cloudprovider.InstanceStopped,
		cloudprovider.InstanceGone, cloudprovider.InstanceForeign:
		return a.Err
	}
	return cmp.Or(a.Err, fmt.Errorf("the provider gave the state %v and no error", a.State))
}

// Found reports whether a status shows that the cloud knows a Node's machine, dead
// or alive. A dead machine that was found by name may be a mere namesake.
func Found(node *v1.Node, status cloudprovider.InstanceStatus) bool {
	terminated := status.State == cloudprovider.InstanceGone && status.Terminated && !status.MayBeForeign
	dead := status.State == cloudprovider.InstanceStopped || terminated
	return status.State == cloudprovider.InstancePresent || dead && node.Spec.ProviderID != ""
}

type metadata = cloudprovider.InstanceMetadata

// Client makes one controller's lookups. It has goroutines only while a caller
// waits. The context of a lookup may carry call.Options.
type Client struct {
	*Memory
	nodes        informer.Store[*v1.Node]
	statuses     *lookups[Answer]
	descriptions *lookups[metadata]
	addresses    *lookups[metadata]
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
	status := func(ctx context.Context, nodes []*v1.Node) ([]Answer, error) {
		statuses, err := can.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
		answers := make([]Answer, len(statuses))
		for i, status := range statuses {
			answers[i] = Answer{InstanceStatus: status, Alone: len(nodes) == 1}
		}
		return answers, err
	}
	c.statuses = newLookups(nodes, can.MaxBatch, maxInFlight, status, Answer.failure)
	describe := func(addressesOnly bool, maxInFlight int) *lookups[metadata] {
		lookUp := func(ctx context.Context, nodes []*v1.Node) ([]metadata, error) {
			req := cloudprovider.LookupMetadataRequest{Nodes: nodes, AddressesOnly: addressesOnly}
			return can.Metadata.LookupMetadata(ctx, req)
		}
		return newLookups(nodes, can.MaxBatch, maxInFlight, lookUp, func(m metadata) error { return m.Err })
	}
	c.descriptions, c.addresses = describe(false, maxInFlight), describe(true, 0)
	c.addresses.aloneEvery = 2 // Its tries are minutes apart.
	return c
}

// Status asks what became of a Node's machine. It makes a call each time, which first
// waits a moment for other Nodes to share it. Nothing announces a later change, so ask
// again, and give such routine lookups the class call.Background.
func (c *Client) Status(ctx context.Context, node *v1.Node) Answer { return c.status(ctx, node, false) }

// StatusAlone is Status without the wait for other Nodes to share the call.
func (c *Client) StatusAlone(ctx context.Context, node *v1.Node) Answer {
	return c.status(ctx, node, true)
}

func (c *Client) status(ctx context.Context, node *v1.Node, alone bool) Answer {
	answer, askedAt, err := c.statuses.ask(ctx, node, alone)
	answer.AskedAt, answer.AnsweredAt = askedAt, time.Now()
	if err != nil {
		answer.InstanceStatus = cloudprovider.InstanceStatus{Err: err}
		return answer
	}
	c.learn(c.nodes, node, sighting{
		providerID: node.Spec.ProviderID, answer: answer,
		found: Found(node, answer.InstanceStatus), missing: answer.State == cloudprovider.InstanceGone,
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

func (c *Client) describe(ctx context.Context, from *lookups[metadata], node *v1.Node) metadata {
	machine, _, err := from.ask(ctx, node, false)
	if errors.Is(err, cloudprovider.ErrNotFound) {
		c.learn(c.nodes, node, sighting{providerID: node.Spec.ProviderID, missing: true})
	}
	if err != nil {
		return metadata{Err: err}
	}
	// Of a Node that it does not manage, a provider may give nothing but the Node's own ID.
	if !machine.Foreign && len(machine.Addresses) > 0 {
		// An ID of another scheme is a machine that was found by name.
		id := node.Spec.ProviderID
		if machine.ProviderID != "" && SchemeOf(machine.ProviderID) != SchemeOf(id) {
			id = machine.ProviderID
		}
		c.learn(c.nodes, node, sighting{providerID: id, found: true})
	}
	return machine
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
	memory, _ := holder.Shared().LoadOrStore(memoryKey{}, &Memory{youth: defaultYouth})
	return memory.(*Memory)
}
