// Command stock is upstream's cloud-controller-manager on the fake cloud, for the
// benchmark that runs it beside examples/cloud-controller-manager.
package main

import (
	"maps"
	"os"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // as in the example
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func main() {
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		klog.Fatal(err)
	}
	constructors := maps.Clone(app.DefaultInitFuncConstructors)
	delete(constructors, names.ServiceLBController)
	command := app.NewCloudControllerManagerCommand(opts, newCloud, constructors,
		names.CCMControllerAliases(), cliflag.NamedFlagSets{}, wait.NeverStop)
	os.Exit(cli.Run(command))
}

// newCloud launches a machine for each Node, as the example does.
func newCloud(cfg *config.CompletedConfig) k8scloud.Interface {
	cloud := fake.NewCloud(fake.CloudOptions{})
	nodeInformer := cfg.SharedInformers.Core().V1().Nodes().Informer()
	if _, err := nodeInformer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: func(obj any) {
		name := obj.(*v1.Node).Name
		cloud.AddInstance(fake.Instance{Name: name, ProviderID: "fake:///" + name})
	}}); err != nil {
		klog.Fatal(err)
	}
	return upstream.To(cloud)
}
