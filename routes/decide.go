package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// standing is what one route is worth.
type standing int

const (
	// delivers: it leads to the destination's Node.
	delivers standing = iota
	// partial: it does so in only some route tables.
	partial
	// unverified: it names an instance, and the Node does not yet say which is its own.
	unverified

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
}

func (v verdict) hasWork() bool { return v.create || len(v.remove) > 0 }

// decide says what should become of d. It changes nothing.
func (t *table) decide(d *destination) verdict {
	switch owner := d.owner(); {
	case owner == nil && !d.ours:
		return verdict{state: StateForeign}
	case owner == nil:
		return t.decideUnclaimed(d)
	case owner.excluded:
		return verdict{state: StateExcluded, owner: owner}
	case !t.listed && len(d.routes) == 0 && slices.ContainsFunc(d.claimants, (*node).calledRoutable):
		// With no listing to go by, only new Nodes get routes.
		return verdict{state: StateUnverified, owner: owner}
	default:
		return t.decideClaimed(d, owner)
	}
}

func (t *table) decideUnclaimed(d *destination) verdict {
	v := verdict{state: StateHeld}
	for _, r := range d.routes {
		switch n := t.nodeBehind(r); {
		case n != nil && n.excluded:
			v.state = StateExcluded
		case r.Blackhole:
			v.remove = append(v.remove, removal{r, blackhole})
		case n != nil && len(n.malformed) > 0:
			// This may be what the malformed Pod CIDR stands for.
		case len(t.nodes) == 0 && d.formerTarget(r) == nil:
			// No Nodes at all is likelier the wrong cluster than an empty one.
		default:
			v.remove = append(v.remove, removal{r, orphaned})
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
	for _, r := range d.routes {
		s := t.judge(d, owner, r)
		has[s] = true
		if d.ours && s >= blackhole && (s != blackhole || !owner.silent()) {
			v.remove = append(v.remove, removal{r, s})
		}
	}
	switch {
	case v.rival != nil:
		v.state = StateContested
	case !d.ours && (has[misdirected] || has[inherited] && has[delivers]):
		// A create might overwrite a route that is not ours to remove.
		v.state = StateContested
	case has[unverified]:
		v.state = StateUnverified
	case has[delivers] && v.hasWork():
		v.state = StateStale
	case has[delivers]:
		v.state = StateRouted
	case has[blackhole] && owner.silent():
		v.state = StateStopped
	default:
		v.state, v.create = StateMissing, true
	}
	return v
}

// judge says what r, a route of d, is worth to n.
func (t *table) judge(d *destination, n *node, r cloudprovider.Route) standing {
	former := d.formerTarget(r)
	lacksID := r.Target.ProviderID != "" && n.object.Spec.ProviderID == ""
	switch {
	case r.Blackhole:
		return blackhole
	case former != nil && lacksID && former.object.Name == n.object.Name && former.object.Spec.ProviderID != "":
		return unverified // The same machine may have registered again.
	case slices.ContainsFunc(d.former, func(f *node) bool { return f.isTargetOf(r) && !sameMachine(r, f, n) }):
		return inherited
	case !n.isTargetOf(r):
		if lacksID && r.Target.NodeName == "" && t.nodeBehind(r) == nil {
			return unverified
		}
		return misdirected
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
