package fake

import (
	"context"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

// Operation is a method of one of the provider's capabilities. Later releases may
// add more.
type Operation string

// The operations, named after their methods.
const (
	ListRoutes      Operation = "ListRoutes"
	CreateRoute     Operation = "CreateRoute"
	DeleteRoute     Operation = "DeleteRoute"
	LookupInstances Operation = "LookupInstances"
	LookupMetadata  Operation = "LookupMetadata"
	AttachDisk      Operation = "AttachDisk"
	DetachDisk      Operation = "DetachDisk"
	LookupDisks     Operation = "LookupDisks"
	ListResources   Operation = "ListResources"
	DeleteResources Operation = "DeleteResources"
	LookupResources Operation = "LookupResources"
	CheckStop       Operation = "CheckStop"
	StopInstance    Operation = "StopInstance"
)

// answersEach reports whether the operation has a result for each of its targets.
func (op Operation) answersEach() bool {
	switch op {
	case LookupInstances, LookupMetadata, LookupDisks, DeleteResources, LookupResources:
		return true
	}
	return false
}

// Call is one call that a [Cloud] received.
type Call struct {
	// Operation is the method that was called.
	Operation Operation
	// Targets are what the call is about: a route's destination and then its
	// Node's name, the names of the Nodes in a lookup or a stop, or the IDs of
	// disks, instances and resources. A listing has none.
	Targets []string
	// Start and End are when it began and returned. End is zero until then.
	Start, End time.Time
	// Err is the error of the whole call.
	Err error
}

type callLog struct {
	recent[*Call]
	counts         map[Operation]int
	inFlight, peak int
}

// Calls returns the calls of the given operations, or of all if none is given,
// in the order in which they started. The log holds the latest 20,000.
func (c *Cloud) Calls(operations ...Operation) []Call {
	c.mu.Lock()
	defer c.mu.Unlock()
	var calls []Call
	for _, logged := range c.calls.recent {
		if call := *logged; covers(operations, call.Operation) {
			call.Targets = slices.Clone(call.Targets)
			calls = append(calls, call)
		}
	}
	return calls
}

// CallCount is like the length of [Cloud.Calls], and also counts the calls that
// the log no longer holds.
func (c *Cloud) CallCount(operations ...Operation) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return sum(c.calls.counts, operations)
}

// PeakInFlight returns the most calls that were in flight at once.
func (c *Cloud) PeakInFlight() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.calls.peak
}

// ResetCalls empties the log, and starts the counts and the peak afresh.
func (c *Cloud) ResetCalls() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls = callLog{inFlight: c.calls.inFlight, peak: c.calls.inFlight}
}

// call runs one provider call, with its faults, and logs it. It calls do at
// most once, with c.mu held, at the moment when the call takes effect. That may
// be after call has returned an error, so read what do wrote only on success.
func (c *Cloud) call(ctx context.Context, op Operation, targets []string, do func(effects) error) (err error) {
	if err := ctx.Err(); err != nil {
		return err
	}
	call := &Call{Operation: op, Targets: targets, Start: time.Now()}
	c.logStart(call)
	defer func() { c.logEnd(call, err) }()

	e := c.effectsOf(*call)
	apply := func() error {
		if err := e.failure(op, false); err != nil {
			return err
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		return do(e)
	}
	if err := e.hang(ctx, false); err != nil {
		return err
	}
	if err := e.delay(ctx, apply); err != nil {
		return err
	}
	result := apply()
	if err := e.hang(ctx, true); err != nil {
		return err
	}
	if err := e.failure(op, true); err != nil {
		return err
	}
	return result
}

func (c *Cloud) logStart(call *Call) {
	c.mu.Lock()
	defer c.mu.Unlock()
	log := &c.calls
	if log.counts == nil {
		log.counts = map[Operation]int{}
	}
	log.add(call, logSize)
	log.counts[call.Operation]++
	log.inFlight++
	log.peak = max(log.peak, log.inFlight)
}

func (c *Cloud) logEnd(call *Call, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	call.End, call.Err = time.Now(), err
	c.calls.inFlight--
}

// failure returns the error of the whole call, before or after its effect.
func (e effects) failure(op Operation, afterEffect bool) error {
	for _, f := range e {
		fault := &f.fault
		whole := fault.Target == "" || fault.Throttle != nil || !op.answersEach()
		if fault.Err != nil && whole && fault.AfterEffect == afterEffect {
			return fault.Err
		}
	}
	return nil
}

func (e effects) hang(ctx context.Context, afterEffect bool) error {
	for _, f := range e {
		if f.fault.Hang && f.fault.AfterEffect == afterEffect {
			select {
			case <-f.ended:
			case <-ctx.Done():
				return ctx.Err()
			}
		}
	}
	return nil
}

// delay waits out the call's latency. If the caller gives up on a call that
// goes on, apply still runs when the latency ends.
func (e effects) delay(ctx context.Context, apply func() error) error {
	var latency time.Duration
	goesOn := false
	for _, f := range e {
		latency += f.fault.Latency
		goesOn = goesOn || f.fault.GoesOn
	}
	if latency == 0 {
		return nil
	}
	end := time.Now().Add(latency)
	select {
	case <-timing.After(latency):
		return nil
	case <-ctx.Done():
		if goesOn {
			time.AfterFunc(time.Until(end), func() { _ = apply() })
		}
		return ctx.Err()
	}
}
