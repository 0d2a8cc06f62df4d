package routes

import (
	"errors"
	"net/netip"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	firstRetry = time.Second
	maxRetry   = 5 * time.Minute
	// maxRetryDelay is how long a retry may wait beyond its time, to share a listing.
	maxRetryDelay = 10 * time.Second
	// maxConflictRetry is short because a network that is locked will soon be free.
	maxConflictRetry = 10 * time.Second

	// Throttling is a failure once it has refused one destination this often, over
	// longer than a quota takes to refill.
	lastingThrottles  = 5
	lastingThrottling = time.Minute
)

// destination is all that is known about one range. It is the unit of work:
// writes to it happen in order, and no other destination waits for them.
type destination struct {
	prefix netip.Prefix
	// ours means wholly inside a cluster CIDR.
	ours bool
	// claimants have the range as a Pod CIDR. More than one is bad input.
	claimants []*node
	// former are the claims that have ended, and whose routes may remain.
	former []formerClaim
	// overlaps are the claimed destinations that contain this one or lie in it,
	// in address order.
	overlaps []*destination

	belief
	// incoming is this destination's part of the listing being absorbed.
	incoming []cloudprovider.Route
	// retry is nil unless a write has failed since the destination was last right.
	retry *retry
	// trial is nil unless a create has met a route that was in its way.
	trial    *trial
	reported *reported
}

type formerClaim struct {
	*node
	// asOf is a time after which no route was made for the Node.
	asOf time.Time
	// witnessed means that the watch showed the claim end. A Node that is only missing
	// from a new list may have been lost with etcd.
	witnessed bool
}

// retry is a run of failed writes.
type retry struct {
	failures int
	// The last attempt ended at failedAt, and the next may begin at notBefore.
	failedAt, notBefore time.Time
	// last is the last failure, or nil if a listing has explained it.
	last *failure
	// throttles counts the throttled writes, the first of which was at throttledSince.
	throttles      int
	throttledSince time.Time
}

type failure struct {
	op  operation
	err error
}

// after returns the run with one more failure.
func (r *retry) after(op operation, err error, now time.Time) *retry {
	var next retry
	if r != nil {
		next = *r
	}
	next.failedAt = now
	if errors.Is(err, cloudprovider.ErrThrottled) {
		// When to try again is the limiter's business, but a Node must not go without
		// its route unnoticed.
		if next.throttles++; next.throttles == 1 {
			next.throttledSince = now
		}
		lasts := next.throttles >= lastingThrottles && now.Sub(next.throttledSince) > lastingThrottling
		if next.last == nil && (lasts || cloudprovider.RetryAfter(err) >= call.LongPause) {
			next.last = &failure{op, err}
		}
		return &next
	}
	longest := maxRetry
	if errors.Is(err, cloudprovider.ErrConflict) {
		longest = maxConflictRetry
	}
	next.failures++
	next.notBefore, next.last = now.Add(timing.Backoff(next.failures, firstRetry, longest)), &failure{op, err}
	return &next
}

// fail records a failed write, and puts off the next.
func (d *destination) fail(op operation, err error, now time.Time) {
	d.retry = d.retry.after(op, err, now)
	if d.phase == unsettled && d.retry.failures > 1 {
		// No hurry: whichever listing comes around the time of the retry will do, so
		// that hopeless destinations share their listings.
		d.listAt = d.retry.notBefore.Add(min(d.retry.notBefore.Sub(now)/4, maxRetryDelay))
	}
}

// resetBackoff makes the next write a first attempt.
func (d *destination) resetBackoff(now time.Time) {
	if d.retry == nil {
		return
	}
	d.retry.failures, d.retry.notBefore = 0, time.Time{}
	if d.phase == unsettled {
		d.listAt = now
	}
}

// nextAttempt returns the earliest time of the next write, and whether it is a retry.
func (d *destination) nextAttempt() (at time.Time, isRetry bool) {
	if d.retry == nil {
		return time.Time{}, false
	}
	return d.retry.notBefore, d.retry.failures > 0
}

// lastFailure returns the failure that no listing has explained, or nil.
func (d *destination) lastFailure() *failure {
	if d.retry == nil {
		return nil
	}
	return d.retry.last
}

func (d *destination) isClaimed() bool { return len(d.claimants) > 0 }

// isIdle reports whether forgetting the destination would lose nothing.
func (d *destination) isIdle() bool {
	return len(d.claimants)+len(d.former)+len(d.routes)+len(d.writes) == 0 && d.phase == settled
}

// leadsTo reports whether a live route leads to n.
func (d *destination) leadsTo(n *node) bool {
	return slices.ContainsFunc(d.routes, func(r cloudprovider.Route) bool { return !r.Blackhole && n.isTargetOf(r) })
}

// formerTarget returns the latest former claim of a Node that r leads to, or the zero value.
func (d *destination) formerTarget(r cloudprovider.Route) formerClaim {
	for _, f := range slices.Backward(d.former) {
		if f.isTargetOf(r) {
			return f
		}
	}
	return formerClaim{}
}

// without returns s less item.
func without[T comparable](s []T, item T) []T {
	return dropFunc(s, func(other T) bool { return other == item })
}

// dropFunc is slices.DeleteFunc, but returns nil in place of an empty slice, which
// would keep its array alive.
func dropFunc[T any](s []T, drop func(T) bool) []T {
	if s = slices.DeleteFunc(s, drop); len(s) == 0 {
		return nil
	}
	return s
}
