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

func (t *tally) add(node share, times int) {
	if node.counted {
		t.size += times
	}
	if node.notReady {
		t.notReady += times
	}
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
	zone *zone
	// place is nil unless the Node waits in the zone's line.
	place  *place
	counts share
	// dryRunEvicted means that a dry run has given the Node its turn.
	dryRunEvicted bool
}

// share is what one Node adds to a tally.
type share struct{ counted, notReady bool }

// place is where a Node stands in its zone's line.
type place struct {
	element *list.Element
	joined  time.Time
	// probedAt is when the Node was last written to test the watch, and echoed means that
	// the watch has shown that write.
	probedAt time.Time
	echoed   bool
}

// allDown reports whether no zone has a Ready Node. The fault is then more
// likely the control plane's, and Pods have nowhere to go.
func (zs *zones) allDown() bool { return zs.total.down() }

// count takes in a version of a Node, or nil if it is gone.
func (zs *zones) count(member *membership, node *v1.Node, now time.Time) {
	wasAllDown, from := zs.allDown(), member.zone
	to, counts := zs.zoneOf(node)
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

// zoneOf returns a Node's zone, and what it adds to the zone's counts.
func (zs *zones) zoneOf(node *v1.Node) (*zone, share) {
	if node == nil {
		return nil, share{}
	}
	key := topology.GetZoneKey(node)
	if zs.byKey[key] == nil {
		zs.byKey[key] = &zone{key: key, rate: zs.policy.Rate}
	}
	_, excluded := node.Labels[labelExcludeDisruption]
	return zs.byKey[key], share{counted: !excluded, notReady: !excluded && nodes.Readiness(node) != v1.ConditionTrue}
}

func (zs *zones) add(z *zone, counts share, times int) {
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
	unhealthy := z.notReady >= minUnhealthy && float64(z.notReady)/float64(z.size) >= zs.policy.UnhealthyZoneThreshold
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

func (member *membership) joinLine(name string, now time.Time) {
	if member.place == nil {
		member.place = &place{element: member.zone.line.PushBack(name), joined: now}
	}
}

// turn returns when a Node may be tainted. If it is in line and that is not known yet,
// the Node is woken when it is.
func (member *membership) turn() (at time.Time, known bool) {
	z := member.zone
	if member.place == nil || z.rate == 0 || z.line.Front() != member.place.element {
		return time.Time{}, false
	}
	interval := time.Duration(min(float64(time.Second)/z.rate, float64(forever)))
	return timing.Later(member.place.joined.Add(evictionDelay), z.last.Add(interval)), true
}

// endTurn has the next Node of a zone wait out its rate.
func (zs *zones) endTurn(member *membership, z *zone) {
	z.last = time.Now()
	zs.leaveLine(member)
}

func (zs *zones) leaveLine(member *membership) {
	if member.place == nil {
		return
	}
	line, element := &member.zone.line, member.place.element
	if next := element.Next(); next != nil && line.Front() == element {
		zs.wake(next.Value.(string))
	}
	line.Remove(element)
	member.place = nil
}
