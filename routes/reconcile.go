package routes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// maxRounds bounds Reconcile's listings of routes, and its attempts to write
	// a condition. A round in which a write works does not count, up to maxFruitfulRounds.
	maxRounds         = 3
	maxFruitfulRounds = 20
	// maxSteps bounds one destination's steps in a round, where the cloud is busy.
	maxSteps = 12
)

// Reconcile brings routes and conditions in line once, under the same rules as
// a [Controller], and needs no informer. It returns what it found before it
// changed anything, as [Plan] would.
//
// A failure on one destination stops no other, and the error joins them all.
// Bad Pod CIDRs are not errors: see [NodeReport.Problems]. Events that go
// through the client are sent in the background, and those still unsent on
// return are lost; pass a Recorder that outlives the call to keep them all.
func Reconcile(
	ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts Options,
) (Report, error) {
	s, err := newSyncer(client, cloud, opts)
	if err != nil {
		return Report{}, err
	}
	defer s.startReporting(ctx)()

	var found Report
	for round, fruitless := 0, 0; fruitless < maxRounds && round < maxFruitfulRounds; round++ {
		// Routes are read first, so that each route's Node is in the later list.
		l := s.list(ctx)
		listedAt := time.Now()
		if err := s.loadNodes(ctx); err != nil {
			return found, err
		}
		touched := s.absorb(l, listedAt)
		if s.findGoneMachines(ctx) {
			s.table.updateHold(touched, 0, time.Now())
		}
		if round == 0 {
			found = s.table.report()
		}
		var anyWorked atomic.Bool
		if s.opts.DryRun || !s.writeAllRoutes(ctx, &anyWorked) || l.err != nil {
			break
		}
		if !anyWorked.Load() {
			fruitless++
		}
	}
	conditionErr := s.writeAllConditions(ctx)
	return found, errors.Join(s.conclude(), conditionErr, context.Cause(ctx))
}

func (s *syncer) loadNodes(ctx context.Context) error {
	var all []*v1.Node
	t, began := s.table, time.Now()
	if err := s.listNodes(ctx, func(object *v1.Node) { all = append(all, object) }); err != nil {
		return err
	}
	t.setAllNodes(all, t.at(began))
	t.cache = nodeCache{reads: t.cache.after(began, time.Now())}
	return nil
}

// writeAllRoutes reports whether another round may achieve more.
func (s *syncer) writeAllRoutes(ctx context.Context, anyWorked *atomic.Bool) bool {
	all := s.table.sortedDestinations()
	var group errgroup.Group
	group.SetLimit(s.opts.MaxInFlight)
	for _, d := range all {
		group.Go(func() error { return s.advanceUntilStuck(ctx, d, anyWorked) })
	}
	nodesChanged := group.Wait() != nil
	return nodesChanged || slices.ContainsFunc(all, func(d *destination) bool {
		return d.phase == awaitingListing || s.table.hold.active && !d.listAt().IsZero()
	})
}

// advanceUntilStuck makes d's writes, up to the first that fails for another reason than
// that the cloud is busy.
func (s *syncer) advanceUntilStuck(ctx context.Context, d *destination, anyWorked *atomic.Bool) error {
	lastFailure := func() *failure {
		s.mu.Lock()
		defer s.mu.Unlock()
		return d.retries().last
	}
	before := lastFailure()
	for range maxSteps {
		p, err := s.advance(ctx, d)
		if p.touched == nil || ctx.Err() != nil {
			return err
		}
		if p.created || p.deleted {
			anyWorked.Store(true)
		}
		if f := lastFailure(); f != before && !errors.Is(f.err, cloudprovider.ErrConflict) {
			break
		}
	}
	return nil
}

func (s *syncer) writeAllConditions(ctx context.Context) error {
	if s.opts.DryRun {
		return nil
	}
	for round := 1; ; round++ {
		all := s.table.sortedNodes()
		errs := make([]error, len(all))
		var group errgroup.Group
		group.SetLimit(conditionWorkers)
		for i, n := range all {
			if status := n.statusToWrite(s.table.reach(n)); status != "" && ctx.Err() == nil {
				group.Go(func() error {
					errs[i] = s.patchCondition(ctx, n.object, status)
					return nil
				})
			}
		}
		_ = group.Wait() // Each Node's outcome is in errs.
		if round == maxRounds || !slices.ContainsFunc(errs, nodes.IsStale) {
			return errors.Join(errs...)
		}
		if err := s.loadNodes(ctx); err != nil {
			return err
		}
	}
}

// conclude emits the Events, and returns all that is left undone.
func (s *syncer) conclude() error {
	s.reportTable()
	var errs []error
	if err := s.table.listErr; err != nil {
		errs = append(errs, fmt.Errorf("list routes: %w%s", err, remedy(err)))
	}
	for _, d := range s.table.sortedDestinations() {
		s.reportDestination(d)
		switch f := d.retries().last; {
		case s.opts.DryRun || d.phase == current && !s.table.decide(d).hasWork():
		case f != nil:
			errs = append(errs, fmt.Errorf("%s: %w%s", f.op.describe(d), f.err, remedy(f.err)))
		default:
			errs = append(errs, fmt.Errorf("route %v is not yet right, because the cloud throttles, "+
				"its listing lags or a Node has just changed; reconcile again", d.prefix))
		}
	}
	for _, n := range s.table.sortedNodes() {
		s.reportNode(n, s.table.reach(n))
	}
	return errors.Join(errs...)
}
