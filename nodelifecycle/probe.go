package nodelifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// probeAnnotation holds the time of a write that tested the API server or the Node watch.
const probeAnnotation = "ccmkit.io/write-probe"

// keepProbing tells a quiet cluster from a blind controller. Each run plans the next.
func (m *monitor) keepProbing(ctx context.Context, key struct{}) error {
	pause := m.untilProbe()
	if pause <= 0 {
		pause = m.probe(ctx)
	}
	m.probeLoop.AddAfter(key, pause)
	return nil
}

// untilProbe returns how long no probe is needed.
func (m *monitor) untilProbe() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	if wait := time.Until(m.clock.probeDue); wait > 0 && !m.clock.failed {
		return wait
	}
	for _, rec := range m.records {
		if !rec.marked {
			return 0
		}
	}
	// Nobody's silence is being measured.
	m.prove(time.Now())
	m.clock.postponeProbe(m.clock.quietLimit())
	return m.clock.quietLimit()
}

// probe checks that heartbeats could be heard, and returns the least pause before the
// next probe.
func (m *monitor) probe(ctx context.Context) time.Duration {
	pause := m.clock.probeInterval()
	err := m.probeReads(ctx)
	// Guard: time in which the API server takes no write is no silence.
	if node := m.nodeToProbe(); err == nil && node != nil {
		if err = m.probeWrites(ctx, node); err != nil {
			pause = m.clock.quietLimit()
		}
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.goBlind(err)
	} else {
		m.prove(time.Now())
		m.clock.postponeProbe(pause)
	}
	return pause
}

// probeReads lists the Leases. If their watch has stalled, this hears the heartbeats
// in its place.
func (m *monitor) probeReads(ctx context.Context) error {
	leases, err := m.client.CoordinationV1().Leases(v1.NamespaceNodeLease).List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list Leases: %w", err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for i := range leases.Items {
		if m.observeLease(leases.Items[i].Name, informer.BeatOf(&leases.Items[i])) {
			m.clock.postponeProbe(m.clock.quietLimit())
		}
	}
	return nil
}

// nodeToProbe returns a Node that may yet be marked, if it is time to test a write.
func (m *monitor) nodeToProbe() *v1.Node {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.opts.DryRun || time.Since(m.lastWrite) < m.opts.GracePeriod/3 {
		return nil
	}
	names := slices.Sorted(maps.Keys(m.records))
	names = slices.DeleteFunc(names, func(name string) bool { return nodes.IsUnknown(m.records[name].node) })
	if len(names) == 0 {
		return nil
	}
	// A webhook may refuse the writes to one Node, so each refusal moves on to the next.
	return m.records[names[m.refusedProbes%len(names)]].node
}

// probeWrites notices an API server that only reads, as when etcd is full, and so takes
// no heartbeat. The write must be real: a dry run, or one that changes nothing, never
// gets as far as etcd.
func (m *monitor) probeWrites(ctx context.Context, node *v1.Node) error {
	written, err := m.writeProbe(ctx, node, time.Now())
	if nodes.IsStale(err) {
		return cmp.Or(m.readNode(ctx, node.Name), err)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.refusedProbes++
		return fmt.Errorf("write to node %s: %w", node.Name, err)
	}
	m.lastWrite = time.Now()
	m.observeReply(node, written)
	return nil
}

// probeWatch writes to a Node whose turn for eviction has come. Once the watch has shown
// that write, it has shown every change before it, so the zones' counts are no older.
// A listing would show as much, at a cost that grows with the cluster.
func (m *monitor) probeWatch(ctx context.Context, rec *nodeRecord) error {
	m.mu.Lock()
	now, node, member := time.Now(), rec.node, &rec.membership
	turn, known := member.turn()
	due := known && !turn.After(now) && !member.place.probedLately(now) && !m.opts.DryRun
	if due {
		member.place.probedAt, member.place.echoed = now, false
		m.nodeLoop.AddAfter(rec.name, maxEvidenceAge)
	}
	m.mu.Unlock()
	if !due {
		return nil
	}
	_, err := m.writeProbe(ctx, node, now)
	if err == nil || nodes.IsStale(err) {
		return err
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if member.place != nil {
		m.zones.endTurn(member, member.zone) // A Node that cannot be written must not block the line.
	}
	return fmt.Errorf("write to node %s ahead of its eviction: %w", rec.name, err)
}

func (p *place) probedLately(now time.Time) bool { return now.Sub(p.probedAt) < maxEvidenceAge }

// noteEcho takes in a version of the Node from the watch. The place may be nil.
func (p *place) noteEcho(node *v1.Node) {
	if p != nil && node.Annotations[probeAnnotation] == probeValue(p.probedAt) {
		p.echoed = true
	}
}

func (m *monitor) writeProbe(ctx context.Context, node *v1.Node, at time.Time) (*v1.Node, error) {
	patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:%q}}}`,
		node.UID, probeAnnotation, probeValue(at))
	return m.client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
}

func probeValue(at time.Time) string { return at.UTC().Format(time.RFC3339Nano) }

// goBlind takes note of a request that failed. It needs m.mu.
func (m *monitor) goBlind(err error) {
	if !m.clock.failed && !errors.Is(err, context.Canceled) {
		m.log.Error(err, "Cannot see heartbeats, so silence does not count for now")
		m.probeLoop.AddAfter(struct{}{}, m.clock.probeInterval())
	}
	m.clock.failed = true
}

// prove needs m.mu.
func (m *monitor) prove(now time.Time) {
	if gap := m.clock.prove(now); gap > 0 {
		m.metrics.blindSeconds.Add(gap.Seconds())
		m.log.Info("Can see heartbeats again, and the gap does not count as silence",
			"gap", gap.Round(time.Millisecond))
	}
}
