package routes

import (
	"errors"
	"time"

	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// The pause after a failed write doubles from firstRetry to maxRetry, so that a hopeless
	// one costs little. A sign that the cause is gone ends it: see [Controller.retrySoon].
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
func (r retry) after(f *failure, now time.Time) retry {
	r.failedAt = now
	if errors.Is(f.err, cloudprovider.ErrThrottled) {
		// When to try again is the limiter's business, but a Node must not go without
		// its route unnoticed.
		if r.throttles++; r.throttles == 1 {
			r.throttledSince = now
		}
		lasts := r.throttles >= lastingThrottles && now.Sub(r.throttledSince) > lastingThrottling
		if r.last == nil && (lasts || cloudprovider.RetryAfter(f.err) >= call.LongPause) {
			r.last = f
		}
		return r
	}
	maxPause := maxRetry
	if errors.Is(f.err, cloudprovider.ErrConflict) {
		maxPause = maxConflictRetry
	}
	r.failures++
	r.notBefore, r.last = now.Add(timing.Backoff(r.failures, firstRetry, maxPause)), f
	return r
}

// retries returns d's run of failed writes, or the zero value.
func (d *destination) retries() retry { return ptr.Deref(d.retry, retry{}) }

// fail records a failed write, and puts off the next.
func (t *table) fail(d *destination, op operation, err error, now time.Time) {
	r := d.retries().after(&failure{op, err}, now)
	d.retry = &r
	if d.phase == awaitingListing && r.failures > 1 {
		// No hurry: whichever listing comes around the time of the retry will do, so
		// that hopeless destinations share their listings.
		d.actualState = d.withListAt(r.notBefore.Add(min(r.notBefore.Sub(now)/4, maxRetryDelay)))
	}
}

// endPause makes a retry due.
func (d *destination) endPause(now time.Time) {
	if d.retry == nil {
		return
	}
	d.retry.notBefore = time.Time{}
	if d.phase == awaitingListing {
		d.actualState = d.withListAt(now)
	}
}

// resetBackoff makes the next write a first attempt.
func (d *destination) resetBackoff(now time.Time) {
	if d.retry != nil {
		d.retry.failures = 0
		d.endPause(now)
	}
}
