package ccm_test

import (
	"net"
	"testing"
	"time"

	stocklifecycle "k8s.io/cloud-provider/controllers/nodelifecycle"
	stockroute "k8s.io/cloud-provider/controllers/route"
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

func TestOursAndStocksMetricsShareTheEndpoint(t *testing.T) {
	withRig(t, func(r *rig) {
		before := served(r.t)
		r.start(ccm.Replace(stock(), ccm.Options{}))
		r.join("a", "10.244.0.0/24")
		r.join("b", "10.244.1.0/24")
		pass(10 * time.Minute)
		r.lose("a", fake.Terminated)
		pass(time.Minute)

		// These panic if ours took one of their names.
		nodeInformer := r.config.SharedInformers.Core().V1().Nodes()
		_, _ = stocklifecycle.NewCloudNodeLifecycleController(nodeInformer, r.cluster, r.provider, time.Second, 1)
		_, _ = stockroute.New(nil, r.cluster, nodeInformer, "prod", []*net.IPNet{{}})

		after := served(r.t)
		for _, name := range []string{
			"ccmkit_cloud_calls_total",
			"ccmkit_cloud_call_duration_seconds",
			"route_controller_route_sync_total",
			"node_controller_cloud_provider_taint_removal_delay_seconds",
			"node_controller_initial_node_sync_delay_seconds",
			"cloud_node_lifecycle_controller_cloud_provider_calls_total",
		} {
			if after[name] <= before[name] {
				r.t.Errorf("%s did not grow from %v", name, before[name])
			}
		}
	})
}
