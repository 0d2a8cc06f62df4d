package cloudnode

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// throttleTolerance is how many refusals in a row do not count as an error.
	throttleTolerance = 5
	// sharedAnswerLife is how old another controller's answer may be to begin a streak.
	sharedAnswerLife = 2 * time.Second
	// firstWitnessDelay lets the initializer find a machine first, which spares the lookup.
	firstWitnessDelay = time.Second
)

// read is work that may be slow, and so is kept apart from the decisions.
type read struct {
	node string
	kind readKind
}

type readKind int

const (
	readMachine readKind = iota
	readDrain
	// readAnyWitness names no Node. It looks for some machine of the cluster while there
	// still is a Ready Node, so that the last one can be deleted when its machine goes.
	readAnyWitness
	// readCensus names no Node either. It counts the silent ones.
	readCensus
)

func (r *lifecycleRun) cancelRead(key read) {
	r.reads.Cancel(key)
	r.reads.Interrupt(key)
}

func (r *lifecycleRun) planLookup(s *suspect, now situation, v verdict) {
	key := read{now.node.Name, readMachine}
	if !now.inQuestion() {
		r.reads.Cancel(key)
		return
	}
	pause, urgent := now.nextLookup(v)
	priority := loop.Low
	if s.urgent = urgent; urgent {
		priority = loop.Normal
	}
	r.reads.Reschedule(key, timing.Later(s.answeredAt.Add(pause), s.retryAt), priority)
}

func (r *lifecycleRun) planDrainCheck(s *suspect, now situation, v verdict) {
	returned := isFenced(now.node) && isReady(now.node)
	draining := now.withinDrainTimeout() && !s.drain.complete()
	queued := v.Reason == ReasonTooManyDraining && s.status.Terminated
	key, due := read{now.node.Name, readDrain}, now.now
	mayStop := now.needsAttachments()
	if !returned && !draining && !queued && !mayStop {
		r.reads.Cancel(key)
		return
	}
	if s.drain.checked {
		pause := r.opts.Period
		if mayStop || !now.withinDrainTimeout() && now.now.Sub(s.since) > r.opts.DrainTimeout {
			pause = r.opts.StoppedPeriod
		}
		// Nodes fall due together, so that they share a listing.
		due = s.drainCheckedAt.Add(pause - s.drainCheckedAt.Sub(r.began)%pause)
	}
	r.reads.Reschedule(key, due, loop.Normal)
}

// read makes one read, and has its Node decided anew.
func (r *lifecycleRun) read(ctx context.Context, key read) error {
	switch key.kind { // The others are about one Node.
	case readAnyWitness:
		return r.findAnyWitness(ctx)
	case readCensus:
		r.takeCensus(ctx)
		return nil
	}
	r.mu.Lock()
	s := r.suspects[key.node]
	if s == nil {
		r.mu.Unlock()
		return nil
	}
	known, now := *s, r.situationOf(s)
	r.mu.Unlock()

	var note func()
	if key.kind == readMachine {
		f := r.ask(ctx, &known, now)
		note = func() { r.noteFindings(s, f) }
	} else {
		left := r.drains.read(ctx, now.node)
		note = func() {
			// What was left before the Node came back does not lift its fence.
			if isReady(s.node) == isReady(now.node) {
				s.drain, s.drainCheckedAt = left, time.Now()
			}
		}
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() == nil {
		note()
		r.reads.Cancel(key) // A plan that was made meanwhile did not know this outcome.
		r.decisions.Add(key.node)
	}
	return nil
}

// ask makes one round of questions, whose order matters. The sample comes between
// two answers, so a spell in which the cloud knows nobody cannot cover both answers
// and miss the sample. The Lease comes last, so that it vouches for the answer.
func (r *lifecycleRun) ask(ctx context.Context, s *suspect, now situation) findings {
	var f findings
	if now.needsSample() {
		f.sample = r.witnesses.sampleSince(ctx, schemeOf(now.node), s.streakBegan)
	}

	var pacing call.Options
	switch {
	case s.status.Err != nil && !errors.Is(s.status.Err, cloudprovider.ErrThrottled):
		pacing.Class = call.Retry
	case !s.urgent:
		pacing.Class = call.Background
	}
	switch paced := call.With(ctx, pacing); {
	case s.mayShare:
		f.Answer = r.machines.StatusSince(paced, now.node, time.Now().Add(-sharedAnswerLife))
	case s.askedAlone && s.urgent && now.fenceable():
		// Others are due now only if they shared the last call, and a failover is waiting.
		f.Answer = r.machines.StatusAlone(paced, now.node)
	default:
		f.Answer = r.machines.Status(paced, now.node)
	}
	r.reportLookup(now.node, f.InstanceStatus)

	if now.needsLease(f.InstanceStatus) {
		f.lease, f.leaseErr = r.leases.read(ctx, now.node.Name, time.Now())
	}
	return f
}

func (r *lifecycleRun) lookUp(ctx context.Context, node *v1.Node) cloudprovider.InstanceStatus {
	status := r.machines.Status(ctx, node).InstanceStatus
	r.reportLookup(node, status)
	return status
}

func (r *lifecycleRun) reportLookup(node *v1.Node, answer cloudprovider.InstanceStatus) {
	r.metrics.countLookup(answer)
	if isReady(node) && cloudprovider.RetryAfter(answer.Err) >= call.LongPause {
		r.events.Warning(node, reasonLookupFailed, "The cloud gave no answer: "+answer.Err.Error())
	}
}

// noteFindings is called with r.mu held.
func (r *lifecycleRun) noteFindings(s *suspect, f findings) {
	s.mayShare, s.askedAlone = false, f.Alone
	if err := noAnswer(f.InstanceStatus); err != nil {
		s.failures++
		s.retryAt = time.Now().Add(timing.Backoff(s.failures, time.Second, r.opts.StoppedPeriod))
		brief := s.failures <= throttleTolerance && cloudprovider.RetryAfter(err) < call.LongPause
		if errors.Is(err, cloudprovider.ErrThrottled) && brief {
			return
		}
	} else {
		s.failures = 0
	}
	s.addFindings(f, time.Now(), &r.opts)
}

var errNoWitnessFound = errors.New("the cloud finds no Ready Node")

func (r *lifecycleRun) findAnyWitness(ctx context.Context) error {
	if r.machines.FoundAny() {
		return nil
	}
	result := r.witnesses.take(call.With(ctx, call.Options{Class: call.Retry}), machines.NoProviderID).result
	if result == sampleFailed || result == sampleMissing {
		return errNoWitnessFound
	}
	return nil
}
