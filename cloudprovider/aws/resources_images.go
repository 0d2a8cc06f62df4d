package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// bottlerocketDevice is where Bottlerocket keeps what other systems keep on their
// root volume, such as container images.
const bottlerocketDevice = "/dev/xvdb"

func (c *clients) listSnapshots(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeSnapshotsInput{
		OwnerIds:   []string{"self"},
		Filters:    filterBy("snapshot-id", ids...),
		MaxResults: aws.Int32(maxPage),
	}
	return allPages(ctx, ec2.NewDescribeSnapshotsPaginator(c.ec2, in), func(page *ec2.DescribeSnapshotsOutput) []*item {
		return mapSlice(page.Snapshots, func(snapshot types.Snapshot) *item {
			it := newItem(typeSnapshot, snapshot.SnapshotId, nil, ec2Tags(snapshot.Tags))
			it.HoldsData, it.source = true, refTo(typeVolume, snapshot.VolumeId)
			return it
		})
	})
}

func (c *clients) deleteSnapshot(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteSnapshot(ctx, &ec2.DeleteSnapshotInput{SnapshotId: &r.ID})
	return err
}

func (c *clients) describeImages(ctx context.Context, owners, ids []string) ([]types.Image, error) {
	in := &ec2.DescribeImagesInput{
		Owners:            owners,
		Filters:           filterBy("image-id", ids...),
		IncludeDeprecated: aws.Bool(true),
		MaxResults:        aws.Int32(maxPage),
	}
	return allPages(ctx, ec2.NewDescribeImagesPaginator(c.ec2, in), func(page *ec2.DescribeImagesOutput) []types.Image {
		return page.Images
	})
}

// listImages returns the account's own images, which keep their snapshots.
func (c *clients) listImages(ctx context.Context, ids []string) ([]*item, error) {
	images, err := c.describeImages(ctx, []string{"self"}, ids)
	return mapSlice(images, func(image types.Image) *item {
		it := newItem(typeImage, image.ImageId, nil, ec2Tags(image.Tags))
		it.Name, it.undeletable = aws.ToString(image.Name), true
		for _, mapping := range image.BlockDeviceMappings {
			if mapping.Ebs != nil {
				it.needs(typeSnapshot, aws.ToString(mapping.Ebs.SnapshotId))
			}
		}
		return it
	}), err
}

// findScratchVolumes counts the second volume of a Bottlerocket instance as part of
// its system. If the image cannot be seen, the volume stays data.
func (c *clients) findScratchVolumes(ctx context.Context, g *graph) error {
	byImage := map[string][]*item{}
	var ids []string
	for _, it := range g.items {
		if it.second.ID != "" && it.imageID != "" && it.tags.hasOwner(g.cluster) {
			byImage[it.imageID], ids = append(byImage[it.imageID], it), append(ids, it.imageID)
		}
	}
	for batch := range slices.Chunk(sortedSet(ids), maxFilterValues) {
		images, err := c.describeImages(ctx, nil, batch)
		if errors.Is(err, cloudprovider.ErrDenied) || isUnsupported(err) {
			return nil // The listing of images has reported that.
		}
		if err != nil {
			return fmt.Errorf("look for each %s: %w", typeImage, err)
		}
		for _, image := range images {
			// A copy of an image has its original's name in its description.
			if strings.Contains(strings.ToLower(aws.ToString(image.Name)+" "+aws.ToString(image.Description)), "bottlerocket") {
				for _, instance := range byImage[aws.ToString(image.ImageId)] {
					instance.system = append(instance.system, instance.second)
				}
			}
		}
	}
	return nil
}
