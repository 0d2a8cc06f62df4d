package limiter_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/internal/fair"
	"github.com/ccmkit/ccmkit/internal/limiter"
)

// writeAll makes count writes at once, each until it succeeds, and returns how long that took.
func writeAll(t *testing.T, l *limiter.Limiter, count int, write func(i int) limiter.Outcome) time.Duration {
	began := time.Now()
	var all sync.WaitGroup
	for i := range count {
		all.Go(func() {
			for outcome := limiter.Busy; outcome != limiter.Success; {
				turn, err := l.Wait(t.Context(), fair.Normal)
				if err != nil {
					t.Error(err)
					return
				}
				outcome = write(i)
				turn.Report(outcome, 0)
			}
		})
	}
	all.Wait()
	return time.Since(began)
}

func adapting() *limiter.Limiter {
	l := limiter.New(0, func(float64) {})
	l.AdaptOverlap()
	return l
}

func succeedsAfter(d time.Duration) limiter.Outcome {
	time.Sleep(d)
	return limiter.Success
}

func TestWritesOfUnevenLengthStillOverlap(t *testing.T) {
	for name, takes := range map[string]func(i int) time.Duration{
		"instant":             func(int) time.Duration { return 0 },
		"3 to 20 s":           func(i int) time.Duration { return 3*time.Second + time.Duration(i*7919%17000)*time.Millisecond },
		"some are very quick": func(i int) time.Duration { return time.Duration(min(i%5, 1))*10*time.Second + 10*time.Millisecond },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				took := writeAll(t, adapting(), 300, func(i int) limiter.Outcome { return succeedsAfter(takes(i)) })
				if took > 45*time.Second {
					t.Errorf("300 writes took %v", took)
				}
			})
		})
	}
}

func TestLostWritesRunOneAtATimeForAWhile(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, write := adapting(), func(int) limiter.Outcome { return succeedsAfter(time.Second) }
		writeAll(t, l, 20, write)
		l.ReportLost()
		if took := writeAll(t, l, 30, write); took < 30*time.Second {
			t.Errorf("after a loss, 30 writes took %v", took)
		}
		if took := writeAll(t, l, 30, write); took > 6*time.Second {
			t.Errorf("the next 30 took %v", took)
		}
	})
}

func TestOneAtATimeAWriteThatHangsOrIsDroppedHoldsUpNobody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, write := adapting(), func(int) limiter.Outcome { return succeedsAfter(time.Second) }
		writeAll(t, l, 1, write)
		l.ReportLost()
		dropped, _ := l.Wait(context.Background(), fair.Normal)
		dropped.Return()
		_, _ = l.Wait(context.Background(), fair.Normal) // It never ends.
		if took := writeAll(t, l, 5, write); took > 9*time.Second {
			t.Errorf("5 writes took %v", took)
		}
	})
}
