package cloudnode

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// throttleTolerance is how many refusals in a row do not count as an error.
	throttleTolerance = 5
	// actWithin and fenceWithin are how soon after an answer arrives it must be acted on.
	actWithin   = time.Minute
	fenceWithin = 5 * time.Second
	// slowestFenceAnswer bounds how long before its arrival an answer that fences was true.
	slowestFenceAnswer = 30 * time.Second
)

// suspect is the controller's memory of a Node that needs attention. Losing it
// only restarts the count.
type suspect struct {
	evidence
	identity identity
	since    time.Time
	// ctx ends with the suspicion, and ends the reads about the Node.
	ctx    context.Context
	cancel context.CancelFunc

	readiness v1.ConditionStatus
	heartbeat time.Time

	// runBegan is when the first of the run of equal answers arrived, or zero.
	runBegan time.Time
	// askedAt and answeredAt enclose the latest answer.
	askedAt, answeredAt time.Time
	lease               leaseReading
	asking              bool
	failures            int
	retryAt             time.Time
	// spent says that the latest answer led to a hold, whose end needs another.
	spent bool

	checkingDrain  bool
	drainCheckedAt time.Time
	// fenceSent says that a fence may have landed which the cache does not show yet.
	fenceSent bool

	// counted is in the gauges, and announced was the last Event.
	counted, announced Decision
	reminder           events.Reminder
	// refused is the last failed write that had an Event.
	refused step
	// pretended are the steps of a dry run, so that it can go on to the next.
	pretended []step
}

// spoilsBatch reports whether a Node should be asked about alone after its latest
// failures in a row, since it or another may be what fails their shared call. They
// back off in step, so they would otherwise share it for ever. An outage looks
// the same and makes it costly, so only a deadline is believed at once.
func spoilsBatch(err error, failures int) bool {
	const aloneEvery = 5
	if err == nil || errors.Is(err, cloudprovider.ErrThrottled) || errors.Is(err, cloudprovider.ErrDenied) {
		return false
	}
	return errors.Is(err, context.DeadlineExceeded) || failures%aloneEvery == 0
}

// leaseReading shows that a Lease was beat from since until at. The zero value is no reading.
type leaseReading struct {
	beat      informer.Beat
	since, at time.Time
}

// answer is the outcome of one round of questions.
type answer struct {
	status   cloudprovider.InstanceStatus
	askedAt  time.Time
	sample   sample
	lease    leaseReading
	leaseErr error
}

// observe takes note of the Node's latest version.
func (s *suspect) observe(node *v1.Node) {
	var heartbeat time.Time
	if ready := nodes.Condition(node, v1.NodeReady); ready != nil {
		heartbeat = ready.LastHeartbeatTime.Time
	}
	// Whoever marks a Node Unknown fills in a heartbeat time if it had none.
	readiness := nodes.Readiness(node)
	if !heartbeat.Equal(s.heartbeat) && readiness != v1.ConditionUnknown && s.seemsDead() {
		s.sawLife()
	}
	if readiness != s.readiness {
		s.drain, s.drainCheckedAt = drain{}, time.Time{}
		if s.status.State == cloudprovider.InstancePresent {
			s.forgetAnswers() // Something happened, so do not wait out the back-off.
		}
	}
	s.readiness, s.heartbeat = readiness, heartbeat
}

func (s *suspect) seemsDead() bool {
	return s.status.State == cloudprovider.InstanceStopped || s.status.State == cloudprovider.InstanceGone
}

func (s *suspect) restartRun() { s.runBegan, s.steady, s.sample = time.Time{}, 0, sample{} }

func (s *suspect) sawLife() {
	s.restartRun()
	s.alive = true
}

func (s *suspect) forgetAnswers() {
	s.restartRun()
	s.answered, s.status, s.answeredAt = false, cloudprovider.InstanceStatus{}, time.Time{}
}

// hear takes note of an answer.
func (s *suspect) hear(a answer, longestRetry time.Duration) {
	now := time.Now()
	if err := noAnswer(a.status); err != nil {
		s.failures++
		s.retryAt = now.Add(timing.Backoff(s.failures, time.Second, longestRetry))
		if errors.Is(err, cloudprovider.ErrThrottled) && s.failures <= throttleTolerance {
			return
		}
	} else {
		s.failures = 0
	}

	if gist(a.status) != gist(s.status) {
		s.restartRun()
		s.alive, s.lease = false, leaseReading{}
	}
	s.hearLease(a.lease, a.leaseErr)
	if s.runBegan.IsZero() {
		s.runBegan = now
	} else {
		s.steady, s.sample = max(a.askedAt.Sub(s.runBegan), 0), a.sample
	}
	s.answered, s.status, s.spent = true, a.status, false
	s.askedAt, s.answeredAt = a.askedAt, now
}

// hearLease takes note of a reading, which is zero if none was made or it failed.
func (s *suspect) hearLease(reading leaseReading, err error) {
	had, has := !s.lease.at.IsZero(), !reading.at.IsZero()
	switch {
	case had && has && reading.beat == s.lease.beat:
		reading.since = s.lease.since
	case had && has:
		s.sawLife()
	case had || has || err != nil:
		s.restartRun() // Answers count only between two readings.
	}
	s.lease, s.leaseErr, s.leaseQuiet = reading, err, max(reading.at.Sub(reading.since), 0)
	if has && reading.beat == (informer.Beat{}) {
		s.leaseQuiet = forever
	}
}

// gist returns the part of an answer that must repeat for it to be confirmed.
func gist(status cloudprovider.InstanceStatus) cloudprovider.InstanceStatus {
	status.Detail, status.Err = "", nil
	return status
}

// freshFor reports whether the latest answer is recent enough to act on.
func (s *suspect) freshFor(action Action) bool {
	age := time.Since(s.answeredAt)
	switch action { // The others rest on no answer.
	case ActionFence:
		return !s.spent && age <= fenceWithin && s.answeredAt.Sub(s.askedAt) <= slowestFenceAnswer
	case ActionDelete:
		return !s.spent && age <= actWithin
	case ActionTaint:
		return age <= actWithin
	}
	return true
}

// nextAsk returns when to ask the cloud again, and how urgently.
func (s *suspect) nextAsk(v verdict, opts *LifecycleOptions) (time.Time, call.Class) {
	pause, class := opts.StoppedPeriod, call.Background
	switch {
	case !s.freshFor(v.Action), v.Action == ActionWait:
		pause, class = v.remaining, call.First
	case noAnswer(s.status) != nil:
		pause = 0
	case v.Reason == ReasonRunning:
		pause = min(max(s.steady/8, opts.Period), 4*opts.Period)
	case v.Reason == ReasonForeign:
		pause = min(max(s.steady, opts.ConfirmAfter), 5*opts.StoppedPeriod)
	case v.Action == ActionHoldDeletion, v.Reason == ReasonHeartbeating, v.Reason == ReasonLeaseUnreadable:
		pause = min(max(s.steady/4, opts.ConfirmAfter), opts.StoppedPeriod)
	}
	if s.failures > 0 && s.status.Err != nil && !errors.Is(s.status.Err, cloudprovider.ErrThrottled) {
		class = call.Retry
	}
	return timing.Later(s.answeredAt.Add(pause), s.retryAt), class
}
