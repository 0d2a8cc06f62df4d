package routes

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// The reasons and messages are upstream's, which other components match on.
const (
	reasonRouted    = "RouteCreated"
	messageRouted   = "RouteController created a route"
	reasonUnrouted  = "NoRouteCreated"
	messageUnrouted = "RouteController failed to create a route"
)

const (
	// conditionWorkers is small because each worker takes a place in the
	// client's rate limiter, where a Node that joins cannot overtake it.
	conditionWorkers = 4
	patchTimeout     = 30 * time.Second
)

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
	// refused means that a write has failed, and had its Event.
	refused  bool
	failures int
	// retryAt puts off the write after one that failed.
	retryAt time.Time
	// pendingSince is when reach last became pending.
	pendingSince time.Time
	// joined is when the Node was first seen, and zero once it has been routable.
	joined time.Time
	// rehearsed is the status that a dry run last reported.
	rehearsed v1.ConditionStatus
}

func (t *table) reach(n *node) reach {
	switch {
	case n.excluded || n.departed:
		return unmanaged
	case len(n.malformed) > 0:
		return broken
	}
	worst := unmanaged
	for _, d := range n.claims {
		worst = max(worst, t.reachThrough(d, n))
	}
	return worst
}

func (t *table) reachThrough(d *destination, n *node) reach {
	v := t.decide(d)
	refused := v.owner != n || v.state == StateContested || v.state == StateStopped
	switch {
	case refused && t.listed && !d.unsettled:
		return broken
	case refused || v.state == StateUnverified:
		return uncertain
	case t.confirmedFailure(d) != nil:
		return broken
	case v.hasWork():
		return pending
	case d.unsettled || d.calling:
		return uncertain
	default:
		return routable
	}
}

// confirmedFailure returns the failure that stands in d's way, or nil. A first
// one whose outcome is unknown waits for the listing, since it may be a lost
// reply or "already exists".
func (t *table) confirmedFailure(d *destination) *failure {
	if d.trouble == nil || (d.unsettled && d.trouble.told == nil && d.trouble.failures <= 1 && t.listErr == nil) {
		return nil
	}
	if !d.unsettled && !t.decide(d).hasWork() {
		return nil
	}
	return d.trouble.failed
}

func (n *node) calledRoutable() bool {
	c := nodes.Condition(n.object, v1.NodeNetworkUnavailable)
	return c != nil && c.Status == v1.ConditionFalse
}

// statusToWrite returns the status that NetworkUnavailable should change to, or "".
func statusToWrite(object *v1.Node, r reach) v1.ConditionStatus {
	var now v1.NodeCondition
	if c := nodes.Condition(object, v1.NodeNetworkUnavailable); c != nil {
		now = *c
	}
	anothers := now.Status == v1.ConditionTrue && now.Reason != reasonUnrouted && now.Reason != reasonRouted && now.Reason != ""
	switch {
	case r == routable && now.Status != v1.ConditionFalse && !anothers:
		return v1.ConditionFalse
	case r == broken && now.Status != v1.ConditionTrue:
		return v1.ConditionTrue
	default:
		return ""
	}
}

// patchCondition writes NetworkUnavailable, provided that the Node is still the
// version that was judged: another component may have set a reason of its own.
func (s *syncer) patchCondition(ctx context.Context, object *v1.Node, status v1.ConditionStatus) error {
	ctx, cancel := context.WithTimeout(ctx, patchTimeout)
	defer cancel()
	now := metav1.Now()
	condition := v1.NodeCondition{
		Type: v1.NodeNetworkUnavailable, Status: status, Reason: reasonRouted, Message: messageRouted,
		LastHeartbeatTime: now, LastTransitionTime: now,
	}
	if status == v1.ConditionTrue {
		condition.Reason, condition.Message = reasonUnrouted, messageUnrouted
	}
	if _, err := nodes.PatchConditions(ctx, s.client, object, nodes.SameVersion, condition); err != nil {
		return fmt.Errorf("set NetworkUnavailable to %s on node %s: %w", status, object.Name, err)
	}
	klog.FromContext(ctx).V(2).Info("Set NetworkUnavailable", "node", klog.KObj(object), "status", status)
	return nil
}
