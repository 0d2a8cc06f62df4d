package nodelifecycle

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	reasonEvicting     events.Reason = "EvictingNode"
	reasonEvictionHeld events.Reason = "EvictionHeld"
	reasonTaintsDiffer events.Reason = "TaintsDiffer"
)

// ruling is what the zones say about one version of a Node.
type ruling struct {
	node     *v1.Node
	zone     *zone
	eviction eviction
	// held is why the Node is not evicted, if that is to be told.
	held string
}

// countInZone takes in a version of a Node, or nil if it is gone. It needs m.mu.
func (m *monitor) countInZone(rec *nodeRecord, node *v1.Node) {
	if m.zones == nil {
		return
	}
	now, wasAllDown := time.Now(), m.zones.allDown()
	m.zones.count(&rec.membership, node, now)
	switch {
	case !m.started || m.zones.allDown() == wasAllDown:
	case wasAllDown:
		m.log.Info("The cluster is no longer wholly down, so evictions resume after a fresh grace period")
		m.clock.reprieve(now, m.opts.GracePeriod)
	default:
		m.log.Info("No zone has a Ready Node, so evictions are called off")
		for name := range m.records {
			m.nodeQueue.Add(name)
		}
	}
}

// syncTaints keeps a Node's taints in step with its conditions.
func (m *monitor) syncTaints(ctx context.Context, rec *nodeRecord) error {
	r := m.rule(rec)
	if r.node == nil {
		return nil
	}
	if r.held != "" {
		m.events.Warning(r.node, reasonEvictionHeld, fmt.Sprintf("Node %s is not Ready, but its Pods are not evicted because %s", rec.name, r.held))
	}
	planned, changes := planTaints(r.node, r.eviction, time.Now())
	if m.opts.DryRun {
		m.pretendTaints(rec, r, changes)
		return nil
	}
	if changes == "" {
		return nil
	}
	if err := m.writeTaints(ctx, rec, r, planned); err != nil {
		return fmt.Errorf("%s on node %s: %w", changes, rec.name, err)
	}
	m.log.Info("Updated a Node's taints", "node", klog.KObj(r.node), "changes", changes)
	if r.eviction == evictionBegins {
		m.metrics.evictions.WithLabelValues(r.zone.key).Inc()
		m.reportEviction(r.node)
	}
	return nil
}

// rule keeps a Node's place in its zone's line, and queues it for its turn.
func (m *monitor) rule(rec *nodeRecord) ruling {
	m.mu.Lock()
	defer m.mu.Unlock()
	member := &rec.membership
	if member.zone == nil {
		return ruling{}
	}
	r := ruling{node: rec.node, zone: member.zone}
	if m.zones.allDown() {
		r.eviction = evictionCalledOff
	}
	if !awaitsEviction(rec.node) {
		m.zones.leaveLine(member)
		member.held, member.pretended = nil, false
		return r
	}
	if member.pretended {
		return r
	}

	r.held = m.heldNews(rec)
	if wait, known := m.zones.turn(member, rec.name, time.Now()); known && wait == 0 {
		r.eviction = evictionBegins
	} else if known {
		m.syncAfter(rec, wait)
	}
	return r
}

// heldNews returns why a Node that awaits eviction gets none, if that is to be
// told now. It needs m.mu.
func (m *monitor) heldNews(rec *nodeRecord) string {
	member, z := &rec.membership, rec.membership.zone
	if z.rate > 0 {
		member.held = nil
		return ""
	}
	news := member.held == nil
	if news {
		member.held = &events.Reminder{}
	}
	due := member.held.Due()
	// A Node keeps only its earliest deadline, so each sync sets this one again.
	m.syncAfter(rec, member.held.Remaining())
	switch allDown := m.zones.allDown(); {
	case allDown && news:
		// A cluster that was stopped on purpose looks like this too, so it is told once.
		return "no zone has a Ready Node"
	case !allDown && due:
		return fmt.Sprintf("the eviction rate is 0 in its zone, where %d of %d Nodes are not Ready", z.notReady, z.size)
	}
	return ""
}

func (m *monitor) writeTaints(ctx context.Context, rec *nodeRecord, r ruling, planned *v1.Node) error {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	written, err := nodes.Patch(request, m.client, r.node, planned)

	m.mu.Lock()
	defer m.mu.Unlock()
	// A write that failed may have landed all the same, and a Node that cannot be
	// written must not block the line. Only one that lost a race keeps its turn.
	if r.eviction == evictionBegins && !nodes.IsStale(err) {
		m.zones.spend(r.zone, &rec.membership, time.Now())
	}
	if err == nil {
		m.overtake(r.node, written)
	}
	return err
}

// pretendTaints is what a dry run does in place of writeTaints.
func (m *monitor) pretendTaints(rec *nodeRecord, r ruling, changes string) {
	m.mu.Lock()
	news := changes != rec.taintsReported
	if r.eviction == evictionBegins {
		m.zones.spend(r.zone, &rec.membership, time.Now())
		rec.membership.pretended = true
	} else {
		rec.taintsReported = changes
	}
	m.mu.Unlock()

	if r.eviction == evictionBegins {
		m.reportEviction(r.node)
	} else if news && changes != "" {
		m.events.Normal(r.node, reasonTaintsDiffer, fmt.Sprintf("On Node %s: %s", rec.name, changes))
	}
}

func (m *monitor) reportEviction(node *v1.Node) {
	m.events.Warning(node, reasonEvicting, fmt.Sprintf(
		"Node %s gets a NoExecute taint because Ready is %s; its Pods are evicted as their tolerations run out", node.Name, nodes.Readiness(node)))
}
