// Command cloud-controller-manager is upstream's command with ccmkit's
// controllers, for the providers aws, gce and fake.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	"k8s.io/component-base/cli"
	cliflag "k8s.io/component-base/cli/flag"
	_ "k8s.io/component-base/logs/json/register"          // for --logging-format=json
	_ "k8s.io/component-base/metrics/prometheus/clientgo" // for the API clients' metrics
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/examples/internal/clouds"
	"github.com/ccmkit/ccmkit/fake"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal kills.

	opts, err := options.NewCloudControllerManagerOptions()
	exitOn(err)

	var flags cliflag.NamedFlagSets
	constructors := ccm.Extend(app.DefaultInitFuncConstructors, ccm.Options{LoadBalancers: true}, &flags)
	// They are off anyway. This makes --help say so.
	app.ControllersDisabledByDefault.Insert(ccm.NodeHealthController, ccm.VolumeAttachmentController, ccm.MultiAttachController)

	newCloud := func(cfg *config.CompletedConfig) k8scloud.Interface {
		shared := cfg.ComponentConfig.KubeCloudShared
		exitOn(checkAllocator(shared))
		provider, err := clouds.Open(ctx, clouds.Options{
			Name: shared.CloudProvider.Name, ConfigFile: shared.CloudProvider.CloudConfigFile, ClusterName: shared.ClusterName,
		})
		exitOn(err)
		if cloud, ok := provider.(*fake.Cloud); ok {
			exitOn(launchForEachNode(cloud, cfg.SharedInformers.Core().V1().Nodes()))
		}
		cloud := upstream.To(provider)
		if _, has := cloud.LoadBalancer(); !has {
			dryRun, err := flags.FlagSet("ccmkit").GetBool("dry-run")
			exitOn(err)
			exitOn(dropServiceController(ctx, cfg, dryRun))
		}
		return cloud
	}
	command := app.NewCloudControllerManagerCommand(opts, newCloud, constructors, names.CCMControllerAliases(), flags, ctx.Done())
	limitKubeconfigs(command)
	os.Exit(cli.Run(command))
}

func exitOn(err error) {
	if err != nil {
		klog.Background().Error(err, "Cannot start")
		klog.FlushAndExit(klog.ExitFlushTimeout, 1)
	}
}
