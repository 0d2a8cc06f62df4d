package aws_test

import (
	"fmt"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
	"github.com/ccmkit/ccmkit/volumes"
)

func (a *account) attach(volume, instance, device string) error {
	return a.Disks.AttachDisk(a.t.Context(), cloudprovider.AttachDiskRequest{Disk: cloudprovider.DiskID(volume), Instance: cloudprovider.InstanceID(instance), Device: device})
}

func (a *account) detach(volume, instance string) error {
	return a.Disks.DetachDisk(a.t.Context(), cloudprovider.DetachDiskRequest{Disk: cloudprovider.DiskID(volume), Instance: cloudprovider.InstanceID(instance)})
}

func (a *account) lookupDisks(instance string, disks ...string) cloudprovider.DiskReport {
	a.t.Helper()
	req := cloudprovider.LookupDisksRequest{Instances: []cloudprovider.InstanceID{cloudprovider.InstanceID(instance)}}
	for _, disk := range disks {
		req.Disks = append(req.Disks, cloudprovider.DiskID(disk))
	}
	report, err := a.Disks.LookupDisks(a.t.Context(), req)
	noError(a.t, err)
	return report
}

func TestAttachmentsShowTheirStateAndDevice(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		node := a.launchNode()
		for state, want := range map[string][]cloudprovider.AttachmentState{
			"attaching": {cloudprovider.AttachmentAttaching}, "attached": {cloudprovider.AttachmentAttached}, "detaching": {cloudprovider.AttachmentDetaching},
			"busy": {cloudprovider.AttachmentDetaching}, "newfangled": {cloudprovider.AttachmentUnknown}, "detached": nil,
		} {
			volume := a.AddVolume(awsserver.Volume{MultiAttach: true, Attachments: []awsserver.Attachment{{InstanceID: node.ID, Device: "/dev/sdf", State: state}}})
			var attachments []cloudprovider.Attachment
			for _, state := range want {
				attachments = append(attachments, cloudprovider.Attachment{
					Disk: cloudprovider.DiskID(volume), Instance: cloudprovider.InstanceID(node.ID), State: state, Device: "/dev/xvdf", DevicePath: "/dev/sdf",
				})
			}
			report := a.lookupDisks(node.ProviderID(), "aws://us-east-1a/"+volume)
			same(t, state+" on the disk", report.Disks[0], cloudprovider.DiskStatus{ID: cloudprovider.DiskID(volume), MultiAttach: true, Attachments: attachments})
			same(t, state+" on the instance, after its root", report.Instances[0].Attachments[1:], attachments)
			a.Remove(volume)
		}
	})
}

func TestALookupOfManyDisksTakesFewCalls(t *testing.T) {
	inBubble(t, awsserver.Options{}, func(t *testing.T, a *account) {
		disks := []string{"vol-*", "vol-0dead"}
		for range 250 {
			disks = append(disks, a.AddVolume(awsserver.Volume{}))
		}
		report := a.lookupDisks("aws:///us-east-1a/i-0dead", disks...)
		a.wantCalls(map[string]int{"ec2:DescribeVolumes": 2, "ec2:DescribeInstances": 1})
		wantError(t, report.Disks[0].Err, cloudprovider.ErrInvalid)
		for i, disk := range report.Disks {
			same(t, fmt.Sprint("whether ", disk.ID, " is missing"), disk.NotFound, i == 1)
		}
		same(t, "instance", fmt.Sprint(report.Instances[0].ID, " ", report.Instances[0].Status.State), "i-0dead Gone")
	})
}

func TestEveryDeviceNameIsAcceptedAndDistinct(t *testing.T) {
	inBubble(t, awsserver.Options{MaxAttachments: 128}, func(t *testing.T, a *account) {
		node := a.launchNode()
		names := a.lookupDisks(node.ID).Instances[0].DeviceNames
		same(t, "names, beside the root's", len(names), 127)
		for _, name := range names {
			noError(t, a.attach(a.AddVolume(awsserver.Volume{}), node.ID, name))
		}
	})
}

func TestRefusedAttachesAndDetaches(t *testing.T) {
	inBubble(t, awsserver.Options{MaxAttachments: 2}, func(t *testing.T, a *account) {
		node, held, free := a.launchNode(), a.AddVolume(awsserver.Volume{}), a.AddVolume(awsserver.Volume{})
		noError(t, a.attach(held, node.ProviderID(), "/dev/sdf"))
		wantError(t, a.attach(free, node.ID, "/dev/xvdf"), cloudprovider.ErrAlreadyExists)
		wantError(t, a.attach(free, node.ID, "/dev/xvdaa"), cloudprovider.ErrQuota)
		wantError(t, a.attach(free, node.ID, "/dev/null"), cloudprovider.ErrInvalid)
		wantError(t, a.attach(free, node.ID, ""), cloudprovider.ErrInvalid, "needs a device")
		wantError(t, a.attach(free, a.launch(awsserver.Instance{State: awsserver.Pending}).ID, "/dev/xvdaa"), cloudprovider.ErrConflict)
		wantError(t, a.attach(a.AddVolume(awsserver.Volume{Zone: "us-east-1b"}), node.ID, "/dev/xvdaa"), cloudprovider.ErrInvalid, "zone")

		wantError(t, a.detach(free, node.ID), cloudprovider.ErrNotFound)
		wantError(t, a.detach(node.RootVolumeID, node.ID), cloudprovider.ErrInvalid, "root volume")
		a.Inject(awsserver.Fault{Code: "IncorrectState", Message: "Volume is in the 'attaching' state.", Times: 1})
		wantError(t, a.detach(held, node.ID), cloudprovider.ErrConflict)
		wantError(t, a.detach(held, ""), cloudprovider.ErrInvalid)
		same(t, "holders", len(a.Volume(held).Attachments), 1)
	})
}

func TestTheEngineGivesConcurrentAttachesTheirOwnDevices(t *testing.T) {
	inBubble(t, awsserver.Options{Delay: 5 * time.Second}, func(t *testing.T, a *account) {
		node := a.launchNode()
		instance := cloudprovider.InstanceID(node.ID)
		engine, err := volumes.NewEngine(a.provider, volumes.EngineOptions{})
		noError(t, err)
		leaving := cloudprovider.DiskID(a.AddVolume(awsserver.Volume{}))
		freed, err := engine.Attach(t.Context(), volumes.AttachRequest{Disk: leaving, Instance: instance})
		noError(t, err)
		noError(t, engine.Detach(t.Context(), volumes.DetachRequest{Disk: leaving, Instance: instance}))

		ids := []string{a.AddVolume(awsserver.Volume{}), a.AddVolume(awsserver.Volume{})}
		var attaches errgroup.Group
		for _, id := range ids {
			attaches.Go(func() error {
				_, err := engine.Attach(t.Context(), volumes.AttachRequest{Disk: cloudprovider.DiskID(id), Instance: instance})
				return err
			})
		}
		noError(t, attaches.Wait())
		devices := map[string]bool{freed.Device: true}
		for _, id := range ids {
			attachment := a.Volume(id).Attachments[0]
			same(t, "state", attachment.State, "attached")
			devices[attachment.Device] = true
		}
		same(t, "distinct devices", len(devices), 3)
	})
}
