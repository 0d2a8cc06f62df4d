package timing

import (
	"context"
	"time"
)

// After is time.After, except that it starts no timer for a wait that is over.
//
// In a testing/synctest bubble, goroutines that receive from timers which are already
// due share one context of the race detector, and crash it (go.dev/issue/78156).
// Users run these controllers in such tests.
func After(d time.Duration) <-chan time.Time {
	if d > 0 {
		return time.After(d) //nolint:forbidigo // It is not yet due.
	}
	due := make(chan time.Time, 1)
	due <- time.Now()
	return due
}

// Sleep waits for d or for ctx to end, and reports whether ctx is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}
