package routes

import (
	"context"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
)

// eventSource is the name under which upstream's controller records Events.
const eventSource = "route_controller"

// subject is what an Event is about: a Node, a destination or the table.
type subject interface{ reference() *v1.ObjectReference }

func (n *node) reference() *v1.ObjectReference {
	return &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: n.object.Name, UID: n.object.UID}
}

// reference returns d's Node, or else the route, which is no API object.
func (d *destination) reference() *v1.ObjectReference {
	if n := d.owner(); n != nil {
		return n.reference()
	}
	name := strings.NewReplacer("/", "-", ":", "-").Replace(d.prefix.String())
	return &v1.ObjectReference{Kind: "CloudRoute", Name: name}
}

// routeTable is all routes of the cluster with that name.
type routeTable string

func (name routeTable) reference() *v1.ObjectReference {
	return &v1.ObjectReference{Kind: "CloudRouteTable", Name: string(name)}
}

// reported are the notices that stand for a subject.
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
func (s *syncer) report(about subject, notices []notice) {
	var now reported
	if len(notices) > 0 {
		now.about = about.reference()
	}
	for _, n := range notices {
		now.topics = append(now.topics, n.Topic)
		if n.warning && s.events.Raise(now.about, n.Notice) || !n.warning && s.events.Note(now.about, n.Notice) {
			s.log.Info("Route event",
				"object", now.about.Name, "reason", n.Reason, "message", n.Message, "dryRun", s.opts.DryRun)
		}
	}
	old := s.reported[about]
	for _, topic := range old.topics {
		if !slices.Contains(now.topics, topic) || *now.about != *old.about {
			s.events.Clear(old.about, topic)
		}
	}
	if len(notices) > 0 {
		s.reported[about] = now
	} else {
		delete(s.reported, about)
	}
}

// reportDestination reports d's failure, or in a dry run what would be written.
func (s *syncer) reportDestination(d *destination) {
	var notices []notice
	switch f := d.retries().last; {
	case d.phase == awaitingListing && s.table.confirmedFailure(d) == nil && (f != nil || s.opts.DryRun):
		return // Too early to say.
	case s.opts.DryRun:
		for _, op := range s.table.decide(d).operations() {
			notices = append(notices, op.dryRunNotice(d))
		}
	case s.table.confirmedFailure(d) != nil:
		notices = []notice{f.notice(d)}
	}
	s.report(d, notices)
}

// reportNode reports n's problems, and in a dry run the status that would be written.
func (s *syncer) reportNode(n *node, r reachability) {
	if slices.ContainsFunc(n.claims, func(d *destination) bool { return d.phase == awaitingListing }) {
		return // Too early to say.
	}
	notices, refusal := s.table.problems(n), n.condition.change().refusal
	switch status := n.statusToWrite(r); {
	case status != "" && s.opts.DryRun:
		notices = append(notices, normal(reasonWouldUpdate, "Would set NetworkUnavailable to %s", status))
	case status != "" && refusal != nil:
		notices = append(notices, warning(reasonConditionFailed, "Could not %v", refusal).once())
	case status == "" && r == routable && isCalledUnavailableByAnother(n.object):
		left := normal(reasonConditionLeft, "The Node's routes work, but NetworkUnavailable is left to the "+
			"component that set it to True since, with the reason %q; if that is gone for good, "+
			"restart this controller", network(n.object).Reason)
		left.Repeat = events.RepeatPeriod
		notices = append(notices, left)
	}
	s.report(n, notices)
}

// reportTable reports what the last listing showed of the table as a whole.
func (s *syncer) reportTable() {
	var notices []notice
	if err := s.table.listErr; err != nil {
		failed := warning(reasonListFailed, "Could not list routes, so drift is not repaired: %v%s", err, remedy(err))
		notices = append(notices, failed.once())
	}
	held := 0
	if h := s.table.hold; h.active && !h.provisional {
		held = len(h.unexplained)
		notices = append(notices, warning(reasonHeld, "%s", s.table.explainHold()).once())
	}
	s.metrics.held.Set(float64(held))
	s.report(routeTable(s.opts.ClusterName), notices)
}
