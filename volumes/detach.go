package volumes

import (
	"context"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// detaching is the goal of having a disk off one instance.
type detaching struct {
	*operation
	// othersShowBy, unless zero, is when answers show any attach by another process.
	othersShowBy time.Time
	// attachingSince is when the disk was first seen in mid-attach.
	attachingSince time.Time
	// device is the name that the disk had, and freed says that it has let go of it.
	device string
	freed  bool
	// missingSince is since when the cloud has found neither disk nor instance.
	missingSince time.Time
	// callerConfirmsAbsence says that the caller has a better test of that than waiting.
	callerConfirmsAbsence bool
	// last is the latest answer that was no fault.
	last answer
}

func (g *detaching) expected() string { return "detached from " + string(g.pair.instance) }

func (g *detaching) conclude(a answer) (bool, error) {
	if g.last = a; a.terminated() {
		return true, nil
	}
	if !a.knowsNeither() || g.missingSince.IsZero() {
		g.missingSince = a.asked
	}
	if a.knowsNeither() && !g.callerConfirmsAbsence && a.asked.Sub(g.missingSince) < g.opts.Timeout/2 {
		return false, nil // The wrong account says the same, so it has to last.
	}
	// A new disk can be missing from a lagging answer although it is attached.
	_, claimed := a.claim()
	return a.disk.NotFound && !claimed && !a.asked.Before(g.history.horizon(attach, g.pair)), nil
}

func (g *detaching) horizon() time.Time { return timing.Later(g.attachHorizon(g.pair), g.othersShowBy) }

// attachHorizon is the time from which answers show every attach of a pair.
func (e *Engine) attachHorizon(p pair) time.Time {
	return timing.Later(e.history.horizon(attach, p), e.inherited)
}

func (g *detaching) advance(ctx context.Context, a answer) (bool, error) {
	found, listed := a.attachment()
	// Guard: detached is reported only once the cloud shows it.
	if listed {
		return false, g.request(ctx, a, found)
	}
	g.freed = !a.disk.NotFound
	return g.freed, nil
}

// request asks the cloud to end an attachment, if it is time.
func (g *detaching) request(ctx context.Context, a answer, found cloudprovider.Attachment) error {
	if found.Device != "" {
		g.device = found.Device
	}
	if found.State == cloudprovider.AttachmentDetaching ||
		found.State == cloudprovider.AttachmentAttaching && !g.stuck(a) {
		return nil
	}
	if due, err := g.due(g, a); !due {
		return err
	}
	if sent, err := g.issue(ctx, a, g.detachDisk); !sent {
		return err
	}
	// Whatever the call returned, the next answers decide: an earlier one may have worked.
	return nil
}

// stuck reports whether an attach has had its time to settle. One that never
// does can only be ended by a detach.
func (g *detaching) stuck(a answer) bool {
	if g.attachingSince.IsZero() {
		g.attachingSince = a.asked
	}
	return a.asked.Sub(g.attachingSince) >= g.opts.Timeout/2
}

func (g *detaching) end() {
	if g.freed && g.device != "" {
		g.slots.release(g.pair.instance, &slot{disk: g.pair.disk, device: g.device}, time.Now())
	}
}
