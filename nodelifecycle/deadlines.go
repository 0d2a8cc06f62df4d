package nodelifecycle

import (
	"cmp"
	"context"
	"math"
	"time"

	"k8s.io/utils/third_party/forked/golang/btree"
)

// deadlines holds the Nodes that wait for their next sync, soonest first. The work
// queue's AddAfter would do, but it cannot forget a Node that has left.
type deadlines struct {
	waiting *btree.BTree[*nodeRecord]
	// alarm rings no later than the first is due.
	alarm *time.Timer
}

func newDeadlines() deadlines {
	sooner := func(a, b *nodeRecord) bool { return cmp.Or(a.due.Compare(b.due), cmp.Compare(a.name, b.name)) < 0 }
	return deadlines{waiting: btree.New(16, sooner), alarm: time.NewTimer(math.MaxInt64)} //nolint:forbidigo // It is only ever set to a time to come.
}

// syncAfter has a Node synced after a while, unless it is due sooner. It needs m.mu.
func (m *monitor) syncAfter(rec *nodeRecord, wait time.Duration) {
	if wait <= 0 {
		m.nodeQueue.Add(rec.name)
		return
	}
	due := time.Now().Add(wait)
	if !rec.due.IsZero() && !due.Before(rec.due) {
		return
	}
	m.dropDeadline(rec)
	rec.due = due
	m.deadlines.waiting.ReplaceOrInsert(rec)
	if first, _ := m.deadlines.waiting.Min(); first == rec {
		m.deadlines.alarm.Reset(wait)
	}
}

// dropDeadline needs m.mu.
func (m *monitor) dropDeadline(rec *nodeRecord) {
	m.deadlines.waiting.Delete(rec)
	rec.due = time.Time{}
}

// keepDeadlines queues each Node when it is due, until ctx is done.
func (m *monitor) keepDeadlines(ctx context.Context) {
	for {
		select {
		case <-m.deadlines.alarm.C:
			m.queueDue()
		case <-ctx.Done():
			return
		}
	}
}

func (m *monitor) queueDue() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.deadlines.waiting.Len() > 0 {
		first, _ := m.deadlines.waiting.Min()
		if wait := time.Until(first.due); wait > 0 {
			m.deadlines.alarm.Reset(wait)
			return
		}
		m.dropDeadline(first)
		m.nodeQueue.Add(first.name)
	}
}
