package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

const (
	oldBalancers = 20
	// balancerClass keeps a real cluster's own controller from making real balancers.
	balancerClass = runLabel
)

// managerRestarts starts the load balancer controller beside balancers that it must check
// again. Stock would keep a new Service waiting until it had checked them all.
func (s *story) managerRestarts(ctx context.Context) (string, error) {
	for i := range oldBalancers {
		if err := s.inheritBalancer(ctx, fmt.Sprintf("%s-old-%d", s.run, i+1)); err != nil {
			return "", err
		}
	}
	defer s.cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.EnsureLoadBalancer}, Latency: time.Second})()
	s.screen.log("The controller starts, and checks %d load balancers, at a second each", oldBalancers)
	stop, err := s.startBalancing(ctx)
	if err != nil {
		return "", err
	}
	defer stop()
	wasChecked := func(view) bool { return s.cloud.CallCount(fake.EnsureLoadBalancer) > 0 }
	if err := s.await(ctx, "the first check", wasChecked); err != nil {
		return "", err
	}

	start, name := time.Now(), s.run+"-web"
	s.screen.log("%s: a new Service", name)
	web, err := s.createService(ctx, name)
	if err != nil {
		return "", err
	}
	err = s.await(ctx, name+" to get its address", func(view) bool {
		now, err := s.services().Get(ctx, name, metav1.GetOptions{})
		return err == nil && len(now.Status.LoadBalancer.Ingress) > 0
	})
	if err != nil {
		return "", err
	}
	took, checked := since(start), s.cloud.CallCount(fake.EnsureLoadBalancer)-1

	s.screen.log("%s: the Service is deleted", name)
	if err := s.services().Delete(ctx, name, metav1.DeleteOptions{}); err != nil {
		return "", err
	}
	err = s.await(ctx, "the load balancer of "+name+" to go", func(view) bool { return len(s.cloud.LoadBalancers(web)) == 0 })
	return fmt.Sprintf("%s had its address after %v, ahead of %d checks, and its load balancer went with it",
		name, took, oldBalancers-checked), err
}

func (s *story) startBalancing(ctx context.Context) (stop func(), _ error) {
	factory := s.newInformers()
	core := factory.Core().V1()
	controller, err := loadbalancers.New(s.client, core.Services(), core.Nodes(), s.cloud, loadbalancers.Options{
		Classes: []string{balancerClass}, Recorder: s.events.recorder(),
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	factory.StartWithContext(ctx)
	var running sync.WaitGroup
	running.Go(func() { _ = controller.Run(ctx) }) // If it fails, the step waits in vain, and says so.
	return func() {
		cancel()
		running.Wait()
		factory.Shutdown()
	}, nil
}

func (w *world) services() typedv1.ServiceInterface {
	return w.client.CoreV1().Services(metav1.NamespaceDefault)
}

func (w *world) createService(ctx context.Context, name string) (service *v1.Service, err error) {
	create := func(ctx context.Context) (err error) {
		service, err = w.services().Create(ctx, &v1.Service{ObjectMeta: w.meta(name), Spec: v1.ServiceSpec{
			Type: v1.ServiceTypeLoadBalancer, LoadBalancerClass: new(balancerClass),
			Ports: []v1.ServicePort{{Port: 443}}, AllocateLoadBalancerNodePorts: new(false),
		}}, metav1.CreateOptions{})
		return err
	}
	// The controller has ended by then, and the cloud is about to.
	remove := func(ctx context.Context, name string, opts metav1.DeleteOptions) error {
		release := []byte(`{"metadata":{"finalizers":null}}`)
		_, err := w.services().Patch(ctx, name, types.MergePatchType, release, metav1.PatchOptions{})
		return errors.Join(err, w.services().Delete(ctx, name, opts))
	}
	err = w.create(ctx, name, create, remove)
	return service, err
}

// inheritBalancer adds a Service that has had its balancer for some time.
func (w *world) inheritBalancer(ctx context.Context, name string) error {
	service, err := w.createService(ctx, name)
	if err != nil {
		return err
	}
	service.Status.LoadBalancer = w.cloud.AddLoadBalancer(service).Status()
	_, err = w.services().UpdateStatus(ctx, service, metav1.UpdateOptions{})
	return err
}
