package gce

import (
	"maps"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// locate works out which networks each resource belongs with: its own, or else
// those of what it uses, or else those of what uses it.
func (s *survey) locate() {
	users := map[*entry][]*entry{}
	for _, e := range s.sorted {
		for _, r := range e.uses {
			users[s.entries[r]] = append(users[s.entries[r]], e)
		}
		for _, link := range e.users {
			users[e] = append(users[e], s.entries[linkTo(link)])
		}
		users[e] = append(users[e], s.entries[e.source])
		if e.ref.collection == collectionNetworks {
			e.homes = []ref{e.ref}
		} else if e.network != (ref{}) {
			e.homes = []ref{e.network}
		}
	}
	s.spreadHomes(func(e *entry) (used []*entry) {
		for _, r := range append(slices.Clip(e.uses), e.instanceGroup) {
			used = append(used, s.entries[r])
		}
		return used
	})
	s.spreadHomes(func(e *entry) []*entry { return users[e] })
}

// spreadHomes gives each resource that has none the homes of its neighbours.
func (s *survey) spreadHomes(neighbours func(*entry) []*entry) {
	seen := map[*entry]bool{}
	var homes func(*entry) []ref
	homes = func(e *entry) []ref {
		if e == nil {
			return nil
		}
		if len(e.homes) == 0 && !seen[e] {
			seen[e] = true
			for _, neighbour := range neighbours(e) {
				e.homes = append(e.homes, homes(neighbour)...)
			}
		}
		return e.homes
	}
	for _, e := range s.sorted {
		homes(e)
	}
}

// outside returns the part of the configured scope that a resource is outside, or "".
func (s *survey) outside(e *entry) string {
	region := e.ref.location
	if e.ref.scope == zonal {
		region = regionOf(region)
	}
	switch {
	case s.network != (ref{}) && slices.ContainsFunc(e.homes, func(n ref) bool { return n != s.network }):
		return "network " + s.network.name
	case s.region != "" && region != "" && region != s.region:
		return "region " + s.region
	}
	return ""
}

// confine takes from the cluster what is outside the configured network or region.
// If another cluster of the same name is there, some resources may be either's.
func (s *survey) confine() {
	namesakes := map[ref]bool{}
	for _, e := range s.sorted {
		if e.owned() && (e.runsCode() || e.ref.collection == collectionNetworks) && s.outside(e) != "" {
			for _, network := range e.homes {
				namesakes[network] = true
			}
		}
	}
	known := map[cloudprovider.ResourceRef]bool{}
	for _, r := range s.Known {
		known[r] = true
	}
	for _, e := range s.sorted {
		eithers := len(e.homes) == 0 && len(namesakes) > 0 ||
			e.ref.scope == global && slices.ContainsFunc(e.homes, func(n ref) bool { return namesakes[n] })
		switch outside := s.outside(e); {
		case !e.owned():
		case outside != "":
			e.relate("but outside the cloud config's " + outside)
		case eithers && !known[e.resourceRef()]:
			e.relate("but nothing shows whether it is this cluster's or its namesake's; delete it yourself if it is this one's")
		case e.undeletable:
			e.relate("but teardown does not delete this type")
		}
	}
}

func (e *entry) relate(why string) {
	e.verdict, e.named = verdict{cloudprovider.OwnershipRelated, e.evidence + ", " + why}, true
}

// refusal returns why nothing may be deleted, or nil.
func (s *survey) refusal() error {
	networks := map[string]bool{}
	for _, e := range s.sorted {
		// Disks do not count, since they outlive a GKE cluster.
		name, byGKE := e.Labels[gkeLabel]
		if byGKE && (e.runsCode() || e.ref.collection == collectionTemplates) && s.outside(e) == "" &&
			(name == s.ClusterName || slices.ContainsFunc(e.marks(), func(m mark) bool { return m.cluster == s.ClusterName })) {
			return invalidf("%s belongs to the GKE cluster %s, which would be left half deleted; use what made it, "+
				"such as `gcloud container clusters delete`", e.ref.name, name)
		}
		// A Pod route may be the only mark that a machine has.
		if e.owned() && (e.runsCode() || e.isPodRoute() && s.nextHop(e) != nil) {
			for _, network := range e.homes {
				networks[network.String()] = true
			}
		}
	}
	if len(networks) > 1 {
		return invalidf("machines marked for %s are in %s, which may hold different clusters of one name; "+
			"choose one with network-name under [global] in the file that --cloud-config names",
			s.ClusterName, strings.Join(slices.Sorted(maps.Keys(networks)), " and "))
	}
	return nil
}

// clusters returns the names in all marks.
func (s *survey) clusters() []string {
	names := map[string]bool{}
	for _, e := range s.sorted {
		for _, m := range s.marksOf(e) {
			names[m.cluster] = true
		}
		names[e.Labels[gkeLabel]] = true
	}
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}
