package providertest_test

import (
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// subject is a provider that a test puts on a new fake cloud.
type subject interface {
	on(*fake.Cloud) cp.CloudProvider
}

type sound struct{}

func (sound) on(cloud *fake.Cloud) cp.CloudProvider { return cloud }

// harnessEdit changes a harness that has every function.
type harnessEdit = func(*providertest.Harness)

// check runs the suite in virtual time.
func check(t *testing.T, provider subject, edits ...harnessEdit) (report string, err error) {
	t.Helper()
	var out strings.Builder
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		h := harnessFor(cloud)
		h.Report = &out
		for _, edit := range edits {
			edit(&h)
		}
		err = providertest.Check(t.Context(), provider.on(cloud), h)
	})
	return out.String(), err
}

// wantFailure wants the check of a rule to have failed, in the report and in the error.
func wantFailure(t *testing.T, provider subject, rule, want string, edits ...harnessEdit) {
	t.Helper()
	report, err := check(t, provider, edits...)
	verdict := "FAIL"
	if slices.Contains(advisoryRules, rule) {
		verdict = "warn"
	}
	failure := regexp.MustCompile(`(?m)^` + verdict + `  ` + regexp.QuoteMeta(rule) + `\n(?: .*\n)*`).FindString(report)
	if !strings.Contains(failure, want) {
		t.Errorf("the check %q does not fail with %q:\n%s", rule, want, report)
	}
	if verdict == "FAIL" {
		wantBreach(t, err, rule+": ")
	}
}

var advisoryRules = []string{"a route is kept on request", "a route is not given up for a machine that is gone"}

// flaw is a faulty provider, the check that must catch it, and some of what that must say.
type flaw struct {
	rule, want string
	provider   subject
}

func flaws() []flaw {
	return slices.Concat(lookupFlaws(), routeFlaws(), failureFlaws(), diskFlaws(), powerFlaws(), balancerFlaws(),
		resourceFlaws(), retryFlaws(), staleFlaws())
}

func TestEachFlawIsCaughtByItsCheck(t *testing.T) {
	for _, f := range flaws() {
		t.Run(f.rule, func(t *testing.T) { wantFailure(t, f.provider, f.rule, f.want) })
	}
}

func TestEachCheckHasAFaultyProvider(t *testing.T) {
	report, err := check(t, sound{})
	if err != nil || !strings.Contains(report, " passed, 0 failed, 0 warned, 0 skipped.") {
		t.Fatalf("not every check ran and passed: %v\n%s", err, report)
	}
	all := flaws()
	for line := range strings.Lines(report) {
		rule, ok := strings.CutPrefix(strings.TrimSpace(line), "ok    ")
		if ok && !slices.ContainsFunc(all, func(f flaw) bool { return f.rule == rule }) {
			t.Errorf("no faulty provider is caught by %q; add one to flaws", rule)
		}
	}
}
