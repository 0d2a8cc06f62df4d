package ccm

import (
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/controller-manager/pkg/clientbuilder"

	"github.com/ccmkit/ccmkit/internal/dryrun"
)

// confine makes a manager harmless to the live one. It turns off leader election and
// every controller, and leaves no client in the configuration that can write.
//
// The manager's cloud initializer has seen the configuration by now, and the provider
// may have kept a part of it. So each part is changed in place wherever that can be done.
func confine(cfg *config.Config) {
	generic := &cfg.ComponentConfig.Generic
	generic.LeaderElection.LeaderElect, generic.Controllers = false, nil

	if cfg.Kubeconfig != nil {
		cfg.Kubeconfig.Wrap(dryrun.Transport)
		for _, client := range []kubernetes.Interface{cfg.Client, cfg.VersionedClient} {
			if clientset, _ := client.(*kubernetes.Clientset); clientset != nil {
				// Upstream made it from the same Kubeconfig, so this cannot fail.
				*clientset = *kubernetes.NewForConfigOrDie(cfg.Kubeconfig)
			}
		}
	}
	switch builder := cfg.ClientBuilder.(type) {
	case nil:
	case clientbuilder.SimpleControllerClientBuilder:
		builder.ClientConfig.Wrap(dryrun.Transport)
	case *clientbuilder.DynamicControllerClientBuilder:
		builder.ClientConfig.Wrap(dryrun.Transport)
	default:
		cfg.ClientBuilder = dryrun.ClientBuilder{From: builder}
	}
}
