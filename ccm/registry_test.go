package ccm_test

import (
	"testing"
	"time"

	"k8s.io/component-base/metrics/legacyregistry"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/fake"
)

// served returns the count of each metric on /metrics.
func served(t *testing.T) map[string]float64 {
	t.Helper()
	families, err := legacyregistry.DefaultGatherer.Gather()
	if err != nil {
		t.Fatal(err)
	}
	counts := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			counts[family.GetName()] += m.GetCounter().GetValue() + float64(m.GetHistogram().GetSampleCount())
		}
	}
	return counts
}

// No other test runs stock, whose constructors panic if ours has taken a name.
func TestOursAndStockShareTheEndpointInEitherOrder(t *testing.T) {
	play := func(constructors ccm.Constructors) {
		withRig(t, func(r *rig) {
			r.start(constructors)
			r.join("a", "10.244.0.0/24")
			r.join("b", "10.244.1.0/24")
			pass(time.Minute)
			r.lose("a", fake.Terminated)
			pass(time.Minute)
		})
	}
	for range 2 {
		play(ccm.Replace(stock(), ccm.Options{}))
		before := served(t)
		play(ccm.Replace(stock(), ccm.Options{}))
		after := served(t)
		for _, name := range []string{
			"ccmkit_cloud_calls_total",
			"ccmkit_cloud_call_duration_seconds",
			"route_controller_route_sync_total",
			"node_controller_cloud_provider_taint_removal_delay_seconds",
			"node_controller_initial_node_sync_delay_seconds",
			"cloud_node_lifecycle_controller_cloud_provider_calls_total",
		} {
			if after[name] <= before[name] {
				t.Errorf("%s did not grow from %v", name, before[name])
			}
		}
		if _, ok := after["cloud_node_lifecycle_controller_monitor_nodes_duration_seconds"]; !ok {
			t.Error("the duration of stock's passes is not published")
		}

		play(stock())
		if served(t)["route_controller_route_sync_total"] == 0 {
			t.Error("no route syncs are published after stock ran")
		}
	}
}
