package model

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	providerName = "model"

	writeTakes     = time.Second
	listingTakes   = 200 * time.Millisecond
	lookupTakes    = 100 * time.Millisecond
	rejectionTakes = 100 * time.Millisecond
	retryAfter     = time.Second
)

// Cloud is a third party's provider, which has only upstream's Routes and
// InstancesV2. It holds one route for each destination: a create overwrites, and
// a delete removes whichever route is there.
type Cloud struct {
	mu       sync.Mutex
	machines map[string]Machine
	routes   []k8scloud.Route
	// places finds a destination in routes.
	places   map[string]int
	throttle Throttle
	calls    Calls
}

// Machine is an instance, which has the name of its Node.
type Machine struct {
	// Stopped makes it shut down.
	Stopped bool
	// Denials is how many times the cloud will wrongly say that it does not exist.
	Denials int
	// CreateFailsAfter, unless zero, makes each create of a route to it take that
	// long, and fail with an error of no kind.
	CreateFailsAfter time.Duration

	address string
}

// Calls counts the calls that a [Cloud] has had.
type Calls struct {
	// Listings are calls of ListRoutes.
	Listings int
	// Writes are creates and deletes, and include the Rejected ones.
	Writes, Rejected int
	// Lookups ask whether a machine exists or is shut down, and Descriptions ask
	// for its metadata.
	Lookups, Descriptions int
}

// Throttle decides whether a write may start. A *rate.Limiter is one.
type Throttle interface{ Allow() bool }

func newCloud() *Cloud {
	return &Cloud{machines: map[string]Machine{}, places: map[string]int{}}
}

// Throttle makes route writes share a limit.
func (c *Cloud) Throttle(t Throttle) { c.locked(func() { c.throttle = t }) }

// TakeCalls returns the counts, and starts them afresh.
func (c *Cloud) TakeCalls() (calls Calls) {
	c.locked(func() { calls, c.calls = c.calls, Calls{} })
	return calls
}

// Launch gives a Node a machine, in place of any that it had.
func (c *Cloud) Launch(n *Node, m Machine) {
	m.address = n.address
	c.locked(func() { c.machines[n.Name] = m })
}

// Terminate removes a Node's machine, and leaves its route.
func (c *Cloud) Terminate(n *Node) {
	c.locked(func() { delete(c.machines, n.Name) })
}

// SetRoute adds or replaces a route at once.
func (c *Cloud) SetRoute(destination, target string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	route := k8scloud.Route{Name: "to-" + target, DestinationCIDR: destination, TargetNode: types.NodeName(target)}
	if place, taken := c.places[destination]; taken {
		c.routes[place] = route
		return
	}
	c.places[destination], c.routes = len(c.routes), append(c.routes, route)
}

// RemoveRoute removes a route at once, if it is there.
func (c *Cloud) RemoveRoute(destination string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	place, found := c.places[destination]
	if !found {
		return
	}
	last := len(c.routes) - 1
	c.routes[place], c.places[c.routes[last].DestinationCIDR] = c.routes[last], place
	c.routes = slices.Delete(c.routes, last, last+1)
	delete(c.places, destination)
}

// Target returns where a destination's route leads, or "" if it has none.
func (c *Cloud) Target(destination string) (target string) {
	c.locked(func() {
		if place, found := c.places[destination]; found {
			target = string(c.routes[place].TargetNode)
		}
	})
	return target
}

func (c *Cloud) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}

// provider is a Cloud as the controllers see it.
type provider struct{ *Cloud }

func (provider) ProviderName() string                                         { return providerName }
func (provider) HasClusterID() bool                                           { return true }
func (provider) Initialize(k8scloud.ControllerClientBuilder, <-chan struct{}) {}
func (p provider) Routes() (k8scloud.Routes, bool)                            { return p, true }
func (p provider) InstancesV2() (k8scloud.InstancesV2, bool)                  { return p, true }
func (provider) Instances() (k8scloud.Instances, bool)                        { return nil, false }
func (provider) Zones() (k8scloud.Zones, bool)                                { return nil, false }
func (provider) LoadBalancer() (k8scloud.LoadBalancer, bool)                  { return nil, false }
func (provider) Clusters() (k8scloud.Clusters, bool)                          { return nil, false }

func (p provider) ListRoutes(ctx context.Context, _ string) ([]*k8scloud.Route, error) {
	p.locked(func() { p.calls.Listings++ })
	if !timing.Sleep(ctx, listingTakes) {
		return nil, ctx.Err()
	}
	var routes []k8scloud.Route
	p.locked(func() { routes = slices.Clone(p.routes) })
	listed := make([]*k8scloud.Route, len(routes))
	for i := range routes {
		listed[i] = &routes[i]
	}
	return listed, nil
}

func (p provider) CreateRoute(ctx context.Context, _, _ string, route *k8scloud.Route) error {
	var target Machine
	p.locked(func() { target = p.machines[string(route.TargetNode)] })
	if target.CreateFailsAfter > 0 {
		return p.write(ctx, target.CreateFailsAfter, func() error { return errors.New("internal error") })
	}
	return p.write(ctx, writeTakes, func() error {
		p.SetRoute(route.DestinationCIDR, string(route.TargetNode))
		return nil
	})
}

func (p provider) DeleteRoute(ctx context.Context, _ string, route *k8scloud.Route) error {
	return p.write(ctx, writeTakes, func() error {
		p.RemoveRoute(route.DestinationCIDR)
		return nil
	})
}

// write has its effect at the end of the call.
func (p provider) write(ctx context.Context, takes time.Duration, effect func() error) error {
	p.locked(func() {
		p.calls.Writes++
		if p.throttle != nil && !p.throttle.Allow() {
			p.calls.Rejected++
			takes, effect = rejectionTakes, func() error { return api.NewRetryError("too many requests", retryAfter) }
		}
	})
	if !timing.Sleep(ctx, takes) {
		return ctx.Err()
	}
	return effect()
}

func (p provider) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	_, err := p.lookUp(ctx, node, &p.calls.Lookups)
	if errors.Is(err, k8scloud.InstanceNotFound) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if m := p.machines[node.Name]; m.Denials > 0 {
		m.Denials--
		p.machines[node.Name] = m
		return false, nil
	}
	return true, nil
}

func (p provider) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	m, err := p.lookUp(ctx, node, &p.calls.Lookups)
	return m.Stopped, err
}

func (p provider) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	m, err := p.lookUp(ctx, node, &p.calls.Descriptions)
	if err != nil {
		return nil, err
	}
	return &k8scloud.InstanceMetadata{
		ProviderID: providerID(node.Name), NodeAddresses: addresses(node.Name, m.address),
		InstanceType: "small", Zone: "region-1a", Region: "region-1",
	}, nil
}

func (p provider) lookUp(ctx context.Context, node *v1.Node, count *int) (Machine, error) {
	p.locked(func() { *count++ })
	if !timing.Sleep(ctx, lookupTakes) {
		return Machine{}, ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	m, found := p.machines[node.Name]
	if id := node.Spec.ProviderID; !found || (id != "" && id != providerID(node.Name)) {
		return Machine{}, k8scloud.InstanceNotFound
	}
	return m, nil
}

func providerID(name string) string { return providerName + ":///" + name }

func addresses(name, ip string) []v1.NodeAddress {
	return []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: ip}, {Type: v1.NodeHostName, Address: name}}
}
