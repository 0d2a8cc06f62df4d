package ccm

import (
	"context"
	"reflect"
	"sync"

	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app/config"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// clouds holds what controllers share, for each configuration and cloud that has
// a controller running.
type clouds struct {
	mu      sync.Mutex
	running map[cloudKey]*sharedCloud
}

type cloudKey struct {
	config *config.Config
	// cloud is nil for a provider that cannot be compared, such as a struct with a map.
	cloud k8scloud.Interface
}

// sharedCloud lasts as long as the context of the first controller to ask for it.
type sharedCloud struct {
	ctx context.Context
	// provider returns the wrapped provider, and so one limiter.
	provider  func() (cloudprovider.CloudProvider, error)
	informers informer.Set
}

func (c *clouds) get(ctx context.Context, cfg *config.CompletedConfig, cloud k8scloud.Interface, opts Options) *sharedCloud {
	key := cloudKey{config: cfg.Config}
	if reflect.ValueOf(cloud).Comparable() {
		key.cloud = cloud
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	shared := c.running[key]
	if shared == nil || shared.ctx.Err() != nil {
		shared = &sharedCloud{ctx: ctx, provider: sync.OnceValues(func() (cloudprovider.CloudProvider, error) {
			return cloudprovider.Wrap(upstream.From(cloud, opts.Upstream), opts.Wrap)
		})}
		if c.running == nil {
			c.running = map[cloudKey]*sharedCloud{}
		}
		c.running[key] = shared
		context.AfterFunc(ctx, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			if c.running[key] == shared {
				delete(c.running, key)
			}
		})
	}
	return shared
}
