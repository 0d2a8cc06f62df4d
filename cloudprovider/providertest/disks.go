package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const errNoDisks = skipped("set Harness.CreateDisk and Harness.DeleteDisk")

func diskChecks() []check {
	return []check{
		{"an attach and a detach show on both sides", (*suite).attachAndDetach},
		{"a disk is never taken from its holder", (*suite).heldDiskStays},
		{"a device holds one disk", (*suite).takenDevice},
		{"a lookup of disks answers for each", (*suite).mixedDiskLookup},
		{"a stopped machine's disk can be detached", (*suite).detachFromStopped},
		{"a terminated machine holds no disk", (*suite).terminationFreesDisks},
	}
}

func (s *suite) attachAndDetach(ctx context.Context) error {
	p, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	if err := s.detachAndAwait(ctx, p); err != nil {
		return err
	}
	if err := s.detachDisk(ctx, p); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
		return fmt.Errorf("DetachDisk of a free disk failed: %w; return nil or ErrNotFound", err)
	}
	return nil
}

func (s *suite) heldDiskStays(ctx context.Context) error {
	held, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	rival := diskPair{disk: held.disk}
	if rival.machine, err = s.launch(ctx); err != nil {
		return err
	}
	if err := s.attachDisk(ctx, rival, ""); !s.hasKind(err, cloudprovider.ErrInUse) {
		return wrongKind("AttachDisk of another instance's disk", err, "ErrInUse")
	}
	if err := s.attachDisk(ctx, held, ""); !s.hasKind(err, cloudprovider.ErrInUse) {
		return wrongKind("AttachDisk of a disk that the instance holds", err, "ErrInUse")
	}
	if err := s.detachDisk(ctx, rival); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
		return fmt.Errorf("DetachDisk from an instance that does not hold the disk failed: %w; "+
			"return nil or ErrNotFound", err)
	}
	if _, err := s.awaitAttached(ctx, held); err != nil {
		return fmt.Errorf("a call that named another instance disturbed the holder (%w); "+
			"always tell the cloud the instance", err)
	}
	return nil
}

func (s *suite) takenDevice(ctx context.Context) error {
	disk, err := s.createDisk(ctx)
	if err != nil {
		return err
	}
	first, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	_, instance, err := s.lookupPair(ctx, first)
	if err != nil {
		return err
	}
	if len(instance.DeviceNames) == 0 {
		return skipped("the provider offers no DeviceNames")
	}
	attached, err := s.awaitAttached(ctx, first)
	if err != nil {
		return err
	}
	second := diskPair{disk, first.machine}
	if err := s.attachDisk(ctx, second, attached.Device); !s.hasKind(err, cloudprovider.ErrAlreadyExists) {
		return wrongKind("AttachDisk as a device that is taken", err, "ErrAlreadyExists")
	}
	return s.attachAndAwait(ctx, second)
}

func (s *suite) mixedDiskLookup(ctx context.Context) error {
	free, err := s.createDisk(ctx)
	if err != nil {
		return err
	}
	deleted, err := s.createDisk(ctx)
	if err != nil {
		return err
	}
	held, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	if err := s.deleteDisk(ctx, deleted); err != nil {
		return err
	}
	req := cloudprovider.LookupDisksRequest{Disks: []cloudprovider.DiskID{free.id, deleted.id, held.disk.id, free.id}}
	want := []string{"free", "not found", "held", "free"}
	err = s.eventually(ctx, func() error {
		report, err := s.lookupDisks(ctx, req)
		if err != nil {
			return err
		}
		if got := describeDisks(report.Disks); !slices.Equal(got, want) {
			return fmt.Errorf("LookupDisks calls disks that are %q %q; "+
				"answer for each in order, and let no missing disk fail the others", want, got)
		}
		return nil
	})
	if err != nil {
		return err
	}
	missing := diskPair{deleted, held.machine}
	if err := s.attachDisk(ctx, missing, ""); !s.hasKind(err, cloudprovider.ErrNotFound) {
		return wrongKind("AttachDisk of a deleted disk", err, "ErrNotFound")
	}
	if err := s.detachDisk(ctx, missing); err != nil && !s.hasKind(err, cloudprovider.ErrNotFound) {
		return fmt.Errorf("DetachDisk of a deleted disk failed: %w; return nil or ErrNotFound", err)
	}
	if report, err := s.lookupDisks(ctx, cloudprovider.LookupDisksRequest{}); err != nil {
		return fmt.Errorf("a lookup of nothing returned %v and %w; "+
			"return an empty report, or grant what ErrDenied names", report, err)
	}
	return nil
}

func describeDisks(statuses []cloudprovider.DiskStatus) []string {
	words := make([]string, len(statuses))
	for i, status := range statuses {
		switch {
		case status.Err != nil:
			words[i] = status.Err.Error()
		case status.NotFound:
			words[i] = "not found"
		case len(status.Attachments) > 0:
			words[i] = "held"
		default:
			words[i] = "free"
		}
	}
	return words
}

func (s *suite) detachFromStopped(ctx context.Context) error {
	if s.Stop == nil {
		return errNoStop
	}
	p, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	if err := p.machine.undergo(ctx, "Stop", s.Stop); err != nil {
		return err
	}
	if _, err := s.awaitAttached(ctx, p); err != nil {
		return err
	}
	return s.detachAndAwait(ctx, p)
}

func (s *suite) terminationFreesDisks(ctx context.Context) error {
	p, err := s.attachedPair(ctx)
	if err != nil {
		return err
	}
	if err := s.terminate(ctx, p.machine); err != nil {
		return err
	}
	if err := s.awaitDetached(ctx, p); err != nil {
		return err
	}
	return s.eventually(ctx, func() error {
		_, instance, err := s.lookupPair(ctx, p)
		if err == nil && instance.Status.State != cloudprovider.InstanceGone {
			return fmt.Errorf("LookupDisks says that a terminated machine is %v; say Gone", instance.Status.State)
		}
		return err
	})
}

// diskProbes sets up a held disk and a free one, and returns calls about them.
func (s *suite) diskProbes(ctx context.Context) ([]probe, error) {
	if s.caps.Disks == nil {
		return nil, nil
	}
	if s.CreateDisk == nil {
		return nil, errNoDisks
	}
	disk, err := s.createDisk(ctx)
	if err != nil {
		return nil, err
	}
	held, err := s.attachedPair(ctx)
	if err != nil {
		return nil, err
	}
	free := diskPair{disk, held.machine}
	req, err := s.attachRequest(ctx, free, "")
	return []probe{
		readProbe("LookupDisks", func(ctx context.Context) (string, error) {
			disk, instance, err := s.lookupPair(ctx, held)
			return lieIf(len(disk.Attachments) == 0 || instance.Status.State != cloudprovider.InstancePresent,
				"does not show an attachment that exists"), err
		}),
		writeProbe("AttachDisk", func(ctx context.Context) error {
			return s.caps.Disks.AttachDisk(ctx, req)
		}, func() error {
			_, err := s.awaitAttached(ctx, free)
			return err
		}),
		writeProbe("DetachDisk", func(ctx context.Context) error { return s.detachDisk(ctx, held) }, func() error {
			return s.awaitDetached(ctx, held)
		}),
	}, err
}

func wrongKind(call string, err error, kind string) error {
	if err == nil {
		err = errors.New("success")
	}
	return fmt.Errorf("%s returned %w; return %s", call, err, kind)
}
