package providertest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// hangTimeout is the deadline of a call to a cloud that does not answer.
const hangTimeout = 200 * time.Millisecond

func failureChecks() []check {
	refusal := func(kind error) func(*suite, context.Context) error {
		return func(s *suite, ctx context.Context) error { return s.refusalIsAnError(ctx, kind) }
	}
	return []check{
		{"a cancelled call gives no false answer", (*suite).cancelledCalls},
		{"a call returns when its context ends", (*suite).hungCalls},
		{"throttling has its kind", refusal(cloudprovider.ErrThrottled)},
		{"a denial has its kind", refusal(cloudprovider.ErrDenied)},
		{"an internal error has no kind", refusal(nil)},
	}
}

// probe is a call that is tried while the cloud cannot answer.
type probe struct {
	method string
	// call returns the provider's error. If it gave none, call says what was
	// untrue about its answer: a true one may have come from a cache.
	call func(context.Context) (lie string, err error)
}

// probes sets up a running machine with a route, and returns calls about them.
func (s *suite) probes(ctx context.Context) ([]probe, error) {
	m, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	probes, err := s.diskProbes(ctx)
	if err != nil {
		return nil, err
	}
	powerProbes, err := s.powerProbes(ctx)
	if err != nil {
		return nil, err
	}
	probes = append(probes, powerProbes...)
	if s.caps.Instances != nil {
		probes = append(probes, probe{"LookupInstances", func(ctx context.Context) (string, error) {
			status, err := s.lookupInstance(ctx, m.Node)
			return lieIf(status.State != cloudprovider.InstancePresent, "says that a running machine is "+status.State.String()), err
		}})
	}
	if s.caps.Metadata != nil {
		probes = append(probes, probe{"LookupMetadata", func(ctx context.Context) (string, error) {
			got, err := s.lookupMetadata(ctx, false, m.Node)
			if err != nil {
				return "", err
			}
			return lieIf(len(got[0].Addresses) == 0, "says that a running machine has no addresses"), got[0].Err
		}})
	}
	if s.caps.Routes == nil {
		return probes, nil
	}
	routeProbes, err := s.routeProbes(ctx, m)
	return append(probes, routeProbes...), err
}

func (s *suite) routeProbes(ctx context.Context, m *machine) ([]probe, error) {
	route, err := s.route(ctx, s.newDestination(s.ClusterCIDRs[0]), m)
	if err != nil {
		return nil, err
	}
	unrouted, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	destination := s.newDestination(s.ClusterCIDRs[0])
	// A write is confirmed under ctx, since its own context may have ended.
	return []probe{
		{"ListRoutes", func(ctx context.Context) (string, error) {
			routes, err := s.listRoutes(ctx, route.Destination)
			return lieIf(len(routes) == 0, "leaves out a route that exists"), err
		}},
		{"CreateRoute", func(callCtx context.Context) (string, error) {
			if _, err := s.createRoute(callCtx, destination, unrouted); err != nil {
				return "", err
			}
			_, err := s.awaitRoute(ctx, destination, unrouted)
			return lieIf(err != nil, "reports success"), nil
		}},
		{"DeleteRoute", func(callCtx context.Context) (string, error) {
			if err := s.caps.Routes.DeleteRoute(callCtx, cloudprovider.DeleteRouteRequest{ClusterName: s.ClusterName, Route: route}); err != nil {
				return "", err
			}
			return lieIf(s.awaitNoRoute(ctx, route) != nil, "reports success"), nil
		}},
	}, nil
}

func lieIf(untrue bool, lie string) string {
	if untrue {
		return lie
	}
	return ""
}

// try makes the call, and checks that it fails with a kind, which may be none.
func (s *suite) try(ctx context.Context, p probe, situation string, kind error) error {
	lie, err := p.call(ctx)
	if whole, ok := errors.AsType[*callError](err); ok {
		err = whole.cause
	}
	switch got := cloudprovider.KindOf(err); {
	case err == nil && lie != "":
		return fmt.Errorf("%s %s although %s; pass the context on and return the error, which is never an answer", p.method, lie, situation)
	case err == nil:
		return nil
	case kind == nil && got != nil:
		return fmt.Errorf("%s returns the kind %q when %s: %w; give it no kind, since the outcome is unknown", p.method, got.Error(), situation, err)
	case kind != nil && !s.hasKind(err, kind):
		return fmt.Errorf("%s does not return the kind %q when %s: %w; give it that kind with cloudprovider.WithKind", p.method, kind.Error(), situation, err)
	}
	return nil
}

func (s *suite) cancelledCalls(ctx context.Context) error {
	probes, err := s.probes(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	cancel()
	var breaches []error
	for _, p := range probes {
		breaches = append(breaches, s.try(ctx, p, "its context was cancelled", nil))
	}
	return errors.Join(breaches...)
}

func (s *suite) refusalIsAnError(ctx context.Context, kind error) error {
	if s.Refuse == nil {
		return nil
	}
	probes, err := s.probes(ctx)
	if err != nil {
		return err
	}
	return s.tryRefused(ctx, probes, kind)
}

func (s *suite) tryRefused(ctx context.Context, probes []probe, kind error) error {
	defer s.Refuse(kind)()
	var breaches []error
	for _, p := range probes {
		breaches = append(breaches, s.tryWithoutRetries(ctx, p, kind))
	}
	return errors.Join(breaches...)
}

func (s *suite) tryWithoutRetries(ctx context.Context, p probe, kind error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Patience)
	defer cancel()
	breach := s.try(ctx, p, "the cloud refuses it", kind)
	if errors.Is(breach, context.DeadlineExceeded) {
		return fmt.Errorf("%s went on for %v although the cloud refuses it; do not retry, since that hides throttling from the limiter", p.method, s.Patience)
	}
	return breach
}

func (s *suite) hungCalls(ctx context.Context) error {
	if s.Hang == nil {
		return nil
	}
	probes, err := s.probes(ctx)
	if err != nil {
		return err
	}
	return s.tryHung(ctx, probes)
}

func (s *suite) tryHung(ctx context.Context, probes []probe) error {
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
			return fmt.Errorf("%s was still running %v after its deadline; pass the context to every request and wait", probes[i].method, s.Patience)
		default:
			return breach
		}
	})
}
