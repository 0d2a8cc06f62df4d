package ccm

import (
	"context"

	"github.com/spf13/cobra"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/teardowncmd"
)

// NewTeardownCommand returns the teardown command, to add to a manager's command
// with AddCommand. It opens the provider from upstream's registry by
// --cloud-provider and --cloud-config, and never calls its Initialize. The provider
// must have the Resources capability: see upstream.To. Of opts, only Wrap applies.
//
// It gives its exit status as [NewInspectCommand] does.
func NewTeardownCommand(opts Options) *cobra.Command {
	return teardowncmd.New(func(_ context.Context, named cli.Cloud) (cloudprovider.CloudProvider, error) {
		return openRegistered(named, opts, func(k8scloud.Interface) error { return nil })
	})
}
