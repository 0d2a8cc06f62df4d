package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// stuckAfter is how long an attach may go on before it is canceled, as in the EBS CSI driver.
const stuckAfter = 90 * time.Second

// attaching is the goal of having a disk attached.
type attaching struct {
	*operation
	readOnly bool
	// exclusive refuses a second holder even if the cloud would allow one.
	exclusive bool
	// hadPredecessor says that an earlier process may have just detached the disk.
	hadPredecessor bool
	// mayBeInUse says that a Pod may have the disk mounted, so that no attach is undone.
	mayBeInUse bool
	// canceled says that one attach was canceled already.
	canceled bool
	// trustFrom is the time from which the disk may count as attached without a call.
	trustFrom time.Time
	// freeSince and attachingSince are since when every answer has shown the disk
	// with no other holder, and in mid-attach.
	freeSince, attachingSince time.Time

	// slot is reserved on the instance, and device is the name that the cloud accepted.
	slot   *slot
	device string
	// disputed means that the instance claimed the disk before our first call,
	// while the disk denied it.
	disputed bool
	result   cloudprovider.Attachment
}

func (g *attaching) expected() string {
	return describeAttachment(cloudprovider.Attachment{
		Instance: g.pair.instance, State: cloudprovider.AttachmentAttached, Device: g.device,
	})
}

func (g *attaching) conclude(a answer) (bool, error) {
	switch {
	case a.disk.NotFound:
		return false, fmt.Errorf("the disk was %w; check its ID, and the region", cloudprovider.ErrNotFound)
	case a.instance.Status.State == cloudprovider.InstanceGone:
		return false, fmt.Errorf("the instance was %w or has ended; choose one that exists", cloudprovider.ErrNotFound)
	}
	return false, nil
}

func (g *attaching) horizon() time.Time {
	// Another process's detach is known only by the caller's spelling.
	known := timing.Later(g.history.horizon(detach, g.pair), g.history.horizon(detach, g.asked))
	if g.hadPredecessor {
		return timing.Later(known, g.inherited)
	}
	return known
}

func (g *attaching) advance(ctx context.Context, a answer) (bool, error) {
	holder, held := a.otherHolder()
	if held {
		g.freeSince = time.Time{}
	}
	if g.isSecondHolder(a) && g.mayCancel() {
		return false, g.cancel(ctx, a)
	}
	// Guard: a disk that another instance holds is not attached.
	if held && !g.mayShare(a) {
		return false, surprise{fmt.Errorf("the disk is %w by instance %s, and is never taken from it; "+
			"detach it there first", cloudprovider.ErrInUse, holder)}
	}
	if g.isStuck(a) && g.mayCancel() {
		return false, g.cancel(ctx, a)
	}
	found, listed := a.attachment()
	switch horizon := g.soleHolderHorizon(a); {
	// Guard: an exclusive volume waits until answers show every other holder.
	case !listed && a.asked.Before(horizon):
		g.sitOut(ctx, horizon)
		return false, nil
	case !listed:
		return false, g.request(ctx, a)
	// Guard: attached is reported only once the cloud shows it.
	case found.State != cloudprovider.AttachmentAttached:
		return false, nil
	case !g.calls.accepted && a.asked.Before(g.inherited):
		// An earlier process may have begun to detach it.
		g.sitOut(ctx, g.inherited)
		return false, nil
	// Guard: a disk that seems attached already is looked at again after MaxLag.
	case !g.calls.issued && a.asked.Before(g.trustFrom):
		g.sitOut(ctx, g.trustFrom)
		return false, nil
	}
	if found.Device == "" {
		// Some clouds show the device only on the instance's side.
		claim, claimed := a.claim()
		if !claimed {
			return false, nil
		}
		found.Device, found.DevicePath, found.ReadOnly = claim.Device, claim.DevicePath, claim.ReadOnly
	}
	switch {
	case g.device != "" && found.Device != g.device:
		return false, surprise{fmt.Errorf("the device is %s and not %s", found.Device, g.device)}
	case found.ReadOnly && !g.readOnly:
		return false, surprise{fmt.Errorf("the disk is %w read-only; detach it first", cloudprovider.ErrInUse)}
	}
	g.result = found
	return true, nil
}

// mayShare reports whether the disk may get a second holder. A cloud that does not
// say is asked, once.
func (g *attaching) mayShare(a answer) bool {
	refused := errors.Is(g.calls.lastErr, cloudprovider.ErrInUse)
	return !g.exclusive && (a.disk.MultiAttach || a.disk.MayMultiAttach && !refused)
}

// soleHolderHorizon is the time from which an answer that shows no other holder can
// be believed. It matters only if the cloud might accept a second one, and we do not.
func (g *attaching) soleHolderHorizon(a answer) time.Time {
	if g.freeSince.IsZero() {
		g.freeSince = a.asked
	}
	switch {
	case g.exclusive && a.disk.MultiAttach:
		return g.freeSince.Add(g.opts.MaxLag)
	case g.exclusive && a.disk.MayMultiAttach:
		// Most such disks take one holder, so only our own attaches are waited for. For
		// anyone else's, see isSecondHolder.
		return g.history.horizon(attach, g.pair.anywhere())
	}
	return time.Time{}
}

// isSecondHolder reports whether this engine has attached an exclusive volume beside a
// holder that earlier answers did not show. The operation that did so may have failed
// since, on answers that showed only the other holder.
func (g *attaching) isSecondHolder(a answer) bool {
	own, _ := a.attachment()
	isOurs := own.State == cloudprovider.AttachmentAttached && !g.history.horizon(attach, g.pair).IsZero()
	return g.exclusive && isOurs && slices.ContainsFunc(a.disk.Attachments, func(at cloudprovider.Attachment) bool {
		return at.Instance != a.pair.instance && at.State == cloudprovider.AttachmentAttached
	})
}

// mayCancel reports whether the attach may be undone. Nobody has been told that the
// disk is attached then, so nobody uses it.
func (g *attaching) mayCancel() bool { return g.role == acting && !g.mayBeInUse && !g.canceled }

// isStuck reports whether the attach has gone on for so long that it is to be canceled.
func (g *attaching) isStuck(a answer) bool {
	if !a.midAttach() {
		g.attachingSince = time.Time{}
		return false
	}
	if g.attachingSince.IsZero() {
		g.attachingSince = a.asked
	}
	return a.asked.Sub(g.attachingSince) >= max(stuckAfter, g.opts.Timeout/2, g.opts.MaxLag)
}

// cancel detaches the disk, and starts afresh with another device name.
func (g *attaching) cancel(ctx context.Context, a answer) error {
	g.history.begin(detach, g.pair)
	sent, err := g.send(ctx, a, g.detachDisk)
	if !sent || cloudprovider.KindOf(err) != nil {
		g.history.end(detach, g.pair, time.Time{})
		if sent {
			return surprise{fmt.Errorf("cancel the attach: %w", err)}
		}
		return err
	}
	g.history.end(detach, g.pair, time.Now().Add(g.opts.MaxLag))
	klog.FromContext(ctx).Info("Canceled an attach", "disk", g.asked.disk, "instance", g.asked.instance, "found", g.found)
	g.end()
	g.canceled, g.device, g.calls = true, "", calls{issued: g.calls.issued, mayLand: g.calls.mayLand}
	g.latest = time.Now().Add(g.opts.MaxLag + g.opts.Timeout)
	return nil
}

// request asks the cloud to attach a disk that shows no attachment, if it is time.
func (g *attaching) request(ctx context.Context, a answer) error {
	if _, claimed := a.claim(); g.calls.lastEnd.IsZero() {
		g.disputed = claimed
	} else if claimed && g.disputed {
		return g.unmet(g, fmt.Errorf("%w: the instance claims the disk, which says that it is detached; try again",
			cloudprovider.ErrConflict))
	}
	if due, err := g.due(g, a); !due {
		return err
	}
	if g.slot == nil {
		var err error
		if g.slot, err = g.slots.reserve(g.pair, a); err != nil {
			return surprise{err}
		}
	}
	sent, err := g.issue(ctx, a, func(ctx context.Context) error {
		return g.disks.AttachDisk(ctx, cloudprovider.AttachDiskRequest{
			Disk: g.asked.disk, Instance: g.asked.instance, Device: g.slot.device, ReadOnly: g.readOnly,
		})
	})
	switch kind := cloudprovider.KindOf(err); {
	case !sent:
		return err
	case err == nil:
		g.device = g.slot.device
	case errors.Is(kind, cloudprovider.ErrAlreadyExists):
		// A name can be taken and yet unlisted. It now goes to the back of the line.
		g.end()
	case kind != nil && !turnedAway(kind) && !errors.Is(kind, cloudprovider.ErrInUse):
		return err
	}
	return nil
}

func (g *attaching) end() {
	if g.slot != nil {
		g.slots.release(g.pair.instance, g.slot, timing.Later(g.showsBy(), time.Now()))
		g.slot = nil
	}
}
