package limiter

import "time"

const (
	// Until writes are known to overlap well, those beyond the first few wait openingPace divided by
	// the number that have started, and at least openingGap. Where they collide, few are then
	// under way when that shows.
	openingCalls    = 4
	openingPace     = time.Second
	openingGap      = 55 * time.Millisecond
	maxOpeningCalls = 48

	// crowd is how many writes must start during one, for their silence to mean anything.
	crowd = 3
	// A cloud that has taken writes together is given this many signs of the opposite.
	benefitOfDoubt = 8
	// One at a time, a write that takes stallFactor times the usual no longer holds up the next.
	stallFactor = 3
	// Once this many more writes fail or stall by themselves than work, overlap is not the trouble.
	maxLoneFailures = 3

	// Two writes are tried together after so many have worked, twice as many each time.
	firstProbeAfter, maxProbeAfter = 4, 16
	// Finding out that writes get lost takes a listing and harms Nodes, so it is tried rarely.
	firstProbeAfterLoss = 32
)

// overlap finds out whether a cloud takes writes together, and lets them run one at a time
// while it does not. Such a cloud refuses all but one, or loses all but one, or has an SDK
// that retries until the write gets through.
//
// Errors cannot tell, since they may have no kind or never be seen. The sign of a cloud
// that takes writes together is that two succeed sooner after each other than one alone takes.
type overlap struct {
	serial bool
	// trust is how many signs of collisions it takes to become serial.
	trust        int
	everTogether bool
	// While serial, two writes may run once streak reaches probeAfter.
	streak, probeAfter int
	losses             int
	loneFailures       int

	// running leaves out the writes that have stalled.
	running int
	// burst counts the writes that have started since none was running.
	burst int
	// newcomerWaits means that the next to start came by itself, and after the crowd.
	newcomerWaits bool
	lastArrival   time.Time
	tally
	// alone is how long a write takes that waits for no other.
	alone                          time.Duration
	lastStart, lastSuccess, lostAt time.Time
	// firstFailure is the start of the first write since the last success that has failed.
	firstFailure time.Time
}

// tally counts writes, so that each can tell what happened while it ran.
type tally struct{ started, succeeded, failed, stalls int }

// slot is one write's place among the others.
type slot struct {
	start time.Time
	// before is the tally at its start.
	before tally
	// first means that no other write was running.
	first bool
}

// nextStart returns the earliest time for another write, if none ends before.
func (o *overlap) nextStart() time.Time {
	switch {
	case o.serial && o.running >= o.width():
		last := o.lastStart
		if o.lastSuccess.After(last) {
			last = o.lastSuccess
		}
		return last.Add(stallFactor * max(o.alone, openingGap))
	case !o.isOpening():
		return time.Time{}
	case o.newcomerWaits:
		return o.lastStart.Add(openingGap)
	default:
		return o.lastStart.Add(max(openingPace/time.Duration(o.burst), openingGap))
	}
}

func (o *overlap) isOpening() bool {
	return !o.serial && !o.everTogether && o.running >= openingCalls && o.running < maxOpeningCalls
}

// arrive takes a first attempt, and reports whether it is to go next. A write that comes
// by itself does not wait behind a crowd that is being held back.
func (o *overlap) arrive(now time.Time) (goesNext bool) {
	goesNext = (o.serial || o.isOpening()) && now.Sub(o.lastArrival) >= openingGap
	o.newcomerWaits, o.lastArrival = o.newcomerWaits || goesNext, now
	return goesNext
}

func (o *overlap) width() int {
	if o.streak >= o.probeAfter {
		return 2
	}
	return 1
}

func (o *overlap) begin(now time.Time) slot {
	if o.serial && o.running >= o.width() {
		o.running, o.stalls = 0, o.stalls+1
		o.failedAlone()
	}
	if o.serial && o.losses == 0 && now.Sub(o.lastStart) >= idleAfter {
		o.streak = o.probeAfter
	}
	if o.running == 0 {
		o.burst = 0
	}
	o.newcomerWaits = false
	o.running, o.burst, o.started, o.lastStart = o.running+1, o.burst+1, o.started+1, now
	return slot{start: now, before: o.tally, first: o.running == 1}
}

// cancel takes back a slot that started no write.
func (o *overlap) cancel(s slot) {
	if o.started--; s.before.stalls == o.stalls {
		o.running--
	}
}

func (o *overlap) end(s slot, outcome Outcome, now time.Time) {
	if s.before.stalls == o.stalls {
		o.running--
	}
	switch outcome {
	case Success:
		o.learnFromSuccess(s, now)
	case Suspect, Busy:
		o.failed++
		o.learnFromFailure(s)
	case Neutral: // It is no sign of a collision, but can show that overlap is not the trouble.
		o.learnFromFailure(s)
	case Throttled:
	}
}

func (o *overlap) learnFromFailure(s slot) {
	if o.firstFailure.IsZero() && s.start.After(o.lastSuccess) {
		o.firstFailure = s.start
	}
	if s.first && o.started == s.before.started {
		o.failedAlone()
	} else {
		o.endProbe()
	}
}

func (o *overlap) learnFromSuccess(s slot, now time.Time) {
	took, followsAnother := now.Sub(s.start), o.succeeded > s.before.succeeded
	if !followsAnother || took < o.alone {
		o.alone = took
	}
	together := followsAnother && now.Sub(o.lastSuccess) <= o.alone/2
	crowded := o.failed > s.before.failed || o.started-s.before.started >= crowd
	// A write that began earlier than this one had nothing to collide with.
	failsAnyway := !o.firstFailure.IsZero() && o.firstFailure.Before(s.start.Add(-took/8))
	o.succeeded, o.streak, o.lastSuccess, o.firstFailure = o.succeeded+1, o.streak+1, now, time.Time{}
	o.loneFailures = max(o.loneFailures-1, 0)
	switch {
	case together && s.start.After(o.lostAt):
		o.serial, o.trust, o.everTogether = false, benefitOfDoubt, true
	case o.serial && followsAnother && took > o.alone*3/2:
		o.endProbe()
	case o.serial && o.running > 0 && o.lastStart.Sub(s.start).Abs() < took/2:
		// The write that began with this one decides. If its SDK is retrying, more would only collide with it.
		o.endProbe()
	case o.serial || !crowded || failsAnyway:
	case o.trust > 0:
		o.trust--
	default:
		o.serial, o.streak, o.loneFailures, o.probeAfter = true, 0, 0, firstProbeAfter
	}
}

func (o *overlap) endProbe() {
	if o.serial && o.streak >= o.probeAfter {
		o.streak, o.probeAfter = 0, max(o.probeAfter, min(2*o.probeAfter, maxProbeAfter))
	}
}

func (o *overlap) failedAlone() {
	if o.loneFailures++; o.loneFailures >= maxLoneFailures && o.losses == 0 {
		o.serial = false
	}
}

// lost takes the news that a write was undone by one that overlapped it.
func (o *overlap) lost(now time.Time) {
	if !o.serial || o.losses == 0 {
		o.probeAfter = firstProbeAfterLoss << min(o.losses, 10)
		o.losses++
	}
	o.serial, o.trust, o.streak, o.lostAt = true, 0, 0, now
}
