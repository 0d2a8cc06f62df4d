package routes

import (
	"errors"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// How long listings must fail before a create stops waiting for one: if none has ever
// succeeded, and otherwise.
const (
	waitForFirstListing = 30 * time.Second
	waitForLaterListing = 10 * time.Minute
)

var (
	errUndelivered = errors.New("the cloud created a route that does not deliver; " +
		"check that the instance is running and may forward packets")
	errVanished = errors.New("the provider reports success, but lists no live route; " +
		"check that it gives each of a Node's routes its own name")
)

// action is the next step towards a destination's next write.
type action uint8

const (
	// doNothing means that no write is due, or that a call or a listing must end first.
	doNothing action = iota
	sendWrite
	readRoutes
	readNodes
	lookUpMachine
)

// operation is one write to a destination: a create, or else a delete.
type operation struct {
	create bool
	// owner is the destination's Node, which a delete may lack.
	owner *node
	// target is the owner as a create describes it.
	target cloudprovider.RouteTarget
	// withoutListing means that no listing has shown what the create may meet.
	withoutListing bool
	// repeat means that the create has worked before, and listings lack its route.
	repeat bool
	// removal is what a delete is for, or the working route that a create is tried beside.
	removal
}

func (op operation) equal(other operation) bool {
	if op.create != other.create || op.repeat != other.repeat || op.working != other.working {
		return false
	}
	if op.create {
		return op.owner == other.owner && sameRequest(op.target, other.target)
	}
	return sameRoute(op.route, other.route)
}

// operations lists what dec asks for, in order.
func (dec decision) operations() []operation {
	var ops []operation
	for _, r := range dec.remove {
		ops = append(ops, operation{owner: dec.owner, removal: r})
	}
	if dec.create {
		ops = append(ops, dec.createOperation())
	}
	return ops
}

func (dec decision) createOperation() operation {
	return operation{create: true, owner: dec.owner, target: dec.owner.target()}
}

// next returns d's next write, and the next step towards it.
func (t *table) next(d *destination, now time.Time) (op operation, step action) {
	switch dec := t.decide(d); {
	case d.phase == writing:
		return op, doNothing
	case t.createsWithoutListing(d, dec, now):
		op = dec.createOperation()
		op.withoutListing = true
	case d.phase == awaitingListing:
		return op, doNothing
	case d.phase == awaitingRepeat && dec.state == StateRouted && dec.owner == d.lastWrite().node:
		op = dec.createOperation()
		op.repeat = true
	case d.phase == awaitingRepeat, len(dec.remove) > 0 && d.lacksHandle():
		return op, readRoutes
	// Guard: a working route stays until its replacement is known to be possible.
	case dec.replacesWorkingRoute() && d.replacementFor(dec.owner, now) != possible:
		op = dec.createOperation()
		op.removal = dec.remove[slices.IndexFunc(dec.remove, func(r removal) bool { return r.working })]
		if t.onlyLacksLookup(d.replacementFor(dec.owner, now), op.route) {
			return op, lookUpMachine
		}
	case dec.hasWork():
		op = dec.operations()[0]
		op.withoutListing = op.create && !t.listed
	default:
		return op, doNothing
	}
	return op, t.checkEvidence(d, op, now)
}

// createsWithoutListing reports whether d's Node would wait in vain for a listing, and
// can do no harm without: it repeats its own create, or follows a Node that we saw go.
func (t *table) createsWithoutListing(d *destination, dec decision, now time.Time) bool {
	wait := waitForLaterListing
	if !t.listed {
		wait = waitForFirstListing
	}
	keepsFailing := t.listErr != nil && now.Sub(t.failingSince) >= wait && t.listings > d.staleListings+1
	return d.phase == awaitingListing && keepsFailing && dec.create && !dec.replacesWorkingRoute()
}

// finish takes the result of op. It reports whether op is known to have worked.
func (t *table) finish(d *destination, op operation, result write, err error, now moment) bool {
	d.actualState = d.callEnded(now)
	for i := range d.former {
		d.former[i].asOf = now.Time
	}
	if t.hold.active && op.create && d.retry == nil {
		d.actualState = d.askForListing(now) // The count of matching routes has changed.
	}
	switch {
	case op.repeat && errors.Is(err, cloudprovider.ErrThrottled):
		d.actualState = d.repeatThrottled()
	case op.repeat:
		d.actualState = d.repeated(result, err == nil, now)
	case op.create && err == nil:
		t.created(d, op, result, now)
	case op.create:
		t.createFailed(d, op, err, now)
	case err == nil || errors.Is(err, cloudprovider.ErrNotFound):
		t.deleted(d, op, now)
		return true
	default:
		if cloudprovider.KindOf(err) == nil {
			d.actualState = d.wrote(write{effect: perhapsDeleted, route: op.route}, now)
		}
		t.fail(d, op, err, now.Time)
	}
	return err == nil
}

func (t *table) created(d *destination, op operation, w write, now moment) {
	n := op.owner
	if !n.isTargetOf(w.route) && op.target.ProviderID == n.object.Spec.ProviderID {
		n.alias = new(w.route.Target)
	}
	d.actualState = d.wrote(w, now)
	if !d.lacksHandle() {
		n.possibleAlias = nil
	}
	if op.working {
		d.replacement = &replacement{n, possible, now.Time}
	}
	// An earlier route may be there too, and take half the traffic. A listing that
	// shows this create will show that one.
	mayBeShared := op.working || d.former != nil && slices.Contains(d.claimants, n)
	if mayBeShared && d.ours && t.listed && (t.listErr == nil || op.working) {
		d.actualState = d.awaitListing(now)
	} else if mayBeShared {
		d.former = nil
	}

	t.checkAddresses(d, n, now)
	switch {
	case w.route.Blackhole || w.route.Partial || isOutdated(w.route, op.target.Addresses):
		t.fail(d, op, errUndelivered, now.Time)
	case !d.lacksHandle():
	case d.confirmCreates:
		d.actualState = d.awaitListing(now)
	case n.possibleAlias != nil:
		d.actualState = d.askForListing(now)
	}
}

func (t *table) createFailed(d *destination, op operation, err error, now moment) {
	switch kind := cloudprovider.KindOf(err); {
	case errors.Is(kind, cloudprovider.ErrAlreadyExists):
		d.replacement = &replacement{op.owner, destinationTaken, now.Time}
		if op.working && t.onlyLacksLookup(destinationTaken, op.route) {
			return // That is the answer which the create was tried for.
		}
		d.actualState = d.awaitListing(now)
	case kind == nil:
		d.replacement = &replacement{op.owner, errorUnclear, now.Time}
		// Guard: a listing settles an unknown outcome.
		d.actualState = d.perhapsCreated(op.withoutListing || op.working && !op.route.UniqueHandle, now)
	case op.withoutListing && t.listed:
		d.actualState = d.awaitListing(now) // A listing may have come during the call, and passed d by.
	}
	// If the Node changed during the call, the next attempt is another request.
	if d.owner() == op.owner && sameRequest(op.target, op.owner.target()) {
		t.fail(d, op, err, now.Time)
	}
}

func (t *table) deleted(d *destination, op operation, now moment) {
	r := op.route
	d.actualState = d.wrote(write{effect: deleted, route: r}, now)
	// One delete accounts for one former claimant, though namesakes look alike.
	nameless := r.Blackhole && sameTarget(r.Target, cloudprovider.RouteTarget{})
	if i := slices.IndexFunc(d.former, func(f formerClaim) bool {
		return (nameless || f.isTargetOf(r)) && !slices.ContainsFunc(d.routes, f.isTargetOf)
	}); i >= 0 {
		d.former = without(d.former, d.former[i])
	}
	if len(d.routes) > len(t.decide(d).remove) {
		d.actualState = d.awaitListing(now) // A cloud that deletes by destination has taken the good route too.
	}
	if op.why == misdirected && r.Target.ProviderID == "" && t.nodeBehind(r) == nil {
		op.owner.possibleAlias = new(r.Target)
	}
	for _, other := range t.siblings(d, op) {
		other.actualState = other.awaitListing(now)
	}
}

// siblings returns the other destinations of the Node that a deleted route led to. A
// provider that deletes by Node name takes their routes too.
func (t *table) siblings(d *destination, op operation) []*destination {
	if n := t.nodeBehind(op.route); n != nil && !op.create {
		return without(slices.Clone(n.claims), d)
	}
	return nil
}
