package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/record"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

// This file has the Services, what becomes of them, and the rules about their balancers.

const (
	ruleWantedBalancer rule = "no wanted load balancer is deleted"
	ruleFinalizer      rule = "no finalizer goes before its load balancer"

	madeBalancer      = "ccmkit makes a load balancer"
	deletedBalancer   = "ccmkit deletes a load balancer"
	deletedHalfBuilt  = "ccmkit deletes a half-built load balancer"
	releasedService   = "ccmkit removes a Service's finalizer"
	excusedTwoLeaders = "excused: two processes that are awake race for a load balancer"
	excusedHalfBuilt  = "excused: a half-built load balancer is left after its deletes failed"

	// These are the controller's, as the manual states them.
	balancerFactsLife = 10 * time.Second
	deletesInsistFor  = 5 * time.Minute
)

var balancerDeeds = []string{madeBalancer, deletedBalancer, deletedHalfBuilt, releasedService}

// balancing is the part of the world that is about Services.
type balancing struct {
	// balanced says whether the seed has any.
	balanced  bool
	services  mirror[*v1.Service]
	histories map[types.UID]*serviceHistory
}

type serviceHistory struct {
	wanted bool
	// since is when that last changed.
	since time.Time
	// raced means that a write landed on it that a second process could not know of.
	raced bool
	// updatedByDeposed means that its backends may be those of a stale cache.
	updatedByDeposed bool
}

func (w *world) watchServices() {
	w.histories = map[types.UID]*serviceHistory{}
	w.services = newMirror(must(w.cluster.CoreV1().Services(namespace).Watch(background, metav1.ListOptions{})), w.serviceChanged)
}

func (w *world) balancerControllers(p *process, nodes rig.Nodes, cloud cloudprovider.CloudProvider, events record.EventRecorder) []rig.Controller {
	if !w.balanced {
		return nil
	}
	services := informers.NewSharedInformerFactory(p.clients["informers"], 0).Core().V1().Services()
	return []rig.Controller{
		must(loadbalancers.New(p.clients["balancers"], services, nodes, cloud, loadbalancers.Options{
			// Only repair mends a delete by which a former leader has raced its successor.
			RepairLoadBalancers: w.pauses, CheckPeriod: 2 * time.Minute, Recorder: events,
		})),
		rig.RunFunc(func(ctx context.Context) error { services.Informer().RunWithContext(ctx); return nil }),
	}
}

// planServices has dice of its own, so that the other incidents of a seed stay as they are.
func (w *world) planServices() {
	if !w.balanced {
		return
	}
	defer func(others dice) { w.dice = others }(w.dice)
	w.dice = newDice(w.seed, "what becomes of Services")
	for at := time.Duration(0); at < time.Until(w.calmAt)-time.Second; at += w.between(0, time.Minute) {
		w.after(at, func() {
			service := pick(w.dice, filter(w.services.all(), func(s *v1.Service) bool { return s.DeletionTimestamp == nil })...)
			if service == nil || w.oneIn(3) {
				w.createService()
				return
			}
			pick(w.dice, w.changePort, w.changeType, w.deleteService, w.changeTypeAndBack)(service.Name)
		})
	}
}

func (w *world) createService() {
	w.wrote(w.cluster.CoreV1().Services(namespace).Create(background, &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("service-", len(w.histories))},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}},
	}, metav1.CreateOptions{}))
}

func (w *world) editService(name string, edit func(*v1.ServiceSpec)) {
	if service := w.services.byName[name].DeepCopy(); service != nil {
		edit(&service.Spec)
		w.wrote(w.cluster.CoreV1().Services(namespace).Update(background, service, metav1.UpdateOptions{}))
	}
}

func (w *world) changePort(name string) {
	w.editService(name, func(spec *v1.ServiceSpec) { spec.Ports[0].Port++ })
}

func (w *world) changeType(name string) {
	w.editService(name, func(spec *v1.ServiceSpec) {
		if spec.Type == v1.ServiceTypeLoadBalancer {
			spec.Type = v1.ServiceTypeClusterIP
		} else {
			spec.Type = v1.ServiceTypeLoadBalancer
		}
	})
}

func (w *world) deleteService(name string) {
	if w.services.byName[name] != nil {
		w.wrote(nil, w.cluster.CoreV1().Services(namespace).Delete(background, name, metav1.DeleteOptions{}))
	}
}

// changeTypeAndBack asks for a delete, holds it up, and takes the request back unseen.
func (w *world) changeTypeAndBack(name string) {
	if w.pauses && w.oneIn(2) {
		w.pauseAfter, w.pauseIn = "patch services", 1
	} else {
		w.cast(cloudDown, w.untilCalm(20*time.Second))
	}
	w.changeType(name)
	w.after(w.untilCalm(3*time.Second), func() {
		w.stallWatches("services", w.untilCalm(time.Minute))
		w.changeType(name)
	})
}

func (w *world) serviceChanged(by author, before, after *v1.Service) {
	service := after
	if after == nil {
		service = before
	}
	h := w.histories[service.UID]
	if h == nil {
		h = &serviceHistory{}
		w.histories[service.UID] = h
	}
	if wanted := after != nil && after.DeletionTimestamp == nil && after.Spec.Type == v1.ServiceTypeLoadBalancer; wanted != h.wanted {
		h.wanted, h.since = wanted, time.Now()
		w.note(string(by), "%s wants a load balancer: %t", service.Name, wanted)
	}
	if before == nil || !servicehelpers.HasLBFinalizer(before) || after != nil && servicehelpers.HasLBFinalizer(after) {
		return
	}
	w.counts[releasedService]++
	w.note(string(by), "%s loses its finalizer", service.Name)
	switch left := w.cloud.LoadBalancers(service); {
	case len(left) == 0:
	case h.raced:
		w.counts[excusedTwoLeaders]++
	case left[0].HalfBuilt && time.Since(h.since) >= deletesInsistFor:
		w.counts[excusedHalfBuilt]++
	default:
		w.breaks(ruleFinalizer, "%s still has %+v", service.Name, left[0])
	}
}

func (w *world) serviceDisorder() error {
	var errs []error
	for _, service := range w.services.all() {
		h, found, shown := w.histories[service.UID], w.cloud.LoadBalancers(service), service.Status.LoadBalancer.Ingress
		switch {
		case h.raced:
		case !h.wanted && (servicehelpers.HasLBFinalizer(service) || len(shown) > 0):
			errs = append(errs, fmt.Errorf("%s is not cleaned up", service.Name))
		case !h.wanted:
		case len(found) == 0 || len(shown) == 0 || shown[0].IP != found[0].Address:
			errs = append(errs, fmt.Errorf("%s shows %v, and the cloud has %+v", service.Name, shown, found))
		case !slices.Equal(found[0].Ports, []int32{service.Spec.Ports[0].Port}):
			errs = append(errs, fmt.Errorf("the load balancer of %s has the ports %v", service.Name, found[0].Ports))
		case !h.updatedByDeposed && !maps.Equal(found[0].Backends, w.backends()):
			errs = append(errs, fmt.Errorf("%s has the backends %v, and not %v", service.Name, found[0].Backends, w.backends()))
		}
	}
	return errors.Join(errs...)
}

func (w *world) backends() map[string]string {
	backends := map[string]string{}
	for name, node := range w.nodes.byName {
		if backends[name] = ""; len(node.Status.Addresses) > 0 {
			backends[name] = node.Status.Addresses[0].Address
		}
	}
	return backends
}

func isBalancerWrite(op fake.Operation) bool {
	return op == fake.EnsureLoadBalancer || op == fake.UpdateLoadBalancer || op == fake.DeleteLoadBalancer
}

func (c cloud) GetLoadBalancer(ctx context.Context, req cloudprovider.GetLoadBalancerRequest) (cloudprovider.LoadBalancer, error) {
	return call(ctx, c, fake.GetLoadBalancer, req.Service.Name, func(time.Duration) (cloudprovider.LoadBalancer, error) {
		return c.truth.LoadBalancers.GetLoadBalancer(background, req)
	})
}

// overtaken reports whether a Service changed so shortly before a call that its caller
// need not have known. If a second process is awake, that one cannot know of the call.
func (c cloud) overtaken(h *serviceHistory, called time.Time) bool {
	excused := !h.since.Before(called.Add(-balancerFactsLife))
	h.raced = h.raced || excused && c.deposed != nil && !c.deposed.Frozen()
	return excused
}

func (c cloud) EnsureLoadBalancer(ctx context.Context, req cloudprovider.EnsureLoadBalancerRequest) (cloudprovider.LoadBalancer, error) {
	called, name := time.Now(), req.Service.Name
	return call(ctx, c, fake.EnsureLoadBalancer, name, func(time.Duration) (none cloudprovider.LoadBalancer, _ error) {
		h := c.histories[req.Service.UID]
		if h.updatedByDeposed = c.caller == c.deposed; !h.wanted {
			c.overtaken(h, called)
		}
		if now := c.services.byName[name]; !h.raced && (now == nil || !servicehelpers.HasLBFinalizer(now)) {
			c.breaks(ruleFinalizer, "%s gets a load balancer, and has no finalizer", name)
		}
		if len(c.cloud.LoadBalancers(req.Service)) == 0 {
			c.counts[madeBalancer]++
			if time.Now().Before(c.calmAt) && c.oneIn(3) {
				c.cloud.HalfBuildLoadBalancer(req.Service)
				if c.oneIn(2) { // Its owner loses patience.
					c.after(time.Millisecond, func() { c.deleteService(name) })
				}
				return none, errors.New("it fails midway")
			}
		}
		return c.truth.LoadBalancers.EnsureLoadBalancer(background, req)
	})
}

func (c cloud) UpdateLoadBalancer(ctx context.Context, req cloudprovider.UpdateLoadBalancerRequest) error {
	_, err := call(ctx, c, fake.UpdateLoadBalancer, req.Service.Name, func(time.Duration) (none struct{}, _ error) {
		c.histories[req.Service.UID].updatedByDeposed = c.caller == c.deposed
		return none, c.truth.LoadBalancers.UpdateLoadBalancer(background, req)
	})
	return err
}

func (c cloud) DeleteLoadBalancer(ctx context.Context, req cloudprovider.DeleteLoadBalancerRequest) error {
	called := time.Now()
	_, err := call(ctx, c, fake.DeleteLoadBalancer, req.Service.Name, func(time.Duration) (none struct{}, _ error) {
		if found := c.cloud.LoadBalancers(req.Service); len(found) > 0 {
			if c.counts[deletedBalancer]++; found[0].HalfBuilt {
				c.counts[deletedHalfBuilt]++
			}
			if h := c.histories[req.Service.UID]; h.wanted && !c.overtaken(h, called) {
				c.breaks(ruleWantedBalancer, "%s has wanted it for %v", req.Service.Name, time.Since(h.since))
			}
		}
		return none, c.truth.LoadBalancers.DeleteLoadBalancer(background, req)
	})
	return err
}
