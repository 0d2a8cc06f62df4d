package machines

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/informer"
)

const (
	// firstTimeout keeps one lost reply from holding up a failover. A call gets twice
	// what the last took, so a provider that is merely slow still gets its answer in.
	firstTimeout = 30 * time.Second
	maxTimeout   = time.Hour // WrapOptions.CallTimeout is the real limit.

	// Nodes whose shared call keeps failing are asked about alone at every aloneEvery-th
	// try, since one of them may be the cause. An outage looks the same, and would
	// make it costly to do so each time.
	defaultAloneEvery = 5
)

// lookups makes one kind of lookup.
type lookups[A any] struct {
	nodes   informer.Store[*v1.Node]
	batches *batch.Batcher[*v1.Node, A]
	// errorOf returns the error that an answer holds for its own Node.
	errorOf    func(A) error
	batched    bool
	aloneEvery int

	mu sync.Mutex
	// troubled holds the Nodes whose last call failed or was slow.
	troubled map[nodeKey]trouble
	// succeededAt is when a call last succeeded.
	succeededAt time.Time
}

// trouble describes a Node's latest calls.
type trouble struct {
	failures int
	timedOut bool
	// took is how long the last call took.
	took time.Duration
	// sharedAt is when a call that it shared last failed, and failsAlone says that one
	// of its own has failed since.
	sharedAt   time.Time
	failsAlone bool
}

func newLookups[A any](
	nodes informer.Store[*v1.Node], maxBatch, maxInFlight int, fn batch.Func[*v1.Node, A], errorOf func(A) error,
) *lookups[A] {
	return &lookups[A]{
		nodes: nodes, errorOf: errorOf, batched: maxBatch > 1, aloneEvery: defaultAloneEvery,
		batches: batch.New(batch.Options{MaxSize: maxBatch, MaxInFlight: maxInFlight}, fn),
	}
}

// ask returns a Node's answer, and when its call began.
func (l *lookups[A]) ask(ctx context.Context, node *v1.Node, alone bool) (answer A, askedAt time.Time, err error) {
	timeout, isolated := l.plan(node)
	alone = (alone || isolated) && l.batched
	do := l.batches.Do
	if alone {
		do = l.batches.DoAlone
	}

	// The call begins after its wait for the limiter, perhaps in the batch's goroutine.
	var began atomic.Pointer[time.Time]
	began.Store(new(time.Now()))
	opts := call.From(ctx)
	wanted := opts.Wanted
	opts.Timeout, opts.Wanted = timeout, func() bool {
		began.Store(new(time.Now()))
		return wanted == nil || wanted()
	}
	answer, err = do(call.With(ctx, opts), node)

	// An error inside an answer is the Node's own, and has spoiled nothing.
	callErr := err
	if err == nil {
		if err = l.errorOf(answer); errors.Is(err, context.DeadlineExceeded) {
			callErr = err
		}
	}
	if ctx.Err() == nil {
		l.note(node, callErr, *began.Load(), alone)
	}
	return answer, *began.Load(), err
}

// plan returns the deadline of a Node's next call, and whether it gets a call of its own.
func (l *lookups[A]) plan(node *v1.Node) (timeout time.Duration, alone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.troubled[keyOf(node)]
	// It is the cause if it fails alone while others succeed.
	isCause := t.failsAlone && !l.succeededAt.Before(t.sharedAt)
	alone = t.timedOut || isCause || t.failures > 0 && t.failures%l.aloneEvery == 0
	return min(max(2*t.took.Round(time.Second), firstTimeout), maxTimeout), alone
}

func (l *lookups[A]) note(node *v1.Node, err error, began time.Time, alone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key, took := keyOf(node), time.Since(began)
	if err == nil {
		l.succeededAt = time.Now()
	}
	switch {
	case !isCached(l.nodes, node), err == nil && 2*took <= firstTimeout:
		unset(&l.troubled, key)
	case err == nil:
		set(&l.troubled, key, trouble{took: took})
	case errors.Is(err, cloudprovider.ErrThrottled), errors.Is(err, cloudprovider.ErrDenied),
		errors.Is(err, call.ErrUnwanted):
		// No Node causes these.
	default:
		t := l.troubled[key]
		t.failures, t.timedOut, t.took = t.failures+1, errors.Is(err, context.DeadlineExceeded), took
		if t.failsAlone = alone; !alone {
			t.sharedAt = time.Now()
		}
		set(&l.troubled, key, t)
	}
}

func (l *lookups[A]) isolate(node *v1.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t := l.troubled[keyOf(node)]; t.failures > 0 {
		t.failures = l.aloneEvery
		l.troubled[keyOf(node)] = t
	}
}

func (l *lookups[A]) forget(node *v1.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	unset(&l.troubled, keyOf(node))
}
