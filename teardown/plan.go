package teardown

import (
	"fmt"
	"slices"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// Policy widens what is deleted. With the zero value, what the cluster owns
// goes, except for its data.
type Policy struct {
	// DeleteData also deletes data disks and snapshots, unless they are shared.
	DeleteData bool
	// DeleteLeftovers also deletes unmarked resources that stand in the way
	// inside a network that the cluster owns, unless they run code.
	DeleteLeftovers bool
}

// Plan says what goes and what stays. Resources that are already deleted are in
// neither list.
type Plan struct {
	// Account and Region say where the provider looked.
	Account, Region string
	// Delete is ordered by Depth, so that each resource follows its blockers.
	Delete []Step
	// Kept is in the order of the listing.
	Kept []Kept
	// NotSearched says what the listing did not cover.
	NotSearched []cloudprovider.Omission
	// Clusters are the names of the clusters that the provider saw marks of.
	Clusters []string
}

// Step is a resource to delete.
type Step struct {
	cloudprovider.Resource
	// Depth is the length of the longest chain of deletes that comes first.
	Depth int
	// After lists its blockers that the plan deletes.
	After []cloudprovider.ResourceRef
	// HeldBy lists its blockers that the plan keeps. It is deleted only if they
	// go by other means.
	HeldBy []cloudprovider.ResourceRef
}

// Kept is a resource that stays.
type Kept struct {
	cloudprovider.Resource
	// Reason says why.
	Reason Reason
	// NeededBy is a resource that needs it, if the reason is [ReasonNeeded].
	NeededBy cloudprovider.ResourceRef
}

// Reason says why a resource stays. Later releases may add more.
type Reason string

const (
	// ReasonShared is for a resource that is meant to outlive the cluster.
	ReasonShared Reason = "Shared"
	// ReasonForeign is for another cluster's resource, and for an unmarked one
	// that is in the way of nothing that the cluster owns.
	ReasonForeign Reason = "Foreign"
	// ReasonData is for a data disk or a snapshot, without [Policy.DeleteData].
	ReasonData Reason = "Data"
	// ReasonLeftover is for a leftover, without [Policy.DeleteLeftovers].
	ReasonLeftover Reason = "Leftover"
	// ReasonRunsCode is for an unmarked instance or group, which never goes.
	ReasonRunsCode Reason = "RunsCode"
	// ReasonNeeded is for a resource that would go, but that a kept one depends on.
	ReasonNeeded Reason = "Needed"
	// ReasonRelated is for a resource that carries the cluster's name and is not
	// the provider's to delete. Its evidence says why.
	ReasonRelated Reason = "Related"
)

// CycleError means that resources wait for each other, so that none can go first.
type CycleError struct {
	// Members holds one cycle. Each is blocked by the next, and the last by the first.
	Members []cloudprovider.ResourceRef
}

// Error names the members.
func (e *CycleError) Error() string {
	names := make([]string, len(e.Members))
	for i, member := range e.Members {
		names[i] = member.String()
	}
	return fmt.Sprintf("these resources block each other in a cycle: %s; remove one of the dependencies and try again",
		strings.Join(names, ", "))
}

// NewPlan decides what becomes of each resource. It is a pure function, and
// takes time in proportion to the resources and their dependencies.
//
// If a resource is listed twice, the entry that protects it wins. A reference to
// the resource itself, or to one that is unlisted or done, blocks nothing. A
// cycle among the resources to delete is a [CycleError], and the inventory's
// Refusal is returned as it is.
func NewPlan(inventory cloudprovider.Inventory, policy Policy) (Plan, error) {
	g, err := newGraph(inventory, policy)
	if err != nil {
		return Plan{}, err
	}
	return g.plan(), nil
}

func (g *graph) plan() Plan {
	plan := Plan{Account: g.account, Region: g.region, Delete: make([]Step, len(g.order))}
	plan.NotSearched, plan.Clusters = g.notSearched, g.clusters
	refs := make([]cloudprovider.ResourceRef, 0, g.edges) // One array backs every After.
	for at, i := range g.order {
		n, step, start := &g.nodes[i], &plan.Delete[at], len(refs)
		step.Resource, step.Depth = *n.Resource, n.depth
		for _, b := range n.blockers {
			if blocker := &g.nodes[b]; blocker.doomed {
				refs = append(refs, blocker.ResourceRef)
			} else {
				step.HeldBy = append(step.HeldBy, blocker.ResourceRef)
			}
		}
		if len(refs) > start {
			step.After = slices.Clip(refs[start:])
		}
	}
	for _, n := range g.nodes {
		if !n.doomed && !n.Done {
			plan.Kept = append(plan.Kept, Kept{Resource: *n.Resource, Reason: n.reason, NeededBy: n.neededBy})
		}
	}
	return plan
}
