package routes

import (
	"container/list"
	"sync"
	"time"
)

const (
	// Patient work may hold one slot in patientSlots, and gets one turn in
	// patientTurns while other work waits.
	patientSlots = 4
	patientTurns = 8
	// One slot in reservedSlots is kept for work that arrives when no other slot
	// has changed hands for stalledAfter, because their calls hang.
	reservedSlots = 20
	stalledAfter  = time.Second
)

// pool runs work on items, each in at most one goroutine, under a cap.
//
// It is not a workqueue with workers, because there a Node that joins would
// wait behind every retry and the whole backlog.
type pool[T comparable] struct {
	limit int
	work  func(T)

	mu             sync.Mutex
	jobs           map[T]*job[T]
	eager, patient list.List
	// running includes runningPatient.
	running, runningPatient int
	turns                   int
	lastTurn                time.Time
	closed                  bool
	goroutines              sync.WaitGroup
}

// job is an item that waits for its time, waits for a slot, or runs.
type job[T comparable] struct {
	item    T
	at      time.Time
	patient bool

	timer *time.Timer
	place *list.Element
	// again means that the job was scheduled while it ran.
	running, again bool
}

func newPool[T comparable](limit int, work func(T)) *pool[T] {
	return &pool[T]{limit: limit, work: work, jobs: map[T]*job[T]{}}
}

// schedule has item worked on no earlier than at, in place of any earlier plan.
func (p *pool[T]) schedule(item T, at time.Time, patient bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	j := p.jobs[item]
	switch {
	case p.closed:
		return
	case j == nil:
		j = &job[T]{item: item}
		p.jobs[item] = j
	case j.running:
		j.at, j.patient, j.again = at, patient, true
		return
	case j.at.Equal(at) && j.patient == patient:
		return
	}
	p.withdraw(j)
	j.at, j.patient = at, patient
	p.submit(j)
}

// cancel drops the plan for item. Work that has begun goes on.
func (p *pool[T]) cancel(item T) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if j := p.jobs[item]; j != nil && j.running {
		j.again = false
	} else if j != nil {
		p.withdraw(j)
		delete(p.jobs, item)
	}
}

// close drops every plan, and waits for the work that has begun.
func (p *pool[T]) close() {
	p.mu.Lock()
	p.closed = true
	for _, j := range p.jobs {
		p.withdraw(j)
	}
	p.mu.Unlock()
	p.goroutines.Wait()
}

func (p *pool[T]) line(j *job[T]) *list.List {
	if j.patient {
		return &p.patient
	}
	return &p.eager
}

func (p *pool[T]) withdraw(j *job[T]) {
	if j.timer != nil {
		j.timer.Stop()
	}
	if j.place != nil {
		p.line(j).Remove(j.place)
	}
	j.timer, j.place = nil, nil
}

func (p *pool[T]) submit(j *job[T]) {
	if wait := time.Until(j.at); wait > 0 {
		var timer *time.Timer
		timer = time.AfterFunc(wait, func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			if j.timer == timer {
				j.timer = nil
				p.submit(j)
			}
		})
		j.timer = timer
		return
	}
	j.place = p.line(j).PushBack(j)
	p.dispatch()
	if !j.running && !j.patient && p.running < p.limit && time.Since(p.lastTurn) >= stalledAfter {
		p.start(j)
	}
}

func (p *pool[T]) dispatch() {
	for p.running < p.limit-p.limit/reservedSlots {
		var next *list.Element
		switch mayRetry := p.patient.Len() > 0 && p.runningPatient < max(p.limit/patientSlots, 1); {
		case mayRetry && (p.eager.Len() == 0 || p.turns%patientTurns == 0):
			next = p.patient.Front()
		case p.turns%2 == 0: // Oldest and newest take turns, so a newcomer does not wait out a backlog.
			next = p.eager.Front()
		default:
			next = p.eager.Back()
		}
		if next == nil {
			return
		}
		p.turns, p.lastTurn = p.turns+1, time.Now()
		p.start(next.Value.(*job[T]))
	}
}

func (p *pool[T]) start(j *job[T]) {
	p.withdraw(j)
	patient := 0
	if j.patient {
		patient = 1
	}
	j.running = true
	p.running++
	p.runningPatient += patient
	p.goroutines.Go(func() {
		p.work(j.item)

		p.mu.Lock()
		defer p.mu.Unlock()
		j.running = false
		p.running--
		p.runningPatient -= patient
		if j.again && !p.closed {
			j.again = false
			p.submit(j)
		} else {
			delete(p.jobs, j.item)
		}
		p.dispatch()
	})
}
