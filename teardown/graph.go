package teardown

import (
	"fmt"
	"slices"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// graph is one listing, judged and ordered. Nodes refer to each other by index.
type graph struct {
	account, region string
	notSearched     []cloudprovider.Omission
	clusters        []string
	nodes           []node
	edges           int
	// order holds the doomed nodes, each after its blockers.
	order []int
}

type node struct {
	*cloudprovider.Resource
	// blockers holds each once, and none that is done.
	blockers []int
	// doomed means that the resource is to be deleted. Otherwise it has a reason.
	doomed   bool
	reason   Reason
	neededBy cloudprovider.ResourceRef
	depth    int
}

func newGraph(inventory cloudprovider.Inventory, policy Policy) (*graph, error) {
	if inventory.Refusal != nil {
		return nil, inventory.Refusal
	}
	resources := inventory.Resources
	g := &graph{account: inventory.Account, region: inventory.Region, nodes: make([]node, 0, len(resources))}
	g.notSearched, g.clusters = inventory.NotSearched, inventory.Clusters
	index := make(map[cloudprovider.ResourceRef]int, len(resources))
	for i := range resources {
		resource := &resources[i]
		if resource.Type == "" || resource.ID == "" {
			// To some cloud APIs, no ID means every ID.
			return nil, fmt.Errorf("the provider listed a resource %q, named %q; it must give each a type and an ID",
				resource.ResourceRef, resource.Name)
		}
		if at, twice := index[resource.ResourceRef]; twice {
			g.nodes[at].Resource = new(merge(*g.nodes[at].Resource, *resource))
			continue
		}
		index[resource.ResourceRef] = len(g.nodes)
		g.nodes = append(g.nodes, node{Resource: resource})
	}
	g.link(index)
	g.judge(policy)
	g.keepNeeded(index)
	if err := g.measureDepths(); err != nil {
		return nil, err
	}
	g.orderByDepth()
	return g, nil
}

// link resolves the dependencies, whichever side states them.
func (g *graph) link(index map[cloudprovider.ResourceRef]int) {
	type edge struct{ blocker, blocked int }
	stated := 0
	for _, n := range g.nodes {
		stated += len(n.Blocks) + len(n.BlockedBy)
	}
	edges, counts := make([]edge, 0, stated), make([]int, len(g.nodes))
	add := func(blocker, blocked int) {
		if blocker != blocked && !g.nodes[blocker].Done {
			edges = append(edges, edge{blocker, blocked})
			counts[blocked]++
		}
	}
	for i, n := range g.nodes {
		for _, ref := range n.Blocks {
			if blocked, listed := index[ref]; listed {
				add(i, blocked)
			}
		}
		for _, ref := range n.BlockedBy {
			if blocker, listed := index[ref]; listed {
				add(blocker, i)
			}
		}
	}
	// One array for all the lists spares a large plan most of its garbage.
	g.edges = len(edges)
	room := make([]int, len(edges))
	for i, count := range counts {
		g.nodes[i].blockers, room = room[:0:count], room[count:]
	}
	for _, e := range edges {
		g.nodes[e.blocked].blockers = append(g.nodes[e.blocked].blockers, e.blocker)
	}
	for i := range g.nodes {
		n := &g.nodes[i]
		slices.Sort(n.blockers)
		n.blockers = slices.Compact(n.blockers)
	}
}

// measureDepths walks the doomed nodes depth first. The walk keeps its own stack,
// which also holds the cycle if it meets one.
func (g *graph) measureDepths() error {
	type frame struct{ node, next int }
	var path []frame
	entered, measured := make([]bool, len(g.nodes)), make([]bool, len(g.nodes))
	enter := func(i int) {
		if g.nodes[i].doomed && !entered[i] {
			entered[i] = true
			path = append(path, frame{node: i})
		}
	}
	for root := range g.nodes {
		for enter(root); len(path) > 0; {
			top := &path[len(path)-1]
			n := &g.nodes[top.node]
			if top.next == len(n.blockers) {
				measured[top.node] = true
				path = path[:len(path)-1]
				continue
			}
			switch b := n.blockers[top.next]; {
			case !g.nodes[b].doomed:
				top.next++
			case measured[b]:
				n.depth = max(n.depth, g.nodes[b].depth+1)
				top.next++
			case !entered[b]:
				enter(b)
			default:
				cycle := &CycleError{}
				for _, f := range path[slices.IndexFunc(path, func(f frame) bool { return f.node == b }):] {
					cycle.Members = append(cycle.Members, g.nodes[f.node].ResourceRef)
				}
				return cycle
			}
		}
	}
	return nil
}

// orderByDepth is a counting sort, which keeps the listing's order within a depth.
func (g *graph) orderByDepth() {
	next := make([]int, len(g.nodes)+1) // For each depth, where its next node goes.
	for _, n := range g.nodes {
		if n.doomed {
			next[n.depth+1]++
		}
	}
	for depth := range g.nodes {
		next[depth+1] += next[depth]
	}
	g.order = make([]int, next[len(g.nodes)])
	for i, n := range g.nodes {
		if n.doomed {
			g.order[next[n.depth]] = i
			next[n.depth]++
		}
	}
}
