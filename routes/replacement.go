package routes

import (
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// A working route is not given up for one that cannot be made. So where one is in the
// owner's way, the create is tried before the delete:
//
//	unchecked ── the create works ──────────────────────────────────────▶ possible
//	    ├─────── "already exists" ──▶ destinationTaken ─┐  a lookup finds     ▲
//	    └─────── an error of no kind ─▶ errorUnclear ───┼─ the machine ───────┘
//	                                                    └─ it does not ─▶ machineNotFound

// maxReplacementAge leaves time for a listing that lags to show the create's outcome.
const maxReplacementAge = 2 * listingLag

// replacement is what has been learnt of whether the owner can be given a route.
type replacement struct {
	owner *node
	state replacementState
	at    time.Time
}

type replacementState uint8

const (
	unchecked replacementState = iota
	// destinationTaken means that a create was refused only because of the other route.
	destinationTaken
	// errorUnclear means that it failed with an error of no kind, which may mean the same.
	errorUnclear
	machineNotFound
	// possible means that a create has worked, or that nothing speaks against one.
	possible
)

// replacementFor returns what is known of giving owner a route.
func (d *destination) replacementFor(owner *node, now time.Time) replacementState {
	if r := d.replacement; r != nil && r.owner == owner && now.Sub(r.at) <= maxReplacementAge {
		return r.state
	}
	return unchecked
}

// onlyLacksLookup reports whether finding the owner's machine would be reason enough to
// give up the working route r. Otherwise a create has to be tried first.
//
// A provider that lists targets only by name was written for stock, which deletes first.
// A create tells little there, since its errors mean anything. The word of such a
// provider counts only if the cluster seems to be the right one.
func (t *table) onlyLacksLookup(state replacementState, r cloudprovider.Route) bool {
	rightCluster := t.hold.matched > 0 || !t.hold.active || t.nodeBehind(r) != nil
	if r.Target.ProviderID == "" {
		return rightCluster && state != machineNotFound
	}
	return state == destinationTaken || rightCluster && state == errorUnclear
}
