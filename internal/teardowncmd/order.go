package teardowncmd

import (
	"cmp"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/teardown"
)

// sortedPlan orders a plan for reading and for diff, since clouds list in any order.
func sortedPlan(plan teardown.Plan) teardown.Plan {
	plan.Delete = slices.SortedFunc(slices.Values(plan.Delete), func(a, b teardown.Step) int {
		return cmp.Or(cmp.Compare(a.Depth, b.Depth), compareRefs(a.ResourceRef, b.ResourceRef))
	})
	for i := range plan.Delete {
		step := &plan.Delete[i]
		step.After = slices.SortedFunc(slices.Values(step.After), compareRefs)
		step.HeldBy = slices.SortedFunc(slices.Values(step.HeldBy), compareRefs)
	}
	plan.Kept = sortedKept(plan.Kept)
	return plan
}

func sortedKept(kept []teardown.Kept) []teardown.Kept {
	return slices.SortedFunc(slices.Values(kept), func(a, b teardown.Kept) int {
		return compareRefs(a.ResourceRef, b.ResourceRef)
	})
}

func compareRefs(a, b cloudprovider.ResourceRef) int {
	return cmp.Or(cmp.Compare(a.Type, b.Type), cmp.Compare(a.ID, b.ID))
}
