package cloudprovider

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/ccmkit/ccmkit/internal/option"
)

const defaultMaxBatch = 100

// WrapOptions configure [Wrap]. The zero value works.
type WrapOptions struct {
	// CallTimeout is the deadline of each call, not counting its wait for the
	// limiter. Zero means 5 minutes.
	CallTimeout time.Duration
	// LoadBalancerTimeout takes its place for EnsureLoadBalancer and
	// DeleteLoadBalancer. Zero means 30 minutes, or CallTimeout if that is longer.
	LoadBalancerTimeout time.Duration
	// MaxCallsPerSecond is the limiter's ceiling, for each lane. Zero means 200.
	MaxCallsPerSecond float64
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// Wrap returns a provider whose calls are paced, measured and given a deadline,
// and whose panics are errors.
//
// The limiter starts at 50 calls a second, halves when the cloud throttles and
// creeps up while calls succeed. Reads and each kind of write have a lane of their
// own. A pause that the cloud asks for is obeyed for at most 5 minutes.
//
// Controllers wrap the provider that they are given. Wrap it yourself to set
// options, or to make several controllers share one limiter and what they learn
// about machines: a provider that is already wrapped is returned as it is.
func Wrap(provider CloudProvider, opts WrapOptions) (CloudProvider, error) {
	switch rate := opts.MaxCallsPerSecond; {
	case provider == nil:
		return nil, errors.New("the cloud provider is nil; pass one, such as the fake")
	case opts.CallTimeout < 0:
		return nil, fmt.Errorf("CallTimeout is %v; use a positive duration, or zero for %v",
			opts.CallTimeout, option.DefaultCallTimeout)
	case opts.LoadBalancerTimeout < 0:
		return nil, fmt.Errorf("LoadBalancerTimeout is %v; use a positive duration, or zero for the default",
			opts.LoadBalancerTimeout)
	case rate < 0 || math.IsNaN(rate) || math.IsInf(rate, 0):
		return nil, fmt.Errorf("MaxCallsPerSecond is %v; use a positive number, or zero for the default", rate)
	}
	if _, ok := provider.(*wrapped); ok {
		return provider, nil
	}
	inner := provider.Capabilities()
	if inner.MaxBatch < 0 {
		return nil, fmt.Errorf("provider %q has MaxBatch %d; use a positive number, or zero for %d",
			provider.Name(), inner.MaxBatch, defaultMaxBatch)
	}
	if limit := inner.RouteQuota.Limit; limit < 0 {
		return nil, fmt.Errorf("provider %q has a RouteQuota of %d; use a positive number, or zero for none",
			provider.Name(), limit)
	}
	inner.MaxBatch = cmp.Or(inner.MaxBatch, defaultMaxBatch)
	g, err := newGuard(provider.Name(), inner, opts)
	if err != nil {
		return nil, err
	}
	return &wrapped{name: provider.Name(), inner: inner, guard: g}, nil
}

// wrapped implements every capability, and offers those that its provider has.
type wrapped struct {
	name   string
	inner  Capabilities
	guard  *guard
	shared sync.Map
}

func (w *wrapped) Name() string { return w.name }

func (w *wrapped) Capabilities() Capabilities {
	offered := w.inner
	if offered.Routes != nil {
		offered.Routes = w
	}
	if offered.Instances != nil {
		offered.Instances = w
	}
	if offered.Metadata != nil {
		offered.Metadata = w
	}
	if offered.Disks != nil {
		offered.Disks = w
	}
	if offered.Resources != nil {
		offered.Resources = w
	}
	if offered.Power != nil {
		offered.Power = w
	}
	if offered.LoadBalancers != nil {
		offered.LoadBalancers = w
	}
	return offered
}

// Shared lets the controllers that were given one wrapped provider share what they
// learn from it. Package internal/machines finds the method by a type assertion.
func (w *wrapped) Shared() *sync.Map { return &w.shared }
