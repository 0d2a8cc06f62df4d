package model

import (
	"context"
	"errors"
	"fmt"
	"math"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	servicehelpers "k8s.io/cloud-provider/service/helpers"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	controllerapp "k8s.io/controller-manager/app"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/fake"
)

// Services is a world with load balancers, in which only the service controller runs.
type Services struct {
	*World
	Balancers *Balancers

	created int
	factory informers.SharedInformerFactory
	// process lasts until stop is called. Both are nil before the first start.
	process context.Context
	stop    func()
}

// WithServices adds load balancers to a world that has not started.
func (w *World) WithServices() *Services {
	return &Services{World: w, Balancers: &Balancers{byName: map[string]Balancer{}, inFlight: map[string]int{}}}
}

// FillCaches ends any manager that runs, and fills the caches of the next.
func (s *Services) FillCaches() {
	if s.stop != nil {
		s.stop()
		time.Sleep(2 * time.Second) // Stock cannot cancel an update, which a process's end would.
	}
	ctx, cancel := context.WithCancel(s.ctx)
	factory := informers.NewSharedInformerFactory(s.cluster, s.Flags.Generic.MinResyncPeriod.Duration)
	s.process, s.factory, s.stop = ctx, factory, func() {
		cancel()
		factory.Shutdown()
	}
	s.t.Cleanup(s.stop)
	factory.Core().V1().Services().Informer()
	factory.Core().V1().Nodes().Informer()
	factory.Start(ctx.Done())
	synctest.Wait()
}

// StartController starts the contender's service controller on those caches.
func (s *Services) StartController() {
	constructors := app.DefaultInitFuncConstructors
	if s.Contender == CCMKit {
		constructors = ccm.Replace(constructors, ccm.Options{LoadBalancers: true})
	}
	flags := *s.Flags
	flags.Generic.Controllers = []string{names.ServiceLBController}
	cfg := (&config.Config{
		ComponentConfig: flags,
		ClientBuilder:   clientBuilder{world: s.World},
		SharedInformers: s.factory,
	}).Complete()
	start := app.ConstructControllerInitializers(constructors, cfg, balancingProvider{provider{s.Cloud}, s.Balancers})
	shared := controllerapp.ControllerContext{ControllerManagerMetrics: controllermetrics.NewControllerManagerMetrics("model")}
	earlier := len(s.clients)
	if _, started, err := start[names.ServiceLBController](s.process, shared); !started {
		s.t.Fatalf("the service controller did not start: %v", err)
	}
	forbidden := apierrors.NewForbidden(v1.Resource("services"), "", errors.New("only services/status can be written"))
	for _, client := range s.clients[earlier:] {
		client.Inject(fake.APIFault{Verbs: fake.Writes(), Resource: "services", Err: forbidden, When: func(r fake.Request) bool {
			return r.Subresource != "status"
		}})
	}
}

// Restart starts a manager, in place of any that runs.
func (s *Services) Restart() {
	s.FillCaches()
	s.StartController()
}

func (s *Services) client() typedv1.ServiceInterface {
	return s.cluster.CoreV1().Services(metav1.NamespaceDefault)
}

// Broken makes a Service whose ensures build a part, and fail after 10 s.
func Broken(service *v1.Service) {
	metav1.SetMetaDataAnnotation(&service.ObjectMeta, brokenAnnotation, "")
}

// Create adds a Service of the type LoadBalancer, and returns its name.
func (s *Services) Create(edits ...func(*v1.Service)) string {
	s.created++
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{
		Namespace: metav1.NamespaceDefault,
		Name:      fmt.Sprint("service-", s.created),
	}}
	service.Spec = v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}}
	for _, edit := range edits {
		edit(service)
	}
	s.cluster.Add(service)
	return service.Name
}

// Inherit adds Services with their balancers, as stock would have left them.
func (s *Services) Inherit(count int) (names []string) {
	backends := describeBackends(s.NodeObjects())
	for range count {
		names = append(names, s.Create(func(service *v1.Service) {
			service.Finalizers = []string{servicehelpers.LoadBalancerCleanupFinalizer}
			service.Status.LoadBalancer = *statusOf(service)
			s.Balancers.locked(func() { s.Balancers.set(service.Name, 80, backends) })
		}))
	}
	return names
}

// Service returns a Service, or nil.
func (s *Services) Service(name string) *v1.Service {
	service, err := s.client().Get(s.ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return service
}

// Edit changes a Service, and repeats that if a controller wrote to it meanwhile.
func (s *Services) Edit(name string, edit func(*v1.Service)) {
	for {
		service := s.Service(name)
		edit(service)
		if _, err := s.client().Update(s.ctx, service, metav1.UpdateOptions{}); !apierrors.IsConflict(err) {
			s.must(err)
			return
		}
	}
}

// DeleteService asks for a Service's deletion.
func (s *Services) DeleteService(name string) {
	s.must(s.client().Delete(s.ctx, name, metav1.DeleteOptions{}))
}

// NodeObjects returns the cluster's Nodes.
func (s *Services) NodeObjects() []*v1.Node {
	list, err := s.cluster.CoreV1().Nodes().List(s.ctx, metav1.ListOptions{})
	s.must(err)
	objects := make([]*v1.Node, len(list.Items))
	for i := range objects {
		objects[i] = &list.Items[i]
	}
	return objects
}

// EditNode changes a Node's spec, status or both.
func (s *Services) EditNode(n *Node, edit func(*v1.Node)) {
	client := s.cluster.CoreV1().Nodes()
	node, err := client.Get(s.ctx, n.Name, metav1.GetOptions{})
	s.must(err)
	edit(node)
	node.ResourceVersion = ""
	_, err = client.Update(s.ctx, node, metav1.UpdateOptions{})
	s.must(err)
	_, err = client.UpdateStatus(s.ctx, node, metav1.UpdateOptions{})
	s.must(err)
}

// SecondsUntil returns how long it takes until done is true, to a tenth of a second.
// That is infinite if it takes more than 30 minutes.
func (s *Services) SecondsUntil(done func() bool) float64 {
	for start := time.Now(); time.Since(start) < patience; time.Sleep(100 * time.Millisecond) {
		if synctest.Wait(); done() {
			return time.Since(start).Seconds()
		}
	}
	return math.Inf(1)
}
