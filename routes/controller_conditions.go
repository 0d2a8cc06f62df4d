package routes

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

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

// versionArrived notes that the informer has delivered a version of the Node.
func (n *node) versionArrived(first bool, now time.Time) {
	state := &n.condition
	if first && !n.calledRoutable() {
		state.joined = now
	}
	if state.cacheBehind {
		state.cacheBehind, state.retryAt = false, time.Time{}
	}
}

// reviewNode judges n anew, and schedules the write of its condition.
func (c *Controller) reviewNode(n *node, now time.Time) {
	state, reach := &n.condition, c.sync.table.reach(n)
	if reach == pending && state.reach != pending {
		state.pendingSince = now
	}
	state.reach = reach
	state.seenRouted = state.seenRouted || reach == routable && !n.uninitialized() && !n.calledUnavailableByAnother()
	c.count(n, reach > uncertain || (reach == uncertain && !n.calledRoutable()))
	c.sync.reportNode(n, reach)
	if status, at := n.conditionDue(); status == "" || c.sync.opts.DryRun {
		c.conditions.Cancel(n)
	} else {
		// Telling a Node that it is ready for Pods comes first.
		c.conditions.Reschedule(n, at, lowIf(status == v1.ConditionTrue))
	}
}

// conditionDue returns the status that n needs, if any, and from when.
func (n *node) conditionDue() (status v1.ConditionStatus, at time.Time) {
	state := &n.condition
	at = timing.Later(state.retryAt, state.rewrites.NotBefore())
	if state.reach == pending && n.calledRoutable() {
		return v1.ConditionTrue, timing.Later(at, state.pendingSince.Add(repairGrace))
	}
	return n.statusToWrite(state.reach), at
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
	object, sentAt := n.object, time.Now()
	// Guard: a successor's word that a Node has no route outranks an old listing.
	if t := c.sync.table; isCalledUnrouted(object) && n.condition.reach == routable && t.listed && t.listErr == nil {
		// A successor that took the route away meanwhile had no need to change the Node.
		c.review(change{destinations: t.unsettleOldRoutes(n, t.at(sentAt))}, sentAt)
	}
	// A cloud call may have ended since the last review.
	if status, at := n.conditionDue(); status != "" && !sentAt.Before(at) && n.condition.reach == c.sync.table.reach(n) {
		c.sync.mu.Unlock()
		patched, err := c.sync.patchCondition(ctx, object, status)
		c.sync.mu.Lock()
		if ctx.Err() != nil {
			return nil
		}
		if joined := &n.condition.joined; err == nil && status == v1.ConditionFalse && !joined.IsZero() {
			c.sync.metrics.joinDelay.Observe(time.Since(*joined).Seconds())
			*joined = time.Time{}
		}
		if err == nil {
			c.sync.table.notePatch(patched, sentAt)
		}
		n.condition = n.condition.patched(err, n.object == object, time.Now())
	}
	c.reviewNode(n, time.Now())
	return nil
}

// patched takes the result of a write to a version of the Node, which may still be the
// one in the cache.
func (s conditionState) patched(err error, isCached bool, now time.Time) conditionState {
	wait := maxPatchRetry
	if err == nil {
		s.failures, s.refusal, s.rewrites = 0, nil, s.rewrites.After(now)
	} else {
		s.failures++
		wait = timing.Backoff(s.failures, firstPatchRetry, maxPatchRetry)
	}
	// After a write or a conflict there is a later version. No role of ours may
	// get it, so the next write waits until the informer brings it.
	superseded := err == nil || nodes.IsStale(err)
	if !superseded {
		s.refusal = err
	}
	s.cacheBehind, s.retryAt = superseded && isCached, time.Time{}
	if s.cacheBehind || !superseded {
		s.retryAt = now.Add(wait)
	}
	return s
}
