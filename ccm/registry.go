package ccm

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/component-base/metrics/legacyregistry"
)

// sharedRegistry is the registry behind /metrics.
//
// Some of our metrics carry on a stock controller's, under its name. Stock panics if
// it finds that name taken, which would end any test that runs ours and then stock's.
// So those are published as successors, which claim no name.
type sharedRegistry struct{ prometheus.Registerer }

// successors holds each successor's collector, so that all managers count into one.
var successors = prometheus.NewRegistry()

func newSharedRegistry() sharedRegistry { return sharedRegistry{legacyregistry.Registerer()} }

func (r sharedRegistry) Register(c prometheus.Collector) error {
	if hasOurPrefix(c) {
		return r.Registerer.Register(c)
	}
	if err := successors.Register(c); err != nil {
		return err
	}
	r.Unregister(c) // A registry goes by the name, so this removes stock's.
	return r.Registerer.Register(successor{c, r.Registerer})
}

func hasOurPrefix(c prometheus.Collector) (found bool) {
	descriptions := make(chan *prometheus.Desc)
	go func() {
		defer close(descriptions)
		c.Describe(descriptions)
	}()
	for d := range descriptions {
		found = found || strings.Contains(d.String(), `"ccmkit_`) // A Desc has no accessors.
	}
	return found
}

// successor is what Prometheus calls an unchecked collector: it describes nothing.
type successor struct {
	collector prometheus.Collector
	registry  prometheus.Registerer
}

func (successor) Describe(chan<- *prometheus.Desc) {}

func (s successor) Collect(metrics chan<- prometheus.Metric) {
	// If stock has registered since, this scrape already has its metric, and would
	// fail on a second one. Later scrapes get ours.
	if !s.registry.Unregister(s.collector) {
		s.collector.Collect(metrics)
	}
}

// publishIdlePassDuration keeps the name of stock's histogram for queries that need
// it to exist. It stays empty, since no pass of ours visits all Nodes.
func publishIdlePassDuration(r prometheus.Registerer) {
	if shared, ok := r.(sharedRegistry); ok {
		_ = shared.Register(prometheus.NewHistogram(prometheus.HistogramOpts{ // It fails only if it is there already.
			Name:    "cloud_node_lifecycle_controller_monitor_nodes_duration_seconds",
			Help:    "[ALPHA] The duration of a pass over all Nodes. ccmkit makes none.",
			Buckets: prometheus.ExponentialBuckets(0.001, 2, 15),
		}))
	}
}
