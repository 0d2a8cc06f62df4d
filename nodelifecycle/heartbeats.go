package nodelifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/churn"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	reasonRegistered events.Reason = "RegisteredNode"
	reasonRemoving   events.Reason = "RemovingNode"
)

// nodeRecord is what the monitor remembers of one Node. A namesake gets another.
type nodeRecord struct {
	name string
	// node and lease are the latest versions known, from a watch or a request.
	node  *v1.Node
	lease informer.Beat
	heard reading
	// due is when the Node is next synced, or zero.
	due time.Time
	// settled means that this silence has been acted on. Such a Node has no
	// deadline, and conditions that others post meanwhile are left to them.
	settled bool
	// revived means that the Node was heard after it turned Unknown. Its kubelet
	// is about to post its status, and its Pods are its own business again.
	revived bool
	// podsReported and taintsReported keep a dry run from repeating itself.
	podsReported   bool
	taintsReported string
	// inquiry is about this silence only, and nil until the cloud is asked.
	inquiry    *inquiry
	membership membership
}

func (m *monitor) nodeChanged(before, after *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	node := cmp.Or(after, before)
	m.observeNode(node.Name, after)
	switch {
	case !m.opts.ManageTaints: // These Events are the business of whoever keeps the taints.
	case after == nil:
		m.events.Normal(node, reasonRemoving, fmt.Sprintf("Removing Node %s from Controller", node.Name))
	case before == nil && m.started:
		m.events.Normal(node, reasonRegistered, fmt.Sprintf("Registered Node %s in Controller", node.Name))
	}
}

// leaseChanged ignores deletions, which are never the kubelet's doing.
func (m *monitor) leaseChanged(before, after *informer.Lease) {
	if after == nil || before != nil && before.Beat == after.Beat {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.observeLease(after.Name, after.Beat) {
		m.clock.postponeProbe(time.Now(), m.clock.quietLimit())
	}
}

// observeLease reports whether a Lease is a heartbeat. It needs m.mu.
func (m *monitor) observeLease(name string, beat informer.Beat) bool {
	rec := m.records[name]
	if rec == nil || rec.lease == beat {
		return false
	}
	rec.lease = beat
	m.hear(rec)
	return true
}

// observeNode takes in a version of a Node, or nil if it is gone. It needs m.mu.
func (m *monitor) observeNode(name string, node *v1.Node) {
	rec := m.records[name]
	if rec != nil && (node == nil || node.UID != rec.node.UID) {
		m.settle(rec, false)
		m.countInZone(rec, nil)
		m.dropDeadline(rec)
		m.records = churn.Delete(m.records, name, &m.departures)
		rec = nil
	}
	if node == nil {
		return
	}

	if rec == nil {
		rec = &nodeRecord{name: name, lease: informer.CachedBeat(m.leases, name)}
		m.records[name] = rec
	}
	before := rec.node
	rec.node = node
	if before == nil || postedStatus(before, node) {
		m.hear(rec)
		// The status of a Node that has a Lease says nothing of the Lease watch.
		if before != nil && rec.lease == (informer.Beat{}) {
			m.clock.postponeProbe(time.Now(), m.clock.quietLimit())
		}
	}
	if isUnknown(node) && (before == nil || !isUnknown(before)) {
		// Whoever wrote this may never get to the Pods.
		rec.revived = false
		m.podQueue.Add(name)
	}
	m.countInZone(rec, node)
	m.nodeQueue.Add(name)
}

// postedStatus reports whether the kubelet wrote Ready between two versions of a
// Node. Only controllers write Unknown.
func postedStatus(before, after *v1.Node) bool {
	was, _ := GetCondition(before, v1.NodeReady)
	is, _ := GetCondition(after, v1.NodeReady)
	return is.Status != v1.ConditionUnknown && (is.Status != was.Status || !is.LastHeartbeatTime.Equal(&was.LastHeartbeatTime))
}

func isUnknown(node *v1.Node) bool { return nodes.Readiness(node) == v1.ConditionUnknown }

// hear ends a Node's silence. It needs m.mu.
//
// The Node's deadline stays as it is and is moved when it comes up, so that a
// heartbeat costs no more than this.
func (m *monitor) hear(rec *nodeRecord) {
	now := time.Now()
	m.prove(now)
	m.clock.hear(now)
	rec.heard, rec.inquiry, rec.podsReported, rec.revived = m.clock.read(now), nil, false, isUnknown(rec.node)
	if rec.settled {
		m.settle(rec, false)
		m.nodeQueue.Add(rec.name)
	}
}

// settle needs m.mu.
func (m *monitor) settle(rec *nodeRecord, settled bool) {
	switch {
	case settled == rec.settled || m.records[rec.name] != rec:
		return
	case settled:
		m.settled++
		rec.revived = false
		m.podQueue.Add(rec.name)
	default:
		m.settled--
	}
	rec.settled = settled
}
