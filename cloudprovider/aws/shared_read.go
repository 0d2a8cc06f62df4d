package aws

import (
	"context"
	"slices"
	"time"

	"github.com/ccmkit/ccmkit/internal/batch"
)

// How long a shared read waits for one more caller.
const (
	// routeWindow bridges the gaps between Nodes that join one by one. Nothing
	// above the provider batches routes.
	routeWindow = 250 * time.Millisecond
	// lookupWindow is shorter, since stock controllers ask about one Node after
	// another and pay it each time.
	lookupWindow = 100 * time.Millisecond
	// followUpWindow is for reads whose callers come together, from a shared read.
	followUpWindow = 40 * time.Millisecond
)

// sharedRead makes one request for the keys of all callers that arrive close
// together. It starts after the last has arrived, so no answer is older than its
// question. Each caller gets the whole result, and must not change it.
type sharedRead[K, R any] struct{ batcher *batch.Batcher[[]K, R] }

func newSharedRead[K, R any](window time.Duration, fetch func(context.Context, []K) (R, error)) sharedRead[K, R] {
	return sharedRead[K, R]{batch.New(batch.Options{Quiet: window}, func(ctx context.Context, callers [][]K) ([]R, error) {
		result, err := fetch(ctx, slices.Concat(callers...))
		return slices.Repeat([]R{result}, len(callers)), err
	})}
}

func (s sharedRead[K, R]) get(ctx context.Context, keys ...K) (R, error) {
	return s.batcher.Do(ctx, keys)
}
