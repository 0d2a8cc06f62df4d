package teardown

import (
	"sync/atomic"
	"time"
)

// maxListingAge is how long deletes may rest on a listing, beyond the time that a listing
// usually takes. Marks may have changed since, and a resource's ID may be another's by now.
const maxListingAge = time.Minute

// renewalMargin allows for a listing that takes longer than the last.
const renewalMargin = 5 * time.Second

// freshness holds deletes back while the last good listing is too old, because later
// ones fail or the process was suspended.
//
// It reads the wall clock, since the monotonic one stands still while a laptop sleeps.
type freshness struct {
	// took is how long the last good listing took.
	took time.Duration
	// sendUntil is the Unix time in nanoseconds up to which a delete may be sent. Calls
	// that wait for the limiter read it.
	sendUntil atomic.Int64
}

// listed takes the start of a listing that has just succeeded. The shorter of the last two
// is allowed for, or slow listings would never do. A suspension prolongs only one.
func (f *freshness) listed(began time.Time) {
	took := time.Since(began.Round(0))
	f.sendUntil.Store(began.Add(min(took, f.took) + maxListingAge).UnixNano())
	f.took = took
}

// renewAt returns when the next listing must begin, if deletes are never to wait for it.
func (f *freshness) renewAt() time.Time {
	return time.Unix(0, f.sendUntil.Load()).Add(-f.took - renewalMargin)
}

func (f *freshness) maySend() bool { return time.Now().UnixNano() <= f.sendUntil.Load() }

// permit returns whether a delete that rests on the current listing may still be sent,
// which any goroutine may ask. A later listing may say otherwise, so it ends the permit.
func (f *freshness) permit() func() bool {
	until := f.sendUntil.Load()
	return func() bool { return f.sendUntil.Load() == until && time.Now().UnixNano() <= until }
}
