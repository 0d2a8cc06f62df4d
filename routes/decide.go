package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// routeClass says where one route leads, and so whether it may stay.
type routeClass uint8

const (
	// delivers: it leads to the destination's Node.
	delivers routeClass = iota
	// partial: it does so in only some route tables.
	partial
	// defective: it leads there and drops packets, as a new one would.
	defective
	// unverified: it names an instance, and the Node does not yet say which is its own.
	unverified
	// foreign: it leads to another cluster's machine.
	foreign

	// The rest are reasons to delete a route.

	blackhole
	// inherited: it leads to a Node that had the destination before.
	inherited
	// misdirected: it leads elsewhere, or names no target.
	misdirected
	// outdated: it was built from addresses that the Node no longer has.
	outdated
	// orphaned: no Node has its destination.
	orphaned
)

func (c routeClass) isRemovable() bool { return c >= blackhole }

// decision is what should become of one destination.
type decision struct {
	state State
	owner *node
	// yieldsTo is the overlapping destination that goes before this one, if any.
	yieldsTo *destination
	// remove comes first. Where a cloud deletes by destination, a delete after
	// the create would take the new route with it.
	remove []removal
	create bool
}

type removal struct {
	route cloudprovider.Route
	why   routeClass
	// working means that someone may still rely on the route.
	working bool
}

func (dec decision) hasWork() bool { return dec.create || len(dec.remove) > 0 }

// replacesWorkingRoute reports whether the create needs a working route out of its way.
func (dec decision) replacesWorkingRoute() bool {
	return dec.create && slices.ContainsFunc(dec.remove, func(r removal) bool { return r.working })
}

// decide says what should become of d.
func (t *table) decide(d *destination) decision {
	calledRouted := func(n *node) bool { return isCalledRouted(n.object) }
	switch owner := d.owner(); {
	case owner == nil && !d.ours:
		return decision{state: StateForeign}
	case owner == nil:
		return t.decideUnclaimed(d)
	// Guard: the route controller leaves an excluded Node alone.
	case owner.excluded:
		return decision{state: StateExcluded, owner: owner}
	case !t.listed && len(d.routes) == 0 && slices.ContainsFunc(d.claimants, calledRouted):
		// With no listing to go by, a Node that was given its routes is taken to have them.
		return decision{state: StateUnverified, owner: owner}
	default:
		return t.decideClaimed(d, owner)
	}
}

func (t *table) decideUnclaimed(d *destination) decision {
	dec := decision{state: StateHeld}
	for _, r := range d.routes {
		switch n := t.nodeBehind(r); {
		// Guard: a route to another cluster's machine stays.
		case d.wouldHarmForeign(r):
			dec.state = StateForeign
		// Guard: the route controller leaves an excluded Node alone.
		case n != nil && n.excluded:
			dec.state = StateExcluded
		case r.Blackhole:
			dec.remove = append(dec.remove, removal{route: r, why: blackhole})
		case n != nil && n.hasMalformedCIDR:
			// This may be what the malformed Pod CIDR stands for.
		// Guard: working routes stay while they outnumber those of the Nodes.
		case t.hold.active && t.isUnexplained(d, r):
		default:
			dec.remove = append(dec.remove, removal{r, orphaned, t.mayWork(d, r)})
		}
	}
	if dec.hasWork() {
		dec.state = StateStale
	}
	return dec
}

func (t *table) decideClaimed(d *destination, owner *node) decision {
	dec := decision{owner: owner, yieldsTo: t.yieldsTo(d)}
	var has [orphaned]bool
	var blocked, held bool
	for _, r := range d.routes {
		class := t.classify(d, owner, r)
		has[class] = true
		lostAddress := class == outdated && !covers(owner.target().Addresses, r.Target.Addresses)
		working := class.isRemovable() && t.mayWork(d, r) && !lostAddress
		switch {
		case class == foreign:
			blocked = true
		case !class.isRemovable():
		// Guard: an Unknown Node keeps its blackhole.
		case class == blackhole && owner.isUnknown():
		case !d.ours || d.wouldHarmForeign(r):
			blocked = blocked || class != outdated
		// Guard: working routes stay while they outnumber those of the Nodes.
		case class == misdirected && t.hold.active && isCalledRoutable(owner.object) && t.isUnexplained(d, r):
			held = true
		case working && dec.yieldsTo != nil: // Nothing would take its place.
		default:
			dec.remove = append(dec.remove, removal{r, class, working})
		}
	}
	switch {
	case held:
		dec.state, dec.remove = StateHeld, nil
	case dec.yieldsTo != nil:
		dec.state = StateContested
	// Guard: a route that is not ours is not overwritten.
	case blocked && (!has[delivers] || has[foreign] || has[misdirected] || has[inherited]):
		dec.state = StateContested
	case has[unverified]:
		dec.state = StateUnverified
	case has[delivers] && dec.hasWork():
		dec.state = StateStale
	case has[delivers]:
		dec.state = StateRouted
	case has[defective]:
		dec.state = StateDefective
	case has[blackhole] && owner.isUnknown():
		dec.state = StateStopped
	default:
		dec.state, dec.create = StateMissing, true
	}
	return dec
}

// wouldHarmForeign reports whether deleting r may take a route to another cluster's machine.
func (d *destination) wouldHarmForeign(r cloudprovider.Route) bool {
	isForeign := func(r cloudprovider.Route) bool { return r.Foreign }
	return r.Foreign || !r.UniqueHandle && slices.ContainsFunc(d.routes, isForeign)
}

// classify says what r, a route of d, is to n.
func (t *table) classify(d *destination, n *node, r cloudprovider.Route) routeClass {
	former := d.formerTarget(r).node
	lacksID := r.Target.ProviderID != "" && n.object.Spec.ProviderID == ""
	matchesByName := (r.Target.ProviderID == "" || lacksID) && n.isTargetOf(r)
	madeForAnother := func(f formerClaim) bool { return f.isTargetOf(r) && !sameMachine(r, f.node, n) }
	switch {
	case r.Foreign && !n.isTargetOf(r):
		return foreign
	case r.Blackhole:
		return blackhole
	case former != nil && lacksID && former.object.Name == n.object.Name && former.object.Spec.ProviderID != "":
		return unverified // The same machine may have registered again.
	// Guard: a route that a successor has made for a namesake stays.
	case former != nil && matchesByName && isCalledRouted(n.object) && !isOutdated(r, n.target().Addresses):
		return delivers
	// Guard: a namesake does not inherit a route.
	case slices.ContainsFunc(d.former, madeForAnother):
		return inherited
	case !n.isTargetOf(r):
		if lacksID && r.Target.NodeName == "" && t.nodeBehind(r) == nil {
			return unverified
		}
		return misdirected
	case r.Defect != "":
		return defective
	case isOutdated(r, n.object.Status.Addresses):
		return outdated
	case r.Partial:
		return partial
	default:
		return delivers
	}
}

// sameMachine reports whether r, which leads to former, is proven to lead to n
// too. A name is no proof, because a namesake may be another machine.
func sameMachine(r cloudprovider.Route, former, n *node) bool {
	id := n.object.Spec.ProviderID
	if r.Target.ProviderID != "" {
		return id != "" && r.LeadsTo(n.target())
	}
	return id != "" && id == former.object.Spec.ProviderID
}

// isOutdated spares the route of a Node with no addresses, which could not get
// another.
func isOutdated(r cloudprovider.Route, addresses []v1.NodeAddress) bool {
	return r.FollowsAddresses && len(addresses) > 0 && !sameAddresses(r.Target.Addresses, addresses)
}
