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
	lastPatchRetry  = 30 * time.Second
)

// observed notes that the informer has delivered a version of the Node.
func (n *node) observed(first bool) {
	state := &n.condition
	if first && !n.calledRoutable() {
		state.joined = time.Now()
	}
	if state.cacheBehind {
		state.cacheBehind, state.retryAt = false, time.Time{}
	}
}

func (c *Controller) reviewNode(n *node) {
	reach := c.sync.table.reach(n)
	if reach == pending && n.condition.reach != pending {
		n.condition.pendingSince = time.Now()
	}
	n.condition.reach = reach
	if !n.departed {
		c.sync.tellOfNode(n, statusToWrite(n.object, reach))
	}
	c.scheduleCondition(n)
}

// conditionDue returns the status that n needs, if any, and from when.
func (n *node) conditionDue() (status v1.ConditionStatus, at time.Time) {
	state := &n.condition
	if state.reach == pending && n.calledRoutable() {
		return v1.ConditionTrue, timing.Later(state.retryAt, state.pendingSince.Add(repairGrace))
	}
	return statusToWrite(n.object, state.reach), state.retryAt
}

func (c *Controller) scheduleCondition(n *node) {
	reach := n.condition.reach
	c.count(n, reach > uncertain || (reach == uncertain && !n.calledRoutable()))
	status, at := n.conditionDue()
	if status == "" || c.sync.opts.DryRun {
		c.conditions.cancel(n)
		return
	}
	// Telling a Node that it is ready for Pods comes first.
	c.conditions.schedule(n, at, status == v1.ConditionTrue)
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

func (c *Controller) writeCondition(ctx context.Context, n *node) {
	c.sync.mu.Lock()
	object := n.object
	status, at := n.conditionDue()
	// A cloud call may have ended since the last review.
	due := status != "" && !time.Now().Before(at) && n.condition.reach == c.sync.table.reach(n)
	c.sync.unlock()

	var err error
	if due {
		err = c.sync.patchCondition(ctx, object, status)
	}
	if ctx.Err() != nil {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.unlock()
	if due {
		c.notePatch(n, object, status, err)
	}
	c.reviewNode(n)
}

// notePatch takes the result of writing status to a version of n.
func (c *Controller) notePatch(n *node, object *v1.Node, status v1.ConditionStatus, err error) {
	state, stale := &n.condition, nodes.IsStale(err)
	wait := lastPatchRetry
	if err != nil {
		state.failures++
		wait = timing.Backoff(state.failures, firstPatchRetry, lastPatchRetry)
		if !stale && !state.refused {
			state.refused = true
			c.sync.tell(n.subject(), warning(reasonConditionFailed, "Could not %v", err))
		}
	} else {
		state.failures, state.refused = 0, false
		if status == v1.ConditionFalse && !state.joined.IsZero() {
			c.sync.metrics.joinDelay.Observe(time.Since(state.joined).Seconds())
			state.joined = time.Time{}
		}
	}
	// After a write or a conflict there is a later version. No role of ours may
	// get it, so the next write waits until the informer brings it.
	superseded := err == nil || stale
	state.cacheBehind = superseded && n.object == object
	state.retryAt = time.Time{}
	if state.cacheBehind || !superseded {
		state.retryAt = time.Now().Add(wait)
	}
}
