package fake

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Fault is something that goes wrong with a [Cloud]'s calls. Its first fields
// choose the calls, and the rest say what happens to them.
//
// Faults combine: latencies add up, and the error injected first wins.
type Fault struct {
	// Operations are the calls to strike. Empty means all.
	Operations []Operation
	// Target, unless empty, must be one of the call's [Call.Targets]. In a call
	// about many things, it confines Err, Lag, Answer and KnowsNobody to that
	// one's answer.
	Target string
	// When, unless nil, is asked as each such call starts. It runs with no lock
	// held, so it may also look at or change the cloud and the cluster.
	When func(Call) bool
	// Throttle, unless nil, spares the calls that it allows. The others fail
	// after this fault's Latency, with Err or else as throttled, and meet no
	// other fault. Faults may share one.
	Throttle Throttle
	// Times is how many calls to strike. Zero means no limit.
	Times int
	// For is how long the fault lasts. Zero means until it is removed.
	For time.Duration

	// Hang holds the call until its context ends. If the fault is removed or
	// expires first, the call goes on.
	Hang bool
	// Latency delays the call, which takes effect at the end. If its context
	// ends first, it has no effect.
	Latency time.Duration
	// GoesOn lets the call take effect at the end of its latency although its
	// caller has given up.
	GoesOn bool
	// Err fails the call, which then has no effect.
	Err error
	// AfterEffect makes Err and Hang strike once the call has taken effect, as
	// when a reply is lost.
	AfterEffect bool
	// Lag makes reads show the cloud as it was that long ago.
	Lag time.Duration
	// Answer, unless nil, is what LookupInstances says instead of the truth.
	Answer *cloudprovider.InstanceStatus
	// KnowsNobody answers as the wrong account or region would: listings are
	// empty, and nothing is found.
	KnowsNobody bool
}

// Inject adds a fault, and returns a function that removes it.
func (c *Cloud) Inject(fault Fault) (remove func()) {
	if fault.Latency < 0 || fault.Lag < 0 {
		panic(fmt.Sprintf("fake: a fault has Latency %v and Lag %v; neither may be negative", fault.Latency, fault.Lag))
	}
	fault.Operations = slices.Clone(fault.Operations)
	if fault.Throttle != nil {
		fault.Err = cmp.Or(fault.Err, errRateExceeded)
	}
	c.mu.Lock()
	c.retention = max(c.retention, fault.Lag)
	c.mu.Unlock()
	return c.faults.add(fault, fault.Times, fault.For)
}

var errRateExceeded = fmt.Errorf("%w: the request rate is exceeded", cloudprovider.ErrThrottled)

// Throttle decides which calls a cloud accepts. A *rate.Limiter from
// golang.org/x/time/rate is one: a token bucket whose rate can be changed.
type Throttle interface {
	// Allow reports whether one more call may start now, and counts it if so.
	Allow() bool
}

// NewQuota returns a [Throttle] that allows a number of calls in each period,
// counted from now, and refills only when the period ends.
func NewQuota(calls int, period time.Duration) Throttle {
	if period <= 0 {
		panic(fmt.Sprintf("fake: a quota has the period %v; use a positive one", period))
	}
	return &quota{calls: calls, period: period, start: time.Now()}
}

type quota struct {
	calls  int
	period time.Duration

	mu    sync.Mutex
	start time.Time
	used  int
}

func (q *quota) Allow() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if passed := time.Since(q.start).Truncate(q.period); passed > 0 {
		q.start, q.used = q.start.Add(passed), 0
	}
	q.used++
	return q.used <= q.calls
}

// effects are the faults that strike one call. The methods that take targets
// consider the faults aimed at one of them, and those with no target.
type effects []*injected[Fault]

// effectsOf chooses the faults that strike a call. The caller holds no lock.
func (c *Cloud) effectsOf(call Call) effects {
	var chosen effects
	for f := range c.faults.all() {
		fault := &f.fault
		switch {
		case !covers(fault.Operations, call.Operation) || !fault.aimsAt(call.Targets):
		case fault.When != nil && !fault.When(call):
		case fault.Throttle == nil:
			chosen = append(chosen, f)
		case !fault.Throttle.Allow() && c.faults.strike(f):
			return effects{f}
		}
	}
	return slices.DeleteFunc(chosen, func(f *injected[Fault]) bool { return !c.faults.strike(f) })
}

func (f *Fault) aimsAt(targets []string) bool {
	return f.Target == "" || slices.Contains(targets, f.Target)
}

// first returns the first value that is not zero among the faults aimed at targets.
func first[T comparable](e effects, targets []string, field func(*Fault) T) (value T) {
	for _, f := range e {
		if f.fault.aimsAt(targets) {
			value = cmp.Or(value, field(&f.fault))
		}
	}
	return value
}

// errFor returns the error for one of the many things that a call is about.
// Errors of the whole call are handled by Cloud.call.
func (e effects) errFor(targets ...string) error {
	return first(e, targets, func(f *Fault) error {
		if f.Target == "" {
			return nil
		}
		return f.Err
	})
}

func (e effects) answerFor(targets ...string) *cloudprovider.InstanceStatus {
	return first(e, targets, func(f *Fault) *cloudprovider.InstanceStatus { return f.Answer })
}

func (e effects) lagFor(targets ...string) time.Duration {
	return first(e, targets, func(f *Fault) time.Duration { return f.Lag })
}

func (e effects) hides(targets ...string) bool {
	return first(e, targets, func(f *Fault) bool { return f.KnowsNobody })
}
