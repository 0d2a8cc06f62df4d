package loadbalancers

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// In the wrong account or region no balancer is found, and each delete succeeds. So if the
// cloud does not find a Service's balancer, it has to find a witness before the finalizer
// goes: a Ready Node's machine, or another Service's balancer.

const (
	// maxWitnesses is how many machines, and how many balancers, one try asks about.
	maxWitnesses = 3
	// unwitnessedWait is how long a balancer that has just vanished is waited for, if
	// the cluster has no witness.
	unwitnessedWait = 90 * time.Second
)

var (
	errWrongAccount = errors.New("the cloud finds neither this load balancer nor the cluster's other balancers and " +
		"machines; check the account and region of the cloud credentials, or if the balancer is really deleted, " +
		"remove the finalizer " + finalizer)
	errWitnessBusy = errors.New("the cloud does not find this load balancer, so it must find another Service's; " +
		"that is asked once the call about the other has ended")
	errUnwitnessed = errors.New("the cloud no longer finds the load balancer, and the Service waits " +
		unwitnessedWait.String() + " for it; unless you deleted it, check the account and region of the cloud credentials")
)

// witnessResult is what came of asking about witnesses. A greater one overrules a lesser.
type witnessResult int

const (
	// noWitness means that the cluster has nothing that the cloud is sure to know.
	noWitness witnessResult = iota
	// witnessBusy means that the witness could not be asked about, since another call was.
	witnessBusy
	witnessNotFound
	witnessFound
)

// noteFound takes a get that has found a balancer. The account is right then, so the first
// time is a chance to learn whether machines can be witnesses.
func (c *Controller) noteFound(ctx context.Context) {
	var first bool
	c.locked(func() { first, c.foundBalancer = !c.foundBalancer, true })
	if first && c.machines != nil && !c.machines.FoundAny() {
		c.askMachines(ctx, false)
	}
}

// checkAccount returns an error while the cloud's word on a Service's balancer cannot be
// taken. With absent false, the get has failed.
func (c *Controller) checkAccount(ctx context.Context, s *state, absent bool) error {
	// A process that has found nothing yet may have been in the wrong account from its start.
	var anyNode bool
	c.locked(func() { anyNode = s.inherited && !c.foundBalancer })
	result := c.askMachines(ctx, anyNode)
	if result != witnessFound {
		result = max(result, c.askBalancers(ctx))
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case result == witnessNotFound:
		s.failingSince = now // This is no failed delete, of which enough let a Service go.
		return errWrongAccount
	case result == witnessBusy:
		s.failingSince = now
		return errWitnessBusy
	case result == witnessFound || !absent || !s.checks.found || s.balancer == missing:
		return nil
	case s.checks.absentSince.IsZero():
		s.checks.absentSince = now
	}
	if now.Sub(s.checks.absentSince) < unwitnessedWait {
		s.failingSince = now
		return errUnwitnessed
	}
	s.checks = checks{}
	c.reportAbandoned(s, "The cloud finds no load balancer, and nothing shows that its account and region are right")
	return nil
}

// askMachines asks about the machines of some Ready Nodes. A provider may serve balancers
// for Nodes that it does not know, so unless anyNode is set, a Node counts against the
// account only if this process has found a machine with the same kind of provider ID.
func (c *Controller) askMachines(ctx context.Context, anyNode bool) witnessResult {
	if c.machines == nil {
		return noWitness
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	foundAny := c.machines.FoundAny()
	witnesses := slices.DeleteFunc(c.nodes.List(), func(node *v1.Node) bool {
		id := node.Spec.ProviderID
		otherCloud := foundAny && !c.machines.FoundScheme(machines.SchemeOf(id))
		return id == "" || otherCloud || nodes.Readiness(node) != v1.ConditionTrue
	})
	slices.SortFunc(witnesses, func(a, b *v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	result := noWitness
	for _, node := range witnesses[:min(len(witnesses), maxWitnesses)] {
		switch status := c.machines.Status(ctx, node).InstanceStatus; {
		case machines.Found(node, status):
			return witnessFound
		case status.State == cloudprovider.InstanceForeign:
		case foundAny || anyNode && status.State == cloudprovider.InstanceGone:
			result = witnessNotFound
		}
	}
	return result
}

// askBalancers asks about the balancers of some Services that want one. A balancer counts
// against the account only if a get has found it before.
func (c *Controller) askBalancers(ctx context.Context) witnessResult {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	var found, doubtful, others []*state
	c.locked(func() {
		for _, s := range c.sortedStates() {
			switch {
			case s.intent() != wanted || !hasAddress(s.service):
			case !s.checks.found:
				others = append(others, s)
			case s.checks.misses > 0 || c.running[keyOf(s.service)] != nil:
				doubtful = append(doubtful, s)
			default:
				found = append(found, s)
			}
		}
	})
	witnesses := slices.Concat(found, doubtful, others)
	result := noWitness
	for i, s := range witnesses[:min(len(witnesses), maxWitnesses)] {
		switch answer := c.askBalancer(ctx, s); {
		case answer == witnessFound:
			return witnessFound
		case i < len(found)+len(doubtful):
			result = max(result, answer)
		}
	}
	return result
}

// askBalancer looks up another Service's balancer, unless a call about it is under way.
func (c *Controller) askBalancer(ctx context.Context, witness *state) witnessResult {
	service, _ := c.latest(witness)
	s, action, edits := c.begin(keyOf(service), func(s *state) step {
		if s != witness {
			return step{}
		}
		return step{action: check}
	})
	if action == nothing {
		return witnessBusy
	}
	defer c.end(keyOf(service), s, action, edits)
	if found, err := c.get(ctx, service, call.Options{}); err != nil || !found.Exists {
		return witnessNotFound
	}
	return witnessFound
}
