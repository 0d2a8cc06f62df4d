package routes

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// repairGrace is how long a Node stays routable while its route is being
	// put back. A repair takes seconds, and a taint that came and went would
	// only disturb the scheduler.
	repairGrace = time.Minute

	firstPatchRetry = 100 * time.Millisecond
	maxPatchRetry   = 30 * time.Second
)

// conditionState is what the controller keeps about one Node's condition.
type conditionState struct {
	// changing is nil while the condition is right, and has not been written lately.
	changing *conditionChange
	reach    reachability
	// counted means that the Node is part of the gauge of unroutable Nodes.
	counted bool
	// seenRouted means that the Node has been seen with its routes, and with no other
	// component's True. A True that comes after that is not ours to clear.
	seenRouted bool
}

// conditionChange paces the writes of a condition. Its transitions return a new value.
type conditionChange struct {
	// joined is when the Node was first seen, and zero once it has been routable.
	joined time.Time
	// pendingSince is when the Node's routes became pending, and zero if they are not.
	pendingSince time.Time
	// retryAt puts off the write after one that failed.
	retryAt time.Time
	// cacheBehind means that the API server has a later version than the cache.
	cacheBehind bool
	// refusal is why the last write failed, unless the Node had merely changed.
	refusal  error
	failures int
	rewrites timing.Rewrites
}

func (s *conditionState) change() conditionChange { return ptr.Deref(s.changing, conditionChange{}) }

func (s *conditionState) setChange(c conditionChange) {
	s.changing = nil
	if c != (conditionChange{}) {
		s.changing = new(c)
	}
}

// versionArrived follows the informer's delivery of a version of the Node.
func (c conditionChange) versionArrived(object *v1.Node, first bool, now time.Time) conditionChange {
	if first && !isCalledRoutable(object) {
		c.joined = now
	}
	if c.cacheBehind {
		c.cacheBehind, c.retryAt = false, time.Time{}
	}
	return c
}

// reviewed follows a new look at the Node. It returns the zero value once nothing is left to pace.
func (c conditionChange) reviewed(object *v1.Node, reach reachability, now time.Time) conditionChange {
	if reach != pending {
		c.pendingSince = time.Time{}
	} else if c.pendingSince.IsZero() {
		c.pendingSince = now
	}
	if reach != routable || !isCalledRoutable(object) {
		return c
	}
	c.joined = time.Time{}
	if c.rewrites.Settled(now) && !now.Before(c.retryAt) {
		return conditionChange{}
	}
	return c
}

// patched follows a write to a version of the Node, which may still be the one in the cache.
func (c conditionChange) patched(err error, isCached bool, now time.Time) conditionChange {
	wait := maxPatchRetry
	if err == nil {
		c.failures, c.refusal, c.rewrites = 0, nil, c.rewrites.After(now)
	} else {
		c.failures++
		wait = timing.Backoff(c.failures, firstPatchRetry, maxPatchRetry)
	}
	// After a write or a conflict there is a later version. No role of ours may
	// get it, so the next write waits until the informer brings it.
	superseded := err == nil || nodes.IsStale(err)
	if !superseded {
		c.refusal = err
	}
	c.cacheBehind, c.retryAt = superseded && isCached, time.Time{}
	if c.cacheBehind || !superseded {
		c.retryAt = now.Add(wait)
	}
	return c
}

// conditionDue returns the status that n needs, if any, and from when.
func (n *node) conditionDue() (status v1.ConditionStatus, at time.Time) {
	change := n.condition.change()
	at = timing.Later(change.retryAt, change.rewrites.NotBefore())
	if n.condition.reach == pending && isCalledRoutable(n.object) {
		return v1.ConditionTrue, timing.Later(at, change.pendingSince.Add(repairGrace))
	}
	return n.statusToWrite(n.condition.reach), at
}

// reviewNode decides on n anew, and schedules the write of its condition.
func (c *Controller) reviewNode(n *node, now time.Time) {
	state, reach := &n.condition, c.sync.table.reach(n)
	state.reach = reach
	state.setChange(state.change().reviewed(n.object, reach, now))
	if reach == routable && !n.uninitialized() && !isCalledUnavailableByAnother(n.object) {
		state.seenRouted = true
	}
	c.count(n, reach > uncertain || (reach == uncertain && !isCalledRoutable(n.object)))
	c.sync.reportNode(n, reach)
	if status, at := n.conditionDue(); status == "" || c.sync.opts.DryRun {
		c.conditions.Cancel(n)
	} else {
		// Telling a Node that it is ready for Pods comes first.
		c.conditions.Reschedule(n, at, lowIf(status == v1.ConditionTrue))
	}
}

func (c *Controller) count(n *node, unroutable bool) {
	switch {
	case unroutable && !n.condition.counted:
		c.sync.metrics.unroutable.Inc()
	case !unroutable && n.condition.counted:
		c.sync.metrics.unroutable.Dec()
	}
	n.condition.counted = unroutable
}

// writeCondition returns no error, since a Node's retries also depend on the informer.
func (c *Controller) writeCondition(ctx context.Context, n *node) error {
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	t, state := c.sync.table, &n.condition
	object, joined, sentAt := n.object, state.change().joined, time.Now()
	// Guard: a successor's word that a Node has no route outranks an old listing.
	if isCalledUnrouted(object) && state.reach == routable && t.listed && t.listErr == nil {
		// A successor that took the route away meanwhile had no need to change the Node.
		c.review(change{destinations: t.relistOldRoutes(n, t.at(sentAt))}, sentAt)
	}
	// A cloud call may have ended since the last review.
	if status, at := n.conditionDue(); status != "" && !sentAt.Before(at) && state.reach == t.reach(n) {
		c.sync.mu.Unlock()
		err := c.sync.patchCondition(ctx, object, status)
		c.sync.mu.Lock()
		if ctx.Err() != nil {
			return nil
		}
		next := state.change().patched(err, n.object == object, time.Now())
		if err == nil && status == v1.ConditionFalse && !joined.IsZero() {
			c.sync.metrics.joinDelay.Observe(time.Since(joined).Seconds())
			next.joined = time.Time{}
		}
		state.setChange(next)
	}
	c.reviewNode(n, time.Now())
	return nil
}
