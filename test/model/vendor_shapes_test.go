package model_test

import (
	"context"
	"maps"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/ccm"
)

// quirk is one way in which a vendor's manager, provider or neighbour is untidy.
type quirk string

// The manager.
const (
	hidesNodes    quirk = "a wrapped lifecycle constructor hides unmanaged Nodes (GCP)"
	renamesClient quirk = "stock's constructors have another client name"
	watchGate     quirk = "the watch-based route gate is on (Hetzner)"
	ownController quirk = "Initialize starts a controller that writes to Nodes (DigitalOcean, Linode)"
)

// Its machines.
const (
	olderInterface  quirk = "the provider has Instances, and no InstancesV2"
	emptyMetadata   quirk = "unmanaged Nodes get metadata with no fields (Azure)"
	cachesServers   quirk = "servers are cached for 10 s (Hetzner)"
	secondScheme    quirk = "some provider IDs have a second scheme (Hetzner)"
	noScheme        quirk = "provider IDs have no scheme (Oracle)"
	losesPolicy     quirk = "a missing policy reads as not found (Oracle)"
	needsAnnotation quirk = "metadata fails until an agent annotates the Node (k3s)"
	patchesNodes    quirk = "InstanceMetadata patches the Node (Talos, Proxmox)"
	alwaysExists    quirk = "InstanceExists asks no cloud (Talos, Proxmox)"
	earlyShutdown   quirk = "shut down includes shutting down (Linode)"
)

// Its routes.
const (
	deletesByName    quirk = "deleting a route goes by Node name (Azure)"
	locksNetwork     quirk = "the network takes one action at a time (Hetzner)"
	retriesItself    quirk = "the SDK retries a locked network by itself (Hetzner)"
	listsBlackholes  quirk = "a route to a machine that does not run is a blackhole (AWS)"
	routesByNode     quirk = "route calls fail for a machine that is no initialized Node (AWS)"
	rewritesTable    quirk = "a write reads the whole table, and writes it back (OpenStack)"
	needsListing     quirk = "a create uses state that only a listing fills in (OpenStack)"
	followsAddresses quirk = "a route is built from the Node's addresses (OpenStack)"
)

// Its neighbours.
const (
	azureAgent quirk = "an agent sets NetworkUnavailable until the route controller clears it (Azure)"
	cilium     quirk = "NetworkUnavailable is reset to False at each change (Cilium)"
	calico     quirk = "NetworkUnavailable is True while the agent is stopped, or uninstalled (Calico)"
	terraform  quirk = "a new machine adopts a dead namesake's Node (Terraform, Gardener)"
)

var allQuirks = []quirk{
	hidesNodes, renamesClient, watchGate, ownController,
	olderInterface, emptyMetadata, cachesServers, secondScheme, noScheme, losesPolicy, needsAnnotation, patchesNodes,
	alwaysExists, earlyShutdown,
	deletesByName, locksNetwork, retriesItself, listsBlackholes, routesByNode, rewritesTable, needsListing, followsAddresses,
	azureAgent, cilium, calico, terraform,
}

// rulesOut has the quirks that cannot be had beside one.
var rulesOut = map[quirk][]quirk{
	olderInterface: {emptyMetadata, secondScheme, noScheme, needsAnnotation, patchesNodes, hidesNodes},
	noScheme:       {secondScheme},
	hidesNodes:     {emptyMetadata},
	cilium:         {calico},
}

const unmanagedLabel = "vendor.example/unmanaged"

// constructors returns the map of the vendor's main.
func (s *site) constructors() ccm.Constructors {
	all := maps.Clone(app.DefaultInitFuncConstructors)
	if s.shows(renamesClient, true) {
		for name, entry := range all {
			entry.InitContext.ClientName = "vendor-manager"
			all[name] = entry
		}
	}
	if s.plot.quirks[hidesNodes] {
		entry := all[names.CloudNodeLifecycleController]
		entry.Constructor = func(init app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface) app.InitFunc {
			return app.StartCloudNodeLifecycleControllerWrapper(init, cfg, hidingProvider{cloud.(*vendorProvider)})
		}
		all[names.CloudNodeLifecycleController] = entry
	}
	return all
}

// hidingProvider keeps a controller from deleting unmanaged Nodes.
type hidingProvider struct{ *vendorProvider }

func (h hidingProvider) InstancesV2() (k8scloud.InstancesV2, bool) { return h, true }

func (h hidingProvider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	if h.shows(hidesNodes, node.Labels[unmanagedLabel] != "") {
		return true, nil
	}
	return h.vendorProvider.InstanceExists(ctx, node)
}
