package teardown

import (
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// keepNeeded spares what kept resources need, and what those in turn need or
// block. A resource that a kept one is in the way of stays in the plan, as held,
// so that the run still says that it could not finish.
func (g *graph) keepNeeded(index map[cloudprovider.ResourceRef]int) {
	var kept []int
	for i, n := range g.nodes {
		if !n.doomed && !n.Done {
			kept = append(kept, i)
		}
	}
	if !slices.ContainsFunc(kept, func(i int) bool { return len(g.nodes[i].Needs) > 0 }) {
		return
	}
	dependents := g.dependents()
	held := g.heldBy(kept, dependents)
	reached := make([]bool, len(g.nodes))
	for staying := kept; len(staying) > 0; staying = staying[1:] {
		user := staying[0]
		var needs []int
		for _, ref := range g.nodes[user].Needs {
			if i, listed := index[ref]; listed {
				needs = append(needs, i)
			}
		}
		if g.nodes[user].reason == ReasonNeeded {
			needs = append(needs, dependents[user]...)
		}
		for _, i := range needs {
			n := &g.nodes[i]
			_, blocked := slices.BinarySearch(n.blockers, user)
			switch {
			case !n.doomed:
			case !blocked || !held[i]:
				n.doomed, n.reason, n.neededBy = false, ReasonNeeded, g.nodes[user].ResourceRef
				staying = append(staying, i)
			case !reached[i]:
				reached[i] = true
				staying = append(staying, i)
			}
		}
	}
}

// dependents returns, for each node, those that it blocks.
func (g *graph) dependents() [][]int {
	dependents := make([][]int, len(g.nodes))
	for i, n := range g.nodes {
		for _, b := range n.blockers {
			dependents[b] = append(dependents[b], i)
		}
	}
	return dependents
}

// heldBy says for each doomed node whether it waits for a kept one, directly or not.
func (g *graph) heldBy(kept []int, dependents [][]int) []bool {
	held := make([]bool, len(g.nodes))
	for queue := slices.Clone(kept); len(queue) > 0; queue = queue[1:] {
		for _, i := range dependents[queue[0]] {
			if g.nodes[i].doomed && !held[i] {
				held[i] = true
				queue = append(queue, i)
			}
		}
	}
	return held
}
