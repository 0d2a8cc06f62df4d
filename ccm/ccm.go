// Package ccm puts ccmkit's controllers into a cloud-controller-manager that is
// built on k8s.io/cloud-provider/app. The whole migration is one line:
//
//	constructors := ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{})
//
// The provider, the flags and the RBAC stay as they are. [Extend] goes one step
// further, and adds ccmkit's own flags and the controllers that stock lacks.
package ccm

import (
	"cmp"
	"maps"
	"reflect"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
)

// The controllers that [Extend] adds. Each is off unless --controllers names it.
const (
	// NodeHealthController marks silent Nodes Unknown. See package nodelifecycle.
	NodeHealthController = "node-health-controller"
	// VolumeAttachmentController serves VolumeAttachments. See package volumes.
	VolumeAttachmentController = "volume-attachment-controller"
	// MultiAttachController tells a waiting Pod who holds its volume.
	MultiAttachController = "multi-attach-controller"
)

// Options hold what upstream's flags cannot say. The zero value works.
type Options struct {
	// Upstream describes a provider that was written for k8s.io/cloud-provider.
	Upstream upstream.Options
	// Wrap sets the deadline and the ceiling of cloud calls. Its Registerer
	// receives all of ccmkit's metrics; if it is nil, they appear on /metrics.
	Wrap cloudprovider.WrapOptions
	// ExcludeNodes selects Nodes that the cloud controllers leave alone.
	ExcludeNodes labels.Selector
	// ProviderIDSchemes are the schemes that are the provider's own, besides its
	// name and those of Nodes that it has found.
	ProviderIDSchemes []string
	// ConfirmAfter is the time between the two answers that delete a Node. Keep it
	// above the kubelets' Lease renewal interval. Zero means 15 seconds.
	ConfirmAfter time.Duration
	// MinNodeAge keeps a new Node whose machine the cloud has never found from
	// being deleted. Zero means 5 minutes.
	MinNodeAge time.Duration
	// UnwitnessedInterval is the least time between deletions of Nodes that are
	// merely not found, while no Node is Ready. Zero means a minute.
	UnwitnessedInterval time.Duration
	// RouteMaxInFlight caps the route creates and deletes that run at once. Zero means 200.
	RouteMaxInFlight int
	// LoadBalancers also replaces the service controller. See package loadbalancers.
	// The next three options need it.
	LoadBalancers bool
	// LoadBalancerClasses are the values of spec.loadBalancerClass to serve, besides
	// Services that have none.
	LoadBalancerClasses []string
	// LoadBalancerNodeLabels are the keys of the Node labels by which the provider
	// chooses backends. A change to one of them updates the balancers.
	LoadBalancerNodeLabels []string
	// RepairLoadBalancers makes a balancer again if someone deletes it. The new one
	// may have another address.
	RepairLoadBalancers bool
	// DryRun makes a manager that can run beside the live one: our controllers
	// only report, all others are off, the provider's clients change nothing, and
	// there is no leader election.
	DryRun bool
}

// Constructors is the map that upstream's command takes.
type Constructors = map[string]app.ControllerInitFuncConstructor

// Replace returns a copy of constructors in which the route, cloud-node and
// cloud-node-lifecycle controllers are ccmkit's, under the same names and client
// names. One that the map lacks is not added. One whose constructor is not stock's
// own stays as it is, since it may protect something, and a log line says so. With
// [Options.LoadBalancers], the same goes for the service controller.
//
// Controllers that get the same configuration and cloud share one limiter.
func Replace(constructors Constructors, opts Options) Constructors {
	return newManager(opts).replace(constructors)
}

// Extend is [Replace] with more, and is called instead of it. It also adds
// ccmkit's flags to flags, with opts as their defaults, and adds the optional
// controllers. Pass both to upstream's NewCloudControllerManagerCommand.
func Extend(constructors Constructors, opts Options, flags *cliflag.NamedFlagSets) Constructors {
	m := newManager(opts)
	m.bind(flags)
	extended := make(Constructors)
	maps.Copy(extended, constructors)
	for name, k := range optionalKinds() {
		m.kinds[name] = k
		if _, present := extended[name]; !present {
			extended[name] = app.ControllerInitFuncConstructor{InitContext: app.ControllerInitContext{ClientName: k.clientName}}
		}
	}
	return m.replace(extended)
}

// manager is the state behind one map of constructors.
type manager struct {
	// settings is not read before a constructor runs, since flags write to it.
	settings settings
	// kinds and keys are by the controllers' current names. keys has those that
	// are ours in the map, each with the key that the map has for it.
	kinds map[string]kind
	keys  map[string]string
	// flagGroups is empty without Extend.
	flagGroups []flagGroup
	clouds     clouds
	// confined holds the launch of each *config.Config that has been confined.
	confined sync.Map
}

func newManager(opts Options) *manager {
	m := &manager{settings: newSettings(opts), kinds: stockKinds(), keys: map[string]string{}}
	if opts.LoadBalancers {
		m.kinds[names.ServiceLBController] = loadBalancersKind()
	}
	if opts.Wrap.Registerer == nil {
		m.settings.Wrap.Registerer = newSharedRegistry()
	}
	return m
}

func (m *manager) replace(constructors Constructors) Constructors {
	replaced := make(Constructors, len(constructors))
	for key, entry := range constructors {
		k, known := m.kinds[canonical(key)]
		if known && k.replaces(entry.Constructor) {
			m.keys[canonical(key)] = key
			entry.Constructor = (&starter{m, key, k}).construct
			replaced[key] = entry
			continue
		}
		if known {
			klog.Background().Info("Keeping a controller whose constructor is not stock's own. To hand it over to ccmkit, "+
				"leave stock's constructor in the map, and select any Nodes that yours hides with ccm.Options.ExcludeNodes",
				"controller", key)
		}
		if m.settings.mayDryRun {
			entry.Constructor = m.unlessConfined(entry.Constructor)
		}
		replaced[key] = entry
	}
	return replaced
}

// replaces reports whether nothing is lost with a constructor: it is nil, stock's,
// or ours from an earlier call.
func (k kind) replaces(constructor app.InitFuncConstructor) bool {
	code := func(f app.InitFuncConstructor) uintptr { return reflect.ValueOf(f).Pointer() }
	return constructor == nil || code(constructor) == code(k.stock) || code(constructor) == code(new(starter).construct)
}

// canonical translates the older names, which some providers' maps still have as keys.
func canonical(name string) string { return cmp.Or(names.CCMControllerAliases()[name], name) }
