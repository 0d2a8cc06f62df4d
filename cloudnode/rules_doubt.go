package cloudnode

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// The kubelet of a new machine can take over a Node, whose provider ID then goes on naming
// the old machine. These rules notice that, so that what becomes of the old machine is not
// held against the new one.

const (
	// doubtSilence is how long a Node whose provider ID is in doubt must be silent before
	// it is deleted. The cloud cannot say that its real machine has gone.
	doubtSilence = 10 * time.Minute
	// maxOverlap is how long the old machine is expected to run beside the new one.
	maxOverlap = time.Hour
	// firstReadyWithin is how long after it registers a Node is usually Ready.
	firstReadyWithin = time.Minute
)

// doubt says whether a provider ID may not name the kubelet's machine, and until when.
// A later value outranks an earlier one.
type doubt int

const (
	noDoubt doubt = iota
	// untilFound follows a heartbeat while the cloud said that the machine is gone.
	untilFound
	// untilRunning follows heartbeats that lasted while the cloud said that the machine is
	// stopped, or a new system UUID.
	untilRunning
)

// String returns the value of doubtAnnotation.
func (d doubt) String() string { return [...]string{"", "until-found", "until-running"}[d] }

// after returns what an answer leaves of the doubt.
func (d doubt) after(state cloudprovider.InstanceState) doubt {
	found := state == cloudprovider.InstanceStopped && d == untilFound
	if found || state == cloudprovider.InstancePresent || state == cloudprovider.InstanceForeign {
		return noDoubt
	}
	return d
}

func recordedDoubt(node *v1.Node) doubt {
	switch value, recorded := node.Annotations[doubtAnnotation]; {
	case !recorded:
		return noDoubt
	case value == untilRunning.String():
		return untilRunning
	}
	return untilFound
}

func (s situation) inDoubt() bool {
	return recordedDoubt(s.node).after(s.status.State) != noDoubt || s.ownDoubt() != noDoubt
}

// ownDoubt leaves out a Node of which the cloud could never have said better.
func (s situation) ownDoubt() doubt {
	if s.node.Spec.ProviderID == "" || s.mayBeForeign() {
		return noDoubt
	}
	return s.raisedDoubt
}

// doubtToRecord returns the doubt that is to be on the Node, so that it outlasts this process.
func (s situation) doubtToRecord() doubt {
	d := recordedDoubt(s.node)
	if s.answerIsRecent() {
		d = d.after(s.status.State)
	}
	// Guard: doubt about a provider ID is recorded on the Node.
	if s.ownDoubtIsCredible() && s.node.DeletionTimestamp == nil {
		return max(d, s.ownDoubt())
	}
	return d
}

// ownDoubtIsCredible rules out a cloud that has yet to be asked, has never found a
// machine, or has yet to list a new one.
func (s situation) ownDoubtIsCredible() bool {
	switch {
	case !s.ours && noAnswer(s.status) != nil:
		return false
	case s.raisedDoubt == untilRunning:
		return s.answered
	}
	return s.status.Terminated || s.foundAny && (s.found || s.age >= s.opts.MinNodeAge)
}

// doubtIsWorthTelling also holds for a cloud that has never found a machine. Either every
// Node was adopted or the credentials are wrong, and both need an operator.
func (s situation) doubtIsWorthTelling() bool {
	return s.doubtToRecord() != noDoubt || s.ours && s.ownDoubt() == untilFound && s.age >= s.opts.MinNodeAge
}

func (s situation) holdForDoubt() verdict {
	const remedy = "if a new machine has taken over the Node, delete the Node and restart its kubelet"
	heard, id := "sent heartbeats", s.node.Spec.ProviderID
	if s.justHeard() || isReady(s.node) {
		heard = "still sends heartbeats"
	}
	if !s.known.gone() && max(recordedDoubt(s.node), s.raisedDoubt) == untilRunning {
		return decided(ActionHoldFence, ReasonHeartbeating,
			"The kubelet %s, perhaps not from the machine %s, "+
				"so the Node is not fenced until the cloud has shown that machine running; %s", heard, id, remedy)
	}
	return decided(ActionHoldDeletion, ReasonHeartbeating,
		"The kubelet %s after the cloud said that the machine %s does not exist, "+
			"so the Node is never fenced, and is deleted only after %v of silence; "+
			"%s, and if not, check the account and region of the cloud credentials", heard, id, doubtSilence, remedy)
}

// justMoved reports whether the machine that the provider ID names may be an old one that
// has yet to be turned off. A system UUID can also change on one machine.
func (s situation) justMoved() bool { return s.now.Sub(s.movedAt) < maxOverlap }

// mayBeAdopted reports whether a version of a Node may be the first from another machine.
// Before is nil for a Node that is seen for the first time.
func mayBeAdopted(before, after *v1.Node, fence bool, now time.Time) bool {
	settledAt := after.CreationTimestamp.Add(firstReadyWithin)
	if before != nil {
		was, is := &before.Status.NodeInfo, &after.Status.NodeInfo
		// Earlier answers may predate the adoption, and one that is on its way is dropped.
		returned := !isReady(before) && isReady(after) && now.After(settledAt)
		return returned || differ(was.BootID, is.BootID) || differ(was.SystemUUID, is.SystemUUID)
	}
	if !fence || !isReady(after) {
		return false
	}
	// It may have returned while no controller ran. A refresh of addresses would show a
	// machine that is gone, but not one that is stopped.
	readySince := nodes.Condition(after, v1.NodeReady).LastTransitionTime
	return hasOurMark(after) || readySince.After(settledAt)
}

// differ compares two IDs that a kubelet has reported.
func differ(was, is string) bool { return was != "" && is != "" && !strings.EqualFold(was, is) }
