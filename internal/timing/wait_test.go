package timing

import (
	"context"
	"runtime"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestSleep(t *testing.T) {
	for _, tc := range []struct {
		name                string
		sleep, limit, takes time.Duration
		alive               bool
	}{
		{"in full", time.Second, time.Minute, time.Second, true},
		{"cut short", time.Minute, time.Second, time.Second, false},
		{"no time", 0, time.Minute, 0, true},
		{"overdue", -time.Second, time.Minute, 0, true},
		{"no time, and ended before", 0, 0, 0, false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), tc.limit)
				defer cancel()
				start := time.Now()
				if alive, took := Sleep(ctx, tc.sleep), time.Since(start); alive != tc.alive || took != tc.takes {
					t.Errorf("got %t after %v, want %t after %v", alive, took, tc.alive, tc.takes)
				}
			})
		})
	}
}

// With time.After in place of After, this crashes the race detector of Go 1.26.
func TestOverdueWaitsRunInParallelInABubble(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(4))
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		var waiters sync.WaitGroup
		for range 8 {
			waiters.Go(func() {
				for range 50_000 {
					<-After(-time.Second)
				}
			})
		}
		waiters.Wait()
		if took := time.Since(start); took != 0 {
			t.Errorf("overdue waits took %v", took)
		}
	})
}
