package volumes

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// attaching is the goal of having a disk attached.
type attaching struct {
	*operation
	readOnly bool
	// exclusive refuses a second holder even if the cloud would allow one.
	exclusive bool
	// hadPredecessor says that an earlier process may have just detached the disk.
	hadPredecessor bool

	// slot is reserved on the instance, and device is the name that the cloud accepted.
	slot   *slot
	device string
	// disputed means that the instance claimed the disk before our first call,
	// while the disk denied it.
	disputed bool
	result   cloudprovider.Attachment
}

func (g *attaching) expected() string {
	return describeAttachment(cloudprovider.Attachment{Instance: g.pair.instance, State: cloudprovider.AttachmentAttached, Device: g.device})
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
	own := g.history.horizon(detach, g.pair)
	if g.hadPredecessor {
		return timing.Later(own, g.inherited)
	}
	return own
}

func (g *attaching) advance(ctx context.Context, a answer) (bool, error) {
	if holder, held := a.otherHolder(); held && (g.exclusive || !a.disk.MultiAttach) {
		return false, surprise{fmt.Errorf("the disk is %w by instance %s, and is never taken from it; detach it there first", cloudprovider.ErrInUse, holder)}
	}
	found, listed := a.attachment()
	switch {
	case !listed:
		return false, g.request(ctx, a)
	case found.State != cloudprovider.AttachmentAttached:
		return false, nil
	case !g.calls.accepted && a.asked.Before(g.inherited):
		// An earlier process may have begun to detach it.
		g.sitOut(ctx, g.inherited)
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

// request asks the cloud to attach a disk that shows no attachment, if it is time.
func (g *attaching) request(ctx context.Context, a answer) error {
	if _, claimed := a.claim(); !g.calls.issued {
		g.disputed = claimed
	} else if claimed && g.disputed {
		return g.unmet(g, fmt.Errorf("%w: the instance claims the disk, which says that it is detached; try again", cloudprovider.ErrConflict))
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
	err := g.issue(ctx, func(ctx context.Context) error {
		return g.disks.AttachDisk(ctx, cloudprovider.AttachDiskRequest{
			Disk: g.asked.disk, Instance: g.asked.instance, Device: g.slot.device, ReadOnly: g.readOnly,
		})
	})
	switch kind := cloudprovider.KindOf(err); {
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
