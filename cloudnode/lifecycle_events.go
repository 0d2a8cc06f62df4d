package cloudnode

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
)

// retellAfter is how often a write that is still refused has an Event.
const retellAfter = 5 * time.Minute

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

// report keeps the gauges true, and tells of a hold when it begins and while it
// lasts. The caller holds r.mu.
func (r *lifecycleRun) report(ctx context.Context, s *suspect, node *v1.Node, d Decision) {
	gist := Decision{Action: d.Action, Reason: d.Reason}
	if gist != s.counted {
		r.metrics.countHeld(s.counted, -1)
		r.metrics.countHeld(gist, +1)
		s.counted = gist
	}
	if d.Action.writes() || d.Action == ActionWait {
		return
	}
	news := gist != s.announced
	if news {
		s.announced, s.reminder = gist, events.Reminder{}
	}
	// An exempt Node is merely stopped, as its operator wants it.
	trouble := d.Action.holds() && d.Reason != ReasonExempt
	if d.Action != ActionNone && (news || trouble) && s.reminder.Due() {
		r.announce(ctx, node, d)
	}
}

func (r *lifecycleRun) announce(ctx context.Context, node *v1.Node, d Decision) {
	klog.FromContext(ctx).Info("Decided about a Node", "node", klog.KObj(node), "action", d.Action, "reason", d.Reason, "detail", d.Message, "dryRun", r.opts.DryRun)
	emit := r.events.Normal
	switch d.Reason { // The others need no operator.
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
