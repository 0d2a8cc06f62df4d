package routes

import (
	"context"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// The list of Nodes may be the wrong one: the kubeconfig is another cluster's, or etcd
// was restored. Working routes then seem to have no Node. This file tells when to
// suspect that. It remembers nothing that a restart would have to.

const (
	// routesPerNode is how many routes one Node may find taken, without that being odd.
	routesPerNode = 2
	// recheckHeldAfter is how often the machines behind held routes are looked up.
	recheckHeldAfter = 5 * time.Minute
	lookupTimeout    = 30 * time.Second
	maxWitnesses     = 3
)

// census compares the working routes that match a Node with the unexplained ones, as of
// the last listing.
type census struct {
	matched, unexplained int
	// counted are the destinations of the unexplained routes.
	counted map[*destination]bool
	// holds means that there are too many of those for any to go.
	holds bool
	// provisional means that the creates which are under way would end the hold.
	provisional bool
}

// mayWork reports whether r may carry traffic that someone wants.
func (t *table) mayWork(d *destination, r cloudprovider.Route) bool {
	gone := slices.ContainsFunc(t.gone[d.prefix], func(g cloudprovider.RouteTarget) bool { return sameTarget(g, r.Target) })
	return !r.Blackhole && !gone && !d.formerTarget(r).witnessed
}

// isUnexplained reports whether r works, and no Node accounts for it: none has its
// destination, or it leads past that one to a machine that is no Node.
func (t *table) isUnexplained(d *destination, r cloudprovider.Route) bool {
	if !d.ours || r.Foreign || !t.mayWork(d, r) {
		return false
	}
	owner, target := d.owner(), t.nodeBehind(r)
	if owner == nil {
		return target == nil || !target.excluded && len(target.malformed) == 0
	}
	return target == nil && !owner.excluded && t.judge(d, owner, r) == misdirected
}

// takeCensus is given the destinations that a listing touched, which include all that
// have an unexplained route.
func (t *table) takeCensus(touched []*destination, now time.Time) (c census) {
	if now.Sub(t.lookedUpAt) >= recheckHeldAfter {
		t.gone = nil
	}
	var orphans, inTheWay, expected int
	for _, d := range touched {
		if !slices.ContainsFunc(d.routes, func(r cloudprovider.Route) bool { return t.isUnexplained(d, r) }) {
			continue
		}
		if c.counted == nil {
			c.counted = map[*destination]bool{}
		}
		if c.counted[d] = true; d.isClaimed() {
			inTheWay++
		} else {
			orphans++
		}
	}
	if c.unexplained = orphans + inTheWay; c.unexplained == 0 {
		return c
	}
	for _, d := range t.destinations {
		switch owner := d.owner(); {
		case owner == nil:
			// A Node with a new Pod CIDR is sure to get a route, though not in a dry run.
			if t.dryRun && slices.ContainsFunc(d.routes, t.leadsToUnroutedNode) {
				c.matched++
			}
		case slices.ContainsFunc(d.routes, owner.isTargetOf): // Even a blackhole shows that the Node is ours.
			c.matched++
		case !owner.excluded && !owner.calledRouted() && d.retry == nil:
			expected++
		}
	}
	outnumber := func(matched int) bool { return orphans > matched || inTheWay > max(matched, routesPerNode) }
	c.holds, c.provisional = outnumber(c.matched), !outnumber(c.matched+expected)
	return c
}

func (t *table) leadsToUnroutedNode(r cloudprovider.Route) bool {
	n := t.nodeBehind(r)
	return n != nil && !r.Blackhole && slices.ContainsFunc(n.claims, func(d *destination) bool { return len(d.routes) == 0 })
}

// namesMachine reports whether a lookup could find the target.
func namesMachine(target cloudprovider.RouteTarget) bool {
	_, notAddress := netip.ParseAddr(target.NodeName)
	return target.ProviderID != "" || target.NodeName != "" && notAddress != nil
}

// findGoneTargets asks the cloud about the machines behind held routes, since not every
// provider lists a route to a machine that is gone as a blackhole. It reports whether
// any is gone, and asks at most once in recheckHeldAfter.
func (s *syncer) findGoneTargets(ctx context.Context) bool {
	s.mu.Lock()
	t, began := s.table, time.Now()
	if s.instances == nil || !t.census.holds || began.Sub(t.lookedUpAt) < recheckHeldAfter {
		s.mu.Unlock()
		return false
	}
	var held []cloudprovider.Route
	for _, d := range t.sortedDestinations() {
		for _, r := range d.routes {
			if t.isUnexplained(d, r) && t.nodeBehind(r) == nil && namesMachine(r.Target) {
				held = append(held, r)
			}
		}
	}
	witnesses := t.witnesses(held)
	s.mu.Unlock()

	// A mere not-found counts only if the same kind of question finds a Node's machine.
	// Like a Node's, a route's deletion takes two answers.
	held = s.keepGone(ctx, held, true)
	trusted := len(held) > 0 && slices.ContainsFunc(s.lookUp(ctx, witnesses...), exists)
	held = s.keepGone(ctx, held, trusted)

	s.mu.Lock()
	defer s.mu.Unlock()
	t.gone, t.lookedUpAt = map[netip.Prefix][]cloudprovider.RouteTarget{}, began
	for _, r := range held {
		t.gone[r.Destination.Masked()] = append(t.gone[r.Destination.Masked()], r.Target)
	}
	return len(held) > 0
}

// witnesses returns a few Nodes, described with no more than the routes' targets are.
func (t *table) witnesses(routes []cloudprovider.Route) (found []*v1.Node) {
	byName := slices.ContainsFunc(routes, func(r cloudprovider.Route) bool { return r.Target.ProviderID == "" })
	for _, n := range t.sortedNodes() {
		if target := n.target(); !n.excluded && !n.silent() && len(found) < maxWitnesses {
			if byName {
				target.ProviderID = ""
			}
			found = append(found, nodeFor(target))
		}
	}
	return found
}

func nodeFor(target cloudprovider.RouteTarget) *v1.Node {
	return &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: target.NodeName}, Spec: v1.NodeSpec{ProviderID: target.ProviderID}}
}

// keepGone returns those of the routes whose machines the cloud calls gone.
func (s *syncer) keepGone(ctx context.Context, routes []cloudprovider.Route, notFoundCounts bool) (gone []cloudprovider.Route) {
	targets := make([]*v1.Node, len(routes))
	for i, r := range routes {
		targets[i] = nodeFor(r.Target)
	}
	// These must not slow the lookups that a failover waits for.
	for i, status := range s.lookUp(call.With(ctx, call.Options{Class: call.Retry}), targets...) {
		if status.State == cloudprovider.InstanceGone && (notFoundCounts || status.Terminated && !status.MayBeForeign) {
			gone = append(gone, routes[i])
		}
	}
	return gone
}

func exists(status cloudprovider.InstanceStatus) bool {
	return status.State == cloudprovider.InstancePresent || status.State == cloudprovider.InstanceStopped
}

// lookUp returns a status for each Node.
func (s *syncer) lookUp(ctx context.Context, nodes ...*v1.Node) []cloudprovider.InstanceStatus {
	if len(nodes) == 0 {
		return nil
	}
	opts := call.From(ctx)
	opts.Timeout = lookupTimeout
	statuses, err := s.instances.LookupInstances(call.With(ctx, opts), cloudprovider.LookupInstancesRequest{Nodes: nodes})
	if err != nil {
		return slices.Repeat([]cloudprovider.InstanceStatus{{Err: err}}, len(nodes))
	}
	return statuses
}
