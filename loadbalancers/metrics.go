package loadbalancers

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/metrics"
)

// gaugeState is a label of ccmkit_load_balancers. It is empty for a Service that is not counted.
type gaugeState string

const (
	ready   gaugeState = "ready"
	pending gaugeState = "pending"
	failing gaugeState = "failing"
)

func gaugeStateOf(s *state) gaugeState {
	switch intent, service := s.intent(), s.service; {
	case intent == ignored || s.balancer == elsewhere:
		return ""
	case conditionOf(service) != nil && !hasReason(service, conditionReady, conditionProvisioning, conditionDeleting):
		return failing
	case s.failures > 0 && !hasReason(service, conditionProvisioning): // The condition could not be written.
		return failing
	case intent == wanted && (hasAddress(service) || hasReason(service, conditionReady)):
		return ready
	}
	return pending
}

type balancerMetrics struct {
	balancers *prometheus.GaugeVec
	abandoned *prometheus.CounterVec
	// These are stock's.
	updates, updateErrors       prometheus.Counter
	updateLatency, roundLatency prometheus.Histogram
}

func newBalancerMetrics(r prometheus.Registerer) (balancerMetrics, error) {
	set := metrics.NewSet(r)
	m := balancerMetrics{
		balancers: metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ccmkit_load_balancers",
			Help: "Services whose load balancer is ready, is pending (being created or deleted), or is failing.",
		}, []string{"state"})),
		abandoned: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ccmkit_load_balancers_abandoned_total",
			Help: "Load balancers that may be left in the cloud although their Service has gone.",
		}, []string{"namespace", "service"})),

		// A registry joins these to upstream's metrics only if the help is the same.
		updates: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "service_controller_loadbalancer_sync_total",
			Help: "[ALPHA] A metric counting the amount of times any load balancer has been configured, " +
				"as an effect of service/node changes on the cluster",
		})),
		updateErrors: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "service_controller_nodesync_error_total",
			Help: "[ALPHA] A metric counting the amount of times any load balancer has been configured and errored, " +
				"as an effect of node changes on the cluster",
		})),
		updateLatency: metrics.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name:    "service_controller_update_loadbalancer_host_latency_seconds",
			Help:    "[ALPHA] A metric measuring the latency for updating each load balancer hosts.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 15),
		})),
		roundLatency: metrics.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "service_controller_nodesync_latency_seconds",
			Help: "[ALPHA] A metric measuring the latency for nodesync which updates loadbalancer hosts " +
				"on cluster node updates.",
			Buckets: prometheus.ExponentialBuckets(1, 2, 15),
		})),
	}
	for _, state := range []gaugeState{ready, pending, failing} {
		m.balancers.WithLabelValues(string(state))
	}
	return m, set.Err()
}

// count brings the gauge up to date with one Service.
func (m balancerMetrics) count(s *state) { m.move(s, gaugeStateOf(s)) }

func (m balancerMetrics) move(s *state, to gaugeState) {
	if s.counted == to {
		return
	}
	if s.counted != "" {
		m.balancers.WithLabelValues(string(s.counted)).Dec()
	}
	if s.counted = to; to != "" {
		m.balancers.WithLabelValues(string(to)).Inc()
	}
}

func (m balancerMetrics) updated(took, sinceRound time.Duration, err error) {
	m.updates.Inc()
	m.updateLatency.Observe(took.Seconds())
	m.roundLatency.Observe(sinceRound.Seconds())
	if err != nil {
		m.updateErrors.Inc()
	}
}

// uncountAll takes this controller's Services off the gauge, which a successor in the
// same process shares.
func (c *Controller) uncountAll() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.states {
		c.metrics.move(s, "")
	}
}
