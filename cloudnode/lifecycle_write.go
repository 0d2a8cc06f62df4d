package cloudnode

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// retellAfter keeps the Event of a write that is still refused from expiring.
const retellAfter = 5 * time.Minute

// carryOut makes a write, and reports false if it should be decided again after a pause.
func (r *lifecycleRun) carryOut(ctx context.Context, s *suspect, w write) (settled bool) {
	attempt := ctx
	if w.Action == ActionFence {
		// A slow API server must not let a fence land on an old answer.
		var cancel context.CancelFunc
		attempt, cancel = context.WithDeadline(ctx, w.askedAt.Add(slowestFenceAnswer+fenceWithin))
		defer cancel()
	}
	silent := r.stillSilent(attempt, s, w)
	done := step{Decision: w.Decision, at: time.Now()}
	var err error
	if silent && !r.opts.DryRun {
		err = r.send(attempt, w.node, done)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	mayHaveLanded := silent && !nodes.IsStale(err)
	s.fenceSent = s.fenceSent || (w.Action == ActionFence && mayHaveLanded)
	if w.unwitnessed {
		r.deletingUnwitnessed = false
		if mayHaveLanded {
			r.unwitnessedAt = time.Now()
		}
	}
	switch {
	case !silent || ctx.Err() != nil:
		return true
	case err == nil:
		r.succeeded(ctx, s, w.node, done)
		return true
	case !nodes.IsStale(err):
		r.failed(ctx, s, w, err)
	case w.Action == ActionDelete:
		s.forgetAnswers()
	}
	return false
}

// stillSilent reads the Lease once more, just before a write that a heartbeat forbids.
func (r *lifecycleRun) stillSilent(ctx context.Context, s *suspect, w write) bool {
	read := r.leases.read
	switch {
	case w.Action == ActionFence:
	case w.Action == ActionDelete && time.Since(w.lease.at) > leaseFresh:
		read = r.leases.recent
	default:
		return true
	}
	beat, err := read(ctx, w.node.Name)
	if err == nil && beat == w.lease.beat {
		return true
	}
	var reading leaseReading
	if now := time.Now(); err == nil {
		reading = leaseReading{beat: beat, since: now, at: now}
	}
	r.update(w.node.Name, func() { s.hearLease(reading, err) })
	return false
}

func (r *lifecycleRun) send(ctx context.Context, node *v1.Node, s step) error {
	if s.Action == ActionDelete {
		return r.client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
		})
	}
	_, err := nodes.Patch(ctx, r.client, node, s.applied(node))
	return err
}

// succeeded tells of a write, whose watch event will have the Node decided anew.
// The caller holds r.mu.
func (r *lifecycleRun) succeeded(ctx context.Context, s *suspect, node *v1.Node, done step) {
	r.announce(ctx, node, done.Decision)
	if r.opts.DryRun {
		s.pretended = append(s.pretended, done)
		r.queue.Add(node.Name)
		return
	}
	r.metrics.countDone(done.Decision)
}

// failed tells of a refused write, and of its retries only now and then. The caller holds r.mu.
func (r *lifecycleRun) failed(ctx context.Context, s *suspect, w write, err error) {
	if w.Action == s.refused.Action && time.Since(s.refused.at) < retellAfter {
		return
	}
	s.refused = step{Decision: w.Decision, at: time.Now()}
	klog.FromContext(ctx).Error(err, "Could not change a Node", "node", klog.KObj(w.node), "action", w.Action)
	if w.Action == ActionDelete {
		r.events.Warning(w.node, "DeletingNodeFailed", fmt.Sprintf("Failed deleting node %s: %v", w.node.Name, err))
	} else {
		r.events.Warning(w.node, "TaintingNodeFailed", fmt.Sprintf("Failed to change the taints of node %s: %v", w.node.Name, err))
	}
}

// report keeps the gauges true, and tells of a hold when it begins. The caller holds r.mu.
func (r *lifecycleRun) report(ctx context.Context, s *suspect, node *v1.Node, d Decision) {
	gist := Decision{Action: d.Action, Reason: d.Reason}
	if gist != s.counted {
		r.metrics.countHeld(s.counted, -1)
		r.metrics.countHeld(gist, +1)
		s.counted = gist
	}
	if d.Action.writes() || d.Action == ActionWait || gist == s.announced {
		return
	}
	if s.announced = gist; d.Action != ActionNone {
		r.announce(ctx, node, d)
	}
}

func (r *lifecycleRun) announce(ctx context.Context, node *v1.Node, d Decision) {
	klog.FromContext(ctx).Info("Decided about a Node", "node", klog.KObj(node), "action", d.Action, "reason", d.Reason, "detail", d.Message, "dryRun", r.opts.DryRun)
	emit := r.events.Normal
	switch d.Reason { //nolint:exhaustive // The others need no operator.
	case ReasonLookupFailed, ReasonLeaseUnreadable, ReasonHeartbeating, ReasonReadyNodesNotFound, ReasonMayResume, ReasonTooManyDraining:
		emit = r.events.Warning
	}
	emit(node, eventReason(d), d.Message)
}

func eventReason(d Decision) events.Reason {
	if d.Reason == ReasonLookupFailed {
		return "InstanceLookupFailed"
	}
	return map[Action]events.Reason{
		ActionSkip:         "NodeSkipped",
		ActionTaint:        "InstanceStopped",
		ActionUntaint:      "InstanceStarted",
		ActionFence:        "NodeFenced",
		ActionUnfence:      "NodeUnfenced",
		ActionDelete:       "DeletingNode",
		ActionHoldDeletion: "DeletionHeld",
		ActionHoldFence:    "FencingHeld",
		ActionHoldUnfence:  "UnfencingHeld",
	}[d.Action]
}
