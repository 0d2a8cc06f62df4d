package routes

import (
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// listing is one answer from ListRoutes.
type listing struct {
	began  moment
	routes []cloudprovider.Route
	err    error
}

// listingAge says how new a listing is. It may lag behind its beginning, but not behind
// the end of the latest create that it shows.
type listingAge struct{ began, latestCreate time.Time }

// listedRoutes is one destination's part of a listing.
type listedRoutes struct {
	d      *destination
	routes []cloudprovider.Route
}

// absorb merges a listing into the actual states, and returns the destinations to decide
// anew. It allocates nothing for a destination that is in order.
func (t *table) absorb(l listing, now time.Time) (touched []*destination) {
	if t.listErr == nil {
		t.failingSince = now
	}
	if t.listErr = l.err; l.err != nil {
		return slices.DeleteFunc(t.sortedDestinations(), func(d *destination) bool { return !t.dependsOnListings(d) })
	}
	first := !t.listed
	t.listed, t.listing = true, t.listing.after(l.began.Time, now)
	parts, age := t.split(l)
	unmerged := 0
	for _, part := range parts {
		d := part.d
		review := first || t.dependsOnListings(d)
		d.position, d.inLastListing = 0, false
		if d.phase != writing && l.began.listings > d.staleListings {
			review = t.merge(d, part.routes, age, now) || review
		} else if !d.isClaimed() && t.hasUnexplained(d, part.routes) && !t.hasUnexplained(d, d.routes) {
			unmerged++
		}
		if first {
			d.resetBackoff(now) // Some providers can create nothing until they have listed.
		}
		if d.isIdle() {
			delete(t.destinations, d.prefix)
		}
		if review {
			touched = append(touched, d)
		}
	}
	t.updateHold(touched, unmerged, now)
	slices.SortFunc(touched, byPrefix)
	return touched
}

// dependsOnListings reports whether d is to be decided anew even after a listing that has
// no news of it: it has asked for one, or its fate depends on other destinations.
func (t *table) dependsOnListings(d *destination) bool {
	orphaned := d.ours && !d.isClaimed() && len(d.routes) > 0
	return !d.listAt().IsZero() || orphaned || len(t.overlaps[d]) > 0 || t.hold.unexplained[d]
}

// split returns a part for every destination, and the listing's age. The parts are in
// the listing's order, which reads memory front to back as a map's does not.
func (t *table) split(l listing) (parts []listedRoutes, age listingAge) {
	parts, age.began = make([]listedRoutes, 0, len(t.destinations)), l.began.Time
	routes := slices.Clone(l.routes) // The destinations keep them.
	for i, r := range routes {
		if !r.Destination.IsValid() {
			continue
		}
		d := t.destination(r.Destination.Masked())
		if d.position == 0 {
			parts = append(parts, listedRoutes{d, routes[i : i+1 : i+1]})
			d.position = int32(len(parts))
		} else {
			parts[d.position-1].routes = append(parts[d.position-1].routes, r)
		}
		if d.onlyLastWriteMade(r) {
			age.latestCreate = timing.Later(age.latestCreate, d.lastWrite().at)
		}
	}
	if len(routes) > 0 {
		t.fixedRoutes = !slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return r.FollowsAddresses })
	}
	if len(parts) < len(t.destinations) {
		for _, d := range t.destinations {
			if d.position == 0 {
				parts = append(parts, listedRoutes{d: d})
			}
		}
	}
	return parts, age
}

// onlyLastWriteMade reports whether r cannot have been there before d's last write.
func (d *destination) onlyLastWriteMade(r cloudprovider.Route) bool {
	last := d.lastWrite()
	if last == nil || last.repeats > 0 || !last.made(r) {
		return false
	}
	mayExplain := func(w write) bool { return w.effect != deleted || w.perhapsCreated || last.made(w.route) }
	return !slices.ContainsFunc(d.writes()[:len(d.writes())-1], mayExplain)
}

// merge weighs the listed routes against d's own writes, and reports whether d changed.
func (t *table) merge(d *destination, listed []cloudprovider.Route, age listingAge, now time.Time) bool {
	if d.former != nil && d.phase != awaitingListing {
		d.former = dropFunc(d.former, func(f formerClaim) bool {
			return age.began.Sub(f.asOf) >= listingLag && !slices.ContainsFunc(listed, f.isTargetOf)
		})
	}
	last := d.lastWrite()
	if last == nil {
		return d.believe(listed)
	}
	d.actualState = d.expireWrites(age.began)
	expired := d.lastWrite() == nil
	isWanted := last.effect == created && last.node == d.owner()
	if last.effect == created {
		last.node.learnAlias(listed, expired)
	}
	switch {
	case expired && isWanted && d.lacksHandle() && !slices.ContainsFunc(listed, isLive):
		// A create that swallows "already exists" can report success and leave no route.
		// Once may be someone else's delete. From then on only a listing makes the Node
		// routable, so that it does not flap.
		if d.confirmCreates {
			t.fail(d, operation{create: true, owner: last.node}, errVanished, now)
		}
		d.confirmCreates = true
	// Guard: our own writes outrank a listing.
	case !expired && !t.showsWrites(d, listed):
		if isWanted && (len(listed) == 0 || last.wasUndone(age) && d.deletedAll(listed)) {
			d.actualState = d.listingLacksRoute(age, now)
		} else {
			d.actualState = d.listingDisagrees(now)
		}
		return true
	}
	return d.believe(listed) || expired
}

// believe takes the listed routes for the truth, and reports whether that is news.
func (d *destination) believe(listed []cloudprovider.Route) bool {
	changed := !sameState(d.routes, listed)
	news := changed || d.phase != current || d.lacksHandle()
	d.actualState = d.listingAgrees(listed)
	if changed && slices.ContainsFunc(listed, isLive) {
		if d.retry != nil {
			d.retry.last = nil // The write failed because of this route, or did not fail.
		}
		if n := d.owner(); n != nil && len(listed) == 1 && describes(listed[0], n.target()) {
			n.alias = nil // The provider does know the Node, so a stale listing had misled us.
		}
	}
	return news
}

// showsWrites reports whether the listed routes agree with d's recent writes, and so are
// at least as new.
func (t *table) showsWrites(d *destination, listed []cloudprovider.Route) bool {
	shows := func(match func(cloudprovider.Route) bool) bool { return slices.ContainsFunc(listed, match) }
	switch last := d.lastWrite(); {
	case shows(func(r cloudprovider.Route) bool { return t.mayBeDeleted(d, r) }):
		return false
	case last.perhapsCreated && d.isClaimed():
		// Where a cloud deletes by destination, deleting an old route again would take the new one.
		return !shows(func(r cloudprovider.Route) bool { return t.classify(d, d.owner(), r).isRemovable() })
	case last.effect != created:
		return true
	case last.node == d.owner():
		return shows(last.made)
	case !d.lacksHandle():
		return shows(last.made) || shows(last.concerns)
	default:
		// The Node has left, and its route may be a nameless blackhole by now.
		return len(listed) > 0
	}
}

// deletedAll reports whether we have deleted each of the listed routes. A write that
// reads the whole table and writes it back can restore those.
func (d *destination) deletedAll(listed []cloudprovider.Route) bool {
	for _, r := range listed {
		isDelete := func(w write) bool { return w.effect == deleted && sameRoute(w.route, r) }
		if d.lastWrite().made(r) || !slices.ContainsFunc(d.writes(), isDelete) {
			return false
		}
	}
	return true
}

// createMayBeLost reports whether another write may undo d's last, as it does in a
// provider that rewrites the whole table. A lone create is believed, and costs no listing.
func (d *destination) createMayBeLost() bool {
	last := d.lastWrite()
	return last != nil && last.overlapped && d.lacksHandle()
}

// wasUndone reports whether a listing that lacks w is too new to be lagging, so that an
// overlapping write must have undone w.
func (w write) wasUndone(age listingAge) bool { return w.overlapped && !w.at.After(age.latestCreate) }

// made reports whether r looks like the result of w.
func (w write) made(r cloudprovider.Route) bool {
	return w.effect == created && w.node.isTargetOf(r) && !r.Blackhole && !r.Partial &&
		!isOutdated(r, w.route.Target.Addresses)
}

// concerns reports whether r may be the route that w wrote.
func (w write) concerns(r cloudprovider.Route) bool {
	return sameRoute(w.route, r) ||
		(r.Blackhole && handleOf(w.route) == handleOf(r)) || // A blackhole may lose its target.
		(w.node != nil && !r.UniqueHandle && w.node.isTargetOf(r)) ||
		// A delete by destination takes an instance's route under any earlier handle too. A
		// name may be a namesake's.
		(w.effect == deleted && !r.UniqueHandle && r.Target.ProviderID != "" && sameTarget(w.route.Target, r.Target))
}

// mayBeDeleted reports whether the listed route r may be one that we have deleted
// since, in a way that matters.
func (t *table) mayBeDeleted(d *destination, r cloudprovider.Route) bool {
	last, owner := d.lastWrite(), d.owner()
	if last.made(r) && (!r.UniqueHandle || sameRoute(last.route, r)) {
		return false
	}
	kept := owner != nil && !t.classify(d, owner, r).isRemovable()
	// A delete by destination would take the route that we made since, which is to go too.
	servesToDelete := last.effect == created && last.node != owner && !r.UniqueHandle
	return slices.ContainsFunc(d.writes(), func(w write) bool {
		switch {
		case w.effect == created || !w.concerns(r):
			return false
		case w.effect == perhapsDeleted || servesToDelete:
			return kept // It can be deleted again, but not relied on.
		default:
			return true
		}
	})
}

// learnAlias deals with a provider that lists n under a name found nowhere in
// the Node. Its route looks misdirected, and is replaced. If the replacement
// still has that name once listings have caught up, the name is the Node's.
func (n *node) learnAlias(listed []cloudprovider.Route, caughtUp bool) {
	if n.possibleAlias == nil || len(listed) != 1 || listed[0].Blackhole {
		return
	}
	switch {
	case !sameTarget(*n.possibleAlias, listed[0].Target):
		n.possibleAlias = nil
	case caughtUp:
		n.alias, n.possibleAlias = n.possibleAlias, nil
	}
}
