package model

import (
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// Milestone is something that happens to a Node in the cluster.
type Milestone int

// The milestones.
const (
	// Initialized is when it first has addresses, and no uninitialized taint.
	Initialized Milestone = iota
	// Routable is when its NetworkUnavailable condition is first False.
	Routable
	// Deleted is when it is gone.
	Deleted

	milestones
)

// patience is longer than any contender takes for anything that it finishes.
const patience = 30 * time.Minute

// Never is the time of a Node that did not reach a milestone in 30 minutes.
const Never = time.Duration(math.MaxInt64)

// Await waits until Nodes have reached a milestone. It returns how long each took
// since it was added, in rising order. Only StockWatch, which does not retry a
// failed create, may take [Never] without failing the test.
func (w *World) Await(m Milestone, all ...*Node) []time.Duration {
	w.t.Helper()
	took := make([]time.Duration, len(all))
	for i, n := range all {
		for w.Count(m, n) == 0 && time.Since(n.added) < patience {
			time.Sleep(time.Second)
		}
		switch at := w.seen(n).reached[m]; {
		case !at.IsZero():
			took[i] = at.Sub(n.added)
		case w.Contender == StockWatch:
			took[i] = Never
		default:
			w.t.Fatalf("%s did not reach milestone %d in %v", n.Name, m, patience)
		}
	}
	slices.Sort(took)
	return took
}

// Count returns how many of the Nodes have reached a milestone.
func (w *World) Count(m Milestone, all ...*Node) (count int) {
	for _, n := range all {
		if !w.seen(n).reached[m].IsZero() {
			count++
		}
	}
	return count
}

// Misled reports whether a Node had no route when it was called routable.
func (w *World) Misled(n *Node) bool { return w.seen(n).misled }

func (w *World) seen(n *Node) Node {
	w.mu.Lock()
	defer w.mu.Unlock()
	return *n
}

// observe notes milestones at the instant of the write, until the scenario ends.
func (w *World) observe() {
	changes, err := w.cluster.CoreV1().Nodes().Watch(w.ctx, metav1.ListOptions{})
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(changes.Stop)
	go func() {
		for change := range changes.ResultChan() {
			w.note(change.Object.(*v1.Node), change.Type == watch.Deleted)
		}
	}()
}

func (w *World) note(node *v1.Node, deleted bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	n, added := w.nodes[node.Name]
	if !added {
		return // The scenario made it, and watches it itself.
	}
	reach := func(m Milestone) (first bool) {
		if first = n.reached[m].IsZero(); first {
			n.reached[m] = time.Now()
		}
		return first
	}
	if len(node.Status.Addresses) > 0 && nodes.Taint(node, api.TaintExternalCloudProvider) == nil {
		reach(Initialized)
	}
	if c := nodes.Condition(node, v1.NodeNetworkUnavailable); c != nil && c.Status == v1.ConditionFalse && reach(Routable) {
		n.misled = w.Cloud.Target(n.CIDR) != n.Name
	}
	if deleted {
		reach(Deleted)
		delete(w.nodes, n.Name)
	}
}
