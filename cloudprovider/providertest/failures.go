package providertest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// hangTimeout is the deadline of a call to a cloud that does not answer.
const hangTimeout = 200 * time.Millisecond

const errNoRefuse = skipped("set Harness.Refuse")

func failureChecks() []check {
	refusal := func(kind error) func(*suite, context.Context) error {
		return func(s *suite, ctx context.Context) error { return s.refusalIsAnError(ctx, kind) }
	}
	return []check{
		{"a cancelled call gives no false answer", (*suite).cancelledCalls},
		{"a call returns when its context ends", (*suite).hungCalls},
		{"a cache is used only where it is allowed", (*suite).cachesAreAllowed},
		{"a refused call is not repeated", (*suite).refusalsAreNotRepeated},
		{"throttling has its kind", refusal(cloudprovider.ErrThrottled)},
		{"a denial has its kind", refusal(cloudprovider.ErrDenied)},
		{"an internal error has no kind", refusal(nil)},
	}
}

// try makes the call, and checks that it fails with a kind, which may be none.
func (s *suite) try(ctx context.Context, p probe, situation string, kind error) error {
	lie, err := p.call(ctx)
	if err == nil && p.confirm != nil {
		lie = lieIf(p.confirm() != nil, "reports success")
	}
	if whole, ok := errors.AsType[*callError](err); ok {
		err = whole.cause
	}
	// A call that ran out of time did not pass the refusal on.
	if kind != nil && err != nil && cloudprovider.KindOf(err) == nil && ctx.Err() == nil {
		s.seen.kindless = cmp.Or(s.seen.kindless, err)
		if s.ErrorsLackKinds {
			s.note("Some errors had no kind, which Harness.ErrorsLackKinds excuses.")
		}
	}
	switch got := cloudprovider.KindOf(err); {
	case err == nil && lie != "":
		if p.ofBalancer {
			s.seen.doubtBalancers(p.method + " " + lie + " although " + situation)
		}
		return fmt.Errorf("%s %s although %s; pass the context on and return the error, which is never an answer",
			p.method, lie, situation)
	case err == nil:
		return nil
	case kind == nil && got != nil:
		return fmt.Errorf("%s returns the kind %q when %s: %w; give it no kind, since the outcome is unknown",
			p.method, got.Error(), situation, err)
	case kind != nil && !s.hasKind(err, kind):
		remedy := "give it that kind with cloudprovider.WithKind"
		if s.origin != nil {
			remedy = "give it that kind in upstream.Options.Classify, or set Harness.ErrorsLackKinds"
		}
		return fmt.Errorf("%s does not return the kind %q when %s: %w; %s",
			p.method, kind.Error(), situation, err, remedy)
	}
	return nil
}

func (s *suite) cancelledCalls(ctx context.Context) error {
	cancelled, cancel := context.WithCancel(ctx)
	cancel()
	return s.withEachProbe(ctx, func(p probe) error { return s.try(cancelled, p, "its context was cancelled", nil) })
}

// whileRefusing makes a call while the cloud refuses every request.
func (s *suite) whileRefusing(ctx context.Context, kind error, call func(context.Context)) {
	restore := sync.OnceFunc(s.Refuse(kind))
	defer restore()
	// A call that retries and ignores its context returns only once the cloud is restored.
	defer time.AfterFunc(3*s.Patience, restore).Stop()
	ctx, cancel := context.WithTimeout(ctx, s.Patience)
	defer cancel()
	call(ctx)
}

func (s *suite) refusalIsAnError(ctx context.Context, kind error) error {
	if s.Refuse == nil {
		return errNoRefuse
	}
	return s.withEachProbe(ctx, func(p probe) (breach error) {
		s.whileRefusing(ctx, kind, func(ctx context.Context) { breach = s.try(ctx, p, "the cloud refuses it", kind) })
		if errors.Is(breach, context.DeadlineExceeded) {
			return fmt.Errorf("%s went on for %v although the cloud refuses it; %s", p.method, s.Patience, doNotRetry)
		}
		return breach
	})
}

func (s *suite) hungCalls(ctx context.Context) error {
	if s.Hang == nil {
		return skipped("set Harness.Hang")
	}
	return s.withProbes(ctx, func(probes []probe) error {
		var together []probe
		var breaches []error
		for _, p := range probes {
			if p.ofBalancer {
				breaches = append(breaches, s.tryHung(ctx, p))
			} else {
				together = append(together, p)
			}
		}
		return errors.Join(append(breaches, s.tryHung(ctx, together...))...)
	})
}

func (s *suite) tryHung(ctx context.Context, probes ...probe) error {
	restore := sync.OnceFunc(s.Hang())
	defer restore()
	// A call that ignores its context returns only once the cloud is restored.
	overdue := make(chan struct{})
	defer time.AfterFunc(hangTimeout+s.Patience, func() { close(overdue); restore() }).Stop()
	ctx, cancel := context.WithTimeout(ctx, hangTimeout)
	defer cancel()
	return atOnce(len(probes), func(i int) error {
		breach := s.try(ctx, probes[i], "the cloud did not answer", nil)
		select {
		case <-overdue:
			return fmt.Errorf("%s was still running %v after its deadline; pass the context to every request and wait",
				probes[i].method, s.Patience)
		default:
			return breach
		}
	})
}
