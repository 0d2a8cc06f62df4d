package cloudprovider

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/metrics"
)

type callMetrics struct {
	calls    *prometheus.CounterVec
	duration prometheus.ObserverVec
	rate     *prometheus.GaugeVec
}

func newCallMetrics(provider string, r prometheus.Registerer) (callMetrics, error) {
	set, ours := metrics.NewSet(r), prometheus.Labels{"provider": strings.ToValidUTF8(provider, "?")}
	m := callMetrics{
		calls: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ccmkit_cloud_calls_total",
			Help: "Calls of the cloud provider, by operation and result.",
		}, []string{"provider", "operation", "result"})).MustCurryWith(ours),
		duration: metrics.Add(set, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ccmkit_cloud_call_duration_seconds",
			Help:    "How long calls of the cloud provider take, without the wait for the limiter.",
			Buckets: prometheus.ExponentialBuckets(0.025, 2, 15),
		}, []string{"provider", "operation"})).MustCurryWith(ours),
		rate: metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ccmkit_cloud_limiter_rate",
			Help: "Calls a second that the limiter allows now, by lane.",
		}, []string{"provider", "lane"})).MustCurryWith(ours),
	}
	return m, set.Err()
}

func (m callMetrics) observe(operation string, fault error, canceled bool, took time.Duration) {
	m.calls.WithLabelValues(operation, resultLabel(fault, canceled)).Inc()
	m.duration.WithLabelValues(operation).Observe(took.Seconds())
}

var kindLabels = map[error]string{
	ErrNotFound: "not_found", ErrAlreadyExists: "already_exists", ErrConflict: "conflict", ErrThrottled: "throttled",
	ErrQuota: "quota", ErrInUse: "in_use", ErrDenied: "denied", ErrInvalid: "invalid",
}

func resultLabel(fault error, canceled bool) string {
	switch kind := KindOf(fault); {
	case fault == nil:
		return "success"
	case kind != nil:
		return kindLabels[kind]
	case canceled:
		return "canceled"
	case errors.Is(fault, context.DeadlineExceeded):
		return "timeout"
	default:
		return "error"
	}
}
