package aws

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/sts"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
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
	typeSnapshot       cloudprovider.ResourceType = "snapshot"
	typeImage          cloudprovider.ResourceType = "image"
	typeEndpoint       cloudprovider.ResourceType = "vpc-endpoint"
	typeEgressGateway  cloudprovider.ResourceType = "egress-only-gateway"
	typeACL            cloudprovider.ResourceType = "network-acl"
	typePeering        cloudprovider.ResourceType = "vpc-peering"
)

// resourceType is how to list and delete one type.
type resourceType struct {
	name cloudprovider.ResourceType
	// inARN is the type's name in the results of a tag search.
	inARN string
	// list returns the whole region's if ids is empty, and else at least those
	// of the ids that exist, perhaps without their tags.
	list func(c *clients, ctx context.Context, ids []string) ([]*item, error)
	// remove is nil for instances, which go in batches, and for images, which stay.
	remove func(c *clients, ctx context.Context, r cloudprovider.Resource) error
	// within marks a type that comes with another's listing. Its IDs are the
	// other's, a colon and more.
	within bool
	// optional marks a type without which the others can still be deleted safely.
	optional bool
}

// resourceTypes lists what creates before what is created, so that nothing new
// slips between two listings.
var resourceTypes = []resourceType{
	{name: typeGroup, inARN: "autoscaling:autoScalingGroup",
		list: (*clients).listGroups, remove: (*clients).deleteGroup},
	{name: typeLaunchTemplate, inARN: "ec2:launch-template",
		list: (*clients).listLaunchTemplates, remove: (*clients).deleteLaunchTemplate},
	{name: typeInstance, inARN: "ec2:instance", list: (*clients).listInstances},
	{name: typeVolume, inARN: "ec2:volume", list: (*clients).listVolumes, remove: (*clients).deleteVolume},
	{name: typeSnapshot, inARN: "ec2:snapshot",
		list: (*clients).listSnapshots, remove: (*clients).deleteSnapshot, optional: true},
	{name: typeImage, inARN: "ec2:image", list: (*clients).listImages, optional: true},
	{name: typeClassicLB, list: (*clients).listClassicLBs, remove: (*clients).deleteClassicLB},
	{name: typeLB, inARN: "elasticloadbalancing:loadbalancer", list: (*clients).listLBs, remove: (*clients).deleteLB},
	{name: typeTargetGroup, inARN: "elasticloadbalancing:targetgroup",
		list: (*clients).listTargetGroups, remove: (*clients).deleteTargetGroup},
	{name: typeNAT, inARN: "ec2:natgateway", list: (*clients).listNATs, remove: (*clients).deleteNAT},
	{name: typeEndpoint, inARN: "ec2:vpc-endpoint",
		list: (*clients).listEndpoints, remove: (*clients).deleteEndpoint, optional: true},
	{name: typeInterface, inARN: "ec2:network-interface",
		list: (*clients).listInterfaces, remove: (*clients).deleteInterface},
	{name: typeAddress, inARN: "ec2:elastic-ip", list: (*clients).listAddresses, remove: (*clients).releaseAddress},
	{name: typeSecurityGroup, inARN: "ec2:security-group",
		list: (*clients).listSecurityGroups, remove: (*clients).deleteSecurityGroup},
	{name: typeRule, list: (*clients).listSecurityGroups, remove: (*clients).revokeRules, within: true},
	{name: typeGateway, inARN: "ec2:internet-gateway", list: (*clients).listGateways, remove: (*clients).deleteGateway},
	{name: typeEgressGateway, inARN: "ec2:egress-only-internet-gateway",
		list: (*clients).listEgressGateways, remove: (*clients).deleteEgressGateway, optional: true},
	{name: typePeering, inARN: "ec2:vpc-peering-connection",
		list: (*clients).listPeerings, remove: (*clients).deletePeering, optional: true},
	{name: typeACL, inARN: "ec2:network-acl", list: (*clients).listACLs, remove: (*clients).deleteACL, optional: true},
	{name: typeRouteTable, inARN: "ec2:route-table",
		list: (*clients).listRouteTables, remove: (*clients).deleteRouteTable},
	{name: typeRoute, list: (*clients).listRouteTables, remove: (*clients).deletePodRoute, within: true},
	{name: typeSubnet, inARN: "ec2:subnet", list: (*clients).listSubnets, remove: (*clients).deleteSubnet},
	{name: typeVPC, inARN: "ec2:vpc", list: (*clients).listVPCs, remove: (*clients).deleteVPC},
	{name: typeDHCPOptions, inARN: "ec2:dhcp-options",
		list: (*clients).listDHCPOptions, remove: (*clients).deleteDHCPOptions},
}

func typeOf(r cloudprovider.Resource) (resourceType, error) {
	i := slices.IndexFunc(resourceTypes, func(t resourceType) bool { return t.name == r.Type })
	if i < 0 || r.ID == "" {
		return resourceType{}, errorOfKind(cloudprovider.ErrInvalid, "%q is not a resource that the AWS provider lists",
			r.ResourceRef)
	}
	return resourceTypes[i], nil
}

type resources struct {
	api *clients
	// These are the configured scope. Each may be empty.
	clusterID, vpcID string
	routeTableIDs    []string
}

// ListResources implements [cloudprovider.Resources]. Only the request names the
// cluster, and the options can only narrow that. It reads the whole region,
// because what blocks a deletion carries no tag.
func (s *resources) ListResources(ctx context.Context, req cloudprovider.ListResourcesRequest) (cloudprovider.Inventory, error) {
	switch {
	case strings.TrimSpace(req.ClusterName) == "" || strings.ContainsAny(req.ClusterName, `*?\`):
		return cloudprovider.Inventory{}, errorOfKind(cloudprovider.ErrInvalid,
			"the cluster name is %q; give the exact NAME of the tag %sNAME", req.ClusterName, clusterTagPrefix)
	case len(req.Claimed) > 0:
		return cloudprovider.Inventory{}, errorOfKind(cloudprovider.ErrInvalid,
			"%q cannot be claimed, since everything on AWS can carry a tag; tag it %s%s=%s",
			req.Claimed[0], clusterTagPrefix, req.ClusterName, ownedValue)
	}
	caller, err := s.api.sts.GetCallerIdentity(ctx, &sts.GetCallerIdentityInput{})
	if err != nil {
		return cloudprovider.Inventory{}, fmt.Errorf("find the account: %w", err)
	}
	g := &graph{cluster: req.ClusterName, cidrs: req.ClusterCIDRs, vpcID: s.vpcID, known: map[ref]bool{}, byRef: map[ref]*item{}}
	for _, r := range req.Known {
		g.known[r] = true
	}
	contradiction := s.contradiction(req.ClusterName)
	if contradiction == nil {
		g.configuredTables = s.routeTableIDs
	}
	api := s.api.patient()
	inventory := cloudprovider.Inventory{Account: aws.ToString(caller.Account), Region: s.api.region}
	if inventory.NotSearched, err = api.listRegion(ctx, g); err != nil {
		return cloudprovider.Inventory{}, err
	}
	inventory.Resources, inventory.Clusters = g.resolve(), g.clusters()
	if inventory.Refusal = cmp.Or(contradiction, g.refusal()); inventory.Refusal != nil {
		return inventory, nil
	}
	if err := api.readProtection(ctx, inventory.Resources, g.known); err != nil {
		return cloudprovider.Inventory{}, err
	}
	return inventory, nil
}

func (s *resources) contradiction(cluster string) error {
	if s.clusterID == "" || s.clusterID == cluster {
		return nil
	}
	return errorOfKind(cloudprovider.ErrInvalid,
		"the cloud config's KubernetesClusterID is %q, and the cluster to delete is %q; correct one of them",
		s.clusterID, cluster)
}

// listRegion fills the graph, and returns what it could not or does not list.
func (c *clients) listRegion(ctx context.Context, g *graph) ([]cloudprovider.Omission, error) {
	var omissions []cloudprovider.Omission
	var listed []string
	for _, t := range resourceTypes {
		if t.within {
			continue
		}
		items, err := t.list(c, ctx, nil)
		call.Progress(ctx)
		switch denied := errors.Is(err, cloudprovider.ErrDenied); {
		case err == nil:
			g.add(items)
			listed = append(listed, t.inARN)
		case t.optional && (denied || isUnsupported(err)):
			omissions = append(omissions, cloudprovider.Omission{
				Types:     string(t.name),
				Err:       err,
				Deletable: denied && t.remove != nil,
			})
		default:
			return nil, fmt.Errorf("list every %s: %w", t.name, err)
		}
	}
	switch err := c.readTemplates(ctx, g); {
	case errors.Is(err, cloudprovider.ErrDenied) || isUnsupported(err):
		omissions = append(omissions, cloudprovider.Omission{Types: "what launch templates name", Err: err})
	case err != nil:
		return nil, fmt.Errorf("read every %s: %w", typeLaunchTemplate, err)
	}
	others, err := c.searchTags(ctx, g.cluster, listed)
	if g.add(others); err != nil {
		omissions = append(omissions, cloudprovider.Omission{Types: "every type that teardown does not delete", Err: err})
	}
	return append(omissions, neverSearched), cmp.Or(ctx.Err(), c.findScratchVolumes(ctx, g))
}

// DeleteResources implements [cloudprovider.Resources].
func (s *resources) DeleteResources(
	ctx context.Context, req cloudprovider.DeleteResourcesRequest,
) ([]cloudprovider.DeleteResult, error) {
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
			results[i].Err = errorOfKind(cloudprovider.ErrInUse,
				"AWS would delete %s with it, which must stay; detach that, or tag it as owned by the cluster alone",
				r.BlockedBy[0])
		case r.Type == typeInstance:
			instances = append(instances, termination{r, &results[i]})
		case t.remove == nil:
			results[i].Err = errorOfKind(cloudprovider.ErrInvalid, "teardown does not delete the type %s", r.Type)
		default:
			results[i].Err = t.remove(s.api, ctx, r)
		}
	}
	s.api.terminate(ctx, instances)
	return results, nil
}

// LookupResources implements [cloudprovider.Resources].
func (s *resources) LookupResources(
	ctx context.Context, req cloudprovider.LookupResourcesRequest,
) ([]cloudprovider.ResourceStatus, error) {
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

// listItems returns an item for each object that pick finds on a page.
func listItems[Page, Options, T any](
	ctx context.Context, pages paginator[Page, Options], itemOf func(T) *item, pick func(*Page) []T,
) ([]*item, error) {
	return allPages(ctx, pages, func(page *Page) []*item { return mapSlice(pick(page), itemOf) })
}
