package fake

import (
	"fmt"
	"sync"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

const (
	providerName = "fake"
	// minRetention is how far back a lagging answer can reach, unless a fault
	// has asked for more.
	minRetention = 10 * time.Minute
)

// CloudOptions configure [NewCloud]. The zero value works.
type CloudOptions struct {
	// MaxBatch is reported in the cloud's capabilities. If it is positive, a
	// lookup of more Nodes than that is invalid.
	MaxBatch int
	// RouteQuota is the most routes that CreateRoute lets exist, and is reported
	// in the cloud's capabilities. Zero means no limit.
	RouteQuota int
	// RouteConflict is what CreateRoute does when its destination is taken.
	RouteConflict RouteConflict
}

// Cloud is a [cloudprovider.CloudProvider] in memory, named "fake".
//
// Calls through its capabilities suffer faults and are logged. Its own methods
// read and change the truth behind them, at once and off the record.
type Cloud struct {
	opts   CloudOptions
	faults faultSet[Fault]

	mu        sync.Mutex
	instances instanceStore
	routes    routeStore
	disks     diskStore
	resources resourceStore
	balancers balancerStore
	calls     callLog
	retention time.Duration
	removed   []removal
}

// removal is something deleted that a lagging answer may still show.
type removal struct {
	at     time.Time
	forget func()
}

// NewCloud returns a cloud with nothing in it.
func NewCloud(opts CloudOptions) *Cloud {
	if opts.MaxBatch < 0 || opts.RouteQuota < 0 {
		panic(fmt.Sprintf("fake: MaxBatch is %d and RouteQuota is %d; neither may be negative", opts.MaxBatch, opts.RouteQuota))
	}
	return &Cloud{opts: opts, instances: newInstanceStore(), routes: newRouteStore(), retention: minRetention}
}

// Name returns "fake".
func (c *Cloud) Name() string { return providerName }

// Capabilities returns the calls that controllers make.
func (c *Cloud) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{
		Routes:        routeAPI{c},
		Instances:     instanceAPI{c},
		Metadata:      instanceAPI{c},
		Disks:         diskAPI{c},
		Resources:     resourceAPI{c},
		Power:         powerAPI{c},
		LoadBalancers: balancerAPI{c},
		MaxBatch:      c.opts.MaxBatch,
		RouteQuota:    cloudprovider.RouteQuota{Limit: c.opts.RouteQuota, Source: "CloudOptions.RouteQuota"},
	}
}

// forgetLater calls forget, with c.mu held, once no lagging answer can show
// what was just removed. The caller holds c.mu.
func (c *Cloud) forgetLater(forget func()) {
	now := time.Now()
	for len(c.removed) > 0 && now.Sub(c.removed[0].at) > c.retention {
		c.removed[0].forget()
		c.removed = c.removed[1:]
	}
	c.removed = append(c.removed, removal{now, forget})
}

// timeline is a value and its recent past, for answers that lag.
type timeline[T any] []version[T]

type version[T any] struct {
	since time.Time
	value T
}

// set makes value current, and drops what ended more than retention ago.
func (t *timeline[T]) set(value T, retention time.Duration) {
	now := time.Now()
	for len(*t) > 1 && now.Sub((*t)[1].since) > retention {
		*t = (*t)[1:]
	}
	*t = append(*t, version[T]{now, value})
}

// current returns the latest value. The timeline must not be empty.
func (t timeline[T]) current() T { return t[len(t)-1].value }

// ago returns the value as it was lag ago, or false if there was none yet.
func (t timeline[T]) ago(lag time.Duration) (value T, ok bool) {
	for i := len(t) - 1; i >= 0; i-- {
		if lag == 0 || time.Since(t[i].since) >= lag {
			return t[i].value, true
		}
	}
	return value, false
}
