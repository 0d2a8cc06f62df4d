package routes

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
)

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
		return nil, fmt.Errorf("provider %q lacks the Routes capability; run without the route controller: %w", cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newRouteMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &syncer{client: client, cloud: routes, opts: opts, metrics: m, table: newTable(opts)}, nil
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
	s.tellOfTable(about)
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
