package routes

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// maxRounds bounds Reconcile's listings of routes, and its attempts to write
	// a condition.
	maxRounds = 3
	// maxThrottles is how often it lets one destination be throttled in a round.
	maxThrottles = 10
	nodePageSize = 500
)

// Reconcile brings routes and conditions in line once, under the same rules as
// a [Controller], and needs no informer. It returns what it found before it
// changed anything, as [Plan] would.
//
// A failure on one destination stops no other, and the error joins them all.
// Bad Pod CIDRs are not errors: see [NodeReport.Problems]. Events that go
// through the client are sent in the background, and those still unsent on
// return are lost; pass a Recorder that outlives the call to keep them all.
func Reconcile(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts Options) (Report, error) {
	s, err := newSyncer(client, cloud, opts)
	if err != nil {
		return Report{}, err
	}
	stop := s.startReporting(ctx)
	defer stop()

	var found Report
	for round := range maxRounds {
		// Routes are read first, so that each route's Node is in the later list.
		l := s.list(ctx)
		if err := s.readNodes(ctx); err != nil {
			return found, err
		}
		s.absorb(l)
		if round == 0 {
			found = s.table.report()
		}
		if s.opts.DryRun || !s.writeAllRoutes(ctx) || l.err != nil {
			break
		}
	}
	conditionErr := s.writeAllConditions(ctx)
	return found, errors.Join(s.conclude(), conditionErr, context.Cause(ctx))
}

func (s *syncer) readNodes(ctx context.Context) error {
	var all []*v1.Node
	for opts := (metav1.ListOptions{Limit: nodePageSize}); ; {
		page, err := s.client.CoreV1().Nodes().List(ctx, opts)
		if err != nil {
			return fmt.Errorf("list Nodes: %w", err)
		}
		for i := range page.Items {
			all = append(all, &page.Items[i])
		}
		if opts.Continue = page.Continue; opts.Continue == "" {
			s.table.setAllNodes(all)
			return nil
		}
	}
}

// writeAllRoutes reports whether a destination now waits for a listing.
func (s *syncer) writeAllRoutes(ctx context.Context) bool {
	all := s.table.sortedDestinations()
	var group errgroup.Group
	group.SetLimit(s.opts.MaxInFlight)
	for _, d := range all {
		group.Go(func() error {
			s.writeUntilStuck(ctx, d)
			return nil
		})
	}
	_ = group.Wait() // Each destination keeps its own outcome.
	return slices.ContainsFunc(all, func(d *destination) bool { return d.unsettled })
}

// writeUntilStuck makes d's writes, up to the first that fails.
func (s *syncer) writeUntilStuck(ctx context.Context, d *destination) {
	lastFailure := func() *failure {
		s.mu.Lock()
		defer s.unlock()
		if d.trouble == nil {
			return nil
		}
		return d.trouble.failed
	}
	before := lastFailure()
	for throttles := 0; throttles < maxThrottles && ctx.Err() == nil && lastFailure() == before; {
		attempted, err := s.write(ctx, d)
		if !attempted {
			return
		}
		if errors.Is(err, cloudprovider.ErrThrottled) {
			throttles++
		}
	}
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
			if status := statusToWrite(n.object, s.table.reach(n)); status != "" && ctx.Err() == nil {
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
		if err := s.readNodes(ctx); err != nil {
			return err
		}
	}
}

// conclude emits the Events, and returns all that is left undone.
func (s *syncer) conclude() error {
	s.mu.Lock()
	defer s.unlock()
	var errs []error
	if err := s.table.listErr; err != nil {
		errs = append(errs, fmt.Errorf("list routes: %w%s", err, remedy(err)))
	}
	for _, d := range s.table.sortedDestinations() {
		s.tellOfDestination(d)
		switch undone := d.unsettled || s.table.decide(d).hasWork(); {
		case !undone || s.opts.DryRun:
		case d.trouble != nil && d.trouble.failed != nil:
			f := d.trouble.failed
			errs = append(errs, fmt.Errorf("%s: %w%s", f.op.describe(d), f.err, remedy(f.err)))
		default:
			errs = append(errs, fmt.Errorf("route %v is not yet right, because the cloud throttles, its listing lags or a Node has just changed; reconcile again", d.prefix))
		}
	}
	for _, n := range s.table.sortedNodes() {
		s.tellOfNode(n, statusToWrite(n.object, s.table.reach(n)))
	}
	return errors.Join(errs...)
}
