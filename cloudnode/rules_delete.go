package cloudnode

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// doubtSilence is how long a Node whose provider ID is in doubt must be silent before
// it is deleted. The cloud cannot say that its real machine has gone.
const doubtSilence = 10 * time.Minute

func (s situation) decideGone() verdict {
	if s.mayBeForeign() {
		return s.decideMayBeForeign()
	}
	// Guard: a Node whose provider ID is in doubt is deleted only after 10 minutes of silence.
	if s.inDoubt() && s.leaseErr == nil && (s.silence < doubtSilence || !s.knownSilent()) {
		return verdict{s.holdForDoubt().Decision, doubtSilence - s.silence}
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
	// Guard: a deletion takes two answers.
	case s.steady < s.opts.ConfirmAfter:
		return waiting(s.opts.ConfirmAfter - s.steady)
	case s.withinDrainTimeout() && s.drain.mayHoldDisks():
		return decided(ActionHoldDeletion, ReasonDraining,
			"The machine is gone, but the Node stays for up to %v after fencing while %v", s.opts.DrainTimeout, s.drain)
	case s.drainsUnderAnothersTaint():
		return decided(ActionHoldDeletion, ReasonDraining,
			"The machine is gone, but the Node is out of service and stays for up to %v while its volumes are detached",
			s.opts.DrainTimeout)
	case !s.status.Terminated:
		if v, held := s.holdForWeakEvidence(); held {
			return v
		}
	}
	return decided(ActionDelete, s.cause(), "Deleting node %s because it does not exist in the cloud provider", s.node.Name)
}

func (s situation) decideMayBeForeign() verdict {
	switch {
	case s.sample.result == sampleNotTaken: // It may show that such Nodes are ours.
		return waiting(s.opts.ConfirmAfter)
	case s.node.Spec.ProviderID == "":
		return decided(ActionSkip, ReasonForeign, "The Node is left alone: it has no provider ID, and the cloud has found "+
			"no running machine by a Node's name; if its machine is gone, delete the Node yourself")
	}
	return decided(ActionSkip, ReasonForeign, "The Node is left alone: the cloud does not find it, but may not know "+
		"provider IDs like %q; if they are this provider's, add their scheme to the option ProviderIDSchemes",
		s.node.Spec.ProviderID)
}

// holdForWeakEvidence applies the rules for a machine that is merely not found.
func (s situation) holdForWeakEvidence() (v verdict, held bool) {
	hold := func(reason Reason, format string, args ...any) (verdict, bool) {
		const lead = "The cloud does not find the machine, but the Node is not deleted"
		return decided(ActionHoldDeletion, reason, lead+format, args...), true
	}
	switch {
	// Guard: a Node that is not found must be 5 minutes old.
	case !s.found && s.age < s.opts.MinNodeAge:
		return hold(ReasonYoung, " in its first %v, since clouds can be slow to list a new machine", s.opts.MinNodeAge)
	// Guard: a Node that is not found must be 5 minutes old.
	case !s.found && s.age-s.now.Sub(s.askedAt) < s.opts.MinNodeAge:
		return waiting(0), true // It has come of age since the cloud was asked.
	// Guard: a Node that is not found must be known to be silent.
	case !s.knownSilent():
		return hold(ReasonLeaseUnreadable, " until it turns Unknown, since its kubelet may be running and its Lease "+
			"cannot be read; allow get and list on leases in %s", v1.NamespaceNodeLease)
	case s.sample.result == sampleNotTaken:
		return waiting(s.opts.ConfirmAfter), true
	case s.sample.result == sampleFailed:
		return hold(ReasonLookupFailed, " until the cloud answers for a Ready Node: %v", s.sample.err)
	// Guard: the cloud must find a Ready Node.
	case s.sample.result == sampleMissing:
		return hold(ReasonReadyNodesNotFound, ": it does not find Ready Nodes such as %s either; "+
			"check the account and region of the cloud credentials", s.sample.witness.Name)
	// Guard: with no Ready Node, the cloud must have found some machine.
	case s.sample.result == sampleEmpty && !s.foundAny:
		return hold(ReasonReadyNodesNotFound, ": it has found none of the cluster's machines since the controller started; "+
			"check the account and region of the cloud credentials, or delete the Node yourself if its machine is gone")
	// Guard: with no Ready Node, one goes a minute.
	case s.sample.result == sampleEmpty && s.tooSoon:
		return hold(ReasonUnwitnessed, " yet: with no Ready Node to check the cloud against, at most one Node goes every %v",
			s.opts.UnwitnessedInterval)
	}
	return verdict{}, false
}

// unwitnessed reports whether d is a deletion that UnwitnessedInterval paces.
func (s situation) unwitnessed(d Decision) bool {
	return d.Action == ActionDelete && d.Reason == ReasonNotFound && s.sample.result == sampleEmpty
}

// knownSilent reports whether a heartbeat would have been noticed. A kubelet that says
// Ready=False posts its status only every five minutes.
func (s situation) knownSilent() bool {
	return !s.lease.forbidden || nodes.Readiness(s.node) == v1.ConditionUnknown
}

// inDoubt reports whether the Node was heard while the cloud denied its machine. Its
// kubelet may then run on another, of which the provider ID says nothing.
func (s situation) inDoubt() bool {
	return hasDoubtAnnotation(s.node) || s.heardWhileDenied && s.node.Spec.ProviderID != "" && !s.mayBeForeign()
}

// doubtIsCredible rules out a cloud that has never found a machine, or has yet to list a new one.
func (s situation) doubtIsCredible() bool {
	listed := s.found || s.age >= s.opts.MinNodeAge
	return hasDoubtAnnotation(s.node) || s.inDoubt() && (s.status.Terminated || s.foundAny && listed)
}

func (s situation) holdForDoubt() verdict {
	heard := "sent heartbeats"
	if s.alive && s.steady < s.opts.ConfirmAfter || isReady(s.node) {
		heard = "still sends heartbeats"
	}
	return decided(ActionHoldDeletion, ReasonHeartbeating, "The kubelet %s after the cloud said that the machine %s does "+
		"not exist, so the Node is never fenced, and is deleted only after %v of silence; "+
		"if a new machine has taken over the Node, delete the Node and restart its kubelet, "+
		"and if not, check the account and region of the cloud credentials", heard, s.node.Spec.ProviderID, doubtSilence)
}

// recordDoubt returns the write, if one is due, that makes a doubt outlast this process
// or ends it.
func (s situation) recordDoubt() (d Decision, due bool) {
	switch recorded := hasDoubtAnnotation(s.node); {
	// Guard: doubt about a provider ID is recorded on the Node.
	case !recorded && s.doubtIsCredible():
		return Decision{Action: actionRecordDoubt}, s.node.DeletionTimestamp == nil
	case recorded && exists(s.status):
		return Decision{Action: actionEndDoubt}, s.answerIsFresh(d)
	}
	return Decision{}, false
}
