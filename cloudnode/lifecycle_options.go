package cloudnode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/internal/option"
)

// LifecycleOptions configure [NewLifecycle]. The zero value works.
type LifecycleOptions struct {
	// Period is how often the cloud is asked about a Node that is not Ready while
	// its machine runs. If that lasts, the gap grows to four periods. Zero means
	// 5 seconds.
	Period time.Duration
	// StoppedPeriod is how often the cloud is asked about a machine that is known
	// to be stopped. Zero means a minute.
	StoppedPeriod time.Duration
	// Workers is how many Nodes are written at once, and how many lookups may be
	// in flight. Zero means 16 writes, and lookups that only the limiter bounds.
	Workers int

	// ConfirmAfter is the time between the two answers that delete a Node. It is
	// also how long a Lease must stand still before its Node is deleted or fenced,
	// so keep it above the kubelets' renewal interval. Zero means 15 seconds.
	ConfirmAfter time.Duration
	// MinNodeAge protects a new Node whose machine is merely not found, and never
	// was. Zero means 5 minutes.
	MinNodeAge time.Duration
	// UnwitnessedInterval is the least time between deletions of Nodes that are
	// merely not found, while there is no Ready Node to check the cloud against.
	// Zero means a minute.
	UnwitnessedInterval time.Duration
	// ProviderIDSchemes are the schemes, such as "hrobot", that are the provider's
	// besides its name. An empty string stands for IDs with no scheme. They matter
	// only for a provider whose answers have MayBeForeign set.
	ProviderIDSchemes []string

	// Fence adds the out-of-service taint to a Node that is Unknown and whose
	// machine is stopped or terminated, so that Kubernetes moves its Pods and
	// disks. See also [FenceExemptLabel].
	Fence bool
	// FenceConfirmAfter is the time between the two answers that fence a Node.
	// Zero means 5 seconds.
	FenceConfirmAfter time.Duration
	// MaxDraining is how many fenced Nodes may be draining at once. Zero means 10.
	MaxDraining int
	// DrainTimeout is how long a fenced Node counts as draining at most, and so
	// how long its deletion waits for its VolumeAttachments. Zero means 5 minutes.
	DrainTimeout time.Duration

	// StopSilentAfter powers off the machine of a Node that holds a volume and has been
	// silent for this long while the cloud says that it runs, so that it can be fenced.
	// Data that the machine has not flushed is lost, and nothing starts it again. The Node
	// must also be Unknown, and silent for twice ConfirmAfter. It needs Fence and the
	// Power capability. Zero means never.
	StopSilentAfter time.Duration
	// MaxStopsPerHour is how many machines may be stopped in any hour. Zero means 3.
	MaxStopsPerHour int

	// ExcludeNodes selects Nodes to leave alone. Nil or empty selects none.
	ExcludeNodes labels.Selector
	// DryRun reports every decision as an Event, and changes no Node.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// complete returns the options with their defaults, or what is wrong with them.
func (o LifecycleOptions) complete() (LifecycleOptions, error) {
	errs := []error{
		option.OrDefault("Period", &o.Period, 5*time.Second),
		option.OrDefault("StoppedPeriod", &o.StoppedPeriod, time.Minute),
		option.OrDefault("Workers", &o.Workers, 0),
		option.OrDefault("ConfirmAfter", &o.ConfirmAfter, option.DefaultConfirmAfter),
		option.OrDefault("MinNodeAge", &o.MinNodeAge, option.DefaultMinNodeAge),
		option.OrDefault("UnwitnessedInterval", &o.UnwitnessedInterval, time.Minute),
		option.OrDefault("FenceConfirmAfter", &o.FenceConfirmAfter, 5*time.Second),
		option.OrDefault("MaxDraining", &o.MaxDraining, 10),
		option.OrDefault("DrainTimeout", &o.DrainTimeout, 5*time.Minute),
		option.OrDefault("StopSilentAfter", &o.StopSilentAfter, 0),
		option.OrDefault("MaxStopsPerHour", &o.MaxStopsPerHour, 3),
	}
	if o.StopSilentAfter > 0 && !o.Fence {
		errs = append(errs,
			errors.New("StopSilentAfter needs Fence, without which a stopped machine keeps its disks; set both"))
	}
	o.ProviderIDSchemes = slices.Clone(o.ProviderIDSchemes)
	for _, name := range o.ProviderIDSchemes {
		if strings.ContainsAny(name, ":/, ") {
			errs = append(errs, fmt.Errorf(
				`%q in ProviderIDSchemes is not a scheme; give only what precedes "://" in a provider ID`, name))
		}
	}
	return o, errors.Join(errs...)
}
