// The manager of an invented cloud: upstream's usual main, switched to ccmkit.
package main

import (
	"os"

	"github.com/ccmkit/ccmkit/ccm"
	"k8s.io/apimachinery/pkg/util/wait"
	cloudprovider "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	"k8s.io/klog/v2"

	_ "example.com/nimbus/provider"
)

func main() {
	stock, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatal(err)
	}
	opts := ccm.Options{
		ProviderIDSchemes: []string{"nb"},
		LoadBalancers:     true,
	}
	var flags cliflag.NamedFlagSets
	constructors := ccm.Extend(app.DefaultInitFuncConstructors, opts, &flags)
	aliases := names.CCMControllerAliases()
	command := app.NewCloudControllerManagerCommand(stock, newCloud, constructors, aliases, flags, wait.NeverStop)
	command.AddCommand(ccm.NewInspectCommand(opts))
	os.Exit(cli.Run(command))
}

func newCloud(c *config.CompletedConfig) cloudprovider.Interface {
	flags := c.ComponentConfig.KubeCloudShared.CloudProvider
	cloud, err := cloudprovider.InitCloudProvider(flags.Name, flags.CloudConfigFile)
	if err != nil {
		klog.Fatal(err)
	}
	return cloud
}
