package routes

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	firstRetry = time.Second
	lastRetry  = 5 * time.Minute
	// contendedFailures holds the back-off at 4 seconds while writes take turns.
	contendedFailures = 3

	// Throttling is news once it has refused one destination this often, over
	// longer than a quota takes to refill.
	lastingThrottles  = 5
	lastingThrottling = time.Minute
)

// destination is all that is known about one range. It is the unit of work:
// writes to it happen in order, and no other destination waits for them.
type destination struct {
	prefix netip.Prefix

	// claimants have the range as a Pod CIDR. More than one is bad input.
	claimants []*node
	// overlaps are the claimed destinations that contain this one or lie in it,
	// in address order.
	overlaps []*destination
	// former are Nodes that were seen to give the range up, and whose routes
	// may remain. No such route was made after formerAsOf.
	former     []*node
	formerAsOf time.Time

	// routes is what the cloud is believed to hold.
	routes []cloudprovider.Route
	// ours means wholly inside a cluster CIDR.
	ours bool
	// unlisted means that routes holds a stand-in for a route that the provider
	// created but did not describe. It cannot be passed to DeleteRoute.
	unlisted bool
	// distrusted means that a create reported success and left no route.
	distrusted bool
	// calling means that a write is in flight.
	calling bool
	// unsettled means that routes may be wrong, so that nothing is written
	// until a listing has settled it.
	unsettled bool
	// writes are our own, for as long as they outrank listings.
	writes []write
	// listAt is when a listing is wanted, or zero.
	listAt time.Time
	// fence is the number of the last listing that began too early to count.
	fence int
	// incoming is this destination's part of the listing being absorbed.
	incoming []cloudprovider.Route

	// trouble is nil unless a write has failed since the destination was last right.
	trouble *trouble
	// rehearsed is what a dry run last reported, and nil in any other run.
	rehearsed *[]notice
}

// trouble is a run of failed writes.
type trouble struct {
	failures int
	retryAt  time.Time
	// failed is the last failure, or nil if a listing has explained it.
	failed *failure
	// told is the last failure that had an Event.
	told *failure
	// throttles counts the throttled writes, the first of which was at throttledSince.
	throttles      int
	throttledSince time.Time
	// successes is the table's count at the last conflict.
	successes int
}

type failure struct {
	op  operation
	err error
}

// fail records a failed write, and puts off the next.
func (d *destination) fail(op operation, err error) {
	if d.trouble == nil {
		d.trouble = &trouble{}
	}
	t := d.trouble
	t.failures++
	t.retryAt = time.Now().Add(timing.Backoff(t.failures, firstRetry, lastRetry))
	t.failed = &failure{op: op, err: err}
	if d.unsettled && t.failures > 1 {
		// No hurry: whichever listing comes before the retry will do, so that
		// hopeless destinations share their listings.
		d.listAt = t.retryAt
	}
}

// conflict records a write that found the cloud busy. Where a network takes one
// write at a time, all but one of those that start together fail. So they must not
// come back together, nor ever more rarely while others are getting through.
func (d *destination) conflict(op operation, err error, successes int) {
	if t := d.trouble; t != nil && t.successes != successes {
		t.failures = min(t.failures, contendedFailures-1)
	}
	d.fail(op, err)
	t := d.trouble
	t.successes = successes
	if t.failures > 1 {
		t.retryAt = time.Now().Add(min(wait.Jitter(time.Until(t.retryAt), 1), lastRetry))
	}
}

// throttled records a write that the cloud was too busy for. When to try again is
// the limiter's business, but a Node must not go without its route unnoticed.
func (d *destination) throttled(op operation, err error) {
	if d.trouble == nil {
		d.trouble = &trouble{}
	}
	t := d.trouble
	if t.throttles++; t.throttles == 1 {
		t.throttledSince = time.Now()
	}
	if t.failed == nil && t.throttles >= lastingThrottles && time.Since(t.throttledSince) > lastingThrottling {
		t.failed = &failure{op: op, err: err}
	}
}

// startAfresh makes the next write a first attempt.
func (d *destination) startAfresh() {
	if d.trouble == nil {
		return
	}
	d.trouble.failures, d.trouble.retryAt = 0, time.Time{}
	if d.unsettled {
		d.listAt = time.Now()
	}
}

// nextAttempt returns the earliest time of the next write, and whether it is a retry.
func (d *destination) nextAttempt() (at time.Time, retry bool) {
	if d.trouble == nil {
		return time.Time{}, false
	}
	return d.trouble.retryAt, d.trouble.failures > 0
}

func (d *destination) isClaimed() bool { return len(d.claimants) > 0 }

// isIdle reports whether forgetting the destination would lose nothing.
func (d *destination) isIdle() bool {
	return len(d.claimants)+len(d.former)+len(d.routes)+len(d.writes) == 0 && !d.calling && !d.unsettled
}

// leadsTo reports whether a live route leads to n.
func (d *destination) leadsTo(n *node) bool {
	return slices.ContainsFunc(d.routes, func(r cloudprovider.Route) bool { return !r.Blackhole && n.isTargetOf(r) })
}

// formerTarget returns the former claimant that r leads to, or nil.
func (d *destination) formerTarget(r cloudprovider.Route) *node {
	for _, n := range slices.Backward(d.former) {
		if n.isTargetOf(r) {
			return n
		}
	}
	return nil
}

func isBlackhole(r cloudprovider.Route) bool { return r.Blackhole }

func isLive(r cloudprovider.Route) bool { return !r.Blackhole }

// sameRoute reports whether two descriptions are of one route, in whatever state.
func sameRoute(a, b cloudprovider.Route) bool {
	return sameTarget(a.Target, b.Target) && handleOf(a) == handleOf(b)
}

func handleOf(r cloudprovider.Route) string {
	if r.Handle == nil {
		return ""
	}
	return r.Handle.String()
}

// isKnownByDestination reports whether r's handle is made from its destination.
// Such a handle is the same for a route and its successor, and deletes either.
func isKnownByDestination(r cloudprovider.Route) bool {
	return r.Handle == nil || strings.Contains(r.Handle.String(), r.Destination.String())
}

// without returns s less item, and nil in place of an empty slice, which would
// keep its array alive.
func without[T comparable](s []T, item T) []T {
	return dropFunc(s, func(other T) bool { return other == item })
}

func dropFunc[T any](s []T, drop func(T) bool) []T {
	if s = slices.DeleteFunc(s, drop); len(s) == 0 {
		return nil
	}
	return s
}
