package loop_test

import (
	"strings"
	"testing"

	"k8s.io/component-base/metrics/legacyregistry"
	_ "k8s.io/component-base/metrics/prometheus/workqueue" // as in a manager
	"k8s.io/component-base/metrics/testutil"

	"github.com/ccmkit/ccmkit/internal/loop"
)

func TestTheWorkqueueMetricsArePublished(t *testing.T) {
	legacyregistry.Reset()
	play(t, loop.Options{Name: "test", Limit: 1}, takes(s, errFailed), func(r *running) {
		for _, key := range []string{"runs", "follows", "waits", "canceled"} {
			r.Add(key)
		}
		r.Cancel("canceled")
		r.pass(s)

		got := map[string]float64{}
		families, err := legacyregistry.DefaultGatherer.Gather()
		if err != nil {
			t.Fatal(err)
		}
		for _, family := range families {
			for _, m := range family.GetMetric() {
				if testutil.LabelsMatch(m, map[string]string{"name": "test"}) {
					got[strings.TrimPrefix(family.GetName(), "workqueue_")] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
				}
			}
		}
		if got["adds_total"] != 4 || got["depth"] != 1 || got["retries_total"] != 1 {
			t.Errorf("got %v, want 4 adds, a depth of 1 and 1 retry", got)
		}
	})
}
