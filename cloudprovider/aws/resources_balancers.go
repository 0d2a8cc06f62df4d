package aws

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/aws/aws-sdk-go-v2/aws"
	elb "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing"
	elbtypes "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancing/types"
	elbv2 "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2"
	v2types "github.com/aws/aws-sdk-go-v2/service/elasticloadbalancingv2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// maxTagged is how many resources one DescribeTags may name.
const maxTagged = 20

func (c *clients) listClassicLBs(ctx context.Context, ids []string) ([]*item, error) {
	pages := elb.NewDescribeLoadBalancersPaginator(c.elb, &elb.DescribeLoadBalancersInput{})
	items, err := allPages(ctx, pages, func(page *elb.DescribeLoadBalancersOutput) []*item {
		return mapSlice(page.LoadBalancerDescriptions, func(lb elbtypes.LoadBalancerDescription) *item {
			it := newItem(typeClassicLB, lb.LoadBalancerName, lb.VPCId, nil)
			it.public = aws.ToString(lb.Scheme) == "internet-facing"
			return it.runsIn(lb.Subnets...).blocks(typeSecurityGroup, lb.SecurityGroups...)
		})
	})
	if err != nil || len(ids) > 0 {
		return items, err
	}
	return withTags(ctx, items, c.classicTags)
}

func (c *clients) classicTags(ctx context.Context, names []string) (map[string]tags, error) {
	out, err := c.elb.DescribeTags(ctx, &elb.DescribeTagsInput{LoadBalancerNames: names})
	if err != nil {
		return nil, err
	}
	found := map[string]tags{}
	for _, d := range out.TagDescriptions {
		found[aws.ToString(d.LoadBalancerName)] = tagsOf(d.Tags, func(t elbtypes.Tag) (*string, *string) {
			return t.Key, t.Value
		})
	}
	return found, nil
}

func (c *clients) deleteClassicLB(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.elb.DeleteLoadBalancer(ctx, &elb.DeleteLoadBalancerInput{LoadBalancerName: &r.ID})
	return err
}

func (c *clients) listLBs(ctx context.Context, ids []string) ([]*item, error) {
	pages := elbv2.NewDescribeLoadBalancersPaginator(c.elbv2, &elbv2.DescribeLoadBalancersInput{})
	items, err := allPages(ctx, pages, func(page *elbv2.DescribeLoadBalancersOutput) []*item {
		return mapSlice(page.LoadBalancers, func(lb v2types.LoadBalancer) *item {
			it := newItem(typeLB, lb.LoadBalancerArn, lb.VpcId, nil)
			it.Name, it.public = aws.ToString(lb.LoadBalancerName), lb.Scheme == v2types.LoadBalancerSchemeEnumInternetFacing
			for _, zone := range lb.AvailabilityZones {
				it.runsIn(aws.ToString(zone.SubnetId))
				for _, address := range zone.LoadBalancerAddresses {
					it.blocks(typeAddress, aws.ToString(address.AllocationId))
				}
			}
			return it.blocks(typeSecurityGroup, lb.SecurityGroups...)
		})
	})
	if err != nil || len(ids) > 0 {
		return items, err
	}
	return withTags(ctx, items, c.v2Tags)
}

func (c *clients) v2Tags(ctx context.Context, arns []string) (map[string]tags, error) {
	out, err := c.elbv2.DescribeTags(ctx, &elbv2.DescribeTagsInput{ResourceArns: arns})
	if err != nil {
		return nil, err
	}
	found := map[string]tags{}
	for _, d := range out.TagDescriptions {
		found[aws.ToString(d.ResourceArn)] = tagsOf(d.Tags, func(t v2types.Tag) (*string, *string) { return t.Key, t.Value })
	}
	return found, nil
}

func (c *clients) deleteLB(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.elbv2.DeleteLoadBalancer(ctx, &elbv2.DeleteLoadBalancerInput{LoadBalancerArn: &r.ID})
	return err
}

func (c *clients) listTargetGroups(ctx context.Context, ids []string) ([]*item, error) {
	pages := elbv2.NewDescribeTargetGroupsPaginator(c.elbv2, &elbv2.DescribeTargetGroupsInput{})
	items, err := allPages(ctx, pages, func(page *elbv2.DescribeTargetGroupsOutput) []*item {
		return mapSlice(page.TargetGroups, func(group v2types.TargetGroup) *item {
			it := newItem(typeTargetGroup, group.TargetGroupArn, group.VpcId, nil)
			it.Name = aws.ToString(group.TargetGroupName)
			it.after = mapSlice(group.LoadBalancerArns, func(arn string) ref { return ref{Type: typeLB, ID: arn} })
			return it
		})
	})
	if err != nil || len(ids) > 0 {
		return items, err
	}
	return withTags(ctx, items, c.v2Tags)
}

func (c *clients) deleteTargetGroup(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.elbv2.DeleteTargetGroup(ctx, &elbv2.DeleteTargetGroupInput{TargetGroupArn: &r.ID})
	return err
}

type tagReader func(ctx context.Context, ids []string) (map[string]tags, error)

// withTags fills in the tags, and drops what was deleted since it was listed.
func withTags(ctx context.Context, items []*item, read tagReader) ([]*item, error) {
	var tagged []*item
	for batch := range slices.Chunk(items, maxTagged) {
		found, err := read(ctx, mapSlice(batch, func(it *item) string { return it.ID }))
		if errors.Is(err, cloudprovider.ErrNotFound) {
			batch, err = withTagsSingly(ctx, batch, read)
		} else if err == nil {
			err = setTags(batch, found)
		}
		if err != nil {
			return nil, err
		}
		tagged = append(tagged, batch...)
	}
	return tagged, nil
}

func withTagsSingly(ctx context.Context, batch []*item, read tagReader) ([]*item, error) {
	if len(batch) == 1 {
		return nil, nil
	}
	var tagged []*item
	for one := range slices.Chunk(batch, 1) {
		found, err := withTags(ctx, one, read)
		if err != nil {
			return nil, err
		}
		tagged = append(tagged, found...)
	}
	return tagged, nil
}

func setTags(batch []*item, found map[string]tags) error {
	for _, it := range batch {
		var ok bool
		if it.tags, ok = found[it.ID]; !ok {
			// With no tags it would pass for a leftover.
			return fmt.Errorf("DescribeTags gave no answer for %s", it.ID)
		}
	}
	return nil
}

// needBalancers notes the balancers that bring traffic to a group, or to another
// cluster's target group. AWS would delete them all the same.
func (g *graph) needBalancers(it *item) {
	switch {
	case it.Type == typeTargetGroup && it.marked() && !it.tags.hasOwner(g.cluster):
		it.Needs = append(it.Needs, it.after...)
	case it.Type == typeGroup:
		for _, blocked := range it.Blocks {
			if targets := g.byRef[blocked]; targets != nil && targets.Type == typeTargetGroup {
				it.Needs = append(it.Needs, targets.after...)
			}
		}
	}
}
