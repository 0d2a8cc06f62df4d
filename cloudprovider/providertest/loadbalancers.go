package providertest

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// maxPolls bounds the wait for a balancer that the provider says is not ready yet.
const maxPolls = 200

// The rules on which the advice rests.
const (
	ruleEnsure    = "EnsureLoadBalancer can be repeated, and GetLoadBalancer agrees"
	ruleDelete    = "DeleteLoadBalancer can be repeated, and GetLoadBalancer agrees"
	ruleHalfBuilt = "a half-built load balancer can be deleted"
)

func balancerChecks() []check {
	return []check{
		{ruleEnsure, (*suite).ensureIsIdempotent},
		{ruleDelete, (*suite).deleteIsIdempotent},
		{ruleHalfBuilt, (*suite).halfBuiltIsDeleted},
	}
}

// balancer is a Service of one check, and the calls about it.
type balancer struct {
	*suite
	service *v1.Service
	nodes   []*v1.Node
}

// newBalancer returns a Service with one Node, whose balancer goes when the check ends.
func (s *suite) newBalancer(ctx context.Context) (*balancer, error) {
	m, err := s.launch(ctx)
	if err != nil {
		return nil, err
	}
	uid := uuid.NewUUID()
	b := &balancer{suite: s, nodes: []*v1.Node{m.Node}, service: &v1.Service{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: metav1.NamespaceDefault, Name: "providertest-" + string(uid[:8]), UID: uid,
		},
		Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, SessionAffinity: v1.ServiceAffinityNone,
			ExternalTrafficPolicy: v1.ServiceExternalTrafficPolicyCluster, IPFamilies: []v1.IPFamily{v1.IPv4Protocol},
			Ports: []v1.ServicePort{
				{Protocol: v1.ProtocolTCP, Port: 80, TargetPort: intstr.FromInt32(80), NodePort: 30080},
			},
		},
	}}
	if s.PrepareService != nil {
		s.PrepareService(b.service)
	}
	s.cleanup(b.delete)
	return b, nil
}

func (b *balancer) copies() (*v1.Service, []*v1.Node) {
	nodes := make([]*v1.Node, len(b.nodes))
	for i, node := range b.nodes {
		nodes[i] = node.DeepCopy()
	}
	return b.service.DeepCopy(), nodes
}

// send makes a call with copies of the Service and the Nodes, and repeats it for as
// long as the provider asks.
func (b *balancer) send(ctx context.Context, method string, call func(*v1.Service, []*v1.Node) error) error {
	for polls := 0; ; polls++ {
		service, nodes := b.copies()
		start := time.Now()
		err := call(service, nodes)
		b.seen.timeCall(&b.seen.slowestBalancer, start)
		if !equality.Semantic.DeepEqual(service, b.service) || !equality.Semantic.DeepEqual(nodes, b.nodes) {
			return fmt.Errorf("%s changed its request; copy before you write or sort", method)
		}
		if err == nil {
			return nil
		}
		if delay := cloudprovider.RetryAfter(err); delay == 0 || polls == maxPolls || !timing.Sleep(ctx, delay) {
			return fmt.Errorf("%s failed: %w", method, err)
		}
	}
}

// ensure gives the Service its status, as the controller would.
func (b *balancer) ensure(ctx context.Context) error {
	var ensured cloudprovider.LoadBalancer
	err := b.send(ctx, "EnsureLoadBalancer", func(service *v1.Service, nodes []*v1.Node) (err error) {
		req := cloudprovider.EnsureLoadBalancerRequest{ClusterName: b.ClusterName, Service: service, Nodes: nodes}
		ensured, err = b.caps.LoadBalancers.EnsureLoadBalancer(ctx, req)
		return err
	})
	if err != nil {
		return err
	}
	if len(ensured.Status.Ingress) == 0 {
		return errors.New("EnsureLoadBalancer gave no address; wait for one, or return cloudprovider.RetryLater")
	}
	b.service.Status.LoadBalancer = ensured.Status
	return nil
}

func (b *balancer) delete(ctx context.Context) error {
	return b.send(ctx, "DeleteLoadBalancer", func(service *v1.Service, _ []*v1.Node) error {
		req := cloudprovider.DeleteLoadBalancerRequest{ClusterName: b.ClusterName, Service: service}
		return b.caps.LoadBalancers.DeleteLoadBalancer(ctx, req)
	})
}

func (b *balancer) get(ctx context.Context) (found cloudprovider.LoadBalancer, err error) {
	err = b.send(ctx, "GetLoadBalancer", func(service *v1.Service, _ []*v1.Node) (err error) {
		req := cloudprovider.GetLoadBalancerRequest{ClusterName: b.ClusterName, Service: service}
		found, err = b.caps.LoadBalancers.GetLoadBalancer(ctx, req)
		return err
	})
	return found, err
}

func (b *balancer) awaitAbsence(ctx context.Context) error {
	return b.eventually(ctx, func() error {
		if found, err := b.get(ctx); err != nil {
			return fmt.Errorf("%w; a Service that has no load balancer is no error", err)
		} else if found.Exists {
			return errors.New("GetLoadBalancer finds a load balancer that should not exist; " +
				"look for the Service's own, and delete it")
		}
		return nil
	})
}

func addressesOf(status v1.LoadBalancerStatus) []string {
	var addresses []string
	for _, ingress := range status.Ingress {
		addresses = append(addresses, ingress.IP+ingress.Hostname)
	}
	slices.Sort(addresses)
	return addresses
}

func (s *suite) ensureIsIdempotent(ctx context.Context) error {
	b, err := s.newBalancer(ctx)
	if err != nil {
		return err
	}
	if err := b.ensure(ctx); err != nil {
		return err
	}
	first := addressesOf(b.service.Status.LoadBalancer)
	// A controller that was killed before it wrote the status asks again without it.
	b.service.Status.LoadBalancer = v1.LoadBalancerStatus{}
	if err := b.ensure(ctx); err != nil {
		return fmt.Errorf("%w; succeed if the load balancer exists", err)
	}
	if second := addressesOf(b.service.Status.LoadBalancer); !slices.Equal(first, second) {
		return fmt.Errorf("EnsureLoadBalancer gave %v and then %v; find the load balancer that exists, and keep it",
			first, second)
	}
	err = b.send(ctx, "UpdateLoadBalancer", func(service *v1.Service, nodes []*v1.Node) error {
		req := cloudprovider.UpdateLoadBalancerRequest{ClusterName: s.ClusterName, Service: service, Nodes: nodes}
		return s.caps.LoadBalancers.UpdateLoadBalancer(ctx, req)
	})
	if err != nil {
		return fmt.Errorf("%w; succeed if the Nodes are the backends already", err)
	}
	return s.eventually(ctx, func() error {
		found, err := b.get(ctx)
		if got := addressesOf(found.Status); err == nil && (!found.Exists || !slices.Equal(got, first)) {
			return fmt.Errorf("GetLoadBalancer says Exists=%v at %v; set Exists, and give the addresses %v",
				found.Exists, got, first)
		}
		return err
	})
}

func (s *suite) deleteIsIdempotent(ctx context.Context) error {
	b, err := s.newBalancer(ctx)
	if err != nil {
		return err
	}
	if err := b.awaitAbsence(ctx); err != nil {
		return err
	}
	if err := b.ensure(ctx); err != nil {
		return err
	}
	if err := b.deleteWhole(ctx); err != nil {
		return err
	}
	if err := b.delete(ctx); err != nil {
		return fmt.Errorf("%w; succeed if there is nothing to delete", err)
	}
	return nil
}

func (s *suite) halfBuiltIsDeleted(ctx context.Context) error {
	if s.HalfBuildLoadBalancer == nil {
		return skipped("set Harness.HalfBuildLoadBalancer")
	}
	b, err := s.newBalancer(ctx)
	if err != nil {
		return err
	}
	if err := s.HalfBuildLoadBalancer(ctx, b.service.DeepCopy()); err != nil {
		return fmt.Errorf("the harness's HalfBuildLoadBalancer failed: %w", err)
	}
	return b.deleteWhole(ctx)
}

// deleteWhole deletes the balancer, and checks that nothing is left.
func (b *balancer) deleteWhole(ctx context.Context) error {
	if err := b.delete(ctx); err != nil {
		return err
	}
	if err := b.awaitAbsence(ctx); err != nil {
		return err
	}
	if b.CountLoadBalancerParts == nil {
		b.note("Parts that GetLoadBalancer does not see may be left. To find them, set Harness.CountLoadBalancerParts.")
		return nil
	}
	return b.eventually(ctx, func() error {
		if parts, err := b.CountLoadBalancerParts(ctx, b.service.DeepCopy()); err != nil {
			return fmt.Errorf("the harness's CountLoadBalancerParts failed: %w", err)
		} else if parts > 0 {
			return fmt.Errorf("DeleteLoadBalancer left %d parts behind; "+
				"delete each part whether or not the others exist", parts)
		}
		return nil
	})
}

func (b *balancer) awaitPresence(ctx context.Context) error {
	return b.eventually(ctx, func() error {
		found, err := b.get(ctx)
		if err == nil && !found.Exists {
			return errors.New("GetLoadBalancer does not find a load balancer that was ensured; set Exists")
		}
		return err
	})
}

// balancerProbes sets up a Service with a balancer and one without, and returns calls about them.
func (s *suite) balancerProbes(ctx context.Context) ([]probe, error) {
	if s.caps.LoadBalancers == nil {
		return nil, nil
	}
	built, err := s.newBalancer(ctx)
	if err != nil {
		return nil, err
	}
	unbuilt, err := s.newBalancer(ctx)
	if err != nil {
		return nil, err
	}
	if err := built.ensure(ctx); err != nil {
		return nil, err
	}
	api, cluster := s.caps.LoadBalancers, s.ClusterName
	probes := []probe{
		readProbe("GetLoadBalancer", func(ctx context.Context) (string, error) {
			found, err := api.GetLoadBalancer(ctx, cloudprovider.GetLoadBalancerRequest{
				ClusterName: cluster, Service: built.service.DeepCopy(),
			})
			return lieIf(!found.Exists, "does not find a load balancer that exists"), err
		}),
		writeProbe("EnsureLoadBalancer", func(ctx context.Context) error {
			service, nodes := unbuilt.copies()
			_, err := api.EnsureLoadBalancer(ctx, cloudprovider.EnsureLoadBalancerRequest{
				ClusterName: cluster, Service: service, Nodes: nodes,
			})
			return err
		}, func() error { return unbuilt.awaitPresence(ctx) }),
		// The other Service's Node is new to this balancer, so the cloud has to be told.
		// No call shows backends, so a success cannot be checked.
		writeProbe("UpdateLoadBalancer", func(ctx context.Context) error {
			_, nodes := unbuilt.copies()
			return api.UpdateLoadBalancer(ctx, cloudprovider.UpdateLoadBalancerRequest{
				ClusterName: cluster, Service: built.service.DeepCopy(), Nodes: nodes,
			})
		}, nil),
		writeProbe("DeleteLoadBalancer", func(ctx context.Context) error {
			return api.DeleteLoadBalancer(ctx, cloudprovider.DeleteLoadBalancerRequest{
				ClusterName: cluster, Service: built.service.DeepCopy(),
			})
		}, func() error { return built.awaitAbsence(ctx) }),
	}
	for i := range probes {
		probes[i].ofBalancer = true
	}
	return probes, built.awaitPresence(ctx)
}
