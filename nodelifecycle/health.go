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

// verdict is a Decision, and what it rests on.
type verdict struct {
	Decision
	node  *v1.Node
	seen  Observation
	heard reading
}

// syncHealth marks a Node whose time is up.
func (m *monitor) syncHealth(ctx context.Context, rec *nodeRecord) error {
	if m.decide(ctx, rec).Action != ActionMarkUnknown {
		return nil
	}
	started := time.Now()
	if err := m.listen(ctx, rec); err != nil {
		return err
	}
	v := m.decide(ctx, rec)
	if v.Action != ActionMarkUnknown {
		return nil
	}
	if err := m.markUnknown(ctx, rec, v); err != nil {
		return err
	}
	m.metrics.updateSeconds.Observe(time.Since(started).Seconds())
	m.reportMarked(v)
	return nil
}

// decide evaluates a Node, and sees to every outcome that needs no write.
func (m *monitor) decide(ctx context.Context, rec *nodeRecord) verdict {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec.settled || m.records[rec.name] != rec {
		return verdict{}
	}
	now := time.Now()
	v := verdict{node: rec.node, heard: rec.heard, seen: Observation{
		Now:      now,
		Silence:  m.clock.silence(now, rec.heard, m.opts.gracePeriod(rec.node)),
		Instance: rec.inquiry.answer(now),
	}}
	v.Decision = Evaluate(v.node, v.seen, m.opts)
	switch {
	case v.Action == ActionMarkUnknown:
	case v.RecheckAfter == 0:
		m.settle(rec, true)
	case m.clock.blind(now):
		// The deadline comes no nearer, so one that is close would spin.
		m.syncAfter(rec, max(v.RecheckAfter, m.clock.probeInterval()))
	default:
		m.syncAfter(rec, v.RecheckAfter)
		if v.Action == ActionAskCloud {
			m.askCloud(ctx, rec, now, v.RecheckAfter)
		}
	}
	return v
}

// markUnknown writes only to the version that was judged, so it cannot cover a
// status that the kubelet has posted since, or land on a namesake.
func (m *monitor) markUnknown(ctx context.Context, rec *nodeRecord, v verdict) error {
	var err error
	written := v.node
	if !m.opts.DryRun {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		written, err = nodes.PatchConditions(request, m.client, v.node, nodes.SameVersion, v.Conditions...)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	m.clock.wrote(time.Now(), err != nil && !nodes.IsStale(err))
	if err != nil {
		return fmt.Errorf("mark node %s Unknown: %w", rec.name, err)
	}
	m.overtake(v.node, written)
	if rec.heard == v.heard {
		m.settle(rec, true)
	} else {
		m.nodeQueue.Add(rec.name)
	}
	return nil
}

func (m *monitor) reportMarked(v verdict) {
	silence := v.seen.Silence.Round(time.Second)
	m.log.Info("Marked a Node Unknown", "node", klog.KObj(v.node), "why", v.Message, "silence", silence, "dryRun", m.opts.DryRun)
	if isUnknown(v.node) {
		// Another writer was first, and left only some conditions to us.
		return
	}
	cause := causeSilence
	if v.Early {
		cause = string(fateOf(v.seen.Instance))
		m.events.Warning(v.node, reasonNotRunning, fmt.Sprintf(
			"Node %s turns Unknown after %v of silence, before its grace period ends, because its machine is %s",
			v.node.Name, silence, text.Gloss(cause, v.seen.Instance.Detail)))
	}
	m.events.Normal(v.node, reasonNotReady, fmt.Sprintf("Node %s status is now: %s", v.node.Name, reasonNotReady))
	if !m.opts.DryRun {
		m.metrics.marked.WithLabelValues(cause).Inc()
	}
}
