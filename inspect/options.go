package inspect

import (
	"errors"
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/internal/option"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
)

// Options say how the controllers are set up, or would be. The zero value stands
// for their defaults, and leaves the routes out.
type Options struct {
	// ClusterName is passed to the provider. Empty means "kubernetes".
	ClusterName string
	// ClusterCIDRs are the Pods' ranges. Without them, routes are not checked.
	ClusterCIDRs []netip.Prefix
	// RouteQuota is the account's own limit on routes. Zero means the provider's.
	RouteQuota int
	// ExcludeNodes selects Nodes that the cloud controllers leave alone. Nil or empty
	// selects none. It takes the place of that option in Lifecycle and Health.
	ExcludeNodes labels.Selector
	// Lifecycle decides which Nodes would be deleted or fenced, and which machines stopped.
	Lifecycle cloudnode.LifecycleOptions
	// Health decides which Nodes would turn Unknown. Only its three durations count.
	Health nodelifecycle.Options
	// LoadBalancerClasses are the values of spec.loadBalancerClass that the manager serves.
	LoadBalancerClasses []string
	// Now tells the API server's time, by which heartbeats are aged. Nil means
	// this machine's clock.
	Now func() time.Time
}

// Validate returns the error that [Run] would give for the options.
func (o Options) Validate() error {
	var routesErr error
	if len(o.ClusterCIDRs) > 0 {
		_, routesErr = routes.Plan(nil, nil, o.forRoutes())
	}
	_, lifecycleErr := cloudnode.PlanLifecycle("", nil, o.Lifecycle, time.Time{})
	return errors.Join(routesErr, lifecycleErr,
		option.OrDefault("RouteQuota", &o.RouteQuota, 0),
		option.OrDefault("GracePeriod", &o.Health.GracePeriod, 0),
		option.OrDefault("StartupGracePeriod", &o.Health.StartupGracePeriod, 0),
		option.OrDefault("AskCloudAfter", &o.Health.AskCloudAfter, 0),
	)
}

// withDefaults also gives each controller the options that they share.
func (o Options) withDefaults() Options {
	if o.ClusterName == "" {
		o.ClusterName = "kubernetes"
	}
	if o.Now == nil {
		o.Now = time.Now
	}
	o.Lifecycle.ExcludeNodes, o.Health.ExcludeNodes, o.Health.Cloud = o.ExcludeNodes, o.ExcludeNodes, nil
	return o
}

func (o Options) forRoutes() routes.Options {
	return routes.Options{ClusterName: o.ClusterName, ClusterCIDRs: o.ClusterCIDRs, ExcludeNodes: o.ExcludeNodes}
}
