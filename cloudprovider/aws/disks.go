package aws

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// deviceNames are the names that EC2 accepts for a data volume. The two-letter
// ones come first, since images and instance stores use the others; xvdc? is
// last, since some Windows types cannot use it.
var deviceNames = sync.OnceValue(func() []string {
	var names []string
	for _, series := range []struct {
		prefix      string
		first, last rune
	}{{"a", 'a', 'z'}, {"b", 'a', 'z'}, {"d", 'a', 'x'}, {"", 'b', 'z'}, {"c", 'a', 'z'}} {
		for letter := series.first; letter <= series.last; letter++ {
			names = append(names, "/dev/xvd"+series.prefix+string(letter))
		}
	}
	return names
})

// deviceSyntax matches the spellings that take up one slot: /dev/sdf, xvdf, /dev/xvdf.
var deviceSyntax = regexp.MustCompile(`^(?:/dev/)?(?:sd|xvd)([a-z]{1,2})$`)

type disks struct {
	ec2       *ec2.Client
	instances *instances
	cards     *cardPicker
}

// volumeID also reads the "aws://ZONE/vol-1" of an in-tree PersistentVolume.
func volumeID(disk cloudprovider.DiskID) (string, error) {
	id, _ := splitURL(string(disk))
	if !volumeIDSyntax.MatchString(id) {
		return "", errorOfKind(cloudprovider.ErrInvalid, "%q is no EBS volume's ID, such as vol-0a1b2c3d", disk)
	}
	return id, nil
}

// ids never returns an empty instance, with which EC2 would detach any holder.
func (d *disks) ids(disk cloudprovider.DiskID, instance cloudprovider.InstanceID) (volume, holder string, err error) {
	key, foreign := d.instances.keyOf(cloudprovider.RouteTarget{ProviderID: string(instance)})
	if foreign != "" {
		return "", "", errorOfKind(cloudprovider.ErrInvalid, "instance %q cannot hold an EBS volume: %s", instance, foreign)
	}
	volume, err = volumeID(disk)
	return volume, key.id, err
}

// AttachDisk implements [cloudprovider.Disks]. EBS has no read-only attachments.
func (d *disks) AttachDisk(ctx context.Context, req cloudprovider.AttachDiskRequest) error {
	volume, instance, err := d.ids(req.Disk, req.Instance)
	if err != nil {
		return err
	}
	if req.Device == "" {
		return errorOfKind(cloudprovider.ErrInvalid,
			"attaching %s needs a device; choose one of the instance's DeviceNames", volume)
	}
	card, err := d.cards.pick(ctx, instance, volume)
	if err != nil {
		return err
	}
	_, err = d.ec2.AttachVolume(ctx, &ec2.AttachVolumeInput{
		VolumeId:     &volume,
		InstanceId:   &instance,
		Device:       &req.Device,
		EbsCardIndex: card,
	})
	if cloudprovider.KindOf(err) != nil {
		d.cards.release(instance, volume)
	}
	return err
}

// DetachDisk implements [cloudprovider.Disks].
func (d *disks) DetachDisk(ctx context.Context, req cloudprovider.DetachDiskRequest) error {
	volume, instance, err := d.ids(req.Disk, req.Instance)
	if err != nil {
		return err
	}
	d.cards.release(instance, volume)
	_, err = d.ec2.DetachVolume(ctx, &ec2.DetachVolumeInput{VolumeId: &volume, InstanceId: &instance})
	return err
}

// LookupDisks implements [cloudprovider.Disks]. Its callers batch, so it does
// not wait for others.
func (d *disks) LookupDisks(ctx context.Context, req cloudprovider.LookupDisksRequest) (cloudprovider.DiskReport, error) {
	volumes, err := d.lookupVolumes(ctx, req.Disks)
	if err != nil {
		return cloudprovider.DiskReport{}, err
	}
	instances := d.lookupInstances(ctx, req.Instances)
	if err := ctx.Err(); err != nil {
		return cloudprovider.DiskReport{}, err
	}
	return cloudprovider.DiskReport{Disks: volumes, Instances: instances}, nil
}

func (d *disks) lookupVolumes(ctx context.Context, asked []cloudprovider.DiskID) ([]cloudprovider.DiskStatus, error) {
	var ids []string
	statuses := mapSlice(asked, func(disk cloudprovider.DiskID) cloudprovider.DiskStatus {
		id, err := volumeID(disk)
		if err != nil {
			return cloudprovider.DiskStatus{ID: disk, Err: err}
		}
		ids = append(ids, id)
		return cloudprovider.DiskStatus{ID: cloudprovider.DiskID(id), NotFound: true}
	})
	found := map[cloudprovider.DiskID]types.Volume{}
	for chunk := range slices.Chunk(sortedSet(ids), maxFilterValues) {
		volumes, err := describeVolumes(ctx, d.ec2, chunk)
		if err != nil {
			return nil, err
		}
		for _, volume := range volumes {
			found[cloudprovider.DiskID(aws.ToString(volume.VolumeId))] = volume
		}
	}
	for i, status := range statuses {
		volume, ok := found[status.ID]
		if !ok || volume.State == types.VolumeStateDeleted {
			continue
		}
		statuses[i].NotFound, statuses[i].MultiAttach = false, aws.ToBool(volume.MultiAttachEnabled)
		for _, a := range volume.Attachments {
			// A service such as Fargate holds a volume with no instance.
			holder := cmp.Or(aws.ToString(a.InstanceId), aws.ToString(a.AssociatedResource))
			statuses[i].Attachments = appendAttachment(statuses[i].Attachments,
				string(status.ID), holder, aws.ToString(a.Device), string(a.State))
		}
	}
	return statuses, nil
}

// describeVolumes describes every volume if ids is empty.
func describeVolumes(ctx context.Context, client *ec2.Client, ids []string) ([]types.Volume, error) {
	in := &ec2.DescribeVolumesInput{
		Filters:                 filterBy("volume-id", ids...),
		MaxResults:              aws.Int32(500),
		IncludeManagedResources: aws.Bool(true),
	}
	return allPages(ctx, ec2.NewDescribeVolumesPaginator(client, in), func(page *ec2.DescribeVolumesOutput) []types.Volume {
		return page.Volumes
	})
}

func (d *disks) lookupInstances(ctx context.Context, asked []cloudprovider.InstanceID) []cloudprovider.InstanceDisks {
	found, keys := make([]located, len(asked)), make([]instanceKey, len(asked))
	for i, instance := range asked {
		keys[i], found[i].foreign = d.instances.keyOf(cloudprovider.RouteTarget{ProviderID: string(instance)})
	}
	withID := slices.DeleteFunc(slices.Clone(keys), func(key instanceKey) bool { return key.id == "" })
	answers := d.instances.describer.describe(ctx, withID)
	report := make([]cloudprovider.InstanceDisks, len(asked))
	for i, key := range keys {
		answer := answers[key]
		if found[i].err = answer.err; len(answer.instances) > 0 {
			found[i].instance = answer.instances[0]
		}
		report[i] = cloudprovider.InstanceDisks{
			ID:          cmp.Or(cloudprovider.InstanceID(key.id), asked[i]),
			Status:      found[i].status(),
			DeviceNames: deviceNames(),
		}
		if found[i].instance == nil || report[i].Status.State == cloudprovider.InstanceGone {
			continue
		}
		d.cards.note(found[i].instance)
		for _, mapping := range found[i].instance.BlockDeviceMappings {
			if ebs := mapping.Ebs; ebs != nil {
				report[i].Attachments = appendAttachment(report[i].Attachments,
					aws.ToString(ebs.VolumeId), key.id, aws.ToString(mapping.DeviceName), string(ebs.Status))
			}
		}
	}
	return report
}

// appendAttachment leaves out an attachment that has ended.
func appendAttachment(list []cloudprovider.Attachment, volume, instance, device, state string) []cloudprovider.Attachment {
	a := cloudprovider.Attachment{
		Disk:       cloudprovider.DiskID(volume),
		Instance:   cloudprovider.InstanceID(instance),
		Device:     device,
		DevicePath: device,
	}
	if match := deviceSyntax.FindStringSubmatch(device); match != nil {
		a.Device = "/dev/xvd" + match[1]
	}
	if device != "" && !strings.HasPrefix(device, "/") {
		a.DevicePath = "/dev/" + device
	}
	switch types.VolumeAttachmentState(state) {
	case types.VolumeAttachmentStateDetached:
		return list
	case types.VolumeAttachmentStateAttaching:
		a.State = cloudprovider.AttachmentAttaching
	case types.VolumeAttachmentStateAttached:
		a.State = cloudprovider.AttachmentAttached
	case types.VolumeAttachmentStateDetaching, types.VolumeAttachmentStateBusy:
		// Busy is a detach that waits for the instance to let go.
		a.State = cloudprovider.AttachmentDetaching
	}
	return append(list, a)
}
