package limiter

import (
	"cmp"
	"time"
)

// Outcome is what a call's end says about the rate.
type Outcome int

const (
	// Neutral says nothing, as an error about the request itself does.
	Neutral Outcome = iota
	// Success says that the cloud may take a little more.
	Success
	// Throttled says that the cloud wants less.
	Throttled
	// Suspect is an error of no kind, which may be throttling in disguise.
	Suspect
	// Busy is a failure that says nothing of the rate, but may be due to another call.
	Busy
)

// Rates are in calls a second.
const (
	startRate      = 50.0
	floorRate      = 0.5
	defaultCeiling = 200.0
	successStep    = 0.03
	idleAfter      = time.Minute

	// Suspect errors are scored and not counted in a row, because a token
	// bucket lets successes through in between.
	suspicionToCut    = 3.0
	suspicionForgiven = 0.1
	// suspectFloor is as far as suspect errors cut while nothing succeeds.
	// A bucket would let something through, so these are likelier real faults.
	suspectFloor = 5.0

	// outageAfter is how long cuts must bring no success before we conclude
	// that the rate was not the trouble.
	outageAfter = 5 * time.Second
)

// pace is the rate, and what it has learnt from calls.
type pace struct {
	rate, ceiling float64
	pausedUntil   time.Time
	suspicion     float64
	everThrottled bool
	// awaitsRetry keeps suspect errors of writes from cutting below suspectFloor while no retry
	// has worked lately. Throttling would let one through, and a hopeless request never works.
	awaitsRetry bool
	// cuts numbers the cuts, so that a call knows whether one came after its start.
	cuts int
	// firstCut is the first cut that no success has followed, or zero.
	firstCut cut
}

type cut struct {
	number int
	at     time.Time
	to     float64
}

func newPace(ceiling float64) pace {
	p := pace{ceiling: cmp.Or(ceiling, defaultCeiling)}
	p.set(startRate)
	return p
}

func (p *pace) set(rate float64) { p.rate = min(max(rate, floorRate), p.ceiling) }

func (p *pace) nextStart(last time.Time) time.Time {
	next := last.Add(time.Duration(float64(time.Second) / p.rate))
	if next.Before(p.pausedUntil) {
		return p.pausedUntil
	}
	return next
}

// wake forgets old trouble after a quiet spell, in which the cloud's bucket refilled.
// Calls that did not have to wait do not end the spell, or a periodic listing would
// keep its lane slow for ever.
func (p *pace) wake(idle time.Duration) {
	if idle >= idleAfter {
		p.set(max(p.rate, startRate))
		p.suspicion, p.firstCut = 0, cut{}
	}
}

// learn takes the outcome of a call that started when p.cuts was cutsAtStart.
func (p *pace) learn(outcome Outcome, retryAfter time.Duration, cutsAtStart int) {
	if until := time.Now().Add(retryAfter); outcome == Throttled && until.After(p.pausedUntil) {
		p.pausedUntil = until
	}
	if outcome == Success && cutsAtStart >= p.firstCut.number {
		p.endRefusals()
	}
	if cutsAtStart != p.cuts {
		return // It ran at a rate that has been cut since.
	}
	switch outcome {
	case Success:
		p.set(p.rate + successStep)
		p.suspicion = max(p.suspicion-suspicionForgiven, 0)
	case Throttled:
		p.everThrottled = true
		p.halve(floorRate)
	case Suspect:
		if p.suspicion++; p.suspicion < suspicionToCut {
			return
		}
		if p.firstCut.at.IsZero() && !p.awaitsRetry {
			p.halve(floorRate)
		} else {
			p.halve(min(p.rate, suspectFloor))
		}
	case Neutral, Busy:
	}
}

func (p *pace) halve(floor float64) {
	p.set(max(p.rate/2, floor))
	p.cuts++
	p.suspicion = 0
	if p.firstCut.at.IsZero() {
		p.firstCut = cut{number: p.cuts, at: time.Now(), to: p.rate}
	}
}

// endRefusals lets a long run of refusals count as one cut. It was an outage, or
// a quota that refills on the minute, and creeping up from the floor would
// waste most of the next minute's calls.
func (p *pace) endRefusals() {
	if !p.firstCut.at.IsZero() && time.Since(p.firstCut.at) >= outageAfter {
		p.set(max(p.rate, p.firstCut.to))
	}
	p.firstCut = cut{}
}
