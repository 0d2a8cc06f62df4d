package model

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	getTakes    = 100 * time.Millisecond
	createTakes = 5 * time.Second
	ensureTakes = 2 * time.Second
	updateTakes = time.Second
	deleteTakes = 2 * time.Second

	// A Service with this annotation has ensures that build a part, and fail after failureTakes.
	brokenAnnotation = "model/broken"
	failureTakes     = 10 * time.Second
)

// Balancers are the model's load balancers, by the name of their Service. Each call has
// its effect at the end.
type Balancers struct {
	mu       sync.Mutex
	byName   map[string]Balancer
	inFlight map[string]int
	calls    BalancerCalls
	// Until these times, Get and Update find nothing, and every call fails.
	hiddenUntil, downUntil time.Time
}

// Balancer is one load balancer.
type Balancer struct {
	Port int32
	// HalfBuilt is one that only Ensure and Delete find.
	HalfBuilt bool
	// backends is shared among balancers, or the model would outweigh the controllers.
	backends unique.Handle[string]
}

// Backends returns "name=address" for each backend, in order, with spaces between.
func (b Balancer) Backends() string {
	if b.HalfBuilt {
		return ""
	}
	return b.backends.Value()
}

// BalancerCalls counts calls.
type BalancerCalls struct {
	// Writes are all but gets, and include the Ensures.
	Writes, Ensures int
	// Overlaps began while another call about the same Service ran.
	Overlaps int
}

func (b *Balancers) locked(do func()) {
	b.mu.Lock()
	defer b.mu.Unlock()
	do()
}

// All returns every balancer.
func (b *Balancers) All() (all map[string]Balancer) {
	b.locked(func() { all = maps.Clone(b.byName) })
	return all
}

// TakeCalls returns the counts, and starts them afresh.
func (b *Balancers) TakeCalls() (calls BalancerCalls) {
	b.locked(func() { calls, b.calls = b.calls, BalancerCalls{} })
	return calls
}

// Hide makes Get say "absent", and Update fail, for a while.
func (b *Balancers) Hide(d time.Duration) { b.locked(func() { b.hiddenUntil = time.Now().Add(d) }) }

// Fail makes every call fail for a while.
func (b *Balancers) Fail(d time.Duration) { b.locked(func() { b.downUntil = time.Now().Add(d) }) }

func describeBackends(nodes []*v1.Node) unique.Handle[string] {
	backends := make([]string, len(nodes))
	for i, node := range nodes {
		if backends[i] = node.Name + "="; len(node.Status.Addresses) > 0 {
			backends[i] += node.Status.Addresses[0].Address
		}
	}
	slices.Sort(backends)
	return unique.Make(strings.Join(backends, " "))
}

func statusOf(service *v1.Service) *v1.LoadBalancerStatus {
	return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: service.Name + ".lb.example.com"}}}
}

// call runs effect with b.mu held.
func (b *Balancers) call(ctx context.Context, service *v1.Service, takes time.Duration, effect func() error) error {
	b.locked(func() {
		if b.inFlight[service.Name]++; b.inFlight[service.Name] > 1 {
			b.calls.Overlaps++
		}
	})
	alive := timing.Sleep(ctx, takes)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.inFlight[service.Name]--; b.inFlight[service.Name] == 0 {
		delete(b.inFlight, service.Name)
	}
	switch {
	case !alive:
		return ctx.Err()
	case time.Now().Before(b.downUntil):
		return errors.New("service unavailable")
	}
	return effect()
}

func (b *Balancers) finds(service *v1.Service) bool {
	balancer, ok := b.byName[service.Name]
	return ok && !balancer.HalfBuilt && !time.Now().Before(b.hiddenUntil)
}

func (b *Balancers) set(name string, port int32, backends unique.Handle[string]) {
	b.byName[name] = Balancer{Port: port, backends: backends}
}

// balancingProvider adds upstream's LoadBalancer to the model's provider.
type balancingProvider struct {
	provider
	b *Balancers
}

func (p balancingProvider) LoadBalancer() (k8scloud.LoadBalancer, bool) { return p, true }

func (balancingProvider) GetLoadBalancerName(_ context.Context, _ string, service *v1.Service) string {
	return service.Name
}

func (p balancingProvider) GetLoadBalancer(
	ctx context.Context, _ string, service *v1.Service,
) (_ *v1.LoadBalancerStatus, exists bool, err error) {
	err = p.b.call(ctx, service, getTakes, func() error {
		exists = p.b.finds(service)
		return nil
	})
	if !exists {
		return nil, false, err
	}
	return statusOf(service), true, nil
}

func (p balancingProvider) EnsureLoadBalancer(
	ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node,
) (*v1.LoadBalancerStatus, error) {
	b, takes := p.b, createTakes
	b.locked(func() {
		b.calls.Writes++
		b.calls.Ensures++
		if b.finds(service) {
			takes = ensureTakes
		}
	})
	if _, broken := service.Annotations[brokenAnnotation]; broken {
		return nil, b.call(ctx, service, failureTakes, func() error {
			b.byName[service.Name] = Balancer{HalfBuilt: true}
			return errors.New("internal error")
		})
	}
	err := b.call(ctx, service, takes, func() error {
		b.set(service.Name, service.Spec.Ports[0].Port, describeBackends(nodes))
		return nil
	})
	if err != nil {
		return nil, err
	}
	return statusOf(service), nil
}

func (p balancingProvider) UpdateLoadBalancer(ctx context.Context, _ string, service *v1.Service, nodes []*v1.Node) error {
	b := p.b
	b.locked(func() { b.calls.Writes++ })
	return b.call(ctx, service, updateTakes, func() error {
		if !b.finds(service) {
			return errors.New("no such load balancer")
		}
		b.set(service.Name, b.byName[service.Name].Port, describeBackends(nodes))
		return nil
	})
}

func (p balancingProvider) EnsureLoadBalancerDeleted(ctx context.Context, _ string, service *v1.Service) error {
	p.b.locked(func() { p.b.calls.Writes++ })
	return p.b.call(ctx, service, deleteTakes, func() error {
		delete(p.b.byName, service.Name)
		return nil
	})
}
