package aws

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/autoscaling"
	astypes "github.com/aws/aws-sdk-go-v2/service/autoscaling/types"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// groupTag is put on its instances by a group. Users cannot set tags in aws:.
const groupTag = "aws:autoscaling:groupName"

func (c *clients) listGroups(ctx context.Context, _ []string) ([]*item, error) {
	in := &autoscaling.DescribeAutoScalingGroupsInput{MaxRecords: aws.Int32(100)}
	return allPages(ctx, autoscaling.NewDescribeAutoScalingGroupsPaginator(c.autoscaling, in),
		func(page *autoscaling.DescribeAutoScalingGroupsOutput) []*item {
			return mapSlice(page.AutoScalingGroups, groupItem)
		})
}

func groupItem(group astypes.AutoScalingGroup) *item {
	groupTags := tagsOf(group.Tags, func(t astypes.TagDescription) (*string, *string) { return t.Key, t.Value })
	it := newItem(typeGroup, group.AutoScalingGroupName, nil, groupTags)
	it.RunsCode = true
	if protection := group.DeletionProtection; protection != "" && protection != astypes.DeletionProtectionNone {
		it.Protection = "its DeletionProtection is " + string(protection) + "; set that to none"
	}
	templates := []*astypes.LaunchTemplateSpecification{group.LaunchTemplate}
	if mixed := group.MixedInstancesPolicy; mixed != nil && mixed.LaunchTemplate != nil {
		templates = append(templates, mixed.LaunchTemplate.LaunchTemplateSpecification)
		for _, override := range mixed.LaunchTemplate.Overrides {
			templates = append(templates, override.LaunchTemplateSpecification)
		}
	}
	for _, template := range templates {
		if template != nil {
			it.blocks(typeLaunchTemplate, aws.ToString(template.LaunchTemplateId))
		}
	}
	for subnet := range strings.SplitSeq(aws.ToString(group.VPCZoneIdentifier), ",") {
		it.runsIn(strings.TrimSpace(subnet))
	}
	return it.blocks(typeTargetGroup, group.TargetGroupARNs...).needs(typeClassicLB, group.LoadBalancerNames...)
}

// deleteGroup also terminates the group's instances.
func (c *clients) deleteGroup(ctx context.Context, r cloudprovider.Resource) error {
	if err := c.keepVolumes(ctx, r); err != nil {
		return err
	}
	_, err := c.autoscaling.DeleteAutoScalingGroup(ctx, &autoscaling.DeleteAutoScalingGroupInput{
		AutoScalingGroupName: &r.ID,
		ForceDelete:          aws.Bool(true),
	})
	return err
}

func (c *clients) listLaunchTemplates(ctx context.Context, _ []string) ([]*item, error) {
	in := &ec2.DescribeLaunchTemplatesInput{MaxResults: aws.Int32(200)}
	return allPages(ctx, ec2.NewDescribeLaunchTemplatesPaginator(c.ec2, in),
		func(page *ec2.DescribeLaunchTemplatesOutput) []*item {
			return mapSlice(page.LaunchTemplates, func(template types.LaunchTemplate) *item {
				it := newItem(typeLaunchTemplate, template.LaunchTemplateId, nil, ec2Tags(template.Tags))
				it.Name = aws.ToString(template.LaunchTemplateName)
				return it
			})
		})
}

// readTemplates notes what the launch templates name, which EC2 would delete all the
// same. One listing covers them all, but only their latest and default versions.
func (c *clients) readTemplates(ctx context.Context, g *graph) error {
	if !slices.ContainsFunc(g.items, func(it *item) bool { return it.Type == typeLaunchTemplate }) {
		return nil
	}
	defer call.Progress(ctx)
	in := &ec2.DescribeLaunchTemplateVersionsInput{Versions: []string{"$Latest", "$Default"}, MaxResults: aws.Int32(200)}
	versions, err := allPages(ctx, ec2.NewDescribeLaunchTemplateVersionsPaginator(c.ec2, in),
		func(page *ec2.DescribeLaunchTemplateVersionsOutput) []types.LaunchTemplateVersion {
			return page.LaunchTemplateVersions
		})
	for _, version := range versions {
		template, data := g.byRef[refTo(typeLaunchTemplate, version.LaunchTemplateId)], version.LaunchTemplateData
		if template == nil || data == nil {
			continue
		}
		template.needs(typeSecurityGroup, data.SecurityGroupIds...)
		for _, eni := range data.NetworkInterfaces {
			template.needs(typeSecurityGroup, eni.Groups...).needs(typeSubnet, aws.ToString(eni.SubnetId))
		}
	}
	return err
}

func (c *clients) deleteLaunchTemplate(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteLaunchTemplate(ctx, &ec2.DeleteLaunchTemplateInput{LaunchTemplateId: &r.ID})
	return err
}

func (c *clients) listInstances(ctx context.Context, ids []string) ([]*item, error) {
	in := &ec2.DescribeInstancesInput{Filters: filterBy("instance-id", ids...), MaxResults: aws.Int32(maxPage)}
	return describeInstances(ctx, c.ec2, in, func(instance *types.Instance) *item {
		it := newItem(typeInstance, instance.InstanceId, instance.VpcId, ec2Tags(instance.Tags))
		it.RunsCode, it.Group, it.Done = true, string(typeInstance), stateOf(instance) == types.InstanceStateNameTerminated
		it.holder = ref{Type: typeGroup, ID: it.tags[groupTag]}
		it.public, it.imageID = aws.ToString(instance.PublicIpAddress) != "", aws.ToString(instance.ImageId)
		for _, group := range instance.SecurityGroups {
			it.blocks(typeSecurityGroup, aws.ToString(group.GroupId))
		}
		for _, mapping := range doomedVolumes(instance) {
			volume := refTo(typeVolume, mapping.Ebs.VolumeId)
			switch it.parts = append(it.parts, volume); aws.ToString(mapping.DeviceName) {
			case aws.ToString(instance.RootDeviceName):
				it.system = append(it.system, volume)
			case bottlerocketDevice:
				it.second = volume
			}
		}
		return it.runsIn(aws.ToString(instance.SubnetId)).needs(typeGroup, it.holder.ID)
	})
}

// termination is one instance of a DeleteResources call.
type termination struct {
	instance cloudprovider.Resource
	result   *cloudprovider.DeleteResult
}

func (c *clients) terminate(ctx context.Context, all []termination) {
	ready := slices.DeleteFunc(all, func(t termination) bool {
		t.result.Err = c.keepVolumes(ctx, t.instance)
		return t.result.Err != nil
	})
	for batch := range slices.Chunk(ready, maxInstanceIDs) {
		c.terminateBatch(ctx, batch)
	}
}

// terminateBatch halves a batch that EC2 refuses for the sake of some instances,
// until those fail alone. Terminating twice is harmless.
func (c *clients) terminateBatch(ctx context.Context, batch []termination) {
	_, err := c.ec2.TerminateInstances(ctx, &ec2.TerminateInstancesInput{
		InstanceIds: mapSlice(batch, func(t termination) string { return t.instance.ID }),
	})
	message, refused := refusedWith(err,
		"InvalidInstanceID.NotFound", "InvalidInstanceID.Malformed", "OperationNotPermitted", "UnauthorizedOperation")
	ofSome := instanceIDInText.MatchString(message) || errors.Is(err, cloudprovider.ErrNotFound)
	if refused && ofSome && len(batch) > 1 {
		c.terminateBatch(ctx, batch[:len(batch)/2])
		c.terminateBatch(ctx, batch[len(batch)/2:])
		return
	}
	for _, t := range batch {
		t.result.Err = err
	}
}
