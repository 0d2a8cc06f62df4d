package cloudprovider

import (
	"errors"
	"time"
)

// The kinds of error. Test for one with [errors.Is], and give one to an error
// with [WithKind] or with %w. Later releases may add more.
//
// A write that fails with a kind did not take effect, except that a route may have
// been written in some of several tables (see [Route.Partial]), and a load balancer in
// part. An error of no kind is transient, and leaves it unknown whether the write took effect.
var (
	// ErrNotFound means that the cloud does not know the thing that was named.
	ErrNotFound = errors.New("not found")
	// ErrAlreadyExists means that the name, destination or device is taken.
	ErrAlreadyExists = errors.New("already exists")
	// ErrConflict means that the cloud is busy with the same thing, or that the
	// thing is in a state that will pass.
	ErrConflict = errors.New("conflict")
	// ErrThrottled means that the cloud wants fewer calls. See [Throttled].
	ErrThrottled = errors.New("throttled")
	// ErrQuota means that a limit on how many things may exist is reached.
	ErrQuota = errors.New("quota reached")
	// ErrInUse means that something else holds or depends on the thing.
	ErrInUse = errors.New("in use")
	// ErrDenied means that the credentials lack a permission, or that the thing
	// is protected.
	ErrDenied = errors.New("denied")
	// ErrInvalid means that the request can never succeed as it is.
	ErrInvalid = errors.New("invalid")
)

// kinds is in order of precedence, for an error that joins several.
var kinds = []error{ErrThrottled, ErrDenied, ErrQuota, ErrInvalid, ErrInUse, ErrConflict, ErrAlreadyExists, ErrNotFound}

// KindOf returns the kind of err, or nil if it has none.
func KindOf(err error) error {
	for _, kind := range kinds {
		if errors.Is(err, kind) {
			return kind
		}
	}
	return nil
}

// WithKind returns an error that has the given kind, reads like err and wraps
// it. If either argument is nil, it returns err.
func WithKind(err, kind error) error {
	if err == nil || kind == nil {
		return err
	}
	return &kindError{cause: err, kind: kind}
}

// Throttled is [WithKind] for [ErrThrottled], with the pause that the cloud
// asked for. Zero means that it named none.
func Throttled(err error, retryAfter time.Duration) error {
	if err == nil {
		return nil
	}
	return &kindError{cause: err, kind: ErrThrottled, retryAfter: max(retryAfter, 0)}
}

// RetryLater returns an error that reads like err and wraps it, and asks for the call
// to be repeated after a delay, as for a load balancer that is still being built.
// Unlike [Throttled], it holds up no call about anything else. Only the callers of
// [LoadBalancers] heed it.
func RetryLater(err error, delay time.Duration) error {
	if err == nil {
		return nil
	}
	return &laterError{cause: err, delay: max(delay, 0)}
}

// RetryAfter returns the pause given to [Throttled] or [RetryLater], or zero.
func RetryAfter(err error) time.Duration {
	switch err := err.(type) { //nolint:errorlint // errors.As would stop at the first kindError, which may name no pause.
	case *kindError:
		return max(err.retryAfter, RetryAfter(err.cause))
	case *laterError:
		return max(err.delay, RetryAfter(err.cause))
	case interface{ Unwrap() error }:
		return RetryAfter(err.Unwrap())
	case interface{ Unwrap() []error }:
		var longest time.Duration
		for _, cause := range err.Unwrap() {
			longest = max(longest, RetryAfter(cause))
		}
		return longest
	}
	return 0
}

type laterError struct {
	cause error
	delay time.Duration
}

func (e *laterError) Error() string { return e.cause.Error() }
func (e *laterError) Unwrap() error { return e.cause }

type kindError struct {
	cause, kind error
	retryAfter  time.Duration
}

func (e *kindError) Error() string   { return e.cause.Error() }
func (e *kindError) Unwrap() []error { return []error{e.kind, e.cause} }
