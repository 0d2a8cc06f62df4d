// Package loop is the work loop that every controller runs on.
//
// Work has a key, and one key is never worked on twice at once. A key is in one of
// three places:
//
//	          its time comes         a slot is free
//	waiting ─────────────────▶ due ─────────────────▶ running
//	   ▲                                                 │
//	   └───── it failed, or was added while it ran ──────┘
//
// A workqueue with workers would not do. There a new Node waits behind every retry
// and the whole backlog, and a delayed item cannot be taken back.
package loop

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/internal/fair"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// Priority decides among keys that are due. See package fair.
type Priority = fair.Priority

const (
	// Normal is for work that someone is waiting for.
	Normal = fair.Normal
	// Low is for retries and routine work, which may hold a quarter of the slots.
	Low = fair.Low
)

// ErrPending is the result of work that has neither failed nor succeeded. The key
// keeps its count of failures, and runs again only if it is added again.
var ErrPending = errors.New("the work is pending")

// Options configure a [Loop]. The zero value works.
type Options struct {
	// Name labels the workqueue metrics. Without one there are none.
	Name string
	// Limit is the most keys that run at once. Zero means no limit.
	Limit int
	// InOrder has Normal keys run in the order in which they came due, which suits
	// work that comes for all keys at once. Otherwise the oldest and newest take turns.
	InOrder bool
	// Timeout is the deadline of one run of a key. Zero means none.
	Timeout time.Duration
	// FirstRetry is the pause after a failure. It doubles with each further one,
	// up to MaxRetry. Zero means 1 second and 5 minutes.
	FirstRetry, MaxRetry time.Duration
}

// Func is the work for one key. After an error it runs again, at Low priority and
// after a back-off. The loop reports no error; that is left to the function.
type Func[K comparable] func(ctx context.Context, key K) error

// Loop runs work for keys. Its methods never wait for work, so they may be called
// from the work itself, and under a lock.
type Loop[K comparable] struct {
	opts Options
	work Func[K]

	mu sync.Mutex
	// ctx is nil until Run.
	ctx     context.Context
	jobs    map[K]*job[K]
	waiting timetable[K]
	due     fair.Queue[*job[K]]
	slots   slots
	meter   meter[*job[K]]
	running sync.WaitGroup
}

// job is a key that has a plan, runs, or has failures to remember.
type job[K comparable] struct {
	key K
	// canceled means that the outcome of the current run does not count.
	canceled bool
	// planned means that the key is to run at the given time and priority.
	planned  bool
	priority Priority
	at       time.Time
	failures int

	// position is 1 more than the job's index in the timetable, or 0.
	position int
	place    fair.Place
	// interrupt is set while the job runs.
	interrupt context.CancelFunc
}

// New returns a loop, and starts nothing. Keys may be added before Run.
func New[K comparable](opts Options, work Func[K]) *Loop[K] {
	opts.FirstRetry = cmp.Or(opts.FirstRetry, time.Second)
	opts.MaxRetry = cmp.Or(opts.MaxRetry, 5*time.Minute)
	l := &Loop[K]{opts: opts, work: work, jobs: map[K]*job[K]{}, slots: slots{limit: opts.Limit}}
	l.due.InOrder = opts.InOrder
	return l
}

// Run works until ctx is done, and returns once all work has. Call it once.
func (l *Loop[K]) Run(ctx context.Context) {
	l.mu.Lock()
	l.ctx = ctx
	l.meter = newMeter[*job[K]](l.opts.Name)
	l.dispatch()
	l.mu.Unlock()

	<-ctx.Done()
	// No work starts once ctx is done. The lock lets a dispatch that is under way end.
	l.mu.Lock()
	l.waiting.stopAlarm()
	l.mu.Unlock()
	l.running.Wait()
	l.meter.stop()
}

// Add has a key run as soon as it can.
func (l *Loop[K]) Add(key K) { l.AddAt(key, time.Now(), Normal) }

// AddAfter has a key run after a while, unless it is planned to run sooner. It runs
// once, at Normal priority. For routine work, call [Loop.AddAt] with Low in each run.
func (l *Loop[K]) AddAfter(key K, wait time.Duration) { l.AddAt(key, time.Now().Add(wait), Normal) }

// AddAt has a key run at a time, unless it is planned to run sooner. A key that is
// due already keeps the higher of the two priorities.
func (l *Loop[K]) AddAt(key K, at time.Time, priority Priority) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.bringForward(l.jobFor(key), at, priority)
}

// Reschedule has a key run at a time, in place of any other plan.
func (l *Loop[K]) Reschedule(key K, at time.Time, priority Priority) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.plan(l.jobFor(key), at, priority)
}

// Favor gives the next free slot to a key that is due at Normal priority. It is for
// loops with so few slots that one turn is a long wait.
func (l *Loop[K]) Favor(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if j := l.jobs[key]; j != nil && j.place != (fair.Place{}) && j.priority == Normal {
		l.due.Favor(j.place)
	}
}

// Cancel drops a key's plan and failures. Work that has begun goes on, but is not retried.
func (l *Loop[K]) Cancel(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if j := l.jobs[key]; j != nil {
		l.withdraw(j)
		j.planned, j.failures, j.canceled = false, 0, j.interrupt != nil
		l.dropIfIdle(j)
	}
}

// Interrupt ends the context of a key's work, if it runs.
func (l *Loop[K]) Interrupt(key K) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if j := l.jobs[key]; j != nil && j.interrupt != nil {
		j.interrupt()
	}
}

// Failures returns how often in a row a key's work has failed.
func (l *Loop[K]) Failures(key K) int {
	l.mu.Lock()
	defer l.mu.Unlock()
	if j := l.jobs[key]; j != nil {
		return j.failures
	}
	return 0
}

// SetLimit changes the most keys that run at once. Work that has begun goes on.
func (l *Loop[K]) SetLimit(limit int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.slots.limit = limit
	l.dispatch()
}

func (l *Loop[K]) jobFor(key K) *job[K] {
	if l.jobs[key] == nil {
		l.jobs[key] = &job[K]{key: key}
	}
	return l.jobs[key]
}

func (l *Loop[K]) dropIfIdle(j *job[K]) {
	if j.planned || j.interrupt != nil || j.failures > 0 {
		return
	}
	delete(l.jobs, j.key)
	if len(l.jobs) == 0 {
		l.jobs = map[K]*job[K]{} // A map keeps the room of its largest size.
	}
}

func (l *Loop[K]) bringForward(j *job[K], at time.Time, priority Priority) {
	switch {
	case !j.planned || at.Before(j.at):
		l.plan(j, at, priority)
	case !at.After(timing.Later(j.at, time.Now())):
		l.plan(j, j.at, min(j.priority, priority))
	}
}

func (l *Loop[K]) plan(j *job[K], at time.Time, priority Priority) {
	staysDue := j.place != fair.Place{} && !at.After(time.Now())
	if j.planned && j.priority == priority && (j.at.Equal(at) || staysDue) {
		return // It keeps its place in the line.
	}
	l.withdraw(j)
	j.planned, j.at, j.priority = true, at, priority
	if j.interrupt == nil {
		l.waiting.add(j)
		l.dispatch()
	}
}

func (l *Loop[K]) withdraw(j *job[K]) {
	l.waiting.remove(j)
	if j.place != (fair.Place{}) {
		l.due.Remove(j.place)
		j.place = fair.Place{}
		l.meter.withdrawn(j)
	}
}

// dispatch starts what is due and has a slot, and sets the alarm for the rest.
func (l *Loop[K]) dispatch() {
	if l.ctx == nil || l.ctx.Err() != nil {
		return
	}
	now := time.Now()
	var newcomer *job[K]
	for j := l.waiting.popDue(now); j != nil; j = l.waiting.popDue(now) {
		j.place = l.due.Push(j, j.priority)
		l.meter.due(j)
		if j.priority == Normal {
			newcomer = j
		}
	}
	for l.slots.hasRoom() {
		j, ok := l.due.Pop(l.slots.lowestAdmitted())
		if !ok {
			break
		}
		l.slots.lastTurn = now
		l.start(j)
	}
	if newcomer != nil && newcomer.interrupt == nil && l.slots.hasReserve(now) {
		l.due.Remove(newcomer.place)
		l.start(newcomer)
	}
	l.waiting.setAlarm(now, l.wake)
}

func (l *Loop[K]) wake() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.dispatch()
}

func (l *Loop[K]) start(j *job[K]) {
	ctx, cancel := l.workContext()
	priority := j.priority
	j.planned, j.place, j.interrupt = false, fair.Place{}, cancel
	l.slots.used[priority]++
	l.meter.started(j)
	l.running.Go(func() {
		err := l.work(ctx, j.key)
		cancel()

		l.mu.Lock()
		defer l.mu.Unlock()
		l.slots.used[priority]--
		l.finish(j, err)
		l.dispatch()
	})
}

func (l *Loop[K]) workContext() (context.Context, context.CancelFunc) {
	if l.opts.Timeout > 0 {
		return context.WithTimeout(l.ctx, l.opts.Timeout)
	}
	return context.WithCancel(l.ctx)
}

func (l *Loop[K]) finish(j *job[K], err error) {
	l.meter.finished(j)
	switch {
	case err == nil || j.canceled:
		j.failures = 0
	case !errors.Is(err, ErrPending):
		j.failures++
		l.meter.retried()
		pause := timing.Backoff(j.failures, l.opts.FirstRetry, l.opts.MaxRetry)
		l.bringForward(j, time.Now().Add(pause), Low)
	}
	j.interrupt, j.canceled = nil, false
	if j.planned {
		l.waiting.add(j)
	}
	l.dropIfIdle(j)
}
