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
	// firstTimeout keeps one lost reply from holding up a failover. It doubles with
	// each timeout in a row, so a provider that is merely slow still gets its answer in.
	firstTimeout = 30 * time.Second
	maxTimeout   = time.Hour // WrapOptions.CallTimeout is the real limit.

	// Nodes whose shared call keeps failing are asked about alone at every aloneEvery-th
	// try, since one of them may be the cause. An outage looks the same, and would
	// make it costly to do so each time.
	aloneEvery = 5
)

// lookups makes one kind of lookup.
type lookups[A any] struct {
	nodes   informer.Store[*v1.Node]
	batches *batch.Batcher[*v1.Node, A]
	// errorOf returns the error that an answer holds for its own Node.
	errorOf func(A) error
	batched bool

	mu sync.Mutex
	// failing holds the Nodes whose last call failed.
	failing map[nodeKey]failures
	// succeededAt is when a call last succeeded.
	succeededAt time.Time
}

// failures describes a Node's latest calls, which all failed.
type failures struct {
	count int
	// timeout is the deadline that the last call missed, or zero.
	timeout time.Duration
	// aloneAt is when a call about this Node alone first failed, or zero.
	aloneAt time.Time
}

func newLookups[A any](nodes informer.Store[*v1.Node], maxBatch, maxInFlight int, fn batch.Func[*v1.Node, A], errorOf func(A) error) *lookups[A] {
	return &lookups[A]{
		nodes: nodes, errorOf: errorOf, batched: maxBatch > 1,
		batches: batch.New(batch.Options{MaxSize: maxBatch, MaxInFlight: maxInFlight}, fn),
	}
}

// ask returns a Node's answer, and when its call began.
func (l *lookups[A]) ask(ctx context.Context, node *v1.Node) (answer A, askedAt time.Time, err error) {
	timeout, alone := l.plan(node)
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
		l.note(node, callErr, timeout, alone)
	}
	return answer, *began.Load(), err
}

// plan returns the deadline of a Node's next call, and whether it gets a call of its own.
func (l *lookups[A]) plan(node *v1.Node) (timeout time.Duration, alone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	f := l.failing[keyOf(node)]
	// It is the cause if it fails alone while others succeed.
	isCause := !f.aloneAt.IsZero() && !l.succeededAt.Before(f.aloneAt)
	alone = f.timeout > 0 || isCause || f.count > 0 && f.count%aloneEvery == 0
	return min(max(2*f.timeout, firstTimeout), maxTimeout), alone && l.batched
}

func (l *lookups[A]) note(node *v1.Node, err error, timeout time.Duration, alone bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	key := keyOf(node)
	switch {
	case err == nil:
		delete(l.failing, key)
		l.succeededAt = time.Now()
	case errors.Is(err, cloudprovider.ErrThrottled), errors.Is(err, cloudprovider.ErrDenied), errors.Is(err, call.ErrUnwanted):
		// No Node causes these.
	case isCached(l.nodes, node):
		f := l.failing[key]
		f.count, f.timeout = f.count+1, 0
		if errors.Is(err, context.DeadlineExceeded) {
			f.timeout = timeout
		}
		if alone && f.aloneAt.IsZero() {
			f.aloneAt = time.Now()
		}
		set(&l.failing, key, f)
	}
}

func (l *lookups[A]) forget(node *v1.Node) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.failing, keyOf(node))
}
