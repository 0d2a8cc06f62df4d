package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
)

// check is one rule of the contract. Its error says what was found, and after a
// semicolon what to do about it.
type check struct {
	rule string
	run  func(*suite, context.Context) error
}

// advisory makes a check only warn. It is for a rule that neither upstream nor the first
// release of the contract has, so that a provider that kept to those still passes.
func advisory(c check) check {
	return check{c.rule, func(s *suite, ctx context.Context) error {
		if err := c.run(s, ctx); err != nil {
			return warning{err}
		}
		return nil
	}}
}

// group is the checks of one capability.
type group struct {
	capability string
	// absence, unless empty, says why the provider lacks the capability.
	absence string
	// unmet, unless nil, says what the harness lacks for all of the checks.
	unmet  error
	checks []check
}

func (s *suite) groups() []group {
	of := func(capability string, offered bool, checks []check) group {
		g := group{capability: capability, checks: checks}
		if !offered {
			g.absence = "the provider lacks that capability"
		}
		return g
	}
	routes := of("Routes", s.caps.Routes != nil, routeChecks())
	disks := of("Disks", s.caps.Disks != nil, diskChecks())
	power := of("Power", s.caps.Power != nil, powerChecks())
	balancers := of("LoadBalancers", s.caps.LoadBalancers != nil, balancerChecks())
	resources := of("Resources", s.caps.Resources != nil, resourceChecks())
	if s.CreateDisk == nil {
		disks.unmet = errNoDisks
	}
	if s.CreateResource == nil {
		resources.unmet = errNoResources
	}
	if s.origin != nil && s.origin.SkipRoutes {
		routes.absence = "unset upstream.Options.SkipRoutes"
	}
	if s.origin != nil && !s.origin.Power {
		power.absence = "set upstream.Options.Power, if you can power machines off"
	}
	if s.origin != nil && !s.origin.LoadBalancers {
		balancers.absence = "set upstream.Options.LoadBalancers, if the provider has them"
	}
	return []group{
		routes,
		of("Instances", s.caps.Instances != nil, instanceChecks()),
		of("Metadata", s.caps.Metadata != nil, metadataChecks()),
		disks, power, balancers, resources,
		// These come last, since a provider may hold back for a while after a refusal.
		{checks: failureChecks()},
	}
}

// runAll runs and reports every check, and returns the breaches.
func (s *suite) runAll(ctx context.Context, r *report) error {
	var breaches []error
	for _, g := range s.groups() {
		if g.absence != "" {
			r.leaveOut(g)
			continue
		}
		for _, c := range g.checks {
			outcome := g.unmet
			s.notes = nil
			if ctx.Err() != nil {
				outcome = skipped("the context has ended")
			} else if outcome == nil {
				outcome = s.run(ctx, c)
			}
			s.seen.outcomes[c.rule] = outcome
			r.add(c.rule, outcome, s.notes)
			if outcome != nil && !isSkipped(outcome) && !isWarning(outcome) {
				breaches = append(breaches, fmt.Errorf("%s: %w", c.rule, outcome))
			}
		}
	}
	r.summarize()
	if err := ctx.Err(); err != nil {
		breaches = append(breaches, fmt.Errorf("the checks were interrupted: %w", err))
	}
	return errors.Join(breaches...)
}

// note adds a line to the report of the current check.
func (s *suite) note(format string, args ...any) {
	if line := fmt.Sprintf(format, args...); !slices.Contains(s.notes, line) {
		s.notes = append(s.notes, line)
	}
}
