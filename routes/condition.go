package routes

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// The reasons and messages are upstream's, which other components match on.
const (
	reasonRouted    = "RouteCreated"
	messageRouted   = "RouteController created a route"
	reasonUnrouted  = "NoRouteCreated"
	messageUnrouted = "RouteController failed to create a route"
	// reasonInitializing is how Azure's agent says that a Node is waiting for this controller.
	reasonInitializing = "NodeInitialization"
)

// conditionWorkers is small because each worker takes a place in the client's rate
// limiter, where a Node that joins cannot overtake it.
const conditionWorkers = 4

// reachability says whether a Node's Pod traffic arrives. A Node's is the greatest of
// its destinations'.
type reachability int8

const (
	// unmanaged: the Node is excluded, has left, or has no Pod CIDR.
	unmanaged reachability = iota
	routable
	// uncertain: it may, and nothing is written until that is known.
	uncertain
	// pending: it does not, but nothing has failed.
	pending
	// broken: it does not, and is not about to.
	broken
)

func (t *table) reach(n *node) reachability {
	switch {
	case n.excluded || n.departed:
		return unmanaged
	case n.hasMalformedCIDR:
		return broken
	}
	var worst reachability
	for _, d := range n.claims {
		through := t.reachThrough(d, n)
		// Guard: a Node is routable only with every one of its routes.
		through = max(through, worst)
		worst = through
	}
	return worst
}

func (t *table) reachThrough(d *destination, n *node) reachability {
	dec := t.decide(d)
	refused := dec.owner != n || dec.state == StateContested || dec.state == StateStopped
	switch {
	case refused && t.listed && d.phase != awaitingListing:
		return broken
	case refused || dec.state == StateUnverified || dec.state == StateHeld || dec.state == StateDefective:
		return uncertain
	case !t.listed && dec.create && isCalledRoutable(n.object):
		return uncertain // Its create may fail because the route is there.
	case t.confirmedFailure(d) != nil:
		return broken
	// Guard: a Node is routable only once its route is there.
	case dec.hasWork():
		return pending
	case d.phase != current:
		return uncertain
	default:
		return routable
	}
}

// confirmedFailure returns the failure that stands in d's way, or nil. A first
// one whose outcome is unknown waits for the listing, since it may be a lost
// reply or "already exists".
func (t *table) confirmedFailure(d *destination) *failure {
	switch f := d.retries().last; {
	case f == nil, d.phase == awaitingListing && d.retry.failures <= 1 && t.listErr == nil:
		return nil
	case d.phase == awaitingListing || t.decide(d).hasWork():
		return f
	default:
		return nil
	}
}

// network returns the NetworkUnavailable condition, or the zero value.
func network(object *v1.Node) v1.NodeCondition {
	return ptr.Deref(nodes.Condition(object, v1.NodeNetworkUnavailable), v1.NodeCondition{})
}

func isCalledRoutable(object *v1.Node) bool { return network(object).Status == v1.ConditionFalse }

// isCalledRouted leaves out the Nodes that a network plugin calls routable, which it does
// whether they have routes or not.
func isCalledRouted(object *v1.Node) bool {
	return isCalledRoutable(object) && network(object).Reason == reasonRouted
}

// becameRoutable reports whether a later version of a Node is called routable, or routed,
// and the earlier was not. Either can be the reason to keep a route.
func becameRoutable(earlier, later *v1.Node) bool {
	return isCalledRoutable(later) && !isCalledRoutable(earlier) || isCalledRouted(later) && !isCalledRouted(earlier)
}

func isCalledUnrouted(object *v1.Node) bool {
	c := network(object)
	return c.Status == v1.ConditionTrue && c.Reason == reasonUnrouted
}

func isCalledUnavailableByAnother(object *v1.Node) bool {
	c := network(object)
	ours := []string{"", reasonRouted, reasonUnrouted, reasonInitializing}
	return c.Status == v1.ConditionTrue && !slices.Contains(ours, c.Reason)
}

// statusToWrite returns the status that NetworkUnavailable should change to, or "".
func (n *node) statusToWrite(r reachability) v1.ConditionStatus {
	switch status := network(n.object).Status; {
	// Guard: another component's NetworkUnavailable is left to it.
	case n.condition.seenRouted && isCalledUnavailableByAnother(n.object):
		return ""
	case r == routable && status != v1.ConditionFalse:
		return v1.ConditionFalse
	case r == broken && status != v1.ConditionTrue:
		return v1.ConditionTrue
	default:
		return ""
	}
}
