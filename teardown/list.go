package teardown

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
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
}

// fresh says whether the last listing shows everything that the run has done.
func (l *listings) fresh(changes int) bool { return l.err == nil && l.changes == changes }

func (t *Teardown) list(ctx context.Context) (cloudprovider.Inventory, error) {
	inventory, err := t.cloud.ListResources(ctx, cloudprovider.ListResourcesRequest{
		ClusterName: t.opts.ClusterName, ClusterCIDRs: t.opts.ClusterCIDRs, Claimed: t.opts.Claimed,
	})
	if err != nil {
		return cloudprovider.Inventory{}, fmt.Errorf("list the resources of cluster %q: %w", t.opts.ClusterName, err)
	}
	return inventory, nil
}

func (t *Teardown) firstListing(ctx context.Context, retrying func(error)) (cloudprovider.Inventory, error) {
	giveUp := time.Now().Add(t.opts.StallTimeout)
	for tries := 1; ; tries++ {
		inventory, err := t.list(ctx)
		spent := tries >= firstListingTries && !hasKind(err, cloudprovider.ErrThrottled) || time.Now().After(giveUp)
		switch {
		case cutShort(ctx, err):
			return inventory, interrupted(ctx)
		case err == nil || final(err) || spent:
			return inventory, err
		}
		retrying(err)
		if !timing.Sleep(ctx, backoff(tries)) {
			return inventory, fmt.Errorf("%w: %w", interrupted(ctx), err)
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
	idle := len(r.busy) == 0
	if idle {
		pause = min(pause, backoff(l.whileIdle))
	}
	if due := l.ended.Add(pause); time.Now().Before(due) {
		return earliest(wake, due)
	}
	if idle {
		l.whileIdle++
	}
	l.started++
	l.inFlight = true
	changes := r.changes
	r.spawn(func() func() {
		inventory, err := r.list(ctx)
		return func() {
			l.inFlight, l.ended = false, time.Now()
			if ctx.Err() == nil {
				r.listingEnded(inventory, changes, err)
			}
		}
	})
	return wake
}

func (r *run) listingEnded(inventory cloudprovider.Inventory, changes int, err error) {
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
	r.adopt(g)
}
