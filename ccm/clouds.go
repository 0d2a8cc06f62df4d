package ccm

import (
	"context"
	"reflect"
	"slices"
	"sync"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
)

// clouds holds one wrapped provider, and so one limiter, for each configuration
// and cloud that has a controller running.
type clouds struct {
	mu      sync.Mutex
	running map[cloudKey]func() (cloudprovider.CloudProvider, error)
}

type cloudKey struct {
	config *config.Config
	// cloud is nil for a provider that cannot be compared, such as a struct with a map.
	cloud k8scloud.Interface
}

func (c *clouds) get(ctx context.Context, cfg *config.CompletedConfig, cloud k8scloud.Interface, opts Options) (cloudprovider.CloudProvider, error) {
	key := cloudKey{config: cfg.Config}
	if reflect.ValueOf(cloud).Comparable() {
		key.cloud = cloud
	}
	c.mu.Lock()
	adapt, ok := c.running[key]
	if !ok {
		// Stock never asks for Routes unless its route controller starts.
		opts.Upstream.SkipRoutes = opts.Upstream.SkipRoutes || !cfg.ComponentConfig.KubeCloudShared.ConfigureCloudRoutes ||
			slices.Contains(cfg.ComponentConfig.Generic.Controllers, "-"+names.NodeRouteController)
		adapt = sync.OnceValues(func() (cloudprovider.CloudProvider, error) {
			return cloudprovider.Wrap(upstream.From(cloud, opts.Upstream), opts.Wrap)
		})
		if c.running == nil {
			c.running = map[cloudKey]func() (cloudprovider.CloudProvider, error){}
		}
		c.running[key] = adapt
		context.AfterFunc(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			delete(c.running, key)
		})
	}
	c.mu.Unlock()
	return adapt()
}
