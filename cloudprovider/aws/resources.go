package aws

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// The names of the types appear in plans that scripts read, and never change.
const (
	typeGroup          cloudprovider.ResourceType = "auto-scaling-group"
	typeLaunchTemplate cloudprovider.ResourceType = "launch-template"
	typeInstance       cloudprovider.ResourceType = "instance"
	typeVolume         cloudprovider.ResourceType = "volume"
	typeClassicLB      cloudprovider.ResourceType = "classic-load-balancer"
	typeLB             cloudprovider.ResourceType = "load-balancer"
	typeTargetGroup    cloudprovider.ResourceType = "target-group"
	typeInterface      cloudprovider.ResourceType = "network-interface"
	typeSecurityGroup  cloudprovider.ResourceType = "security-group"
	typeRule           cloudprovider.ResourceType = "security-group-rule"
	typeNAT            cloudprovider.ResourceType = "nat-gateway"
	typeAddress        cloudprovider.ResourceType = "elastic-ip"
	typeGateway        cloudprovider.ResourceType = "internet-gateway"
	typeRouteTable     cloudprovider.ResourceType = "route-table"
	typeRoute          cloudprovider.ResourceType = "route"
	typeSubnet         cloudprovider.ResourceType = "subnet"
	typeVPC            cloudprovider.ResourceType = "vpc"
	typeDHCPOptions    cloudprovider.ResourceType = "dhcp-options"
)

// resourceType is how to list and delete one type.
type resourceType struct {
	name cloudprovider.ResourceType
	// list returns the whole region's if ids is empty, and else at least those
	// of the ids that exist, perhaps without their tags.
	list func(c *clients, ctx context.Context, ids []string) ([]*item, error)
	// remove is nil for instances, which go in batches.
	remove func(c *clients, ctx context.Context, r cloudprovider.Resource) error
	// within marks a type that comes with another's listing. Its IDs are the
	// other's, a colon and more.
	within bool
}

// resourceTypes lists what creates before what is created, so that nothing new
// slips between two listings.
var resourceTypes = []resourceType{
	{name: typeGroup, list: (*clients).listGroups, remove: (*clients).deleteGroup},
	{name: typeLaunchTemplate, list: (*clients).listLaunchTemplates, remove: (*clients).deleteLaunchTemplate},
	{name: typeInstance, list: (*clients).listInstances},
	{name: typeVolume, list: (*clients).listVolumes, remove: (*clients).deleteVolume},
	{name: typeClassicLB, list: (*clients).listClassicLBs, remove: (*clients).deleteClassicLB},
	{name: typeLB, list: (*clients).listLBs, remove: (*clients).deleteLB},
	{name: typeTargetGroup, list: (*clients).listTargetGroups, remove: (*clients).deleteTargetGroup},
	{name: typeNAT, list: (*clients).listNATs, remove: (*clients).deleteNAT},
	{name: typeInterface, list: (*clients).listInterfaces, remove: (*clients).deleteInterface},
	{name: typeAddress, list: (*clients).listAddresses, remove: (*clients).releaseAddress},
	{name: typeSecurityGroup, list: (*clients).listSecurityGroups, remove: (*clients).deleteSecurityGroup},
	{name: typeRule, list: (*clients).listSecurityGroups, remove: (*clients).revokeRules, within: true},
	{name: typeGateway, list: (*clients).listGateways, remove: (*clients).deleteGateway},
	{name: typeRouteTable, list: (*clients).listRouteTables, remove: (*clients).deleteRouteTable},
	{name: typeRoute, list: (*clients).listRouteTables, remove: (*clients).deletePodRoute, within: true},
	{name: typeSubnet, list: (*clients).listSubnets, remove: (*clients).deleteSubnet},
	{name: typeVPC, list: (*clients).listVPCs, remove: (*clients).deleteVPC},
	{name: typeDHCPOptions, list: (*clients).listDHCPOptions, remove: (*clients).deleteDHCPOptions},
}

func typeOf(r cloudprovider.Resource) (resourceType, error) {
	i := slices.IndexFunc(resourceTypes, func(t resourceType) bool { return t.name == r.Type })
	if i < 0 || r.ID == "" {
		return resourceType{}, errorOfKind(cloudprovider.ErrInvalid, "%q is not a resource that the AWS provider lists", r.ResourceRef)
	}
	return resourceTypes[i], nil
}

type resources struct {
	api *clients
	// routeTableIDs are the configured tables of the cluster with clusterID.
	clusterID     string
	routeTableIDs []string
}

// ListResources implements [cloudprovider.Resources]. Only the request names the
// cluster: no config file or instance tag decides what is deleted. It reads the
// whole region, because what blocks a deletion carries no tag.
func (s *resources) ListResources(ctx context.Context, req cloudprovider.ListResourcesRequest) (cloudprovider.Inventory, error) {
	switch {
	case strings.TrimSpace(req.ClusterName) == "" || strings.ContainsAny(req.ClusterName, `*?\`):
		return cloudprovider.Inventory{}, errorOfKind(cloudprovider.ErrInvalid, "the cluster name is %q; give the exact NAME of the tag %sNAME", req.ClusterName, clusterTagPrefix)
	case len(req.Claimed) > 0:
		return cloudprovider.Inventory{}, errorOfKind(cloudprovider.ErrInvalid, "%q cannot be claimed, since everything on AWS can carry a tag; tag it %s%s=%s", req.Claimed[0], clusterTagPrefix, req.ClusterName, ownedValue)
	}
	caller, err := s.api.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return cloudprovider.Inventory{}, fmt.Errorf("find the account: %w", err)
	}
	g := &graph{cluster: req.ClusterName, cidrs: req.ClusterCIDRs, byRef: map[cloudprovider.ResourceRef]*item{}}
	if s.clusterID == "" || s.clusterID == req.ClusterName {
		g.configuredTables = s.routeTableIDs
	}
	api := s.api.patient()
	for _, t := range resourceTypes {
		if t.within {
			continue
		}
		items, err := t.list(api, ctx, nil)
		if err != nil {
			return cloudprovider.Inventory{}, fmt.Errorf("list every %s: %w", t.name, err)
		}
		g.add(items)
	}
	return cloudprovider.Inventory{Account: aws.ToString(caller.Account), Region: s.api.region, Resources: g.resolve()}, nil
}

// DeleteResources implements [cloudprovider.Resources].
func (s *resources) DeleteResources(ctx context.Context, req cloudprovider.DeleteResourcesRequest) ([]cloudprovider.DeleteResult, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	results := make([]cloudprovider.DeleteResult, len(req.Resources))
	var instances []termination
	for i, r := range req.Resources {
		t, err := typeOf(r)
		switch {
		case err != nil:
			results[i].Err = err
		case r.Type != typeRoute && len(r.BlockedBy) > 0:
			// See protect.
			results[i].Err = errorOfKind(cloudprovider.ErrInUse, "AWS would delete %s with it, which must stay; detach that, or tag it as owned by the cluster alone", r.BlockedBy[0])
		case r.Type == typeInstance:
			instances = append(instances, termination{r, &results[i]})
		default:
			results[i].Err = t.remove(s.api, ctx, r)
		}
	}
	s.api.terminate(ctx, instances)
	return results, nil
}

// LookupResources implements [cloudprovider.Resources].
func (s *resources) LookupResources(ctx context.Context, req cloudprovider.LookupResourcesRequest) ([]cloudprovider.ResourceStatus, error) {
	idsByType := map[cloudprovider.ResourceType][]string{}
	for _, r := range req.Resources {
		t, err := typeOf(r)
		if err != nil {
			return nil, err
		}
		id := r.ID
		if t.within {
			id, _, _ = strings.Cut(id, ":")
		}
		idsByType[r.Type] = append(idsByType[r.Type], id)
	}
	shown := map[cloudprovider.ResourceRef]bool{}
	for _, t := range resourceTypes {
		for ids := range slices.Chunk(sortedSet(idsByType[t.name]), maxFilterValues) {
			items, err := t.list(s.api, ctx, ids)
			if err != nil {
				return nil, fmt.Errorf("look for each %s: %w", t.name, err)
			}
			for _, it := range items {
				shown[it.ResourceRef] = !it.Done
			}
		}
	}
	return mapSlice(req.Resources, func(r cloudprovider.Resource) cloudprovider.ResourceStatus {
		return cloudprovider.ResourceStatus{Gone: !shown[r.ResourceRef]}
	}), nil
}
