package nodelifecycle

import (
	"container/list"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/topology"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// labelExcludeDisruption leaves a Node out of its zone's counts.
	labelExcludeDisruption = "node.kubernetes.io/exclude-disruption"
	// minUnhealthy is the fewest Nodes that can make a zone unhealthy.
	minUnhealthy = 3
	// evictionDelay lets the rest of an outage show before its first Node is
	// tainted. kube-controller-manager sees it together because it polls.
	evictionDelay = 5 * time.Second
	// forever is longer than any run, and does not overflow a time.
	forever = 100 * 365 * 24 * time.Hour
)

// tally counts the Nodes that are not excluded from disruption checks.
type tally struct{ size, notReady int }

func (t *tally) add(other tally, times int) {
	t.size += times * other.size
	t.notReady += times * other.notReady
}

func (t *tally) down() bool { return t.size > 0 && t.notReady == t.size }

// zones decides when a Node may get its NoExecute taint. Counts are kept as
// Nodes change, and only the first Node in each zone's line has a timer.
type zones struct {
	policy  EvictionPolicy
	metrics *collectors
	// wake has a Node synced.
	wake  func(name string)
	byKey map[string]*zone
	total tally
}

type zone struct {
	tally
	key     string
	members int
	rate    float64
	// last is when a Node was last tainted, and line holds the names of those that wait.
	last time.Time
	line list.List
}

// membership is one Node's part in its zone.
type membership struct {
	zone   *zone
	counts tally
	place  *list.Element
	joined time.Time
	// dryRunEvicted means that a dry run has given the Node its turn.
	dryRunEvicted bool
}

// allDown reports whether no zone has a Ready Node. The fault is then more
// likely the control plane's, and Pods have nowhere to go.
func (zs *zones) allDown() bool { return zs.total.down() }

// count takes in a version of a Node, or nil if it is gone.
func (zs *zones) count(member *membership, node *v1.Node, now time.Time) {
	wasAllDown, from := zs.allDown(), member.zone
	to, counts := zs.place(node)
	if to == from && counts == member.counts {
		return
	}
	if to != from {
		zs.leaveLine(member)
	}
	zs.add(from, member.counts, -1)
	zs.add(to, counts, +1)
	member.zone, member.counts = to, counts

	zs.review(from, now)
	zs.review(to, now)
	if zs.allDown() != wasAllDown {
		for _, z := range zs.byKey {
			zs.review(z, now)
		}
	}
}

// place returns a Node's zone, and what it adds to the zone's counts.
func (zs *zones) place(node *v1.Node) (*zone, tally) {
	if node == nil {
		return nil, tally{}
	}
	key := topology.GetZoneKey(node)
	if zs.byKey[key] == nil {
		zs.byKey[key] = &zone{key: key, rate: zs.policy.Rate}
	}
	var counts tally
	if _, excluded := node.Labels[labelExcludeDisruption]; !excluded {
		counts.size = 1
		if nodes.Readiness(node) != v1.ConditionTrue {
			counts.notReady = 1
		}
	}
	return zs.byKey[key], counts
}

func (zs *zones) add(z *zone, counts tally, times int) {
	if z != nil {
		z.members += times
		z.add(counts, times)
		zs.total.add(counts, times)
	}
}

// review sets a zone's rate from its counts.
func (zs *zones) review(z *zone, now time.Time) {
	if z == nil {
		return
	}
	if z.members == 0 {
		delete(zs.byKey, z.key)
		zs.metrics.forgetZone(z.key)
		return
	}
	zs.metrics.setZone(z.key, z.tally)
	rate := zs.rateOf(z)
	if rate == z.rate {
		return
	}
	if z.rate == 0 {
		// An outage is ending, and more Nodes are about to be back.
		z.last = now
	}
	z.rate = rate
	for e := z.line.Front(); e != nil; e = e.Next() {
		zs.wake(e.Value.(string))
	}
}

func (zs *zones) rateOf(z *zone) float64 {
	share := float64(z.notReady) / float64(z.size)
	unhealthy := z.notReady >= minUnhealthy && share >= zs.policy.UnhealthyZoneThreshold
	switch {
	case zs.allDown():
		return 0
	case z.down() || !unhealthy:
		// A zone that is wholly down has really failed, and others can take its Pods.
		return zs.policy.Rate
	case z.size > zs.policy.LargeClusterSize:
		return zs.policy.SecondaryRate
	}
	return 0
}

// turn puts a Node in line, and returns when it may be tainted. If that is not known
// yet, the Node is woken when it is.
func (member *membership) turn(name string, now time.Time) (at time.Time, known bool) {
	z := member.zone
	if member.place == nil {
		member.place, member.joined = z.line.PushBack(name), now
	}
	if z.rate == 0 || z.line.Front() != member.place {
		return time.Time{}, false
	}
	interval := time.Duration(min(float64(time.Second)/z.rate, float64(forever)))
	return timing.Later(member.joined.Add(evictionDelay), z.last.Add(interval)), true
}

func (zs *zones) leaveLine(member *membership) {
	if member.place == nil {
		return
	}
	line := &member.zone.line
	if next := member.place.Next(); next != nil && line.Front() == member.place {
		zs.wake(next.Value.(string))
	}
	line.Remove(member.place)
	member.place = nil
}
