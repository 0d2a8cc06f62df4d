package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func (c *clients) listVolumes(ctx context.Context, ids []string) ([]*item, error) {
	volumes, err := describeVolumes(ctx, c.ec2, ids)
	return mapSlice(volumes, func(volume types.Volume) *item {
		it := newItem(typeVolume, volume.VolumeId, nil, ec2Tags(volume.Tags))
		it.Done = volume.State == types.VolumeStateDeleted
		it.HoldsData = !it.Done && volume.State != types.VolumeStateDeleting
		for _, a := range volume.Attachments {
			it.after = append(it.after, refTo(typeInstance, a.InstanceId))
			if aws.ToBool(a.DeleteOnTermination) {
				it.holder, it.goesWithHolder = refTo(typeInstance, a.InstanceId), true
			}
		}
		it.persistent = len(volume.Attachments) > 1 ||
			it.tags["kubernetes.io/created-for/pv/name"] != "" || it.tags["CSIVolumeName"] != ""
		return it
	}), err
}

func (c *clients) deleteVolume(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteVolume(ctx, &ec2.DeleteVolumeInput{VolumeId: &r.ID})
	return err
}

// doomedVolumes returns the mappings that have DeleteOnTermination.
func doomedVolumes(instance *types.Instance) []types.InstanceBlockDeviceMapping {
	return slices.DeleteFunc(slices.Clone(instance.BlockDeviceMappings), func(m types.InstanceBlockDeviceMapping) bool {
		return m.Ebs == nil || !aws.ToBool(m.Ebs.DeleteOnTermination)
	})
}

// keepVolumes turns DeleteOnTermination off for the volumes that an instance or a
// group blocks. Those have a fate of their own, and must not go with it.
func (c *clients) keepVolumes(ctx context.Context, r cloudprovider.Resource) error {
	idsOf := map[cloudprovider.ResourceType][]string{r.Type: {r.ID}}
	for _, blocked := range r.Blocks {
		idsOf[blocked.Type] = append(idsOf[blocked.Type], blocked.ID)
	}
	if len(idsOf[typeVolume]) == 0 {
		return nil
	}
	for ids := range slices.Chunk(idsOf[typeInstance], maxFilterValues) {
		in := &ec2.DescribeInstancesInput{Filters: filterBy("instance-id", ids...), MaxResults: aws.Int32(maxPage)}
		instances, err := describeInstances(ctx, c.ec2, in, func(i *types.Instance) *types.Instance { return i })
		if err != nil {
			return err
		}
		for _, instance := range instances {
			if err := c.keepVolumesOf(ctx, instance, idsOf[typeVolume]); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *clients) keepVolumesOf(ctx context.Context, instance *types.Instance, ids []string) error {
	for _, mapping := range doomedVolumes(instance) {
		id := aws.ToString(mapping.Ebs.VolumeId)
		if !slices.Contains(ids, id) {
			continue
		}
		err := c.passOwnerOn(ctx, instance, id)
		if err == nil {
			_, err = c.ec2.ModifyInstanceAttribute(ctx, &ec2.ModifyInstanceAttributeInput{
				InstanceId: instance.InstanceId,
				BlockDeviceMappings: []types.InstanceBlockDeviceMappingSpecification{{
					DeviceName: mapping.DeviceName,
					Ebs: &types.EbsInstanceBlockDeviceSpecification{
						VolumeId: &id, DeleteOnTermination: aws.Bool(false),
					},
				}},
			})
		}
		if errors.Is(err, cloudprovider.ErrNotFound) {
			// That kind would say that the instance or group is gone.
			return errorOfKind(cloudprovider.ErrConflict, "%s changed while %s was being saved",
				aws.ToString(instance.InstanceId), id)
		}
		if err != nil {
			return fmt.Errorf("keep %s from being deleted with %s: %w", id, aws.ToString(instance.InstanceId), err)
		}
	}
	return nil
}

// passOwnerOn tags a volume that is the cluster's only through DeleteOnTermination.
// Once that is off, nothing else would tell a later listing whose it is.
func (c *clients) passOwnerOn(ctx context.Context, instance *types.Instance, volumeID string) error {
	volumes, err := c.listVolumes(ctx, []string{volumeID})
	owners := ec2Tags(instance.Tags).owners()
	if err != nil || len(owners) != 1 || !slices.ContainsFunc(volumes, (*item).mayInherit) {
		return err
	}
	_, err = c.ec2.CreateTags(ctx, &ec2.CreateTagsInput{
		Resources: []string{volumeID},
		Tags:      []types.Tag{{Key: aws.String(clusterTagPrefix + owners[0]), Value: aws.String(ownedValue)}},
	})
	return err
}
