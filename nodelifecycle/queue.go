package nodelifecycle

import (
	"context"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	firstRetry = 20 * time.Millisecond
	maxRetry   = 10 * time.Second
)

// queue runs a function for names of Nodes, and retries until it succeeds.
type queue struct {
	workqueue.TypedRateLimitingInterface[string]
	sync func(ctx context.Context, name string) error
	// report is given the first failure in a row, and later ones now and then.
	// Losing a race is no failure.
	report func(name string, err error)
	// failing holds an *events.Reminder for each name whose last sync failed.
	failing sync.Map
}

func newQueue(syncName func(context.Context, string) error, report func(string, error)) *queue {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, maxRetry)
	return &queue{TypedRateLimitingInterface: workqueue.NewTypedRateLimitingQueue(backoff), sync: syncName, report: report}
}

// work returns once the queue is shut down or ctx is done.
func (q *queue) work(ctx context.Context) {
	for {
		name, shutDown := q.Get()
		if shutDown || ctx.Err() != nil {
			return
		}
		q.process(ctx, name)
	}
}

func (q *queue) process(ctx context.Context, name string) {
	defer q.Done(name)
	err := q.sync(ctx, name)
	if err == nil {
		q.Forget(name)
		q.failing.Delete(name)
		return
	}
	q.AddRateLimited(name)
	if nodes.IsStale(err) || ctx.Err() != nil {
		return
	}
	if reminder, _ := q.failing.LoadOrStore(name, &events.Reminder{}); reminder.(*events.Reminder).Due() {
		q.report(name, err)
	}
}
