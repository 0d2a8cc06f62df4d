package cloudnode

import (
	"fmt"
	"math"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
)

const forever = time.Duration(math.MaxInt64)

// evidence is what has been learnt about one Node.
type evidence struct {
	// answered says that status is the cloud's, though it may be an error.
	answered bool
	status   cloudprovider.InstanceStatus
	// steady is the time from the first to the latest of a run of equal answers,
	// with no sign of life in between.
	steady time.Duration
	// alive says that a sign of life cut the previous run short.
	alive bool
	// leaseQuiet is how long the Lease is known to have stood still.
	leaseQuiet time.Duration
	leaseErr   error
	// sample was taken between the first and the latest answer of the run.
	sample sample
	drain  drain
}

// situation is all that a decision depends on.
type situation struct {
	evidence
	node *v1.Node
	opts *LifecycleOptions
	now  time.Time
	age  time.Duration
	// ours is the verdict of the scheme rule.
	ours bool
	// mayDrain says that MaxDraining leaves room for this Node.
	mayDrain bool
	// tooSoon says that UnwitnessedInterval is running.
	tooSoon bool
}

// verdict is a Decision and, for ActionWait, how much longer the answers must stand.
type verdict struct {
	Decision
	remaining time.Duration
}

func decided(action Action, reason Reason, format string, args ...any) verdict {
	return verdict{Decision: Decision{Action: action, Reason: reason, Message: fmt.Sprintf(format, args...)}}
}

func waiting(remaining time.Duration) verdict {
	return verdict{Decision{ActionWait, ReasonUnconfirmed, "More evidence is needed"}, remaining}
}

func (s situation) decide() verdict {
	switch {
	case nodes.Excluded(s.opts.ExcludeNodes, s.node):
		return decided(ActionSkip, ReasonExcluded, "The Node is excluded by its labels")
	case hasFenceAnnotation(s.node) && !isFenced(s.node):
		return decided(ActionUnfence, ReasonTakenOver, "Someone else removed or replaced the out-of-service taint")
	case isReady(s.node):
		return s.decideReady()
	case s.anonymous():
		return decided(ActionSkip, ReasonForeign, "The Node is left alone: unlike others it has no provider ID, and it does not wait for one")
	case !s.answered:
		return waiting(0)
	}
	switch s.status.State {
	case cloudprovider.InstancePresent:
		return decided(ActionNone, ReasonRunning, "The machine exists and may be running%s", s.detail())
	case cloudprovider.InstanceForeign:
		return decided(ActionSkip, ReasonForeign, "The Node is left alone: it belongs to another provider or region%s", s.detail())
	case cloudprovider.InstanceStopped:
		return s.decideStopped()
	case cloudprovider.InstanceGone:
		return s.decideGone()
	case cloudprovider.InstanceUnknown:
	}
	return decided(ActionHoldDeletion, ReasonLookupFailed, "The Node stays until the cloud says what became of its machine: %v", noAnswer(s.status))
}

func (s situation) decideReady() verdict {
	switch {
	case hasTaint(s.node, shutdownTaint()):
		return decided(ActionUntaint, ReasonReady, "The Node is Ready again, and loses the shutdown taint")
	case !isFenced(s.node):
		return decided(ActionNone, ReasonReady, "The Node is Ready")
	case !s.drain.checked:
		return waiting(0)
	case s.drain.inProgress():
		return decided(ActionHoldUnfence, ReasonDraining, "The Node is Ready, but stays out of service while %v", s.drain)
	}
	return decided(ActionUnfence, ReasonReady, "The Node is Ready and has drained, and loses the out-of-service taint")
}

func (s situation) decideStopped() verdict {
	v := decided(ActionNone, ReasonStopped, "The machine is %s", s.fate())
	if s.fenceable() {
		v = s.decideFence()
	}
	if v.Action != ActionFence && !hasTaint(s.node, shutdownTaint()) {
		return decided(ActionTaint, ReasonStopped, "The machine is %s, so the Node gets the shutdown taint", s.fate())
	}
	return v
}

func (s situation) decideGone() verdict {
	if s.doubtfulScheme() {
		if s.sample.result == sampleNotTaken {
			return waiting(s.opts.ConfirmAfter)
		}
		return decided(ActionSkip, ReasonForeign, "The Node is left alone: the cloud does not find it, but may not know provider IDs like %q; "+
			"if they are this provider's, add their scheme to --provider-id-schemes (LifecycleOptions.ProviderIDSchemes)", s.node.Spec.ProviderID)
	}
	if v, held := s.holdForSignsOfLife(ActionHoldDeletion, "deleted"); held {
		return v
	}
	if v, first := s.fenceBeforeDeleting(); first {
		return v
	}
	switch {
	case s.node.DeletionTimestamp != nil:
		return decided(ActionNone, s.cause(), "The Node is being deleted")
	case s.steady < s.opts.ConfirmAfter:
		return waiting(s.opts.ConfirmAfter - s.steady)
	case s.withinDrainTimeout() && s.drain.mayHoldDisks():
		return decided(ActionHoldDeletion, ReasonDraining, "The machine is gone, but the Node stays for up to %v after fencing while %v", s.opts.DrainTimeout, s.drain)
	case s.drainsUnderAnothersTaint():
		return decided(ActionHoldDeletion, ReasonDraining, "The machine is gone, but the Node is out of service and stays for up to %v while its volumes are detached", s.opts.DrainTimeout)
	case !s.status.Terminated:
		if v, held := s.holdForWeakEvidence(); held {
			return v
		}
	}
	return decided(ActionDelete, s.cause(), "Deleting node %s because it does not exist in the cloud provider", s.node.Name)
}

// fenceBeforeDeleting spares a terminated machine's disks Kubernetes' six-minute
// wait. It gives up in the end, so that a fence that cannot be had keeps no Node.
func (s situation) fenceBeforeDeleting() (v verdict, first bool) {
	switch {
	case !s.fenceableOnceUnknown() || isFenceExempt(s.node) || s.steady >= s.opts.ConfirmAfter+s.opts.DrainTimeout:
		return verdict{}, false
	case !s.fenceable():
		// A kubelet's last word is often Ready=False, which takes a while to turn Unknown.
		return waiting(s.opts.Period), len(s.node.Status.VolumesAttached) > 0
	}
	v = s.decideFence()
	queued := v.Reason == ReasonTooManyDraining && s.drain.mayHoldDisks()
	return v, v.Action == ActionFence || v.Action == ActionWait || queued
}

// holdForWeakEvidence applies the rules for a machine that is merely not found.
func (s situation) holdForWeakEvidence() (v verdict, held bool) {
	const lead = "The cloud does not find the machine, but the Node is not deleted"
	switch {
	case s.age < s.opts.MinNodeAge:
		return decided(ActionHoldDeletion, ReasonYoung, lead+" in its first %v, since clouds can be slow to list a new machine", s.opts.MinNodeAge), true
	case s.sample.result == sampleNotTaken:
		return waiting(s.opts.ConfirmAfter), true
	case s.sample.result == sampleFailed:
		return decided(ActionHoldDeletion, ReasonLookupFailed, lead+" until the cloud answers for a Ready Node: %v", s.sample.err), true
	case s.sample.result == sampleMissing:
		return decided(ActionHoldDeletion, ReasonReadyNodesNotFound, lead+": it does not find Ready Nodes such as %s either; "+
			"check the account and region of the cloud credentials", s.sample.witness), true
	case s.sample.result == sampleEmpty && s.tooSoon:
		return decided(ActionHoldDeletion, ReasonUnwitnessed, lead+" yet: with no Ready Node to check the cloud against, "+
			"at most one Node goes every %v", s.opts.UnwitnessedInterval), true
	}
	return verdict{}, false
}

func (s situation) decideFence() verdict {
	switch {
	case isFenceExempt(s.node):
		return decided(ActionHoldFence, ReasonExempt, "The Node is not fenced, because it has the label %s", FenceExemptLabel)
	case s.status.MayResume:
		return decided(ActionHoldFence, ReasonMayResume, "The Node is not fenced, because its machine may go on where it left off%s; "+
			"if it never will, add the out-of-service taint yourself", s.detail())
	}
	if v, held := s.holdForSignsOfLife(ActionHoldFence, "fenced"); held {
		return v
	}
	// Two answers fit between two renewals, so the Lease must be quiet for longer.
	if remaining := max(s.opts.FenceConfirmAfter-s.steady, s.opts.ConfirmAfter-s.leaseQuiet); remaining > 0 {
		return waiting(remaining)
	}
	if !s.mayDrain {
		return decided(ActionHoldFence, ReasonTooManyDraining, "The Node is not fenced yet, because %d others are draining", s.opts.MaxDraining)
	}
	return decided(ActionFence, s.cause(), "The machine is %s, so the Node is taken out of service and its Pods and disks can move", s.fate())
}

func (s situation) holdForSignsOfLife(hold Action, fate string) (v verdict, held bool) {
	switch {
	case s.leaseErr != nil:
		return decided(hold, ReasonLeaseUnreadable, "The Node is not %s until its Lease can be read: %v", fate, s.leaseErr), true
	case s.alive && s.steady < s.opts.ConfirmAfter:
		return decided(hold, ReasonHeartbeating, "The Node is not %s: the cloud says that its machine is %v, but its kubelet still sends heartbeats", fate, s.status.State), true
	}
	return verdict{}, false
}

// fenceable reports whether fencing is in question at all.
func (s situation) fenceable() bool {
	return s.fenceableOnceUnknown() && nodes.Readiness(s.node) == v1.ConditionUnknown
}

func (s situation) fenceableOnceUnknown() bool {
	return s.opts.Fence && s.cause() != ReasonNotFound && !hasTaint(s.node, fenceTaint())
}

// anonymous reports whether the Node has no provider ID and is not ours to look up by name.
func (s situation) anonymous() bool { return s.node.Spec.ProviderID == "" && !s.ours }

func (s situation) doubtfulScheme() bool { return s.status.MayBeForeign && !s.ours }

func (s situation) withinDrainTimeout() bool {
	since, fenced := fencedAt(s.node)
	return fenced && s.now.Sub(since) < s.opts.DrainTimeout
}

// drainsUnderAnothersTaint reports whether deleting the Node would take a
// person's out-of-service taint away before Kubernetes has acted on it.
func (s situation) drainsUnderAnothersTaint() bool {
	return s.opts.Fence && hasTaint(s.node, fenceTaint()) && !isFenced(s.node) &&
		len(s.node.Status.VolumesAttached) > 0 && s.steady < s.opts.ConfirmAfter+s.opts.DrainTimeout
}

// cause says why a machine that is stopped or gone runs no code.
func (s situation) cause() Reason {
	switch {
	case s.status.State == cloudprovider.InstanceStopped:
		return ReasonStopped
	case s.status.Terminated:
		return ReasonTerminated
	}
	return ReasonNotFound
}

// fate says that a machine is stopped or terminated, as a message does.
func (s situation) fate() string {
	return text.Gloss(strings.ToLower(string(s.cause())), s.status.Detail)
}

func (s situation) detail() string {
	if s.status.Detail == "" {
		return ""
	}
	return " (" + s.status.Detail + ")"
}

// noAnswer returns why a status is no answer, or nil if it is one.
func noAnswer(status cloudprovider.InstanceStatus) error {
	switch status.State {
	case cloudprovider.InstancePresent, cloudprovider.InstanceStopped, cloudprovider.InstanceGone, cloudprovider.InstanceForeign:
		return status.Err
	case cloudprovider.InstanceUnknown:
	}
	if status.Err != nil {
		return status.Err
	}
	return fmt.Errorf("the provider gave the state %v and no error", status.State)
}
