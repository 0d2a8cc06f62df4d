package cloudnode

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// carryOut makes a write, and reports false if it should be decided again after a pause.
func (r *lifecycleRun) carryOut(ctx context.Context, s *suspect, w write) (settled bool) {
	attempt := ctx
	if w.Action == ActionFence {
		// A slow API server must not let a fence land on an old answer.
		var cancel context.CancelFunc
		attempt, cancel = context.WithDeadline(ctx, w.askedAt.Add(slowestFenceAnswer+fenceWithin))
		defer cancel()
	}
	silent := r.stillSilent(attempt, s, w)
	done := step{Decision: w.Decision, at: time.Now()}
	var err error
	if silent && !r.opts.DryRun {
		err = r.send(attempt, w.node, done)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	mayHaveLanded := silent && !nodes.IsStale(err)
	s.fenceSent = s.fenceSent || (w.Action == ActionFence && mayHaveLanded)
	if w.unwitnessed {
		r.deletingUnwitnessed = false
		if mayHaveLanded {
			r.unwitnessedAt = time.Now()
		}
	}
	switch {
	case !silent || ctx.Err() != nil:
		return true
	case err == nil:
		r.succeeded(ctx, s, w.node, done)
		return true
	case !nodes.IsStale(err):
		r.failed(ctx, s, w, err)
	case w.Action == ActionDelete:
		s.forgetAnswers()
	}
	return false
}

// stillSilent reads the Lease once more, just before a write that a heartbeat forbids.
func (r *lifecycleRun) stillSilent(ctx context.Context, s *suspect, w write) bool {
	read := r.leases.read
	switch {
	case w.Action == ActionFence:
	case w.Action == ActionDelete && time.Since(w.lease.at) > leaseFresh:
		read = r.leases.recent
	default:
		return true
	}
	beat, err := read(ctx, w.node.Name)
	if err == nil && beat == w.lease.beat {
		return true
	}
	var reading leaseReading
	if now := time.Now(); err == nil {
		reading = leaseReading{beat: beat, since: now, at: now}
	}
	r.update(w.node.Name, func() { s.hearLease(reading, err) })
	return false
}

func (r *lifecycleRun) send(ctx context.Context, node *v1.Node, s step) error {
	if s.Action == ActionDelete {
		return r.client.CoreV1().Nodes().Delete(ctx, node.Name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: &node.UID, ResourceVersion: &node.ResourceVersion},
		})
	}
	_, err := nodes.Patch(ctx, r.client, node, s.applied(node))
	return err
}

// succeeded tells of a write, whose watch event will have the Node decided anew.
// The caller holds r.mu.
func (r *lifecycleRun) succeeded(ctx context.Context, s *suspect, node *v1.Node, done step) {
	r.announce(ctx, node, done.Decision)
	if r.opts.DryRun {
		s.pretended = append(s.pretended, done)
		r.queue.Add(node.Name)
		return
	}
	r.metrics.countDone(done.Decision)
}
