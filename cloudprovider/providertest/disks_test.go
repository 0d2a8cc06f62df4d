package providertest_test

import (
	"context"
	"slices"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// flawedDisks is the fake's disks with a flaw. Each field may be nil.
type flawedDisks struct {
	cloud *fake.Cloud

	beforeWrite func(*fake.Cloud, cp.DiskID, fake.Operation)
	writeErr    func(error) error
	report      func(cp.DiskReport, error) (cp.DiskReport, error)
	disk        func(*cp.DiskStatus)
	instance    func(*cp.InstanceDisks)
}

func (f flawedDisks) Name() string                  { return "flawed" }
func (f flawedDisks) Capabilities() cp.Capabilities { return cp.Capabilities{Disks: f} }

func (f flawedDisks) AttachDisk(ctx context.Context, req cp.AttachDiskRequest) error {
	if f.beforeWrite != nil {
		f.beforeWrite(f.cloud, req.Disk, fake.AttachDisk)
	}
	return through(f.writeErr, f.cloud.Capabilities().Disks.AttachDisk(ctx, req))
}

func (f flawedDisks) DetachDisk(ctx context.Context, req cp.DetachDiskRequest) error {
	if f.beforeWrite != nil {
		f.beforeWrite(f.cloud, req.Disk, fake.DetachDisk)
	}
	return through(f.writeErr, f.cloud.Capabilities().Disks.DetachDisk(ctx, req))
}

func (f flawedDisks) LookupDisks(ctx context.Context, req cp.LookupDisksRequest) (cp.DiskReport, error) {
	report, err := f.cloud.Capabilities().Disks.LookupDisks(ctx, req)
	for i := 0; f.disk != nil && i < len(report.Disks); i++ {
		f.disk(&report.Disks[i])
	}
	for i := 0; f.instance != nil && i < len(report.Instances); i++ {
		f.instance(&report.Instances[i])
	}
	return throughResult(f.report, report, err)
}

func (f flawedDisks) on(cloud *fake.Cloud) cp.CloudProvider {
	f.cloud = cloud
	return f
}

func diskFlaws() []flaw {
	freeBefore := func(flawed fake.Operation) func(*fake.Cloud, cp.DiskID, fake.Operation) {
		return func(cloud *fake.Cloud, id cp.DiskID, op fake.Operation) {
			if op == flawed && cloud.Disk(id).ID != "" {
				cloud.FreeDisk(id)
			}
		}
	}
	const bothSides, held = "an attach and a detach show on both sides", "a disk is never taken from its holder"
	const each, throttled = "a lookup of disks answers for each", "throttling has its kind"
	return []flaw{
		{bothSides, "spelled as the two answers' IDs", flawedDisks{disk: func(d *cp.DiskStatus) { d.ID = "" }}},
		{bothSides, "on the instance's side too", flawedDisks{instance: func(i *cp.InstanceDisks) {
			i.Attachments = nil
		}}},
		{held, "AttachDisk of another instance's disk returned success",
			flawedDisks{beforeWrite: freeBefore(fake.AttachDisk)}},
		{held, "always tell the cloud the instance", flawedDisks{beforeWrite: freeBefore(fake.DetachDisk)}},
		{"a device holds one disk", "return ErrAlreadyExists", flawedDisks{writeErr: withoutKind}},
		{each, "let no missing disk fail the others", flawedDisks{disk: func(d *cp.DiskStatus) { d.NotFound = false }}},
		{each, "answer for each in order", flawedDisks{report: func(r cp.DiskReport, err error) (cp.DiskReport, error) {
			slices.Reverse(r.Disks)
			return r, err
		}}},
		{"a stopped machine's disk can be detached", "on the instance's side too",
			flawedDisks{instance: func(i *cp.InstanceDisks) {
				if i.Status.State == cp.InstanceStopped {
					i.Attachments = nil
				}
			}}},
		{"a terminated machine holds no disk", "says that a terminated machine is Present",
			flawedDisks{instance: func(i *cp.InstanceDisks) {
				i.Status.State = cp.InstancePresent
			}}},
		{throttled, "DetachDisk reports success although", flawedDisks{writeErr: func(error) error { return nil }}},
		{throttled, "LookupDisks does not show an attachment that exists",
			flawedDisks{report: func(r cp.DiskReport, err error) (cp.DiskReport, error) {
				if err != nil {
					r = cp.DiskReport{Disks: []cp.DiskStatus{{NotFound: true}}, Instances: []cp.InstanceDisks{{}}}
				}
				return r, nil
			}}},
	}
}
