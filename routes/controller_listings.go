package routes

import (
	"context"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// However many destinations ask for listings, those begin listingGap apart,
	// and after a burst one every listingInterval.
	listingGap      = time.Second
	listingBurst    = 5
	listingInterval = 3 * time.Second
)

// schedule says when routes are listed.
type schedule struct {
	period time.Duration
	// The next listing begins at due. One that is asked for may begin from notBefore, and
	// is paid from the budget.
	notBefore, due time.Time
	budget         *rate.Limiter
	failures       int
	// size is how many routes the last listing that worked had.
	size int

	// Until a listing begins at checkUntil or later, they come repeatAfter apart, so that
	// the loss of a new route soon shows.
	checkUntil time.Time
}

// check takes a create that may have been lost, and returns when to check on it.
func (s *schedule) check(now time.Time) (listAt time.Time) {
	s.checkUntil = now.Add(repeatAfter)
	return s.checkUntil
}

// listed takes a listing that has ended, and returns when to check on new routes again, or zero.
func (s *schedule) listed(l listing, now time.Time) (listAt time.Time) {
	if l.began.Before(s.due) {
		s.budget.ReserveN(l.began.Time, 1)
	}
	if l.err == nil {
		s.failures, s.size = 0, len(l.routes)
		s.notBefore, s.due = l.began.Add(listingGap), l.began.Add(s.period)
	} else {
		s.failures++
		backoff := timing.Backoff(s.failures, firstRetry, min(s.period, maxReadRetry))
		s.due = now.Add(max(backoff, min(cloudprovider.RetryAfter(l.err), call.MaxPause)))
		s.notBefore = s.due
	}
	if short := 1 - s.budget.TokensAt(now); short > 0 {
		s.notBefore = timing.Later(s.notBefore, now.Add(time.Duration(short*float64(listingInterval))))
	}
	if l.began.Before(s.checkUntil) {
		return l.began.Add(repeatAfter)
	}
	return time.Time{}
}

// list lists the routes, and plans the next listing.
func (c *Controller) list(ctx context.Context) {
	l := c.sync.list(ctx)
	if ctx.Err() != nil {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	now := time.Now()
	if l.err == nil && (c.schedule.failures > 0 || len(l.routes) < c.schedule.size) {
		c.retrySoon(now) // An outage is over, or the quota has room.
	}
	checkAt := c.schedule.listed(l, now)
	c.tasks.Reschedule(listRoutes, c.schedule.due, loop.Normal) // Destinations that want one sooner ask again.
	c.wantListing(checkAt)

	c.review(change{destinations: c.sync.absorb(l, now)}, now)
	c.activate()
	c.sync.reportTable()
	if c.sync.table.hold.active {
		c.tasks.Add(lookUpHeldRoutes)
		c.wantListing(now.Add(recheckHeldAfter))
	}
}

// wantListing asks for a listing at a time, unless that is zero.
func (c *Controller) wantListing(at time.Time) {
	if !at.IsZero() {
		c.tasks.AddAt(listRoutes, timing.Later(at, c.schedule.notBefore), loop.Normal)
	}
}
