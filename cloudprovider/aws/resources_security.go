package aws

import (
	"context"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/ec2"
	"github.com/aws/aws-sdk-go-v2/service/ec2/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func (c *clients) describeSecurityGroups(ctx context.Context, ids []string) ([]types.SecurityGroup, error) {
	in := &ec2.DescribeSecurityGroupsInput{Filters: filterBy("group-id", ids...), MaxResults: aws.Int32(maxPage)}
	return allPages(ctx, ec2.NewDescribeSecurityGroupsPaginator(c.ec2, in),
		func(page *ec2.DescribeSecurityGroupsOutput) []types.SecurityGroup { return page.SecurityGroups })
}

// listSecurityGroups also returns, as "GROUP:NAMED", the rules by which each
// group names another.
func (c *clients) listSecurityGroups(ctx context.Context, ids []string) ([]*item, error) {
	groups, err := c.describeSecurityGroups(ctx, ids)
	var items []*item
	for _, group := range groups {
		it := newItem(typeSecurityGroup, group.GroupId, group.VpcId, ec2Tags(group.Tags))
		if it.Name = aws.ToString(group.GroupName); it.Name == "default" {
			it.holder, it.goesWithHolder = refTo(typeVPC, group.VpcId), true
		}
		items = append(items, it.blocks(typeVPC, it.vpcID))
		var named []string
		for _, permission := range slices.Concat(group.IpPermissions, group.IpPermissionsEgress) {
			for _, pair := range permission.UserIdGroupPairs {
				named = append(named, aws.ToString(pair.GroupId))
			}
		}
		for _, other := range sortedSet(named) {
			if other != it.ID {
				rule := newItem(typeRule, aws.String(it.ID+":"+other), nil, nil)
				rule.Name, rule.holder = "rules of "+it.Name+" that name "+other, it.ResourceRef
				items = append(items, rule.blocks(typeSecurityGroup, other))
			}
		}
	}
	return items, err
}

func (c *clients) deleteSecurityGroup(ctx context.Context, r cloudprovider.Resource) error {
	_, err := c.ec2.DeleteSecurityGroup(ctx, &ec2.DeleteSecurityGroupInput{GroupId: &r.ID})
	return err
}

// revokeRules reads the rules afresh, since one that differs fails the call.
func (c *clients) revokeRules(ctx context.Context, r cloudprovider.Resource) error {
	id, named, _ := strings.Cut(r.ID, ":")
	groups, err := c.describeSecurityGroups(ctx, []string{id})
	if err != nil {
		return err
	}
	var ingress, egress []types.IpPermission
	for _, group := range groups {
		ingress, egress = naming(group.IpPermissions, named), naming(group.IpPermissionsEgress, named)
	}
	if len(ingress)+len(egress) == 0 {
		return errorOfKind(cloudprovider.ErrNotFound, "no rule of %s names %s", id, named)
	}
	if len(ingress) > 0 {
		_, err = c.ec2.RevokeSecurityGroupIngress(ctx, &ec2.RevokeSecurityGroupIngressInput{GroupId: &id, IpPermissions: ingress})
	}
	if len(egress) > 0 && err == nil {
		_, err = c.ec2.RevokeSecurityGroupEgress(ctx, &ec2.RevokeSecurityGroupEgressInput{GroupId: &id, IpPermissions: egress})
	}
	if _, changed := refusedWith(err, "InvalidPermission.NotFound"); changed {
		// That one rule is gone says nothing of the others.
		return errorOfKind(cloudprovider.ErrConflict, "the rules of %s changed while they were being revoked", id)
	}
	return err
}

// naming returns the parts of the permissions that name a group, and no others.
func naming(permissions []types.IpPermission, groupID string) []types.IpPermission {
	var found []types.IpPermission
	for _, p := range permissions {
		for _, pair := range p.UserIdGroupPairs {
			if aws.ToString(pair.GroupId) == groupID {
				found = append(found, types.IpPermission{
					IpProtocol: p.IpProtocol, FromPort: p.FromPort, ToPort: p.ToPort,
					UserIdGroupPairs: []types.UserIdGroupPair{
						{GroupId: pair.GroupId, UserId: pair.UserId, Description: pair.Description},
					},
				})
			}
		}
	}
	return found
}
