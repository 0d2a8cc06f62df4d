package routes

import (
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/churn"
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// table joins the cluster's Nodes to the cloud's routes. It makes no calls and
// takes no locks, and a change of one Node touches only that Node's entries.
type table struct {
	clusterCIDRs []netip.Prefix
	exclude      labels.Selector

	nodes map[string]*node
	// instances finds a Node by the last segment of its provider ID.
	instances    map[string]*node
	destinations map[netip.Prefix]*destination
	deletions    struct{ nodes, instances, destinations churn.Deletions }
	// claimed is in address order, for finding overlaps.
	claimed *btree.BTree[*destination]

	// listings counts the listings begun, and successes the writes that worked.
	listings, successes int
	// listed means that one has succeeded, and listErr is the error of the last.
	listed  bool
	listErr error
	// fixedRoutes means that the provider's routes are known not to follow addresses.
	fixedRoutes bool
}

func newTable(opts Options) *table {
	return &table{
		clusterCIDRs: opts.ClusterCIDRs,
		exclude:      opts.ExcludeNodes,
		nodes:        map[string]*node{},
		instances:    map[string]*node{},
		destinations: map[netip.Prefix]*destination{},
		claimed:      btree.New(16, func(a, b *destination) bool { return byPrefix(a, b) < 0 }),
	}
}

func byPrefix(a, b *destination) int { return a.prefix.Compare(b.prefix) }

func (t *table) sortedDestinations() []*destination {
	return slices.SortedFunc(maps.Values(t.destinations), byPrefix)
}

func (t *table) sortedNodes() []*node {
	return slices.SortedFunc(maps.Values(t.nodes), func(a, b *node) int { return strings.Compare(a.object.Name, b.object.Name) })
}

// destination returns the entry for a masked prefix, and adds it if need be.
func (t *table) destination(prefix netip.Prefix) *destination {
	d := t.destinations[prefix]
	if d == nil {
		d = &destination{prefix: prefix, ours: cidr.Inside(prefix, t.clusterCIDRs)}
		t.destinations[prefix] = d
	}
	return d
}

// nodeBehind returns a Node that r leads to, or nil.
func (t *table) nodeBehind(r cloudprovider.Route) *node {
	name := strings.ToLower(r.Target.NodeName)
	for _, n := range []*node{t.instances[instanceName(r.Target.ProviderID)], t.nodes[name], t.instances[name]} {
		if n != nil && n.isTargetOf(r) {
			return n
		}
	}
	return nil
}

// change is what has to be decided anew after a Node event.
type change struct {
	nodes        []*node
	destinations []*destination
}

// setNode takes the latest version of a Node. A heartbeat changes nothing.
func (t *table) setNode(object *v1.Node) (c change) {
	n, excluded := t.nodes[object.Name], nodes.Excluded(t.exclude, object)
	if n == nil || isNamesake(n.object, object) {
		c = t.removeNode(object.Name)
		n = &node{object: object}
		t.nodes[object.Name] = n
	} else if n.excluded == excluded && sameForRoutes(n.object, object) {
		n.object = object
		return c
	}
	before, wasSilent := n.target(), n.silent()
	n.object, n.excluded = object, excluded
	if before.ProviderID != object.Spec.ProviderID {
		n.alias = nil // It stood in for the provider ID.
	}
	if instance := instanceName(object.Spec.ProviderID); instance != "" {
		t.instances[instance] = n
	}

	c.nodes = append(c.nodes, n)
	c.destinations = append(c.destinations, t.setClaims(n)...)
	for _, d := range n.claims {
		d.startAfresh()
		t.checkAddresses(d, n)
		if wasSilent && !n.silent() && slices.ContainsFunc(d.routes, isBlackhole) {
			t.unsettle(d) // The route of a restarted machine may revive by itself.
		}
	}
	return c
}

func (t *table) removeNode(name string) (c change) {
	n := t.nodes[name]
	if n == nil {
		return c
	}
	n.departed = true
	t.nodes = churn.Delete(t.nodes, name, &t.deletions.nodes)
	if instance := instanceName(n.object.Spec.ProviderID); t.instances[instance] == n {
		t.instances = churn.Delete(t.instances, instance, &t.deletions.instances)
	}
	return change{nodes: []*node{n}, destinations: t.setClaims(n)}
}

// setAllNodes makes the table's Nodes those of a complete list.
func (t *table) setAllNodes(objects []*v1.Node) {
	gone := maps.Clone(t.nodes)
	for _, object := range objects {
		delete(gone, object.Name)
		t.setNode(object)
	}
	for name := range gone {
		t.removeNode(name)
	}
}

// setClaims brings n's claims in line with its Pod CIDRs, and returns the
// destinations that this may concern.
func (t *table) setClaims(n *node) (touched []*destination) {
	var prefixes []netip.Prefix
	if !n.departed {
		prefixes, n.malformed = podCIDRs(n.object)
	}
	old := n.claims
	n.claims = nil
	for _, d := range old {
		if !slices.Contains(prefixes, d.prefix) {
			touched = append(append(touched, d), d.overlaps...)
			t.release(d, n)
		}
	}
	for _, prefix := range prefixes {
		d := t.destination(prefix)
		if !slices.Contains(old, d) {
			t.claim(d, n)
		}
		n.claims = append(n.claims, d)
		touched = append(append(touched, d), d.overlaps...)
	}
	return touched
}

func (t *table) claim(d *destination, n *node) {
	d.former = without(d.former, n)
	d.claimants = append(d.claimants, n)
	if len(d.claimants) == 1 {
		d.trouble, d.distrusted = nil, false
		t.linkOverlaps(d)
	}
	// A route that is already there was last seen up to a drift period ago,
	// which is too long ago to call a new Node routable.
	if slices.ContainsFunc(d.routes, func(r cloudprovider.Route) bool { return t.judge(d, n, r) == delivers }) {
		t.unsettle(d)
	}
}

func (t *table) release(d *destination, n *node) {
	// A create that failed may have worked, whatever a listing that lags has said.
	if !t.listed || d.calling || d.unsettled || d.trouble != nil || slices.ContainsFunc(d.routes, n.isTargetOf) {
		d.former, d.formerAsOf = append(d.former, n), time.Now()
	}
	if d.owner() == n {
		d.startAfresh()
		d.trouble = nil
	}
	d.claimants = without(d.claimants, n)
	if !d.isClaimed() {
		t.unlinkOverlaps(d)
	}
}

// unsettle holds d's writes until a listing that begins after now.
func (t *table) unsettle(d *destination) {
	d.unsettled = true
	t.askForListing(d)
}

func (t *table) askForListing(d *destination) {
	d.fence, d.listAt = t.listings, time.Now()
}

// checkAddresses asks for a listing if only that can tell whether n's new
// addresses have outdated its route.
func (t *table) checkAddresses(d *destination, n *node) {
	if d.unlisted && !t.fixedRoutes && !sameAddresses(d.routes[0].Target.Addresses, n.object.Status.Addresses) {
		t.askForListing(d)
	}
}
