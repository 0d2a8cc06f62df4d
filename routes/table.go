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
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// listAfterBoot lets machines that boot together share a listing. At the manager's
// default period, the next regular one will do.
const listAfterBoot = 10 * time.Second

// table joins the cluster's Nodes to the cloud's routes. It makes no calls, takes no
// locks and reads no clock. A change of one Node touches only that Node's entries.
type table struct {
	clusterCIDRs []netip.Prefix
	exclude      labels.Selector
	dryRun       bool

	nodes map[string]*node
	// instances finds a Node by the last segment of its provider ID.
	instances    map[string]*node
	destinations map[netip.Prefix]*destination
	// claimed is in address order, for finding overlaps.
	claimed *btree.BTree[*destination]
	// overlaps has the claimed destinations that contain one or lie in it, in address order.
	overlaps map[*destination][]*destination

	// listings counts the listings begun, and listing dates the last that succeeded.
	listings int32
	listing  reads
	// listed means that one has succeeded, and listErr is the error of the last.
	listed  bool
	listErr error
	// failingSince is when listErr last became an error.
	failingSince time.Time
	// fixedRoutes means that the provider's routes are known not to follow addresses.
	fixedRoutes bool

	cache nodeCache
	hold  hold
	gone  goneMachines
}

func newTable(opts Options) *table {
	return &table{
		clusterCIDRs: opts.ClusterCIDRs,
		exclude:      opts.ExcludeNodes,
		dryRun:       opts.DryRun,
		overlaps:     map[*destination][]*destination{},
		nodes:        map[string]*node{},
		instances:    map[string]*node{},
		destinations: map[netip.Prefix]*destination{},
		claimed:      btree.New(16, func(a, b *destination) bool { return byPrefix(a, b) < 0 }),
	}
}

func (t *table) at(now time.Time) moment { return moment{now, t.listings} }

func byPrefix(a, b *destination) int { return a.prefix.Compare(b.prefix) }

func (t *table) sortedDestinations() []*destination {
	return slices.SortedFunc(maps.Values(t.destinations), byPrefix)
}

func (t *table) sortedNodes() []*node {
	byName := func(a, b *node) int { return strings.Compare(a.object.Name, b.object.Name) }
	return slices.SortedFunc(maps.Values(t.nodes), byName)
}

// destination returns the entry for a masked prefix, and adds it if need be.
func (t *table) destination(prefix netip.Prefix) *destination {
	d := t.destinations[prefix]
	if d == nil {
		d = &destination{prefix: prefix, ours: cidr.Inside(prefix, t.clusterCIDRs)}
		d.inLastListing = t.listed // It had no route there, or it would have an entry.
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

// setNode takes the latest version of a Node. A heartbeat touches no destination.
func (t *table) setNode(object *v1.Node, now moment) (c change) {
	n, excluded := t.nodes[object.Name], nodes.Excluded(t.exclude, object)
	if n != nil {
		c.destinations = t.relistIfContradicted(n, object, now)
	}
	if n == nil || isNamesake(n.object, object) {
		removed := t.removeNode(object.Name, false, now)
		c = change{removed.nodes, append(c.destinations, removed.destinations...)}
		n = &node{object: object, arrivedLate: t.arrivesLate(object, now.Time)}
		t.nodes[object.Name] = n
	} else if n.excluded == excluded && sameForRoutes(n.object, object) {
		n.object, n.seenAt = object, now.Time
		return change{[]*node{n}, c.destinations}
	}
	wasUnknown, booted, wereRouted := n.isUnknown(), hasBooted(n.object, object), t.countRouted(n)
	if n.object.Spec.ProviderID != object.Spec.ProviderID {
		n.alias = nil // It stood in for the provider ID.
	}
	n.object, n.seenAt, n.excluded = object, now.Time, excluded
	if instance := instanceName(object.Spec.ProviderID); instance != "" {
		t.instances[instance] = n
	}

	c.nodes = append(c.nodes, n)
	c.destinations = append(c.destinations, t.setClaims(n, true, now)...)
	for _, d := range n.claims {
		d.resetBackoff(now.Time)
		if booted && d.phase == current && d.listAt().IsZero() {
			// The machine may be another, or its route may have gone while it was off.
			d.actualState = d.askForListing(moment{now.Add(listAfterBoot), now.listings})
		}
		t.checkAddresses(d, n, now)
		if wasUnknown && !n.isUnknown() && slices.ContainsFunc(d.routes, isBlackhole) {
			d.actualState = d.awaitListing(now) // The route of a restarted machine may revive by itself.
		}
	}
	// A change of the Node, such as its provider ID, can make a route its own that was last seen long ago.
	if !isCalledRoutable(object) && t.countRouted(n) > wereRouted {
		t.relistOldRoutes(n, now) // Its claims are touched already.
	}
	return c
}

func (t *table) removeNode(name string, seenToEnd bool, now moment) (c change) {
	n := t.nodes[name]
	if n == nil {
		return c
	}
	n.departed = true
	delete(t.nodes, name)
	if instance := instanceName(n.object.Spec.ProviderID); t.instances[instance] == n {
		delete(t.instances, instance)
	}
	return change{nodes: []*node{n}, destinations: t.setClaims(n, seenToEnd, now)}
}

// setAllNodes makes the table's Nodes those of a complete list.
func (t *table) setAllNodes(objects []*v1.Node, now moment) {
	missing := maps.Clone(t.nodes)
	for _, object := range objects {
		delete(missing, object.Name)
		t.setNode(object, now)
	}
	for name := range missing {
		t.removeNode(name, false, now)
	}
}

// setClaims brings n's claims in line with its Pod CIDRs, and returns the
// destinations that this may concern.
func (t *table) setClaims(n *node, seenToEnd bool, now moment) (touched []*destination) {
	var prefixes []netip.Prefix
	var malformed []string
	if !n.departed {
		prefixes, malformed = podCIDRs(n.object)
	}
	n.hasMalformedCIDR = len(malformed) > 0
	old := n.claims
	n.claims = nil
	for _, d := range old {
		if !slices.Contains(prefixes, d.prefix) {
			touched = append(append(touched, d), t.overlaps[d]...)
			t.release(d, formerClaim{n, now.Time, seenToEnd}, now)
		}
	}
	for _, prefix := range prefixes {
		d := t.destination(prefix)
		if !slices.Contains(old, d) {
			t.claim(d, n, now)
		}
		n.claims = append(n.claims, d)
		touched = append(append(touched, d), t.overlaps[d]...)
	}
	return touched
}

func (t *table) claim(d *destination, n *node, now moment) {
	d.former = dropFunc(d.former, func(f formerClaim) bool { return f.node == n })
	d.claimants = append(d.claimants, n)
	if len(d.claimants) == 1 {
		d.retry, d.confirmCreates = nil, false
		t.linkOverlaps(d)
	}
	// A route that is already there was last seen up to a drift period ago. That is too long
	// ago to call a new Node routable, or to delete the route of one that is called routed.
	leadsThere := func(r cloudprovider.Route) bool { return t.classify(d, n, r) == delivers }
	if slices.ContainsFunc(d.routes, leadsThere) || len(d.routes) > 0 && isCalledRouted(n.object) {
		d.actualState = d.awaitListing(now)
	}
}

func (t *table) release(d *destination, claim formerClaim, now moment) {
	// A create that failed may have worked, whatever a listing that lags has said.
	if !t.listed || d.phase != current || d.retry != nil || slices.ContainsFunc(d.routes, claim.isTargetOf) {
		d.former = append(d.former, claim)
	}
	if d.owner() == claim.node {
		d.resetBackoff(now.Time)
		d.retry = nil
	}
	if d.claimants = without(d.claimants, claim.node); !d.isClaimed() {
		t.unlinkOverlaps(d)
	}
	// Guard: Nodes that are missing from a new list are counted before their routes go.
	if !claim.seenToEnd && len(d.routes) > 0 {
		t.hold.active, t.hold.provisional = true, true
		d.actualState = d.awaitListing(now)
	}
}

// checkAddresses asks for a listing if only that can tell whether n's new
// addresses have outdated its route.
func (t *table) checkAddresses(d *destination, n *node, now moment) {
	if d.lacksHandle() && !t.fixedRoutes && !sameAddresses(d.routes[0].Target.Addresses, n.target().Addresses) {
		d.actualState = d.askForListing(now)
	}
}
