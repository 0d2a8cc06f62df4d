package teardown

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// relistEvery is how often a busy run looks for newcomers and changed marks.
	relistEvery = 30 * time.Second
	// firstListingTries is low because the first listing is where wrong
	// credentials and endpoints show, as errors of no kind.
	firstListingTries = 3
	// maxWaves is how many listings may bring newcomers whose deletion counts as
	// progress. Beyond that something is making them, and the run must still end.
	maxWaves = 10
)

// listings is the state of a run's listings after the first.
type listings struct {
	started  int
	inFlight bool
	ended    time.Time
	// err is the last one's error, and refused means that there will be no next.
	err     error
	refused bool
	// changes is what run.changes was when the last successful one began.
	changes int
	// whileIdle counts those that began with nothing else to do, since the last progress.
	whileIdle int
	waves     int
	// shared holds the evidence of each shared mark seen so far.
	shared map[cloudprovider.ResourceRef]string
	// known holds what was seen to be owned and unprotected.
	known map[cloudprovider.ResourceRef]bool
}

// fresh says whether the last listing shows everything that the run has done.
func (l *listings) fresh(changes int) bool { return l.err == nil && l.changes == changes }

func (t *Teardown) list(ctx context.Context, known []cloudprovider.ResourceRef) (cloudprovider.Inventory, error) {
	inventory, err := t.cloud.ListResources(ctx, cloudprovider.ListResourcesRequest{
		ClusterName: t.opts.ClusterName, ClusterCIDRs: t.opts.ClusterCIDRs, Claimed: t.opts.Claimed, Known: known,
	})
	if err != nil {
		return cloudprovider.Inventory{}, fmt.Errorf("list the resources of cluster %q: %w", t.opts.ClusterName, err)
	}
	return inventory, nil
}

func (t *Teardown) firstListing(ctx context.Context, retrying func(error)) (cloudprovider.Inventory, error) {
	stalled := fmt.Errorf("%w for %v", ErrStalled, t.opts.StallTimeout)
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(t.opts.StallTimeout, func() { cancel(stalled) })
	defer silence.Stop()
	// Only the first try can make progress. Later ones repeat its requests.
	try := call.WithProgress(ctx, func() { silence.Reset(t.opts.StallTimeout) })
	last := fmt.Errorf("list the resources of cluster %q: the cloud has not answered; check its endpoint and any proxy",
		t.opts.ClusterName)
	for tries := 1; ; tries, try = tries+1, ctx {
		inventory, err := t.list(try, nil)
		if !cutShort(ctx, err) {
			if err == nil || final(err) || tries >= firstListingTries && !hasKind(err, cloudprovider.ErrThrottled) {
				return inventory, err
			}
			last = err
			retrying(err)
		} else if !errors.Is(context.Cause(ctx), stalled) {
			return inventory, interrupted(ctx)
		}
		if ctx.Err() != nil || !timing.Sleep(ctx, backoff(tries)) {
			return inventory, fmt.Errorf("%w: %w", interrupted(ctx), last)
		}
	}
}

// startListing starts a listing if one is due. It returns when the next one is,
// or wake if that is sooner.
func (r *run) startListing(ctx context.Context, wake time.Time) time.Time {
	l := &r.listings
	if l.inFlight || l.refused {
		return wake
	}
	// A short StallTimeout must still leave time to find out what is in the way.
	pause := min(relistEvery, r.opts.StallTimeout/4)
	idle := len(r.busy) == 0 || r.awaitsListing()
	if idle {
		pause = min(pause, backoff(l.whileIdle))
	}
	due := l.ended.Add(pause)
	if !idle && l.err == nil {
		due = earliest(due, r.freshness.renewAt())
	}
	if time.Now().Before(due) {
		return earliest(wake, due)
	}
	if idle {
		l.whileIdle++
	}
	l.started++
	l.inFlight = true
	began, changes, known := time.Now(), r.changes, slices.Collect(maps.Keys(l.known))
	r.spawn(func() func() {
		inventory, err := r.list(ctx, known)
		return func() {
			l.inFlight, l.ended = false, time.Now()
			if ctx.Err() == nil {
				r.listingEnded(inventory, began, changes, err)
			}
		}
	})
	return wake
}

func (r *run) listingEnded(inventory cloudprovider.Inventory, began time.Time, changes int, err error) {
	l := &r.listings
	if l.err, l.refused = err, final(err); err != nil {
		r.tell(Event{Type: failureEvent(err), Err: err})
		return
	}
	// Listings lag, so one that lacks a shared mark may be the older of the two.
	inventory.Resources = slices.Clone(inventory.Resources)
	for i := range inventory.Resources {
		resource := &inventory.Resources[i]
		if evidence, shared := l.shared[resource.ResourceRef]; shared {
			resource.Ownership, resource.Evidence = cloudprovider.OwnershipShared, evidence
		}
	}
	g, err := newGraph(inventory, r.opts.Policy)
	if err != nil {
		r.fatal = err
		return
	}
	l.changes = changes
	r.freshness.listed(began)
	r.adopt(g)
}
