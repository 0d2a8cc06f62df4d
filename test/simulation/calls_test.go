package simulation

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// longCall is the delay from which the timeline shows the start of a call.
const longCall = 2 * time.Second

var (
	errInternal = errors.New("internal error")
	errLost     = errors.New("the reply was lost")
)

// fate is what becomes of one call.
type fate struct {
	// there and back are the delays before and after its effect.
	there, back time.Duration
	// refusal takes the place of the effect, and loss that of the reply.
	refusal, loss error
	// lag is how old a read's answer is.
	lag time.Duration
	// late, unless zero, is when a write lands after its caller has given up.
	late time.Duration
	// dropped means that the caller loses its connection, and the write goes on.
	dropped bool
}

func writes(op fake.Operation) bool {
	return op == fake.CreateRoute || op == fake.DeleteRoute || op == fake.AttachDisk || op == fake.DetachDisk ||
		op == fake.StopInstance || isBalancerWrite(op)
}

func (c cloud) fateOf(op fake.Operation, what string) fate {
	w, luck := c.world, c.luck(what)
	f := fate{there: luck.between(20*time.Millisecond, 200*time.Millisecond)}
	if writes(op) {
		f.there *= 5
	}
	leg := pick(luck, &f.there, &f.back)
	if w.pauses && writes(op) {
		leg = &f.back
	}
	if w.during(cloudSlow) {
		*leg += w.untilCalm(luck.between(0, 25*time.Second))
	}
	if w.during(cloudHangs) && luck.oneIn(2) {
		*leg += w.untilCalm(pick(luck, luck.between(30*time.Second, 2*time.Minute), time.Hour))
	}
	switch {
	case w.during(cloudThrottles) && w.retryAfter > 0:
		f.refusal = cloudprovider.Throttled(errors.New("too many requests"), w.retryAfter)
	case w.during(cloudThrottles) && !luck.oneIn(4):
		f.refusal = cloudprovider.Throttled(errors.New("too many requests"), pick(luck, 0, time.Second, 5*time.Second))
	case w.during(cloudDown):
		f.refusal = errInternal
	case w.during(cloudFlaky) && luck.oneIn(2):
		f.refusal = pick(luck, errInternal, cloudprovider.ErrConflict, cloudprovider.ErrDenied, cloudprovider.ErrQuota)
	case w.during(cloudLosesReplies) && writes(op) && !luck.oneIn(3):
		f.loss = errLost
	}
	if op == fake.StopInstance && f.refusal == nil && (w.lateStops || luck.oneIn(3)) {
		f.loss = errLost // Stops are too rare to wait for a spell.
	}
	lag, late := c.limitsOf(op)
	if w.during(cloudLags) && !luck.oneIn(4) {
		f.lag = pick(luck, lag, luck.between(0, lag))
	}
	if !luck.oneIn(3) {
		f.late = luck.between(0, late)
	}
	f.dropped = f.loss != nil && f.late > 0 && luck.oneIn(2)
	if op == fake.StopInstance && f.loss != nil && (w.lateStops || luck.oneIn(2)) {
		// Some land before the call is repeated, and some long after.
		f.dropped, f.late = true, luck.between(time.Millisecond, pick(luck, 4*time.Second, late))
	}
	return f
}

// limitsOf returns how far the fault model lets an operation lag, or land late.
func (c cloud) limitsOf(op fake.Operation) (lag, late time.Duration) {
	switch {
	case op == fake.StopInstance:
		return 0, maxLateStop
	case writes(op) && c.pauses, isBalancerWrite(op):
	case op == fake.LookupInstances:
		return maxInstanceLag, 0
	case op == fake.LookupDisks:
		return c.diskLag, 0
	case op == fake.AttachDisk, op == fake.DetachDisk:
		return 0, maxDiskLag - c.diskLag
	case op == fake.ListRoutes && c.lateRoutes:
		return maxListingLag, 0
	case op == fake.ListRoutes:
		return min(maxListingLag, time.Since(c.caller.awakeSince)), 0
	case writes(op) && c.lateRoutes:
		return 0, 30 * time.Second
	}
	return 0, 0
}

// call takes one call through its fate. Effect runs in the world, and is told how
// old a read's answer is, or how late a write lands.
func call[T any](
	ctx context.Context, c cloud, op fake.Operation, about string, effect func(lag time.Duration) (T, error),
) (none T, _ error) {
	w, what := c.world, strings.TrimSpace(string(op)+" "+about)
	var f fate
	w.do(func() {
		if f = c.fateOf(op, what); f.there > longCall {
			w.note("cloud", "%s is called, and will take %v", what, f.there.Round(time.Millisecond))
		}
	})
	if !timing.Sleep(ctx, f.there) || f.dropped {
		if f.late > 0 && f.refusal == nil {
			w.do(func() {
				w.dice = w.luck(what)
				w.note("cloud", "%s goes on without its caller", what)
				w.after(f.late, func() {
					w.counts[lateWrite]++
					w.writer = c.caller
					w.note("cloud", "%s lands late", what)
					if _, err := effect(f.late); err != nil {
						w.note("cloud", "that has no effect: %v", err)
					}
				})
			})
		}
		return none, cmp.Or(ctx.Err(), errLost)
	}

	var result T
	err := f.refusal
	w.do(func() {
		w.dice = w.luck(what)
		if c.caller.dead() || writes(op) && !w.mayWrite(c.caller, what) {
			err = context.Canceled
		}
		if err != nil {
			w.counts[refusedCall]++
			w.note("cloud", "%s: %v%s", what, err, f)
			return
		}
		if f.loss != nil {
			w.counts[lostCloudReply]++
		}
		if writes(op) {
			w.note("cloud", "%s%s", what, f) // First, since its check may end the timeline.
		}
		if result, err = effect(f.lag); err != nil {
			w.note("cloud", "that has no effect: %v", err)
		}
		w.landed(c.caller, string(op))
	})
	if !timing.Sleep(ctx, f.back) {
		return none, ctx.Err()
	}
	if err = cmp.Or(f.loss, err); err != nil {
		return none, err
	}
	return result, nil
}

// String says what the timeline's reader cannot see.
func (f fate) String() (s string) {
	if f.there > longCall {
		s += fmt.Sprintf(" (called %v ago)", f.there.Round(time.Millisecond))
	}
	if f.back > 0 {
		s += fmt.Sprintf(" (the reply takes %v)", f.back.Round(time.Millisecond))
	}
	if f.loss != nil {
		s += " (the reply is lost)"
	}
	return s
}
