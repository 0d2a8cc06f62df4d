package routes

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// destination is all that is known about one range. It is the unit of work:
// writes to it happen in order, and no other destination waits for them.
//
// There is one for each Pod CIDR, so what few of them need belongs behind a pointer.
type destination struct {
	prefix netip.Prefix
	// claimants have the range as a Pod CIDR. More than one is bad input.
	claimants []*node
	// former are the claims that have ended, and whose routes may remain.
	former []formerClaim

	actualState
	// retry is nil unless a write has failed since the destination was last right.
	retry *retry
	// replacement is nil unless a create has met a route that was in its way.
	replacement *replacement

	// position is 1 more than the destination's index in the listing being absorbed, or 0.
	position int32
	// ours means wholly inside a cluster CIDR.
	ours bool
}

type formerClaim struct {
	*node
	// asOf is a time after which no route was made for the Node.
	asOf time.Time
	// seenToEnd means that the watch showed the claim end. A Node that is only missing
	// from a new list may have been lost with etcd.
	seenToEnd bool
}

func (d *destination) isClaimed() bool { return len(d.claimants) > 0 }

// isIdle reports whether forgetting the destination would lose nothing.
func (d *destination) isIdle() bool {
	return len(d.claimants)+len(d.former)+len(d.routes)+len(d.writes()) == 0 && d.phase == current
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
