package cloudprovider

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/fair"
	"github.com/ccmkit/ccmkit/internal/limiter"
	"github.com/ccmkit/ccmkit/internal/option"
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
	lanePower    lane = "instance_stop"
	laneBalancer lane = "load_balancer"
)

// guard is what stands between the controllers and one provider.
type guard struct {
	timeout, balancerTimeout time.Duration
	limiters                 map[lane]*limiter.Limiter
	metrics                  callMetrics
	stuck                    stuckCalls
}

func newGuard(provider string, can Capabilities, opts WrapOptions) (*guard, error) {
	m, err := newCallMetrics(provider, opts.Registerer)
	if err != nil {
		return nil, err
	}
	g := &guard{limiters: map[lane]*limiter.Limiter{}, metrics: m}
	g.timeout = cmp.Or(opts.CallTimeout, option.DefaultCallTimeout)
	g.balancerTimeout = cmp.Or(opts.LoadBalancerTimeout, max(option.DefaultLoadBalancerTimeout, g.timeout))
	lanes := []lane{laneRead, laneRoute, laneDisk, laneResource}
	if can.Power != nil {
		lanes = append(lanes, lanePower)
	}
	if can.LoadBalancers != nil {
		lanes = append(lanes, laneBalancer)
	}
	for _, l := range lanes {
		g.limiters[l] = limiter.New(opts.MaxCallsPerSecond, m.rate.WithLabelValues(string(l)).Set)
	}
	g.limiters[laneRoute].AdaptOverlap()
	return g, nil
}

// operation is one call of a provider.
type operation[T any] struct {
	name string
	lane lane
	// subject is what the call is about. If it is empty, the name stands in.
	subject string
	// timeout, unless zero, takes the place of the guard's.
	timeout time.Duration
	do      func(context.Context) (T, error)
	// faults, for a batch, returns the error of each item.
	faults func(T) []error
}

func (op operation[T]) run(ctx context.Context, g *guard) (T, error) {
	var none T
	opts := call.From(ctx)
	if opts.RepeatsLost {
		g.limiters[op.lane].ReportLost()
	}
	turn, err := g.limiters[op.lane].Wait(ctx, priorityOf(opts.Class))
	if err != nil {
		return none, err
	}
	if opts.Wanted != nil && !opts.Wanted() {
		turn.Return()
		return none, call.ErrUnwanted
	}
	// Deletes of resources name different ones each time, and may overlap.
	exclusive := op.lane != laneRead && op.subject != ""
	ticket, err := g.stuck.admit(subject{op.lane, cmp.Or(op.subject, op.name)}, exclusive)
	if err != nil {
		turn.Return()
		// No kind: an earlier write may land at any time, so the outcome stays unknown.
		return none, fmt.Errorf("%s: %w", op.name, err)
	}

	start, limit := time.Now(), cmp.Or(op.timeout, g.timeout)
	// The provider may hold another Wrap, and Wanted is a question to ask once.
	result, err := op.bounded(call.With(ctx, call.Options{Class: opts.Class}), min(cmp.Or(opts.Timeout, limit), limit), ticket)
	fault := err
	if err == nil && op.faults != nil {
		fault = batchFault(op.faults(result))
	}
	canceled := fault != nil && ctx.Err() != nil
	g.metrics.observe(op.name, fault, canceled, time.Since(start))
	turn.Report(outcome(fault, opts.Class, canceled), min(RetryAfter(fault), call.MaxPause))
	if pausesLong(fault) {
		klog.FromContext(ctx).Error(withPause(fault), "Pausing calls to the cloud", "lane", op.lane)
	}
	return result, withPause(err)
}

func priorityOf(class call.Class) fair.Priority {
	if class == call.Retry || class == call.Background {
		return fair.Low
	}
	return fair.Normal
}

func pausesLong(err error) bool {
	return errors.Is(err, ErrThrottled) && RetryAfter(err) >= call.LongPause
}

// withPause adds a long pause to an error's text, so that each Event about it says
// why nothing moves.
func withPause(err error) error {
	if !pausesLong(err) {
		return err
	}
	asked := RetryAfter(err)
	return fmt.Errorf("%w; the cloud asked for a pause of %v, and such calls resume in %v", err, asked, min(asked, call.MaxPause))
}

// bounded makes the call in a goroutine, so that the deadline also holds for a
// provider that ignores its context.
func (op operation[T]) bounded(ctx context.Context, limit time.Duration, ticket *ticket) (T, error) {
	timeout := fmt.Errorf("%s got no answer in %v: %w", op.name, limit, context.DeadlineExceeded)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, timeout)
	defer cancel()

	var result, none T
	var err error
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer ticket.returned()
		result, err = op.recovering(ctx)
	}()
	select {
	case <-done:
	case <-ctx.Done():
		select {
		case <-done:
		case <-timing.After(abandonAfter):
			ticket.abandon()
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

// outcome says what a call's end means for the limiter. A call that was canceled, early
// or a retry had its own reason to fail, though a retry may also have collided.
func outcome(fault error, class call.Class, canceled bool) limiter.Outcome {
	switch kind := KindOf(fault); {
	case fault == nil:
		return limiter.Success
	case errors.Is(fault, ErrThrottled):
		return limiter.Throttled
	case errors.Is(kind, ErrConflict):
		return limiter.Busy
	case kind != nil || canceled || class == call.Early:
		return limiter.Neutral
	case class == call.Retry:
		return limiter.Busy
	default:
		return limiter.Suspect
	}
}
