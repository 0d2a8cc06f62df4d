package routes

import (
	"slices"
	"time"

	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	// listingLag is how long our own writes outrank a listing.
	listingLag = time.Minute
	// repeatAfter is how long a new route may be absent from listings before it is
	// created again. It outlasts the 10 s for which some providers cache.
	repeatAfter = 12 * time.Second
	maxRepeats  = 3
)

// phase says how far an actual state can be relied on. The package's doc has the transitions.
type phase uint8

const (
	// current means that the routes are what the cloud holds.
	current phase = iota
	// writing means that a call is in flight.
	writing
	// awaitingListing means that the routes may be wrong. Nothing is written until a
	// listing has shown them.
	awaitingListing
	// awaitingRepeat means that listings lack a route that we just created. Either they
	// lag or it is lost, and creating it again is right in both cases.
	awaitingRepeat
)

// moment is a time, and the number of listings that had begun by then. The number tells
// whether a listing began after an event, even if the clock has not moved between them.
type moment struct {
	time.Time
	listings int32
}

// actualState is what the cloud is thought to hold for one destination. Its transitions
// return a new value, and leave the old one as it was.
type actualState struct {
	routes []cloudprovider.Route
	// recent is nil while nothing has happened lately. It is replaced, and never changed.
	recent *recent
	// staleListings is the number of listings that began too early to count.
	staleListings int32
	phase         phase
	// inLastListing means that the latest listing was believed, and no create has followed.
	inLastListing bool
	// confirmCreates means that a create has reported success and left no route, so that
	// the next counts only once a listing shows it.
	confirmCreates bool
}

type recent struct {
	writes []write
	listAt time.Time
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
	// needsListing means that a listing was awaited before the repeat, and still is after it.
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

func (a actualState) lacksHandle() bool {
	return len(a.routes) == 1 && a.routes[0].Handle == noHandle{}
}

// writes returns our own, for as long as they outrank listings. Only the last can be a create.
func (a actualState) writes() []write { return ptr.Deref(a.recent, recent{}).writes }

// lastWrite returns the latest of them, or nil.
func (a actualState) lastWrite() *write {
	if writes := a.writes(); len(writes) > 0 {
		return &writes[len(writes)-1]
	}
	return nil
}

// listAt returns when a listing is wanted, or zero.
func (a actualState) listAt() time.Time { return ptr.Deref(a.recent, recent{}).listAt }

func (a actualState) withRecent(writes []write, listAt time.Time) actualState {
	a.recent = nil
	if len(writes) > 0 || !listAt.IsZero() {
		a.recent = &recent{writes, listAt}
	}
	return a
}

func (a actualState) withListAt(at time.Time) actualState { return a.withRecent(a.writes(), at) }

func (a actualState) editLastWrite(edit func(*write)) actualState {
	a = a.withRecent(slices.Clone(a.writes()), a.listAt())
	edit(a.lastWrite())
	return a
}

// askForListing wants a listing that begins after now. Writes go on meanwhile.
func (a actualState) askForListing(now moment) actualState {
	a.staleListings = now.listings
	return a.withListAt(now.Time)
}

// awaitListing holds the writes until a listing that begins after now. A call that is in
// flight ends first.
func (a actualState) awaitListing(now moment) actualState {
	if a.phase != writing {
		a.phase = awaitingListing
	}
	return a.askForListing(now)
}

func (a actualState) callBegun() actualState {
	a.phase = writing
	return a.withListAt(time.Time{})
}

// callEnded is followed by the transition for the call's outcome, if it had any effect.
func (a actualState) callEnded(now moment) actualState {
	a.phase = current
	if !a.listAt().IsZero() {
		return a.awaitListing(now) // One was asked for during the call.
	}
	return a
}

// wrote records a create or a delete. It overrides any create before it.
func (a actualState) wrote(w write, now moment) actualState {
	w.at, w.until = now.Time, now.Add(listingLag)
	var kept []write
	for _, old := range a.writes() {
		if old.effect == created && !old.node.hasClaimOn(old.route.Destination) {
			// A delete was meant for this route, however a listing described it.
			old.effect, old.at, old.until = w.effect, w.at, w.until
		}
		if old.effect != created && now.Before(old.until) {
			kept = append(kept, old)
		}
	}
	a = a.withRecent(append(kept, w), a.listAt())
	a.staleListings = now.listings
	switch w.effect {
	case created:
		a.routes, a.inLastListing = []cloudprovider.Route{w.route}, false
	case deleted:
		if i := slices.IndexFunc(a.routes, func(r cloudprovider.Route) bool { return sameRoute(r, w.route) }); i >= 0 {
			a.routes = slices.Concat(a.routes[:i], a.routes[i+1:])
		}
	case perhapsDeleted:
		a = a.awaitListing(now)
	}
	return a
}

// perhapsCreated follows a create of unknown outcome. From then on, a listing that
// shows the route which was there before may be older than the create.
func (a actualState) perhapsCreated(mayOverwrite bool, now moment) actualState {
	switch last := a.lastWrite(); {
	case last != nil && last.effect != created:
		a = a.editLastWrite(func(w *write) { w.perhapsCreated = true })
	case last == nil && mayOverwrite:
		a = a.wrote(write{effect: perhapsDeleted, perhapsCreated: true}, now)
	}
	return a.awaitListing(now)
}

// repeated follows the repeat of a create. A failure may only mean that the route was
// there all along, so it is left to a listing.
func (a actualState) repeated(again write, succeeded bool, now moment) actualState {
	a = a.editLastWrite(func(w *write) {
		w.at, w.repeats, w.overlapped, w.lost = now.Time, w.repeats+1, again.overlapped, false
		if succeeded {
			w.route, w.until = again.route, now.Add(listingLag)
		}
	})
	if !succeeded {
		return a.awaitListing(now)
	}
	a.routes, a.staleListings = []cloudprovider.Route{again.route}, now.listings
	if a.lastWrite().needsListing {
		return a.awaitListing(now)
	}
	return a.withListAt(now.Add(repeatAfter))
}

// repeatThrottled follows a repeat that the cloud did not take up, and so is still due.
func (a actualState) repeatThrottled() actualState {
	if a.phase == current {
		a.phase = awaitingRepeat
	}
	return a
}

// expireWrites drops the writes that a listing which began at that time must show.
func (a actualState) expireWrites(began time.Time) actualState {
	expired := func(w write) bool { return !began.Before(w.until) }
	return a.withRecent(dropFunc(slices.Clone(a.writes()), expired), a.listAt())
}

// listingAgrees takes the routes of a listing that shows our writes. Even unchanged
// routes are taken, since a delete needs the latest handle.
func (a actualState) listingAgrees(routes []cloudprovider.Route) actualState {
	a.confirmCreates = a.confirmCreates && (sameState(a.routes, routes) || !slices.ContainsFunc(routes, isLive))
	a.phase, a.routes, a.inLastListing = current, routes, true
	return a.withListAt(time.Time{})
}

// listingDisagrees follows a listing that does not show our writes, and asks for another.
func (a actualState) listingDisagrees(now time.Time) actualState {
	last := a.lastWrite()
	// If someone is waiting, ask again when the write is twice as old.
	if sooner := now.Add(max(now.Sub(last.at), firstRetry)); a.phase == awaitingListing && sooner.Before(last.until) {
		return a.withListAt(sooner)
	}
	return a.withListAt(last.until)
}

// listingLacksRoute is listingDisagrees for one that has no route where we created one
// that is still wanted.
func (a actualState) listingLacksRoute(age listingAge, now time.Time) actualState {
	last := a.lastWrite()
	repeatAt, lost := last.at.Add(repeatAfter<<last.repeats), last.wasUndone(age)
	a = a.listingDisagrees(now)
	switch {
	case last.repeats == maxRepeats || a.confirmCreates:
	case lost || !age.began.Before(repeatAt):
		needsListing := last.needsListing || a.phase == awaitingListing
		a = a.editLastWrite(func(w *write) { w.lost, w.needsListing = lost, needsListing })
		a.phase, a.inLastListing = awaitingRepeat, true
	case repeatAt.Before(a.listAt()):
		a = a.withListAt(repeatAt)
	}
	return a
}

// sameState reports whether two lists of routes would be classified alike.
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
