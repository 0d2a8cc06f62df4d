package providertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// disk is one that a check created.
type disk struct {
	id      cloudprovider.DiskID
	deleted bool
}

// diskPair is a disk and a machine that may hold it.
type diskPair struct {
	disk    *disk
	machine *machine
}

func (p diskPair) instance() cloudprovider.InstanceID {
	return cloudprovider.InstanceID(p.machine.Spec.ProviderID)
}

// createDisk makes a disk that lives until the current check ends. Create it
// before its machine, whose termination then frees it in time.
func (s *suite) createDisk(ctx context.Context) (*disk, error) {
	id, err := s.CreateDisk(ctx)
	if err != nil {
		return nil, fmt.Errorf("the harness's CreateDisk failed: %w", err)
	}
	d := &disk{id: id}
	s.cleanup(func(ctx context.Context) error { return s.deleteDisk(ctx, d) })
	return d, nil
}

func (s *suite) deleteDisk(ctx context.Context, d *disk) error {
	if d.deleted {
		return nil
	}
	d.deleted = true
	if err := s.DeleteDisk(ctx, d.id); err != nil {
		return fmt.Errorf("the harness's DeleteDisk failed for %s: %w", d.id, err)
	}
	return nil
}

// attachedPair returns a new disk that is attached to a new machine.
func (s *suite) attachedPair(ctx context.Context) (p diskPair, err error) {
	if p.disk, err = s.createDisk(ctx); err != nil {
		return p, err
	}
	if p.machine, err = s.launch(ctx); err != nil {
		return p, err
	}
	return p, s.attachAndAwait(ctx, p)
}

// lookupDisks makes a lookup, and checks what every lookup must keep to.
func (s *suite) lookupDisks(
	ctx context.Context, req cloudprovider.LookupDisksRequest,
) (cloudprovider.DiskReport, error) {
	sent := cloudprovider.LookupDisksRequest{Disks: slices.Clone(req.Disks), Instances: slices.Clone(req.Instances)}
	report, err := s.caps.Disks.LookupDisks(ctx, sent)
	switch {
	case !slices.Equal(sent.Disks, req.Disks) || !slices.Equal(sent.Instances, req.Instances):
		err = errors.New("LookupDisks changed its request; copy before you write or sort")
	case err != nil:
		err = fmt.Errorf("LookupDisks failed: %w", err)
	case len(report.Disks) != len(req.Disks) || len(report.Instances) != len(req.Instances):
		err = fmt.Errorf("LookupDisks gave %d and %d answers about %d disks and %d instances; "+
			"give one for each, in the request's order",
			len(report.Disks), len(report.Instances), len(req.Disks), len(req.Instances))
	}
	return report, err
}

func (s *suite) lookupPair(
	ctx context.Context, p diskPair,
) (cloudprovider.DiskStatus, cloudprovider.InstanceDisks, error) {
	report, err := s.lookupDisks(ctx, cloudprovider.LookupDisksRequest{
		Disks: []cloudprovider.DiskID{p.disk.id}, Instances: []cloudprovider.InstanceID{p.instance()},
	})
	if err != nil {
		return cloudprovider.DiskStatus{}, cloudprovider.InstanceDisks{}, err
	}
	disk, instance := report.Disks[0], report.Instances[0]
	return disk, instance, cmp.Or(disk.Err, instance.Status.Err)
}

// attachRequest chooses the first free device, unless one is given.
func (s *suite) attachRequest(ctx context.Context, p diskPair, device string) (cloudprovider.AttachDiskRequest, error) {
	req := cloudprovider.AttachDiskRequest{Disk: p.disk.id, Instance: p.instance(), Device: device}
	err := s.eventually(ctx, func() error {
		_, instance, err := s.lookupPair(ctx, p)
		if err == nil && instance.Status.State != cloudprovider.InstancePresent {
			return fmt.Errorf("LookupDisks says that the running machine %s is %v; "+
				"accept a provider ID, and fill in Status", p.instance(), instance.Status.State)
		}
		for _, name := range instance.DeviceNames {
			if !slices.ContainsFunc(instance.Attachments, func(at cloudprovider.Attachment) bool {
				return at.Device == name
			}) {
				req.Device = cmp.Or(req.Device, name)
			}
		}
		return err
	})
	return req, err
}

func (s *suite) attachDisk(ctx context.Context, p diskPair, device string) error {
	req, err := s.attachRequest(ctx, p, device)
	if err != nil {
		return err
	}
	return s.caps.Disks.AttachDisk(ctx, req)
}

func (s *suite) detachDisk(ctx context.Context, p diskPair) error {
	return s.caps.Disks.DetachDisk(ctx, cloudprovider.DetachDiskRequest{Disk: p.disk.id, Instance: p.instance()})
}

func (s *suite) attachAndAwait(ctx context.Context, p diskPair) error {
	req, err := s.attachRequest(ctx, p, "")
	if err != nil {
		return err
	}
	if err := s.caps.Disks.AttachDisk(ctx, req); err != nil {
		return fmt.Errorf("AttachDisk of a free disk failed: %w", err)
	}
	attached, err := s.awaitAttached(ctx, p)
	if err == nil && req.Device != "" && attached.Device != req.Device {
		return fmt.Errorf("a disk attached as %q is shown as %q; spell Device as in DeviceNames",
			req.Device, attached.Device)
	}
	return err
}

func (s *suite) detachAndAwait(ctx context.Context, p diskPair) error {
	if err := s.detachDisk(ctx, p); err != nil {
		return fmt.Errorf("DetachDisk of an attached disk failed: %w", err)
	}
	return s.awaitDetached(ctx, p)
}

// awaitAttached returns the attachment once both sides show it.
func (s *suite) awaitAttached(ctx context.Context, p diskPair) (found cloudprovider.Attachment, err error) {
	err = s.eventually(ctx, func() error {
		disk, instance, err := s.lookupPair(ctx, p)
		if err != nil {
			return err
		}
		attached := func(at cloudprovider.Attachment) bool {
			return at.Disk == disk.ID && at.Instance == instance.ID && at.State == cloudprovider.AttachmentAttached
		}
		if len(disk.Attachments) != 1 || !attached(disk.Attachments[0]) {
			return fmt.Errorf("disk %q, attached to %q, shows %+v; "+
				"list one attachment, Attached, spelled as the two answers' IDs", disk.ID, instance.ID,
				disk.Attachments)
		}
		i := slices.IndexFunc(instance.Attachments, attached)
		if i < 0 {
			return fmt.Errorf("instance %q, which holds %q, shows %+v; list the attachment on the instance's side too",
				instance.ID, disk.ID, instance.Attachments)
		}
		found = disk.Attachments[0]
		found.Device = cmp.Or(found.Device, instance.Attachments[i].Device)
		return nil
	})
	return found, err
}

func (s *suite) awaitDetached(ctx context.Context, p diskPair) error {
	return s.eventually(ctx, func() error {
		disk, instance, err := s.lookupPair(ctx, p)
		claimed := slices.ContainsFunc(instance.Attachments, func(at cloudprovider.Attachment) bool {
			return at.Disk == disk.ID
		})
		if err == nil && (disk.NotFound || len(disk.Attachments) > 0 || claimed) {
			return fmt.Errorf("a detached disk shows as %+v, and its instance has %+v; "+
				"list the disk, and no attachment that has ended", disk, instance.Attachments)
		}
		return err
	})
}
