package cloudnode

import (
	"context"
	"errors"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/metrics"
)

type lifecycleMetrics struct {
	deleted, fenced           *prometheus.CounterVec
	unfenced                  prometheus.Counter
	deletionsHeld, fencesHeld *prometheus.GaugeVec
	unfencesHeld              prometheus.Gauge
	stopped                   prometheus.Counter
	stopsHeld                 *prometheus.GaugeVec
	upstreamCalls             *prometheus.CounterVec
}

func newLifecycleMetrics(r prometheus.Registerer) (lifecycleMetrics, error) {
	set := metrics.NewSet(r)
	byReason := []string{"reason"}
	// Every series starts at zero, so that a rate or an alert sees its first change.
	counter := func(name, help string, reasons ...Reason) *prometheus.CounterVec {
		c := metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, byReason))
		for _, reason := range reasons {
			c.WithLabelValues(string(reason))
		}
		return c
	}
	gauge := func(name, help string, reasons ...Reason) *prometheus.GaugeVec {
		g := metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, byReason))
		for _, reason := range reasons {
			g.WithLabelValues(string(reason))
		}
		return g
	}
	m := lifecycleMetrics{
		deleted: counter("ccmkit_node_deletions_total", "Nodes deleted because their machines are gone.",
			ReasonTerminated, ReasonNotFound),
		fenced: counter("ccmkit_node_fences_total", "Nodes given the out-of-service taint.",
			ReasonStopped, ReasonTerminated),
		unfenced: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ccmkit_node_unfences_total", Help: "Fenced Nodes put back in service.",
		})),
		deletionsHeld: gauge("ccmkit_node_deletions_held",
			"Nodes that a safety rule keeps from deletion.",
			ReasonLookupFailed, ReasonLeaseUnreadable, ReasonHeartbeating, ReasonYoung,
			ReasonReadyNodesNotFound, ReasonUnwitnessed, ReasonDraining, ReasonForeign),
		fencesHeld: gauge("ccmkit_node_fences_held",
			"Nodes whose machines are off and that a safety rule keeps from being fenced.",
			ReasonLeaseUnreadable, ReasonHeartbeating, ReasonMayResume, ReasonExempt, ReasonTooManyDraining),
		unfencesHeld: metrics.Add(set, prometheus.NewGauge(prometheus.GaugeOpts{
			Name: "ccmkit_node_unfences_held", Help: "Fenced Nodes that are Ready again but still draining.",
		})),
		stopped: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ccmkit_node_stops_total",
			Help: "Machines of silent Nodes that the cloud was asked to stop, and did not refuse.",
		})),
		stopsHeld: gauge("ccmkit_node_stops_held",
			"Silent Nodes with volumes whose machines a rule or a failure keeps running.",
			ReasonExempt, ReasonControlPlane, ReasonPartition, ReasonUnsafeToStop,
			ReasonStopInFlight, ReasonTooManyStops, ReasonStopFailed, ReasonStopStuck),
		upstreamCalls: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "cloud_node_lifecycle_controller_cloud_provider_calls_total",
			Help: "[ALPHA] The total number of cloud provider API calls, labeled by operation and result.",
		}, []string{"operation", "result"})),
	}
	return m, set.Err()
}

func (m lifecycleMetrics) countDone(d Decision) {
	switch {
	case d.Action == ActionDelete:
		m.deleted.WithLabelValues(string(d.Reason)).Inc()
	case d.Action == ActionFence:
		m.fenced.WithLabelValues(string(d.Reason)).Inc()
	case d.Action == ActionUnfence && d.Reason == ReasonReady:
		m.unfenced.Inc()
	case d.Action == ActionStop:
		m.stopped.Inc()
	}
}

func (m lifecycleMetrics) countHeld(d Decision, change float64) {
	switch d.Action { // The others hold nothing.
	case ActionHoldDeletion, ActionSkip:
		m.deletionsHeld.WithLabelValues(string(d.Reason)).Add(change)
	case ActionHoldFence:
		m.fencesHeld.WithLabelValues(string(d.Reason)).Add(change)
	case ActionHoldUnfence:
		m.unfencesHeld.Add(change)
	case ActionHoldStop:
		m.stopsHeld.WithLabelValues(string(d.Reason)).Add(change)
	}
}

// countLookup counts one answer as the calls that upstream would have made for it.
func (m lifecycleMetrics) countLookup(status cloudprovider.InstanceStatus) {
	result := "success"
	switch {
	case errors.Is(status.Err, context.Canceled):
		result = "canceled"
	case noAnswer(status) != nil:
		result = "error"
	case status.State == cloudprovider.InstanceGone, status.State == cloudprovider.InstanceForeign:
		result = "instance_not_found"
	default:
		m.upstreamCalls.WithLabelValues("instance_shutdown", result).Inc()
	}
	m.upstreamCalls.WithLabelValues("instance_exists", result).Inc()
}

type initializerMetrics struct {
	taintRemovalDelay, initialSyncDelay prometheus.Histogram
}

func newInitializerMetrics(r prometheus.Registerer) (initializerMetrics, error) {
	set := metrics.NewSet(r)
	delay := func(name, event string) prometheus.Histogram {
		return metrics.Add(set, prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: name,
			Help: "[ALPHA] Number of seconds after node creation when NodeController " +
				event + " of a single node.",
			Buckets: prometheus.ExponentialBuckets(1, 4, 6),
		}))
	}
	m := initializerMetrics{
		taintRemovalDelay: delay("node_controller_cloud_provider_taint_removal_delay_seconds",
			"removed the cloud-provider taint"),
		initialSyncDelay: delay("node_controller_initial_node_sync_delay_seconds",
			"finished the initial synchronization"),
	}
	return m, set.Err()
}
