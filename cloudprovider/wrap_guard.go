package cloudprovider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/limiter"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// abandonAfter is how long a provider has to return once its context has ended.
const abandonAfter = time.Second

// lane is a class of calls that share a limiter.
type lane string

const (
	laneRead     lane = "read"
	laneRoute    lane = "route_write"
	laneDisk     lane = "disk_write"
	laneResource lane = "resource_delete"
)

// guard is what stands between the controllers and one provider.
type guard struct {
	timeout  time.Duration
	limiters map[lane]*limiter.Limiter
	metrics  callMetrics
	// abandoned holds the subjects of writes that outlived their context.
	abandoned sync.Map
}

func newGuard(provider string, opts WrapOptions) (*guard, error) {
	m, err := newCallMetrics(provider, opts.Registerer)
	if err != nil {
		return nil, err
	}
	g := &guard{timeout: cmp.Or(opts.CallTimeout, defaultCallTimeout), limiters: map[lane]*limiter.Limiter{}, metrics: m}
	for _, l := range []lane{laneRead, laneRoute, laneDisk, laneResource} {
		g.limiters[l] = limiter.New(opts.MaxCallsPerSecond, m.rate.WithLabelValues(string(l)).Set)
	}
	return g, nil
}

// operation is one call of a provider.
type operation[T any] struct {
	name string
	lane lane
	// subject is what a write changes. Writes to one subject must not overlap.
	subject string
	do      func(context.Context) (T, error)
	// faults, for a batch, returns the error of each item.
	faults func(T) []error
}

func (op operation[T]) run(ctx context.Context, g *guard) (T, error) {
	var none T
	opts := call.From(ctx)
	turn, err := g.limiters[op.lane].Wait(ctx, opts.Class == call.Retry || opts.Class == call.Background)
	if err != nil {
		return none, err
	}
	if opts.Wanted != nil && !opts.Wanted() {
		turn.Return()
		return none, call.ErrUnwanted
	}
	if _, running := g.abandoned.Load(op.subject); running {
		turn.Return()
		// No kind: the earlier write may land at any time, so the outcome stays unknown.
		return none, fmt.Errorf("%s: an earlier write to %s is still running in the provider, which ignores its context", op.name, op.subject)
	}

	start := time.Now()
	// The provider may hold another Wrap, and Wanted is a question to ask once.
	result, err := op.bounded(call.With(ctx, call.Options{Class: opts.Class}), g)
	fault := err
	if err == nil && op.faults != nil {
		fault = batchFault(op.faults(result))
	}
	canceled := fault != nil && ctx.Err() != nil
	g.metrics.observe(op.name, fault, canceled, time.Since(start))
	turn.Report(outcome(fault, canceled || opts.Class == call.Retry || opts.Class == call.Early), RetryAfter(fault))
	return result, err
}

// bounded makes the call in a goroutine, so that the deadline also holds for a
// provider that ignores its context.
func (op operation[T]) bounded(ctx context.Context, g *guard) (T, error) {
	timeout := fmt.Errorf("%s got no answer in %v: %w", op.name, g.timeout, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(ctx, g.timeout, timeout)
	defer cancel()

	var result, none T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = op.recovering(ctx)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-timing.After(abandonAfter):
			g.abandon(op.subject, done)
			return none, context.Cause(ctx)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) && errors.Is(context.Cause(ctx), timeout) {
		return none, timeout
	}
	return result, err
}

func (op operation[T]) recovering(ctx context.Context) (result T, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("the provider panicked in %s: %v", op.name, cause)
			klog.FromContext(ctx).Error(err, "Recovered from a panic", "stack", string(debug.Stack()))
		}
	}()
	return op.do(ctx)
}

// abandon refuses further writes to subject until done is closed.
func (g *guard) abandon(subject string, done <-chan struct{}) {
	if subject == "" {
		return
	}
	g.abandoned.Store(subject, struct{}{})
	go func() {
		<-done
		g.abandoned.Delete(subject)
	}()
}

// batchFault returns the error that speaks for a whole batch: throttling of any
// item, or else a failure of them all.
func batchFault(faults []error) error {
	allFailed := len(faults) > 0
	for _, fault := range faults {
		if errors.Is(fault, ErrThrottled) {
			return fault
		}
		allFailed = allFailed && fault != nil
	}
	if allFailed {
		return faults[0]
	}
	return nil
}

// outcome says what a call's end means for the rate. An excused call had its own
// reason to fail.
func outcome(fault error, excused bool) limiter.Outcome {
	switch {
	case fault == nil:
		return limiter.Success
	case errors.Is(fault, ErrThrottled):
		return limiter.Throttled
	case KindOf(fault) == nil && !excused:
		return limiter.Suspect
	default:
		return limiter.Neutral
	}
}
