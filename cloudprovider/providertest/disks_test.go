package providertest_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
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

func TestFlawedDisksAreFound(t *testing.T) {
	freeBefore := func(flawed fake.Operation) func(*fake.Cloud, cp.DiskID, fake.Operation) {
		return func(cloud *fake.Cloud, id cp.DiskID, op fake.Operation) {
			if op == flawed && cloud.Disk(id).ID != "" {
				cloud.FreeDisk(id)
			}
		}
	}
	for want, provider := range map[string]flawedDisks{
		"AttachDisk of another instance's disk returned success": {beforeWrite: freeBefore(fake.AttachDisk)},
		"always tell the cloud the instance":                     {beforeWrite: freeBefore(fake.DetachDisk)},
		"return ErrAlreadyExists":                                {writeErr: withoutKind},
		"DetachDisk reports success although":                    {writeErr: func(error) error { return nil }},
		"spelled as the two answers' IDs":                        {disk: func(d *cp.DiskStatus) { d.ID = "" }},
		"let no missing disk fail the others":                    {disk: func(d *cp.DiskStatus) { d.NotFound = false }},
		"on the instance's side too":                             {instance: func(i *cp.InstanceDisks) { i.Attachments = nil }},
		"says that a terminated machine is Present":              {instance: func(i *cp.InstanceDisks) { i.Status.State = cp.InstancePresent }},
		"answer for each in order": {report: func(r cp.DiskReport, err error) (cp.DiskReport, error) {
			slices.Reverse(r.Disks)
			return r, err
		}},
		"LookupDisks does not show an attachment that exists": {report: func(r cp.DiskReport, err error) (cp.DiskReport, error) {
			if err != nil {
				r = cp.DiskReport{Disks: []cp.DiskStatus{{NotFound: true}}, Instances: []cp.InstanceDisks{{}}}
			}
			return r, nil
		}},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				provider.cloud = fake.NewCloud(fake.CloudOptions{})
				wantBreach(t, providertest.Check(t.Context(), provider, harnessFor(provider.cloud)), want)
			})
		})
	}
}
