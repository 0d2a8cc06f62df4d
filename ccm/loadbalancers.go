package ccm

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/pflag"
	"k8s.io/cloud-provider/app"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/loadbalancers"
)

func loadBalancersKind() kind {
	return kind{
		source: "service-controller", metricName: "service",
		build: buildLoadBalancers, stock: app.StartServiceControllerWrapper,
	}
}

func buildLoadBalancers(_ context.Context, p parts) (runner, error) {
	// Asking for the informer would start it, and its role may not allow that.
	if p.cloud.Capabilities().LoadBalancers == nil {
		return nil, fmt.Errorf("%w: provider %q has no load balancers", errSkipped, p.cloud.Name())
	}
	syncs := p.flags.ServiceController.ConcurrentServiceSyncs
	if syncs < 0 {
		return nil, fmt.Errorf("--concurrent-service-syncs is %d; use 1, or more if the provider allows that", syncs)
	}
	return loadbalancers.New(p.client, p.services, p.nodes, p.cloud, loadbalancers.Options{
		ClusterName:         p.flags.KubeCloudShared.ClusterName,
		Workers:             int(syncs),
		Classes:             p.LoadBalancerClasses,
		NodeLabels:          p.LoadBalancerNodeLabels,
		RepairLoadBalancers: p.RepairLoadBalancers,
		DryRun:              p.DryRun,
		Recorder:            p.recorder,
		Registerer:          p.Wrap.Registerer,
	})
}

// mayBalance reports whether our service controller may start.
func (m *manager) mayBalance(flags *ccmconfig.CloudControllerManagerConfiguration) bool {
	key, ours := m.keys[names.ServiceLBController]
	return ours && m.mayStart(key, flags.Generic.Controllers)
}

// checkLoadBalancerOptions refuses options that stock's service controller would ignore.
func (s *settings) checkLoadBalancerOptions() error {
	if s.LoadBalancers || len(s.LoadBalancerClasses)+len(s.LoadBalancerNodeLabels) == 0 && !s.RepairLoadBalancers {
		return nil
	}
	return errors.New("LoadBalancerClasses, LoadBalancerNodeLabels and RepairLoadBalancers have no effect on " +
		"stock's service controller; set ccm.Options.LoadBalancers too")
}

func (s *settings) bindLoadBalancers(fs *pflag.FlagSet) {
	fs.StringSliceVar(&s.LoadBalancerClasses, "load-balancer-classes", s.LoadBalancerClasses,
		"The values of spec.loadBalancerClass to serve, besides Services that have none.")
	fs.StringSliceVar(&s.LoadBalancerNodeLabels, "load-balancer-node-labels", s.LoadBalancerNodeLabels,
		"The keys of the Node labels by which the provider chooses backends. A change to one updates the load balancers.")
	fs.BoolVar(&s.RepairLoadBalancers, "repair-load-balancers", s.RepairLoadBalancers,
		"Make a load balancer again if someone deletes it. The new one may have another address.")
	fs.DurationVar(&s.Wrap.LoadBalancerTimeout, "load-balancer-timeout", s.Wrap.LoadBalancerTimeout,
		"The deadline for creating, editing or deleting a load balancer. Zero means 30 minutes.")
}
