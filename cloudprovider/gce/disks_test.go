package gce_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func (c *cloud) attach(disk, instance gceserver.Link, readOnly bool) error {
	return c.api.Disks.AttachDisk(c.ctx, cloudprovider.AttachDiskRequest{
		Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(instance), ReadOnly: readOnly,
	})
}

func (c *cloud) detach(disk, instance gceserver.Link) error {
	return c.api.Disks.DetachDisk(c.ctx, cloudprovider.DetachDiskRequest{Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(instance)})
}

func (c *cloud) lookupDisks(disks []gceserver.Link, instances ...gceserver.Link) cloudprovider.DiskReport {
	c.t.Helper()
	var req cloudprovider.LookupDisksRequest
	for _, disk := range disks {
		req.Disks = append(req.Disks, cloudprovider.DiskID(disk))
	}
	for _, instance := range instances {
		req.Instances = append(req.Instances, cloudprovider.InstanceID(instance))
	}
	report, err := c.api.Disks.LookupDisks(c.ctx, req)
	must(c.t, err)
	return report
}

func (c *cloud) disk(id gceserver.Link) cloudprovider.DiskStatus {
	c.t.Helper()
	return c.lookupDisks([]gceserver.Link{id}).Disks[0]
}

func TestEveryFormOfVolumeHandleGetsTheCSIDriversDevice(t *testing.T) {
	zonal, regional := gceserver.Zonal(zoneA, "disks", "data"), gceserver.Regional("disks", "data")
	for handle, disk := range map[gceserver.Link]gceserver.Link{
		zonal: zonal, regional: regional,
		"https://www.googleapis.com/compute/v1/" + zonal:      zonal,
		"projects/4711/zones/us-central1-a/disks/data":        zonal,
		"projects/UNSPECIFIED/zones/us-central1-a/disks/data": zonal,
		"projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data":   zonal,
		"projects/UNSPECIFIED/regions/us-central1/disks/data": regional,
		"projects/archive/zones/us-central1-a/disks/data":     "projects/archive/zones/us-central1-a/disks/data",
	} {
		row(t, string(handle), func(t *testing.T, c *cloud) {
			c.Put(zonal, gceserver.Resource{})
			c.Put(regional, gceserver.Resource{})
			c.Put(disk, gceserver.Resource{})
			instance := c.AddInstance(zoneA, "a")
			providerID := gceserver.Link(instance.ProviderID())
			c.Behave(gceserver.Behavior{OperationTime: 5 * time.Second})
			must(t, c.attach(handle, providerID, false))

			device := map[bool]string{false: "data", true: "data_regional"}[disk == regional]
			want := cloudprovider.Attachment{
				Disk: cloudprovider.DiskID(disk), Instance: cloudprovider.InstanceID(instance), State: cloudprovider.AttachmentAttached,
				Device: device, DevicePath: "/dev/disk/by-id/google-" + device,
			}
			report := c.lookupDisks([]gceserver.Link{handle}, providerID)
			wantSame(t, "the disk", report.Disks[0], cloudprovider.DiskStatus{ID: want.Disk, MayMultiAttach: true, Attachments: []cloudprovider.Attachment{want}})
			wantSame(t, "the instance's ID", report.Instances[0].ID, want.Instance)
			wantSame(t, "the instance's disks after its boot disk", report.Instances[0].Attachments[1:], []cloudprovider.Attachment{want})

			must(t, c.detach(handle, providerID))
			wantSame(t, "holders", c.Get(disk).Users, nil)
		})
	}
}

func TestADetachFindsTheDeviceByItsDisk(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		data, other := c.AddDisk(zoneA, "data"), c.AddDisk(zoneA, "other")
		instance := c.AddInstance(zoneA, "a", func(r *gceserver.Resource) {
			r.Disks = []gceserver.AttachedDisk{{DeviceName: "local-ssd-0"}, {Source: other, DeviceName: "data"}, {Source: data, DeviceName: "persistent-disk-2"}}
		})
		must(t, c.detach(data, instance))
		wantError(t, c.detach(data, instance), cloudprovider.ErrNotFound, "not attached")
		wantSame(t, "holders of both", [][]gceserver.Link{c.Get(data).Users, c.Get(other).Users}, [][]gceserver.Link{nil, {instance}})
	})
}

func TestADetachThatAnEarlierOneOvertakesIsNotFound(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		data, instance := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a")
		must(t, c.attach(data, instance, false))
		c.Behave(gceserver.Behavior{OperationTime: 5 * time.Second})
		c.Inject(gceserver.Fault{Method: "instances.detachDisk", Times: 1, LoseReply: true})
		wantError(t, c.detach(data, instance), nil, "detach disk data")
		wantError(t, c.detach(data, instance), cloudprovider.ErrNotFound, "not attached")
	})
}

func TestAttachErrorsHaveTheContractsKinds(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		data, a, b := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a"), c.AddInstance(zoneA, "b")
		c.Behave(gceserver.Behavior{DisksPerInstance: 2})
		must(t, c.attach(data, a, false))
		wantError(t, c.attach(data, a, false), cloudprovider.ErrInUse, string(a))
		wantError(t, c.attach(data, b, false), cloudprovider.ErrInUse, string(a))
		wantError(t, c.attach(c.AddDisk(zoneA, "more"), a, false), cloudprovider.ErrQuota, "maximum_persistent_disks")
		wantError(t, c.attach(c.AddDisk(zoneB, "far"), b, false), cloudprovider.ErrInvalid, "zone")
		wantError(t, c.attach(gceserver.Zonal(zoneA, "disks", "none"), b, false), cloudprovider.ErrNotFound, "none")
		wantError(t, c.attach(data, gceserver.Zonal(zoneA, "instances", "none"), false), cloudprovider.ErrNotFound, "none")
		wantSame(t, "holders", c.Get(data).Users, []gceserver.Link{a})
	})
}

func TestADiskIsMultiAttachIfItIsMadeSoOrOnlyRead(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		a, b := c.AddInstance(zoneA, "a"), c.AddInstance(zoneA, "b")
		many, plain := c.Put(gceserver.Zonal(zoneA, "disks", "many"), gceserver.Resource{AccessMode: "READ_WRITE_MANY"}), c.AddDisk(zoneA, "plain")
		wantSame(t, "while free", []bool{c.disk(many).MultiAttach, c.disk(plain).MultiAttach}, []bool{true, false})
		for _, instance := range []gceserver.Link{a, b} {
			must(t, c.attach(many, instance, false))
			must(t, c.attach(plain, instance, true))
			wantSame(t, "while read", c.disk(plain).MultiAttach, true)
		}
		wantSame(t, "writers", len(c.disk(many).Attachments), 2)

		c.Inject(gceserver.Fault{Method: "instances", Err: gceserver.ErrBackend})
		status := c.disk(plain)
		wantSame(t, "shared and holders, when the holders do not answer", fmt.Sprint(status.MultiAttach, len(status.Attachments)), "false 2")
	})
}

func TestAnOperationThatIsUnderWayShowsOnItsDiskAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		instance := c.AddInstance(zoneA, "a")
		disks := []gceserver.Link{c.AddDisk(zoneA, "leaving"), c.AddDisk(zoneA, "written"), c.AddDisk(zoneA, "read"), c.AddDisk(zoneB, "read")}
		must(t, c.attach(disks[0], instance, false))
		c.Behave(gceserver.Behavior{OperationTime: time.Minute})
		c.Inject(gceserver.Fault{Method: "operations.wait", Err: gceserver.ErrBackend})
		var group errgroup.Group
		group.Go(func() error { return c.detach(disks[0], instance) })
		group.Go(func() error { return c.attach(disks[1], instance, false) })
		group.Go(func() error { return c.attach(disks[2], instance, true) })
		wantError(t, group.Wait(), nil, "is unknown")

		var got []string
		for _, disk := range c.lookupDisks(disks, instance).Disks {
			for _, at := range disk.Attachments {
				got = append(got, fmt.Sprint(at.State, " shared=", disk.MultiAttach))
			}
		}
		wantSame(t, "attachments", got, []string{"Detaching shared=false", "Attaching shared=false", "Attaching shared=true"})
	})
}

func TestOnlyAConfirmedAbsenceIsNotFound(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.AddDisk(zoneA, "twin")
		c.AddDisk(zoneB, "twin")
		wantError(t, c.disk("projects/UNSPECIFIED/zones/UNSPECIFIED/disks/twin").Err, cloudprovider.ErrInvalid, "name the zone")

		c.Behave(gceserver.Behavior{ListLag: time.Minute, Unreachable: map[string]gceserver.Signal{zoneB: gceserver.InUnreachables}})
		var got []string
		for _, status := range c.lookupDisks([]gceserver.Link{
			gceserver.Zonal(zoneA, "disks", "none"), c.AddDisk(zoneA, "new"), c.Put(gceserver.Regional("disks", "new"), gceserver.Resource{}),
			c.AddDisk(zoneB, "cut"), "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/cut", "vol-123", "projects/typo/zones/us-central1-a/disks/new",
		}).Disks {
			got = append(got, fmt.Sprint(status.NotFound, status.Err != nil, cloudprovider.KindOf(status.Err)))
		}
		wantSame(t, "not found, failed and kind", got, []string{
			"true false <nil>", "false false <nil>", "false false <nil>", "false true <nil>", "false true <nil>", "false true invalid", "false true invalid",
		})
	})
}

func TestAPollCostsARequestForEachHundredDisksOrInstances(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		var disks, instances []gceserver.Link
		for i := range 150 {
			disks = append(disks, c.AddDisk(zoneA, fmt.Sprint("pvc-", i)))
		}
		var group errgroup.Group
		for i := range 30 {
			instance := c.AddInstance(zoneA, fmt.Sprint("node-", i))
			instances = append(instances, instance)
			group.Go(func() error { return c.attach(disks[i], instance, false) })
		}
		must(t, group.Wait())
		before := len(c.Calls(""))
		for i, status := range c.lookupDisks(disks, instances...).Disks {
			wantSame(t, "attached", len(status.Attachments) == 1, i < len(instances))
		}
		wantSame(t, "requests, with one for the zone's operations", len(c.Calls(""))-before, 4)
	})
}
