package fake

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

// The operations of the LoadBalancers capability. The target of each is the
// Service's "namespace/name".
const (
	GetLoadBalancer    Operation = "GetLoadBalancer"
	EnsureLoadBalancer Operation = "EnsureLoadBalancer"
	UpdateLoadBalancer Operation = "UpdateLoadBalancer"
	DeleteLoadBalancer Operation = "DeleteLoadBalancer"
)

// LoadBalancer is the balancer of one Service.
type LoadBalancer struct {
	// Service is the Service's "namespace/name".
	Service string
	// UID is the Service's too, so a namesake gets a balancer of its own.
	UID types.UID
	// Address is its IP address. A balancer that is made again gets a new one.
	Address string
	// Ports are the Service's ports, as of the last EnsureLoadBalancer.
	Ports []int32
	// Backends holds the first address of each Node, or "", by the Node's name.
	Backends map[string]string
	// HalfBuilt means that some parts exist, but only EnsureLoadBalancer and
	// DeleteLoadBalancer find them.
	HalfBuilt bool
}

// Status returns what the balancer's Service should show.
func (b LoadBalancer) Status() v1.LoadBalancerStatus {
	return v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{IP: b.Address}}}
}

func (b LoadBalancer) clone() LoadBalancer {
	b.Ports, b.Backends = slices.Clone(b.Ports), maps.Clone(b.Backends)
	return b
}

type balancerKey struct {
	service string
	uid     types.UID
}

func balancerOf(service *v1.Service) balancerKey {
	return balancerKey{service.Namespace + "/" + service.Name, service.UID}
}

type balancerStore struct {
	byService   map[balancerKey]*LoadBalancer
	lastAddress netip.Addr
}

// obtain returns a Service's balancer, which it creates if need be.
func (s *balancerStore) obtain(service *v1.Service) *LoadBalancer {
	if s.byService == nil {
		s.byService, s.lastAddress = map[balancerKey]*LoadBalancer{}, netip.MustParseAddr("198.18.0.0")
	}
	key := balancerOf(service)
	if s.byService[key] == nil {
		s.lastAddress = s.lastAddress.Next()
		s.byService[key] = &LoadBalancer{Service: key.service, UID: key.uid, Address: s.lastAddress.String()}
	}
	return s.byService[key]
}

func (s *balancerStore) ensure(service *v1.Service, nodes []*v1.Node) *LoadBalancer {
	b := s.obtain(service)
	b.HalfBuilt, b.Backends, b.Ports = false, backendsOf(nodes), nil
	for _, port := range service.Spec.Ports {
		b.Ports = append(b.Ports, port.Port)
	}
	return b
}

func backendsOf(nodes []*v1.Node) map[string]string {
	backends := make(map[string]string, len(nodes))
	for _, node := range nodes {
		backends[node.Name] = ""
		if len(node.Status.Addresses) > 0 {
			backends[node.Name] = node.Status.Addresses[0].Address
		}
	}
	return backends
}

// AddLoadBalancer gives a Service a balancer, as EnsureLoadBalancer would.
func (c *Cloud) AddLoadBalancer(service *v1.Service, nodes ...*v1.Node) LoadBalancer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.balancers.ensure(service, nodes).clone()
}

// HalfBuildLoadBalancer leaves a Service's balancer as a create or a delete that
// failed midway would.
func (c *Cloud) HalfBuildLoadBalancer(service *v1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.balancers.obtain(service).HalfBuilt = true
}

// RemoveLoadBalancer removes a Service's balancer, if it has one.
func (c *Cloud) RemoveLoadBalancer(service *v1.Service) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.balancers.byService, balancerOf(service))
}

// LoadBalancers returns the truth about the balancers of the given Services, or
// about all if none is given, in order of Service.
func (c *Cloud) LoadBalancers(services ...*v1.Service) []LoadBalancer {
	c.mu.Lock()
	defer c.mu.Unlock()
	var found []LoadBalancer
	for _, service := range services {
		if b := c.balancers.byService[balancerOf(service)]; b != nil {
			found = append(found, b.clone())
		}
	}
	if len(services) == 0 {
		for _, b := range c.balancers.byService {
			found = append(found, b.clone())
		}
	}
	slices.SortFunc(found, func(a, b LoadBalancer) int {
		return cmp.Or(cmp.Compare(a.Service, b.Service), cmp.Compare(a.UID, b.UID))
	})
	return found
}

// balancerAPI is the LoadBalancers capability.
type balancerAPI struct{ *Cloud }

// find returns a balancer that is whole, unless a fault hides it.
func (c balancerAPI) find(key balancerKey, e effects) *LoadBalancer {
	if b := c.balancers.byService[key]; b != nil && !b.HalfBuilt && !e.hides(key.service) {
		return b
	}
	return nil
}

func (c balancerAPI) GetLoadBalancer(
	ctx context.Context, req cloudprovider.GetLoadBalancerRequest,
) (cloudprovider.LoadBalancer, error) {
	var found cloudprovider.LoadBalancer
	key := balancerOf(req.Service)
	err := c.call(ctx, GetLoadBalancer, []string{key.service}, func(e effects) error {
		if b := c.find(key, e); b != nil {
			found = cloudprovider.LoadBalancer{Exists: true, Status: b.Status()}
		}
		return nil
	})
	if err != nil {
		return cloudprovider.LoadBalancer{}, err
	}
	return found, nil
}

func (c balancerAPI) EnsureLoadBalancer(
	ctx context.Context, req cloudprovider.EnsureLoadBalancerRequest,
) (cloudprovider.LoadBalancer, error) {
	var status v1.LoadBalancerStatus
	err := c.call(ctx, EnsureLoadBalancer, []string{balancerOf(req.Service).service}, func(effects) error {
		status = c.balancers.ensure(req.Service, req.Nodes).Status()
		return nil
	})
	if err != nil {
		return cloudprovider.LoadBalancer{}, err
	}
	return cloudprovider.LoadBalancer{Exists: true, Status: status}, nil
}

func (c balancerAPI) UpdateLoadBalancer(ctx context.Context, req cloudprovider.UpdateLoadBalancerRequest) error {
	key := balancerOf(req.Service)
	return c.call(ctx, UpdateLoadBalancer, []string{key.service}, func(e effects) error {
		b := c.find(key, e)
		if b == nil {
			return fmt.Errorf("the load balancer of %s was %w", key.service, cloudprovider.ErrNotFound)
		}
		b.Backends = backendsOf(req.Nodes)
		return nil
	})
}

func (c balancerAPI) DeleteLoadBalancer(ctx context.Context, req cloudprovider.DeleteLoadBalancerRequest) error {
	key := balancerOf(req.Service)
	return c.call(ctx, DeleteLoadBalancer, []string{key.service}, func(e effects) error {
		if !e.hides(key.service) {
			delete(c.balancers.byService, key)
		}
		return nil
	})
}
