package cloudnode

import (
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
)

// fenceable reports whether fencing is in question at all.
func (s situation) fenceable() bool {
	// Guard: a fence takes a Node that is Unknown.
	if !nodes.IsUnknown(s.node) {
		return false
	}
	return s.fenceableOnceUnknown()
}

func (s situation) fenceableOnceUnknown() bool {
	switch {
	// Guard: fencing is opt-in.
	case !s.opts.Fence:
	// Guard: a mere not-found never fences.
	case s.cause() == ReasonNotFound:
	// Guard: a Node whose provider ID is in doubt is never fenced.
	case s.inDoubt():
	case s.mayBeForeign(), hasTaint(s.node, fenceTaint()):
	default:
		return true
	}
	return false
}

// fencesStopped reports whether an answer shows a machine stopped in a way that leads to a fence.
func (o *LifecycleOptions) fencesStopped(status cloudprovider.InstanceStatus) bool {
	return o.Fence && status.State == cloudprovider.InstanceStopped && !status.MayResume
}

func (s situation) decideFence() verdict {
	switch {
	// Guard: a label exempts a Node from fencing.
	case isFenceExempt(s.node):
		return decided(ActionHoldFence, ReasonExempt,
			"The Node is not fenced, because it has the label %s", FenceExemptLabel)
	// Guard: a suspended machine is never fenced.
	case s.status.MayResume:
		return decided(ActionHoldFence, ReasonMayResume,
			"The Node is not fenced, because its machine may go on %s; "+
				"if it never will, add the out-of-service taint yourself",
			text.Gloss("where it left off", s.status.Detail))
	}
	if v, held := s.holdForSignsOfLife(ActionHoldFence, "fenced"); held {
		return v
	}
	forAnswers, forLease := s.opts.FenceConfirmAfter-s.confirmedFor, time.Duration(0)
	// Two answers fit between two renewals, so the Lease must be quiet for longer.
	// Guard: a fence takes a Lease that has stood still.
	forLease = s.opts.ConfirmAfter - s.lease.quiet()
	switch {
	// Guard: a fence takes two answers.
	case forAnswers > 0:
		return waiting(max(forAnswers, forLease))
	case forLease > 0:
		return waiting(forLease)
	case !s.mayDrain:
		return decided(ActionHoldFence, ReasonTooManyDraining,
			"The Node is not fenced yet, because %d others are draining", s.opts.MaxDraining)
	}
	return decided(ActionFence, s.cause(),
		"The machine is %s, so the Node is taken out of service and its Pods and disks can move", s.fate())
}

// fenceBeforeDeleting spares a terminated machine's disks Kubernetes' six-minute
// wait. It gives up in the end, so that a fence that cannot be had keeps no Node.
func (s situation) fenceBeforeDeleting() (v verdict, first bool) {
	switch {
	case !s.fenceableOnceUnknown() || isFenceExempt(s.node) || s.deletionIsOverdue():
		return verdict{}, false
	case !s.fenceable():
		// A kubelet's last word is often Ready=False, which takes a while to turn Unknown.
		return waiting(s.opts.Period), len(s.node.Status.VolumesAttached) > 0
	}
	v = s.decideFence()
	queued := v.Reason == ReasonTooManyDraining && s.drain.mayHoldDisks()
	return v, v.Action == ActionFence || v.Action == ActionWait || queued
}

// decideUnfence is for a fenced Node that is Ready again.
func (s situation) decideUnfence() verdict {
	switch {
	case !s.drain.checked:
		return waiting(0)
	case s.drain.inProgress():
		return decided(ActionHoldUnfence, ReasonDraining,
			"The Node is Ready, but stays out of service while %v", s.drain)
	}
	return decided(ActionUnfence, ReasonReady, "The Node is Ready and has drained, and loses the out-of-service taint")
}

func (s situation) withinDrainTimeout() bool {
	since, fenced := fencedAt(s.node)
	return fenced && s.now.Sub(since) < s.opts.DrainTimeout
}

// drainsUnderAnothersTaint reports whether deleting the Node would take a
// person's out-of-service taint away before Kubernetes has acted on it.
func (s situation) drainsUnderAnothersTaint() bool {
	return s.opts.Fence && hasTaint(s.node, fenceTaint()) && !isFenced(s.node) &&
		len(s.node.Status.VolumesAttached) > 0 && !s.deletionIsOverdue()
}

// deletionIsOverdue reports whether a deletion has waited for the Node's disks as long as it may.
func (s situation) deletionIsOverdue() bool {
	return s.confirmedFor >= s.opts.ConfirmAfter+s.opts.DrainTimeout
}
