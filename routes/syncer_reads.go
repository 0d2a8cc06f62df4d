package routes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	nodePageSize = 500
	// minNodeListGap spaces the lists of all Nodes.
	minNodeListGap = time.Second
	lookupTimeout  = 30 * time.Second
	maxSampleNodes = 3
)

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
	if l.err != nil {
		outcome = outcomeError
	} else if slices.ContainsFunc(touched, func(d *destination) bool { return s.table.decide(d).hasWork() }) {
		outcome = outcomeChanged
	}
	s.metrics.syncs.WithLabelValues(outcome, triggerPeriodic).Inc()
	return touched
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

// checkCache compares the table's Nodes with the API server's. All who wait share one
// list. The controller's role may not get a single Node, and no selector finds one by
// its Pod CIDR.
func (s *syncer) checkCache(ctx context.Context, stillNeeded func() bool) error {
	asked := time.Now()
	if err := s.listingNodes.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.listingNodes.Release(1)
	if !stillNeeded() || !s.nodesListedAt.Before(asked) {
		return nil
	}
	if !timing.Sleep(ctx, time.Until(s.nodesListedAt.Add(minNodeListGap))) {
		return ctx.Err()
	}

	t, began := s.table, time.Now()
	s.nodesListedAt = began
	present, behind := map[*node]bool{}, map[netip.Prefix]bool{}
	err := s.listNodes(ctx, func(object *v1.Node) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if n := t.nodes[object.Name]; n != nil && !isNamesake(n.object, object) {
			present[n] = true
		}
		for _, prefix := range t.cidrsBehind(object) {
			behind[prefix] = true
		}
	})
	if err != nil {
		return err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	t.cache = nodeCache{reads: t.cache.after(began, time.Now()), behind: behind, deleted: map[*node]bool{}}
	for _, n := range t.nodes {
		if !present[n] && n.seenAt.Before(began) {
			t.cache.deleted[n] = true
		}
	}
	return nil
}

// lookUpOwner ends the check of a replacement. It releases the lock during the call.
func (s *syncer) lookUpOwner(ctx context.Context, d *destination, op operation) {
	status := cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
	if object := op.owner.object; s.instances != nil {
		s.mu.Unlock()
		status = s.lookUp(ctx, object)[0]
		s.mu.Lock()
	}
	if exists(status) || d.owner() != op.owner {
		d.replacement = &replacement{op.owner, possible, time.Now()}
		return
	}
	err := errors.New("the cloud does not find the Node's machine")
	if status.Err != nil {
		err = fmt.Errorf("look up the Node's machine: %w", status.Err)
	}
	d.replacement = &replacement{op.owner, machineNotFound, time.Now()}
	s.table.fail(d, op, err, time.Now())
}

// findGoneMachines asks the cloud about the machines behind held routes, since not every
// provider lists a route to a machine that is gone as a blackhole. It reports whether
// any is gone, and asks at most once in recheckHeldAfter.
func (s *syncer) findGoneMachines(ctx context.Context) bool {
	s.mu.Lock()
	t, began := s.table, time.Now()
	if s.instances == nil || !t.hold.active || began.Sub(t.gone.asOf) < recheckHeldAfter {
		s.mu.Unlock()
		return false
	}
	held := t.heldRoutesToLookUp()
	sample := t.sampleNodes(held)
	s.mu.Unlock()

	// A mere not-found counts only if the same kind of question finds a Node's machine.
	// Like a Node's, a route's deletion takes two answers.
	held = s.filterGone(ctx, held, true)
	findsNodes := len(held) > 0 && slices.ContainsFunc(s.lookUp(ctx, sample...), exists)
	held = s.filterGone(ctx, held, findsNodes)

	targets := map[netip.Prefix][]cloudprovider.RouteTarget{}
	for _, r := range held {
		targets[r.Destination.Masked()] = append(targets[r.Destination.Masked()], r.Target)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	t.gone = goneMachines{targets, began}
	return len(held) > 0
}

// sampleNodes returns a few live Nodes, described with no more than the routes' targets are.
func (t *table) sampleNodes(routes []cloudprovider.Route) (found []*v1.Node) {
	byName := slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return r.Target.ProviderID == "" })
	for _, n := range t.sortedNodes() {
		if target := n.target(); !n.excluded && !n.isUnknown() && len(found) < maxSampleNodes {
			if byName {
				target.ProviderID = ""
			}
			found = append(found, nodeFor(target))
		}
	}
	return found
}

func nodeFor(target cloudprovider.RouteTarget) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: target.NodeName},
		Spec:       v1.NodeSpec{ProviderID: target.ProviderID},
	}
}

// filterGone returns those of the routes whose machines the cloud calls gone.
func (s *syncer) filterGone(
	ctx context.Context, routes []cloudprovider.Route, notFoundCounts bool,
) (gone []cloudprovider.Route) {
	targets := make([]*v1.Node, len(routes))
	for i, r := range routes {
		targets[i] = nodeFor(r.Target)
	}
	// These must not slow the lookups that a failover waits for.
	for i, status := range s.lookUp(call.With(ctx, call.Options{Class: call.Retry}), targets...) {
		if status.State == cloudprovider.InstanceGone && (notFoundCounts || status.Terminated && !status.MayBeForeign) {
			gone = append(gone, routes[i])
		}
	}
	return gone
}

func exists(status cloudprovider.InstanceStatus) bool {
	return status.State == cloudprovider.InstancePresent || status.State == cloudprovider.InstanceStopped
}

// lookUp returns a status for each Node.
func (s *syncer) lookUp(ctx context.Context, nodes ...*v1.Node) []cloudprovider.InstanceStatus {
	if len(nodes) == 0 {
		return nil
	}
	opts := call.From(ctx)
	opts.Timeout = lookupTimeout
	ctx = call.With(ctx, opts)
	statuses, err := s.instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
	if err != nil {
		return slices.Repeat([]cloudprovider.InstanceStatus{{Err: err}}, len(nodes))
	}
	return statuses
}
