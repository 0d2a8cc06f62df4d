package ccm

import (
	"context"
	"errors"
	"fmt"

	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/dryrun"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// parts are what a controller is built from.
type parts struct {
	*settings
	flags    *ccmconfig.CloudControllerManagerConfiguration
	client   kubernetes.Interface
	nodes    coreinformers.NodeInformer
	services coreinformers.ServiceInformer
	cloud    cloudprovider.CloudProvider
	recorder record.EventRecorder
}

type runner interface {
	Run(context.Context) error
}

// errSkipped means that a controller has nothing to do here, which is no fault.
var errSkipped = errors.New("not starting")

// starter starts one of our controllers, which has key in the map.
type starter struct {
	*manager
	key  string
	kind kind
}

// construct is the controller's app.InitFuncConstructor.
func (s *starter) construct(
	initContext app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface,
) app.InitFunc {
	l := s.launchOf(cfg)
	s.admit(l, cfg)
	return func(ctx context.Context, controllerContext controllerapp.ControllerContext) (controller.Interface, bool, error) {
		if l.refusal != nil {
			return nil, false, l.refusal
		}
		if s.kind.optional() && !s.enabled(s.key, cfg.ComponentConfig.Generic.Controllers) {
			return nil, false, nil
		}
		ctx = klog.NewContext(ctx, klog.LoggerWithName(klog.FromContext(ctx), s.key))
		opts := s.settings.Options
		// Stock never asks for Routes unless its route controller starts.
		opts.Upstream.SkipRoutes = opts.Upstream.SkipRoutes || !s.mayRoute(&cfg.ComponentConfig)
		opts.Upstream.LoadBalancers = s.mayBalance(&cfg.ComponentConfig)
		shared := s.clouds.get(ctx, cfg, cloud, opts)
		ctx = informer.WithSet(ctx, &shared.informers)

		c, stopEvents, err := s.assemble(ctx, cfg, shared, l.clients, initContext.ClientName)
		if err != nil {
			return nil, false, s.explain(ctx, err)
		}
		// The informers start only after every InitFunc has returned.
		h := &health{name: s.key}
		go func() {
			defer stopEvents()
			if running := controllerContext.ControllerManagerMetrics; running != nil {
				running.ControllerStarted(s.kind.metricName)
				defer running.ControllerStopped(s.kind.metricName)
			}
			h.watch(ctx, c)
		}()
		return h, true, nil
	}
}

// explain returns the error of a controller that could not be built, or nil if the
// manager can do without it.
func (s *starter) explain(ctx context.Context, err error) error {
	if !errors.Is(err, errSkipped) {
		return fmt.Errorf("%s: %w", s.key, err)
	}
	if given := s.givenFlags(canonical(s.key)); given != "" {
		return errIgnored(given, fmt.Sprintf("%s is %v; change that", s.key, err))
	}
	klog.FromContext(ctx).Info("Skipping the controller", "reason", err)
	return nil
}

func (m *manager) mayRoute(flags *ccmconfig.CloudControllerManagerConfiguration) bool {
	key, ours := m.keys[names.NodeRouteController]
	return ours && flags.KubeCloudShared.ConfigureCloudRoutes && m.mayStart(key, flags.Generic.Controllers)
}

func (s *starter) assemble(
	ctx context.Context, cfg *config.CompletedConfig, shared *sharedCloud,
	clients k8scloud.ControllerClientBuilder, clientName string,
) (c runner, stopEvents func(), err error) {
	if clients == nil || cfg.SharedInformers == nil {
		return nil, nil, errors.New("the configuration lacks its ClientBuilder or its SharedInformers; set both")
	}
	core := cfg.SharedInformers.Core().V1()
	p := parts{settings: &s.settings, flags: &cfg.ComponentConfig, nodes: core.Nodes(), services: core.Services()}
	if p.cloud, err = shared.provider(); err != nil {
		return nil, nil, err
	}
	if p.client, err = clients.Client(clientName); err != nil {
		return nil, nil, fmt.Errorf("build the client %q: %w", clientName, err)
	}
	// Each client has a rate limit of its own, so Events take no request from the work.
	eventClient, err := clients.Client(clientName)
	if err != nil {
		return nil, nil, fmt.Errorf("build the client %q for Events: %w", clientName, err)
	}
	p.recorder, stopEvents = events.Broadcast(dryrun.Exempt(ctx), eventClient, s.kind.source)
	if len(s.flagGroups) > 0 {
		p.recorder = flagRemedies{p.recorder}
	}
	if c, err = s.kind.build(ctx, p); err != nil {
		stopEvents()
		return nil, nil, err
	}
	return c, stopEvents, nil
}
