package cloudnode

import (
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// inQuestion reports whether the cloud is to be asked about the Node.
func (s situation) inQuestion() bool {
	off := s.known.gone() || s.known.stopped() && s.opts.Fence
	return !s.anonymous() && (!isReady(s.node) || s.recheck || off || s.justMoved() || recordedDoubt(s.node) != noDoubt)
}

// nextLookup returns the pause from the latest answer to the next question, and whether a
// decision waits for that. Pauses grow while nothing changes.
func (s situation) nextLookup(v verdict) (pause time.Duration, urgent bool) {
	period, confirm, slow := s.opts.Period, s.opts.ConfirmAfter, s.opts.StoppedPeriod
	switch {
	case !s.answered:
		return 0, !isReady(s.node)
	case noAnswer(s.status) != nil:
		return 0, false
	case isReady(s.node) && (s.raisedDoubt != noDoubt || s.inDoubt()):
		pause = clamp(s.now.Sub(timing.Later(s.known.since, s.known.heardSince))/2, confirm, 5*slow)
	case isReady(s.node):
		pause = clamp(s.confirmedFor/2, confirm, 5*slow) // A heartbeat may raise doubt.
	case v.Action == ActionWait:
		return v.remaining, true
	case v.Reason == ReasonRunning, v.Action == ActionHoldStop:
		pause = clamp(s.confirmedFor/8, period, 4*period)
	case v.Reason == ReasonForeign:
		pause = clamp(s.confirmedFor, confirm, 5*slow)
	case v.Action == ActionHoldDeletion, v.Reason == ReasonHeartbeating, v.Reason == ReasonLeaseUnreadable,
		s.opts.fencesStopped(s.status) && !nodes.IsUnknown(s.node):
		pause = clamp(s.confirmedFor/4, confirm, slow)
	default:
		pause = slow
	}
	if v.remaining > 0 {
		pause = min(pause, v.remaining)
	}
	return pause, false
}

func clamp(d, least, most time.Duration) time.Duration { return min(max(d, least), most) }

// needsSample reports whether the next answer is to be checked against witnesses.
func (s situation) needsSample() bool {
	gone := s.status.State == cloudprovider.InstanceGone
	return gone && !isReady(s.node) && (!s.status.Terminated || s.mayBeForeign())
}

// needsLease reports whether a heartbeat after this answer would change anything.
func (s situation) needsLease(answer cloudprovider.InstanceStatus) bool {
	settled := hasTaint(s.node, fenceTaint()) && nodes.IsUnknown(s.node)
	return answer.State == cloudprovider.InstanceGone || s.opts.fencesStopped(answer) && !settled
}
