package nodelifecycle

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/option"
)

// The values that zero stands for in [Options].
const (
	DefaultGracePeriod        = 50 * time.Second
	DefaultStartupGracePeriod = time.Minute
	DefaultAskCloudAfter      = 20 * time.Second

	defaultWorkers = 8
)

// Options configure a [Controller] and [Evaluate]. The zero value works.
type Options struct {
	// GracePeriod is how long a Node may be silent before it turns Unknown. It
	// should span several heartbeats, which kubelets send every 10 s. Zero means
	// [DefaultGracePeriod].
	GracePeriod time.Duration
	// StartupGracePeriod takes the place of GracePeriod for a Node that never
	// posted a Ready condition. Zero means [DefaultStartupGracePeriod].
	StartupGracePeriod time.Duration
	// Conditions are those that turn Unknown. Ready always does, listed or not.
	// Empty means [DefaultConditions]; append to those to add one of your own.
	Conditions []v1.NodeConditionType

	// Cloud, if set, is asked about silent Nodes, so that one whose machine is
	// stopped or terminated turns Unknown before its grace period ends. It must
	// have the Instances capability.
	Cloud cloudprovider.CloudProvider
	// AskCloudAfter is the silence after which Cloud is asked. If it is not
	// shorter than the grace period, Cloud is never asked. Zero means
	// [DefaultAskCloudAfter].
	AskCloudAfter time.Duration
	// ExcludeNodes selects Nodes that Cloud is never asked about. Their health is
	// watched like any other's. Nil or empty excludes none.
	ExcludeNodes labels.Selector

	// ManageTaints makes the controller keep the taints that follow from Nodes'
	// conditions, in place of kube-controller-manager's node-lifecycle-controller,
	// which must then be turned off.
	ManageTaints bool
	// Eviction paces the NoExecute taints of ManageTaints. Nil means
	// [DefaultEvictionPolicy].
	Eviction *EvictionPolicy

	// Workers is how many Nodes are read or written at once. Zero means 8.
	Workers int
	// DryRun reports every decision as an Event, and changes nothing.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// EvictionPolicy says how fast Nodes that are not Ready get the NoExecute taint
// that evicts their Pods. Each field means what it says, so a rate of zero
// taints none: start from [DefaultEvictionPolicy] and change what you need.
type EvictionPolicy struct {
	// Rate is the Nodes a second that are tainted in each zone.
	Rate float64
	// SecondaryRate takes the place of Rate in a large zone that is unhealthy.
	// In a small one, no Node is tainted.
	SecondaryRate float64
	// LargeClusterSize is the number of Nodes above which a zone is large.
	LargeClusterSize int
	// UnhealthyZoneThreshold is the share of a zone's Nodes that makes it
	// unhealthy when they are not Ready, provided that they are at least three.
	UnhealthyZoneThreshold float64
}

// DefaultEvictionPolicy returns the defaults of kube-controller-manager.
func DefaultEvictionPolicy() *EvictionPolicy {
	return &EvictionPolicy{Rate: 0.1, SecondaryRate: 0.01, LargeClusterSize: 50, UnhealthyZoneThreshold: 0.55}
}

// DefaultConditions returns the conditions that a kubelet posts: Ready, and
// memory, disk and PID pressure.
func DefaultConditions() []v1.NodeConditionType {
	return []v1.NodeConditionType{v1.NodeReady, v1.NodeMemoryPressure, v1.NodeDiskPressure, v1.NodePIDPressure}
}

// complete returns the options with their defaults, or what is wrong with them.
// The result shares nothing with the caller's.
func (o Options) complete() (Options, error) {
	errs := []error{
		option.OrDefault("GracePeriod", &o.GracePeriod, DefaultGracePeriod),
		option.OrDefault("StartupGracePeriod", &o.StartupGracePeriod, DefaultStartupGracePeriod),
		option.OrDefault("AskCloudAfter", &o.AskCloudAfter, DefaultAskCloudAfter),
		option.OrDefault("Workers", &o.Workers, defaultWorkers),
	}
	o.Conditions = slices.Clone(o.Conditions)
	if slices.Contains(o.Conditions, "") {
		errs = append(errs, errors.New("option Conditions has an empty type; name each condition"))
	}
	if slices.Contains(o.Conditions, v1.NodeNetworkUnavailable) {
		errs = append(errs, errors.New("option Conditions has NetworkUnavailable, which no kubelet would set back; "+
			"leave it to the route controller or the network plugin"))
	}
	o.Eviction = new(*cmp.Or(o.Eviction, DefaultEvictionPolicy()))
	return o, errors.Join(append(errs, o.Eviction.validate())...)
}

func (p *EvictionPolicy) validate() error {
	return errors.Join(
		notNegative("Eviction.Rate", p.Rate),
		notNegative("Eviction.SecondaryRate", p.SecondaryRate),
		notNegative("Eviction.LargeClusterSize", p.LargeClusterSize),
		notNegative("Eviction.UnhealthyZoneThreshold", p.UnhealthyZoneThreshold),
	)
}

func notNegative[T int | float64](name string, value T) error {
	if value < 0 || math.IsNaN(float64(value)) {
		return fmt.Errorf("%s is %v; use zero or more", name, value)
	}
	return nil
}
