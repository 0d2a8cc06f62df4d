// Command awsmanager is a cloud-controller-manager for AWS's own provider. It is
// stock, unless the environment variable SWITCH asks for the one line.
package main

import (
	"os"

	"k8s.io/apimachinery/pkg/util/wait"
	k8scloud "k8s.io/cloud-provider"
	_ "k8s.io/cloud-provider-aws/pkg/providers/v1" // registers the provider "aws"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/ccm"
)

func main() {
	constructors := app.DefaultInitFuncConstructors
	switch mode := os.Getenv("SWITCH"); mode {
	case "stock":
	case "ccmkit":
		constructors = ccm.Replace(constructors, ccm.Options{})
	case "balancing":
		constructors = ccm.Replace(constructors, ccm.Options{LoadBalancers: true})
	default:
		klog.Exitf("SWITCH is %q; see the modes in package vendors", mode)
	}

	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Exit(err)
	}
	os.Exit(cli.Run(app.NewCloudControllerManagerCommand(
		opts, newCloud, constructors, names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)))
}

func newCloud(cfg *config.CompletedConfig) k8scloud.Interface {
	provider := cfg.ComponentConfig.KubeCloudShared.CloudProvider
	cloud, err := k8scloud.InitCloudProvider(provider.Name, provider.CloudConfigFile)
	if err != nil {
		klog.Exit(err)
	}
	return cloud
}
