package ccm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	"k8s.io/controller-manager/pkg/features"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// kind is one of our controllers.
type kind struct {
	// source names it in Events, and metricName in running_managed_controllers.
	source, metricName string
	build              func(context.Context, parts) (runner, error)
	// stock is the constructor that it replaces. Without one it is optional, and
	// Extend adds it under clientName.
	stock      app.InitFuncConstructor
	clientName string
}

func (k kind) optional() bool { return k.stock == nil }

func stockKinds() map[string]kind {
	return map[string]kind{
		names.NodeRouteController: {
			source: "route_controller", metricName: "route",
			build: buildRoutes, stock: app.StartRouteControllerWrapper,
		},
		names.CloudNodeController: {
			source: names.CloudNodeController, metricName: "cloud-node",
			build: buildInitializer, stock: app.StartCloudNodeControllerWrapper,
		},
		names.CloudNodeLifecycleController: {
			source: names.CloudNodeLifecycleController, metricName: "cloud-node-lifecycle",
			build: buildLifecycle, stock: app.StartCloudNodeLifecycleControllerWrapper,
		},
	}
}

func optionalKinds() map[string]kind {
	return map[string]kind{
		NodeHealthController: {
			source: NodeHealthController, metricName: "node-health",
			// Kubernetes' built-in role of this name has what node health needs.
			build: buildNodeHealth, clientName: "node-controller",
		},
		VolumeAttachmentController: {
			source: VolumeAttachmentController, metricName: "volume-attachment",
			build: buildVolumeAttachment, clientName: VolumeAttachmentController,
		},
		MultiAttachController: {
			source: MultiAttachController, metricName: "multi-attach",
			build: buildMultiAttach, clientName: MultiAttachController,
		},
	}
}

func buildRoutes(_ context.Context, p parts) (runner, error) {
	shared := p.flags.KubeCloudShared
	if !shared.ConfigureCloudRoutes {
		return nil, fmt.Errorf("%w: --configure-cloud-routes is false", errSkipped)
	}
	if p.cloud.Capabilities().Routes == nil {
		return nil, fmt.Errorf("%w: provider %q has no routes", errSkipped, p.cloud.Name())
	}
	cidrs, err := clusterCIDRs(shared.ClusterCIDR)
	if err != nil {
		return nil, fmt.Errorf("--cluster-cidr: %w, or set --configure-cloud-routes=false", err)
	}
	return routes.New(p.client, p.nodes, p.cloud, routes.Options{
		ClusterName:  shared.ClusterName,
		ClusterCIDRs: cidrs,
		DriftPeriod:  driftPeriod(shared.RouteReconciliationPeriod.Duration),
		MaxInFlight:  p.RouteMaxInFlight,
		ExcludeNodes: p.ExcludeNodes,
		DryRun:       p.DryRun,
		Recorder:     p.recorder,
		Registerer:   p.Wrap.Registerer,
	})
}

// driftPeriod reads --route-reconciliation-period. With the watch-based gate stock
// ignores that flag and hardly ever lists, which a provider may need to stay within
// its quota. The flag's default cannot be told from a period that was not given.
func driftPeriod(flag time.Duration) time.Duration {
	const upstreamDefault, watchBased = 10 * time.Second, 2 * time.Hour
	given := flag != 0 && flag != upstreamDefault
	if !given && utilfeature.DefaultFeatureGate.Enabled(features.CloudControllerManagerWatchBasedRoutesReconciliation) {
		return watchBased
	}
	return flag
}

// clusterCIDRs refuses what stock refuses, so that going back always works.
func clusterCIDRs(flag string) ([]netip.Prefix, error) {
	cidrs, err := cidr.ParseList(flag)
	if len(cidrs) > 2 || len(cidrs) == 2 && cidrs[0].Addr().Is4() == cidrs[1].Addr().Is4() {
		return nil, fmt.Errorf("%q has several ranges of one IP family; give at most one of each", flag)
	}
	return cidrs, err
}

func buildInitializer(_ context.Context, p parts) (runner, error) {
	return skipUnsupported(cloudnode.NewInitializer(p.client, p.nodes, p.cloud, cloudnode.InitializerOptions{
		RefreshPeriod:  p.flags.NodeStatusUpdateFrequency.Duration,
		Workers:        workers(p.flags.NodeController.ConcurrentNodeSyncs),
		RefreshWorkers: workers(p.flags.NodeController.ConcurrentNodeStatusUpdates),
		ExcludeNodes:   p.ExcludeNodes,
		DryRun:         p.DryRun,
		Recorder:       p.recorder,
		Registerer:     p.Wrap.Registerer,
	}))
}

func buildLifecycle(ctx context.Context, p parts) (runner, error) {
	period, syncs := p.lifecycleFlags()
	opts := p.lifecycle
	opts.Period, opts.Workers = period, workers(syncs)
	opts.ConfirmAfter, opts.MinNodeAge, opts.UnwitnessedInterval = p.ConfirmAfter, p.MinNodeAge, p.UnwitnessedInterval
	opts.ProviderIDSchemes = p.ProviderIDSchemes
	opts.ExcludeNodes, opts.DryRun, opts.Recorder, opts.Registerer = p.ExcludeNodes, p.DryRun, p.recorder, p.Wrap.Registerer
	publishIdlePassDuration(opts.Registerer)
	if err := checkStopping(ctx, p); err != nil {
		return nil, err
	}
	c, err := cloudnode.NewLifecycle(p.client, p.nodes, p.cloud, opts)
	if err != nil || !opts.Fence {
		return skipUnsupported(c, err)
	}
	// Run would refuse too, but only once the manager looks started, and it would
	// then go on without deleting Nodes.
	return c, access.Check(ctx, access.FencingRules(p.client)...)
}

func buildNodeHealth(ctx context.Context, p parts) (runner, error) {
	opts := p.health
	if p.cloud.Capabilities().Instances != nil {
		opts.Cloud = p.cloud
	}
	opts.ExcludeNodes, opts.DryRun, opts.Recorder, opts.Registerer = p.ExcludeNodes, p.DryRun, p.recorder, p.Wrap.Registerer
	c, err := nodelifecycle.New(p.client, p.nodes, opts)
	if err != nil {
		return nil, err
	}
	return c, access.Check(ctx, access.LeaseRules(p.client)...)
}

func buildVolumeAttachment(ctx context.Context, p parts) (runner, error) {
	opts := p.attachment
	if opts.AttacherName == "" {
		return nil, errors.New("--volume-attacher-name is empty; " +
			"set it to the name of the CSI driver whose volumes this manager is to attach")
	}
	opts.DryRun, opts.Recorder, opts.Registerer = p.DryRun, p.recorder, p.Wrap.Registerer
	c, err := volumes.NewAttachmentController(p.client, p.cloud, opts)
	if err != nil {
		return nil, err
	}
	return c, checkDiskAccess(ctx, p.cloud.Capabilities().Disks)
}

// checkDiskAccess fails if the cloud denies what the attacher needs. Run would refuse
// too, but only once the manager looks started. Other errors may pass by themselves.
func checkDiskAccess(ctx context.Context, disks cloudprovider.Disks) error {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	if _, err := disks.LookupDisks(ctx, cloudprovider.LookupDisksRequest{}); errors.Is(err, cloudprovider.ErrDenied) {
		return err
	}
	return nil
}

func buildMultiAttach(_ context.Context, p parts) (runner, error) {
	return volumes.NewMultiAttachController(p.client, p.nodes, volumes.MultiAttachOptions{
		DryRun: p.DryRun, Recorder: p.recorder, Registerer: p.Wrap.Registerer,
	})
}

// skipUnsupported does as stock does with a provider that knows no instances.
func skipUnsupported(c runner, err error) (runner, error) {
	if errors.Is(err, errors.ErrUnsupported) {
		return nil, fmt.Errorf("%w: %w", errSkipped, err)
	}
	return c, err
}

// workers reads upstream's default of 1 as "not chosen".
func workers(flag int32) int {
	if flag == 1 {
		return 0
	}
	return int(flag)
}
