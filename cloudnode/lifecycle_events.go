package cloudnode

import (
	"context"
	"fmt"
	"time"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
)

const (
	topicDecision events.Topic = "decision"
	topicRefusal  events.Topic = "refusal"
	// repeatRefusal is how often a write that is still refused has an Event.
	repeatRefusal = 5 * time.Minute

	reasonLookupFailed events.Reason = "InstanceLookupFailed"
	reasonStopFailed   events.Reason = "StoppingFailed"
)

var eventReasons = map[Action]events.Reason{
	ActionSkip:         "NodeSkipped",
	ActionTaint:        "InstanceStopped",
	ActionUntaint:      "InstanceStarted",
	ActionFence:        "NodeFenced",
	ActionUnfence:      "NodeUnfenced",
	ActionDelete:       "DeletingNode",
	ActionHoldDeletion: "DeletionHeld",
	ActionHoldFence:    "FencingHeld",
	ActionHoldUnfence:  "UnfencingHeld",
	ActionStop:         "StoppingInstance",
	ActionHoldStop:     "StoppingHeld",
}

// report keeps the gauges true, and tells of a hold when it begins and while it
// lasts. The caller holds r.mu.
func (r *lifecycleRun) report(ctx context.Context, s *suspect, now situation, d Decision) {
	r.metrics.countHeld(s.counted, -1)
	r.metrics.countHeld(d, +1)
	s.counted = d
	if d.Action.writes() || d.Action == ActionWait {
		return
	}
	if now.annotationsDue() == nil {
		r.events.Clear(s.node, topicRefusal)
	}
	if d.Action == ActionNone {
		r.events.Clear(s.node, topicDecision)
		return
	}

	// Doubt is news even for a Node that was already held for its heartbeats.
	cause := fmt.Sprint(d.Reason, d.Reason == ReasonHeartbeating && now.inDoubt())
	notice := events.Notice{Topic: topicDecision, Reason: eventReasons[d.Action], Message: d.Message, Cause: cause}
	tell := r.events.Raise
	switch d.Reason { // The others need an operator.
	case ReasonForeign, ReasonExempt, ReasonControlPlane:
		tell = r.events.Note
	case ReasonYoung, ReasonUnwitnessed, ReasonDraining, ReasonStopInFlight:
		tell, notice.Repeat = r.events.Note, events.RepeatPeriod
	case ReasonLookupFailed:
		notice.Reason = reasonLookupFailed
	case ReasonStopFailed, ReasonStopStuck:
		notice.Reason = reasonStopFailed
	}
	if tell(s.node, notice) {
		r.logDecision(ctx, s, d)
	}
}

func (r *lifecycleRun) reportSuccess(ctx context.Context, w *write) {
	r.events.Clear(w.basis.node, topicRefusal)
	r.logDecision(ctx, w.suspect, w.Decision)
	if reason, public := eventReasons[w.Action]; public {
		r.events.Normal(w.basis.node, reason, w.Message)
	}
	if !r.opts.DryRun {
		r.metrics.countDone(w.Decision)
	}
}

func (r *lifecycleRun) reportRefusal(ctx context.Context, w *write, err error) {
	node := w.basis.node
	notice := events.Notice{
		Topic: topicRefusal, Reason: "TaintingNodeFailed", Cause: string(w.Action), Repeat: repeatRefusal,
	}
	switch w.Action { // The others change taints.
	case ActionDelete:
		notice.Reason, notice.Message = "DeletingNodeFailed", fmt.Sprintf("Failed deleting node %s: %v", node.Name, err)
	case actionAnnotate:
		notice.Message = fmt.Sprintf("Failed to change the annotations of node %s: %v", node.Name, err)
	default:
		notice.Message = fmt.Sprintf("Failed to change the taints of node %s: %v", node.Name, err)
	}
	// A notice about a Node that has been forgotten would be repeated for ever.
	if r.suspects[node.Name] == w.suspect && r.events.Raise(node, notice) {
		klog.FromContext(ctx).Error(err, "Could not change a Node", "node", klog.KObj(node), "action", w.Action)
	}
}

func (r *lifecycleRun) logDecision(ctx context.Context, s *suspect, d Decision) {
	klog.FromContext(ctx).Info("Decided about a Node",
		"node", klog.KObj(s.node), "action", d.Action, "reason", d.Reason, "detail", d.Message, "dryRun", r.opts.DryRun)
}
