// Package clouds opens a cloud provider by name, for the example commands.
package clouds

import (
	"context"
	"fmt"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/aws"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/cli"
)

// Names returns the providers that [Open] knows.
func Names() []string { return []string{"aws", "gce", "fake"} }

// Options say which provider to open.
type Options = cli.Cloud

// Open returns a provider. The one named "fake" is a *fake.Cloud with no
// instances, routes or disks, and with sample resources to tear down.
func Open(ctx context.Context, opts Options) (cloudprovider.CloudProvider, error) {
	config, err := opts.ReadConfig()
	if err != nil {
		return nil, err
	}
	switch opts.Name {
	case "aws":
		settings, err := aws.ReadConfig(ctx, config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", opts.ConfigFile, err)
		}
		if id := settings.ClusterID; opts.Strict && id != "" && id != opts.ClusterName {
			return nil, fmt.Errorf("%s: KubernetesClusterID is %q, and --cluster-name is %q; correct one of them",
				opts.ConfigFile, id, opts.ClusterName)
		}
		settings.ClusterName = opts.ClusterName
		return opened(aws.New(ctx, settings))
	case "gce":
		settings, err := gce.ReadConfig(ctx, config)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", opts.ConfigFile, err)
		}
		settings.ClusterName = opts.ClusterName
		return opened(gce.New(ctx, settings))
	case "fake":
		return sampleCloud(opts.ClusterName), nil
	}
	return nil, fmt.Errorf("there is no cloud provider %q; use one of %s", opts.Name, strings.Join(Names(), ", "))
}

// opened keeps a nil pointer out of the interface.
func opened(provider cloudprovider.CloudProvider, err error) (cloudprovider.CloudProvider, error) {
	if err != nil {
		return nil, err
	}
	return provider, nil
}
