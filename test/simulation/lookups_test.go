package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// askAbout makes one call that answers for each of several Nodes. The machine that it
// passes to answer is nil if the world has none, and answer reports whether it is gone.
func askAbout[A any](
	ctx context.Context, c cloud, op fake.Operation, nodes []*v1.Node,
	answer func(node *v1.Node, m *machine, lag time.Duration) (_ A, gone bool),
) ([]A, error) {
	about := fmt.Sprintf("%d Nodes", len(nodes)) // Their order is the scheduler's.
	if len(nodes) == 1 {
		about = nodes[0].Name
	}
	var denied []*machine
	answers, err := call(ctx, c, op, about, func(lag time.Duration) ([]A, error) {
		answers, order := make([]A, len(nodes)), make([]int, len(nodes))
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(i, j int) int { return strings.Compare(nodes[i].Name, nodes[j].Name) })
		for _, i := range order {
			m, gone := c.machineOf(nodes[i]), false
			answers[i], gone = answer(nodes[i], m, lag)
			old := nodes[i].UID != "" && time.Since(nodes[i].CreationTimestamp.Time) > minNodeAge
			if gone && old && m != nil && m.ended() && !c.caller.foundAt.IsZero() {
				denied = append(denied, m)
			}
		}
		return answers, nil
	})
	if err == nil && len(denied) > 0 {
		c.do(func() {
			for _, m := range denied {
				c.caller.deniedAt[m] = cmp.Or(c.caller.deniedAt[m], time.Now())
			}
		})
	}
	return answers, err
}

func (c cloud) LookupInstances(
	ctx context.Context, req cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	return askAbout(ctx, c, fake.LookupInstances, req.Nodes, c.status)
}

func (c cloud) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	return askAbout(ctx, c, fake.LookupMetadata, req.Nodes, c.metadata)
}

func (c cloud) status(node *v1.Node, m *machine, lag time.Duration) (cloudprovider.InstanceStatus, bool) {
	if m == nil {
		return notFound, true
	}
	if node.Spec.ProviderID == "" {
		lag = min(lag, time.Since(m.launched))
	}
	c.distort(lag, c.hides(m))
	req := cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}}
	status := must(c.truth.Instances.LookupInstances(background, req))[0]
	if !c.caller.wrongAccount && m.lie.applies(m) {
		status = m.lie.status
		c.counts[m.lie.kind()]++
	}
	if c.hides(m) && !m.ended() {
		c.counts[missedMachine]++
	}
	if c.adapter {
		status = c.asUpstreamSees(m, status)
	}
	c.answered(node, m, status)
	return status, status.State == cloudprovider.InstanceGone
}

func (c cloud) metadata(node *v1.Node, m *machine, _ time.Duration) (cloudprovider.InstanceMetadata, bool) {
	c.distort(0, m == nil || c.hides(m))
	req := cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}}
	metadata := must(c.truth.Metadata.LookupMetadata(background, req))[0]
	if metadata.Err == nil && !metadata.Foreign {
		c.caller.foundAt, c.caller.knowsAccount = cmp.Or(c.caller.foundAt, time.Now()), true
	}
	return metadata, errors.Is(metadata.Err, cloudprovider.ErrNotFound)
}

func (c cloud) hides(m *machine) bool { return c.knowsNobody() || time.Now().Before(m.unlistedUntil) }

// answered keeps what the rules need to know of an answer.
func (c cloud) answered(node *v1.Node, m *machine, status cloudprovider.InstanceStatus) {
	now := time.Now()
	if status.State == cloudprovider.InstanceGone {
		m.saidGone = now
	}
	switch {
	case status.State == cloudprovider.InstanceForeign:
	case status.State == cloudprovider.InstanceGone && !status.Terminated:
		m.saidMissing = cmp.Or(m.saidMissing, now)
	case status.State == cloudprovider.InstancePresent:
		c.caller.foundAt, c.caller.knowsAccount = now, true
	default:
		c.caller.foundAt, m.saidOff = now, now
		c.caller.knowsAccount = c.caller.knowsAccount || node.Spec.ProviderID != ""
		if adopter := c.byUID[node.UID]; adopter != nil && adopter.predecessor == m {
			adopter.saidOff = now
		}
	}
	if said := status.Detail; said != m.said || status.State == cloudprovider.InstanceGone {
		m.said = said
		c.note("cloud", "says of %v, which is %v: %v, %s", m, m.state, status.State, said)
	}
}
