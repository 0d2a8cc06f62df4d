// Package call lets a controller tell cloudprovider.Wrap about a call through
// its context, so that the provider interfaces stay free of pacing.
package call

import (
	"context"
	"errors"
	"time"
)

const (
	// MaxPause is the longest that a cloud's "retry after" is obeyed. A gateway
	// may ask for hours, in which no dead machine would be noticed.
	MaxPause = 5 * time.Minute
	// LongPause is a "retry after" that an operator should hear of at once.
	LongPause = 30 * time.Second
)

// Class says how a call waits for the limiter.
type Class int

const (
	// First is a first attempt, or one that follows mere throttling.
	First Class = iota
	// Retry is for a key that failed before. It yields to first attempts, and
	// its errors of no kind do not slow the others down.
	Retry
	// Background is routine work that yields to first attempts.
	Background
	// Early is a first attempt for a key that may not be ready. Its errors of no
	// kind do not slow the others down.
	Early
)

// Options describe a call. The zero value is a first attempt that stays wanted.
type Options struct {
	Class Class
	// Wanted is asked once, after the wait for the limiter, just before the call
	// starts. If it says no, the call fails with ErrUnwanted.
	// It is also the place to check that a write's evidence is still fresh.
	Wanted func() bool
	// Timeout shortens the call's deadline, which starts with the call. Zero
	// leaves it as WrapOptions have it.
	Timeout time.Duration
	// RepeatsLost means that the call repeats a write which reported success, and was
	// undone by one that overlapped it.
	RepeatsLost bool
}

// ErrUnwanted means that the call never reached the cloud, because Wanted said no.
var ErrUnwanted = errors.New("the call is no longer wanted")

type key struct{}

// With returns a context whose cloud calls have the given options.
func With(ctx context.Context, opts Options) context.Context {
	return context.WithValue(ctx, key{}, opts)
}

// From returns the options given to With, or the zero value.
func From(ctx context.Context) Options {
	opts, _ := ctx.Value(key{}).(Options)
	return opts
}
