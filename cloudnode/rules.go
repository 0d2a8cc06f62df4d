package cloudnode

import (
	"fmt"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
)

// The files rules*.go hold every rule by which a Node is asked about, tainted, fenced or
// deleted, or its machine stopped. They are pure.

const (
	// answerLife and fenceAnswerLife are how long an answer may be acted on, counted
	// from the start of its call. A slow provider gets its usual latency on top.
	answerLife         = time.Minute
	fenceAnswerLife    = 10 * time.Second
	slowestFenceLookup = 25 * time.Second
	// leaseLife is the same for the read of a Lease.
	leaseLife = 5 * time.Second
)

// situation is all that a decision depends on.
type situation struct {
	evidence
	node *v1.Node
	opts *LifecycleOptions
	now  time.Time
	age  time.Duration
	// ours says that Nodes with such a provider ID, or with none, are the provider's.
	ours bool
	// idsInUse says that some Node has had a provider ID.
	idsInUse bool
	// found says that the cloud has found this Node's machine, and foundAny any Node's.
	found, foundAny bool
	// mayDrain says that MaxDraining leaves room for this Node.
	mayDrain bool
	pace     pace
	silence  silence
	// anotherStop says that this process is busy stopping another machine.
	anotherStop bool
}

// verdict is a Decision and, if it waits for that, how much longer the answers must stand.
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
	v := s.decideOnAnswer()
	if v.Action.writes() && !s.answerIsFresh(v.Decision) {
		return waiting(0)
	}
	return v
}

func (s situation) decideOnAnswer() verdict {
	switch {
	case nodes.Excluded(s.opts.ExcludeNodes, s.node):
		return decided(ActionSkip, ReasonExcluded, "The Node is excluded by its labels")
	case hasFenceAnnotation(s.node) && !isFenced(s.node):
		return decided(ActionUnfence, ReasonTakenOver, "Someone else removed or replaced the out-of-service taint")
	case isReady(s.node):
		return s.decideReady()
	case s.anonymous():
		return decided(ActionSkip, ReasonForeign,
			"The Node is left alone: unlike others it has no provider ID, and it does not wait for one")
	case !s.answered:
		return waiting(0)
	}
	switch s.status.State {
	case cloudprovider.InstancePresent:
		if hasTaint(s.node, shutdownTaint()) {
			return decided(ActionUntaint, ReasonRunning, "The machine runs again, so the Node loses the shutdown taint")
		}
		return s.decideRunning()
	case cloudprovider.InstanceForeign:
		return decided(ActionSkip, ReasonForeign, "The Node is left alone: it belongs to %s",
			text.Gloss("another provider or region", s.status.Detail))
	case cloudprovider.InstanceStopped:
		return s.decideStopped()
	case cloudprovider.InstanceGone:
		return s.decideGone()
	case cloudprovider.InstanceUnknown:
	}
	return decided(ActionHoldDeletion, ReasonLookupFailed,
		"The Node stays until the cloud says what became of its machine: %v", noAnswer(s.status))
}

func (s situation) decideReady() verdict {
	switch {
	case hasTaint(s.node, shutdownTaint()):
		return decided(ActionUntaint, ReasonReady, "The Node is Ready again, and loses the shutdown taint")
	case isFenced(s.node):
		return s.decideUnfence()
	case s.doubtIsWorthTelling():
		return s.holdForDoubt()
	}
	return decided(ActionNone, ReasonReady, "The Node is Ready")
}

func (s situation) decideStopped() verdict {
	v := decided(ActionNone, ReasonStopped, "The machine is %s", s.fate())
	if s.fenceable() {
		v = s.decideFence()
	} else if s.opts.Fence && s.inDoubt() {
		v = s.holdForDoubt()
	}
	if v.Action != ActionFence && !hasTaint(s.node, shutdownTaint()) {
		return decided(ActionTaint, ReasonStopped, "The machine is %s, so the Node gets the shutdown taint", s.fate())
	}
	return v
}

// annotationsDue returns the annotations that are to change, with "" for those that are to go.
func (s situation) annotationsDue() map[string]string {
	if s.stopRecordIsOver() && !s.opts.DryRun {
		return noStopRecord()
	}
	if d := s.doubtToRecord(); d != recordedDoubt(s.node) {
		return map[string]string{doubtAnnotation: d.String()}
	}
	return nil
}

func (s situation) answerIsRecent() bool { return s.now.Sub(s.askedAt) <= answerLife+s.usualLatency }

// answerIsFresh reports whether the latest answer is recent enough for a write.
func (s situation) answerIsFresh(d Decision) bool {
	switch {
	case d.Action == ActionFence:
		return !s.answerUsed && s.now.Sub(s.askedAt) <= fenceAnswerLife+min(s.usualLatency, slowestFenceLookup)
	case d.Action == ActionDelete:
		return !s.answerUsed && s.answerIsRecent()
	case d.Action == actionAnnotate:
		return s.annotationsDue() != nil
	case d.Action == ActionUnfence, d.Reason == ReasonReady:
		return true // They rest on no answer.
	}
	return s.answerIsRecent()
}

// maySend is the last check before a write leaves. The process may have been frozen
// at any point since the decision.
func (s situation) maySend(d Decision) bool {
	// Guard: a write to a Node rests on evidence that is fresh when it is sent.
	if !s.answerIsFresh(d) || d.Action.destroys() && s.now.Sub(s.lease.at) > leaseLife {
		return false
	}
	return true
}

func (s situation) holdForSignsOfLife(hold Action, fate string) (v verdict, held bool) {
	switch {
	case s.leaseErr != nil:
		return decided(hold, ReasonLeaseUnreadable,
			"The Node is not %s until its Lease can be read: %v", fate, s.leaseErr), true
	case s.justHeard():
		return decided(hold, ReasonHeartbeating,
			"The Node is not %s: the cloud says that its machine is %v, but its kubelet still sends heartbeats",
			fate, s.status.State), true
	}
	return verdict{}, false
}

func (s situation) justHeard() bool { return s.alive && s.confirmedFor < s.opts.ConfirmAfter }

// anonymous reports whether the Node has no provider ID and is not ours to look up by name.
func (s situation) anonymous() bool {
	// Guard: a Node with no provider ID is not ours.
	if s.node.Spec.ProviderID == "" && !s.ours {
		return s.idsInUse
	}
	return false
}

// mayBeForeign reports whether the cloud could say the same of another provider's Node.
func (s situation) mayBeForeign() bool {
	switch {
	case s.ours:
	// Guard: an upstream provider's answer counts only for its schemes.
	case s.status.MayBeForeign:
		return true
	// Guard: a Node with no provider ID is not ours.
	case s.node.Spec.ProviderID == "":
		return true
	}
	return false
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
