package nodelifecycle

import (
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// minProbeDelay is what a loaded API server may need, however short the grace
	// period is.
	minProbeDelay    = 2 * time.Second
	minProbeInterval = 20 * time.Millisecond
)

// reading is a time on a silenceClock.
type reading time.Duration

// silenceClock runs only while heartbeats could be heard.
//
// It needs proof of that: a heartbeat from any Node, or a probe when the cluster is
// quiet. If a request fails, or proof comes later than a probe should have brought
// it, then all the time since the last proof is a gap. So one rule covers an outage,
// a dead connection and a pause of this process.
type silenceClock struct {
	gracePeriod time.Duration
	// origin moves forward by the length of each gap.
	origin time.Time
	// proof is when the API server was last known to work, and failed whether a
	// request has failed since.
	proof  time.Time
	failed bool
	// probeDue is when the cluster will have been quiet for too long.
	probeDue time.Time
	// extendedTo is the reading before which no grace period ends.
	extendedTo reading
}

// quietLimit is by default a little over a kubelet's 10 s, so that even a cluster
// of one Node needs no probe while it is healthy.
func (c *silenceClock) quietLimit() time.Duration { return c.gracePeriod / 4 }

// probeInterval is the time between probes while the cluster stays quiet.
func (c *silenceClock) probeInterval() time.Duration { return max(c.gracePeriod/20, minProbeInterval) }

// blind reports whether now falls in a gap.
func (c *silenceClock) blind(now time.Time) bool {
	overdue := min(now.Sub(c.probeDue), now.Sub(c.proof))
	// Guard: time without sight of heartbeats is no silence.
	if c.failed || overdue > max(c.quietLimit()/2, minProbeDelay) {
		return true
	}
	return false
}

func (c *silenceClock) read(now time.Time) reading {
	if c.blind(now) {
		now = c.proof
	}
	return reading(now.Sub(c.origin))
}

// silence returns how much of its grace period a Node has used up since it was heard.
func (c *silenceClock) silence(now time.Time, heard reading, gracePeriod time.Duration) time.Duration {
	current := c.read(now)
	silence := time.Duration(current - heard)
	if extension := time.Duration(c.extendedTo - current); extension > 0 {
		return min(silence, gracePeriod-extension)
	}
	return silence
}

// prove takes note that the API server works, and returns the length of the gap
// that this ends, if any.
//
// What blinded the controller may have silenced the kubelets too, and they back
// off. So every Node then has as long again to be heard, up to a grace period.
// A whole one after each blip would let a flaky server hide a dead Node for ever.
func (c *silenceClock) prove(now time.Time) (gap time.Duration) {
	if c.blind(now) {
		gap = now.Sub(c.proof)
	}
	c.origin, c.proof, c.failed = c.origin.Add(gap), now, false
	c.extend(now, gap)
	return gap
}

// extend lets no grace period end for a while, and for one at most.
func (c *silenceClock) extend(now time.Time, d time.Duration) {
	c.extendedTo = max(c.extendedTo, c.read(now)+reading(min(d, c.gracePeriod)))
}

// postponeProbe asks for no probe for a while.
func (c *silenceClock) postponeProbe(d time.Duration) {
	c.probeDue = timing.Later(c.probeDue, time.Now().Add(d))
}
