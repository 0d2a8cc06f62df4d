package limiter

import (
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/time/rate"
)

// drain makes n writes of a second each through 200 workers, and returns how
// long that took and how many attempts the cloud refused.
func drain(r rig, n int, admit func() bool, refusal Outcome, retryAfter time.Duration) (time.Duration, int) {
	var left, refused atomic.Int64
	left.Store(int64(n))
	start := time.Now()
	var workers sync.WaitGroup
	for range 200 {
		workers.Go(func() {
			for left.Add(-1) >= 0 {
				turn := r.turn()
				for ; !admit(); turn = r.turn() {
					refused.Add(1)
					time.Sleep(100 * time.Millisecond)
					turn.Report(refusal, retryAfter)
				}
				time.Sleep(time.Second)
				turn.Report(Success, 0)
			}
		})
	}
	workers.Wait()
	return time.Since(start), int(refused.Load())
}

func bucket(perSecond rate.Limit) func() func() bool {
	return func() func() bool { return rate.NewLimiter(perSecond, 100).Allow }
}

func onTheMinute(quota int) func() func() bool {
	return func() func() bool {
		var mu sync.Mutex
		start, used := time.Now(), map[time.Duration]int{}
		return func() bool {
			mu.Lock()
			defer mu.Unlock()
			minute := time.Since(start) / time.Minute
			used[minute]++
			return used[minute] <= quota
		}
	}
}

func TestItSettlesJustUnderTheCloudsRate(t *testing.T) {
	for name, tc := range map[string]struct {
		cloud      func() func() bool
		refusal    Outcome
		retryAfter time.Duration
		// limit is the least time in which the cloud allows 1,000 writes.
		limit, factor float64
		refused       int
	}{
		"5 a second":                    {bucket(5), Throttled, time.Second, 181, 1.05, 50},
		"1 a second":                    {bucket(1), Throttled, time.Second, 901, 1.05, 100},
		"15 a second":                   {bucket(15), Throttled, time.Second, 61, 1.15, 50},
		"with no retry-after":           {bucket(5), Throttled, 0, 181, 1.05, 50},
		"with errors of no kind":        {bucket(5), Suspect, 0, 181, 1.05, 150},
		"1 a second, errors of no kind": {bucket(1), Suspect, 0, 901, 1.05, 300},
		"300 that refill on the minute": {onTheMinute(300), Throttled, time.Second, 181, 1.15, 150},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, 0, func(r rig) {
				took, refused := drain(r, 1000, tc.cloud(), tc.refusal, tc.retryAfter)
				r.t.Logf("%.3f times the limit, %d refused", took.Seconds()/tc.limit, refused)
				if took.Seconds() > tc.limit*tc.factor || refused > tc.refused {
					r.t.Errorf("want at most %v times the limit and %d refused", tc.factor, tc.refused)
				}
			})
		})
	}
}
