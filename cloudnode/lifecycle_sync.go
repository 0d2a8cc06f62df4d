package cloudnode

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// suspect is the controller's memory of a Node that needs attention. Losing it
// only restarts the count.
type suspect struct {
	evidence
	node *v1.Node
	// since is when the suspicion began, or the Node last turned Ready or ceased to be.
	since time.Time

	// mayShare lets the next answer be one that another controller has just had.
	mayShare bool
	// urgent says that a decision waits for the next answer, and askedAlone that the last
	// call was about no other Node.
	urgent, askedAlone bool
	// failures counts the lookups in a row that gave no answer.
	failures int
	retryAt  time.Time

	drainCheckedAt time.Time
	// fenceSent says that a fence may have landed which the cache does not show yet.
	fenceSent bool
	// finishing says that the Node's evicted Pods have been seen to since it was fenced.
	finishing bool
	rewrites  timing.Rewrites
	// counted is the decision that is in the gauges.
	counted Decision
	// dryRunSteps are the steps of a dry run, so that it can go on to the next.
	dryRunSteps []step
}

func (r *lifecycleRun) nodeChanged(before, after *v1.Node) {
	r.machines.NodeChanged(before, after)
	if r.silences != nil {
		r.silences.nodeChanged(before, after)
	}
	if after != nil {
		r.owners.see(after)
	}
	if isWitness(after, &r.opts) && !isWitness(before, &r.opts) && !r.machines.FoundAny() {
		r.reads.AddAfter(read{kind: readAnyWitness}, firstWitnessDelay)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	left := after == nil || nodes.Excluded(r.opts.ExcludeNodes, after)
	if before != nil && (left || identityOf(before) != identityOf(after)) {
		r.forget(before.Name)
		before = nil
	}
	if left {
		return
	}
	recheck := mayBeAdopted(before, after, r.opts.Fence, time.Now())
	if r.suspects[after.Name] == nil && !recheck && isReady(after) && !hasOurMark(after) {
		return
	}
	s := r.suspectFor(after)
	s.node = after
	// The loop may never see this version, so its signs of life are noted here.
	if before != nil {
		s.addChange(before, after, time.Now())
	}
	if before != nil && isReady(before) != isReady(after) {
		s.since, s.dryRunSteps, s.mayShare, s.retryAt = time.Now(), nil, !isReady(after), time.Time{}
		r.cancelRead(read{after.Name, readMachine})
	}
	if recheck && !s.known.gone() {
		s.recheck, s.mayShare = true, false
		r.cancelRead(read{after.Name, readMachine})
		s.forgetAnswers()
	}
	// Fences from before a restart must be counted before any work starts.
	if since, fenced := fencedAt(after); fenced && (before == nil || !isFenced(before)) {
		r.slots[after.Name] = since.Add(r.opts.DrainTimeout)
	}
	r.decisions.Add(after.Name)
}

// machineMissing makes a suspect of a Ready Node whose machine some lookup did not find.
func (r *lifecycleRun) machineMissing(name string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	// The cloud answers again, and until it is asked, a kubelet that outlives its machine goes unnoticed.
	if s := r.suspects[name]; s != nil && time.Now().Before(s.retryAt) {
		s.retryAt = time.Time{}
		r.decisions.Add(name)
	}
	node := r.nodes.Get(name)
	if !isWitness(node, &r.opts) || node.Spec.ProviderID == "" || !r.owners.owns(node) ||
		r.machines.Latest(node).State == cloudprovider.InstanceForeign {
		return
	}
	if s := r.suspectFor(node); !s.known.gone() {
		s.recheck = true
		s.forgetAnswers()
		r.decisions.Add(name)
	}
}

// suspectFor returns the memory of a Node, which starts afresh for a namesake.
// The caller holds r.mu.
func (r *lifecycleRun) suspectFor(node *v1.Node) *suspect {
	if s := r.suspects[node.Name]; s == nil || identityOf(s.node) != identityOf(node) {
		r.forget(node.Name)
		r.suspects[node.Name] = &suspect{node: node, since: time.Now(), mayShare: true}
	}
	return r.suspects[node.Name]
}

// forget ends a suspicion. The caller holds r.mu.
func (r *lifecycleRun) forget(name string) {
	s := r.suspects[name]
	if s == nil {
		return
	}
	r.decisions.Cancel(name)
	r.cancelRead(read{name, readMachine})
	r.cancelRead(read{name, readDrain})
	r.metrics.countHeld(s.counted, -1)
	r.events.Forget(s.node)
	delete(r.slots, name)
	if delete(r.suspects, name); len(r.suspects) == 0 {
		r.suspects = map[string]*suspect{} // A map keeps the room of its largest size.
	}
}

// sync decides about a Node, and makes the write that is due.
func (r *lifecycleRun) sync(ctx context.Context, name string) error {
	switch w := r.plan(ctx, name); {
	case w == nil:
		return loop.ErrPending // The back-off of a write lasts through the waits for a fresh answer.
	case w.Action == ActionStop:
		return r.stopMachine(ctx, w)
	default:
		return r.carryOut(ctx, w)
	}
}

// plan returns the write that is due, or else plans the reads that the decision needs.
func (r *lifecycleRun) plan(ctx context.Context, name string) *write {
	r.mu.Lock()
	defer r.mu.Unlock()
	s := r.suspects[name]
	if s == nil {
		return nil
	}
	now := r.situationOf(s)
	v := now.decide()
	r.keepSlot(s, now, v)
	r.report(ctx, s, now, v.Decision)
	r.planFinishing(s)

	next, due := step{Decision: v.Decision}, v.Action.writes()
	if annotations := now.annotationsDue(); annotations != nil && !v.Action.destroys() {
		next, due = step{Decision: Decision{Action: actionAnnotate}, annotations: annotations}, true
	}
	switch ready := isReady(s.node); {
	case due && now.now.Before(s.rewrites.NotBefore()):
		r.decisions.AddAt(name, s.rewrites.NotBefore(), loop.Normal)
		return nil
	case due:
		r.cancelRead(read{name, readMachine})
		r.deletingUnwitnessed = r.deletingUnwitnessed || now.unwitnessed(next.Decision)
		r.stopping = r.stopping || next.Action == ActionStop
		return &write{step: next, suspect: s, basis: now}
	case v.Action.holds() && !ready:
		s.answerUsed = true
		if v.Reason != ReasonLookupFailed {
			r.decisions.AddAfter(name, r.opts.Period) // The hold may end with nothing but time.
		}
	case ready && now.ownDoubt() > recordedDoubt(now.node):
		r.decisions.AddAfter(name, r.opts.ConfirmAfter) // It may become credible.
	case ready && hasStopAnnotation(s.node):
		r.decisions.AddAfter(name, forgetAfter) // The record goes once no stop can land any more.
	case ready && !hasOurMark(s.node) && !now.inQuestion():
		if s.rewrites.Settled(now.now) {
			r.forget(name)
			return nil
		}
		r.decisions.AddAfter(name, forgetAfter)
	}
	r.planLookup(s, now, v)
	r.planDrainCheck(s, now, v)
	return nil
}

// situationOf is called with r.mu held.
func (r *lifecycleRun) situationOf(s *suspect) situation {
	node := s.node
	for _, step := range s.dryRunSteps {
		node = step.applied(node)
	}
	var heard silence
	if r.silences != nil {
		heard = r.silences.silenceOf(node, s.since)
	}
	return situation{
		evidence: s.evidence, node: node, opts: &r.opts, now: time.Now(), silence: heard, anotherStop: r.stopping,
		// A creation time from a clock that runs ahead must not protect a Node for ever.
		age:  max(time.Since(node.CreationTimestamp.Time), time.Since(s.since)),
		ours: r.owners.owns(node), idsInUse: r.owners.idsInUse.Load(),
		found: r.machines.WasFound(node), foundAny: r.machines.FoundAny(),
		mayDrain: r.slots.hasRoomFor(node.Name, r.opts.MaxDraining),
		pace:     r.paceOf(s),
	}
}

// paceOf is called with r.mu held.
func (r *lifecycleRun) paceOf(s *suspect) pace {
	p := pace{lastAt: r.unwitnessedAt, startedAt: r.began}
	if r.deletingUnwitnessed {
		p.lastAt = time.Now()
	}
	if s.sample.result != sampleEmpty || time.Since(r.began) >= r.opts.UnwitnessedInterval {
		return p // The rest would not matter.
	}
	for _, other := range r.suspects {
		// This Node was not waiting if its machine has been found since.
		if other.known.gone() && !other.since.After(r.began) && (other != s || !r.machines.WasFound(s.node)) {
			p.inherited = true
			break
		}
	}
	return p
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
