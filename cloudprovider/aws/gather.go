package aws

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"
)

// maxWindows bounds the wait of a round's first caller while others keep coming.
const maxWindows = 10

// gatherer makes one request for the callers that arrive close together. The
// request starts after the last of them has arrived, so no answer is older than
// its question.
type gatherer[K comparable, R any] struct {
	// window is the pause in arrivals that ends a round.
	window time.Duration
	// full is the number of keys that ends a round at once.
	full  int
	fetch func(context.Context, []K) (R, error)

	mu   sync.Mutex
	open *round[K, R]
}

type round[K comparable, R any] struct {
	keys    map[K]struct{}
	waiters int
	latest  time.Time
	timer   *time.Timer
	cancel  context.CancelFunc

	done   chan struct{}
	result R
	err    error
}

// get returns the result of a request that included keys. Other callers share
// that result, so it must not be changed.
func (g *gatherer[K, R]) get(ctx context.Context, keys ...K) (R, error) {
	var none R
	if err := ctx.Err(); err != nil {
		return none, err
	}
	r := g.join(ctx, keys)
	defer g.leave(r)
	select {
	case <-r.done:
		return r.result, r.err
	case <-ctx.Done():
		return none, ctx.Err()
	}
}

func (g *gatherer[K, R]) join(ctx context.Context, keys []K) *round[K, R] {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.open == nil {
		// The request lives while anyone waits for it, and not only its first caller.
		shared, cancel := context.WithCancel(context.WithoutCancel(ctx))
		g.open = &round[K, R]{
			keys: map[K]struct{}{}, latest: time.Now().Add(maxWindows * g.window),
			timer: time.NewTimer(g.window), cancel: cancel, done: make(chan struct{}),
		}
		go g.run(shared, g.open)
	}
	r := g.open
	r.waiters++
	for _, key := range keys {
		r.keys[key] = struct{}{}
	}
	wait := min(g.window, time.Until(r.latest))
	if len(r.keys) >= g.full {
		wait, g.open = 0, nil
	}
	r.timer.Reset(wait)
	return r
}

func (g *gatherer[K, R]) leave(r *round[K, R]) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.waiters--; r.waiters == 0 {
		g.seal(r)
		r.cancel()
	}
}

// seal lets no more callers join r. The caller holds mu.
func (g *gatherer[K, R]) seal(r *round[K, R]) {
	if g.open == r {
		g.open = nil
	}
}

func (g *gatherer[K, R]) run(ctx context.Context, r *round[K, R]) {
	defer close(r.done)
	select {
	case <-r.timer.C:
	case <-ctx.Done():
		return
	}
	g.mu.Lock()
	g.seal(r)
	g.mu.Unlock()
	defer func() {
		// cloudprovider.Wrap cannot recover from a panic in this goroutine.
		if cause := recover(); cause != nil {
			r.err = fmt.Errorf("a shared request panicked: %v", cause)
		}
	}()
	r.result, r.err = g.fetch(ctx, slices.Collect(maps.Keys(r.keys)))
}
