package providertest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const doNotRetry = "do not retry, since that hides throttling from the limiter, and turn off the SDK's own retries"

const (
	// timingSlack is the least delay that counts as a pause between attempts.
	timingSlack = 10 * time.Millisecond
	// attemptSamples is how many single attempts show how much the cloud's speed varies.
	attemptSamples = 20
	// A sign of a retry must recur every time: maxRepeats times, or minRepeats times if
	// those calls add up to convincingDelay.
	minRepeats, maxRepeats = 2, 10
	convincingDelay        = 3 * time.Second
)

func (s *suite) refusalsAreNotRepeated(ctx context.Context) error {
	if s.Refuse == nil {
		return errNoRefuse
	}
	// The limiter of a wrapped provider waits after a refusal, which would look like a retry.
	defer func(caps cloudprovider.Capabilities) { s.caps = caps }(s.caps)
	s.caps = s.unwrapped
	judgedAny := false
	err := s.withEachProbe(ctx, func(p probe) error {
		judged, err := s.isNotRepeated(ctx, p)
		judgedAny = judgedAny || judged
		return err
	})
	if err == nil && !judgedAny {
		return skipped("no call could be judged")
	}
	return err
}

// refusal is a call that the cloud refused.
type refusal struct {
	cost
	kind error
	// answer is the kind in words.
	answer string
}

// trial compares the refusals of one call with single attempts at it.
type trial struct {
	*suite
	probe probe
	// A denial is only a yardstick. An SDK may rightly follow it with a new token.
	success, denial cost
}

// isNotRepeated tries the success last, when no cache is warm and a write has still to be made.
func (s *suite) isNotRepeated(ctx context.Context, p probe) (judged bool, _ error) {
	refusals := []refusal{
		{kind: cloudprovider.ErrDenied, answer: "a denial"},
		{kind: cloudprovider.ErrThrottled, answer: "throttling"},
		{answer: "an internal error"},
	}
	for i := range refusals {
		r, refused := &refusals[i], false
		if r.cost, refused = s.measureRefused(ctx, p, r.kind); !refused {
			s.note("%s was not judged, since it does not fail on %s.", p.method, r.answer)
			return false, nil
		}
		if r.took >= s.Patience {
			sign := fmt.Sprint("went on for ", s.Patience)
			if sent := r.totalRequests(); sent > 1 {
				sign += fmt.Sprintf(", and sent %d requests", sent)
			}
			return true, fmt.Errorf("on %s, %s %s; %s", r.answer, p.method, sign, doNotRetry)
		}
	}
	t := trial{suite: s, probe: p, denial: refusals[0].cost, success: s.measure(ctx, p)}
	if err := t.success.err; err != nil && cloudprovider.RetryAfter(err) == 0 {
		s.note("%s was not judged, since it fails anyway: %v.", p.method, err)
		return false, nil
	}
	if p.confirm != nil && t.success.err == nil {
		_ = p.confirm() // Other checks judge the write. The next probe only needs it to be over.
	}
	if t.success.totalRequests() == 0 {
		s.note("Some calls were judged by time alone. To find retries that make no pause, set Harness.CountRequests.")
	}
	for _, r := range refusals[1:] {
		for _, find := range []func(context.Context, refusal) string{t.extraRequests, t.extraTime} {
			if sign := find(ctx, r); sign != "" {
				return true, fmt.Errorf("on %s, %s %s; %s", r.answer, p.method, sign, doNotRetry)
			}
		}
	}
	return true, nil
}

// attempts is how often the call may rightly reach the provider.
func (t trial) attempts() int {
	if t.probe.fallsBack {
		return 2
	}
	return 1
}

// extraRequests describes the requests that a refusal takes beyond those of a success, if any.
func (t trial) extraRequests(ctx context.Context, r refusal) string {
	for _, sort := range slices.Sorted(maps.Keys(r.requests)) {
		needed := max(1, t.success.requests[sort])
		allowed := t.attempts() * needed
		tooMany := func(c cost) bool { return c.requests[sort] > allowed }
		if !tooMany(r.cost) {
			continue
		}
		// Stray requests do not explain so many, and a long backoff is dear to repeat.
		blatant := r.requests[sort] >= 3*allowed && r.took >= convincingDelay
		if blatant || t.recurs(ctx, r.kind, tooMany) {
			return fmt.Sprintf("sent %d requests (%s), where a success takes %d", r.requests[sort], sort, needed)
		}
	}
	return ""
}

// extraTime describes the time that a refusal takes beyond its requests, if a retry explains it.
func (t trial) extraTime(ctx context.Context, r refusal) string {
	// A success may wait long for the cloud, and a denial may be retried too.
	once, sample := t.success.took, func() cost { return t.measure(ctx, t.probe) }
	if t.denial.took <= once {
		once, sample = t.denial.took, func() cost {
			c, _ := t.measureRefused(ctx, t.probe, cloudprovider.ErrDenied)
			return c
		}
	}
	shortest := r.took
	tooLong := func(c cost) bool {
		shortest = min(shortest, c.took)
		trips := max(t.attempts(), c.totalRequests())
		return c.totalRequests() != 1 && c.took > time.Duration(trips)*once*3/2+timingSlack
	}
	for n := 0; n < attemptSamples && tooLong(r.cost); n++ {
		once = max(once, sample().took)
	}
	if !tooLong(r.cost) || !t.recurs(ctx, r.kind, tooLong) {
		return ""
	}
	// The last of several attempts begins in the second half of the call.
	if !t.getsThrough(ctx, r.kind, shortest*2/5) {
		t.note("%s is slow to fail on %s, but makes no second attempt.", t.probe.method, r.answer)
		return ""
	}
	return fmt.Sprintf("took %v, where one attempt takes %v",
		r.took.Round(time.Millisecond), once.Round(time.Millisecond))
}

// recurs rules out chance: a pause of this process, or a request that is not the call's.
func (t trial) recurs(ctx context.Context, kind error, sign func(cost) bool) bool {
	var total time.Duration
	for n := 0; n < minRepeats || n < maxRepeats && total < convincingDelay; n++ {
		if !timing.Sleep(ctx, timingSlack) {
			return false
		}
		c, refused := t.measureRefused(ctx, t.probe, kind)
		if !refused {
			break // The provider remembers that it has made this write.
		}
		if !sign(c) {
			return false
		}
		total += c.took
	}
	return true
}

// getsThrough tells a retry from a cloud that is slow to refuse. It ends the refusal
// while the call runs, which only a later attempt can notice.
func (t trial) getsThrough(ctx context.Context, kind error, after time.Duration) bool {
	ctx, cancel := context.WithTimeout(ctx, 10*t.Patience)
	defer cancel()
	interrupted := func() error {
		restore := sync.OnceFunc(t.Refuse(kind))
		defer restore()
		defer time.AfterFunc(after, restore).Stop()
		_, err := t.probe.call(ctx)
		return err
	}
	// A busy machine may end the refusal too late.
	for range 1 + minRepeats {
		err := interrupted()
		if err == nil {
			return true
		}
		// A write that has been made may fail when it is repeated.
		if !t.probe.reads {
			_, repeated := t.probe.call(ctx)
			if repeated != nil && errors.Is(cloudprovider.KindOf(err), cloudprovider.KindOf(repeated)) {
				return true
			}
		}
	}
	return false
}
