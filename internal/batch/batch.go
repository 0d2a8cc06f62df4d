// Package batch lets questions that arrive within a moment share one call.
package batch

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/internal/call"
)

const (
	// defaultQuiet bridges the gaps of a client that makes 5 requests a second.
	defaultQuiet   = 250 * time.Millisecond
	defaultMaxWait = time.Second
)

// Options configure a [Batcher]. The zero value works.
type Options struct {
	// MaxSize is the most questions in one call. A full batch leaves at once, so
	// with 1 nothing waits. Zero means no limit.
	MaxSize int
	// Quiet is how long a batch waits for one more question. Zero means 250 ms.
	Quiet time.Duration
	// MaxWait is how long a batch may wait in all. Zero means 1 s.
	MaxWait time.Duration
	// MaxInFlight is the most calls at once. Zero means no limit, and then a
	// call that hangs holds up no other.
	MaxInFlight int
}

// Func returns one answer for each question, in order.
type Func[Q, A any] func(ctx context.Context, questions []Q) ([]A, error)

// Batcher gathers questions into calls. It has goroutines only while a caller
// waits, so it needs no starting or stopping.
type Batcher[Q, A any] struct {
	opts  Options
	fn    Func[Q, A]
	slots chan struct{}

	mu   sync.Mutex
	open *group[Q, A]
}

// group is the questions of one call. Batcher.mu guards it until it is sealed,
// and after that only waiting changes.
type group[Q, A any] struct {
	questions []Q
	pacing    []call.Options
	waiting   int
	deadline  time.Time
	timer     *time.Timer
	cancel    context.CancelFunc
	sealed    chan struct{}

	done    chan struct{}
	answers []A
	err     error
}

// New returns a Batcher that calls fn.
func New[Q, A any](opts Options, fn Func[Q, A]) *Batcher[Q, A] {
	opts.Quiet, opts.MaxWait = cmp.Or(opts.Quiet, defaultQuiet), cmp.Or(opts.MaxWait, defaultMaxWait)
	b := &Batcher[Q, A]{opts: opts, fn: fn}
	if opts.MaxInFlight > 0 {
		b.slots = make(chan struct{}, opts.MaxInFlight)
	}
	return b
}

// Do returns the answer to one question, or the error of its call.
//
// The call has the values of its first caller's context, and is canceled once
// all its callers have left. It is as urgent as the most urgent of them, and
// wanted while any wants it (see package call).
func (b *Batcher[Q, A]) Do(ctx context.Context, question Q) (A, error) {
	var none A
	if ctx.Err() != nil {
		return none, context.Cause(ctx)
	}
	if b.opts.MaxSize == 1 {
		// With nothing to share, a backlog need not have two goroutines for each question.
		answer, err := b.DoAlone(ctx, question)
		if ctx.Err() != nil {
			return none, context.Cause(ctx)
		}
		return answer, err
	}
	g, i := b.join(ctx, question)
	select {
	case <-g.done:
		if g.err != nil {
			return none, g.err
		}
		return g.answers[i], nil
	case <-ctx.Done():
		if b.leave(g) {
			<-g.done
		}
		return none, context.Cause(ctx)
	}
}

// DoAlone is Do in a call of its own, for a question that may be the reason why
// an earlier call hung.
func (b *Batcher[Q, A]) DoAlone(ctx context.Context, question Q) (A, error) {
	answers, err := b.call(ctx, []Q{question})
	if err != nil {
		var none A
		return none, err
	}
	return answers[0], nil
}

func (b *Batcher[Q, A]) join(ctx context.Context, question Q) (g *group[Q, A], index int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.open == nil {
		b.open = b.start(ctx)
	}
	g = b.open
	g.questions, g.pacing = append(g.questions, question), append(g.pacing, call.From(ctx))
	g.waiting++
	if len(g.questions) == b.opts.MaxSize {
		b.seal(g)
	} else {
		g.timer.Reset(min(b.opts.Quiet, time.Until(g.deadline)))
	}
	return g, len(g.questions) - 1
}

func (b *Batcher[Q, A]) start(ctx context.Context) *group[Q, A] {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	g := &group[Q, A]{
		deadline: time.Now().Add(b.opts.MaxWait),
		cancel:   cancel,
		sealed:   make(chan struct{}),
		done:     make(chan struct{}),
	}
	g.timer = time.AfterFunc(b.opts.Quiet, func() {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.seal(g)
	})
	go func() {
		defer close(g.done)
		defer cancel()
		<-g.sealed
		g.answers, g.err = b.call(call.With(ctx, merge(g.pacing)), g.questions)
	}()
	return g
}

// seal sends g on its way, unless it has left already.
func (b *Batcher[Q, A]) seal(g *group[Q, A]) {
	if b.open == g {
		b.open = nil
		g.timer.Stop()
		close(g.sealed)
	}
}

// leave reports whether the caller was the last, who must see the call end.
func (b *Batcher[Q, A]) leave(g *group[Q, A]) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if g.waiting--; g.waiting > 0 {
		return false
	}
	g.cancel()
	b.seal(g)
	return true
}

func (b *Batcher[Q, A]) call(ctx context.Context, questions []Q) (answers []A, err error) {
	if b.slots != nil {
		select {
		case b.slots <- struct{}{}:
			defer func() { <-b.slots }()
		case <-ctx.Done():
		}
	}
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	// The callers cannot recover a panic in a goroutine that is not theirs.
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("a batched call panicked: %v", cause)
		}
	}()
	answers, err = b.fn(ctx, questions)
	if err == nil && len(answers) != len(questions) {
		return nil, fmt.Errorf("a batched call gave %d answers to %d questions", len(answers), len(questions))
	}
	return answers, err
}

// merge returns the pacing of a call that serves them all. Every caller's Wanted
// is asked, so each can note when the call starts.
func merge(all []call.Options) call.Options {
	merged := call.Options{Class: call.Retry}
	for _, class := range []call.Class{call.Background, call.First} {
		if slices.ContainsFunc(all, func(o call.Options) bool { return o.Class == class }) {
			merged.Class = class
		}
	}
	// The first caller to run out of time would otherwise wait for the most tolerant.
	for _, o := range all {
		if o.Timeout > 0 && (merged.Timeout == 0 || o.Timeout < merged.Timeout) {
			merged.Timeout = o.Timeout
		}
	}
	merged.Wanted = func() bool {
		wanted := false
		for _, o := range all {
			wanted = o.Wanted == nil || o.Wanted() || wanted
		}
		return wanted
	}
	return merged
}
