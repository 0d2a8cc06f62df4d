package routes

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
)

const (
	apiTimeout   = 30 * time.Second
	nodePageSize = 500
)

// syncer makes the calls that a table asks for, and reports on them. When to
// make them is up to Controller and Reconcile.
type syncer struct {
	client kubernetes.Interface
	cloud  cloudprovider.Routes
	// instances is nil if the provider has no lookups.
	instances    cloudprovider.Instances
	opts         Options
	metrics      routeMetrics
	events       events.Recorder
	log          klog.Logger
	listingNodes *semaphore.Weighted

	// mu guards the rest, and is never held during a call.
	mu    sync.Mutex
	table *table
	// writesBegun and writesEnded tell whether a write overlapped another.
	writesBegun, writesEnded int
	writesWorked             int
	reported                 *reported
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
	can := cloud.Capabilities()
	if can.Routes == nil {
		return nil, fmt.Errorf("provider %q lacks the Routes capability; run without the route controller: %w",
			cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newRouteMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &syncer{
		client: client, cloud: can.Routes, instances: can.Instances, opts: opts, metrics: m,
		listingNodes: semaphore.NewWeighted(1), table: newTable(opts),
	}, nil
}

// listNodes visits every Node that the API server has.
func (s *syncer) listNodes(ctx context.Context, visit func(*v1.Node)) error {
	for opts := (metav1.ListOptions{Limit: nodePageSize}); ; {
		pageCtx, cancel := context.WithTimeout(ctx, apiTimeout)
		page, err := s.client.CoreV1().Nodes().List(pageCtx, opts)
		cancel()
		if err != nil {
			return fmt.Errorf("list Nodes: %w", err)
		}
		for i := range page.Items {
			visit(&page.Items[i])
		}
		if opts.Continue = page.Continue; opts.Continue == "" {
			return nil
		}
	}
}

// list asks the cloud for its routes. The caller passes the result to absorb.
func (s *syncer) list(ctx context.Context) (l listing) {
	s.mu.Lock()
	s.table.listings++
	l.began = s.table.at(time.Now())
	if s.table.listErr != nil {
		// Lookups share the limiter, and a listing that keeps failing must not slow them.
		ctx = call.With(ctx, call.Options{Class: call.Retry})
	}
	s.mu.Unlock()
	l.routes, l.err = s.cloud.ListRoutes(ctx, cloudprovider.ListRoutesRequest{ClusterName: s.opts.ClusterName})
	return l
}

// absorb merges a listing, and returns the destinations to decide anew.
func (s *syncer) absorb(l listing, now time.Time) []*destination {
	touched := s.table.absorb(l, now)
	outcome := outcomeNoop
	for _, d := range touched {
		if s.table.decide(d).hasWork() {
			outcome = outcomeChanged
		}
	}
	if l.err != nil {
		outcome = outcomeError
	}
	s.metrics.syncs.WithLabelValues(outcome, triggerPeriodic).Inc()
	return touched
}

// next is table.next for a caller that does not hold the lock.
func (s *syncer) next(d *destination) (operation, need) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.next(d, time.Now())
}

// advance takes d one step further: it makes the next write, or gets what that is waiting
// for. It returns the destinations to decide anew, or none if there was no step to take.
// The only error is that the Nodes could not be confirmed. A write's stays with d.
//
// Only one goroutine at a time may call it for a destination.
func (s *syncer) advance(ctx context.Context, d *destination) (touched []*destination, err error) {
	op, waitsFor := s.next(d)
	if waitsFor == needsNodes {
		stillNeeded := func() bool {
			op, waitsFor = s.next(d)
			return waitsFor == needsNodes
		}
		if err = s.checkCache(ctx, stillNeeded); stillNeeded() {
			return nil, errors.Join(errNodesInDoubt, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch waitsFor {
	case needsNothing:
		s.write(ctx, d, op)
	case needsLookup:
		s.lookUpOwner(ctx, d, op)
	case needsListing:
		d.belief = d.unsettledAt(s.table.at(time.Now()))
	default:
		return nil, nil
	}
	return append(append(s.table.siblings(d, op), d), d.overlaps...), nil
}

// write makes one call, and releases the lock while that runs.
func (s *syncer) write(ctx context.Context, d *destination, op operation) {
	// ended is the number of writes that had ended when this one began, or -1.
	ended := -1
	var sentAt time.Time
	// The wait for the limiter can be long, so the decision is made again after it.
	ctx = call.With(ctx, pacing(d, op, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if again, waitsFor := s.table.next(d, time.Now()); waitsFor == needsNothing && again.equal(op) {
			d.belief, ended, sentAt = d.callBegun(), s.writesEnded, time.Now()
			s.writesBegun++
		}
		return ended >= 0
	}))
	route, err := s.send(ctx, d, op)
	if ended < 0 || err != nil && ctx.Err() != nil {
		return
	}
	s.writesEnded++

	if !route.Destination.IsValid() {
		route = cloudprovider.Route{Destination: d.prefix, Target: op.target, Handle: noHandle{}}
	}
	result := write{effect: created, route: route, node: op.owner, sentAt: sentAt, overlapped: s.writesBegun > ended+1}
	if !s.table.finish(d, op, result, err, s.table.at(time.Now())) {
		s.metrics.syncs.WithLabelValues(outcomeError, triggerNodeChange).Inc()
		return
	}
	s.writesWorked++
	s.metrics.syncs.WithLabelValues(outcomeChanged, triggerNodeChange).Inc()
	if op.create {
		s.log.Info("Created a route", "destination", d.prefix, "node", klog.KObj(op.owner.object))
	} else {
		s.log.Info("Deleted a route", "route", op.describe(d))
		s.events.Normal(d.subject(), reasonDeleted, "Deleted "+op.describe(d))
	}
}

func pacing(d *destination, op operation, wanted func() bool) call.Options {
	opts := call.Options{Wanted: wanted, RepeatsLost: op.repeat && d.phase == doubted && d.lastWrite().lost}
	if _, isRetry := d.nextAttempt(); isRetry || op.repeat {
		opts.Class = call.Retry
	} else if op.create && (op.working || op.owner.uninitialized()) {
		opts.Class = call.Early // Many providers need the provider ID or the addresses.
	}
	return opts
}

func (s *syncer) send(ctx context.Context, d *destination, op operation) (cloudprovider.Route, error) {
	create := cloudprovider.CreateRouteRequest{
		ClusterName: s.opts.ClusterName, Destination: d.prefix, Target: op.target, KeepExisting: !d.ours,
	}
	if op.create {
		create.NameHint = string(op.owner.object.UID)
	}
	s.mu.Unlock()
	defer s.mu.Lock()
	if op.create {
		return s.cloud.CreateRoute(ctx, create)
	}
	remove := cloudprovider.DeleteRouteRequest{ClusterName: s.opts.ClusterName, Route: op.route}
	return cloudprovider.Route{}, s.cloud.DeleteRoute(ctx, remove)
}
