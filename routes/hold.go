package routes

import (
	"net/netip"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// The list of Nodes may be the wrong one: the kubeconfig is another cluster's, or etcd
// was restored. Working routes then seem to have no Node. This file tells when to
// suspect that. It remembers nothing that a restart would have to.

const (
	// routesPerNode is how many routes one Node may find taken, without that being odd.
	routesPerNode = 2
	// recheckHeldAfter is how often the machines behind held routes are looked up.
	recheckHeldAfter = 5 * time.Minute
)

// hold compares the routes that match a Node with the unexplained ones, as of the last listing.
type hold struct {
	matched int
	// unexplained are the destinations that have such a route.
	unexplained map[*destination]bool
	// active means that there are too many of those for any to go.
	active bool
	// provisional means that the creates which are under way would end the hold.
	provisional bool
}

// goneMachines are the targets of held routes that the cloud called gone at one time.
type goneMachines struct {
	targets map[netip.Prefix][]cloudprovider.RouteTarget
	asOf    time.Time
}

// mayWork reports whether r may carry traffic that someone wants.
func (t *table) mayWork(d *destination, r cloudprovider.Route) bool {
	isTarget := func(gone cloudprovider.RouteTarget) bool { return sameTarget(gone, r.Target) }
	return !r.Blackhole && !slices.ContainsFunc(t.gone.targets[d.prefix], isTarget) && !d.formerTarget(r).seenToEnd
}

// isUnexplained reports whether r works, and no Node accounts for it: none has its
// destination, or it leads past that one to a machine that is no Node.
func (t *table) isUnexplained(d *destination, r cloudprovider.Route) bool {
	if !d.ours || r.Foreign || !t.mayWork(d, r) {
		return false
	}
	owner, target := d.owner(), t.nodeBehind(r)
	if owner == nil {
		return target == nil || !target.excluded && !target.hasMalformedCIDR
	}
	return target == nil && !owner.excluded && t.classify(d, owner, r) == misdirected
}

func (t *table) hasUnexplained(d *destination, routes []cloudprovider.Route) bool {
	return slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return t.isUnexplained(d, r) })
}

// updateHold is given the destinations that a listing touched, which include all that
// have an unexplained route. Unmerged counts the further orphans that it showed where a
// write of ours kept it from being believed.
func (t *table) updateHold(touched []*destination, unmerged int, now time.Time) {
	if now.Sub(t.gone.asOf) >= recheckHeldAfter {
		t.gone.targets = nil
	}
	h := hold{unexplained: map[*destination]bool{}}
	orphans, inTheWay := unmerged, 0
	for _, d := range touched {
		if !t.hasUnexplained(d, d.routes) {
			continue
		}
		h.unexplained[d] = true
		if d.isClaimed() {
			inTheWay++
		} else {
			orphans++
		}
	}
	if len(h.unexplained) > 0 {
		outnumber := func(matched int) bool { return orphans > matched || inTheWay > max(matched, routesPerNode) }
		matched, expected := t.countMatches()
		h.matched, h.active, h.provisional = matched, outnumber(matched), !outnumber(matched+expected)
	}
	t.hold = h
}

// countMatches returns how many destinations have a route to their Node, and how many
// more are about to.
func (t *table) countMatches() (matched, expected int) {
	for _, d := range t.destinations {
		switch owner := d.owner(); {
		case owner == nil:
			// A Node with a new Pod CIDR is sure to get a route, though not in a dry run.
			if t.dryRun && slices.ContainsFunc(d.routes, t.leadsToUnroutedNode) {
				matched++
			}
		case slices.ContainsFunc(d.routes, owner.isTargetOf): // Even a blackhole shows that the Node is ours.
			matched++
		case !owner.excluded && !isCalledRouted(owner.object) && d.retry == nil:
			expected++
		}
	}
	return matched, expected
}

func (t *table) leadsToUnroutedNode(r cloudprovider.Route) bool {
	n := t.nodeBehind(r)
	lacksRoute := func(d *destination) bool { return len(d.routes) == 0 }
	return n != nil && !r.Blackhole && slices.ContainsFunc(n.claims, lacksRoute)
}

// heldRoutesToLookUp returns the unexplained routes whose machines a lookup could find.
func (t *table) heldRoutesToLookUp() (held []cloudprovider.Route) {
	for _, d := range t.sortedDestinations() {
		for _, r := range d.routes {
			_, notAddress := netip.ParseAddr(r.Target.NodeName)
			namesMachine := r.Target.ProviderID != "" || r.Target.NodeName != "" && notAddress != nil
			if namesMachine && t.isUnexplained(d, r) && t.nodeBehind(r) == nil {
				held = append(held, r)
			}
		}
	}
	return held
}
