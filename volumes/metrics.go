package volumes

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/metrics"
)

type engineMetrics struct {
	operations *prometheus.CounterVec
	duration   *prometheus.HistogramVec
}

func newEngineMetrics(r prometheus.Registerer) (engineMetrics, error) {
	set := metrics.NewSet(r)
	m := engineMetrics{
		operations: metrics.Add(set, prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "ccmkit_volume_operations_total",
			Help: "Attaches and detaches that have ended, by result.",
		}, []string{"operation", "result"})),
		duration: metrics.Add(set, prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "ccmkit_volume_operation_duration_seconds",
			Help:    "How long successful attaches and detaches take, with all their waits.",
			Buckets: prometheus.ExponentialBuckets(0.5, 2, 10),
		}, []string{"operation"})),
	}
	return m, set.Err()
}

func (m engineMetrics) observe(ctx context.Context, d direction, err error, took time.Duration) {
	result := "error"
	switch {
	case err == nil:
		result = "success"
		m.duration.WithLabelValues(string(d)).Observe(took.Seconds())
	case errors.Is(ctx.Err(), context.Canceled) || errors.Is(err, call.ErrUnwanted):
		result = "canceled"
	case errors.Is(err, context.DeadlineExceeded):
		result = "timeout"
	}
	m.operations.WithLabelValues(string(d), result).Inc()
}

type attachmentMetrics struct {
	pending, oldest *prometheus.GaugeVec
	lost            prometheus.Counter
}

func newAttachmentMetrics(r prometheus.Registerer) (attachmentMetrics, error) {
	set := metrics.NewSet(r)
	m := attachmentMetrics{
		pending: metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ccmkit_volume_attachments_pending",
			Help: "VolumeAttachments that wait for an attach or a detach.",
		}, []string{"operation"})),
		oldest: metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "ccmkit_volume_attachment_oldest_pending_seconds",
			Help: "How long the oldest pending VolumeAttachment has waited, or 0 if there is none.",
		}, []string{"operation"})),
		lost: metrics.Add(set, prometheus.NewCounter(prometheus.CounterOpts{
			Name: "ccmkit_volume_attachments_lost_total",
			Help: "Disks that were found detached although their VolumeAttachment says attached.",
		})),
	}
	return m, set.Err()
}

func newConflictGauge(r prometheus.Registerer) (*prometheus.GaugeVec, error) {
	set := metrics.NewSet(r)
	gauge := metrics.Add(set, prometheus.NewGaugeVec(prometheus.GaugeOpts{
		Name: "ccmkit_volume_conflicts",
		Help: "Waits of a Pod for an exclusive volume that another Node holds, by cause.",
	}, []string{"cause"}))
	return gauge, set.Err()
}
