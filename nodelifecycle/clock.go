package nodelifecycle

import "time"

// minProbePatience is what a loaded API server may need, however short the
// grace period is.
const minProbePatience = 2 * time.Second

// reading is a time on a watchClock.
type reading time.Duration

// watchClock runs only while heartbeats could be heard.
//
// It needs proof of that: a heartbeat from any Node, or the answer to a live
// read. When the cluster falls quiet it asks for a probe. If a read fails, or
// proof comes later than a probe should have brought it, then all the time since
// the last proof is a gap. So one rule covers an outage, a dead connection and
// a pause of this process.
type watchClock struct {
	gracePeriod time.Duration
	// origin moves forward by the length of each gap.
	origin time.Time
	// proof is when the API server was last known to be in reach, and failed
	// whether a read has failed since.
	proof  time.Time
	failed bool
	// probeDue is when the cluster will have been quiet for too long.
	probeDue time.Time
	// heartbeat is when any Node was last heard, and refusedSince when the API
	// server began to refuse writes with none heard, if it has.
	heartbeat, refusedSince time.Time
	// reprieveEnd is the reading before which no grace period ends.
	reprieveEnd reading
}

func newWatchClock(now time.Time, gracePeriod time.Duration) watchClock {
	c := watchClock{gracePeriod: gracePeriod, origin: now, proof: now}
	c.probeDue = now.Add(c.quietLimit())
	return c
}

// quietLimit is by default a little over a kubelet's 10 s, so that even a
// cluster of one Node needs no probe while it is healthy.
func (c *watchClock) quietLimit() time.Duration { return c.gracePeriod / 4 }

// probeInterval is the time between probes while the cluster stays quiet.
func (c *watchClock) probeInterval() time.Duration { return max(c.gracePeriod/20, firstRetry) }

// blind reports whether now falls in a gap.
func (c *watchClock) blind(now time.Time) bool {
	overdue := min(now.Sub(c.probeDue), now.Sub(c.proof))
	return c.failed || overdue > max(c.quietLimit()/2, minProbePatience)
}

func (c *watchClock) read(now time.Time) reading {
	if c.blind(now) {
		now = c.proof
	}
	return reading(now.Sub(c.origin))
}

// silence returns how much of its grace period a Node has used up since it was heard.
func (c *watchClock) silence(now time.Time, heard reading, gracePeriod time.Duration) time.Duration {
	current := c.read(now)
	silence := time.Duration(current - heard)
	if reprieve := time.Duration(c.reprieveEnd - current); reprieve > 0 {
		return min(silence, gracePeriod-reprieve)
	}
	return silence
}

// prove takes note that the API server is in reach, and returns the length of
// the gap that this ends, if any.
//
// What blinded the controller may have silenced the kubelets too, and they back
// off. So every Node then has as long again to be heard, up to a grace period.
// A whole one after each blip would let a flaky server hide a dead Node for ever.
func (c *watchClock) prove(now time.Time) (gap time.Duration) {
	if c.blind(now) {
		gap = now.Sub(c.proof)
	}
	c.origin, c.proof, c.failed = c.origin.Add(gap), now, false
	c.reprieve(now, gap)
	return gap
}

// fail takes note of a read that got no answer.
func (c *watchClock) fail() { c.failed = true }

// wrote takes note of how a write went. A server that only reads, as when its
// disk is full, passes every probe and yet takes no heartbeat. So while the
// cluster is quiet, refused writes are spaced out for all Nodes together, and
// the kubelets are the likelier to be first when it is over.
func (c *watchClock) wrote(now time.Time, refused bool) {
	if !refused || now.Sub(c.heartbeat) <= c.quietLimit() {
		c.refusedSince = time.Time{}
		return
	}
	if c.refusedSince.IsZero() {
		c.refusedSince = now
	}
	c.reprieve(now, now.Sub(c.refusedSince))
}

// hear takes note of a heartbeat. The first after refused writes gives the other
// Nodes time to follow.
func (c *watchClock) hear(now time.Time) {
	if !c.refusedSince.IsZero() {
		c.reprieve(now, now.Sub(c.heartbeat))
	}
	c.heartbeat, c.refusedSince = now, time.Time{}
}

// reprieve lets no grace period end for a while, and for one at most.
func (c *watchClock) reprieve(now time.Time, d time.Duration) {
	if d > 0 {
		c.reprieveEnd = max(c.reprieveEnd, c.read(now)+reading(min(d, c.gracePeriod)))
	}
}

// postponeProbe asks for no probe for a while.
func (c *watchClock) postponeProbe(now time.Time, d time.Duration) {
	if due := now.Add(d); due.After(c.probeDue) {
		c.probeDue = due
	}
}
