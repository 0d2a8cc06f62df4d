package cloudnode

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// write is a decision that is ready to be carried out.
type write struct {
	Decision
	node        *v1.Node
	askedAt     time.Time
	lease       leaseReading
	unwitnessed bool
}

// plan decides about a Node, starts the reads that are due, and returns the write
// that is due, if any.
func (r *lifecycleRun) plan(ctx context.Context, name string) (*suspect, write, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	node := r.nodes.Get(name)
	if !r.needsAttention(node) {
		r.forget(name)
		delete(r.slots, name)
		return nil, write{}, false
	}
	s := r.suspectFor(ctx, node)
	now := r.situationOf(s, node)
	v := now.decide()
	r.keepSlot(s, now, v)
	if v.Action == ActionDelete && v.Reason == ReasonNotFound && now.age-now.now.Sub(s.askedAt) < r.opts.MinNodeAge {
		s.spent = true // The Node came of age while the answer was on its way.
	}

	if v.Action.writes() && s.freshFor(v.Action) {
		r.report(ctx, s, node, v.Decision)
		next := write{Decision: v.Decision, node: node, askedAt: s.askedAt, lease: s.lease, unwitnessed: now.unwitnessed(v.Decision)}
		r.deletingUnwitnessed = r.deletingUnwitnessed || next.unwitnessed
		return s, next, true
	}
	if !v.Action.writes() {
		r.report(ctx, s, node, v.Decision)
	}
	if v.Action.holds() {
		// A hold can end with nothing but time.
		s.spent = true
		r.queue.AddAfter(name, r.opts.Period)
	}
	r.askWhenDue(s, now, v)
	r.checkDrainWhenDue(s, now, v)
	return s, write{}, false
}

func (r *lifecycleRun) situationOf(s *suspect, node *v1.Node) situation {
	for _, step := range s.pretended {
		node = step.applied(node)
	}
	return situation{
		evidence: s.evidence, node: node, opts: &r.opts, now: time.Now(),
		// A creation time from a clock that runs ahead must not protect a Node for ever.
		age:      max(time.Since(node.CreationTimestamp.Time), time.Since(s.since)),
		ours:     r.schemes.owns(node),
		mayDrain: r.slots.hasRoomFor(node.Name, r.opts.MaxDraining),
		tooSoon:  r.deletingUnwitnessed || time.Since(r.unwitnessedAt) < r.opts.UnwitnessedInterval,
	}
}

// keepSlot counts a Node against MaxDraining from the decision to fence it until it has drained.
func (r *lifecycleRun) keepSlot(s *suspect, now situation, v verdict) {
	fenced := isFenced(now.node)
	s.fenceSent = s.fenceSent && !fenced
	switch {
	case v.Action == ActionFence:
		r.slots[now.node.Name] = now.now.Add(r.opts.DrainTimeout)
	case fenced && s.drain.complete(), !fenced && !s.fenceSent:
		delete(r.slots, now.node.Name)
	}
}

func (r *lifecycleRun) askWhenDue(s *suspect, now situation, v verdict) {
	if s.asking || isReady(now.node) || now.anonymous() {
		return
	}
	due, class := s.nextAsk(v, &r.opts)
	if due.After(now.now) {
		r.queue.AddAfter(now.node.Name, due.Sub(now.now))
		return
	}
	s.asking = true
	runBegan, alone := s.runBegan, spoilsBatch(s.status.Err, s.failures)
	r.running.Go(func() {
		a := r.ask(s.ctx, now, runBegan, class, alone)
		r.update(now.node.Name, func() {
			s.asking = false
			s.hear(a, r.opts.StoppedPeriod)
		})
	})
}

// ask makes one round of questions, whose order matters. The sample comes between
// two answers, so a spell in which the cloud knows nobody cannot cover both answers
// and miss the sample. The Lease comes last, so that it vouches for the answer.
func (r *lifecycleRun) ask(ctx context.Context, now situation, runBegan time.Time, class call.Class, alone bool) answer {
	var a answer
	if now.status.State == cloudprovider.InstanceGone && !runBegan.IsZero() && (!now.status.Terminated || now.doubtfulScheme()) {
		a.sample = r.witnesses.sampleSince(ctx, schemeOf(now.node), runBegan)
	}

	// The call starts after its wait for the limiter, in the batch's goroutine.
	a.askedAt = time.Now()
	started := make(chan time.Time, 1)
	a.status = r.lookUp(call.With(ctx, call.Options{Class: class, Wanted: func() bool {
		select {
		case started <- time.Now():
		default:
		}
		return true
	}}), now.node, alone)
	if len(started) > 0 {
		a.askedAt = <-started
	}

	mayFence := a.status.State == cloudprovider.InstanceStopped && r.opts.Fence && !a.status.MayResume && !hasTaint(now.node, fenceTaint())
	if a.status.State == cloudprovider.InstanceGone || mayFence {
		at := time.Now()
		beat, err := r.leases.read(ctx, now.node.Name)
		if a.leaseErr = err; err == nil {
			a.lease = leaseReading{beat: beat, since: r.history.firstSeen(now.node.Name, beat), at: at}
		}
	}
	return a
}

func (r *lifecycleRun) lookUp(ctx context.Context, node *v1.Node, alone bool) cloudprovider.InstanceStatus {
	do := r.lookups.Do
	if alone {
		do = r.lookups.DoAlone
	}
	status, err := do(ctx, node)
	if err != nil {
		status = cloudprovider.InstanceStatus{Err: err}
	}
	r.schemes.learn(node, status)
	r.metrics.countLookup(status)
	return status
}

func (r *lifecycleRun) checkDrainWhenDue(s *suspect, now situation, v verdict) {
	returned := isFenced(now.node) && isReady(now.node)
	draining := now.withinDrainTimeout() && !s.drain.complete()
	queued := v.Reason == ReasonTooManyDraining && s.status.Terminated
	if wanted := returned || draining || queued; !wanted || s.checkingDrain {
		return
	}
	pause := r.opts.Period
	if !now.withinDrainTimeout() && time.Since(s.since) > r.opts.DrainTimeout {
		pause = r.opts.StoppedPeriod
	}
	// Nodes fall due together, so that they share a listing.
	if due := s.drainCheckedAt.Add(pause - s.drainCheckedAt.Sub(r.began)%pause); due.After(now.now) {
		r.queue.AddAfter(now.node.Name, due.Sub(now.now))
		return
	}
	s.checkingDrain = true
	r.running.Go(func() {
		left := r.drains.read(s.ctx, now.node)
		r.update(now.node.Name, func() { s.checkingDrain, s.drain, s.drainCheckedAt = false, left, time.Now() })
	})
}

// update changes what is known about a Node, and has it decided anew.
func (r *lifecycleRun) update(name string, change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.queue.Add(name)
}
