package ccm

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/teardowncmd"
)

// NewTeardownCommand returns the teardown command, to add to a manager's command
// with AddCommand. It opens the provider from upstream's registry by
// --cloud-provider and --cloud-config, and never calls its Initialize. The provider
// must have the Resources capability: see [upstream.To]. Of opts, only Wrap applies.
//
// The command's error has a method ExitCode() int, which gives the exit status that
// its help describes.
func NewTeardownCommand(opts Options) *cobra.Command {
	return teardowncmd.New(func(_ context.Context, named cli.Cloud) (cloudprovider.CloudProvider, error) {
		config, err := named.ReadConfig()
		if err != nil {
			return nil, err
		}
		cloud, err := k8scloud.GetCloudProvider(named.Name, config)
		if err != nil {
			return nil, fmt.Errorf("open the cloud provider %q: %w", named.Name, err)
		}
		if cloud == nil {
			return nil, fmt.Errorf("this program has no cloud provider %q; give --cloud-provider the name that its manager takes", named.Name)
		}
		return cloudprovider.Wrap(upstream.From(cloud, upstream.Options{SkipRoutes: true}), opts.Wrap)
	})
}
