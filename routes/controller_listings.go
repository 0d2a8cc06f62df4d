package routes

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// firstListingWait is how long new Nodes wait for a first listing that hangs.
	firstListingWait = 10 * time.Second
	lastListingRetry = 30 * time.Second

	// However many destinations ask for listings, those begin listingGap apart,
	// and after a burst one every listingInterval.
	listingGap      = time.Second
	listingBurst    = 5
	listingInterval = 3 * time.Second
)

// listUntilDone lists every drift period, and sooner when a destination asks.
func (c *Controller) listUntilDone(ctx context.Context) {
	listed := make(chan struct{})
	var watchdog sync.WaitGroup
	watchdog.Go(func() { c.activateUnless(listed) })
	l := c.listOnce(ctx)
	close(listed)
	watchdog.Wait()

	budget := rate.NewLimiter(rate.Every(listingInterval), listingBurst)
	period := c.sync.opts.DriftPeriod
	for failures := 0; ; l = c.listOnce(ctx) {
		earliest, latest := l.began.Add(listingGap), l.began.Add(period)
		if failures++; l.err == nil {
			failures = 0
		} else {
			wait := max(timing.Backoff(failures, firstRetry, min(period, lastListingRetry)), min(cloudprovider.RetryAfter(l.err), call.MaxPause))
			latest = time.Now().Add(wait)
			earliest = latest
		}
		if short := 1 - budget.Tokens(); short > 0 {
			earliest = timing.Later(earliest, time.Now().Add(time.Duration(short*float64(listingInterval))))
		}
		if !c.awaitListing(ctx, earliest, latest) {
			return
		}
		if time.Now().Before(latest) {
			budget.Reserve()
		}
	}
}

func (c *Controller) activateUnless(listed <-chan struct{}) {
	select {
	case <-listed:
	case <-timing.After(firstListingWait):
		c.sync.mu.Lock()
		defer c.sync.unlock()
		c.activate()
	}
}

// listOnce returns the listing without its routes, which need not stay in memory.
func (c *Controller) listOnce(ctx context.Context) listing {
	l := c.sync.list(ctx)
	if ctx.Err() == nil {
		c.sync.mu.Lock()
		defer c.sync.unlock()
		c.listAt = time.Time{} // Destinations that still want one ask again.
		c.review(change{destinations: c.sync.absorb(l)})
		c.activate()
	}
	l.routes = nil
	return l
}

// awaitListing waits until latest, or until a listing is wanted and earliest
// has passed. It returns false if ctx ends first.
func (c *Controller) awaitListing(ctx context.Context, earliest, latest time.Time) bool {
	for {
		c.sync.mu.Lock()
		wanted := c.listAt
		c.sync.unlock()
		due := latest
		if at := timing.Later(wanted, earliest); !wanted.IsZero() && at.Before(latest) {
			due = at
		}
		select {
		case <-ctx.Done():
			return false
		case <-timing.After(time.Until(due)):
			return ctx.Err() == nil
		case <-c.wake:
		}
	}
}

// wantListing asks for a listing at a time, unless that is zero.
func (c *Controller) wantListing(at time.Time) {
	if at.IsZero() || (!c.listAt.IsZero() && !at.Before(c.listAt)) {
		return
	}
	c.listAt = at
	select {
	case c.wake <- struct{}{}:
	default:
	}
}
