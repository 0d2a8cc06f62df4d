package nodelifecycle

import (
	"context"
	"fmt"
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/timing"

	"github.com/ccmkit/ccmkit/internal/informer"
)

// keepWatch tells a quiet cluster from a blind controller, until ctx is done.
func (m *monitor) keepWatch(ctx context.Context) {
	for ctx.Err() == nil {
		pause := m.untilProbe()
		if pause <= 0 {
			pause = m.probe(ctx)
		}
		timing.Sleep(ctx, pause)
	}
}

// untilProbe returns how long no probe is needed.
func (m *monitor) untilProbe() time.Duration {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	switch {
	case m.settled == len(m.records):
		// Nobody's silence is being measured.
		m.clock.prove(now)
		m.clock.postponeProbe(now, m.clock.quietLimit())
	case m.clock.failed:
		return 0
	}
	// Look again soon, since a read may fail meanwhile.
	return min(m.clock.probeDue.Sub(now), m.clock.probeInterval())
}

// probe lists the Leases, and returns the least pause before the next probe. If
// their watch has stalled, this hears the heartbeats in its place.
func (m *monitor) probe(ctx context.Context) time.Duration {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	leases, err := m.client.CoordinationV1().Leases(v1.NamespaceNodeLease).List(request, metav1.ListOptions{})

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.answered(ctx, err) {
		m.clock.postponeProbe(time.Now(), m.clock.probeInterval())
		for i := range leases.Items {
			if m.observeLease(leases.Items[i].Name, informer.BeatOf(&leases.Items[i])) {
				m.clock.postponeProbe(time.Now(), m.clock.quietLimit())
			}
		}
	}
	return m.clock.probeInterval()
}

// listen looks past the caches for a sign of life. One in the Node's status
// needs no read if there is a Lease: it would make the write conflict.
func (m *monitor) listen(ctx context.Context, rec *nodeRecord) error {
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	lease, err := m.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(request, rec.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return m.readNode(ctx, rec)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.answered(ctx, err) {
		return fmt.Errorf("read the Lease of node %s: %w", rec.name, err)
	}
	m.observeLease(lease.Name, informer.BeatOf(lease))
	return nil
}

// readNode brings a record up to date with the live Node.
func (m *monitor) readNode(ctx context.Context, rec *nodeRecord) error {
	_, known := m.lookup(rec.name)
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	live, err := m.client.CoreV1().Nodes().Get(request, rec.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		live, err = nil, nil
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if !m.answered(ctx, err) {
		return fmt.Errorf("read node %s: %w", rec.name, err)
	}
	m.overtake(known, live)
	return nil
}

// overtake takes in a Node from a request, or nil if it is gone, ahead of the
// watch. If the watch has moved on from the version known before the request, it
// works, and may be further still. It needs m.mu.
func (m *monitor) overtake(known, live *v1.Node) {
	if known == nil {
		return
	}
	if rec := m.records[known.Name]; rec != nil && sameVersion(rec.node, known) && (live == nil || !sameVersion(live, known)) {
		m.observeNode(known.Name, live)
	}
}

// sameVersion compares the contents on a fake clientset, which numbers no versions.
func sameVersion(a, b *v1.Node) bool {
	return a.ResourceVersion == b.ResourceVersion && (a.ResourceVersion != "" || reflect.DeepEqual(a, b))
}

// answered tells the clock how a read went. It needs m.mu.
func (m *monitor) answered(ctx context.Context, err error) bool {
	if err == nil {
		m.prove(time.Now())
		return true
	}
	if !m.clock.failed && ctx.Err() == nil {
		m.log.Error(err, "Cannot see heartbeats, so silence does not count for now")
	}
	m.clock.fail()
	return false
}

// prove needs m.mu.
func (m *monitor) prove(now time.Time) {
	if gap := m.clock.prove(now); gap > 0 {
		m.metrics.blindSeconds.Add(gap.Seconds())
		m.log.Info("Can see heartbeats again, and the gap does not count as silence", "gap", gap.Round(time.Millisecond))
	}
}
