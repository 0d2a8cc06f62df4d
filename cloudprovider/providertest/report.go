package providertest

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/ccmkit/ccmkit/internal/text"
)

// skipped ends a check that cannot run. It says why, or what the user must supply.
type skipped string

func (s skipped) Error() string { return string(s) }

func isSkipped(err error) bool {
	_, ok := errors.AsType[skipped](err)
	return ok
}

// warning is the failure of a check that is reported, and is no breach.
type warning struct{ error }

func isWarning(err error) bool {
	_, ok := errors.AsType[warning](err)
	return ok
}

// report tells the user about each check as it ends.
type report struct {
	out                             io.Writer
	passed, failed, warned, skipped int
}

// add reports the outcome of a check, and what else it found.
func (r *report) add(rule string, outcome error, notes []string) {
	switch {
	case outcome == nil:
		r.passed++
		fmt.Fprintf(r.out, "ok    %s\n", rule)
	case isSkipped(outcome):
		r.skipped++
		fmt.Fprintf(r.out, "skip  %s: %s\n", rule, outcome)
	case isWarning(outcome):
		r.warned++
		r.explain("warn", rule, outcome)
	default:
		r.failed++
		r.explain("FAIL", rule, outcome)
	}
	r.details(notes)
}

func (r *report) explain(verdict, rule string, finding error) {
	fmt.Fprintf(r.out, "%s  %s\n", verdict, rule)
	r.details(strings.Split(strings.TrimSpace(finding.Error()), "\n"))
}

// details escapes its lines, since they may quote the cloud.
func (r *report) details(lines []string) {
	for _, line := range lines {
		fmt.Fprintf(r.out, "        %s\n", text.Line(line))
	}
}

// leaveOut reports the checks of a capability that the provider lacks.
func (r *report) leaveOut(g group) {
	r.skipped += len(g.checks)
	fmt.Fprintf(r.out, "skip  %d checks of %s: %s\n", len(g.checks), g.capability, g.absence)
}

func (r *report) summarize() {
	fmt.Fprintf(r.out, "%d passed, %d failed, %d warned, %d skipped.\n", r.passed, r.failed, r.warned, r.skipped)
}
