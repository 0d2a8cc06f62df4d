package teardown

import (
	"sync/atomic"
	"time"
)

// maxTurnGap is longer than a run ever sleeps. A longer gap between two turns of its
// loop means that the process was suspended, or that Progress was blocked.
const maxTurnGap = time.Minute

// pauseGuard holds deletes back after a pause, until the cloud has been listed again.
// Marks may have changed meanwhile, and a resource's ID may be another's by now.
//
// It reads the wall clock, since the monotonic one stands still while a laptop sleeps.
type pauseGuard struct {
	lastTurn time.Time
	// holding lasts until a listing succeeds whose number is over oldListings.
	holding     bool
	oldListings int
	// sendUntil is the Unix time in nanoseconds up to which a delete may be sent. Calls
	// that wait for the limiter read it.
	sendUntil atomic.Int64
}

// turn begins a turn of the run's loop, by which so many listings have started.
func (p *pauseGuard) turn(listings int) {
	now := time.Now().Round(0)
	if now.Sub(p.lastTurn) > maxTurnGap {
		p.holding, p.oldListings = true, listings
	}
	p.lastTurn = now
	if !p.holding {
		p.sendUntil.Store(now.Add(maxTurnGap).UnixNano())
	}
}

// listed takes the number of a listing that succeeded.
func (p *pauseGuard) listed(number int) { p.holding = p.holding && number <= p.oldListings }

// maySend may be called from any goroutine.
func (p *pauseGuard) maySend() bool { return time.Now().UnixNano() <= p.sendUntil.Load() }
