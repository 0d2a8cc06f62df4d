package ccm

import (
	"errors"
	"fmt"

	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/internal/cli"
)

// openRegistered opens a provider from upstream's registry, for a subcommand. It
// calls initialize before it asks what the provider can do.
func openRegistered(
	named cli.Cloud, opts Options, initialize func(k8scloud.Interface) error,
) (_ cloudprovider.CloudProvider, err error) {
	if !k8scloud.IsCloudProvider(named.Name) {
		return nil, cli.Usage(fmt.Errorf("this program has no cloud provider %q; give --cloud-provider the name that its "+
			"provider passes to RegisterCloudProvider", named.Name))
	}
	config, err := named.ReadConfig()
	if err != nil {
		return nil, err
	}
	defer func() {
		// Many a factory reads its config without checking that there is one.
		if cause := recover(); cause != nil && config == nil {
			err = fmt.Errorf("it panicked: %v; if it needs a config file, give --cloud-config", cause)
		} else if cause != nil {
			err = fmt.Errorf("it panicked: %v", cause)
		}
		if err != nil {
			err = fmt.Errorf("open the cloud provider %q: %w", named.Name, err)
		}
	}()
	cloud, err := k8scloud.GetCloudProvider(named.Name, config)
	if err != nil {
		return nil, err
	}
	if cloud == nil {
		return nil, errors.New("its factory returned neither a provider nor an error")
	}
	if err := initialize(cloud); err != nil {
		return nil, err
	}
	// In some providers, merely asking for these interfaces calls the cloud.
	opts.Upstream.SkipRoutes, opts.Upstream.LoadBalancers = opts.Upstream.SkipRoutes || !named.Routes, false
	return cloudprovider.Wrap(upstream.From(cloud, opts.Upstream), opts.Wrap)
}
