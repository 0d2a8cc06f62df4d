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

// confine makes a dry run harmless to the live manager. Constructors call it,
// since upstream runs them all before it reads these fields.
func (m *manager) confine(cfg *config.CompletedConfig) {
	generic := &cfg.ComponentConfig.Generic
	generic.LeaderElection.LeaderElect = false
	// This also stops controllers that were added to the map after ours.
	var kept []string
	for _, name := range m.names {
		if m.enabled(name, cfg) {
			kept = append(kept, name)
		} else {
			kept = append(kept, "-"+name)
		}
	}
	slices.Sort(kept)
	generic.Controllers = kept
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
