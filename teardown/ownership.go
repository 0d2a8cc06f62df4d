package teardown

import (
	"cmp"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// judge decides which nodes go. Nothing else in the package dooms a resource.
func (g *graph) judge(policy Policy) {
	for i := range g.nodes {
		n := &g.nodes[i]
		if n.Done {
			continue
		}
		switch {
		case n.Ownership == cloudprovider.OwnershipShared:
			n.reason = ReasonShared
		case n.Ownership == cloudprovider.OwnershipRelated:
			n.reason = ReasonRelated
		case n.Ownership == cloudprovider.OwnershipLeftover && n.RunsCode:
			n.reason = ReasonRunsCode
		case n.Ownership != cloudprovider.OwnershipOwned:
			n.reason = ReasonForeign
		case n.HoldsData && !policy.DeleteData:
			n.reason = ReasonData
		default:
			n.doomed = true
		}
	}
	for _, n := range g.nodes {
		if n.doomed {
			g.judgeLeftovers(n.blockers, policy)
		}
	}
}

// judgeLeftovers follows blockers back from what is owned. A leftover that they
// do not lead to stays foreign, because nothing shows that its network goes.
func (g *graph) judgeLeftovers(inTheWay []int, policy Policy) {
	for _, i := range inTheWay {
		n := &g.nodes[i]
		if n.reason != ReasonForeign || n.Ownership != cloudprovider.OwnershipLeftover {
			continue
		}
		switch {
		case !policy.DeleteLeftovers:
			n.reason = ReasonLeftover
		case n.HoldsData && !policy.DeleteData:
			n.reason = ReasonData
		default:
			n.doomed, n.reason = true, ""
		}
		g.judgeLeftovers(n.blockers, policy)
	}
}

// merge joins two entries for one resource, and believes whichever keeps it.
func merge(a, b cloudprovider.Resource) cloudprovider.Resource {
	if caution(b.Ownership) > caution(a.Ownership) {
		a, b = b, a
	}
	a.HoldsData, a.RunsCode, a.Done = a.HoldsData || b.HoldsData, a.RunsCode || b.RunsCode, a.Done && b.Done
	a.Blocks, a.BlockedBy = slices.Concat(a.Blocks, b.Blocks), slices.Concat(a.BlockedBy, b.BlockedBy)
	a.Needs, a.Protection = slices.Concat(a.Needs, b.Needs), cmp.Or(a.Protection, b.Protection)
	return a
}

func caution(o cloudprovider.Ownership) int {
	switch o {
	case cloudprovider.OwnershipOwned:
		return 0
	case cloudprovider.OwnershipLeftover:
		return 1
	case cloudprovider.OwnershipShared:
		return 3
	default:
		return 2
	}
}
