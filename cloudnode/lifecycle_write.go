package cloudnode

import (
	"context"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// destroyTimeout is the deadline of a delete or a fence. It is short, since client-go
// may hold a request back or repeat it, while its evidence ages.
const destroyTimeout = 15 * time.Second

// write is a decision that is ready to be carried out.
type write struct {
	step
	suspect *suspect
	basis   situation
}

func (r *lifecycleRun) carryOut(ctx context.Context, w *write) error {
	s, node := w.suspect, w.basis.node
	sent := r.stillWarranted(ctx, w)
	w.at = time.Now()
	var written *v1.Node
	var err error
	if sent && !r.opts.DryRun {
		written, err = r.send(ctx, node, w.step)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	mayHaveLanded := sent && !nodes.IsStale(err)
	s.fenceSent = s.fenceSent || w.Action == ActionFence && mayHaveLanded
	if w.basis.unwitnessed(w.Decision) {
		r.deletingUnwitnessed = false
		if mayHaveLanded {
			r.unwitnessedAt = time.Now()
		}
	}
	switch {
	case !sent || ctx.Err() != nil:
		s.answerUsed = true
		r.decisions.Add(node.Name)
		return loop.ErrPending
	case err == nil:
		r.succeeded(ctx, w, written)
	case !nodes.IsStale(err):
		s.answerUsed = true
		r.reportRefusal(ctx, w, err)
	case w.Action == ActionDelete:
		s.forgetAnswers()
	}
	return err
}

// stillWarranted reads the Lease once more before a write that a heartbeat forbids,
// and then checks the age of the evidence.
func (r *lifecycleRun) stillWarranted(ctx context.Context, w *write) bool {
	last, notBefore := w.basis, time.Now()
	if w.Action == ActionDelete {
		notBefore = notBefore.Add(-leaseReuse)
	}
	if w.Action.destroys() && !last.lease.at.After(notBefore) {
		var err error
		last.lease, err = r.leases.read(ctx, last.node.Name, notBefore)
		// Guard: a Lease that changes forbids deleting and fencing.
		if err != nil || last.lease.beat != w.basis.lease.beat || last.lease.forbidden != w.basis.lease.forbidden {
			r.mu.Lock()
			defer r.mu.Unlock()
			w.suspect.addLease(last.lease, err)
			return false
		}
	}
	last.now = time.Now()
	return last.maySend(w.Decision)
}

// send returns the Node as the step has left it.
func (r *lifecycleRun) send(ctx context.Context, node *v1.Node, s step) (*v1.Node, error) {
	timeout := apiTimeout
	if s.Action.destroys() {
		timeout = destroyTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if s.Action != ActionDelete {
		return nodes.Patch(ctx, r.client, node, s.applied(node))
	}
	var opts metav1.DeleteOptions
	// Guard: a deletion carries preconditions.
	opts.Preconditions = &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion}
	return s.applied(node), r.client.CoreV1().Nodes().Delete(ctx, node.Name, opts)
}

// succeeded is called with r.mu held.
func (r *lifecycleRun) succeeded(ctx context.Context, w *write, written *v1.Node) {
	s := w.suspect
	s.rewrites = s.rewrites.After(w.at)
	r.reportSuccess(ctx, w)
	switch {
	case r.opts.DryRun:
		s.dryRunSteps = slices.DeleteFunc(s.dryRunSteps, func(old step) bool { return old.Action == w.Action })
		s.dryRunSteps = append(s.dryRunSteps, w.step)
	case s.node == w.basis.node:
		s.node = written // The watch may lag.
	}
	r.decisions.Add(s.node.Name)
}
