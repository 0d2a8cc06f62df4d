package routes

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
)

// eventSource is the name under which upstream's controller records Events.
const eventSource = "route_controller"

// reported are the notices that stand for a Node, a destination or the table. It is nil
// while there are none.
type reported struct {
	about  *v1.ObjectReference
	topics []events.Topic
}

// startReporting connects logs and Events, until stop is called.
func (s *syncer) startReporting(ctx context.Context) (stop func()) {
	s.log = klog.FromContext(ctx)
	s.events, stop = events.Start(ctx, events.Config{
		Recorder: s.opts.Recorder, Client: s.client, Component: eventSource, DryRun: s.opts.DryRun,
	})
	return stop
}

// report makes the given notices stand, in place of the old ones.
func (s *syncer) report(old *reported, subject func() *v1.ObjectReference, notices []notice) (now *reported) {
	if len(notices) > 0 {
		now = &reported{about: subject()}
	}
	for _, n := range notices {
		now.topics = append(now.topics, n.Topic)
		if n.warning && s.events.Raise(now.about, n.Notice) || !n.warning && s.events.Note(now.about, n.Notice) {
			s.log.Info("Route event", "object", now.about.Name, "reason", n.Reason, "message", n.Message, "dryRun", s.opts.DryRun)
		}
	}
	if old != nil {
		for _, topic := range old.topics {
			if now == nil || *now.about != *old.about || !slices.Contains(now.topics, topic) {
				s.events.Clear(old.about, topic)
			}
		}
	}
	return now
}

// reportDestination reports d's failure, or in a dry run what would be written.
func (s *syncer) reportDestination(d *destination) {
	var notices []notice
	switch f := d.lastFailure(); {
	case d.phase == unsettled && s.table.confirmedFailure(d) == nil && (f != nil || s.opts.DryRun):
		return // Too early to say.
	case s.opts.DryRun:
		for _, op := range s.table.decide(d).operations() {
			notices = append(notices, op.dryRunNotice(d))
		}
	case s.table.confirmedFailure(d) != nil:
		notices = []notice{f.notice(d)}
	}
	d.reported = s.report(d.reported, d.subject, notices)
}

// reportNode reports n's problems, and in a dry run the status that would be written.
func (s *syncer) reportNode(n *node, r reach) {
	if slices.ContainsFunc(n.claims, func(d *destination) bool { return d.phase == unsettled }) {
		return // Too early to say.
	}
	notices := s.table.problems(n)
	switch status := n.statusToWrite(r); {
	case status != "" && s.opts.DryRun:
		notices = append(notices, normal(reasonWouldUpdate, "Would set NetworkUnavailable to %s", status))
	case status != "" && n.condition.refusal != nil:
		notices = append(notices, warning(reasonConditionFailed, "Could not %v", n.condition.refusal).once())
	case status == "" && r == routable && n.calledUnavailableByAnother():
		left := normal(reasonConditionLeft, "The Node's routes work, but NetworkUnavailable is left to the component that "+
			"set it to True since, with the reason %q; if that is gone for good, restart this controller", n.network().Reason)
		left.Repeat = events.RepeatPeriod
		notices = append(notices, left)
	}
	n.reported = s.report(n.reported, n.subject, notices)
}

// reportTable reports what the last listing showed of the table as a whole.
func (s *syncer) reportTable() {
	var notices []notice
	if err := s.table.listErr; err != nil {
		notices = append(notices, warning(reasonListFailed, "Could not list routes, so drift is not repaired: %v%s", err, remedy(err)).once())
	}
	held := 0
	if c := s.table.census; c.holds && !c.provisional {
		held = c.unexplained
		notices = append(notices, warning(reasonHeld, "%s", s.table.explainHold()).once())
	}
	s.metrics.held.Set(float64(held))
	subject := func() *v1.ObjectReference {
		return &v1.ObjectReference{Kind: "CloudRouteTable", Name: s.opts.ClusterName}
	}
	s.reported = s.report(s.reported, subject, notices)
}
