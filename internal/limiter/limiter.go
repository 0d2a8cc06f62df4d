// Package limiter paces cloud calls at a rate that it finds by itself. It can also
// find out whether they may overlap.
package limiter

import (
	"context"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/internal/fair"
)

// Limiter spaces the starts of calls evenly. It holds no goroutine.
//
// It is not a rate.Limiter, whose waiters hold reservations: here a cut must
// slow those who already wait, and first attempts must overtake retries.
type Limiter struct {
	onRate func(perSecond float64)

	mu        sync.Mutex
	pace      pace
	queue     fair.Queue[chan Turn]
	lastStart time.Time
	// lastStrain is when a call last had to wait, or spoke for a lower rate.
	lastStrain time.Time
	// retryWorked is when a call of Low priority last succeeded.
	retryWorked time.Time
	timer       *time.Timer
	// overlap is nil if any number of calls may run at once.
	overlap *overlap
}

// New returns a limiter that never exceeds ceiling calls a second, or the
// default ceiling if that is zero. It tells onRate the rate as it changes.
func New(ceiling float64, onRate func(perSecond float64)) *Limiter {
	l := &Limiter{onRate: onRate, pace: newPace(ceiling)}
	onRate(l.pace.rate)
	return l
}

// AdaptOverlap has calls run one at a time for as long as they collide or get lost. Use it
// for writes that all go to one thing, such as a network, and before the first Wait.
func (l *Limiter) AdaptOverlap() { l.overlap = &overlap{} }

// ReportLost says that a call which succeeded was undone by one that overlapped it.
func (l *Limiter) ReportLost() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.overlap != nil {
		l.overlap.lost(time.Now())
	}
}

// Turn is the right to start one call. Follow it with Report or Return.
type Turn struct {
	limiter         *Limiter
	start, previous time.Time
	cuts            int
	slot            slot
	priority        fair.Priority
}

// Wait blocks until a call may start or ctx ends. Package fair sets the order.
func (l *Limiter) Wait(ctx context.Context, priority fair.Priority) (Turn, error) {
	if ctx.Err() != nil {
		return Turn{}, context.Cause(ctx)
	}
	l.mu.Lock()
	if l.queue.Len() == 0 {
		l.pace.wake(time.Since(l.lastStrain))
	}
	granted := make(chan Turn, 1)
	place := l.queue.Push(granted, priority)
	if l.overlap != nil && priority == fair.Normal && l.overlap.arrive(time.Now()) {
		l.queue.Favor(place)
	}
	l.dispatch()
	l.mu.Unlock()

	select {
	case turn := <-granted:
		turn.priority = priority
		return turn, nil
	case <-ctx.Done():
		l.mu.Lock()
		defer l.mu.Unlock()
		l.queue.Remove(place)
		if len(granted) > 0 {
			l.takeBack(<-granted)
		}
		l.dispatch()
		return Turn{}, context.Cause(ctx)
	}
}

// Report adjusts the rate to how the call ended.
func (t Turn) Report(outcome Outcome, retryAfter time.Duration) {
	l := t.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	if o := l.overlap; o != nil {
		o.end(t.slot, outcome, time.Now())
		if o.serial && !o.everTogether && outcome == Success && !l.pace.everThrottled {
			l.pace.wake(idleAfter) // The errors were collisions, and no throttling in disguise.
		}
	}
	if outcome == Success && t.priority == fair.Low {
		l.retryWorked = time.Now()
	}
	if outcome == Throttled || outcome == Suspect {
		l.lastStrain = time.Now()
	}
	l.pace.awaitsRetry = l.overlap != nil && time.Since(l.retryWorked) >= idleAfter
	l.pace.learn(outcome, retryAfter, t.cuts)
	l.dispatch()
}

// Return gives back a turn that started no call.
func (t Turn) Return() {
	l := t.limiter
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takeBack(t)
	l.dispatch()
}

func (l *Limiter) takeBack(t Turn) {
	if l.lastStart.Equal(t.start) {
		l.lastStart = t.previous
	}
	if l.overlap != nil {
		l.overlap.cancel(t.slot)
	}
}

// dispatch grants the turn that is due, and arms the timer for the next.
func (l *Limiter) dispatch() {
	l.onRate(l.pace.rate)
	if l.timer != nil {
		l.timer.Stop()
	}
	for l.queue.Len() > 0 {
		wait := time.Until(l.pace.nextStart(l.lastStart))
		if wait > 0 {
			l.lastStrain = time.Now().Add(wait)
		}
		if l.overlap != nil {
			wait = max(wait, time.Until(l.overlap.nextStart()))
		}
		if wait > 0 {
			l.timer = time.AfterFunc(wait, func() {
				l.mu.Lock()
				defer l.mu.Unlock()
				l.dispatch()
			})
			return
		}
		turn := Turn{limiter: l, start: time.Now(), previous: l.lastStart, cuts: l.pace.cuts}
		if l.overlap != nil {
			turn.slot = l.overlap.begin(turn.start)
		}
		l.lastStart = turn.start
		granted, _ := l.queue.Pop(fair.Low)
		granted <- turn
	}
}
