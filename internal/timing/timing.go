// Package timing holds waits, and the arithmetic of retries and deadlines.
package timing

import "time"

// maxDoublings keeps a long run of failures from overflowing a duration.
const maxDoublings = 20

// Backoff returns the pause after so many failures in a row, which doubles from
// first to last.
func Backoff(failures int, first, last time.Duration) time.Duration {
	return min(first<<min(max(failures-1, 0), maxDoublings), last)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
