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
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const apiTimeout = 30 * time.Second

var errCacheBehind = errors.New("the API server has not confirmed the Nodes in the cache")

// syncer makes the calls that a table asks for, and reports on them. When to
// make them is up to Controller and Reconcile.
type syncer struct {
	client kubernetes.Interface
	cloud  cloudprovider.Routes
	// instances is nil if the provider has no lookups.
	instances cloudprovider.Instances
	opts      Options
	metrics   routeMetrics
	events    events.Recorder
	log       klog.Logger

	// listingNodes is held during a list of the Nodes. It guards when the last one began.
	listingNodes  *semaphore.Weighted
	nodesListedAt time.Time

	// mu guards the rest, and is never held during a call.
	mu    sync.Mutex
	table *table
	// writesBegun and writesEnded tell whether a write overlapped another.
	writesBegun, writesEnded int
	// reported has the subjects for which notices stand.
	reported map[subject]reported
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
		listingNodes: semaphore.NewWeighted(1), table: newTable(opts), reported: map[subject]reported{},
	}, nil
}

// next is table.next for a caller that does not hold the lock.
func (s *syncer) next(d *destination) (operation, action) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.next(d, time.Now())
}

// progress is the result of one step.
type progress struct {
	// touched are the destinations to decide anew, and none if there was no step to take.
	touched []*destination
	// created and deleted mean that such a write has worked.
	created, deleted bool
}

// advance takes d one step further: it makes the next write, or gets what that is waiting
// for. The only error is that the Nodes could not be confirmed. A write's stays with d.
//
// Only one goroutine at a time may call it for a destination.
func (s *syncer) advance(ctx context.Context, d *destination) (p progress, err error) {
	op, step := s.next(d)
	if step == readNodes {
		stillNeeded := func() bool {
			op, step = s.next(d)
			return step == readNodes
		}
		if err = s.checkCache(ctx, stillNeeded); stillNeeded() {
			return p, errors.Join(errCacheBehind, err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	switch step {
	case sendWrite:
		worked := s.write(ctx, d, op)
		p.created, p.deleted = worked && op.create, worked && !op.create
	case lookUpMachine:
		s.lookUpOwner(ctx, d, op)
	case readRoutes:
		d.actualState = d.awaitListing(s.table.at(time.Now()))
	default:
		return p, nil
	}
	p.touched = append(append(s.table.siblings(d, op), d), s.table.overlaps[d]...)
	return p, nil
}

// write makes one call, and releases the lock while that runs. It reports whether the
// call is known to have worked.
func (s *syncer) write(ctx context.Context, d *destination, op operation) bool {
	// ended is the number of writes that had ended when this one began, or -1.
	ended := -1
	var sentAt time.Time
	// The wait for the limiter can be long, so the decision is made again after it.
	ctx = call.With(ctx, pacing(d, op, func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		if again, step := s.table.next(d, time.Now()); step == sendWrite && again.equal(op) {
			d.actualState, ended, sentAt = d.callBegun(), s.writesEnded, time.Now()
			s.writesBegun++
		}
		return ended >= 0
	}))
	route, err := s.send(ctx, d, op)
	if ended < 0 || err != nil && ctx.Err() != nil {
		return false
	}
	s.writesEnded++

	if !route.Destination.IsValid() {
		route = cloudprovider.Route{Destination: d.prefix, Target: op.target, Handle: noHandle{}}
	}
	overlapped := s.writesBegun > ended+1
	result := write{effect: created, route: route, node: op.owner, sentAt: sentAt, overlapped: overlapped}
	if !s.table.finish(d, op, result, err, s.table.at(time.Now())) {
		s.metrics.syncs.WithLabelValues(outcomeError, triggerNodeChange).Inc()
		return false
	}
	s.metrics.syncs.WithLabelValues(outcomeChanged, triggerNodeChange).Inc()
	if op.create {
		s.log.Info("Created a route", "destination", d.prefix, "node", klog.KObj(op.owner.object))
	} else {
		s.log.Info("Deleted a route", "route", op.describe(d))
		s.events.Normal(d.reference(), reasonDeleted, "Deleted "+op.describe(d))
	}
	return true
}

func pacing(d *destination, op operation, wanted func() bool) call.Options {
	opts := call.Options{Wanted: wanted, RepeatsLost: op.repeat && d.phase == awaitingRepeat && d.lastWrite().lost}
	if d.retries().failures > 0 || op.repeat {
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

// patchCondition writes NetworkUnavailable, provided that the Node is still the
// version that was judged: another component may have set a reason of its own.
func (s *syncer) patchCondition(ctx context.Context, object *v1.Node, status v1.ConditionStatus) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	now := metav1.Now()
	condition := v1.NodeCondition{
		Type: v1.NodeNetworkUnavailable, Status: status, Reason: reasonRouted, Message: messageRouted,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if status == v1.ConditionTrue {
		condition.Reason, condition.Message = reasonUnrouted, messageUnrouted
	}
	if _, err := nodes.PatchConditions(ctx, s.client, object, nodes.SameVersion, condition); err != nil {
		return fmt.Errorf("set NetworkUnavailable to %s on node %s: %w", status, object.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Set NetworkUnavailable", "node", klog.KObj(object), "status", status)
	return nil
}
