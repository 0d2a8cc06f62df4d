package cloudnode

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// evidence is what has been learnt about one Node. Its methods read no clock.
type evidence struct {
	// answered says that status is the cloud's, though it may be an error.
	answered bool
	status   cloudprovider.InstanceStatus
	// askedAt and answeredAt enclose the latest answer, and usualLatency is how long
	// the one before it took.
	askedAt, answeredAt time.Time
	usualLatency        time.Duration
	// spent says that the answer led to a hold or a write. What comes next needs another.
	spent bool

	// A streak is a series of equal answers with no sign of life in between. It began
	// when the first arrived, and steady is the time from then to the latest's call.
	streakBegan time.Time
	steady      time.Duration
	// silence is steady, except in a snapshot, which has no streak to measure it by.
	silence time.Duration
	// alive says that a sign of life ended the previous streak.
	alive bool
	// denied says that the cloud, when it last answered, said that the machine is gone.
	denied, heardWhileDenied bool
	// offAt is the last answer that the machine is stopped or gone, and runningSince the
	// first one after it that the machine runs.
	offAt, runningSince time.Time

	stop stopProgress

	lease    leaseReading
	leaseErr error
	// sample was taken between the streak's first and latest answers.
	sample sample
	drain  drain
}

// findings are the outcome of one round of questions about a Node.
type findings struct {
	machines.Answer
	sample   sample
	lease    leaseReading
	leaseErr error
}

// addFindings takes note of a round that ended at the given time.
func (e *evidence) addFindings(f findings, now time.Time) {
	if !sameAnswer(f.InstanceStatus, e.status) {
		e.endStreak()
		e.alive = false
		if !e.denied || f.State != cloudprovider.InstanceGone {
			e.lease = leaseReading{}
		}
	}
	if noAnswer(f.InstanceStatus) == nil {
		gone := f.State == cloudprovider.InstanceGone
		e.denied, e.heardWhileDenied = gone, e.heardWhileDenied && gone
		e.usualLatency = e.answeredAt.Sub(e.askedAt)
	}
	switch {
	case f.State == cloudprovider.InstanceStopped, f.State == cloudprovider.InstanceGone:
		e.offAt, e.stop = now, stopProgress{}
	case f.State == cloudprovider.InstancePresent && e.offAt.After(e.runningSince):
		e.runningSince = now
	}
	e.addLease(f.lease, f.leaseErr)
	if e.streakBegan.IsZero() {
		e.streakBegan = now
	}
	e.steady = max(f.AskedAt.Sub(e.streakBegan), 0)
	e.silence, e.sample = e.steady, f.sample
	e.answered, e.status, e.spent = true, f.InstanceStatus, false
	e.askedAt, e.answeredAt = f.AskedAt, now
}

// addLease takes note of a reading, which is zero if none was made or it failed.
func (e *evidence) addLease(reading leaseReading, err error) {
	had, has := !e.lease.at.IsZero(), !reading.at.IsZero()
	switch both := had && has && reading.forbidden == e.lease.forbidden; {
	case both && reading.beat == e.lease.beat:
		reading.since = e.lease.since
	// Guard: a Lease that changes forbids deleting and fencing.
	case both && reading.exists():
		e.addSignOfLife()
	// Guard: a Lease that changes forbids deleting and fencing.
	case had || has || err != nil:
		e.endStreak() // Answers count only between two readings.
	}
	e.lease, e.leaseErr = reading, err
}

// addChange takes note of a new version of the Node.
func (e *evidence) addChange(before, after *v1.Node) {
	was, is := nodes.Readiness(before), nodes.Readiness(after)
	if postedStatus(before, after) && (e.denied || e.status.State == cloudprovider.InstanceStopped) {
		e.addSignOfLife()
	}
	if is == was {
		return
	}
	e.drain, e.stop = drain{}, stopProgress{}
	switch {
	case isReady(before) != isReady(after), e.status.State == cloudprovider.InstancePresent:
		e.forgetAnswers()
		e.alive = false
	case e.lease.forbidden:
		e.endStreak() // Until now the kubelet may have been running unheard.
	}
}

func (e *evidence) addSignOfLife() {
	e.endStreak()
	e.alive, e.heardWhileDenied = true, e.denied
}

func (e *evidence) endStreak() { e.streakBegan, e.steady, e.silence = time.Time{}, 0, 0 }

func (e *evidence) forgetAnswers() {
	e.endStreak()
	e.answered, e.status, e.sample = false, cloudprovider.InstanceStatus{}, sample{}
}

// postedStatus reports whether a change to a Node is its kubelet's heartbeat.
func postedStatus(before, after *v1.Node) bool {
	was, is := nodes.Readiness(before), nodes.Readiness(after)
	// Whoever marks a Node Unknown fills in a heartbeat time if it had none.
	return is != v1.ConditionUnknown && (is != was || !lastHeartbeat(before).Equal(lastHeartbeat(after)))
}

func lastHeartbeat(node *v1.Node) time.Time {
	if ready := nodes.Condition(node, v1.NodeReady); ready != nil {
		return ready.LastHeartbeatTime.Time
	}
	return time.Time{}
}

// sameAnswer compares the parts of two answers that must repeat for a confirmation.
func sameAnswer(a, b cloudprovider.InstanceStatus) bool {
	a.Detail, a.Err, b.Detail, b.Err = "", nil, "", nil
	a.MayBeForeign = b.MayBeForeign // It changes when a provider learns its scheme, which is no news of the machine.
	return a == b
}

func exists(status cloudprovider.InstanceStatus) bool {
	return status.State == cloudprovider.InstancePresent || status.State == cloudprovider.InstanceStopped
}

// noAnswer returns why a status is no answer, or nil if it is one.
func noAnswer(status cloudprovider.InstanceStatus) error {
	known := exists(status) || status.State == cloudprovider.InstanceGone || status.State == cloudprovider.InstanceForeign
	if known || status.Err != nil {
		return status.Err
	}
	return fmt.Errorf("the provider gave the state %v and no error", status.State)
}
