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

// absorb merges a listing into the beliefs, and returns the destinations to decide
// anew. It allocates nothing for a destination that is in order.
func (t *table) absorb(l listing, now time.Time) (touched []*destination) {
	var listed []*destination
	var upToDate time.Time
	first := l.err == nil && !t.listed
	if t.listErr == nil {
		t.failingSince = now
	}
	if t.listErr = l.err; l.err == nil {
		t.listed, t.listing = true, t.listing.after(l.began.Time, now)
		listed, upToDate = t.distribute(l.routes)
	}
	// The listing's order reads memory front to back, which a map's does not.
	for _, d := range t.withUnlisted(listed) {
		// Whether a route is held or a rival yields depends on other entries.
		review := first || !d.listAt.IsZero() || len(d.overlaps) > 0 || t.census.counted[d]
		if l.err == nil && d.phase != writing && l.began.listings > d.staleListings {
			review = t.merge(d, l.began.Time, upToDate, now) || review || !d.listAt.IsZero()
		}
		d.incoming = nil
		if first {
			d.resetBackoff(now) // Some providers can create nothing until they have listed.
		}
		if t.listed && d.isIdle() {
			delete(t.destinations, d.prefix)
		}
		if review || d.ours && !d.isClaimed() && len(d.routes) > 0 {
			touched = append(touched, d)
		}
	}
	if l.err == nil {
		t.census = t.takeCensus(touched, now)
	}
	slices.SortFunc(touched, byPrefix)
	return touched
}

// distribute gives each destination its part of a listing, and returns those that have
// one. It also returns when the latest create that the listing shows had ended.
func (t *table) distribute(routes []cloudprovider.Route) (listed []*destination, upToDate time.Time) {
	listed, follows := make([]*destination, 0, len(routes)), false
	routes = slices.Clone(routes) // The beliefs keep them.
	for i := range routes {
		r := &routes[i]
		if !r.Destination.IsValid() {
			continue
		}
		follows = follows || r.FollowsAddresses
		d := t.destination(r.Destination.Masked())
		if d.incoming == nil {
			d.incoming, listed = routes[i:i+1:i+1], append(listed, d)
		} else {
			d.incoming = append(d.incoming, *r)
		}
		if d.isDatedBy(*r) {
			upToDate = timing.Later(upToDate, d.lastWrite().at)
		}
	}
	if len(routes) > 0 {
		t.fixedRoutes = !follows
	}
	return listed, upToDate
}

// isDatedBy reports whether only d's last write can have made r.
func (d *destination) isDatedBy(r cloudprovider.Route) bool {
	last := d.lastWrite()
	if last == nil || last.repeats > 0 || !last.made(r) {
		return false
	}
	mayExplain := func(w write) bool { return w.effect != deleted || w.perhapsCreated || last.made(w.route) }
	return !slices.ContainsFunc(d.writes[:len(d.writes)-1], mayExplain)
}

// withUnlisted adds the destinations that a listing left out.
func (t *table) withUnlisted(listed []*destination) []*destination {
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
func (t *table) merge(d *destination, began, upToDate, now time.Time) bool {
	if d.former != nil && d.phase != unsettled {
		d.former = dropFunc(d.former, func(f formerClaim) bool {
			return began.Sub(f.asOf) >= listingLag && !slices.ContainsFunc(d.incoming, f.isTargetOf)
		})
	}
	last := d.lastWrite()
	if last == nil {
		return d.believeListing(began)
	}
	d.belief = d.expired(began)
	isWanted := last.effect == created && last.node == d.owner()
	if last.effect == created {
		learnAlias(d, last.node)
	}
	switch {
	case d.writes == nil && isWanted && d.isUndescribed() && !slices.ContainsFunc(d.incoming, isLive):
		// A create that swallows "already exists" can report success and leave no route.
		// Once may be someone else's delete. From then on only a listing makes the Node
		// routable, so that it does not flap.
		if d.distrusted {
			d.fail(operation{create: true, owner: last.node}, errVanished, now)
		}
		d.distrusted = true
	// Guard: our own writes outrank a listing.
	case d.writes != nil && !t.showsWrites(d):
		if isWanted && (len(d.incoming) == 0 || last.isLostAsOf(upToDate) && d.listsOnlyDeleted()) {
			d.belief = d.missed(began, upToDate, now)
		} else {
			d.belief = d.contradicted(now)
		}
		return true
	}
	return d.believeListing(began) || d.writes == nil
}

// believeListing takes d.incoming for the truth, and reports whether that is news.
func (d *destination) believeListing(began time.Time) bool {
	changed := !sameState(d.routes, d.incoming)
	news := changed || d.phase != settled || d.isUndescribed()
	d.belief = d.believing(d.incoming, began)
	if changed && slices.ContainsFunc(d.routes, isLive) {
		if d.retry != nil {
			d.retry.last = nil // The write failed because of this route, or did not fail.
		}
		if n := d.owner(); n != nil && len(d.routes) == 1 && describes(d.routes[0], n.target()) {
			n.alias = nil // The provider does know the Node, so a stale listing had misled us.
		}
	}
	return news
}

// showsWrites reports whether d.incoming agrees with d's recent writes, and so is at
// least as new as they are.
func (t *table) showsWrites(d *destination) bool {
	shows := func(match func(cloudprovider.Route) bool) bool { return slices.ContainsFunc(d.incoming, match) }
	switch last := d.lastWrite(); {
	case shows(func(r cloudprovider.Route) bool { return t.mayBeDeleted(d, r) }):
		return false
	case last.perhapsCreated && d.isClaimed():
		// Where a cloud deletes by destination, deleting an old route again would take the new one.
		return !shows(func(r cloudprovider.Route) bool { return t.judge(d, d.owner(), r).isRemovable() })
	case last.effect != created:
		return true
	case last.node == d.owner():
		return shows(last.made)
	case !d.isUndescribed():
		return shows(last.made) || shows(last.concerns)
	default:
		// The Node has left, and its route may be a nameless blackhole by now.
		return len(d.incoming) > 0
	}
}

// listsOnlyDeleted reports whether d.incoming has nothing but routes that we have deleted.
// A write that reads the whole table and writes it back can restore those.
func (d *destination) listsOnlyDeleted() bool {
	return !slices.ContainsFunc(d.incoming, func(r cloudprovider.Route) bool {
		isDelete := func(w write) bool { return w.effect == deleted && sameRoute(w.route, r) }
		return d.lastWrite().made(r) || !slices.ContainsFunc(d.writes, isDelete)
	})
}

// isLostAsOf reports whether a listing that lacks w, and is as new as upToDate, shows that
// an overlapping write undid it.
func (w write) isLostAsOf(upToDate time.Time) bool { return w.overlapped && !w.at.After(upToDate) }

// made reports whether r looks like the result of w.
func (w write) made(r cloudprovider.Route) bool {
	return w.effect == created && w.node.isTargetOf(r) && !r.Blackhole && !r.Partial &&
		!isOutdated(r, w.route.Target.Addresses)
}

// concerns reports whether r may be the route that w wrote.
func (w write) concerns(r cloudprovider.Route) bool {
	return sameRoute(w.route, r) ||
		(r.Blackhole && handleOf(w.route) == handleOf(r)) || // A blackhole may lose its target.
		(w.node != nil && !r.UniqueHandle && w.node.isTargetOf(r))
}

// mayBeDeleted reports whether the listed route r may be one that we have deleted
// since, in a way that matters.
func (t *table) mayBeDeleted(d *destination, r cloudprovider.Route) bool {
	last, owner := d.lastWrite(), d.owner()
	if last.made(r) && (!r.UniqueHandle || sameRoute(last.route, r)) {
		return false
	}
	kept := owner != nil && !t.judge(d, owner, r).isRemovable()
	// A delete by destination would take the route that we made since, which is to go too.
	servesToDelete := last.effect == created && last.node != owner && !r.UniqueHandle
	return slices.ContainsFunc(d.writes, func(w write) bool {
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
func learnAlias(d *destination, n *node) {
	if n.possibleAlias == nil || len(d.incoming) != 1 || d.incoming[0].Blackhole {
		return
	}
	switch {
	case !sameTarget(*n.possibleAlias, d.incoming[0].Target):
		n.possibleAlias = nil
	case d.writes == nil:
		n.alias, n.possibleAlias = n.possibleAlias, nil
	}
}
