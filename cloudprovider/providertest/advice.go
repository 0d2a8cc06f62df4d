package providertest

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/internal/option"
	"github.com/ccmkit/ccmkit/internal/text"
)

// advise writes the ccm.Options that suit an upstream provider, as a Go expression. An
// option that could do harm is set only if every check that bears on it ran and passed.
func (s *suite) advise(out io.Writer, name string) {
	options := slices.Concat(
		nested("Upstream", "upstream.Options", slices.Concat(s.adviseShutdown(), s.adviseHooks())),
		s.adviseSchemes(name), s.adviseBalancers(), s.adviseRoutes(), s.adviseDelays(),
		nested("Wrap", "cloudprovider.WrapOptions", s.adviseTimeouts()),
	)
	fmt.Fprintf(out, "\nThe options that suit what was seen:\n\nccm.Options{\n\t%s\n}\n", strings.Join(options, "\n\t"))
}

// nested returns the lines of a field that is a struct. Comments alone need no struct,
// which spares the user an import.
func nested(field, typ string, lines []string) []string {
	if !slices.ContainsFunc(lines, func(line string) bool { return !strings.HasPrefix(line, "//") }) {
		return lines
	}
	wrapped := []string{field + ": " + typ + "{"}
	for _, line := range lines {
		wrapped = append(wrapped, "\t"+line)
	}
	return append(wrapped, "},")
}

func comment(format string, args ...any) string {
	return "// " + text.Line(fmt.Sprintf(format, args...))
}

// unproven says why the checks of some rules are no evidence, or returns nothing if they are.
func (s *suite) unproven(rules ...string) (reasons []string) {
	for _, rule := range rules {
		switch outcome := s.seen.outcomes[rule]; {
		case outcome == nil, errors.Is(outcome, errNoSuchState):
		case isSkipped(outcome):
			reasons = append(reasons, comment("  %q was skipped: %v.", rule, outcome))
		default:
			reasons = append(reasons, comment("  %q failed.", rule))
		}
	}
	return reasons
}

func (s *suite) adviseShutdown() []string {
	if s.caps.Instances == nil {
		return nil
	}
	if s.seen.shutdownDoubt != "" {
		return []string{comment("Leave Upstream.TrustShutdown off: %s.", s.seen.shutdownDoubt)}
	}
	rules := []string{ruleStopped, ruleStopping, ruleSuspended, ruleStopShows, ruleStartShows, ruleStoppedNotCached}
	if reasons := s.unproven(rules...); len(reasons) > 0 {
		return append([]string{comment("Leave Upstream.TrustShutdown off, since it was not shown to be safe:")},
			reasons...)
	}
	return []string{
		comment("InstanceShutdown is fresh, and true only for a machine that has stopped."), "TrustShutdown: true,",
	}
}

// adviseHooks can only comment, since the hooks are the user's code.
func (s *suite) adviseHooks() (lines []string) {
	if s.origin.Classify {
		lines = append(lines, comment("Keep your Upstream.Classify."))
	}
	if s.seen.kindless != nil {
		lines = append(lines, comment("Have Upstream.Classify give throttling and denials their kinds. This had none:"),
			comment("  %s", text.Cut(s.seen.kindless.Error(), 200)))
	}
	if s.origin.Refine {
		lines = append(lines, comment("Keep your Upstream.Refine, unless a check of Instances failed."))
	} else if s.caps.Instances != nil {
		lines = append(lines, comment("To fence the Nodes of terminated machines, write an Upstream.Refine."))
	}
	if !s.origin.Power {
		return lines
	}
	if reasons := s.unproven(rulesOf(powerChecks())...); len(reasons) > 0 {
		return slices.Concat(lines, []string{comment("Leave Upstream.Power out, since it was not shown to be safe:")},
			reasons)
	}
	return append(lines, comment("Keep your Upstream.Power."))
}

func rulesOf(checks []check) (rules []string) {
	for _, c := range checks {
		rules = append(rules, c.rule)
	}
	return rules
}

func (s *suite) adviseSchemes(name string) []string {
	schemes := sets.List(s.seen.schemes.Clone().Delete(name))
	if len(schemes) == 0 {
		return nil
	}
	// The option lets "not found" delete a Node, so that answer must be right.
	if reasons := s.unproven(ruleRunning, ruleTerminated); len(reasons) > 0 {
		return append([]string{comment("Leave %q out of ProviderIDSchemes for now:", schemes)}, reasons...)
	}
	return []string{
		comment("The provider found machines whose provider IDs do not start with its name, %q.", name),
		fmt.Sprintf("ProviderIDSchemes: %#v,", schemes),
	}
}

func (s *suite) adviseBalancers() []string {
	switch {
	case !s.origin.LoadBalancers:
		return []string{
			comment("LoadBalancers was not tried. To try it, set upstream.Options.LoadBalancers for this run."),
		}
	case s.caps.LoadBalancers == nil:
		return nil
	case s.seen.balancerDoubt != "":
		return []string{comment("Leave LoadBalancers off: %s.", s.seen.balancerDoubt)}
	}
	rules := []string{ruleEnsure, ruleDelete}
	// Stock's controller would do no better with a half-built balancer, so only a failure counts.
	if !isSkipped(s.seen.outcomes[ruleHalfBuilt]) {
		rules = append(rules, ruleHalfBuilt)
	}
	if reasons := s.unproven(rules...); len(reasons) > 0 {
		return append([]string{comment("Leave LoadBalancers off for now:")}, reasons...)
	}
	return []string{comment("Ensuring and deleting a load balancer can be repeated."), "LoadBalancers: true,"}
}

func (s *suite) adviseRoutes() []string {
	if s.seen.outcomes[ruleRoundTrip] != nil || s.seen.outcomes[ruleAtOnce] == nil {
		return nil
	}
	return []string{
		comment("Writes of routes work one at a time, and failed when they overlapped."), "RouteMaxInFlight: 1,",
	}
}

func (s *suite) adviseDelays() []string {
	if reasons := s.unproven(ruleExistenceShows); len(reasons) > 0 {
		return append([]string{
			comment("ConfirmAfter and MinNodeAge must be above the lag of lookups, which is not known:"),
		}, reasons...)
	}
	lag := max(s.seen.launchLag, s.seen.terminationLag)
	return slices.Concat(
		raised("ConfirmAfter", option.DefaultConfirmAfter, lag,
			"Lookups lagged by %v, and the two answers that delete a Node must be independent."),
		raised("MinNodeAge", option.DefaultMinNodeAge, s.seen.launchLag, "A new machine was not found for %v."),
	)
}

func (s *suite) adviseTimeouts() []string {
	return slices.Concat(
		raised("CallTimeout", option.DefaultCallTimeout, s.seen.slowestRoute, "Creating a route took %v."),
		raised("LoadBalancerTimeout", option.DefaultLoadBalancerTimeout, s.seen.slowestBalancer,
			"A call about a load balancer took %v."),
	)
}

// raised sets a duration to twice what was measured, if its default is less than that.
func raised(field string, byDefault, measured time.Duration, why string) []string {
	if measured = measured.Round(time.Second); 2*measured <= byDefault {
		return nil
	}
	return []string{comment(why, measured), fmt.Sprintf("%s: %d * time.Second,", field, 2*measured/time.Second)}
}
