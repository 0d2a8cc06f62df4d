package limiter

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/internal/fair"
)

type rig struct {
	*Limiter
	t *testing.T
}

func inBubble(t *testing.T, ceiling float64, test func(rig)) {
	synctest.Test(t, func(t *testing.T) { test(rig{New(ceiling, func(float64) {}), t}) })
}

func (r rig) turn() Turn {
	turn, err := r.Wait(r.t.Context(), fair.Normal)
	if err != nil {
		r.t.Error(err)
	}
	return turn
}

func (r rig) calls(n int, outcome Outcome) {
	for range n {
		r.turn().Report(outcome, 0)
	}
}

// wantGap checks the spacing of the next two calls.
func (r rig) wantGap(want time.Duration) {
	r.t.Helper()
	first := r.turn()
	if got := r.turn().start.Sub(first.start); (got - want).Abs() > time.Microsecond {
		r.t.Errorf("calls start %v apart, want %v", got, want)
	}
}

// backlog queues n calls, and returns a function that abandons them.
func (r rig) backlog(n int, priority fair.Priority) (cancel func()) {
	ctx, stop := context.WithCancel(r.t.Context())
	var waiters sync.WaitGroup
	for range n {
		waiters.Go(func() { _, _ = r.Wait(ctx, priority) })
	}
	synctest.Wait()
	return func() { stop(); waiters.Wait() }
}

func TestRateFollowsOutcomes(t *testing.T) {
	for name, tc := range map[string]struct {
		ceiling float64
		history func(rig)
		want    float64
	}{
		"it starts at 50":           {0, func(rig) {}, 50},
		"each success adds":         {0, func(r rig) { r.calls(1000, Success) }, 80},
		"up to 200":                 {0, func(r rig) { r.calls(6000, Success) }, 200},
		"or the user's ceiling":     {0.1, func(r rig) { r.calls(10, Success) }, 0.1},
		"throttling halves":         {0, func(r rig) { r.calls(2, Throttled) }, 12.5},
		"down to one in 2 s":        {0, func(r rig) { r.calls(20, Throttled) }, 0.5},
		"idleness restores":         {0, func(r rig) { r.calls(20, Throttled); time.Sleep(time.Minute) }, 50},
		"other kinds say nothing":   {0, func(r rig) { r.calls(20, Neutral) }, 50},
		"two suspects are let pass": {0, func(r rig) { r.calls(2, Suspect) }, 50},
		"suspects alone stop at 5":  {0, func(r rig) { r.calls(100, Suspect) }, 5},
		"a drought is one cut":      {0, func(r rig) { r.calls(20, Throttled); r.calls(1, Success) }, 25.03},
		"a trickle of calls is idleness too": {0, func(r rig) {
			r.calls(20, Throttled)
			for range 6 {
				time.Sleep(10 * time.Second)
				r.calls(1, Success)
			}
		}, 50.03},
		"a success between suspects does not clear them": {0, func(r rig) {
			r.calls(2, Suspect)
			r.calls(1, Success)
			r.calls(2, Suspect)
		}, 25.015},
		"calls from before a cut neither cut nor raise": {0, func(r rig) {
			a, b, c := r.turn(), r.turn(), r.turn()
			a.Report(Throttled, 0)
			b.Report(Throttled, 0)
			c.Report(Success, 0)
		}, 25},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, tc.ceiling, func(r rig) {
				tc.history(r)
				r.wantGap(time.Duration(float64(time.Second) / tc.want))
			})
		})
	}
}

func TestACutPausesThoseWhoAlreadyWait(t *testing.T) {
	inBubble(t, 0, func(r rig) {
		first := r.turn()
		next := make(chan Turn)
		go func() { next <- r.turn() }()
		synctest.Wait()
		first.Report(Throttled, time.Hour)
		if got := (<-next).start.Sub(first.start); got != time.Hour {
			r.t.Errorf("the waiting call started after %v, want the hour that the cloud asked for", got)
		}
	})
}

func TestANewcomerOvertakesABacklog(t *testing.T) {
	for _, priority := range []fair.Priority{fair.Normal, fair.Low} {
		inBubble(t, 1, func(r rig) {
			defer r.backlog(100, priority)()
			for range 10 {
				start := time.Now()
				if got := r.turn().start.Sub(start); got > 2*time.Second {
					r.t.Errorf("behind a backlog (patient: %v) it waited %v, want two turns at most", priority, got)
				}
			}
		})
	}
}

func TestPatientCallsDoNotStarve(t *testing.T) {
	inBubble(t, 1, func(r rig) {
		defer r.backlog(100, fair.Normal)()
		start := time.Now()
		if _, err := r.Wait(r.t.Context(), fair.Low); err != nil || time.Since(start) != 8*time.Second {
			r.t.Errorf("it waited %v (%v), want %d turns", time.Since(start), err, 8)
		}
	})
}

func TestUnusedTurnsCostNothing(t *testing.T) {
	inBubble(t, 1, func(r rig) {
		first := r.turn()
		ctx, cancel := context.WithTimeout(r.t.Context(), time.Millisecond)
		defer cancel()
		if _, err := r.Wait(ctx, fair.Normal); !errors.Is(err, context.DeadlineExceeded) {
			r.t.Errorf("got %v, want the context's error", err)
		}
		r.turn().Return()
		if got := r.turn().start.Sub(first.start); got != time.Second {
			r.t.Errorf("the next call started after %v, want 1s", got)
		}
	})
}
