package ccm

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"
)

// launch is what the constructors decide about a configuration. Upstream runs
// them all before it takes the leader's Lease or initializes the provider.
type launch struct {
	// controllers and clients are --controllers and the ClientBuilder as they were given.
	controllers []string
	clients     k8scloud.ControllerClientBuilder
	// refusal is why the manager must not run.
	refusal error
	// confined says that the manager must not disturb a live one.
	confined bool
}

func (m *manager) launchOf(cfg *config.CompletedConfig) launch {
	if first, ok := m.confined.Load(cfg.Config); ok {
		return first.(launch)
	}
	l := launch{controllers: cfg.ComponentConfig.Generic.Controllers, clients: cfg.ClientBuilder}
	// A constructor cannot fail, so a refusal has to wait for an InitFunc. Until then
	// the manager is confined, so that it does not take the Lease from one that works.
	l.refusal = errors.Join(m.checkFlags(l.controllers), m.settings.checkLoadBalancerOptions(), m.settings.checkStopFlags())
	if l.refusal != nil {
		klog.Background().Error(l.refusal, "Cannot start")
	}
	if l.confined = m.settings.DryRun || l.refusal != nil; l.confined {
		confine(cfg.Config)
		m.confined.Store(cfg.Config, l)
	}
	return l
}

// admit turns our controller on again in a confined manager. Only its own constructor
// calls it, so whatever was put into the map later stays off, even under our names.
func (s *starter) admit(l launch, cfg *config.CompletedConfig) {
	generic := &cfg.ComponentConfig.Generic
	wanted := l.refusal != nil || s.enabled(s.key, l.controllers)
	if l.confined && wanted && !slices.Contains(generic.Controllers, s.key) {
		generic.Controllers = append(generic.Controllers, s.key)
	}
}

// unlessConfined keeps even another's constructor from running in a confined manager.
func (m *manager) unlessConfined(theirs app.InitFuncConstructor) app.InitFuncConstructor {
	return func(initContext app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface) app.InitFunc {
		if !m.launchOf(cfg).confined {
			return theirs(initContext, cfg, cloud)
		}
		return func(context.Context, controllerapp.ControllerContext) (controller.Interface, bool, error) {
			return nil, false, nil
		}
	}
}

// enabled reads --controllers. Optional controllers are kept off here, and not
// through app.ControllersDisabledByDefault, which the whole process shares.
func (m *manager) enabled(key string, controllers []string) bool {
	offByDefault := sets.NewString() // Upstream's signature asks for this older type.
	if m.kinds[canonical(key)].optional() || app.ControllersDisabledByDefault.Has(key) {
		offByDefault.Insert(key)
	}
	return controllerapp.IsControllerEnabled(key, offByDefault, controllers)
}

// mayStart is enabled, but allows for a configuration that was built by hand. Only
// that lists no controllers, and its author starts them by hand.
func (m *manager) mayStart(key string, controllers []string) bool {
	return m.enabled(key, controllers) || len(controllers) == 0 && !m.kinds[canonical(key)].optional()
}
