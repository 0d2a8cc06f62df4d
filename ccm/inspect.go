package ccm

import (
	"context"
	"fmt"
	"net/http"

	"github.com/spf13/cobra"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/controller-manager/pkg/clientbuilder"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/internal/inspectcmd"
)

// NewInspectCommand returns the inspect command, to add to a manager's command with
// AddCommand. Give it the options that [Replace] or [Extend] gets. See package inspect.
//
// It opens the provider from upstream's registry by --cloud-provider and --cloud-config.
// It calls the provider's Initialize, and its SetInformers if it has one, with clients
// whose writes the API server checks and does not store. What Initialize itself does
// in the cloud is not held back.
//
// A manager's main gives status 1 for every error, so unless its status is 0, the command
// ends the process itself. If SetOut has redirected its output, it returns an error instead,
// whose method ExitCode() int gives the status.
func NewInspectCommand(opts Options) *cobra.Command {
	var command inspectcmd.Command
	command.Open = func(ctx context.Context, named cli.Cloud) (cloudprovider.CloudProvider, error) {
		return openRegistered(named, opts, func(cloud k8scloud.Interface) error {
			return initialize(ctx, cloud, named.APIServer)
		})
	}
	command.Options = func() inspect.Options {
		return inspect.Options{
			ExcludeNodes: opts.ExcludeNodes, LoadBalancerClasses: opts.LoadBalancerClasses,
			Lifecycle: cloudnode.LifecycleOptions{
				ProviderIDSchemes: opts.ProviderIDSchemes,
				ConfirmAfter:      opts.ConfirmAfter, MinNodeAge: opts.MinNodeAge, UnwitnessedInterval: opts.UnwitnessedInterval,
			},
		}
	}
	cmd := command.Subcommand()

	// Under Extend, these flags of the manager override options that bear on the report.
	const same = "as the manager's: "
	set := cmd.Flags()
	set.DurationVar(&opts.MinNodeAge, "node-deletion-min-age", opts.MinNodeAge,
		same+"how old a Node must be to be deleted, if its machine was never found")
	set.StringSliceVar(&opts.ProviderIDSchemes, "provider-id-schemes", opts.ProviderIDSchemes,
		same+"the provider's `schemes`, besides its name")
	set.StringSliceVar(&opts.LoadBalancerClasses, "load-balancer-classes", opts.LoadBalancerClasses,
		same+"the `classes` of the Services that it serves, besides those that have none")
	set.BoolVar(&opts.Upstream.TrustShutdown, "trust-provider-shutdown", opts.Upstream.TrustShutdown,
		same+"fence on the word of a provider written for k8s.io/cloud-provider")
	return cmd
}

// initialize does for a provider what upstream's command does, until ctx ends.
func initialize(ctx context.Context, cloud k8scloud.Interface, config *rest.Config) error {
	config.QPS, config.Burst = 20, 30 // A manager's defaults.
	cloud.Initialize(clientbuilder.SimpleControllerClientBuilder{ClientConfig: config}, ctx.Done())
	user, wantsInformers := cloud.(k8scloud.InformerUser)
	if !wantsInformers {
		return nil
	}

	syncing, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	config = rest.CopyConfig(config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return failureReporter{next, giveUp} })
	client, err := kubernetes.NewForConfig(config)
	if err != nil {
		return err
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	user.SetInformers(factory)
	factory.Start(ctx.Done())
	// A controller would ask again once the caches are full, but inspect asks only once.
	for kind, synced := range factory.WaitForCacheSync(syncing.Done()) {
		if !synced {
			return fmt.Errorf("fill its cache of %v: %w", kind, context.Cause(syncing))
		}
	}
	return nil
}

// failureReporter tells of the failures that an informer would retry for ever.
type failureReporter struct {
	next   http.RoundTripper
	report func(error)
}

func (f failureReporter) RoundTrip(request *http.Request) (*http.Response, error) {
	response, err := f.next.RoundTrip(request)
	switch {
	case err != nil:
		f.report(fmt.Errorf("reach the API server: %w", err))
	case response.StatusCode == http.StatusUnauthorized:
		f.report(fmt.Errorf("list %s: %s; renew the credentials in the kubeconfig", request.URL.Path, response.Status))
	case response.StatusCode == http.StatusForbidden && !request.URL.Query().Has("watch"): // A list fills the cache too.
		f.report(fmt.Errorf("list %s: %s; allow list and watch on that resource", request.URL.Path, response.Status))
	}
	return response, err
}
