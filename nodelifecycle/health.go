package nodelifecycle

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	reasonNotReady   events.Reason = "NodeNotReady"
	reasonNotRunning events.Reason = "InstanceNotRunning"
)

// marking is a decision to mark a Node Unknown, and what it rests on.
type marking struct {
	Decision
	node       *v1.Node
	seen       Observation
	heardAfter time.Duration
}

// syncHealth marks a Node whose time is up.
func (m *monitor) syncHealth(ctx context.Context, rec *nodeRecord) (err error) {
	if m.decide(rec) == nil {
		return nil
	}
	started := time.Now()
	// Guard: the live Lease is read before a Node is marked.
	err = m.readLease(ctx, rec.name)
	if err != nil {
		return err
	}
	mark := m.decide(rec)
	if mark == nil {
		return nil
	}
	if time.Since(started) > maxEvidenceAge {
		return errOldEvidence
	}

	// The patch is for the version that was judged, so it cannot cover a status that
	// the kubelet has posted since, or land on a namesake.
	written := mark.node
	if !m.opts.DryRun {
		written, err = nodes.PatchConditions(ctx, m.client, mark.node, nodes.SameVersion, mark.Conditions...)
		if err != nil {
			return fmt.Errorf("mark node %s Unknown: %w", rec.name, err)
		}
	}
	m.metrics.updateSeconds.Observe(time.Since(started).Seconds())
	m.reportMarked(mark)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.observeReply(mark.node, written)
	if rec.heardAfter == mark.heardAfter {
		m.setMarked(rec)
	} else {
		m.nodeLoop.Add(rec.name)
	}
	return nil
}

// decide evaluates a Node. Unless the Node is to be marked, it sees to what follows and
// returns nil.
func (m *monitor) decide(rec *nodeRecord) *marking {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if w := rec.recentWrites(); w.taints.Settled(now) && w.pods.Settled(now) {
		rec.rewrites = nil
	}
	if rec.marked || m.records[rec.name] != rec {
		return nil
	}
	silence := m.clock.silence(now, rec.heard, m.opts.gracePeriod(rec.node))
	seen := Observation{Now: now, Silence: silence, Instance: m.freshAnswer(rec)}
	switch decision := Evaluate(rec.node, seen, m.opts); {
	case decision.Action == ActionMarkUnknown:
		return &marking{decision, rec.node, seen, rec.heardAfter}
	case decision.RecheckAfter == 0:
		m.setMarked(rec)
	case m.clock.blind(now):
		// The deadline comes no nearer, so one that is close would spin.
		m.nodeLoop.AddAfter(rec.name, max(decision.RecheckAfter, m.clock.probeInterval()))
		rec.asking = false
	default:
		m.nodeLoop.AddAfter(rec.name, decision.RecheckAfter)
		wasAsking := rec.asking
		if rec.asking = decision.Action == ActionAskCloud; rec.asking && !wasAsking {
			m.cloudLoop.Add(rec.name)
		}
	}
	return nil
}

// setMarked needs m.mu.
func (m *monitor) setMarked(rec *nodeRecord) {
	// Otherwise the Pods were seen to when the Node turned Unknown.
	if rec.recovering || m.opts.DryRun {
		m.podLoop.Add(rec.name)
	}
	rec.marked, rec.recovering, rec.asking = true, false, false
}

func (m *monitor) reportMarked(mark *marking) {
	node, silence := mark.node, mark.seen.Silence.Round(time.Second)
	m.log.Info("Marked a Node Unknown",
		"node", klog.KObj(node), "why", mark.Message, "silence", silence, "dryRun", m.opts.DryRun)
	if nodes.IsUnknown(node) {
		return // Another writer was first, and left only some conditions to us.
	}
	cause := causeSilence
	if mark.Early {
		cause = earlyCause(mark.seen.Instance)
		m.events.Warning(node, reasonNotRunning, fmt.Sprintf(
			"Node %s turns Unknown after %v of silence, before its grace period ends, because its machine is %s",
			node.Name, silence, text.Gloss(string(cause), mark.seen.Instance.Detail)))
	}
	m.events.Normal(node, reasonNotReady, fmt.Sprintf("Node %s status is now: %s", node.Name, reasonNotReady))
	if !m.opts.DryRun {
		m.metrics.marked.WithLabelValues(string(cause)).Inc()
	}
}
