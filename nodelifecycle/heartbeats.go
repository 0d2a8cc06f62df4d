package nodelifecycle

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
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
	silence
	membership membership
	// rewrites is nil unless the Node or its Pods were lately written to. It is replaced,
	// and never changed.
	rewrites *rewrites
}

// rewrites slows down the writes that another writer keeps reverting.
type rewrites struct {
	// wanted are the taints that the last write of them was to bring about.
	wanted       string
	taints, pods timing.Rewrites
}

func (rec *nodeRecord) recentWrites() rewrites {
	if rec.rewrites == nil {
		return rewrites{}
	}
	return *rec.rewrites
}

// silence is what has happened since a Node's last heartbeat.
type silence struct {
	// heard is that heartbeat on the silence clock, and heardAfter the time from the
	// monitor's start to it.
	heard      reading
	heardAfter time.Duration
	// marked means that the Node has been marked Unknown, or needed no marking. It has
	// no deadline, and conditions that others post meanwhile are left to them.
	marked bool
	// recovering means that the Node was heard while it was Unknown. Its kubelet is
	// about to post its status, and its Pods are the kubelet's business again.
	recovering bool
	// asking means that the cloud is being asked, and throttled that it has refused.
	asking, throttled bool
	// lookupFailed and podsReported keep Events from being repeated.
	lookupFailed, podsReported bool
}

func (m *monitor) nodeChanged(before, after *v1.Node) {
	if m.machines != nil {
		m.machines.NodeChanged(before, after)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	node := cmp.Or(after, before)
	m.observeNode(node.Name, after)
	if after != nil {
		m.records[after.Name].membership.place.noteEcho(after)
	}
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
		m.clock.postponeProbe(m.clock.quietLimit())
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
	if rec := m.records[name]; rec != nil && (node == nil || node.UID != rec.node.UID) {
		m.stopAsking(rec)
		m.countInZone(rec, nil)
		m.nodeLoop.Cancel(name)
		m.podLoop.Cancel(name)
		m.events.Forget(rec.node)
		delete(m.records, name)
	}
	if node == nil {
		return
	}
	if m.records[name] == nil {
		m.records[name] = &nodeRecord{name: name, lease: informer.CachedBeat(m.leases, name)}
	}
	rec := m.records[name]
	before := rec.node
	rec.node = node
	if before == nil || nodes.PostedStatus(before, node) {
		m.hear(rec)
		// The status of a Node that has a Lease says nothing of the Lease watch.
		if before != nil && rec.lease == (informer.Beat{}) {
			m.clock.postponeProbe(m.clock.quietLimit())
		}
	}
	if nodes.IsUnknown(node) && (before == nil || !nodes.IsUnknown(before)) {
		// Whoever wrote this may never get to the Pods.
		rec.recovering = false
		m.podLoop.Add(name)
	}
	m.countInZone(rec, node)
	m.nodeLoop.Add(name)
}

// hear ends a Node's silence. It needs m.mu.
//
// The Node's next sync stays where it is and plans the one after, so that a heartbeat
// costs no more than this.
func (m *monitor) hear(rec *nodeRecord) {
	now := time.Now()
	m.prove(now)
	m.lastWrite = now
	m.stopAsking(rec)
	if rec.marked {
		m.nodeLoop.Add(rec.name)
	}
	rec.silence = silence{heard: m.clock.read(now), heardAfter: now.Sub(m.began), recovering: nodes.IsUnknown(rec.node)}
}

// stopAsking needs m.mu.
func (m *monitor) stopAsking(rec *nodeRecord) {
	if rec.asking || rec.marked {
		m.cloudLoop.Cancel(rec.name)
		m.cloudLoop.Interrupt(rec.name)
	}
}

// readLease looks past the caches for a heartbeat. One in the Node's status needs no
// read if there is a Lease: it would make the write conflict.
func (m *monitor) readLease(ctx context.Context, name string) error {
	lease, err := m.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m.readNode(ctx, name)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil {
		m.goBlind(err)
		return fmt.Errorf("read the Lease of node %s: %w", name, err)
	}
	m.observeLease(name, informer.BeatOf(lease))
	return nil
}

// readNode brings a record up to date with the live Node.
func (m *monitor) readNode(ctx context.Context, name string) error {
	_, known := m.snapshot(name)
	live, err := m.client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case apierrors.IsNotFound(err):
		live = nil
	case err != nil:
		m.goBlind(err)
		return fmt.Errorf("read node %s: %w", name, err)
	}
	if known.node != nil {
		m.observeReply(known.node, live)
	}
	return nil
}

// observeReply takes in a Node from a request, or nil if it is gone, ahead of the
// watch. If the watch has moved on from the version known before the request, it
// works, and may be further still. It needs m.mu.
func (m *monitor) observeReply(known, live *v1.Node) {
	rec := m.records[known.Name]
	if rec != nil && sameVersion(rec.node, known) && (live == nil || !sameVersion(live, known)) {
		m.observeNode(known.Name, live)
	}
}

// sameVersion compares the contents on a fake clientset, which numbers no versions.
func sameVersion(a, b *v1.Node) bool {
	return a.ResourceVersion == b.ResourceVersion && (a.ResourceVersion != "" || reflect.DeepEqual(a, b))
}
