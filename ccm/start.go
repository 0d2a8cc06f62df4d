package ccm

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/util/sets"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	ccmconfig "k8s.io/cloud-provider/config"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/events"
)

// kind is one of our controllers.
type kind struct {
	// source names it in Events, and metricName in running_managed_controllers.
	source, metricName string
	optional           bool
	build              func(context.Context, parts) (runner, error)
}

// parts are what a controller is built from.
type parts struct {
	*settings
	flags    *ccmconfig.CloudControllerManagerConfiguration
	client   kubernetes.Interface
	nodes    coreinformers.NodeInformer
	cloud    cloudprovider.CloudProvider
	recorder record.EventRecorder
}

type runner interface {
	Run(context.Context) error
}

// errSkipped means that a controller has nothing to do here, which is no fault.
var errSkipped = errors.New("not starting")

func (m *manager) constructor(name string, k kind) app.InitFuncConstructor {
	return func(initContext app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface) app.InitFunc {
		if m.settings.DryRun {
			m.admit(name, cfg)
		}
		return func(ctx context.Context, controllerContext controllerapp.ControllerContext) (controller.Interface, bool, error) {
			if k.optional && !m.enabled(name, cfg.ComponentConfig.Generic.Controllers) {
				return nil, false, nil
			}
			ctx = klog.NewContext(ctx, klog.LoggerWithName(klog.FromContext(ctx), name))
			c, stopEvents, err := m.assemble(ctx, k, initContext.ClientName, cfg, cloud)
			if errors.Is(err, errSkipped) {
				klog.FromContext(ctx).Info("Skipping the controller", "reason", err)
				return nil, false, nil
			} else if err != nil {
				return nil, false, fmt.Errorf("%s: %w", name, err)
			}
			// The informers start only after every InitFunc has returned.
			h := &health{name: name}
			go func() {
				defer stopEvents()
				if running := controllerContext.ControllerManagerMetrics; running != nil {
					running.ControllerStarted(k.metricName)
					defer running.ControllerStopped(k.metricName)
				}
				h.watch(ctx, c)
			}()
			return h, true, nil
		}
	}
}

// enabled reads --controllers. Optional controllers are kept off here, and not
// through app.ControllersDisabledByDefault, which the whole process shares.
func (m *manager) enabled(name string, controllers []string) bool {
	offByDefault := sets.NewString() // Upstream's signature asks for this older type.
	if m.kinds[name].optional || app.ControllersDisabledByDefault.Has(name) {
		offByDefault.Insert(name)
	}
	return controllerapp.IsControllerEnabled(name, offByDefault, controllers)
}

// mayRoute reports whether the route controller may start. Only a configuration
// that was built by hand lists no controllers, and its author starts them by hand.
func (m *manager) mayRoute(flags *ccmconfig.CloudControllerManagerConfiguration) bool {
	controllers := flags.Generic.Controllers
	return m.routeName != "" && flags.KubeCloudShared.ConfigureCloudRoutes && (len(controllers) == 0 || m.enabled(m.routeName, controllers))
}

func (m *manager) assemble(ctx context.Context, k kind, clientName string, cfg *config.CompletedConfig, cloud k8scloud.Interface) (c runner, stopEvents func(), err error) {
	if cfg.ClientBuilder == nil || cfg.SharedInformers == nil {
		return nil, nil, errors.New("the configuration lacks its ClientBuilder or its SharedInformers; set both")
	}
	p := parts{settings: &m.settings, flags: &cfg.ComponentConfig, nodes: cfg.SharedInformers.Core().V1().Nodes()}
	opts := m.settings.Options
	// Stock never asks for Routes unless its route controller starts.
	opts.Upstream.SkipRoutes = opts.Upstream.SkipRoutes || !m.mayRoute(p.flags)
	if p.cloud, err = m.clouds.get(ctx, cfg, cloud, opts); err != nil {
		return nil, nil, err
	}
	if p.client, err = cfg.ClientBuilder.Client(clientName); err != nil {
		return nil, nil, fmt.Errorf("build the client %q: %w", clientName, err)
	}
	// Each client has a rate limit of its own, so Events take no request from the work.
	eventClient, err := cfg.ClientBuilder.Client(clientName)
	if err != nil {
		return nil, nil, fmt.Errorf("build the client %q for Events: %w", clientName, err)
	}
	p.recorder, stopEvents = events.Broadcast(ctx, eventClient, k.source)
	if c, err = k.build(ctx, p); err != nil {
		stopEvents()
		return nil, nil, err
	}
	return c, stopEvents, nil
}
