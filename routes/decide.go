package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// standing is what one route is worth.
type standing uint8

const (
	// delivers: it leads to the destination's Node.
	delivers standing = iota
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

func (s standing) isRemovable() bool { return s >= blackhole }

// verdict is the decision about one destination.
type verdict struct {
	state State
	owner *node
	// rival is the overlapping destination that this one yields to, if any.
	rival *destination
	// remove comes first. Where a cloud deletes by destination, a delete after
	// the create would take the new route with it.
	remove []removal
	create bool
}

type removal struct {
	route cloudprovider.Route
	why   standing
	// working means that someone may still rely on the route.
	working bool
}

func (v verdict) hasWork() bool { return v.create || len(v.remove) > 0 }

// replacesWorkingRoute reports whether the create needs a working route out of its way.
func (v verdict) replacesWorkingRoute() bool {
	return v.create && slices.ContainsFunc(v.remove, func(r removal) bool { return r.working })
}

// decide says what should become of d.
func (t *table) decide(d *destination) verdict {
	switch owner := d.owner(); {
	case owner == nil && !d.ours:
		return verdict{state: StateForeign}
	case owner == nil:
		return t.decideUnclaimed(d)
	// Guard: the route controller leaves an excluded Node alone.
	case owner.excluded:
		return verdict{state: StateExcluded, owner: owner}
	case !t.listed && len(d.routes) == 0 && slices.ContainsFunc(d.claimants, (*node).calledRouted):
		// With no listing to go by, a Node that was given its routes is taken to have them.
		return verdict{state: StateUnverified, owner: owner}
	default:
		return t.decideClaimed(d, owner)
	}
}

func (t *table) decideUnclaimed(d *destination) verdict {
	v := verdict{state: StateHeld}
	for _, r := range d.routes {
		switch n := t.nodeBehind(r); {
		// Guard: a route to another cluster's machine stays.
		case d.wouldHarmForeign(r):
			v.state = StateForeign
		// Guard: the route controller leaves an excluded Node alone.
		case n != nil && n.excluded:
			v.state = StateExcluded
		case r.Blackhole:
			v.remove = append(v.remove, removal{route: r, why: blackhole})
		case n != nil && len(n.malformed) > 0:
			// This may be what the malformed Pod CIDR stands for.
		// Guard: working routes stay while they outnumber those of the Nodes.
		case t.census.holds && t.isUnexplained(d, r):
		default:
			v.remove = append(v.remove, removal{r, orphaned, t.mayWork(d, r)})
		}
	}
	if v.hasWork() {
		v.state = StateStale
	}
	return v
}

func (t *table) decideClaimed(d *destination, owner *node) verdict {
	v := verdict{owner: owner, rival: d.rival()}
	var has [orphaned]bool
	var blocked, held bool
	for _, r := range d.routes {
		s := t.judge(d, owner, r)
		has[s] = true
		working := s.isRemovable() && t.mayWork(d, r) && (s != outdated || covers(owner.target().Addresses, r.Target.Addresses))
		switch {
		case s == foreign:
			blocked = true
		case !s.isRemovable():
		// Guard: an Unknown Node keeps its blackhole.
		case s == blackhole && owner.silent():
		case !d.ours || d.wouldHarmForeign(r):
			blocked = blocked || s != outdated
		// Guard: working routes stay while they outnumber those of the Nodes.
		case s == misdirected && t.census.holds && owner.calledRoutable() && t.isUnexplained(d, r):
			held = true
		case working && v.rival != nil: // Nothing would take its place.
		default:
			v.remove = append(v.remove, removal{r, s, working})
		}
	}
	switch {
	case held:
		v.state, v.remove = StateHeld, nil
	case v.rival != nil:
		v.state = StateContested
	// Guard: a route that is not ours is not overwritten.
	case blocked && (!has[delivers] || has[foreign] || has[misdirected] || has[inherited]):
		v.state = StateContested
	case has[unverified]:
		v.state = StateUnverified
	case has[delivers] && v.hasWork():
		v.state = StateStale
	case has[delivers]:
		v.state = StateRouted
	case has[defective]:
		v.state = StateDefective
	case has[blackhole] && owner.silent():
		v.state = StateStopped
	default:
		v.state, v.create = StateMissing, true
	}
	return v
}

// wouldHarmForeign reports whether deleting r may take a route to another cluster's machine.
func (d *destination) wouldHarmForeign(r cloudprovider.Route) bool {
	isForeign := func(r cloudprovider.Route) bool { return r.Foreign }
	return r.Foreign || !r.UniqueHandle && slices.ContainsFunc(d.routes, isForeign)
}

// judge says what r, a route of d, is worth to n.
func (t *table) judge(d *destination, n *node, r cloudprovider.Route) standing {
	former := d.formerTarget(r).node
	lacksID := r.Target.ProviderID != "" && n.object.Spec.ProviderID == ""
	switch {
	case r.Foreign && !n.isTargetOf(r):
		return foreign
	case r.Blackhole:
		return blackhole
	case former != nil && lacksID && former.object.Name == n.object.Name && former.object.Spec.ProviderID != "":
		return unverified // The same machine may have registered again.
	// Guard: a route that a successor has made for a namesake stays.
	case former != nil && (r.Target.ProviderID == "" || lacksID) && n.isTargetOf(r) && n.calledRouted() && !isOutdated(r, n.target().Addresses):
		return delivers
	// Guard: a namesake does not inherit a route.
	case slices.ContainsFunc(d.former, func(f formerClaim) bool { return f.isTargetOf(r) && !sameMachine(r, f.node, n) }):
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
