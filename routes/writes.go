package routes

import (
	"errors"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

var (
	errUndelivered = errors.New("the cloud created a route that does not deliver; check that the instance is running and may forward packets")
	errVanished    = errors.New("the provider reports success, but lists no live route; check that it gives each of a Node's routes its own name")
)

// operation is one write to a destination: a create, or else a delete.
type operation struct {
	create bool
	// owner is the destination's Node, which a delete may lack.
	owner *node
	// target is the owner as a create describes it.
	target cloudprovider.RouteTarget
	// blind means that no listing had yet shown what a create might meet.
	blind bool
	removal
}

func (op operation) equal(other operation) bool {
	if op.create != other.create {
		return false
	}
	if op.create {
		return op.owner == other.owner && sameRequest(op.target, other.target)
	}
	return sameRoute(op.route, other.route)
}

// write is a past operation that listings may not show yet.
type write struct {
	at     time.Time
	effect effect
	route  cloudprovider.Route
	// node is whom a route was created for.
	node *node
	// refilled means that a create of unknown outcome followed this delete, or was it.
	refilled bool
}

type effect int

const (
	created effect = iota
	deleted
	perhapsDeleted
)

// operations lists what v asks for, in order.
func (v verdict) operations() []operation {
	var ops []operation
	for _, r := range v.remove {
		ops = append(ops, operation{owner: v.owner, removal: r})
	}
	if v.create {
		ops = append(ops, operation{create: true, owner: v.owner, target: v.owner.target()})
	}
	return ops
}

// next returns the write that d needs now, if there is one and it may start.
func (t *table) next(d *destination) (op operation, ok bool) {
	if d.calling || d.unsettled {
		return op, false
	}
	ops := t.decide(d).operations()
	switch {
	case len(ops) == 0:
		d.trouble = nil
		return op, false
	case !ops[0].create && d.unlisted:
		t.unsettle(d)
		return op, false
	}
	ops[0].blind = ops[0].create && !t.listed
	return ops[0], true
}

// finish takes the result of op. It reports whether op is known to have worked.
func (t *table) finish(d *destination, op operation, route cloudprovider.Route, err error) bool {
	d.calling, d.formerAsOf = false, time.Now()
	kind := cloudprovider.KindOf(err)
	switch {
	case err == nil && op.create:
		t.successes++
		t.recordCreate(d, op, route)
		return true
	case err == nil || (!op.create && errors.Is(kind, cloudprovider.ErrNotFound)):
		t.successes++
		t.recordDelete(d, op)
		return true
	case kind == nil && !op.create:
		d.remember(write{effect: perhapsDeleted, route: op.route})
		t.unsettle(d)
	case kind == nil || errors.Is(kind, cloudprovider.ErrAlreadyExists):
		if n := len(d.writes); kind == nil && n > 0 && d.writes[n-1].effect != created {
			d.writes[n-1].refilled = true
		} else if kind == nil && n == 0 && op.blind {
			d.remember(write{effect: perhapsDeleted, refilled: true}) // Some clouds overwrite.
		}
		t.unsettle(d)
	case op.blind && t.listed:
		t.unsettle(d) // The first listing came during the call, and passed d by.
	}
	switch {
	case op.create && (d.owner() != op.owner || !sameRequest(op.target, op.owner.target())):
		// The Node changed during the call, so the next attempt is another request.
	case errors.Is(kind, cloudprovider.ErrThrottled):
		d.throttled(op, err)
	case errors.Is(kind, cloudprovider.ErrConflict):
		d.conflict(op, err, t.successes)
	default:
		d.fail(op, err)
	}
	return false
}

func (t *table) recordCreate(d *destination, op operation, route cloudprovider.Route) {
	n := op.owner
	switch d.unlisted = !route.Destination.IsValid(); {
	case d.unlisted:
		route = cloudprovider.Route{Destination: d.prefix, Target: op.target}
	case !n.isTargetOf(route) && op.target.ProviderID == n.object.Spec.ProviderID:
		n.alias, n.suspect = new(route.Target), nil
	default:
		n.suspect = nil
	}
	d.routes, d.fence = []cloudprovider.Route{route}, t.listings
	d.remember(write{effect: created, route: route, node: n})
	if slices.Contains(d.claimants, n) && d.former != nil {
		if d.ours && t.listed && t.listErr == nil {
			// An earlier Node's route may be there too, and take half the traffic.
			// A listing that shows this create will show that one.
			t.unsettle(d)
		} else {
			d.former = nil
		}
	}

	t.checkAddresses(d, n)
	switch {
	case route.Blackhole || route.Partial || isOutdated(route, op.target.Addresses):
		d.fail(op, errUndelivered)
	case d.unlisted && d.distrusted:
		t.unsettle(d)
	case d.unlisted && n.suspect != nil:
		t.askForListing(d)
	}
}

func (t *table) recordDelete(d *destination, op operation) {
	if i := slices.IndexFunc(d.routes, func(r cloudprovider.Route) bool { return sameRoute(r, op.route) }); i >= 0 {
		d.routes = slices.Delete(d.routes, i, i+1)
	}
	d.fence = t.listings
	d.remember(write{effect: deleted, route: op.route})
	d.accountFor(op.route)
	if len(d.routes) > len(t.decide(d).remove) {
		// A cloud that deletes by destination has taken the good route too.
		t.unsettle(d)
	}
	if op.why == misdirected && op.route.Target.ProviderID == "" && t.nodeBehind(op.route) == nil {
		op.owner.suspect = new(op.route.Target)
	}
}

// accountFor forgets the former claimant whose route was deleted. One delete
// accounts for one Node, though namesakes look alike.
func (d *destination) accountFor(r cloudprovider.Route) {
	nameless := r.Blackhole && sameTarget(r.Target, cloudprovider.RouteTarget{})
	for _, n := range d.former {
		if (nameless || n.isTargetOf(r)) && !slices.ContainsFunc(d.routes, n.isTargetOf) {
			d.former = without(d.former, n)
			return
		}
	}
}

// remember adds w, which overrides any create before it.
func (d *destination) remember(w write) {
	w.at = time.Now()
	for i := range d.writes {
		if old := &d.writes[i]; old.effect == created && !slices.Contains(d.claimants, old.node) {
			// A delete was meant for this route, however a listing described it.
			old.at, old.effect = w.at, w.effect
		}
	}
	d.writes = append(dropFunc(d.writes, func(old write) bool {
		return old.effect == created || w.at.Sub(old.at) >= listingLag
	}), w)
}
