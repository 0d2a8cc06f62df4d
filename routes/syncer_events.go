package routes

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// eventSource is the name under which upstream's controller records Events.
const eventSource = "route_controller"

type event struct {
	about *v1.ObjectReference
	notice
}

// startReporting connects logs and Events, until stop is called.
func (s *syncer) startReporting(ctx context.Context) (stop func()) {
	s.log = klog.FromContext(ctx)
	s.events, stop = events.Start(ctx, events.Config{Recorder: s.opts.Recorder, Client: s.client, Component: eventSource, DryRun: s.opts.DryRun})
	return stop
}

// unlock releases mu, and only then reports, since a user's recorder may block.
func (s *syncer) unlock() {
	outbox := s.outbox
	s.outbox = nil
	s.mu.Unlock()
	for _, e := range outbox {
		s.log.Info("Route event", "object", e.about.Name, "reason", e.reason, "message", e.message, "dryRun", s.opts.DryRun)
		if e.warning {
			s.events.Warning(e.about, e.reason, e.message)
		} else {
			s.events.Normal(e.about, e.reason, e.message)
		}
	}
}

func (s *syncer) tell(about *v1.ObjectReference, n notice) {
	s.outbox = append(s.outbox, event{about, n})
}

// tellNew tells those of now that are not among told, and returns now.
func (s *syncer) tellNew(about func() *v1.ObjectReference, told, now []notice) []notice {
	for _, n := range now {
		if !slices.Contains(told, n) {
			s.tell(about(), n)
		}
	}
	return now
}

// tellOfDestination reports d's failure, or in a dry run what would be written.
func (s *syncer) tellOfDestination(d *destination) {
	if s.opts.DryRun && !d.unsettled {
		var steps []notice
		for _, op := range s.table.decide(d).operations() {
			steps = append(steps, op.rehearsal(d))
		}
		d.rehearsed = new(s.tellNew(d.subject, ptr.Deref(d.rehearsed, nil), steps))
	}
	f := s.table.confirmedFailure(d)
	if f == nil || f == d.trouble.told {
		return
	}
	// The same error is told again only at the slowest pace of retries, which
	// keeps its Event from expiring.
	told := d.trouble.told
	if told == nil || told.err.Error() != f.err.Error() || timing.Backoff(d.trouble.failures, firstRetry, lastRetry) == lastRetry {
		s.tell(d.subject(), f.notice(d))
	}
	d.trouble.told = f
}

// tellOfNode reports n's problems, and in a dry run the status that would be written.
func (s *syncer) tellOfNode(n *node, status v1.ConditionStatus) {
	if !slices.ContainsFunc(n.claims, func(d *destination) bool { return d.unsettled }) {
		n.told = s.tellNew(n.subject, n.told, s.table.problems(n))
	}
	if s.opts.DryRun && status != n.condition.rehearsed {
		if n.condition.rehearsed = status; status != "" {
			s.tell(n.subject(), normal(reasonWouldUpdate, "Would set NetworkUnavailable to %s", status))
		}
	}
}

// tellOfTable reports what a listing showed of the table as a whole, if anything.
func (s *syncer) tellOfTable(now notice) {
	// Messages may hold request IDs, so only a new reason is news.
	if now.reason != "" && now.reason != s.toldOfTable.reason {
		s.tell(s.tableSubject(), now)
	}
	s.toldOfTable = now
}

func (s *syncer) tableSubject() *v1.ObjectReference {
	return &v1.ObjectReference{Kind: "CloudRouteTable", Name: s.opts.ClusterName}
}

// remindUntilDone keeps the warnings that still hold from expiring.
func (s *syncer) remindUntilDone(ctx context.Context) {
	for tick := time.Tick(events.RepeatPeriod); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			s.remind()
		}
	}
}

func (s *syncer) remind() {
	s.mu.Lock()
	defer s.unlock()
	if s.toldOfTable.lasting() {
		s.tell(s.tableSubject(), s.toldOfTable)
	}
	for _, n := range s.table.nodes {
		n.condition.refused = false // The next refusal is told again.
		for _, problem := range n.told {
			if problem.lasting() {
				s.tell(n.subject(), problem)
			}
		}
	}
}
