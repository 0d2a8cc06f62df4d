package nodelifecycle

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/metrics"
)

type collectors struct {
	marked       *prometheus.CounterVec
	podsMarked   prometheus.Counter
	blindSeconds prometheus.Counter

	// These are kube-controller-manager's.
	updateSeconds                       prometheus.Histogram
	zoneSize, zoneHealth, zoneUnhealthy *prometheus.GaugeVec
	evictions                           *prometheus.CounterVec
}

func newCollectors(opts Options) (*collectors, error) {
	set := metrics.NewSet(opts.Registerer)
	c := &collectors{
		marked: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ccmkit_node_health_marked_unknown_total",
			Help: "Nodes that were marked Unknown, by cause: silence, stopped or terminated.",
		}, []string{"cause"})),
		podsMarked: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ccmkit_node_health_pods_marked_not_ready_total",
			Help: "Pods that were marked not ready because their Node is Unknown.",
		})),
		blindSeconds: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ccmkit_node_health_blind_seconds_total",
			Help: "Time that did not count as silence because heartbeats could not be seen, added when each gap ends.",
		})),
	}
	for _, cause := range []cause{causeSilence, causeStopped, causeTerminated} {
		c.marked.WithLabelValues(string(cause))
	}

	// Beside kube-controller-manager, its own metrics would be counted twice.
	replaced := set
	if !opts.ManageTaints {
		replaced = metrics.NewSet(nil)
	}
	zoneGauge := func(name, help string) *prometheus.GaugeVec {
		opts := prometheus.GaugeOpts{Name: name, Help: "[ALPHA] Gauge measuring " + help}
		return metrics.Add(replaced, prometheus.NewGaugeVec(opts, []string{"zone"}))
	}
	c.zoneSize = zoneGauge("node_collector_zone_size", "number of registered Nodes per zones.")
	c.zoneHealth = zoneGauge("node_collector_zone_health", "percentage of healthy nodes per zone.")
	c.zoneUnhealthy = zoneGauge("node_collector_unhealthy_nodes_in_zone", "number of not Ready Nodes per zones.")
	c.evictions = metrics.Add(replaced, prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "node_collector_evictions_total",
		Help: "[STABLE] Number of Node evictions that happened since current instance of NodeController started.",
	}, []string{"zone"}))
	c.updateSeconds = metrics.Add(replaced, prometheus.NewHistogram(prometheus.HistogramOpts{
		Name:    "node_collector_update_node_health_duration_seconds",
		Help:    "[ALPHA] Duration in seconds for NodeController to update the health of a single node.",
		Buckets: prometheus.ExponentialBuckets(0.001, 4, 8),
	}))
	return c, set.Err()
}

func (c *collectors) setZone(key string, t tally) {
	health := 100.0
	if t.size > 0 {
		health *= float64(t.size-t.notReady) / float64(t.size)
	}
	c.zoneSize.WithLabelValues(key).Set(float64(t.size))
	c.zoneHealth.WithLabelValues(key).Set(health)
	c.zoneUnhealthy.WithLabelValues(key).Set(float64(t.notReady))
	c.evictions.WithLabelValues(key)
}

func (c *collectors) forgetZone(key string) {
	c.zoneSize.DeleteLabelValues(key)
	c.zoneHealth.DeleteLabelValues(key)
	c.zoneUnhealthy.DeleteLabelValues(key)
	c.evictions.DeleteLabelValues(key)
}
