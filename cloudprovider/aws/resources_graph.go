package aws

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
)

type ref = cloudprovider.ResourceRef

// item is a resource as its own listing shows it. The graph decides its
// ownership, and whether it is reported at all.
type item struct {
	cloudprovider.Resource
	tags tags
	// vpcID is the network that the resource is inside.
	vpcID string
	// homes are the VPCs that the resource is in, or is used from.
	homes []string
	// after holds what blocks the resource, where only this side knows it.
	after []ref
	// holder is what the resource is attached to, or belongs to.
	holder ref
	// goesWithHolder means that AWS deletes the resource with its holder.
	goesWithHolder bool
	// parts holds what goes with the resource, as the resource itself shows it.
	parts []ref
	// system holds the volumes of an instance's operating system.
	system []ref
	// imageID is an instance's image, and second its part at [bottlerocketDevice].
	imageID string
	second  ref
	// source is the volume that a snapshot was taken of.
	source ref
	// undeletable marks a type that is only reported.
	undeletable bool
	// service describes the service whose interface this is.
	service string
	// public means that the resource has a public address, which keeps its VPC's
	// internet gateway attached.
	public bool
	// persistent marks a volume that was not made for one instance.
	persistent bool
	// route is set for a route.
	route *podRoute
	// absorbed means that the resource is reported as a part of its holder.
	absorbed bool
	// saved means that the volume must be kept from going with its instance.
	saved bool
}

type podRoute struct {
	destination netip.Prefix
	instanceID  string
}

func newItem(t cloudprovider.ResourceType, id, vpcID *string, tags tags) *item {
	return &item{
		Resource: cloudprovider.Resource{ResourceRef: refTo(t, id), Name: tags["Name"]},
		tags:     tags,
		vpcID:    aws.ToString(vpcID),
	}
}

func refTo(t cloudprovider.ResourceType, id *string) ref { return ref{Type: t, ID: aws.ToString(id)} }

func (it *item) blocks(t cloudprovider.ResourceType, ids ...string) *item {
	for _, id := range ids {
		it.Blocks = append(it.Blocks, ref{Type: t, ID: id})
	}
	return it
}

func (it *item) needs(t cloudprovider.ResourceType, ids ...string) *item {
	for _, id := range ids {
		it.Needs = append(it.Needs, ref{Type: t, ID: id})
	}
	return it
}

// runsIn notes subnets that the resource blocks, and whose routes it needs.
func (it *item) runsIn(subnets ...string) *item {
	return it.blocks(typeSubnet, subnets...).needs(typeSubnet, subnets...)
}

func (it *item) is(ownership cloudprovider.Ownership, format string, args ...any) {
	it.Ownership, it.Evidence = ownership, fmt.Sprintf(format, args...)
}

func (it *item) marked() bool { return len(it.tags.owners()) > 0 }

// mayInherit reports whether a holder may say whose the resource is.
func (it *item) mayInherit() bool { return !it.marked() && !it.persistent }

func (it *item) owned() bool { return it != nil && it.Ownership == cloudprovider.OwnershipOwned }

// mayGo reports whether some flag of a teardown would delete the resource.
func (it *item) mayGo() bool { return it != nil && mayGo(it.Ownership) }

func mayGo(o cloudprovider.Ownership) bool {
	return o == cloudprovider.OwnershipOwned || o == cloudprovider.OwnershipLeftover
}

// graph turns the listings of a region into one cluster's inventory.
type graph struct {
	cluster          string
	cidrs            []netip.Prefix
	configuredTables []string
	// vpcID, unless empty, confines the cluster.
	vpcID string
	known map[ref]bool

	items []*item
	byRef map[ref]*item
}

func (g *graph) add(items []*item) {
	for _, it := range items {
		if g.byRef[it.ResourceRef] == nil {
			g.items, g.byRef[it.ResourceRef] = append(g.items, it), it
		}
	}
}

func (g *graph) resolve() []cloudprovider.Resource {
	g.findHolders()
	g.locate()
	for _, it := range g.items {
		g.ownByTags(it)
	}
	g.confine()
	// Each step reads what the steps before it decided about other items.
	for _, step := range []func(*item){g.ownByPlace, g.ownByHolder, g.ownRule, g.ownRoute, g.needBalancers} {
		for _, it := range g.items {
			step(it)
		}
	}
	g.link()
	g.linkNeeds()
	// Backwards, so that a volume joins its instance before that joins its group.
	for _, it := range slices.Backward(g.items) {
		g.attach(it)
	}
	return g.inventory()
}

// findHolders ties parts to their holders. The two can disagree, and the word of
// either is enough.
func (g *graph) findHolders() {
	// An interface names a v2 balancer as it would a classic one, by its ARN's tail.
	balancers := map[ref]ref{}
	for _, it := range g.items {
		if _, tail, ok := strings.Cut(it.ID, ":loadbalancer/"); ok && it.Type == typeLB {
			balancers[ref{Type: typeClassicLB, ID: tail}] = it.ResourceRef
		}
		for _, part := range it.parts {
			if p := g.byRef[part]; p != nil {
				p.holder, p.goesWithHolder = it.ResourceRef, true
			}
		}
	}
	for _, it := range g.items {
		it.holder = cmp.Or(balancers[it.holder], it.holder)
	}
}

// ownByHolder gives an unmarked resource the fate of what AWS deletes it with.
func (g *graph) ownByHolder(it *item) {
	if holder := g.byRef[it.holder]; it.goesWithHolder && it.mayInherit() && holder != nil {
		if holder.owned() {
			it.is(cloudprovider.OwnershipOwned, "belongs to %s", holder.ResourceRef)
		} else if it.mayGo() {
			it.is(cloudprovider.OwnershipForeign, "belongs to %s", holder.ResourceRef)
		}
	}
}

// ownRule handles the rules of one group that name another. They are resources of
// their own so that groups which name each other make no cycle.
func (g *graph) ownRule(it *item) {
	if it.Type != typeRule {
		return
	}
	group := g.byRef[it.holder]
	ownership := group.Ownership
	if !group.mayGo() || !slices.ContainsFunc(it.Blocks, func(named ref) bool { return g.byRef[named].mayGo() }) {
		ownership = cloudprovider.OwnershipForeign
	}
	it.is(ownership, "in %s: %s", group.ID, group.Evidence)
}

// ownRoute finds the cluster's Pod routes in a table that outlives it.
func (g *graph) ownRoute(it *item) {
	if it.route == nil {
		return
	}
	it.Ownership = cloudprovider.OwnershipForeign
	table := g.byRef[it.holder]
	tableGoes := table.owned() && (!table.goesWithHolder || g.byRef[table.holder].owned())
	if tableGoes || g.outside(table) || !table.tags.hasOwner(g.cluster) && !slices.Contains(g.configuredTables, table.ID) {
		return
	}
	// Clusters that share a table may also have been given the same CIDR.
	target := g.byRef[ref{Type: typeInstance, ID: it.route.instanceID}]
	if target != nil && target.marked() && !target.tags.hasOwner(g.cluster) {
		return
	}
	if cidr.Inside(it.route.destination, g.cidrs) {
		it.is(cloudprovider.OwnershipOwned, "Pod route inside the cluster CIDR")
	}
}

// link states every dependency on the side of the blocker.
func (g *graph) link() {
	gateways := map[string]string{}
	rules := map[ref][]ref{}
	for _, it := range g.items {
		switch it.Type {
		case typeGateway:
			gateways[it.vpcID] = it.ID
		case typeRule:
			rules[it.holder] = append(rules[it.holder], it.ResourceRef)
		}
	}
	for _, it := range g.items {
		for _, blocker := range it.after {
			if b := g.byRef[blocker]; b != nil {
				b.Blocks = append(b.Blocks, it.ResourceRef)
			}
		}
		if it.public {
			it.blocks(typeGateway, gateways[it.vpcID])
		}
		if it.Type != typeRule {
			// Revoking cuts traffic, so it waits until nothing uses the rule's group.
			for _, blocked := range it.Blocks {
				it.Blocks = append(it.Blocks, rules[blocked]...)
			}
			for _, needed := range it.Needs {
				it.Needs = append(it.Needs, rules[needed]...)
			}
		}
	}
}

// attach settles how a resource relates to its holder.
func (g *graph) attach(it *item) {
	holder := g.byRef[it.holder]
	switch {
	case it.Done || it.holder.ID == "" || it.Type == typeRoute:
	case it.Type == typeRule:
		if it.mayGo() {
			it.blocks(typeSecurityGroup, holder.ID)
		}
	case holder == nil || holder.Done:
		// The interface of something deleted lingers, and then goes by itself.
		// If it is detached instead, the next listing shows it.
		it.absorbed = it.Type == typeInterface && (it.goesWithHolder || holder != nil && !it.owned())
	case it.Type == typeInstance:
		attachToGroup(it, holder)
	case it.Type == typeVolume:
		attachVolume(it, holder)
	case it.goesWithHolder && holder.mayGo() && it.marked() && !it.owned() && it.service == "":
		protect(it, holder)
	case it.goesWithHolder && holder.mayGo(), it.Type == typeInterface && !holder.mayGo() && !it.owned():
		// What the interface of a kept instance blocks, that instance blocks.
		absorb(it, holder)
	case it.goesWithHolder && it.Type != typeInterface:
		if it.owned() {
			it.is(cloudprovider.OwnershipShared, "cannot be deleted without %s, which stays", holder.ID)
		}
	default:
		holder.Blocks = append(holder.Blocks, it.ResourceRef)
	}
}

// attachToGroup lets an instance that must stay hold its group, which would
// terminate it. An unmarked one must stay too.
func attachToGroup(instance, group *item) {
	if group.owned() && (!instance.owned() || len(instance.BlockedBy) > 0) {
		if !instance.marked() {
			instance.Evidence += "; tag it, or detach it from " + group.ID
		}
		protect(instance, group)
		return
	}
	group.Blocks = append(group.Blocks, instance.ResourceRef)
	for _, blocked := range instance.Blocks {
		if blocked.Type == typeVolume {
			group.Blocks = append(group.Blocks, blocked)
		}
	}
}

// attachVolume lets a system volume go with its instance. Any other is data, and stays
// among the instance's Blocks, which tells keepVolumes to save it.
func attachVolume(volume, instance *item) {
	switch {
	case instance.owned() && volume.owned() && !volume.persistent && slices.Contains(instance.system, volume.ResourceRef):
		absorb(volume, instance)
	case instance.owned():
		volume.Evidence += "; DeleteOnTermination will be turned off"
		volume.saved = true
	}
}

// protect holds back a resource whose deletion would take one that must stay.
// AWS does not enforce this dependency, so DeleteResources does.
func protect(kept, holder *item) {
	holder.BlockedBy = append(holder.BlockedBy, kept.ResourceRef)
	kept.Blocks = append(kept.Blocks, holder.ResourceRef)
}

func absorb(part, holder *item) {
	part.absorbed = true
	holder.Blocks, holder.Needs = append(holder.Blocks, part.Blocks...), append(holder.Needs, part.Needs...)
	if holder.mayGo() {
		holder.Evidence += "; takes " + part.ID + " with it"
	}
}

// inventory keeps what is the cluster's, and what stands in its way or needs it.
func (g *graph) inventory() []cloudprovider.Resource {
	goes := func(r ref) bool { it := g.byRef[r]; return it.mayGo() && !it.absorbed && !it.Done }
	listed := map[ref]bool{}
	var instances []ref
	for _, it := range g.items {
		switch {
		case it.absorbed:
		case it.Done:
			listed[it.ResourceRef], it.Blocks = it.owned(), nil
		default:
			listed[it.ResourceRef] = it.Ownership != cloudprovider.OwnershipForeign || it.saved || it.tags.hasOwner(g.cluster) ||
				slices.ContainsFunc(it.Blocks, goes) || slices.ContainsFunc(it.Needs, goes)
		}
		if it.RunsCode && goes(it.ResourceRef) {
			instances = append(instances, it.ResourceRef)
		}
	}

	var all []cloudprovider.Resource
	for _, it := range g.items {
		if !listed[it.ResourceRef] {
			continue
		}
		r := it.Resource
		r.Blocks, r.Needs = tidy(r.Blocks, r.ResourceRef, listed), tidy(r.Needs, r.ResourceRef, listed)
		if r.Type == typeRoute {
			// A control plane that still runs would put the route back.
			r.BlockedBy = slices.Clip(instances)
		}
		all = append(all, r)
	}
	return all
}

// tidy returns, sorted and once each, the listed resources other than self.
func tidy(refs []ref, self ref, listed map[ref]bool) []ref {
	refs = slices.DeleteFunc(refs, func(r ref) bool { return r == self || !listed[r] })
	slices.SortFunc(refs, func(a, b ref) int { return cmp.Or(cmp.Compare(a.Type, b.Type), strings.Compare(a.ID, b.ID)) })
	return slices.Compact(refs)
}
