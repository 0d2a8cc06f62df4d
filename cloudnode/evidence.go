package cloudnode

import (
	"cmp"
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
	// answerUsed says that the answer led to a hold or a write. What comes next needs another.
	answerUsed bool
	// recheck says that an answer is wanted although the Node is Ready.
	recheck bool

	// A streak is a series of equal answers with no sign of life in between. It began
	// when the first arrived, and confirmedFor is the time from then to the latest's call.
	streakBegan  time.Time
	confirmedFor time.Duration
	// silentFor is confirmedFor, except in a snapshot, which has no streak to measure it by.
	silentFor time.Duration
	// alive says that a sign of life ended the previous streak.
	alive bool

	// known is the machine's last known state. It outlasts errors and changes of the Node.
	known knownState
	// offAt is the last answer that the machine is stopped or gone.
	offAt time.Time
	// raisedDoubt is this process's own doubt about the provider ID.
	raisedDoubt doubt
	// movedAt is when the kubelet last reported another system UUID.
	movedAt time.Time

	stop stopProgress

	lease    leaseReading
	leaseErr error
	// sample was taken between the streak's first and latest answers.
	sample sample
	drain  drain
}

// knownState is a state of a machine, and what was heard of its Node while the cloud
// gave no other.
type knownState struct {
	state cloudprovider.InstanceState
	since time.Time
	// heardSince is when heartbeats began that have not ceased.
	heardSince time.Time
	// stoppedWhileHeard says that the cloud called the machine stopped long enough after
	// heardSince that it was not just slow to notice a start.
	stoppedWhileHeard bool
}

func (k knownState) gone() bool    { return k.state == cloudprovider.InstanceGone }
func (k knownState) stopped() bool { return k.state == cloudprovider.InstanceStopped }

// findings are the outcome of one round of questions about a Node.
type findings struct {
	machines.Answer
	sample   sample
	lease    leaseReading
	leaseErr error
}

// addFindings takes note of a round that ended at the given time.
func (e *evidence) addFindings(f findings, now time.Time, opts *LifecycleOptions) {
	if f.State == cloudprovider.InstanceStopped {
		// It can lead only to a fence, which measures the Lease's silence by itself.
		now = f.AnsweredAt
	}
	if !sameAnswer(f.InstanceStatus, e.status) {
		e.endStreak()
		e.alive = false
	}
	if noAnswer(f.InstanceStatus) == nil {
		e.addState(f.State, now)
		e.addLease(f.lease, f.leaseErr)
	}
	if e.streakBegan.IsZero() {
		e.streakBegan = now
	}
	e.confirmedFor = max(f.AskedAt.Sub(e.streakBegan), 0)
	e.silentFor, e.sample = e.confirmedFor, f.sample
	e.answered, e.status, e.answerUsed = true, f.InstanceStatus, false
	e.askedAt, e.answeredAt = f.AskedAt, now

	switch k := &e.known; {
	case e.confirmedFor >= opts.ConfirmAfter:
		k.heardSince, k.stoppedWhileHeard = time.Time{}, false
	case opts.fencesStopped(e.status) && !k.heardSince.IsZero():
		k.stoppedWhileHeard = e.askedAt.Sub(k.heardSince) >= opts.ConfirmAfter
	}
}

func (e *evidence) addState(state cloudprovider.InstanceState, now time.Time) {
	e.usualLatency, e.recheck = e.answeredAt.Sub(e.askedAt), false
	e.raisedDoubt = e.raisedDoubt.after(state)
	if state != e.known.state {
		e.known, e.lease = knownState{state: state, since: now}, leaseReading{}
	}
	if e.known.stopped() || e.known.gone() {
		e.offAt, e.stop = now, stopProgress{}
	}
}

// addLease takes note of a reading, which is zero if none was made or it failed.
func (e *evidence) addLease(reading leaseReading, err error) {
	had, has := !e.lease.at.IsZero(), !reading.at.IsZero()
	switch both := had && has && reading.forbidden == e.lease.forbidden; {
	case both && reading.beat == e.lease.beat:
		reading.since = e.lease.since
	// Guard: a Lease that changes forbids deleting and fencing.
	case both && reading.exists():
		e.addSignOfLife(reading.since)
	// Guard: a Lease that changes forbids deleting and fencing.
	case had || has || err != nil:
		e.endStreak() // Answers count only between two readings.
	}
	e.lease, e.leaseErr = reading, err
}

// addChange takes note of a new version of the Node.
func (e *evidence) addChange(before, after *v1.Node, now time.Time) {
	if nodes.PostedStatus(before, after) && (e.known.gone() || e.known.stopped()) {
		e.addSignOfLife(now)
	}
	if differ(before.Status.NodeInfo.SystemUUID, after.Status.NodeInfo.SystemUUID) {
		e.raisedDoubt, e.movedAt = untilRunning, now
	}
	if nodes.Readiness(before) == nodes.Readiness(after) {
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

// addSignOfLife takes note of a heartbeat that came after the latest answer.
func (e *evidence) addSignOfLife(at time.Time) {
	e.endStreak()
	e.alive = true
	switch {
	case e.known.gone():
		e.raisedDoubt = max(e.raisedDoubt, untilFound)
	case e.known.stoppedWhileHeard:
		e.raisedDoubt = untilRunning
	case e.known.heardSince.IsZero():
		e.known.heardSince = at
	}
}

func (e *evidence) endStreak() { e.streakBegan, e.confirmedFor, e.silentFor = time.Time{}, 0, 0 }

func (e *evidence) forgetAnswers() {
	e.endStreak()
	e.answered, e.status, e.sample = false, cloudprovider.InstanceStatus{}, sample{}
}

// sameAnswer compares the parts of two answers that must repeat for a confirmation.
func sameAnswer(a, b cloudprovider.InstanceStatus) bool {
	a.Detail, a.Err, b.Detail, b.Err = "", nil, "", nil
	// This changes when a provider learns its scheme, which is no news of the machine.
	a.MayBeForeign = b.MayBeForeign
	return a == b
}

// noAnswer returns why a status is no answer, or nil if it is one. Err would do for
// a lookup's, but the rules also see a plan's, and the zero status of a Node not yet asked about.
func noAnswer(status cloudprovider.InstanceStatus) error {
	switch status.State { // The others are no answer.
	case cloudprovider.InstancePresent, cloudprovider.InstanceStopped,
		cloudprovider.InstanceGone, cloudprovider.InstanceForeign:
		return status.Err
	}
	return cmp.Or(status.Err, fmt.Errorf("the provider gave the state %v and no error", status.State))
}
