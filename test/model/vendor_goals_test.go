package model_test

import (
	"maps"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// goal is one part of the right state of a slot.
type goal int

const (
	nodeKept goal = iota
	nodeDeleted
	nodeInitialized
	addressCurrent
	shutdownTainted
	shutdownUntainted
	routeDelivers
	nodeRoutable
	noStrayRoute

	goalCount
)

// The documented times on which the goals and the allowances rest.
const (
	// reaction covers the calls and the writes themselves, and that the test looks once a second.
	reaction = 3 * time.Second
	// confirmation is the time between the two answers that delete a Node.
	confirmation = 15 * time.Second
	// Stock has the same periods, so each contender may be the one that has just looked.
	refreshPeriod, listingPeriod = 5 * time.Minute, 10 * time.Second
)

// goals has how long ccmkit may miss each while stock meets it, with no allowance.
var goals = [goalCount]struct {
	name  string
	delay time.Duration
}{
	nodeKept:          {"the Node of a machine that exists stays", 0},
	nodeDeleted:       {"the Node of a terminated machine is gone", confirmation + reaction},
	nodeInitialized:   {"the Node is initialized", 2*time.Second + reaction},
	addressCurrent:    {"the Node has its machine's address", refreshPeriod + reaction},
	shutdownTainted:   {"a stopped machine's Node has the shutdown taint", reaction},
	shutdownUntainted: {"a running machine's Node has no shutdown taint", reaction},
	routeDelivers:     {"the Node's route leads to its machine", listingPeriod + reaction},
	nodeRoutable:      {"the Node has its route, and is called routable", listingPeriod + reaction},
	noStrayRoute:      {"no route is left of a Node that has gone", listingPeriod + reaction},
}

type outcome int8

const (
	moot outcome = iota
	met
	missed
)

// scene is a slot at one moment.
type scene struct {
	*site
	slot *slot
	node *v1.Node
}

func (c scene) outcomes() (all [goalCount]outcome) {
	judge := func(g goal, applies bool, holds func() bool) {
		if applies && holds() {
			all[g] = met
		} else if applies {
			all[g] = missed
		}
	}
	m, node := c.slot.server, c.node
	tainted := func(key string) bool { return nodes.Taint(node, key) != nil }
	serves := m.power == running && node != nil
	judge(nodeKept, m.power != absent && !c.slot.dismissed, func() bool { return node != nil })
	judge(nodeDeleted, m.power == absent, func() bool { return node == nil })
	judge(nodeInitialized, serves, func() bool { return !tainted(api.TaintExternalCloudProvider) && node.Spec.ProviderID == m.id })
	judge(addressCurrent, serves, func() bool { return internalIP(node.Status.Addresses) == m.address })
	judge(shutdownTainted, m.power == stopped && node != nil, func() bool { return tainted(api.TaintNodeShutdown) })
	judge(shutdownUntainted, serves, func() bool { return !tainted(api.TaintNodeShutdown) })
	judge(routeDelivers, serves, c.delivers)
	judge(nodeRoutable, serves, func() bool { return c.delivers() && isRoutable(node) })
	judge(noStrayRoute, true, func() bool { return !c.hasStrayRoute() })
	return all
}

func (c scene) delivers() bool {
	to := c.routes[c.node.Spec.PodCIDR]
	current := !c.plot.quirks[followsAddresses] || internalIP(to.addresses) == internalIP(c.node.Status.Addresses)
	return to.id == c.slot.server.id && current
}

// routesToPredecessor reports whether an adopted Node still has its first machine's route.
func (c scene) routesToPredecessor() bool {
	to, exists := c.routes[c.slot.podCIDR]
	return c.slot.adopted && exists && to.id != c.slot.server.id
}

func (c scene) hasStrayRoute() bool {
	for destination, to := range c.routes {
		if to.slot == c.slot && (c.node == nil || destination != c.node.Spec.PodCIDR) {
			return true
		}
	}
	return false
}

// allowance is a documented rule by which ccmkit may be later than stock. The delay of a
// goal is counted only from when every allowance has run out.
type allowance struct {
	rule  string
	goals []goal
	// grants returns how long from now the rule may hold ccmkit back, or zero.
	grants func(scene) time.Duration
}

func grantIf(applies bool, d time.Duration) time.Duration {
	if applies {
		return d
	}
	return 0
}

// heldRecheck is the longest pause between lookups while a rule holds a deletion.
const heldRecheck = time.Minute

var routeGoals = []goal{routeDelivers, nodeRoutable, noStrayRoute}

// allowances are from the manual's pages on Node deletion, Node initialization, upstream providers and routes.
var allowances = []allowance{
	{
		"a machine that is present is asked about every 20 s, to save calls", []goal{nodeDeleted, shutdownTainted},
		func(c scene) time.Duration {
			present := c.slot.visible.power == stopping && !c.plot.quirks[earlyShutdown]
			return grantIf(c.silent() && present, 20*time.Second)
		},
	},
	{
		"a stopped machine is asked about once a minute, to save calls", []goal{nodeDeleted},
		func(c scene) time.Duration {
			down := c.slot.visible.power == stopped || c.slot.visible.power == stopping && c.plot.quirks[earlyShutdown]
			return grantIf(c.silent() && down, time.Minute)
		},
	},
	{
		"a restart starts the count of answers again, since it is not stored", []goal{nodeDeleted},
		func(c scene) time.Duration { return grantIf(c.provider.process.Err() != nil, time.Second) },
	},
	{
		"a Node under 5 minutes old stays unless its machine was found, since clouds list late", []goal{nodeDeleted},
		func(c scene) time.Duration {
			young := c.node != nil && time.Since(c.node.CreationTimestamp.Time) < 5*time.Minute
			return grantIf(young && !c.provider.found[c.node.Spec.ProviderID], heldRecheck)
		},
	},
	{
		"no Node goes while the cloud finds no machine, since the credentials may be wrong", []goal{nodeDeleted, shutdownTainted},
		func(c scene) time.Duration {
			return grantIf(c.silent() && (time.Now().Before(c.policyBackAt) || len(c.provider.found) == 0), heldRecheck)
		},
	},
	{
		"no Node goes while the cloud finds no Ready one of its scheme, since the region may be wrong", []goal{nodeDeleted},
		func(c scene) time.Duration {
			ready, found := c.witnesses()
			return grantIf(ready > 0 && found == 0, heldRecheck)
		},
	},
	{
		"with no Ready Node of its scheme, one Node goes a minute, since nothing vouches for the cloud", []goal{nodeDeleted},
		func(c scene) time.Duration {
			ready, _ := c.witnesses()
			tooSoon := min(time.Since(c.deletedAt), time.Since(c.startedAt)) < time.Minute
			return grantIf(c.silent() && ready == 0 && tooSoon, confirmation)
		},
	},
	{
		"a Node stays until a machine of its scheme is found, since it may be another provider's", []goal{nodeDeleted},
		func(c scene) time.Duration { return grantIf(c.silent() && !c.schemeIsKnown(), 5*time.Minute) },
	},
	{
		"a Node heard while its machine was denied goes after 10 minutes, since it may run on another", []goal{nodeDeleted},
		func(c scene) time.Duration {
			heard := c.node != nil && c.slot.server.power == running && c.denied[c.node.Spec.ProviderID]
			return grantIf(heard, gracePeriod+10*time.Minute)
		},
	},
	{
		"a failed lookup for a new Node is retried after a pause that doubles", []goal{nodeInitialized},
		func(c scene) time.Duration { return c.slot.lookups.backoff() },
	},
	{
		"a failed route write is retried after a pause that doubles, so that a hopeless one costs little", routeGoals,
		func(c scene) (longest time.Duration) {
			for _, run := range c.slot.writes {
				longest = max(longest, run.backoff())
			}
			return longest
		},
	},
	{
		"a lost route is created again once it is 12 s old, since listings may lag", routeGoals,
		func(c scene) time.Duration { return 12*time.Second - time.Since(c.lostWriteAt) },
	},
	{
		"a route that has just been written is believed for a minute, since listings may lag", routeGoals,
		func(c scene) time.Duration {
			restored := c.hasStrayRoute() && c.lostWriteAt.After(c.slot.writtenAt)
			return grantIf(restored || c.routesToPredecessor(), time.Minute-time.Since(c.slot.writtenAt))
		},
	},
	{
		"a live route that is listed under the Node's name is believed, since nothing else names its machine", routeGoals,
		func(c scene) time.Duration {
			return grantIf(c.routesToPredecessor() && !c.plot.quirks[listsBlackholes], time.Second)
		},
	},
	{
		"writes that collide run one at a time, and not in stock's order", routeGoals,
		func(c scene) time.Duration {
			return grantIf(c.inFlight > 0 && (c.plot.quirks[locksNetwork] || c.plot.quirks[rewritesTable]), time.Second)
		},
	},
	{
		"NetworkUnavailable is left to a plugin that sets it later, since the network may be down", []goal{nodeRoutable},
		func(c scene) time.Duration { return grantIf(c.slot.calicoGoneAt.After(c.startedAt), time.Second) },
	},
}

// backoff returns what may be left of a pause that doubles from 1 s to 5 minutes.
func (f failures) backoff() time.Duration {
	return grantIf(!f.last.IsZero(), min(f.last.Sub(f.first)+time.Second, 5*time.Minute)-time.Since(f.last))
}

func (c scene) silent() bool { return c.node != nil && nodes.Readiness(c.node) != v1.ConditionTrue }

func schemeOf(id string) string { return id[:max(strings.Index(id, "://"), 0)] }

func (c scene) schemeIsKnown() bool {
	scheme := schemeOf(c.node.Spec.ProviderID)
	same := func(id string) bool { return schemeOf(id) == scheme }
	return c.node.Spec.ProviderID == "" || scheme == vendorName || slices.ContainsFunc(slices.Collect(maps.Keys(c.provider.found)), same)
}

// witnesses counts the Ready Nodes of a silent Node's scheme, and those of them that the cloud finds.
func (c scene) witnesses() (ready, found int) {
	if !c.silent() {
		return 0, 0
	}
	for _, other := range c.slots {
		node, id := c.site.node(other.name), c.node.Spec.ProviderID
		if node == nil || nodes.Readiness(node) != v1.ConditionTrue || id != "" && schemeOf(node.Spec.ProviderID) != schemeOf(id) {
			continue
		}
		if ready++; other.visible.power != absent && node.Spec.ProviderID == other.visible.id {
			found++
		}
	}
	return ready, found
}
