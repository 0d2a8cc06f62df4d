package volumes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// maxDelay caps the wait between two looks, unless FirstDelay is longer.
const maxDelay = 10 * time.Second

// direction is what an operation does. It is also a metric's label.
type direction string

const (
	attach direction = "attach"
	detach direction = "detach"
)

func (d direction) describe(p pair) string {
	if d == attach {
		return fmt.Sprintf("attach disk %s to instance %s", p.disk, p.instance)
	}
	return fmt.Sprintf("detach disk %s from instance %s", p.disk, p.instance)
}

// role says whether an operation writes to the cloud.
type role int

const (
	acting role = iota
	watching
)

// pair names an attachment, whether or not it exists.
type pair struct {
	disk     cloudprovider.DiskID
	instance cloudprovider.InstanceID
}

// anywhere stands for the disk's attachments to all instances.
func (p pair) anywhere() pair { return pair{disk: p.disk} }

// goal is the part of an operation that differs between attach and detach.
type goal interface {
	// expected says to people what the cloud should show.
	expected() string
	// conclude ends the operation on what no lag can explain.
	conclude(answer) (done bool, err error)
	// horizon is the time from which answers cannot predate the opposite operation.
	horizon() time.Time
	// advance judges an answer from after the horizon, and writes if it is time.
	advance(context.Context, answer) (done bool, err error)
	// end lets go of what the goal holds, before the disk's next operation.
	end()
}

// surprise is an error that the next answer may take back.
type surprise struct{ error }

func (s surprise) Unwrap() error { return s.error }

// operation is one call of the engine.
type operation struct {
	*Engine
	direction direction
	role      role
	// asked is the caller's spelling, and pair the cloud's once it has answered.
	asked, pair pair
	// confirm, unless nil, says just before each write why it is not to be sent.
	// Without it, only contact shows that the caller's request still stands.
	confirm func(context.Context) error
	contact contact
	// onError is told the result of each poll and write, which may be nil.
	onError func(error)

	// deadline can be put off, but not beyond latest.
	deadline *time.Timer
	latest   time.Time
	delay    time.Duration
	// found is the last state seen, for errors.
	found    string
	calls    calls
	releases []func()
}

func (e *Engine) newOperation(d direction, r role, p pair) *operation {
	return &operation{
		Engine: e, direction: d, role: r, asked: p, pair: p,
		contact: contact{last: time.Now()}, onError: func(error) {}, delay: e.opts.FirstDelay, found: "no answer",
	}
}

func (o *operation) run(ctx context.Context, g goal, check Check, cleanUp func(context.Context) error) error {
	start := time.Now()
	err := o.inTurn(ctx, g, check, cleanUp)
	if o.role == acting {
		o.metrics.observe(ctx, o.direction, err, time.Since(start))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", o.direction.describe(o.asked), err)
	}
	return nil
}

func (o *operation) inTurn(ctx context.Context, g goal, check Check, cleanUp func(context.Context) error) error {
	if o.asked.disk == "" || o.asked.instance == "" {
		return fmt.Errorf("the request is %w; name both a disk and an instance", cloudprovider.ErrInvalid)
	}
	defer o.release(g)
	if err := o.takeTurn(ctx, o.asked.disk); err != nil {
		return err
	}

	// A timer, since the deadline moves when the operation has to sit out MaxLag.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	o.deadline = time.AfterFunc(o.opts.Timeout, func() {
		cancel(fmt.Errorf("%w after %v", context.DeadlineExceeded, o.opts.Timeout))
	})
	defer o.deadline.Stop()
	o.latest = time.Now().Add(o.opts.MaxLag + o.opts.Timeout)

	if err := o.await(ctx, g); err != nil {
		return err
	}
	if err := o.pass(ctx, check); err != nil || cleanUp == nil {
		return err
	}
	if err := cleanUp(ctx); err != nil {
		return fmt.Errorf("the disk is detached, but the clean-up failed: %w", err)
	}
	return nil
}

func (o *operation) takeTurn(ctx context.Context, disk cloudprovider.DiskID) error {
	if o.role == watching {
		return nil
	}
	release, err := o.turns.take(ctx, disk, &o.contact)
	if err != nil {
		return fmt.Errorf("wait for another operation on the disk: %w", err)
	}
	o.releases = append(o.releases, release)
	return nil
}

func (o *operation) release(g goal) {
	if o.calls.issued {
		o.history.end(o.direction, o.pair, o.showsBy())
		o.history.end(o.direction, o.pair.anywhere(), o.showsBy())
	}
	g.end()
	o.noteContact()
	for _, release := range o.releases {
		release()
	}
}

// showsBy is when every answer will show what the operation did. It is zero if
// the cloud refused every call.
func (o *operation) showsBy() time.Time {
	if !o.calls.mayLand {
		return time.Time{}
	}
	return time.Now().Add(o.opts.MaxLag)
}

// await polls until the cloud shows the goal.
func (o *operation) await(ctx context.Context, g goal) error {
	surprises := 0
	for {
		a := o.poller.ask(ctx, o.asked)
		if ctx.Err() != nil {
			return o.unmet(g, context.Cause(ctx))
		}
		if wanted := call.From(ctx).Wanted; wanted != nil && !wanted() {
			return call.ErrUnwanted
		}
		done, err := o.judge(ctx, g, a)
		switch _, tolerable := errors.AsType[surprise](err); {
		case done:
			return nil
		case err == nil:
			surprises = 0
		case !tolerable:
			return err
		case surprises == o.opts.Tolerance:
			return o.unmet(g, fmt.Errorf("%d polls in a row: %w", surprises+1, err))
		default:
			surprises++
		}
		if !o.backOff(ctx) {
			return o.unmet(g, context.Cause(ctx))
		}
	}
}

func (o *operation) judge(ctx context.Context, g goal, a answer) (done bool, err error) {
	if err := a.fault(); err != nil {
		o.onError(err)
		return false, err
	}
	o.noteContact()
	o.found = a.String()
	if !o.calls.issued {
		o.pair.instance = a.pair.instance
		if o.pair.disk == o.asked.disk && a.pair.disk != o.asked.disk {
			// Two spellings of a disk share the turn of the cloud's own. The answer
			// may be from before we have that, so look again.
			o.pair.disk = a.pair.disk
			return false, o.takeTurn(ctx, a.pair.disk)
		}
	}
	if done, err := g.conclude(a); done || err != nil {
		return done, err
	}
	// Guard: a disk operation waits until its opposite has settled.
	if horizon := g.horizon(); a.asked.Before(horizon) {
		o.sitOut(ctx, horizon)
		return false, nil
	}
	return g.advance(ctx, a)
}

// sitOut waits, off the deadline's clock, until the next look would be at horizon.
func (o *operation) sitOut(ctx context.Context, horizon time.Time) {
	o.deadline.Reset(min(time.Until(horizon)+o.opts.Timeout, time.Until(o.latest)))
	o.delay = o.opts.FirstDelay
	o.sleep(ctx, time.Until(horizon)-o.delay)
}

// pass repeats a check until it passes.
func (o *operation) pass(ctx context.Context, check Check) error {
	for o.delay = o.opts.FirstDelay; check != nil; {
		err := check(ctx)
		if err == nil {
			break
		}
		if !o.backOff(ctx) {
			return fmt.Errorf("the cloud is done, but %w: %w", err, context.Cause(ctx))
		}
	}
	return nil
}

func (o *operation) backOff(ctx context.Context) bool {
	delay := o.delay
	o.delay = max(min(delay+delay/10, maxDelay), delay)
	return o.sleep(ctx, delay)
}

func (o *operation) unmet(g goal, cause error) error {
	err := fmt.Errorf("expected the disk %s, found %s: %w", g.expected(), o.found, cause)
	if last := o.calls.lastErr; last != nil && !errors.Is(cause, last) {
		return fmt.Errorf("%w; the last call failed: %w", err, last)
	}
	return err
}
