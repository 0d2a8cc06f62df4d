package routes

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/metrics"
)

// The label values of upstream's route_controller_route_sync_total.
const (
	outcomeChanged    = "changed"
	outcomeNoop       = "noop"
	outcomeError      = "error"
	triggerPeriodic   = "periodic"
	triggerNodeChange = "node_change"
)

type routeMetrics struct {
	syncs      *prometheus.CounterVec
	joinDelay  prometheus.Histogram
	unroutable prometheus.Gauge
	held       prometheus.Gauge
}

func newRouteMetrics(r prometheus.Registerer) (routeMetrics, error) {
	set := metrics.NewSet(r)
	m := routeMetrics{
		syncs: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "route_controller_route_sync_total",
			// A registry joins this to upstream's metric only if the help is the same.
			Help: "[ALPHA] A metric counting the number of route reconciles with the cloud provider, " +
				"labeled by the trigger (periodic or node_change) and the outcome (error if the reconcile failed, " +
				"changed if at least one route was created or deleted, otherwise noop).",
		}, []string{"outcome", "trigger"})),
		joinDelay: metrics.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "ccmkit_route_join_to_routable_seconds",
			Help: "Time from first seeing a Node that is not routable " +
				"to setting its NetworkUnavailable condition to False.",
			Buckets: prometheus.ExponentialBuckets(0.25, 2, 14),
		})),
		unroutable: metrics.Add(set, prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ccmkit_route_unroutable_nodes",
			Help: "Nodes that have a Pod CIDR which no route is known to deliver.",
		})),
		held: metrics.Add(set, prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ccmkit_route_held_routes",
			Help: "Working routes that no Node accounts for, which are kept because they outnumber the Nodes' routes.",
		})),
	}
	return m, set.Err()
}
