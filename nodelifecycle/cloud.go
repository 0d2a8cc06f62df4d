package nodelifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
)

const (
	// A machine that is running may be on its way down, so the question is
	// repeated, at intervals that double between these two.
	firstAskAgain = 3 * time.Second
	maxAskAgain   = time.Minute
	// maxAnswerAge is counted from the start of the call. After it, the machine
	// may have started again.
	maxAnswerAge = 10 * time.Second

	reasonLookupFailed events.Reason = "InstanceLookupFailed"
)

type lookups = batch.Batcher[*v1.Node, cloudprovider.InstanceStatus]

// newLookups returns nil if there is no cloud.
func newLookups(cloud cloudprovider.CloudProvider) *lookups {
	if cloud == nil {
		return nil
	}
	can := cloud.Capabilities()
	return batch.New(batch.Options{MaxSize: can.MaxBatch}, func(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
		return can.Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
	})
}

// inquiry is the questions about one silence of one Node. A heartbeat drops it
// from the record, and with it any answer that is still on its way.
type inquiry struct {
	pending bool
	// status is the latest answer, to a call that began at asked.
	status cloudprovider.InstanceStatus
	asked  time.Time
	// next is the earliest time for another question.
	next     time.Time
	interval time.Duration
	failed   bool
}

// answer returns the latest answer, if it can still be trusted.
func (q *inquiry) answer(now time.Time) cloudprovider.InstanceStatus {
	if q == nil || now.Sub(q.asked) > maxAnswerAge {
		return cloudprovider.InstanceStatus{}
	}
	return q.status
}

// askCloud puts a question if one is due, and has the Node synced when there is
// news. No worker waits for it, so a cloud that hangs delays no deadline. The
// question is moot after patience. It needs m.mu.
func (m *monitor) askCloud(ctx context.Context, rec *nodeRecord, now time.Time, patience time.Duration) {
	if rec.inquiry == nil {
		rec.inquiry = &inquiry{interval: firstAskAgain}
	}
	switch q, node := rec.inquiry, rec.node; {
	case q.pending:
	case now.Before(q.next):
		m.syncAfter(rec, q.next.Sub(now))
	default:
		q.pending = true
		m.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			m.inquire(ctx, rec, q, node)
		})
	}
}

func (m *monitor) inquire(ctx context.Context, rec *nodeRecord, q *inquiry, node *v1.Node) {
	var asked time.Time
	pacing := call.Options{Wanted: func() bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		asked = time.Now()
		return rec.inquiry == q && !rec.settled
	}}
	// Only the pending question writes q.failed.
	if q.failed {
		pacing.Class = call.Retry
	}
	status, err := m.lookups.Do(call.With(ctx, pacing), node)
	err = cmp.Or(err, status.Err)
	failed := err != nil && !errors.Is(err, call.ErrUnwanted) && !errors.Is(err, cloudprovider.ErrThrottled) && !errors.Is(ctx.Err(), context.Canceled)
	if failed && !q.failed {
		m.events.Warning(node, reasonLookupFailed, fmt.Sprintf("Node %s is silent and the cloud gave no answer about it, so it has its whole grace period: %v", node.Name, err))
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	q.pending, q.status, q.asked, q.failed = false, status, asked, q.failed || failed
	q.next, q.interval = time.Now().Add(q.interval), min(2*q.interval, maxAskAgain)
	m.nodeQueue.Add(rec.name)
}
