package routes

import (
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// This process may have been frozen while a successor acted, and a stalled watch looks
// like a quiet one. So a write that can take a route away needs recent evidence, of the
// routes and of the Nodes. This file says which.

// maxEvidenceAge is less than a successor waits for the leader's Lease, and more
// than the manager's default period between listings.
const maxEvidenceAge = 12 * time.Second

// reads dates the answers to one kind of request by when it began.
type reads struct {
	began time.Time
	// took is the last request's time, and usual the shorter of the last two. An answer is
	// always that old, so it is allowed for. A freeze prolongs only one request.
	took, usual time.Duration
}

func (r reads) after(began, now time.Time) reads {
	return reads{began: began, took: now.Sub(began), usual: min(now.Sub(began), r.took)}
}

func (r reads) isFresh(now time.Time) bool { return now.Sub(r.began) <= maxEvidenceAge+r.usual }

// nodeCache is what is known of how current the table's Nodes are.
type nodeCache struct {
	// reads dates the last list of the Nodes. The table has all that it showed, but for the rest.
	reads
	// behind has the Pod CIDRs of Nodes of which the API server has a later version.
	behind map[netip.Prefix]bool
	// deleted has the Nodes that the API server no longer has.
	deleted map[*node]bool
}

// cidrsBehind returns the Pod CIDRs of a Node that the API server has just listed, if
// decide could say otherwise for that version than for the table's.
func (t *table) cidrsBehind(latest *v1.Node) []netip.Prefix {
	n := t.nodes[latest.Name]
	if n != nil && !isNamesake(n.object, latest) && sameForRoutes(n.object, latest) &&
		!becameRoutable(n.object, latest) && n.excluded == nodes.Excluded(t.exclude, latest) {
		return nil
	}
	// The table may also be ahead of the list, and have seen the Node go.
	hasLeft := func(f formerClaim) bool { return f.seenToEnd && f.departed && f.object.UID == latest.UID }
	prefixes, _ := podCIDRs(latest)
	return slices.DeleteFunc(prefixes, func(prefix netip.Prefix) bool {
		d := t.destinations[prefix]
		return d != nil && latest.UID != "" && slices.ContainsFunc(d.former, hasLeft)
	})
}

// arrivesLate reports whether a Node that is new to a running controller was created long
// ago, as those are that a watch delivers after a freeze. The stamp is the API server's. If
// that clock is behind ours, the cost is a list of the Nodes.
func (t *table) arrivesLate(object *v1.Node, now time.Time) bool {
	created := object.CreationTimestamp
	return t.listed && !created.IsZero() && now.Sub(created.Time) > maxEvidenceAge
}

// isListedLately reports whether d's routes are those of a fresh listing.
func (t *table) isListedLately(d *destination, now time.Time) bool {
	return d.inLastListing && t.listing.isFresh(now)
}

// checkEvidence returns sendWrite if op may be sent now, or else what to read first.
func (t *table) checkEvidence(d *destination, op operation, now time.Time) action {
	cacheBehind := t.cache.behind[d.prefix] || t.cache.deleted[op.owner]
	nodesFresh := !cacheBehind && t.cache.isFresh(now)
	if op.create && len(d.routes) == 0 || op.repeat {
		// It can overwrite only a route that we do not know of.
		justSeen := !op.owner.arrivedLate && now.Sub(op.owner.seenAt) <= maxEvidenceAge
		// Guard: a create that may overwrite rests on a recent look at its Node.
		if cacheBehind || !justSeen && !t.isListedLately(d, now) && !nodesFresh {
			return readNodes
		}
		return sendWrite
	}

	// No Node can lose by the delete of a route that none claims, nor by that of a route
	// which has a handle of its own and whose Node we saw go.
	nodeLeft := !op.create && d.formerTarget(op.route).seenToEnd
	harmless := nodeLeft && (op.route.UniqueHandle || !d.isClaimed() && d.retry == nil)
	// Guard: a route delete rests on a recent listing.
	if !op.withoutListing && !harmless && !t.isListedLately(d, now) {
		return readRoutes
	}
	triedSince := !op.create && t.cache.began.Before(d.lastAttemptFor(op.owner))
	mayBeHeld := op.why == orphaned && op.working && len(t.cache.deleted) > 0
	// Guard: a route delete rests on a recent look at the Nodes.
	if !nodesFresh || triedSince || mayBeHeld {
		return readNodes
	}
	return sendWrite
}

// lastAttemptFor returns when a write last failed, or made a route for owner. Another process
// may have called owner routed by then, and only the Node says that its route must stay.
func (d *destination) lastAttemptFor(owner *node) time.Time {
	if last := d.lastWrite(); last != nil && last.effect == created && last.node == owner {
		return timing.Later(last.at, d.retries().failedAt)
	}
	return d.retries().failedAt
}

// relistOldRoutes awaits a listing of those of n's routes that were last seen too long
// ago, and returns their destinations.
func (t *table) relistOldRoutes(n *node, now moment) (touched []*destination) {
	for _, d := range n.claims {
		last := d.lastWrite()
		writtenLately := last != nil && now.Sub(last.sentAt) <= maxEvidenceAge
		if d.leadsTo(n) && !writtenLately && !t.isListedLately(d, now.Time) {
			d.actualState, touched = d.awaitListing(now), append(touched, d)
		}
	}
	return touched
}

// countRouted returns how many of n's destinations are thought to be in order.
func (t *table) countRouted(n *node) (count int) {
	for _, d := range n.claims {
		if dec := t.decide(d); dec.owner == n && dec.state == StateRouted {
			count++
		}
	}
	return count
}

// relistIfContradicted takes a new version of n, whose condition another process may have
// written. That process knows the routes better than our last listing does. The result
// is the destinations that now await a listing.
func (t *table) relistIfContradicted(n *node, latest *v1.Node, now moment) (touched []*destination) {
	// Guard: a successor's word that a Node has no route outranks an old listing.
	if !isCalledUnrouted(n.object) && isCalledUnrouted(latest) {
		return t.relistOldRoutes(n, now)
	}
	if !becameRoutable(n.object, latest) {
		return nil
	}
	for _, d := range n.claims {
		if len(t.decide(d).remove) > 0 { // The route that we would delete may have been replaced.
			d.actualState, touched = d.awaitListing(now), append(touched, d)
		}
	}
	return touched
}
