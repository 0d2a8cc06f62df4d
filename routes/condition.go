package routes

import (
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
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

// reach says whether a Node's Pod traffic arrives. A Node's is the greatest of
// its destinations'.
type reach int8

const (
	// unmanaged: the Node is excluded, has left, or has no Pod CIDR.
	unmanaged reach = iota
	routable
	// uncertain: it may, and nothing is written until that is known.
	uncertain
	// pending: it does not, but nothing has failed.
	pending
	// broken: it does not, and is not about to.
	broken
)

// conditionState is the controller's progress with one Node's condition.
type conditionState struct {
	reach reach
	// counted means that the Node is part of the gauge of unroutable Nodes.
	counted bool
	// cacheBehind means that the API server has a later version than the cache.
	cacheBehind bool
	// seenRouted means that the Node has been seen with its routes, and with no other
	// component's True. A True that comes after that is not ours to clear.
	seenRouted bool
	// refusal is why the last write failed, unless the Node had merely changed.
	refusal  error
	failures int
	rewrites timing.Rewrites
	// retryAt puts off the write after one that failed.
	retryAt time.Time
	// pendingSince is when reach last became pending.
	pendingSince time.Time
	// joined is when the Node was first seen, and zero once it has been routable.
	joined time.Time
}

func (t *table) reach(n *node) reach {
	switch {
	case n.excluded || n.departed:
		return unmanaged
	case len(n.malformed) > 0:
		return broken
	}
	var worst reach
	for _, d := range n.claims {
		through := t.reachThrough(d, n)
		// Guard: a Node is routable only with every one of its routes.
		through = max(through, worst)
		worst = through
	}
	return worst
}

func (t *table) reachThrough(d *destination, n *node) reach {
	v := t.decide(d)
	refused := v.owner != n || v.state == StateContested || v.state == StateStopped
	switch {
	case refused && t.listed && d.phase != unsettled:
		return broken
	case refused || v.state == StateUnverified || v.state == StateHeld || v.state == StateDefective:
		return uncertain
	case !t.listed && v.create && n.calledRoutable():
		return uncertain // Its create may fail because the route is there.
	case t.confirmedFailure(d) != nil:
		return broken
	// Guard: a Node is routable only once its route is there.
	case v.hasWork():
		return pending
	case d.phase != settled:
		return uncertain
	default:
		return routable
	}
}

// confirmedFailure returns the failure that stands in d's way, or nil. A first
// one whose outcome is unknown waits for the listing, since it may be a lost
// reply or "already exists".
func (t *table) confirmedFailure(d *destination) *failure {
	switch f := d.lastFailure(); {
	case f == nil, d.phase == unsettled && d.retry.failures <= 1 && t.listErr == nil:
		return nil
	case d.phase == unsettled || t.decide(d).hasWork():
		return f
	default:
		return nil
	}
}

// network returns the NetworkUnavailable condition, or the zero value.
func (n *node) network() v1.NodeCondition {
	return ptr.Deref(nodes.Condition(n.object, v1.NodeNetworkUnavailable), v1.NodeCondition{})
}

func (n *node) calledRoutable() bool { return n.network().Status == v1.ConditionFalse }

// calledRouted leaves out the Nodes that a network plugin calls routable, which it does
// whether they have routes or not.
func (n *node) calledRouted() bool { return n.calledRoutable() && n.network().Reason == reasonRouted }

// becameRoutable reports whether a later version of a Node is called routable, or routed,
// and the earlier was not. Either can be the reason to keep a route.
func becameRoutable(earlier, later *v1.Node) bool {
	was, is := &node{object: earlier}, &node{object: later}
	return is.calledRoutable() && !was.calledRoutable() || is.calledRouted() && !was.calledRouted()
}

func isCalledUnrouted(object *v1.Node) bool {
	c := nodes.Condition(object, v1.NodeNetworkUnavailable)
	return c != nil && c.Status == v1.ConditionTrue && c.Reason == reasonUnrouted
}

func (n *node) calledUnavailableByAnother() bool {
	c := n.network()
	ours := []string{"", reasonRouted, reasonUnrouted, reasonInitializing}
	return c.Status == v1.ConditionTrue && !slices.Contains(ours, c.Reason)
}

// statusToWrite returns the status that NetworkUnavailable should change to, or "".
func (n *node) statusToWrite(r reach) v1.ConditionStatus {
	switch status := n.network().Status; {
	// Guard: another component's NetworkUnavailable is left to it.
	case n.condition.seenRouted && n.calledUnavailableByAnother():
		return ""
	case r == routable && status != v1.ConditionFalse:
		return v1.ConditionFalse
	case r == broken && status != v1.ConditionTrue:
		return v1.ConditionTrue
	default:
		return ""
	}
}

// patchCondition writes NetworkUnavailable, provided that the Node is still the
// version that was judged: another component may have set a reason of its own.
func (s *syncer) patchCondition(ctx context.Context, object *v1.Node, status v1.ConditionStatus) (*v1.Node, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	now := metav1.Now()
	condition := v1.NodeCondition{
		Type: v1.NodeNetworkUnavailable, Status: status, Reason: reasonRouted, Message: messageRouted,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if status == v1.ConditionTrue {
		condition.Reason, condition.Message = reasonUnrouted, messageUnrouted
	}
	patched, err := nodes.PatchConditions(ctx, s.client, object, nodes.SameVersion, condition)
	if err != nil {
		return nil, fmt.Errorf("set NetworkUnavailable to %s on node %s: %w", status, object.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Set NetworkUnavailable", "node", klog.KObj(object), "status", status)
	return patched, nil
}
