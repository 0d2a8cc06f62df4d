package ccm_test

import (
	"fmt"
	"log"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func ExampleReplace() {
	constructors := ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{})

	// Pass constructors to app.NewCloudControllerManagerCommand, as before.
	fmt.Println(app.ControllerNames(constructors))
	// Output: [cloud-node-controller cloud-node-lifecycle-controller node-route-controller service-lb-controller]
}

func ExampleReplace_loadBalancers() {
	constructors := ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{LoadBalancers: true})

	// The service controller keeps its client name, and so its role.
	fmt.Println(constructors[names.ServiceLBController].InitContext.ClientName)
	// Output: service-controller
}

func ExampleExtend() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	newCloud := func(*config.CompletedConfig) k8scloud.Interface {
		return upstream.To(fake.NewCloud(fake.CloudOptions{}))
	}
	stop := make(chan struct{})

	var flags cliflag.NamedFlagSets
	constructors := ccm.Extend(app.DefaultInitFuncConstructors, ccm.Options{}, &flags)
	command := app.NewCloudControllerManagerCommand(opts, newCloud, constructors, names.CCMControllerAliases(), flags, stop)

	// A real main now calls cli.Run(command).
	fmt.Println(command.Flag("node-monitor-grace-period").DefValue)
	// Output: 50s
}

func ExampleNewInspectCommand() {
	stock, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		log.Fatal(err)
	}
	newCloud := func(cfg *config.CompletedConfig) k8scloud.Interface {
		named := cfg.ComponentConfig.KubeCloudShared.CloudProvider
		cloud, err := k8scloud.InitCloudProvider(named.Name, named.CloudConfigFile)
		if err != nil {
			log.Fatal(err)
		}
		return cloud
	}
	var flags cliflag.NamedFlagSets
	stop := make(chan struct{})

	opts := ccm.Options{}
	constructors := ccm.Replace(app.DefaultInitFuncConstructors, opts)
	command := app.NewCloudControllerManagerCommand(stock, newCloud, constructors, names.CCMControllerAliases(), flags, stop)
	command.AddCommand(ccm.NewInspectCommand(opts))

	// A real main now calls cli.Run(command).
	fmt.Println(command.Commands()[0].CommandPath())
	// Output: cloud-controller-manager inspect
}
