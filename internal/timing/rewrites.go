package timing

import "time"

const (
	// freeWrites covers a state that really changes a few times in a row.
	freeWrites = 3
	// maxRewritePause is the period at which stock's route controller would write again.
	maxRewritePause = 10 * time.Second
	// A write that stood for settledAfter was not reverted.
	settledAfter = time.Minute
)

// Rewrites slows down a write that someone keeps reverting, so that two writers
// who disagree do not flood the API server. The zero value has seen no write.
type Rewrites struct {
	count int
	last  time.Time
}

// After returns the record with one more write.
func (r Rewrites) After(write time.Time) Rewrites {
	if r.Settled(write) {
		r.count = 0
	}
	return Rewrites{count: r.count + 1, last: write}
}

// NotBefore returns the earliest time for the next write.
func (r Rewrites) NotBefore() time.Time {
	if r.count < freeWrites {
		return time.Time{}
	}
	return r.last.Add(Backoff(r.count-freeWrites+1, time.Second, maxRewritePause))
}

// Settled reports whether the record no longer matters.
func (r Rewrites) Settled(now time.Time) bool { return now.Sub(r.last) >= settledAfter }
