package ccm

import (
	"context"
	"slices"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
)

// confine makes a dry run harmless to the live manager: it turns off leader election
// and every controller. It returns --controllers as it was given. Constructors call
// it, since upstream runs them all before it reads these fields.
func (m *manager) confine(cfg *config.CompletedConfig) (given []string) {
	generic := &cfg.ComponentConfig.Generic
	first, confined := m.givenControllers.LoadOrStore(cfg.Config, generic.Controllers)
	if !confined {
		generic.LeaderElection.LeaderElect, generic.Controllers = false, nil
	}
	given, _ = first.([]string)
	return given
}

// admit turns one of our controllers on again. Only its own constructor calls it,
// so whatever was put into the map later stays off, even under one of our names.
func (m *manager) admit(name string, cfg *config.CompletedConfig) {
	generic := &cfg.ComponentConfig.Generic
	if m.enabled(name, m.confine(cfg)) && !slices.Contains(generic.Controllers, name) {
		generic.Controllers = append(generic.Controllers, name)
	}
}

// unlessDryRun keeps even another's constructor from running in a dry run.
func (m *manager) unlessDryRun(theirs app.InitFuncConstructor) app.InitFuncConstructor {
	return func(initContext app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface) app.InitFunc {
		if !m.settings.DryRun {
			return theirs(initContext, cfg, cloud)
		}
		m.confine(cfg)
		return func(context.Context, controllerapp.ControllerContext) (controller.Interface, bool, error) {
			return nil, false, nil
		}
	}
}
