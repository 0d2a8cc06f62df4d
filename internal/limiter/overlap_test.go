package limiter_test

import (
	"context"
	"sync"
	"sync/atomic"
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
		"instant": func(int) time.Duration { return 0 },
		"3 to 20 s": func(i int) time.Duration {
			return 3*time.Second + time.Duration(i*7919%17000)*time.Millisecond
		},
		"some are very quick": func(i int) time.Duration {
			return time.Duration(min(i%5, 1))*10*time.Second + 10*time.Millisecond
		},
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

func TestFewWritesCollideBehindAnSDKThatRetries(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var locked atomic.Bool
		var calls, collisions atomic.Int64
		took := writeAll(t, adapting(), 100, func(int) limiter.Outcome {
			i := int(calls.Add(1)) // Unlike the order of goroutines, this is the same in every run.
			for retry := 0; locked.Swap(true); retry++ {
				collisions.Add(1)
				longest := time.Second << min(retry, 4)
				time.Sleep(time.Second + longest*time.Duration((i+retry)*37%100+1)/101)
			}
			defer locked.Store(false)
			return succeedsAfter(time.Second)
		})
		t.Logf("100 writes took %v, and collided %d times", took, collisions.Load())
		if collisions.Load() > 50 || took > 140*time.Second {
			t.Error("want at most 140 s and 50 collisions")
		}
	})
}

func TestTheOpeningDoesNotSlowAWriteThatComesByItself(t *testing.T) {
	for _, after := range []time.Duration{70 * time.Millisecond, 350 * time.Millisecond} {
		synctest.Test(t, func(t *testing.T) {
			l, slow := adapting(), func(int) limiter.Outcome { return succeedsAfter(5 * time.Second) }
			var crowd sync.WaitGroup
			crowd.Go(func() { writeAll(t, l, 20, slow) })
			time.Sleep(after)
			if waited := writeAll(t, l, 1, slow) - 5*time.Second; waited > 55*time.Millisecond {
				t.Errorf("a write that came %v after a crowd waited for %v", after, waited)
			}
			crowd.Wait()
		})
	}
}

func TestWritesThatFailForReasonsOfTheirOwnDoNotStayOneAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l, began := adapting(), time.Now()
		var calls atomic.Int64
		var all sync.WaitGroup
		for range 100 {
			all.Go(func() {
				turn, err := l.Wait(t.Context(), fair.Normal)
				if err != nil {
					t.Error(err)
					return
				}
				outcome := limiter.Neutral
				if calls.Add(1) == 1 {
					outcome = limiter.Success // With the others still running, that looks like a lock.
				}
				time.Sleep(time.Second)
				turn.Report(outcome, 0)
			})
		}
		all.Wait()
		if took := time.Since(began); took > 20*time.Second {
			t.Errorf("100 writes took %v", took)
		}
	})
}
