package loop_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/internal/loop"
)

const s = time.Second

var errFailed = errors.New("failed")

// running is a loop that notes when each piece of work began.
type running struct {
	*loop.Loop[string]
	t *testing.T

	mu     sync.Mutex
	starts []string
}

func play(t *testing.T, opts loop.Options, work loop.Func[string], story func(*running)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, began := &running{t: t}, time.Now()
		r.Loop = loop.New(opts, func(ctx context.Context, key string) error {
			r.mu.Lock()
			r.starts = append(r.starts, fmt.Sprint(key, "@", time.Since(began)))
			r.mu.Unlock()
			return work(ctx, key)
		})
		ctx, stop := context.WithCancel(t.Context())
		var ran sync.WaitGroup
		ran.Go(func() { r.Run(ctx) })
		defer ran.Wait()
		defer stop()
		synctest.Wait()
		story(r)
	})
}

func (r *running) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (r *running) started() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.starts)
}

func (r *running) want(starts string) {
	r.t.Helper()
	if got := strings.Join(r.started(), " "); got != starts {
		r.t.Errorf("work began as %q, want %q", got, starts)
	}
}

// takes returns work that ends with err after d, or with its context.
func takes(d time.Duration, err error) loop.Func[string] {
	return func(ctx context.Context, _ string) error {
		timed, cancel := context.WithTimeout(ctx, d)
		defer cancel()
		<-timed.Done()
		return errors.Join(err, ctx.Err())
	}
}

func TestAKeyNeverRunsTwiceAtOnce(t *testing.T) {
	play(t, loop.Options{}, takes(s, nil), func(r *running) {
		for range 3 {
			r.Add("a")
		}
		r.pass(time.Hour)
		r.want("a@0s a@1s")
	})
}

func TestPlans(t *testing.T) {
	in := func(d time.Duration) time.Time { return time.Now().Add(d) }
	for name, tc := range map[string]struct {
		then func(*running)
		want string
	}{
		"a sooner time wins":      {func(r *running) { r.AddAfter("a", 2*s) }, "a@2s"},
		"a later time is ignored": {func(r *running) { r.AddAfter("a", 9*s) }, "a@5s"},
		"Reschedule postpones":    {func(r *running) { r.Reschedule("a", in(9*s), loop.Low) }, "a@9s"},
		"Cancel drops the plan":   {func(r *running) { r.Cancel("a") }, ""},
		"other keys keep theirs":  {func(r *running) { r.AddAfter("b", 7*s); r.AddAfter("c", s) }, "c@1s a@5s b@7s"},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, loop.Options{}, takes(s, nil), func(r *running) {
				r.AddAfter("a", 5*s)
				tc.then(r)
				r.pass(time.Hour)
				r.want(tc.want)
			})
		})
	}
}

func TestFailuresBackOffUntilCanceled(t *testing.T) {
	play(t, loop.Options{MaxRetry: 4 * s}, takes(0, errFailed), func(r *running) {
		r.Add("a")
		r.pass(12 * s)
		if got := r.Failures("a"); got != 5 {
			t.Errorf("got %d failures, want 5", got)
		}
		r.Cancel("a")
		r.pass(8 * s)
		r.Add("a")
		r.pass(s)
		r.want("a@0s a@1s a@3s a@7s a@11s a@20s a@21s")
	})
}

func TestPendingWorkKeepsItsFailures(t *testing.T) {
	results := []error{errFailed, loop.ErrPending, nil}
	work := func(context.Context, string) (err error) {
		err, results = results[0], results[1:]
		return err
	}
	play(t, loop.Options{}, work, func(r *running) {
		r.Add("a")
		r.pass(time.Minute)
		kept := r.Failures("a")
		r.Add("a")
		r.pass(s)
		r.want("a@0s a@1s a@1m0s")
		if kept != 1 || r.Failures("a") != 0 {
			t.Errorf("got %d failures while pending and %d after a success, want 1 and 0", kept, r.Failures("a"))
		}
	})
}

func TestWorkEndsEarly(t *testing.T) {
	play(t, loop.Options{Timeout: 10 * s}, takes(time.Hour, nil), func(r *running) {
		r.Add("a")
		r.pass(15 * s)
		r.Interrupt("a")
		r.pass(3 * s)
		r.Cancel("a")
		r.pass(time.Hour)
		r.want("a@0s a@11s a@17s")
	})
}

func TestNewWorkOvertakesABacklog(t *testing.T) {
	for _, backlog := range []loop.Priority{loop.Normal, loop.Low} {
		play(t, loop.Options{Limit: 1}, takes(s, nil), func(r *running) {
			for i := range 100 {
				r.AddAt(fmt.Sprint(i), time.Now(), backlog)
			}
			r.Add("new")
			r.pass(2 * s)
			if !slices.ContainsFunc(r.started(), func(start string) bool { return strings.HasPrefix(start, "new@") }) {
				t.Errorf("behind a backlog of priority %d, work began as %q", backlog, r.started())
			}
		})
	}
}

func TestLowWorkIsNotStarved(t *testing.T) {
	play(t, loop.Options{Limit: 1}, takes(s, nil), func(r *running) {
		for i := range 100 {
			r.Add(fmt.Sprint(i))
		}
		r.AddAt("low", time.Now(), loop.Low)
		r.pass(8 * s)
		if !slices.Contains(r.started(), "low@8s") {
			t.Errorf("work began as %q, want the Low key in the eighth turn", r.started())
		}
	})
}

func TestAddingAKeyThatIsDueRaisesItsPriority(t *testing.T) {
	play(t, loop.Options{Limit: 1}, takes(s, nil), func(r *running) {
		for _, key := range []string{"a", "b", "c"} {
			r.AddAt(key, time.Now(), loop.Low)
		}
		r.pass(s / 2)
		r.Add("c")
		r.AddAt("c", time.Now(), loop.Low)
		r.pass(time.Minute)
		r.want("a@0s c@1s b@2s")
	})
}

func TestWorkThatHangsLeavesRoom(t *testing.T) {
	for backlog, hanging := range map[loop.Priority]int{loop.Normal: 19, loop.Low: 5} {
		play(t, loop.Options{Limit: 20}, takes(time.Hour, nil), func(r *running) {
			for i := range 100 {
				r.AddAt(fmt.Sprint(i), time.Now(), backlog)
			}
			r.pass(2 * s)
			r.Add("new")
			r.pass(s)
			if got := r.started(); len(got) != hanging+1 || got[hanging] != "new@2s" {
				t.Errorf("work began as %q, want %d that hang and then the new key", got, hanging)
			}
		})
	}
}

func TestTheLimitCanChange(t *testing.T) {
	play(t, loop.Options{Limit: 1}, takes(time.Hour, nil), func(r *running) {
		r.Add("a")
		r.Add("b")
		r.pass(s)
		r.SetLimit(2)
		r.pass(s)
		r.want("a@0s b@1s")
	})
}

func TestNothingRunsOutsideRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ran []string
		l := loop.New(loop.Options{}, func(_ context.Context, key string) error {
			time.Sleep(time.Minute)
			ran = append(ran, key)
			return nil
		})
		l.Add("before")
		time.Sleep(time.Hour)
		if len(ran) > 0 {
			t.Error("work began before Run")
		}
		ctx, stop := context.WithTimeout(t.Context(), s)
		defer stop()
		l.Run(ctx)
		if len(ran) != 1 {
			t.Error("Run returned before its work")
		}
		l.Add("after")
		time.Sleep(time.Hour)
		if len(ran) != 1 {
			t.Error("work began after Run")
		}
	})
}
