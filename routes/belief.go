package routes

import (
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// listingLag is how long our own writes outrank a listing.
	listingLag = time.Minute
	// doubtAfter is how long a new route may be absent from listings before it is
	// created again. It outlasts the 10 s for which some providers cache.
	doubtAfter = 12 * time.Second
	maxRepeats = 3
)

// phase says how far a belief can be relied on. The package's doc has the diagram.
type phase uint8

const (
	// settled means that the routes are what the cloud holds.
	settled phase = iota
	// writing means that a call is in flight.
	writing
	// unsettled means that the routes may be wrong. Nothing is written until a
	// listing has settled that.
	unsettled
	// doubted means that listings lack a route that we just created. Either they
	// lag or it is lost, and creating it again is right in both cases.
	doubted
)

// moment is a time, and the number of listings that had begun by then.
type moment struct {
	time.Time
	listings int
}

// belief is what the cloud is thought to hold for one destination. Its transitions
// return a new belief, and leave the old one as it was.
type belief struct {
	routes []cloudprovider.Route
	// writes are our own, for as long as they outrank listings.
	writes []write
	// listedAt is when the last listing that was believed began.
	listedAt time.Time
	// listAt is when a listing is wanted, or zero.
	listAt time.Time
	// staleListings is the number of listings that began too early to count.
	staleListings int
	phase         phase
	// distrusted means that a create reported success and left no route.
	distrusted bool
}

// write is a past call that listings may not show yet.
type write struct {
	effect effect
	route  cloudprovider.Route
	// node is whom a route was created for.
	node *node
	// The call ran from sentAt to at, and outranks the listings that begin before until.
	sentAt, at, until time.Time
	repeats           int
	// overlapped means that a write to another destination ran at the same time.
	overlapped bool
	// lost means that a listing which shows a later write lacks this one.
	lost bool
	// needsListing means that the belief was unsettled before it was doubted.
	needsListing bool
	// perhapsCreated means that a create of unknown outcome followed this delete.
	perhapsCreated bool
}

type effect uint8

const (
	created effect = iota
	deleted
	perhapsDeleted
)

// noHandle marks a route that the provider created but did not describe. It has to
// be listed before it can be deleted.
type noHandle struct{}

func (noHandle) String() string { return "" }

func (b belief) isUndescribed() bool { return len(b.routes) == 1 && b.routes[0].Handle == noHandle{} }

// lastWrite returns the latest write that outranks listings, or nil.
func (b belief) lastWrite() *write {
	if len(b.writes) == 0 {
		return nil
	}
	return &b.writes[len(b.writes)-1]
}

// askingForListing wants a listing that begins after now.
func (b belief) askingForListing(now moment) belief {
	b.staleListings, b.listAt = now.listings, now.Time
	return b
}

// unsettledAt holds the writes until a listing that begins after now. A call that is in
// flight ends first.
func (b belief) unsettledAt(now moment) belief {
	if b.phase != writing {
		b.phase = unsettled
	}
	return b.askingForListing(now)
}

func (b belief) callBegun() belief {
	b.phase, b.listAt = writing, time.Time{}
	return b
}

// callEnded is followed by the transition for the call's outcome, if it had any effect.
func (b belief) callEnded(now moment) belief {
	if b.phase = settled; !b.listAt.IsZero() {
		return b.unsettledAt(now)
	}
	return b
}

// withWrite records a create or a delete. It overrides any create before it.
func (b belief) withWrite(w write, now moment) belief {
	w.at, w.until = now.Time, now.Add(listingLag)
	var kept []write
	for _, old := range b.writes {
		if old.effect == created && !old.node.hasClaimOn(old.route.Destination) {
			// A delete was meant for this route, however a listing described it.
			old.effect, old.at, old.until = w.effect, w.at, w.until
		}
		if old.effect != created && now.Before(old.until) {
			kept = append(kept, old)
		}
	}
	b.writes, b.staleListings = append(kept, w), now.listings
	switch w.effect {
	case created:
		b.routes, b.listedAt = []cloudprovider.Route{w.route}, time.Time{}
	case deleted:
		if i := slices.IndexFunc(b.routes, func(r cloudprovider.Route) bool { return sameRoute(r, w.route) }); i >= 0 {
			b.routes = slices.Concat(b.routes[:i], b.routes[i+1:])
		}
	case perhapsDeleted:
		b = b.unsettledAt(now)
	}
	return b
}

// perhapsCreated follows a create of unknown outcome. From then on, a listing that
// shows the route which was there before may be older than the create.
func (b belief) perhapsCreated(mayOverwrite bool, now moment) belief {
	switch last := b.lastWrite(); {
	case last != nil && last.effect != created:
		b = b.editingLastWrite(func(w *write) { w.perhapsCreated = true })
	case last == nil && mayOverwrite:
		b = b.withWrite(write{effect: perhapsDeleted, perhapsCreated: true}, now)
	}
	return b.unsettledAt(now)
}

// repeated follows a second create of a doubted route. A failure may only mean that
// the route was there all along, so it is left to a listing.
func (b belief) repeated(again write, succeeded bool, now moment) belief {
	b = b.editingLastWrite(func(w *write) {
		w.at, w.repeats, w.overlapped, w.lost = now.Time, w.repeats+1, again.overlapped, false
		if succeeded {
			w.route, w.until = again.route, now.Add(listingLag)
		}
	})
	if !succeeded {
		return b.unsettledAt(now)
	}
	b.routes, b.staleListings = []cloudprovider.Route{again.route}, now.listings
	if b.lastWrite().needsListing {
		return b.unsettledAt(now)
	}
	b.listAt = now.Add(doubtAfter)
	return b
}

func (b belief) editingLastWrite(edit func(*write)) belief {
	b.writes = slices.Clone(b.writes)
	edit(b.lastWrite())
	return b
}

// expired drops the writes that a listing which began at that time must show.
func (b belief) expired(began time.Time) belief {
	b.writes = dropFunc(slices.Clone(b.writes), func(w write) bool { return !began.Before(w.until) })
	return b
}

// believing takes the routes of a listing that agrees with our writes. Even unchanged
// routes are taken, since a delete needs the latest handle.
func (b belief) believing(routes []cloudprovider.Route, began time.Time) belief {
	b.distrusted = b.distrusted && (sameState(b.routes, routes) || !slices.ContainsFunc(routes, isLive))
	b.phase, b.routes, b.listedAt, b.listAt = settled, routes, began, time.Time{}
	return b
}

// contradicted follows a listing that does not show our writes, and asks for another.
func (b belief) contradicted(now time.Time) belief {
	last := b.lastWrite()
	if b.listAt = last.until; b.phase == unsettled {
		// Someone is waiting, so ask again when the write is twice as old.
		if next := now.Add(max(now.Sub(last.at), firstRetry)); next.Before(b.listAt) {
			b.listAt = next
		}
	}
	return b
}

// missed is contradicted for a listing that has no route where we created one that is
// still wanted. The listing is known to be as new as the time upToDate.
func (b belief) missed(began, upToDate, now time.Time) belief {
	last := b.lastWrite()
	doubtAt := last.at.Add(doubtAfter << last.repeats)
	lost := last.isLostAsOf(upToDate)
	switch b = b.contradicted(now); {
	case last.repeats == maxRepeats || b.distrusted:
	case lost || !began.Before(doubtAt):
		b = b.editingLastWrite(func(w *write) { w.lost, w.needsListing = lost, w.needsListing || b.phase == unsettled })
		b.phase, b.listedAt = doubted, began
	case doubtAt.Before(b.listAt):
		b.listAt = doubtAt
	}
	return b
}

// sameState reports whether two lists of routes would be judged alike.
func sameState(a, b []cloudprovider.Route) bool {
	return slices.EqualFunc(a, b, func(a, b cloudprovider.Route) bool {
		return a.Blackhole == b.Blackhole && a.Partial == b.Partial && a.FollowsAddresses == b.FollowsAddresses &&
			a.Foreign == b.Foreign && a.Defect == b.Defect && sameRequest(a.Target, b.Target)
	})
}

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

func isBlackhole(r cloudprovider.Route) bool { return r.Blackhole }

func isLive(r cloudprovider.Route) bool { return !r.Blackhole }
