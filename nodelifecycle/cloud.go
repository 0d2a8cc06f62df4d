package nodelifecycle

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// A machine that is running may be on its way down, so the question is
	// repeated, at intervals that double between these two.
	firstAskAgain = 3 * time.Second
	maxAskAgain   = time.Minute

	reasonLookupFailed events.Reason = "InstanceLookupFailed"
)

var errAskAgain = errors.New("the Node is still silent")

// askCloud looks up a silent Node's machine, and has the Node synced with the answer.
// It has a loop of its own, so that a cloud that hangs delays no deadline.
func (m *monitor) askCloud(ctx context.Context, name string) error {
	rec, known := m.snapshot(name)
	if !known.asking {
		return nil
	}
	opts := call.Options{Wanted: func() bool {
		_, current := m.snapshot(name)
		return current.asking
	}}
	if known.lookupFailed {
		opts.Class = call.Retry
	}
	// An answer that another controller has just got will do, but not one from the start
	// of the silence, when the machine may still have run.
	maxAge := min(firstAskAgain, positiveOr(m.opts.AskCloudAfter, DefaultAskCloudAfter)/4)
	since := timing.Later(m.began.Add(known.heardAfter), time.Now().Add(-maxAge))
	answer := m.machines.StatusSince(call.With(ctx, opts), known.node, since)

	m.mu.Lock()
	defer m.mu.Unlock()
	// A heartbeat cancels the lookup, and makes its answer void.
	if errors.Is(ctx.Err(), context.Canceled) || errors.Is(answer.Err, call.ErrUnwanted) {
		return nil
	}
	throttled := errors.Is(answer.Err, cloudprovider.ErrThrottled)
	brief := throttled && !rec.throttled && cloudprovider.RetryAfter(answer.Err) < call.LongPause
	if answer.Err != nil && !brief && !rec.lookupFailed {
		rec.lookupFailed = true
		m.events.Warning(rec.node, reasonLookupFailed, fmt.Sprintf(
			"Node %s is silent and the cloud gave no answer about it, so it has its whole grace period: %v",
			name, answer.Err))
	}
	rec.throttled = throttled
	m.nodeLoop.Add(name)
	return errAskAgain
}

// freshAnswer returns what the cloud has just told any controller about a Node that
// has been silent since, if anything. It needs m.mu.
func (m *monitor) freshAnswer(rec *nodeRecord) cloudprovider.InstanceStatus {
	if rec.asking {
		latest := m.machines.Latest(rec.node)
		if latest.AskedAt.After(m.began.Add(rec.heardAfter)) && time.Since(latest.AskedAt) <= maxEvidenceAge {
			return latest.InstanceStatus
		}
	}
	return cloudprovider.InstanceStatus{}
}
