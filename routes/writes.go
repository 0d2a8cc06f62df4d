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
	firstListingPatience = 30 * time.Second
	settlePatience       = 10 * time.Minute
)

var (
	errUndelivered = errors.New("the cloud created a route that does not deliver; " +
		"check that the instance is running and may forward packets")
	errVanished = errors.New("the provider reports success, but lists no live route; " +
		"check that it gives each of a Node's routes its own name")
)

// operation is one write to a destination: a create, or else a delete.
type operation struct {
	create bool
	// owner is the destination's Node, which a delete may lack.
	owner *node
	// target is the owner as a create describes it.
	target cloudprovider.RouteTarget
	// blind means that no listing has shown what the create may meet.
	blind bool
	// repeat means that the create is of a doubted route.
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

// operations lists what v asks for, in order.
func (v verdict) operations() []operation {
	var ops []operation
	for _, r := range v.remove {
		ops = append(ops, operation{owner: v.owner, removal: r})
	}
	if v.create {
		ops = append(ops, v.createOperation())
	}
	return ops
}

func (v verdict) createOperation() operation {
	return operation{create: true, owner: v.owner, target: v.owner.target()}
}

// next returns d's next write, and what that is still waiting for.
func (t *table) next(d *destination, now time.Time) (op operation, waitsFor need) {
	switch v := t.decide(d); {
	case d.phase == writing:
		return op, needsNoWrite
	case t.createsWithoutListing(d, v, now):
		op = v.createOperation()
		op.blind = true
	case d.phase == unsettled:
		return op, needsNoWrite
	case d.phase == doubted && v.state == StateRouted && v.owner == d.lastWrite().node:
		op = v.createOperation()
		op.repeat = true
	case d.phase == doubted, len(v.remove) > 0 && d.isUndescribed():
		return op, needsListing
	// Guard: a working route stays until its replacement is known to be possible.
	case v.replacesWorkingRoute() && d.finding(v.owner, now) != possible:
		op = v.createOperation()
		op.removal = v.remove[slices.IndexFunc(v.remove, func(r removal) bool { return r.working })]
		if t.onlyLacksLookup(d.finding(v.owner, now), op.route) {
			return op, needsLookup
		}
	case v.hasWork():
		op = v.operations()[0]
		op.blind = op.create && !t.listed
	default:
		return op, needsNoWrite
	}
	return op, t.evidenceNeeded(d, op, now)
}

// createsWithoutListing reports whether d's Node would wait in vain for a listing, and
// can do no harm without: it repeats its own create, or follows a Node that we saw go.
func (t *table) createsWithoutListing(d *destination, v verdict, now time.Time) bool {
	patience := settlePatience
	if !t.listed {
		patience = firstListingPatience
	}
	keepsFailing := t.listErr != nil && now.Sub(t.failingSince) >= patience && t.listings > d.staleListings+1
	return d.phase == unsettled && keepsFailing && v.create && !v.replacesWorkingRoute()
}

// finish takes the result of op. It reports whether op is known to have worked.
func (t *table) finish(d *destination, op operation, result write, err error, now moment) bool {
	d.belief = d.callEnded(now)
	for i := range d.former {
		d.former[i].asOf = now.Time
	}
	if t.census.holds && op.create && d.retry == nil {
		d.belief = d.askingForListing(now) // The count of matching routes has changed.
	}
	switch {
	case op.repeat && errors.Is(err, cloudprovider.ErrThrottled):
		if d.phase == settled {
			d.phase = doubted
		}
	case op.repeat:
		d.belief = d.repeated(result, err == nil, now)
	case op.create && err == nil:
		t.created(d, op, result, now)
	case op.create:
		t.createFailed(d, op, err, now)
	case err == nil || errors.Is(err, cloudprovider.ErrNotFound):
		t.deleted(d, op, now)
		return true
	default:
		if cloudprovider.KindOf(err) == nil {
			d.belief = d.withWrite(write{effect: perhapsDeleted, route: op.route}, now)
		}
		d.fail(op, err, now.Time)
	}
	return err == nil
}

func (t *table) created(d *destination, op operation, w write, now moment) {
	n := op.owner
	if !n.isTargetOf(w.route) && op.target.ProviderID == n.object.Spec.ProviderID {
		n.alias = new(w.route.Target)
	}
	if d.belief = d.withWrite(w, now); !d.isUndescribed() {
		n.possibleAlias = nil
	}
	if op.working {
		d.trial = &trial{n, possible, now.Time}
	}
	// An earlier route may be there too, and take half the traffic. A listing that
	// shows this create will show that one.
	mayBeShared := op.working || d.former != nil && slices.Contains(d.claimants, n)
	if mayBeShared && d.ours && t.listed && (t.listErr == nil || op.working) {
		d.belief = d.unsettledAt(now)
	} else if mayBeShared {
		d.former = nil
	}

	t.checkAddresses(d, n, now)
	switch {
	case w.route.Blackhole || w.route.Partial || isOutdated(w.route, op.target.Addresses):
		d.fail(op, errUndelivered, now.Time)
	case !d.isUndescribed():
	case d.distrusted:
		d.belief = d.unsettledAt(now)
	case n.possibleAlias != nil:
		d.belief = d.askingForListing(now)
	case w.overlapped && d.listAt.IsZero():
		// A provider that rewrites the whole table loses all but one of such writes.
		d.listAt = now.Add(doubtAfter)
	}
}

func (t *table) createFailed(d *destination, op operation, err error, now moment) {
	switch kind := cloudprovider.KindOf(err); {
	case errors.Is(kind, cloudprovider.ErrAlreadyExists):
		d.trial = &trial{op.owner, taken, now.Time}
		if op.working && t.onlyLacksLookup(taken, op.route) {
			return // That is the answer which the trial hoped for.
		}
		d.belief = d.unsettledAt(now)
	case kind == nil:
		d.trial = &trial{op.owner, unclear, now.Time}
		// Guard: a listing settles an unknown outcome.
		d.belief = d.perhapsCreated(op.blind || op.working && !op.route.UniqueHandle, now)
	case op.blind && t.listed:
		d.belief = d.unsettledAt(now) // A listing may have come during the call, and passed d by.
	}
	// If the Node changed during the call, the next attempt is another request.
	if d.owner() == op.owner && sameRequest(op.target, op.owner.target()) {
		d.fail(op, err, now.Time)
	}
}

func (t *table) deleted(d *destination, op operation, now moment) {
	r := op.route
	d.belief = d.withWrite(write{effect: deleted, route: r}, now)
	// One delete accounts for one former claimant, though namesakes look alike.
	nameless := r.Blackhole && sameTarget(r.Target, cloudprovider.RouteTarget{})
	if i := slices.IndexFunc(d.former, func(f formerClaim) bool {
		return (nameless || f.isTargetOf(r)) && !slices.ContainsFunc(d.routes, f.isTargetOf)
	}); i >= 0 {
		d.former = without(d.former, d.former[i])
	}
	if len(d.routes) > len(t.decide(d).remove) {
		d.belief = d.unsettledAt(now) // A cloud that deletes by destination has taken the good route too.
	}
	if op.why == misdirected && r.Target.ProviderID == "" && t.nodeBehind(r) == nil {
		op.owner.possibleAlias = new(r.Target)
	}
	for _, other := range t.siblings(d, op) {
		other.belief = other.unsettledAt(now)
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
