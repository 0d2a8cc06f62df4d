package monitoring_test

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

// series is one line of a scrape.
type series struct {
	name string
	// labels are the text between the braces, with those that Prometheus adds.
	labels string
	value  float64
}

const targetLabels = `cluster="prod",job="ccmkit",instance="a"`

var sampleLine = regexp.MustCompile(`(?m)^(\w+)(?:\{(.*)\})? (\S+)$`)

func parseScrape(body string) (all []series) {
	for _, match := range sampleLine.FindAllStringSubmatch(body, -1) {
		if value, err := strconv.ParseFloat(match[3], 64); err == nil && !math.IsNaN(value) && !math.IsInf(value, 0) {
			all = append(all, series{match[1], strings.TrimSuffix(targetLabels+","+match[2], ","), value})
		}
	}
	return all
}

var (
	// token matches a grouping, a range or offset, a function, or a word with its matchers.
	token     = regexp.MustCompile(`\b(?:by|without|on|ignoring) *\(([^)]*)\)|\[\w+\]|offset \w+|\w+\(|\b([a-zA-Z_]\w*)(?:\{([^}]*)\})?`)
	matcher   = regexp.MustCompile(`(\w+)(?:=~|!~|!=|=)"([^"]*)"`)
	labelName = regexp.MustCompile(`\w+`)
	keywords  = strings.Fields("sum min max count and or unless bool")
)

// servedBy returns an error for each name, label and label value of a query that
// is not in a scrape.
func servedBy(served []series, expr string) error {
	var faults []error
	var grouped []string
	var selected []series
	for _, match := range token.FindAllStringSubmatch(expr, -1) {
		grouped = append(grouped, labelName.FindAllString(match[1], -1)...)
		name := match[2]
		if name == "" || slices.Contains(keywords, name) {
			continue
		}
		family := slices.DeleteFunc(slices.Clone(served), func(s series) bool { return s.name != name })
		if selected = append(selected, family...); len(family) == 0 {
			faults = append(faults, fmt.Errorf("%s is not served", name))
			continue
		}
		for _, m := range matcher.FindAllStringSubmatch(match[3], -1) {
			for value := range strings.SplitSeq(m[2], "|") {
				if !anyHas(family, m[1], value) {
					faults = append(faults, fmt.Errorf("%s is not served with %s=%q", name, m[1], value))
				}
			}
		}
	}
	for _, label := range grouped {
		if !anyHas(selected, label, ".*") {
			faults = append(faults, fmt.Errorf("nothing in %q has the label %s", expr, label))
		}
	}
	if len(selected) == 0 {
		faults = append(faults, fmt.Errorf("%q selects nothing", expr))
	}
	return errors.Join(faults...)
}

func anyHas(family []series, label, valuePattern string) bool {
	pair := regexp.MustCompile(`(^|,)` + label + `="` + valuePattern + `"`)
	return slices.ContainsFunc(family, func(s series) bool { return pair.MatchString(s.labels) })
}

func TestMisspelledQueryIsNoticed(t *testing.T) {
	served := parseScrape("# TYPE calls_total counter\n" + `calls_total{result="quota"} 1` + "\n" + `calls_total{result="ok"} 2` + "\n")
	for expr, want := range map[string]string{
		`sum by (job, result) (rate(calls_total{result=~"quota|ok"}[5m] offset 1h)) > 0.5`: "<nil>",
		`calls_total or call_total`:          "call_total is not served",
		`calls_total{outcome!="ok"}`:         `with outcome="ok"`,
		`calls_total{result=~"ok|Quota"}`:    `with result="Quota"`,
		`sum by (operation) (calls_total{})`: "has the label operation",
		`vector(1)`:                          "selects nothing",
	} {
		if got := fmt.Sprint(servedBy(served, expr)); !strings.Contains(got, want) {
			t.Errorf("%s: got %s, want %s", expr, got, want)
		}
	}
}

// ruleTest is a test in promtool's format.
type ruleTest struct {
	Interval string        `json:"interval"`
	Input    []inputSeries `json:"input_series"`
	Checks   []check       `json:"promql_expr_test"`
}

type inputSeries struct {
	Series string `json:"series"`
	Values string `json:"values"`
}

type check struct {
	Expr    string   `json:"expr"`
	At      string   `json:"eval_time"`
	Samples []sample `json:"exp_samples"`
}

type sample struct {
	Labels string  `json:"labels"`
	Value  float64 `json:"value"`
}

// wantResults has Prometheus evaluate the alert rules and some queries, after an
// hour in which each series has grown by its scraped value every minute. Each
// query must have a result with the labels that are shown of it.
func wantResults(t *testing.T, served []series, queries []query) {
	t.Helper()
	test := ruleTest{Interval: "1m"}
	for _, s := range served {
		if slices.ContainsFunc(queries, func(q query) bool { return strings.Contains(q.expr, s.name) }) || strings.HasPrefix(s.name, "ccmkit_") {
			test.Input = append(test.Input, inputSeries{s.name + "{" + s.labels + "}", fmt.Sprintf("0+%fx60", s.value)})
		}
	}
	for _, q := range queries {
		expr := q.expr
		for _, label := range q.shown {
			expr = fmt.Sprintf(`(%s) unless on (%s) vector(1)`, expr, label) // Drops what lacks the label.
		}
		test.Checks = append(test.Checks, check{fmt.Sprintf("count((%s) >= 0) > bool 0", expr), "1h", []sample{{"{}", 1}}})
	}
	runRuleTest(t, test)
}

func runRuleTest(t *testing.T, test ruleTest) {
	t.Helper()
	data, err := yaml.Marshal(struct {
		Rules []string   `json:"rule_files"`
		Tests []ruleTest `json:"tests"`
	}{[]string{deployed(t, "alerts.yaml")}, []ruleTest{test}})
	must(t, err)
	file := filepath.Join(t.TempDir(), "test.yaml")
	must(t, os.WriteFile(file, data, 0o600))
	promtool(t, "test", "rules", file)
}
