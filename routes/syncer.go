package routes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
)

// eventSource is the name under which upstream's controller records Events.
const eventSource = "route_controller"

// syncer makes the calls that a table asks for, and reports on them. When to
// make them is up to Controller and Reconcile.
type syncer struct {
	client  kubernetes.Interface
	cloud   cloudprovider.Routes
	opts    Options
	metrics routeMetrics
	events  events.Recorder
	log     klog.Logger

	// mu guards the rest, and is never held during a call. Release it with unlock.
	mu     sync.Mutex
	table  *table
	outbox []event
	// toldOfTable is the last notice about the table as a whole.
	toldOfTable notice
}

type event struct {
	about *v1.ObjectReference
	notice
}

func newSyncer(client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts Options) (*syncer, error) {
	if client == nil {
		return nil, errors.New("the Kubernetes client is nil; pass one")
	}
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	if cloud, err = cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: opts.Registerer}); err != nil {
		return nil, err
	}
	routes := cloud.Capabilities().Routes
	if routes == nil {
		return nil, fmt.Errorf("provider %q cannot manage routes, so turn the route controller off or use one that can: %w", cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newRouteMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &syncer{client: client, cloud: routes, opts: opts, metrics: m, table: newTable(opts)}, nil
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

// list asks the cloud for its routes. The caller passes the result to absorb.
func (s *syncer) list(ctx context.Context) listing {
	s.mu.Lock()
	l := s.table.beginListing()
	if s.table.listErr != nil {
		// Lookups share the lane, and a listing that keeps failing must not slow them.
		ctx = call.With(ctx, call.Options{Class: call.Retry})
	}
	s.unlock()
	l.routes, l.err = s.cloud.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: s.opts.ClusterName})
	return l
}

// absorb merges a listing, and returns the destinations to decide anew.
func (s *syncer) absorb(l listing) []*destination {
	touched := s.table.absorb(l)
	var about notice
	outcome := outcomeNoop
	for _, d := range touched {
		if v := s.table.decide(d); v.hasWork() {
			outcome = outcomeChanged
		} else if v.state == StateHeld && len(d.routes) > 0 && len(s.table.nodes) == 0 {
			about = notice{reason: reasonHeld, message: noNodes, warning: true}
		}
	}
	if l.err != nil {
		outcome = outcomeError
		about = warning(reasonListFailed, "Could not list routes, so drift is not repaired: %v%s", l.err, remedy(l.err))
	}
	s.metrics.syncs.WithLabelValues(outcome, triggerPeriodic).Inc()
	// Messages may hold request IDs, so only a new reason is news.
	if about.reason != "" && about.reason != s.toldOfTable.reason {
		s.tell(&v1.ObjectReference{Kind: "CloudRouteTable", Name: s.opts.ClusterName}, about)
	}
	s.toldOfTable = about
	return touched
}

// write makes the next write that d needs, if any, and returns its error. Only
// one goroutine at a time may call it for a destination.
func (s *syncer) write(ctx context.Context, d *destination) (attempted bool, err error) {
	s.mu.Lock()
	op, ok := s.table.next(d)
	var hint string
	var pacing call.Options
	if op.create {
		hint = string(op.owner.object.UID)
		if op.owner.uninitialized() {
			pacing.Class = call.Early // Many providers need the provider ID or the addresses.
		}
	}
	if _, retry := d.nextAttempt(); retry {
		pacing.Class = call.Retry
	}
	s.unlock()
	if !ok {
		return false, nil
	}

	// The wait for the limiter can be long, so the decision is made again after it.
	began := false
	pacing.Wanted = func() bool {
		s.mu.Lock()
		defer s.unlock()
		again, ok := s.table.next(d)
		began = ok && again.equal(op)
		d.calling = began
		return began
	}
	var route cloudprovider.Route
	if paced := call.With(ctx, pacing); op.create {
		route, err = s.cloud.CreateRoute(paced, cloudprovider.CreateRouteRequest{
			ClusterName: s.opts.ClusterName, NameHint: hint, Destination: d.prefix, Target: op.target,
		})
	} else {
		err = s.cloud.DeleteRoute(paced, cloudprovider.DeleteRouteRequest{ClusterName: s.opts.ClusterName, Route: op.route})
	}
	if began && (err == nil || ctx.Err() == nil) {
		s.finish(d, op, route, err)
	}
	return true, err
}

func (s *syncer) finish(d *destination, op operation, route cloudprovider.Route, err error) {
	s.mu.Lock()
	defer s.unlock()
	outcome := outcomeChanged
	switch worked := s.table.finish(d, op, route, err); {
	case !worked:
		outcome = outcomeError
	case op.create:
		s.log.Info("Created a route", "destination", d.prefix, "node", klog.KObj(op.owner.object))
	default:
		s.tell(d.subject(), normal(reasonDeleted, "Deleted %s", op.describe(d)))
	}
	s.metrics.syncs.WithLabelValues(outcome, triggerNodeChange).Inc()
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
		d.rehearsed = s.tellNew(d.subject, d.rehearsed, steps)
	}
	f := s.table.confirmedFailure(d)
	if f == nil || f == d.trouble.told {
		return
	}
	// The same error is told again only at the slowest pace of retries, which
	// keeps its Event from expiring.
	told := d.trouble.told
	if told == nil || told.err.Error() != f.err.Error() || backoff(d.trouble.failures, firstRetry, lastRetry) == lastRetry {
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
