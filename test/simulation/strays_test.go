package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// This file shows a process a set of Nodes that is not the whole truth. A stray is a
// working route that, for all the process has seen, belongs to no Node.

// claim is a Node's having a Pod CIDR.
type claim struct {
	node        types.UID
	destination netip.Prefix
}

func (p *process) see(obj any) {
	node := obj.(*v1.Node)
	p.seen.Store(node.UID, true)
	for _, destination := range podCIDRs(node) {
		p.claims.Store(claim{node.UID, destination}, true)
	}
}

// sawClaim reports whether a process has been shown a Node with a Pod CIDR, whose
// machine is such.
func (w *world) sawClaim(p *process, destination netip.Prefix, such func(*machine) bool) bool {
	for uid, m := range w.byUID {
		if _, saw := p.claims.Load(claim{uid, destination}); saw && such(m) {
			return true
		}
	}
	return false
}

// cachedOwner returns the Node that has a Pod CIDR in a process's cache, or nil.
func (p *process) cachedOwner(destination netip.Prefix) *v1.Node {
	for _, obj := range p.nodes.List() {
		if node := obj.(*v1.Node); slices.Contains(podCIDRs(node), destination) {
			return node
		}
	}
	return nil
}

// restore goes back to an old snapshot of etcd. Most Nodes are missing while their
// machines run, and one whose machine has ended may be back. No watch reports it.
func (w *world) restore() bool {
	w.note("fault", "etcd is restored")
	if w.oneIn(2) {
		w.kill("before etcd is restored")
	}
	w.cast(apiRefuses, time.Second)
	w.breakWatches()
	defer w.cluster.Compact()
	missing := w.runningWorkers()
	if !w.anchored && len(missing) > 0 && !w.oneIn(3) {
		missing = missing[1:]
	}
	for _, m := range missing {
		w.lost[m.uid] = w.nodeOf(m) != nil
		w.deleteNode(m)
		w.silence(m, w.aWhile())
	}
	longGone := filter(w.machines, func(m *machine) bool {
		return m.role == worker && m.ended() && w.isFree(m.name) && time.Since(m.endedAt) > maxInstanceLag
	})
	if m := pick(w.dice, longGone...); m != nil {
		node := fake.Instance{Name: m.name, ProviderID: m.id}.Node(w.freeCIDRs()...)
		node.CreationTimestamp = metav1.NewTime(m.launched)
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		w.cluster.Add(node)
		m.uid = must(w.cluster.CoreV1().Nodes().Get(background, m.name, metav1.GetOptions{})).UID
		m.exempt = false
		m.beats, w.byUID[m.uid] = []beat{{at: time.Now(), lapsed: true}}, m
		w.observe(byWorld)
	}
	return len(missing) > 0
}

// otherCluster returns a cluster whose machines are in another cloud. Its Pod CIDRs
// may well be the same as ours.
func (w *world) otherCluster() *fake.Cluster {
	cluster, first := fake.NewCluster(), pick(w.dice, 0, ranges)
	for i := range pick(w.dice, 1, 3) {
		name := fmt.Sprint("elsewhere-", i)
		node := fake.Instance{Name: name, ProviderID: "fake:///" + name}.Node(w.rangeOf(first + i)...)
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
		cluster.Add(node)
	}
	return cluster
}

// knowsNodeNamed reports whether p has a Node of that name, or has seen one leave.
func (w *world) knowsNodeNamed(p *process, name string) bool {
	for uid, m := range w.byUID {
		if _, saw := p.seen.Load(uid); saw && m.name == name && !w.lost[uid] {
			return true
		}
	}
	_, cached, _ := p.nodes.GetByKey(name)
	return cached
}

// isStray reports whether p has neither heard that the machine of a working route is
// gone, nor known its Node, nor seen another Node for its destination that it could route.
func (w *world) isStray(p *process, r cloudprovider.Route) bool {
	target := w.machineWithID(r.Target.ProviderID)
	routable := func(m *machine) bool {
		return m != target && (!m.ended() || p.started.Sub(m.endedAt) <= maxInstanceLag)
	}
	return isOurs(r) && !r.Blackhole && target.saidGone.Before(p.started) &&
		!w.knowsNodeNamed(p, target.name) && !w.sawClaim(p, r.Destination, routable)
}

// countStrays notes whether a set of routes lets p delete its strays.
func (w *world) countStrays(p *process, routes []cloudprovider.Route) {
	strays := filter(routes, func(r cloudprovider.Route) bool {
		return w.isStray(p, r) && p.cachedOwner(r.Destination) == nil
	})
	matching := filter(routes, func(r cloudprovider.Route) bool {
		owner := p.cachedOwner(r.Destination)
		return owner != nil && owner.Name == r.Target.NodeName
	})
	p.fewStrays = p.fewStrays || len(strays) > 0 && len(strays) <= len(matching)
}

func (w *world) checkStrayRemoved(r cloudprovider.Route) {
	p := w.writer
	switch owner := p.cachedOwner(r.Destination); {
	case !w.vouchesFor(r.Destination):
		w.counts[excusedNeeded]++
	case owner != nil:
		w.breaks(ruleReplacement, "%s went for Node %s, which has no machine", describeRoutes(r), owner.Name)
	case !p.fewStrays:
		w.breaks(ruleStrayRoute, "%s went", describeRoutes(r))
	case !p.wrongCluster:
		w.checkRouteRemoved(r)
	}
}

// strayDisorder returns an error if a route with no Node should have gone.
func (w *world) strayDisorder() error {
	routes := filter(w.cloud.Routes(), isOurs)
	ownerless := filter(routes, func(r cloudprovider.Route) bool { return w.ownerOf(r.Destination) == nil })
	matching := filter(routes, func(r cloudprovider.Route) bool {
		owner := w.ownerOf(r.Destination)
		return owner != nil && w.byUID[owner.UID].ours() && w.byUID[owner.UID].isTargetOf(r)
	})
	for _, r := range ownerless {
		if r.Blackhole || len(ownerless) <= len(matching) {
			return fmt.Errorf("no Node has the route %s", describeRoutes(r))
		}
	}
	return nil
}
