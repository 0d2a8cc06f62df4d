package fake

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// diskAPI is the Disks capability. It knows an instance by its provider ID or
// its name, and spells it by its provider ID.
type diskAPI struct{ *Cloud }

func (c diskAPI) AttachDisk(ctx context.Context, req cloudprovider.AttachDiskRequest) error {
	return c.write(ctx, AttachDisk, req.Disk, req.Instance, func(d *disk, instance cloudprovider.InstanceID) error {
		at := cloudprovider.Attachment{
			Instance: instance,
			State:    cloudprovider.AttachmentAttaching,
			Device:   req.Device,
			ReadOnly: req.ReadOnly,
		}
		if err := cmp.Or(c.admit(d, at), c.host(instance).busy()); err != nil {
			return err
		}
		c.transition(d, at, d.AttachTime, func() {
			at.State = cloudprovider.AttachmentAttached
			c.setAttachment(d, at)
		})
		return nil
	})
}

func (c diskAPI) DetachDisk(ctx context.Context, req cloudprovider.DetachDiskRequest) error {
	return c.write(ctx, DetachDisk, req.Disk, req.Instance, func(d *disk, instance cloudprovider.InstanceID) error {
		at, held := d.heldBy(instance)
		switch {
		case !held:
			return fmt.Errorf("an attachment of disk %s to instance %s was %w", d.ID, instance, cloudprovider.ErrNotFound)
		case at.State == cloudprovider.AttachmentDetaching:
			return nil
		case at.State == cloudprovider.AttachmentAttached:
			if err := c.host(instance).busy(); err != nil {
				return err
			}
		}
		at.State = cloudprovider.AttachmentDetaching
		c.transition(d, at, d.DetachTime, func() { c.replaceAttachment(d, instance) })
		return nil
	})
}

// write makes a call about a disk and an instance, which must both exist.
func (c diskAPI) write(
	ctx context.Context,
	op Operation,
	id cloudprovider.DiskID,
	ref cloudprovider.InstanceID,
	do func(*disk, cloudprovider.InstanceID) error,
) error {
	targets := []string{string(id), string(ref)}
	return c.call(ctx, op, targets, func(e effects) error {
		d, m := c.disks.live(id), c.instances.find(string(ref))
		if d == nil || e.hides(targets...) {
			return fmt.Errorf("disk %s was %w", id, cloudprovider.ErrNotFound)
		}
		if m == nil || m.current().State.ended() {
			return fmt.Errorf("instance %s was %w", ref, cloudprovider.ErrNotFound)
		}
		return do(d, cloudprovider.InstanceID(m.current().ProviderID))
	})
}

// transition shows an attachment in between two states for a while, and then
// calls finish unless something else has changed the attachment.
func (c *Cloud) transition(d *disk, at cloudprovider.Attachment, takes time.Duration, finish func()) {
	if takes <= 0 {
		finish()
		return
	}
	c.setAttachment(d, at)
	var timer *time.Timer
	timer = time.AfterFunc(takes, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if d.pending[at.Instance] == timer {
			finish()
		}
	})
	d.pending[at.Instance] = timer
}

// admit says why an attachment cannot be made.
func (c *Cloud) admit(d *disk, at cloudprovider.Attachment) error {
	for _, holder := range d.holders.current() {
		if !d.MultiAttach || holder.Instance == at.Instance {
			return fmt.Errorf("disk %s is %w by instance %s", d.ID, cloudprovider.ErrInUse, holder.Instance)
		}
	}
	switch h := c.host(at.Instance); {
	case len(h.disks.current()) >= h.capacity():
		return fmt.Errorf("%w: instance %s holds %d disks", cloudprovider.ErrQuota, at.Instance, h.capacity())
	case !slices.Contains(deviceNames, at.Device):
		return fmt.Errorf("device %q is %w; use one of the instance's DeviceNames", at.Device, cloudprovider.ErrInvalid)
	case h.uses(at.Device):
		return fmt.Errorf("device %s of instance %s %w", at.Device, at.Instance, cloudprovider.ErrAlreadyExists)
	}
	return nil
}

func (h *host) busy() error {
	inProgress := 0
	for _, at := range h.disks.current() {
		if at.State != cloudprovider.AttachmentAttached {
			inProgress++
		}
	}
	if limit := h.limits.MaxInProgress; limit > 0 && inProgress >= limit {
		return fmt.Errorf("%w: the instance is busy with other disks", cloudprovider.ErrConflict)
	}
	return nil
}

func (c diskAPI) LookupDisks(ctx context.Context, req cloudprovider.LookupDisksRequest) (cloudprovider.DiskReport, error) {
	targets := make([]string, 0, len(req.Disks)+len(req.Instances))
	for _, id := range req.Disks {
		targets = append(targets, string(id))
	}
	for _, id := range req.Instances {
		targets = append(targets, string(id))
	}
	report := cloudprovider.DiskReport{
		Disks:     make([]cloudprovider.DiskStatus, len(req.Disks)),
		Instances: make([]cloudprovider.InstanceDisks, len(req.Instances)),
	}
	err := c.call(ctx, LookupDisks, targets, func(e effects) error {
		for i, id := range targets[:len(report.Disks)] {
			report.Disks[i] = c.seenDisk(id, e)
		}
		for i, ref := range targets[len(report.Disks):] {
			report.Instances[i] = c.seenHost(ref, e)
		}
		return nil
	})
	if err != nil {
		return cloudprovider.DiskReport{}, err
	}
	return report, nil
}

func (c *Cloud) seenDisk(id string, e effects) cloudprovider.DiskStatus {
	status := cloudprovider.DiskStatus{ID: cloudprovider.DiskID(id), Err: e.errFor(id)}
	switch d, lag := c.disks.byID[status.ID], e.lagFor(id); {
	case status.Err != nil:
	case d == nil || e.hides(id) || !d.deleted.IsZero() && time.Since(d.deleted) >= lag:
		status.NotFound = true
	default:
		holders, _ := d.holders.ago(lag)
		status.MultiAttach, status.Attachments = d.MultiAttach, slices.Clone(holders)
	}
	return status
}

func (c *Cloud) seenHost(ref string, e effects) cloudprovider.InstanceDisks {
	seen := cloudprovider.InstanceDisks{ID: cloudprovider.InstanceID(ref), Status: Vanished.status()}
	m, lag := c.instances.find(ref), e.lagFor(ref)
	if m != nil {
		seen.ID = cloudprovider.InstanceID(m.current().ProviderID)
	}
	switch err := e.errFor(ref); {
	case err != nil:
		seen.Status = cloudprovider.InstanceStatus{Err: err}
	case m == nil && strings.Contains(ref, "://") && !strings.HasPrefix(ref, providerName+"://"):
		seen.Status = cloudprovider.InstanceStatus{
			State:  cloudprovider.InstanceForeign,
			Detail: "the provider ID does not start with fake://",
		}
	case m != nil && !e.hides(ref):
		seen.Status = m.seen(lag, false).State.status()
		if seen.Status.State != cloudprovider.InstanceGone {
			h := cmp.Or(c.disks.hosts[seen.ID], &host{})
			disks, _ := h.disks.ago(lag)
			seen.Attachments, seen.DeviceNames, seen.MaxAttachments = slices.Clone(disks), deviceNames, h.capacity()
		}
	}
	return seen
}
