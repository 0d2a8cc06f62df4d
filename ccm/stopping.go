package ccm

import (
	"context"
	"errors"
	"fmt"

	"github.com/ccmkit/ccmkit/internal/access"
)

const stopFlag = "--stop-silent-nodes-after"

func (s *settings) checkStopFlags() error {
	switch opts := s.lifecycle; {
	case opts.StopSilentAfter < 0:
		return fmt.Errorf("%s is %v; use a positive duration, such as 60s", stopFlag, opts.StopSilentAfter)
	case opts.MaxStopsPerHour < 0:
		return fmt.Errorf("--max-stops-per-hour is %d; use a positive number", opts.MaxStopsPerHour)
	case opts.StopSilentAfter > 0 && !opts.Fence:
		return errors.New(stopFlag + " needs --fence-dead-nodes, without which a stopped machine keeps its disks; give both")
	case opts.MaxStopsPerHour > 0 && opts.StopSilentAfter == 0:
		return errIgnored("--max-stops-per-hour", "no machine is ever stopped; add "+stopFlag)
	}
	return nil
}

// checkStopping fails if machines are to be stopped, and could not be stopped or fenced.
func checkStopping(ctx context.Context, p parts) error {
	switch hooks := p.Upstream; {
	case p.lifecycle.StopSilentAfter == 0:
		return nil
	case p.cloud.Capabilities().Power == nil:
		return fmt.Errorf("provider %q cannot stop machines; remove %s, or give it the Power capability, "+
			"which for an upstream provider is ccm.Options.Upstream.Power", p.cloud.Name(), stopFlag)
	case hooks.Power != nil && !hooks.TrustShutdown && hooks.Refine == nil:
		return fmt.Errorf("%s would stop machines and never fence them, since this provider's \"shut down\" may mean suspended; "+
			"add --trust-provider-shutdown if it never does", stopFlag)
	}
	return access.Check(ctx, access.StoppingRules(p.client)...)
}
