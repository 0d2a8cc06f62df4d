package call

import "context"

type progressKey struct{}

// WithProgress returns a context in which [Progress] calls note, from any goroutine.
func WithProgress(ctx context.Context, note func()) context.Context {
	return context.WithValue(ctx, progressKey{}, note)
}

// Progress tells the caller of a call of many requests that one more was answered,
// so that a slow cloud is not taken for a hung one.
func Progress(ctx context.Context) {
	if note, ok := ctx.Value(progressKey{}).(func()); ok {
		note()
	}
}
