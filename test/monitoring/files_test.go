// Package monitoring_test checks deploy/monitoring with promtool, and against the
// metrics that the example manager serves.
package monitoring_test

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/ccmkit/ccmkit/test/process"
)

func deployed(t *testing.T, name string) string {
	return filepath.Join(process.Root(t), "deploy", "monitoring", name)
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	must(t, err)
	return string(data)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func promtool(t *testing.T, args ...string) {
	t.Helper()
	if output, err := process.Command(t, nil, process.Tool(t, "promtool"), args...).CombinedOutput(); err != nil {
		t.Errorf("promtool %v: %v\n%s", args, err, output)
	}
}

type alert struct {
	Alert, Expr string
	Labels      struct{ Severity string }
	Annotations struct{ Summary, Description string }
}

func alerts(t *testing.T) (all []alert) {
	var file struct{ Groups []struct{ Rules []alert } }
	must(t, yaml.Unmarshal([]byte(read(t, deployed(t, "alerts.yaml"))), &file))
	for _, group := range file.Groups {
		all = append(all, group.Rules...)
	}
	if len(all) == 0 {
		t.Fatal("there are no alerts")
	}
	return all
}

// query is an expression, and the labels that are read from its result.
type query struct {
	expr  string
	shown []string
}

var (
	shownLabel  = regexp.MustCompile(`\{\{ *(?:\$labels\.)?(\w+) *\}\}`)
	labelValues = regexp.MustCompile(`^label_values\((\w+), *(\w+)\)$`)
)

func labelsIn(template string) (labels []string) {
	for _, match := range shownLabel.FindAllStringSubmatch(template, -1) {
		labels = append(labels, match[1])
	}
	return labels
}

// dashboardQueries returns them as Grafana sends them, with All chosen.
func dashboardQueries(t *testing.T) (queries []query) {
	var dashboard struct {
		Templating struct {
			List []struct{ Type, Name, Query, AllValue string }
		}
		Panels []struct {
			Type, Title string
			Collapsed   bool
			Targets     []struct{ Expr, LegendFormat string }
		}
	}
	must(t, yaml.Unmarshal([]byte(read(t, deployed(t, "dashboard.json"))), &dashboard))
	values := []string{"$__rate_interval", "5m"}
	for _, variable := range dashboard.Templating.List {
		if match := labelValues.FindStringSubmatch(variable.Query); match != nil {
			queries = append(queries, query{match[1], match[2:]})
			values = append(values, "$"+variable.Name, variable.AllValue)
		} else if variable.Type != "datasource" {
			t.Errorf("the variable %s cannot be checked", variable.Name)
		}
	}
	for _, panel := range dashboard.Panels {
		if panel.Collapsed || len(panel.Targets) == 0 && panel.Type != "row" {
			t.Errorf("the panel %q has no query that can be checked", panel.Title)
		}
		for _, target := range panel.Targets {
			queries = append(queries, query{strings.NewReplacer(values...).Replace(target.Expr), labelsIn(target.LegendFormat)})
		}
	}
	return queries
}

func TestRulesFireWhenTheyShouldAndOnlyThen(t *testing.T) {
	t.Parallel()
	promtool(t, "test", "rules", filepath.Join("testdata", "alerts_test.yaml"))
}

// The panels' queries are checked against the running manager too, but there every
// counter grows from zero.
func TestFiguresOnTheTopRow(t *testing.T) {
	t.Parallel()
	const (
		throttled = `ccmkit_cloud_calls_total{instance="a",result="throttled"}`
		explainer = `running_managed_controllers{instance="a",name="multi-attach"}`
	)
	panels := dashboardQueries(t)
	figure := func(part, at string, want ...sample) check {
		i := slices.IndexFunc(panels, func(q query) bool { return strings.Contains(q.expr, part) })
		return check{panels[i].expr, at, want}
	}
	runRuleTest(t, ruleTest{
		Interval: "1m",
		Input:    []inputSeries{{throttled, "_x10 3x60"}, {explainer, "_x10 1x60"}},
		Checks: []check{
			figure(`result="throttled"`, "20m", sample{"{}", 3}), figure(`result="throttled"`, "30m", sample{"{}", 0}),
			figure("ccmkit_volume_conflicts", "5m"), figure("ccmkit_volume_conflicts", "20m", sample{"{}", 0}),
		},
	})
}

func TestConfigurationIsValid(t *testing.T) {
	t.Parallel()
	promtool(t, "check", "rules", "--lint-fatal", deployed(t, "alerts.yaml"))

	// Debian builds promtool without Kubernetes discovery.
	discovery := regexp.MustCompile(`(?m)^    kubernetes_sd_configs:\n(?:      .*\n)+`)
	rest := filepath.Join(t.TempDir(), "prometheus.yaml")
	must(t, os.WriteFile(rest, []byte(discovery.ReplaceAllString(read(t, deployed(t, "prometheus.yaml")), "")), 0o600))
	promtool(t, "check", "config", "--syntax-only", rest)
}

func TestEachAlertIsExplainedAndTested(t *testing.T) {
	t.Parallel()
	manual := read(t, filepath.Join(process.Root(t), "docs", "guides", "monitoring.md"))
	tests := read(t, filepath.Join("testdata", "alerts_test.yaml"))
	for _, a := range alerts(t) {
		if a.Labels.Severity == "" || a.Annotations.Summary == "" || a.Annotations.Description == "" {
			t.Errorf("%s lacks a severity, a summary or a description", a.Alert)
		}
		if !strings.Contains(manual, "`"+a.Alert+"`") || !strings.Contains(tests, `alertname="`+a.Alert+`"`) {
			t.Errorf("%s is missing from the manual or the rule tests", a.Alert)
		}
	}
}
