package routes

import (
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/churn"
)

const (
	// listingLag is how long our own writes outrank a listing.
	listingLag = time.Minute
	// recheckSlack lets one listing check many writes that an earlier one missed.
	recheckSlack = 30 * time.Second
)

// listing is one answer from ListRoutes.
type listing struct {
	number int
	began  time.Time
	routes []cloudprovider.Route
	err    error
}

func (t *table) beginListing() listing {
	t.listings++
	return listing{number: t.listings, began: time.Now()}
}

// absorb merges a listing into what is believed, and returns the destinations
// to decide anew. It allocates nothing for a destination that is in order.
func (t *table) absorb(l listing) (touched []*destination) {
	var listed []*destination
	if t.listErr = l.err; l.err == nil {
		listed = t.distribute(l.routes)
	}
	first := l.err == nil && !t.listed
	t.listed = t.listed || first
	// The listing's order reads memory front to back, which a map's does not.
	for _, d := range t.andTheRest(listed) {
		// Whether an orphan is held or a rival yields depends on other entries.
		review := first || !d.listAt.IsZero() || len(d.overlaps) > 0 || (d.ours && !d.isClaimed() && len(d.routes) > 0)
		if l.err == nil && !d.calling && l.number > d.fence {
			review = t.merge(d, l.began) || review || !d.listAt.IsZero()
		}
		d.incoming = nil
		if t.listed && d.isIdle() {
			t.destinations = churn.Delete(t.destinations, d.prefix, &t.deletions.destinations)
		} else if review {
			touched = append(touched, d)
		}
	}
	slices.SortFunc(touched, byPrefix)
	return touched
}

// distribute gives each destination its part of a listing, and returns those that have one.
func (t *table) distribute(routes []cloudprovider.Route) []*destination {
	listed, follows := make([]*destination, 0, len(routes)), false
	for i := range routes {
		r := &routes[i]
		if !r.Destination.IsValid() {
			continue
		}
		follows = follows || r.FollowsAddresses
		if d := t.destination(r.Destination.Masked()); d.incoming == nil {
			d.incoming, listed = routes[i:i+1:i+1], append(listed, d)
		} else {
			d.incoming = append(d.incoming, *r)
		}
	}
	if len(routes) > 0 {
		t.fixedRoutes = !follows
	}
	return listed
}

// andTheRest adds the destinations that a listing left out.
func (t *table) andTheRest(listed []*destination) []*destination {
	if len(listed) < len(t.destinations) {
		for _, d := range t.destinations {
			if d.incoming == nil {
				listed = append(listed, d)
			}
		}
	}
	return listed
}

// merge weighs d.incoming against d's own writes, and reports whether d changed.
func (t *table) merge(d *destination, began time.Time) bool {
	d.listAt = time.Time{}
	if d.former != nil && !d.unsettled && began.Sub(d.formerAsOf) >= listingLag {
		d.former = dropFunc(d.former, func(n *node) bool { return !slices.ContainsFunc(d.incoming, n.isTargetOf) })
	}
	if d.writes == nil {
		return t.accept(d)
	}
	last := d.writes[len(d.writes)-1]
	d.writes = dropFunc(d.writes, func(w write) bool { return began.Sub(w.at) >= listingLag })
	if last.effect == created {
		t.learnAlias(d, last.node)
	}
	if d.writes == nil {
		if last.effect == created && d.unlisted && !slices.ContainsFunc(d.incoming, isLive) {
			d.distrust(last.node)
		}
		t.accept(d)
		return true
	}

	// A listing that shows our writes is at least as new as they are.
	current := t.showsWrites(d)
	switch {
	case current && (d.unsettled || d.unlisted):
		return t.accept(d)
	case d.unsettled:
		age := time.Since(last.at)
		d.listAt = last.at.Add(min(age+max(age, firstRetry), listingLag))
	case !current || !sameState(d.routes, d.incoming):
		d.listAt = last.at.Add(listingLag + recheckSlack)
	}
	return false
}

// accept believes d.incoming, and reports whether that is news.
func (t *table) accept(d *destination) bool {
	changed := !sameState(d.routes, d.incoming)
	news := changed || d.unsettled || d.unlisted
	d.unsettled, d.unlisted = false, false
	// Even unchanged routes are copied, since a delete needs the latest handle.
	d.routes = append(d.routes[:0], d.incoming...)
	if changed && slices.ContainsFunc(d.routes, isLive) {
		d.distrusted = false
		if d.trouble != nil {
			d.trouble.failed = nil // The write failed because of this route, or did not fail.
		}
		if n := d.owner(); n != nil && len(d.routes) == 1 && describes(d.routes[0], n.target()) {
			n.alias = nil // The provider does know the Node, so a stale listing had misled us.
		}
	}
	return news
}

// sameState reports whether two lists of routes would be judged alike.
func sameState(a, b []cloudprovider.Route) bool {
	return slices.EqualFunc(a, b, func(a, b cloudprovider.Route) bool {
		return a.Blackhole == b.Blackhole && a.Partial == b.Partial && a.FollowsAddresses == b.FollowsAddresses &&
			sameRequest(a.Target, b.Target)
	})
}

// showsWrites reports whether d.incoming agrees with d's recent writes.
func (t *table) showsWrites(d *destination) bool {
	last := d.writes[len(d.writes)-1]
	switch {
	case slices.ContainsFunc(d.incoming, func(r cloudprovider.Route) bool { return t.isGhost(d, r) }):
		return false
	case last.refilled && d.isClaimed():
		// Where a cloud deletes by destination, deleting an old route again would take the new one.
		return !slices.ContainsFunc(d.incoming, func(r cloudprovider.Route) bool { return t.judge(d, d.owner(), r) >= blackhole })
	case last.effect != created:
		return true
	case last.node == d.owner():
		return slices.ContainsFunc(d.incoming, last.made)
	case !d.unlisted:
		return slices.ContainsFunc(d.incoming, func(r cloudprovider.Route) bool { return last.made(r) || last.concerns(r) })
	default:
		// The Node has left, and its route may be a nameless blackhole by now.
		return len(d.incoming) > 0
	}
}

// made reports whether r looks like the result of w.
func (w write) made(r cloudprovider.Route) bool {
	return w.effect == created && w.node.isTargetOf(r) && !r.Blackhole && !r.Partial && !isOutdated(r, w.route.Target.Addresses)
}

// concerns reports whether r may be the route that w wrote.
func (w write) concerns(r cloudprovider.Route) bool {
	return sameRoute(w.route, r) ||
		(r.Blackhole && handleOf(w.route) == handleOf(r)) || // A blackhole may lose its target.
		(w.node != nil && isKnownByDestination(r) && w.node.isTargetOf(r))
}

// isGhost reports whether the listed route r may be one that we have deleted,
// in a way that matters.
func (t *table) isGhost(d *destination, r cloudprovider.Route) bool {
	last, owner := d.writes[len(d.writes)-1], d.owner()
	if last.made(r) && (isKnownByDestination(r) || sameRoute(last.route, r)) {
		return false
	}
	kept := owner != nil && t.judge(d, owner, r) < blackhole
	// Through such a handle, deleting a ghost deletes the route that we made since.
	standsIn := last.effect == created && last.node != owner && isKnownByDestination(r)
	return slices.ContainsFunc(d.writes, func(w write) bool {
		switch {
		case w.effect == created || !w.concerns(r):
			return false
		case w.effect == perhapsDeleted || standsIn:
			return kept // It can be deleted again, but not relied on.
		default:
			return true
		}
	})
}

// distrust deals with a create that reported success and left no route, as one
// that swallows "already exists" can. Once may be someone else's delete. From
// then on only a listing makes the Node routable, so that it does not flap.
func (d *destination) distrust(n *node) {
	if n != d.owner() {
		return
	}
	if d.distrusted {
		d.fail(operation{create: true, owner: n}, errVanished)
	}
	d.distrusted = true
}

// learnAlias deals with a provider that lists n under a name found nowhere in
// the Node. Its route looks misdirected, and is replaced. If the replacement
// still has that name once listings have caught up, the name is the Node's.
func (t *table) learnAlias(d *destination, n *node) {
	if n.suspect == nil || len(d.incoming) != 1 || d.incoming[0].Blackhole {
		return
	}
	switch r := d.incoming[0]; {
	case !sameTarget(*n.suspect, r.Target):
		n.suspect = nil
	case d.writes == nil:
		n.alias, n.suspect = n.suspect, nil
	}
}
