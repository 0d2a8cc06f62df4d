package gce

import (
	"slices"

	"google.golang.org/api/compute/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// link works out what must go before what.
func (s *survey) link() {
	var makers []*entry
	for _, e := range s.sorted {
		if e.ref.collection == collectionInstances {
			s.linkToManager(e)
		}
	}
	for _, e := range s.sorted {
		for _, r := range e.uses {
			s.linkUse(e, s.entries[r])
		}
		for _, user := range e.users {
			s.linkUse(s.entries[linkTo(user)], e)
		}
		for _, witness := range e.witnesses {
			if e.owned() {
				block(e, witness)
			}
		}
		if e.owned() && e.runsCode() && s.managerOf(e) == nil {
			makers = append(makers, e)
		}
	}
	// A control plane that still runs would create its Pod routes again.
	for _, e := range s.sorted {
		if e.owned() && e.isPodRoute() {
			e.blockers = append(e.blockers, makers...)
		}
	}
}

func (s *survey) managerOf(instance *entry) *entry {
	if instance.abandoned {
		return nil
	}
	return s.entries[instance.manager(instance.ref.project)]
}

// linkToManager puts a group before its instances, which it would replace. Deleting
// it deletes them, so one that must stay holds the group instead. An unmarked one
// must stay too.
func (s *survey) linkToManager(instance *entry) {
	switch group := s.managerOf(instance); {
	case group == nil:
	case instance.owned() || !group.owned():
		block(group, instance)
	default:
		instance.evidence += "; deleting its group would delete it"
		if instance.unmarked {
			instance.evidence += "; give it the label " + s.ownedLabel() + ", or abandon it"
		}
		block(instance, group)
	}
}

func (s *survey) linkUse(user, used *entry) {
	switch {
	case user == nil || used == nil:
	case user.ref.collection == collectionTemplates:
		// A template only describes instances, and holds on to nothing.
	case used.bootsOnce(user) && !used.owned() && !used.unmarked && user.owned():
		if !slices.Contains(user.blockers, used) {
			used.evidence += "; deleting its instance would delete it, until its auto-delete is turned off"
		}
		block(used, user)
		if group := s.managerOf(user); group.owned() {
			block(used, group)
		}
	default:
		block(user, used)
	}
}

// bootsOnce reports whether e is a boot disk that goes with the instance. Other
// disks never do: see spareDisks.
func (e *entry) bootsOnce(instance *entry) bool {
	return instance != nil && slices.ContainsFunc(instance.disks, func(d *compute.AttachedDisk) bool {
		return d.Boot && d.AutoDelete && linkTo(d.Source) == e.ref
	})
}

// whole returns the resource that stands for e in the report.
func (e *entry) whole() *entry {
	if e.partOf != nil {
		return e.partOf
	}
	return e
}

func block(first, then *entry) {
	if first, then = first.whole(), then.whole(); first != then {
		then.blockers = append(then.blockers, first)
	}
}

// report returns the cluster's resources, what stands in their way or needs them, and the
// unmarked ones that they would leave behind.
func (s *survey) report() []cloudprovider.Resource {
	var inTheWay []*entry
	for _, e := range s.sorted {
		if e.owned() && e.partOf == nil {
			inTheWay = append(inTheWay, e)
		}
		if e.whole().owned() {
			s.nameOrphans(e)
		}
		s.nameBalancer(e)
	}
	reached := map[*entry]bool{}
	for i := 0; i < len(inTheWay); i++ {
		if e := inTheWay[i]; !reached[e] {
			reached[e] = true
			if e.owned() || e.unmarked {
				inTheWay = append(inTheWay, e.blockers...)
			}
		}
	}
	var resources []cloudprovider.Resource
	for _, e := range s.sorted {
		if e.partOf == nil && (reached[e] || e.named || len(e.needs) > 0 || e.ownership == cloudprovider.OwnershipShared) {
			resources = append(resources, s.describe(e))
		}
	}
	return resources
}

// nameOrphans tells the user of unmarked things that e uses, which may be meant to
// go with it and need a claim or a label for that.
func (s *survey) nameOrphans(e *entry) {
	for _, r := range e.uses {
		used := s.entries[r]
		if used == nil || !used.unmarked || used.named || used.partOf != nil ||
			used.ownership != cloudprovider.OwnershipForeign || used.bootsOnce(e) {
			continue
		}
		used.named, used.evidence = true, "no mark; used by "+e.ref.name
		if r.collection != collectionNetworks && r.collection != collectionSubnetworks && !used.runsCode() {
			s.nameOrphans(used)
		}
	}
}

// nameBalancer tells the user of an unmarked forwarding rule and pool that lead to the
// cluster, as a Service's do. They are in no network, so nothing else would.
func (s *survey) nameBalancer(rule *entry) {
	if rule.ref.collection != collectionForwardingRules || !rule.unmarked {
		return
	}
	for _, r := range rule.uses {
		pool := s.entries[r]
		if pool != nil && slices.ContainsFunc(pool.pooled, func(link string) bool { return s.entries[linkTo(link)].owned() }) {
			rule.named = true
			rule.evidence = "no mark, but it leads to the cluster's instances; " +
				"delete its Service first, or give it the label " + s.ownedLabel()
			s.nameOrphans(rule)
		}
	}
}

func (s *survey) describe(e *entry) cloudprovider.Resource {
	boots := slices.ContainsFunc(e.users, func(user string) bool { return e.bootsOnce(s.entries[linkTo(user)]) })
	r := cloudprovider.Resource{
		ResourceRef: e.resourceRef(), Name: e.ref.name, Ownership: e.ownership, Evidence: e.evidence,
		RunsCode:  e.runsCode(),
		HoldsData: e.ref.collection == collectionDisks && !boots || e.ref.collection == collectionSnapshots,
	}
	if e.stateful {
		r.Protection = errStateful.Error()
	} else if e.protected {
		r.Protection = errProtected.Error()
	}
	for _, needed := range e.needs {
		r.Needs = append(r.Needs, needed.resourceRef())
	}
	if !e.owned() && !e.unmarked {
		return r // It stays, whatever blocks it.
	}
	seen := map[*entry]bool{}
	for _, blocker := range e.blockers {
		if !seen[blocker] {
			seen[blocker] = true
			r.BlockedBy = append(r.BlockedBy, blocker.resourceRef())
		}
	}
	return r
}

func (e *entry) resourceRef() cloudprovider.ResourceRef {
	return cloudprovider.ResourceRef{Type: e.typeName, ID: e.ref.String()}
}
