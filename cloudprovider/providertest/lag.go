package providertest

import (
	"context"
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// noticeableLag is the least lag that is examined for a cache.
	noticeableLag = 100 * time.Millisecond
	// cacheRounds is how often lag must come and go as a cache would make it, since a
	// cloud's own lag varies.
	cacheRounds = 5
)

// change is something that happens in the cloud, which a read should then show.
type change struct {
	// method is the read, and event is what happens, such as "a stop".
	method, event string
	// stage makes what the change will happen to, anew each time.
	stage func() (stagedChange, error)
}

// stagedChange is a change that is about to happen.
type stagedChange struct {
	// before and after each read once, and return nil if they find the old or the new state.
	before, after func() error
	happen        func() error
}

// showsInTime returns for how long reads go on showing the old state. The cloud may
// lag for as long as Patience, but a cache is a breach unless upstream allows it.
func (s *suite) showsInTime(ctx context.Context, c change) (time.Duration, error) {
	staged, err := c.stage()
	if err != nil {
		return 0, err
	}
	lag, err := s.measureLag(ctx, c, staged)
	if err != nil || lag == 0 {
		return lag, err
	}
	s.note("%s shows %s after %v.", c.method, c.event, lag.Round(10*time.Millisecond))
	if lag < noticeableLag || s.origin != nil {
		return lag, nil
	}
	// Finding a cache by time is slow, so it comes last, and is done once for each read.
	again := readProbe(c.method, func(context.Context) (string, error) { return "", staged.after() })
	cached := s.seen.cachedReads.Has(c.method)
	if !cached && s.Refuse != nil {
		cached, _ = s.isCached(ctx, again) // In a cloud that lags, the old state may show again.
	}
	if !cached {
		if cached, err = s.lagIsACache(ctx, c, lag); !cached {
			return lag, err
		}
	}
	s.seen.cachedReads.Insert(c.method)
	return lag, fmt.Errorf("%s is late to show %s because it has a cache; %s", c.method, c.event, doNotCache)
}

// measureLag makes a change just after a read, and waits until a read shows it.
func (s *suite) measureLag(ctx context.Context, c change, staged stagedChange) (lag time.Duration, _ error) {
	if err := s.eventually(ctx, staged.before); err != nil {
		return 0, err
	}
	if err := staged.happen(); err != nil {
		return 0, err
	}
	happened, reads := time.Now(), 0
	stale := s.eventually(ctx, func() error {
		if reads++; reads > 1 {
			lag = max(time.Since(happened), time.Nanosecond)
		}
		return staged.after()
	})
	if stale != nil {
		return lag, fmt.Errorf("%s does not show %s after %v (%w); "+
			"if the cloud itself lags so long, raise Harness.Patience",
			c.method, c.event, s.Patience, stale)
	}
	return lag, nil
}

// lagIsACache tells a cache from a cloud that lags. A cache expires while nobody asks,
// and then shows a change at once.
func (s *suite) lagIsACache(ctx context.Context, c change, lag time.Duration) (bool, error) {
	for round := 1; ; round++ {
		staged, err := c.stage()
		if err != nil {
			return false, err
		}
		if !timing.Sleep(ctx, lag*5/4) {
			return false, ctx.Err()
		}
		if err := staged.happen(); err != nil {
			return false, err
		}
		if staged.after() != nil {
			_ = s.eventually(ctx, staged.after) // Cleaning up may need to see what was made.
			return false, nil
		}
		if round == cacheRounds {
			return true, nil
		}
		if staged, err = c.stage(); err != nil {
			return false, err
		}
		if asked, err := s.measureLag(ctx, c, staged); err != nil || asked < noticeableLag {
			return false, err
		}
	}
}
