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
	"sync"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"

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
	// DryRun makes a manager that can run beside the live one: our controllers
	// only report, all others are off, and there is no leader election.
	DryRun bool
}

// Constructors is the map that upstream's command takes.
type Constructors = map[string]app.ControllerInitFuncConstructor

// Replace returns a copy of constructors in which the route, cloud-node and
// cloud-node-lifecycle controllers are ccmkit's, under the same names and client
// names. One that the map lacks is not added.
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
	for name, clientName := range map[string]string{
		// Kubernetes' built-in role of this name has what node health needs.
		NodeHealthController:       "node-controller",
		VolumeAttachmentController: VolumeAttachmentController,
		MultiAttachController:      MultiAttachController,
	} {
		if _, present := extended[name]; !present {
			extended[name] = app.ControllerInitFuncConstructor{InitContext: app.ControllerInitContext{ClientName: clientName}}
		}
	}
	m.kinds[NodeHealthController] = kind{source: NodeHealthController, metricName: "node-health", optional: true, build: buildNodeHealth}
	m.kinds[VolumeAttachmentController] = kind{source: VolumeAttachmentController, metricName: "volume-attachment", optional: true, build: buildVolumeAttachment}
	m.kinds[MultiAttachController] = kind{source: MultiAttachController, metricName: "multi-attach", optional: true, build: buildMultiAttach}
	return m.replace(extended)
}

// manager is the state behind one map of constructors.
type manager struct {
	// settings is not read before a constructor runs, since flags write to it.
	settings settings
	kinds    map[string]kind
	// routeName is the key of the route controller, or empty if the map has none.
	routeName string
	clouds    clouds
	// givenControllers holds the --controllers of each configuration of a dry run.
	givenControllers sync.Map
}

func newManager(opts Options) *manager {
	m := &manager{settings: newSettings(opts), kinds: map[string]kind{
		names.NodeRouteController:          {source: "route_controller", metricName: "route", build: buildRoutes},
		names.CloudNodeController:          {source: names.CloudNodeController, metricName: "cloud-node", build: buildInitializer},
		names.CloudNodeLifecycleController: {source: names.CloudNodeLifecycleController, metricName: "cloud-node-lifecycle", build: buildLifecycle},
	}}
	if opts.Wrap.Registerer == nil {
		m.settings.Wrap.Registerer = newSharedRegistry()
	}
	return m
}

func (m *manager) replace(constructors Constructors) Constructors {
	replaced := make(Constructors, len(constructors))
	for name, entry := range constructors {
		if k, ours := m.kinds[canonical(name)]; ours {
			entry.Constructor = m.constructor(name, k)
			if canonical(name) == names.NodeRouteController {
				m.routeName = name
			}
		} else if m.settings.mayDryRun {
			entry.Constructor = m.unlessDryRun(entry.Constructor)
		}
		replaced[name] = entry
	}
	return replaced
}

// canonical translates the older names, which some providers' maps still have as keys.
func canonical(name string) string { return cmp.Or(names.CCMControllerAliases()[name], name) }
