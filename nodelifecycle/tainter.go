package nodelifecycle

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	reasonEvicting     events.Reason = "EvictingNode"
	reasonEvictionHeld events.Reason = "EvictionHeld"
	reasonTaintsDiffer events.Reason = "TaintsDiffer"

	topicEviction events.Topic = "eviction"
	topicTaints   events.Topic = "taints"
)

// taintUpdate is a write of one version of a Node.
type taintUpdate struct {
	node, planned *v1.Node
	changes       string
	// evictsIn is the zone whose turn the write takes, or nil.
	evictsIn *zone
	// earlier are the recent writes that this one repeats.
	earlier timing.Rewrites
}

// countInZone takes in a version of a Node, or nil if it is gone. It needs m.mu.
func (m *monitor) countInZone(rec *nodeRecord, node *v1.Node) {
	if m.zones == nil {
		return
	}
	now, wasAllDown := time.Now(), m.zones.allDown()
	m.zones.count(&rec.membership, node, now)
	if !m.started || m.zones.allDown() == wasAllDown {
		return
	}
	if wasAllDown {
		m.log.Info("The cluster is no longer wholly down, so evictions resume after a fresh grace period")
		m.clock.extend(now, m.opts.GracePeriod)
	} else {
		m.log.Info("No zone has a Ready Node, so evictions are called off")
	}
	// Even in a zone whose rate stays 0, a Node now waits for another reason.
	for _, name := range slices.Sorted(maps.Keys(m.records)) {
		m.nodeLoop.Add(name)
	}
}

// syncTaints keeps a Node's taints in step with its conditions.
func (m *monitor) syncTaints(ctx context.Context, rec *nodeRecord) (err error) {
	update := m.decideTaints(rec)
	if update == nil {
		return nil
	}
	written := update.node
	if !m.opts.DryRun {
		written, err = nodes.Patch(ctx, m.client, update.node, update.planned)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	// A write that failed may have landed all the same, and a Node that cannot be
	// written must not block the line. Only one that lost a race keeps its turn.
	if update.evictsIn != nil && !nodes.IsStale(err) {
		rec.membership.dryRunEvicted = m.opts.DryRun
		m.zones.endTurn(&rec.membership, update.evictsIn)
	}
	if err != nil {
		return fmt.Errorf("%s on node %s: %w", update.changes, rec.name, err)
	}
	if update.evictsIn != nil {
		m.events.Warning(update.node, reasonEvicting, fmt.Sprintf(
			"Node %s gets a NoExecute taint because Ready is %s; its Pods are evicted as their tolerations run out",
			rec.name, nodes.Readiness(update.node)))
	}
	if m.opts.DryRun {
		return nil
	}
	if update.evictsIn != nil {
		m.metrics.evictions.WithLabelValues(update.evictsIn.key).Inc()
	}
	m.log.Info("Updated a Node's taints", "node", klog.KObj(update.node), "changes", update.changes)
	w := rec.recentWrites()
	w.wanted, w.taints = wantedTaints(update.node), update.earlier.After(time.Now())
	rec.rewrites = &w
	m.observeReply(update.node, written)
	return nil
}

// decideTaints returns the write that a Node needs now, or nil.
func (m *monitor) decideTaints(rec *nodeRecord) *taintUpdate {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec.membership.zone == nil {
		return nil
	}
	now, update := time.Now(), &taintUpdate{node: rec.node}
	eviction := m.decideEviction(rec, now)
	update.planned, update.changes = planTaints(rec.node, eviction, now)
	switch {
	case update.changes == "":
		m.events.Clear(rec.node, topicTaints)
		return nil
	case eviction == evictionBegins:
		update.evictsIn = rec.membership.zone
		delete(update.planned.Annotations, probeAnnotation)
	case m.opts.DryRun:
		message := fmt.Sprintf("On Node %s: %s", rec.name, update.changes)
		m.events.Note(rec.node, events.Notice{
			Topic: topicTaints, Reason: reasonTaintsDiffer, Cause: update.changes, Message: message,
		})
		return nil
	}
	// Only a write that repeats the last one can be part of a fight with another writer.
	if w := rec.recentWrites(); w.wanted == wantedTaints(rec.node) {
		update.earlier = w.taints
	}
	if wait := update.earlier.NotBefore().Sub(now); wait > 0 {
		m.nodeLoop.AddAfter(rec.name, wait)
		return nil
	}
	return update
}

// decideEviction keeps a Node's place in its zone's line, and plans a sync for its
// turn. It needs m.mu.
func (m *monitor) decideEviction(rec *nodeRecord, now time.Time) eviction {
	member := &rec.membership
	if !awaitsEviction(rec.node) {
		m.zones.leaveLine(member)
		member.dryRunEvicted = false
	} else if !member.dryRunEvicted {
		member.joinLine(rec.name, now)
		switch at, known := member.turn(); {
		case !known:
		case at.After(now):
			m.nodeLoop.AddAfter(rec.name, at.Sub(now))
		case m.opts.DryRun, member.place.echoed && member.place.probedLately(now):
			m.events.Clear(rec.node, topicEviction)
			return evictionBegins
		case member.place.probedLately(now):
			m.nodeLoop.AddAt(rec.name, member.place.probedAt.Add(maxEvidenceAge), loop.Normal)
		}
	}
	m.reportHold(rec, now)
	if m.zones.allDown() {
		return evictionCalledOff
	}
	return evictionUnchanged
}

// reportHold says why a Node waits in a line that does not move. It needs m.mu.
func (m *monitor) reportHold(rec *nodeRecord, now time.Time) {
	member, z := &rec.membership, rec.membership.zone
	if member.place == nil || z.rate > 0 {
		m.events.Clear(rec.node, topicEviction)
		return
	}
	if wait := member.place.joined.Add(evictionDelay).Sub(now); wait > 0 {
		m.nodeLoop.AddAfter(rec.name, wait)
		return
	}
	notice := events.Notice{Topic: topicEviction, Reason: reasonEvictionHeld}
	why := fmt.Sprintf("the eviction rate is 0 in its zone, where %d of %d Nodes are not Ready", z.notReady, z.size)
	if m.zones.allDown() {
		// A cluster that was stopped on purpose looks like this too, so it is told once.
		why = "no zone has a Ready Node"
		notice.Cause, notice.Repeat = why, forever
	}
	notice.Message = fmt.Sprintf("Node %s is not Ready, but its Pods are not evicted because %s", rec.name, why)
	m.events.Raise(rec.node, notice)
}
