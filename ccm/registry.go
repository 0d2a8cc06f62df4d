package ccm

import (
	"errors"
	"net"

	"github.com/prometheus/client_golang/prometheus"
	stocklifecycle "k8s.io/cloud-provider/controllers/nodelifecycle"
	stockroute "k8s.io/cloud-provider/controllers/route"
	k8smetrics "k8s.io/component-base/metrics"
	"k8s.io/component-base/metrics/legacyregistry"
	"k8s.io/klog/v2"
)

// sharedRegistry is the registry behind /metrics. Where one of our metrics has
// a stock controller's name, both count into stock's collector.
type sharedRegistry struct{ prometheus.Registerer }

func newSharedRegistry() sharedRegistry {
	registerStockMetrics()
	return sharedRegistry{legacyregistry.Registerer()}
}

// registerStockMetrics lets stock have its names first. Its constructors panic
// if they find one taken, which would end any test that runs ours and then
// stock's. They register before they read their arguments, and there is no
// other way to make them.
func registerStockMetrics() {
	_, _ = stocklifecycle.NewCloudNodeLifecycleController(nil, nil, nil, 0, 0)
	defer func() { _ = recover() }() // The nil informer ends the call before it starts anything.
	_, _ = stockroute.New(nil, nil, nil, "", []*net.IPNet{{}})
}

func (r sharedRegistry) Register(c prometheus.Collector) error {
	err := r.Registerer.Register(c)
	taken, ok := errors.AsType[prometheus.AlreadyRegisteredError](err)
	if !ok {
		if err != nil {
			// A later upstream may describe its metric differently. That must not stop a controller.
			klog.Background().Error(err, "Leaving a metric unpublished")
		}
		return nil
	}
	switch stock := taken.ExistingCollector.(type) {
	case *k8smetrics.CounterVec:
		taken.ExistingCollector = stock.CounterVec
	case *k8smetrics.Histogram:
		taken.ExistingCollector, _ = stock.ObserverMetric.(prometheus.Histogram)
	}
	return taken
}
