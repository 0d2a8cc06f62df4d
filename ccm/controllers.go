package ccm

import (
	"context"
	"errors"
	"fmt"
	"net/netip"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/cidr"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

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
		DriftPeriod:  shared.RouteReconciliationPeriod.Duration,
		ExcludeNodes: p.ExcludeNodes,
		DryRun:       p.DryRun,
		Recorder:     p.recorder,
		Registerer:   p.Wrap.Registerer,
	})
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
	opts := p.lifecycle
	opts.Period = p.flags.KubeCloudShared.NodeMonitorPeriod.Duration
	opts.ProviderIDSchemes = p.ProviderIDSchemes
	opts.ExcludeNodes, opts.DryRun, opts.Recorder, opts.Registerer = p.ExcludeNodes, p.DryRun, p.recorder, p.Wrap.Registerer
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

func buildVolumeAttachment(_ context.Context, p parts) (runner, error) {
	opts := p.attachment
	if opts.AttacherName == "" {
		return nil, errors.New("--volume-attacher-name is empty; set it to the name of the CSI driver whose volumes this manager is to attach")
	}
	opts.DryRun, opts.Recorder, opts.Registerer = p.DryRun, p.recorder, p.Wrap.Registerer
	return volumes.NewAttachmentController(p.client, p.cloud, opts)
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
