package batch

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/internal/call"
)

// doubler answers with twice the question. A negative question hangs its call.
type doubler struct {
	mu    sync.Mutex
	sizes []int
}

func (d *doubler) answer(ctx context.Context, questions []int) ([]int, error) {
	d.mu.Lock()
	d.sizes = append(d.sizes, len(questions))
	d.mu.Unlock()
	var answers []int
	for _, q := range questions {
		if q < 0 {
			<-ctx.Done()
			return nil, ctx.Err()
		}
		answers = append(answers, 2*q)
	}
	return answers, nil
}

func TestQuestionsShareCalls(t *testing.T) {
	for _, tc := range []struct {
		name      string
		opts      Options
		questions int
		gap       time.Duration
		sizes     []int
		took      time.Duration
	}{
		{"one waits for quiet", Options{MaxSize: 100}, 1, 0, []int{1}, 250 * time.Millisecond},
		{"a burst is cut to size", Options{MaxSize: 100}, 250, 0, []int{50, 100, 100}, 250 * time.Millisecond},
		{"a trickle leaves each second", Options{MaxSize: 100}, 40, 60 * time.Millisecond, []int{6, 17, 17}, 2590 * time.Millisecond},
		{"size one waits for nothing", Options{MaxSize: 1}, 3, 0, []int{1, 1, 1}, 0},
		{"no size limit", Options{Quiet: time.Millisecond}, 500, 0, []int{500}, time.Millisecond},
	} {
		t.Run(tc.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var d doubler
				var callers sync.WaitGroup
				b, start := New(tc.opts, d.answer), time.Now()
				for q := range tc.questions {
					callers.Go(func() {
						time.Sleep(time.Duration(q) * tc.gap)
						if got, err := b.Do(t.Context(), q); got != 2*q || err != nil {
							t.Errorf("Do(%d) = %d, %v", q, got, err)
						}
					})
				}
				callers.Wait()
				slices.Sort(d.sizes)
				if took := time.Since(start); !slices.Equal(d.sizes, tc.sizes) || took != tc.took {
					t.Errorf("calls of %v in %v, want %v in %v", d.sizes, took, tc.sizes, tc.took)
				}
			})
		})
	}
}

func TestHungCallHoldsUpOthersOnlyUnderACap(t *testing.T) {
	for limit, want := range map[int]time.Duration{0: 0, 1: time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			b, start := New(Options{MaxSize: 1, MaxInFlight: limit}, new(doubler).answer), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			go func() { _, _ = b.Do(ctx, -1) }()
			synctest.Wait()
			if got, err := b.Do(t.Context(), 1); got != 2 || err != nil || time.Since(start) != want {
				t.Errorf("MaxInFlight %d: got %d, %v after %v, want 2 after %v", limit, got, err, time.Since(start), want)
			}
		})
	}
}

func TestCallOutlivesAllButItsLastCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d doubler
		b := New(Options{}, d.answer)
		impatient := func() {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			defer cancel()
			if _, err := b.Do(ctx, 1); !errors.Is(err, context.DeadlineExceeded) {
				t.Errorf("the caller who left got %v", err)
			}
		}
		impatient()
		go impatient()
		synctest.Wait()
		if got, err := b.Do(t.Context(), 2); got != 4 || err != nil || !slices.Equal(d.sizes, []int{2}) {
			t.Errorf("got %d, %v from calls of %v, want 4 from one call of 2", got, err, d.sizes)
		}
	})
}

func TestAloneSharesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := New(Options{}, new(doubler).answer)
		go func() { _, _ = b.Do(t.Context(), -1) }()
		synctest.Wait()
		if got, err := b.DoAlone(t.Context(), 3); got != 6 || err != nil {
			t.Errorf("DoAlone(3) = %d, %v", got, err)
		}
	})
}

func TestBrokenCallIsAnError(t *testing.T) {
	for want, fn := range map[string]Func[int, int]{
		"refused":                  func(context.Context, []int) ([]int, error) { return []int{1}, errors.New("refused") },
		"0 answers to 1 questions": func(context.Context, []int) ([]int, error) { return nil, nil },
		"panicked: oops":           func(context.Context, []int) ([]int, error) { panic("oops") },
	} {
		if _, err := New(Options{MaxSize: 1}, fn).Do(t.Context(), 1); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestCallIsAsUrgentAndWantedAsAnyCaller(t *testing.T) {
	asked := 0
	wants := func(answer bool) func() bool { return func() bool { asked++; return answer } }
	got := merge([]call.Options{{Class: call.Retry, Wanted: wants(true)}, {Class: call.First, Wanted: wants(false)}, {Class: call.Background}})
	if got.Class != call.First || !got.Wanted() || asked != 2 {
		t.Errorf("class %v after asking %d callers, want a wanted first attempt after asking 2", got.Class, asked)
	}
	if got := merge([]call.Options{{Class: call.Retry, Wanted: wants(false)}}); got.Class != call.Retry || got.Wanted() {
		t.Errorf("class %v, want an unwanted retry", got.Class)
	}
}

func TestALoneCallerWhoLeavesGetsItsOwnCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d doubler
		tired := errors.New("tired of waiting")
		ctx, cancel := context.WithTimeoutCause(t.Context(), time.Second, tired)
		defer cancel()
		if _, err := New(Options{MaxSize: 1}, d.answer).Do(ctx, -1); !errors.Is(err, tired) {
			t.Errorf("got %v, want %v", err, tired)
		}
	})
}
