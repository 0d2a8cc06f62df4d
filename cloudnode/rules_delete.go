package cloudnode

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// pace is what a process knows of earlier deletions that had no witness.
type pace struct {
	// lastAt is when it last made one, and startedAt when it started.
	lastAt, startedAt time.Time
	// inherited says that some Node was already waiting for its deletion at the start.
	inherited bool
}

// latest returns the last time at which this process or the one before may have made one.
func (p pace) latest() time.Time {
	// Guard: a restart does not speed up deletions with no Ready Node.
	if p.inherited {
		return timing.Later(p.lastAt, p.startedAt)
	}
	return p.lastAt
}

func (s situation) decideGone() verdict {
	if s.mayBeForeign() {
		return s.decideMayBeForeign()
	}
	// Guard: a Node whose provider ID is in doubt is deleted only after 10 minutes of silence.
	if s.inDoubt() && s.leaseErr == nil && (s.silentFor < doubtSilence || !s.knownSilent()) {
		return verdict{s.holdForDoubt().Decision, doubtSilence - s.silentFor}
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
	case s.confirmedFor < s.opts.ConfirmAfter:
		return waiting(s.opts.ConfirmAfter - s.confirmedFor)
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
	return decided(ActionDelete, s.cause(),
		"Deleting node %s because it does not exist in the cloud provider", s.node.Name)
}

func (s situation) decideMayBeForeign() verdict {
	switch {
	case s.sample.result == sampleNotTaken: // It may show that such Nodes are ours.
		return waiting(s.opts.ConfirmAfter)
	case s.node.Spec.ProviderID == "":
		return decided(ActionSkip, ReasonForeign,
			"The Node is left alone: it has no provider ID, and the cloud has found "+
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
		return hold(ReasonReadyNodesNotFound,
			": it has found none of the cluster's machines since the controller started; "+
				"check the account and region of the cloud credentials, "+
				"or delete the Node yourself if its machine is gone")
	// Guard: with no Ready Node, one goes a minute.
	case s.sample.result == sampleEmpty && s.now.Sub(s.pace.latest()) < s.opts.UnwitnessedInterval:
		return hold(ReasonUnwitnessed,
			" yet: with no Ready Node to check the cloud against, at most one Node goes every %v",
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
	return !s.lease.forbidden || nodes.IsUnknown(s.node)
}
