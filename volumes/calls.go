package volumes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// A failed call is repeated after a pause that doubles. The cap is low, so that
// many disks get through an instance that takes one at a time.
const (
	firstPause = time.Second
	maxPause   = 4 * time.Second
)

// calls is what became of one operation's writes.
type calls struct {
	// issued, mayLand and accepted are each true of at least one call.
	issued, mayLand, accepted bool
	// counted leaves out the calls that a busy cloud turned away.
	counted int
	lastErr error
	lastEnd time.Time
	// pause is how long after lastEnd an answer must be to justify another call.
	pause time.Duration
}

// due reports whether an answer that does not show the goal calls for a write.
// Its error means that writing has failed for good.
func (o *operation) due(g goal, a answer) (bool, error) {
	c := &o.calls
	switch waited := a.asked.Sub(c.lastEnd); {
	case o.role == watching:
		return false, nil
	case c.counted < o.opts.MaxAttempts:
		return waited >= c.pause, nil
	case !c.accepted && waited >= o.opts.MaxLag:
		// Only now is it certain that none of the failed calls worked.
		return false, o.unmet(g, fmt.Errorf("%d calls failed: %w", c.counted, c.lastErr))
	}
	return false, nil
}

// issue sends one write, and notes what its result allows us to assume.
func (o *operation) issue(ctx context.Context, a answer, write func(context.Context) error) (sent bool, err error) {
	c := &o.calls
	if !c.issued {
		c.issued = true
		o.history.begin(o.direction, o.pair)
	}
	if c.lastErr != nil && !errors.Is(c.lastErr, cloudprovider.ErrThrottled) {
		ctx = call.With(ctx, call.Options{Class: call.Retry})
	}
	if sent, err = o.send(ctx, a, write); !sent {
		return false, err
	}
	if c.lastErr == nil {
		c.pause = 0
	}
	c.lastErr, c.lastEnd, c.pause = err, time.Now(), min(max(2*c.pause, firstPause), maxPause)
	c.mayLand = c.mayLand || cloudprovider.KindOf(err) == nil
	if !turnedAway(err) {
		c.counted++
	}
	if err == nil {
		c.accepted, c.pause, o.delay = true, o.opts.MaxLag, o.opts.FirstDelay
	}
	return true, err
}

func (o *operation) detachDisk(ctx context.Context) error {
	return o.disks.DetachDisk(ctx, cloudprovider.DetachDiskRequest{Disk: o.asked.disk, Instance: o.asked.instance})
}

func turnedAway(err error) bool {
	return errors.Is(err, cloudprovider.ErrThrottled) || errors.Is(err, cloudprovider.ErrConflict) ||
		errors.Is(err, cloudprovider.ErrAlreadyExists)
}
