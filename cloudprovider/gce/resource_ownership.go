package gce

import (
	"maps"
	"net/netip"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cidr"
)

// entry is a listed resource, and what has been worked out about it.
type entry struct {
	*object
	verdict
	ref      ref
	typeName cloudprovider.ResourceType
	// unmarked means that nothing says whose the resource is.
	unmarked bool
	// named means that the resource is reported although it is not the cluster's.
	named bool
	// partOf, unless nil, is the resource that takes this one with it.
	partOf          *entry
	blockers, needs []*entry
	// witnesses show that an unmarked resource is the cluster's, and must outlast it.
	witnesses []*entry
	// homes are the networks that the resource is in, or is used from.
	homes []ref
	// undeletable marks a type that is only reported.
	undeletable bool
	// abandoned means that an instance has left the group that created it.
	abandoned bool
}

func (e *entry) owned() bool { return e != nil && e.ownership == cloudprovider.OwnershipOwned }

func (e *entry) mayGo() bool {
	return e.owned() || e != nil && e.ownership == cloudprovider.OwnershipLeftover
}

func (e *entry) runsCode() bool {
	return e.ref.collection == collectionInstances || e.ref.collection == collectionManagedGroups
}

// survey is all that a project holds, as one cluster sees it.
type survey struct {
	cloudprovider.ListResourcesRequest
	home *home
	// network and region, unless zero, confine the cluster.
	network ref
	region  string
	// kopsNames holds each value of kOps' label, with the names that it stands for.
	kopsNames map[string][]string
	entries   map[ref]*entry
	// hosts holds the instances by their addresses.
	hosts map[hop]*entry
	// sorted makes the result the same for the same project.
	sorted []*entry
}

// judge decides whose each resource is.
func (s *survey) judge() error {
	s.sorted = slices.SortedFunc(maps.Values(s.entries), func(a, b *entry) int {
		return strings.Compare(a.ref.String(), b.ref.String())
	})
	s.findKOpsNames()
	s.findHosts()
	for _, e := range s.sorted {
		var marked bool
		if e.verdict, marked = judgeMarks(s.marksOf(e), s.ClusterName); !marked {
			e.unmarked, e.evidence = true, "no mark"
		}
		e.named = e.Labels[gkeLabel] == s.ClusterName
	}
	s.findParts()
	s.locate()
	// These come first, since a network decides about its routes and leftovers.
	for _, claim := range s.Claimed {
		if err := s.claim(claim); err != nil {
			return err
		}
	}
	s.adopt()
	s.confine()
	for _, e := range s.sorted {
		if e.unmarked && e.isPodRoute() {
			e.verdict, e.unmarked = s.judgePodRoute(e), false
		}
	}
	for _, e := range s.sorted {
		if e.unmarked && !e.runsCode() && !e.undeletable && s.inOwnedNetwork(e) {
			e.verdict = verdict{cloudprovider.OwnershipLeftover, "no mark, inside a network that the cluster owns"}
		}
	}
	return nil
}

// findParts finds what the API lists, and cannot delete by itself.
func (s *survey) findParts() {
	for _, e := range s.sorted {
		network := s.entries[e.network]
		switch e.ref.collection {
		case collectionManagedGroups:
			if group := s.entries[e.instanceGroup]; group != nil {
				group.partOf = e
			}
		case collectionRoutes:
			if e.isSystemRoute() {
				e.partOf, e.uses = network, nil
			}
		case collectionSubnetworks:
			if network != nil && network.autoSubnetworks && network.ref.name == e.ref.name {
				e.partOf = network
			}
		}
	}
}

// claim accepts a resource's ID, or an end of it that fits one resource. A claim of
// what does not exist is no error, since an earlier run may have deleted it.
func (s *survey) claim(claim cloudprovider.ResourceRef) error {
	id := claim.ID
	if r, ok := parseLink(id); ok {
		id = r.String()
	}
	var found *entry
	for _, e := range s.sorted {
		if e.typeName != claim.Type || !strings.HasSuffix("/"+e.ref.String(), "/"+id) {
			continue
		}
		if found != nil {
			return invalidf("the claim %s fits both %s and %s; give the whole ID", claim, found.ref, e.ref)
		}
		found = e
	}
	switch {
	case found == nil:
		return nil
	case !found.unmarked:
	case carriesLabels(found.ref.collection):
		found.evidence = "claimed, but this type needs the label " + s.ownedLabel()
	case found.isPodRoute() && !isPodRouteName(dashed(s.ClusterName), found.ref.name):
	default:
		found.own("claimed by the user")
	}
	found.named = true
	return nil
}

func (s *survey) ownedLabel() string {
	if strings.Contains(s.ClusterName, ".") {
		return kopsLabel + "=" + dashed(s.ClusterName)
	}
	return labelPrefix + s.ClusterName + "=owned"
}

func (e *entry) isPodRoute() bool {
	return e.ref.collection == collectionRoutes && e.Description == podRouteDescription
}

// judgePodRoute rests on nothing that a teardown deletes before the route, so that
// an interrupted one finds the same answer. Only in a Shared VPC may that need the CIDR.
func (s *survey) judgePodRoute(e *entry) verdict {
	foreign := func(why string) verdict { return verdict{cloudprovider.OwnershipForeign, why} }
	if !isPodRouteName(dashed(s.ClusterName), e.ref.name) {
		return foreign("a Pod route of another cluster")
	}
	e.named = true
	destination, _ := netip.ParsePrefix(e.route.DestRange)
	inCIDRs := cidr.Inside(destination, s.ClusterCIDRs)
	network, hop := e.network, s.nextHop(e)
	inOwned := s.entries[network].owned()
	switch {
	case hop == nil && !inCIDRs && s.mayLeadToAnotherProject(e):
		return foreign("a Pod route of this name that may lead to another project's instance; " +
			"it goes only if it lies in the given cluster CIDR")
	case hop != nil && s.region != "" && regionOf(hop.ref.location) != s.region:
		return foreign("a Pod route of this name to an instance outside the cloud config's region " + s.region)
	case hop != nil && !hop.unmarked && !hop.owned() && hop.ownership != cloudprovider.OwnershipShared:
		return foreign("a Pod route to an instance with the " + hop.evidence)
	case len(s.ClusterName) >= maxRoutePrefix && !inCIDRs && (!inOwned || hop != nil && !hop.owned()):
		return foreign("a Pod route whose name holds only the start of the cluster's; " +
			"it goes only if it lies in the given cluster CIDR")
	case !inOwned && len(s.ClusterCIDRs) > 0 && !inCIDRs:
		return foreign("a Pod route of this name outside the cluster CIDR")
	case !inOwned && s.home.network.name != "" && network != s.home.network:
		return foreign("a Pod route of this name outside the cluster's network")
	case !inOwned && s.isAnothers(network):
		return foreign("a Pod route of this name in another cluster's network")
	}
	return verdict{cloudprovider.OwnershipOwned, "a Pod route of the cluster"}
}

func (s *survey) isAnothers(r ref) bool {
	e := s.entries[r]
	return e != nil && !e.unmarked && e.ownership == cloudprovider.OwnershipForeign
}

// inOwnedNetwork reports whether e is in one network or more, all of them owned.
// What merely leads there, such as an external load balancer, may serve others too.
func (s *survey) inOwnedNetwork(e *entry) bool {
	networks := s.networksOf(e)
	return len(networks) > 0 && !slices.ContainsFunc(networks, func(n ref) bool { return !s.entries[n].owned() })
}

// networksOf has the zero ref for a network that cannot be told.
func (s *survey) networksOf(e *entry) []ref {
	if e == nil {
		return []ref{{}}
	}
	var networks []ref
	switch e.ref.collection {
	case collectionTemplates:
		return nil
	case collectionManagedGroups:
		return s.networksOf(s.entries[e.instanceGroup])
	}
	// These two have no network of their own, and are where their groups are.
	viaGroups := e.ref.collection == collectionBackendServices || e.ref.collection == collectionAutoscalers
	for _, r := range e.uses {
		switch {
		case r.collection == collectionNetworks:
			networks = append(networks, r)
		case r.collection == collectionSubnetworks && e.ref.collection != collectionSubnetworks,
			viaGroups && strings.Contains(r.collection, "Group"):
			found := s.networksOf(s.entries[r])
			if len(found) == 0 {
				found = []ref{{}}
			}
			networks = append(networks, found...)
		}
	}
	return networks
}
