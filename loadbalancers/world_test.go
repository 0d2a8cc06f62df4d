package loadbalancers_test

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	typedv1 "k8s.io/client-go/kubernetes/typed/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

func TestMain(m *testing.M) { rig.Main(m) }

const (
	finalizer       = "service.kubernetes.io/load-balancer-cleanup"
	autoscalerTaint = "ToBeDeletedByClusterAutoscaler"

	get    = fake.GetLoadBalancer
	ensure = fake.EnsureLoadBalancer
	update = fake.UpdateLoadBalancer
	remove = fake.DeleteLoadBalancer
)

var (
	errBroken    = errors.New("the subnet has no free address")
	errForbidden = apierrors.NewForbidden(v1.Resource("services"), "", errors.New("not in the role"))
)

// world has the Nodes a and b, a role that writes only services/status, and a cloud whose
// ensures and deletes take 2 s, and its updates 1 s.
type world struct {
	*rig.Rig
	opts loadbalancers.Options
}

func play(t *testing.T, story func(*world)) {
	t.Helper()
	rig.Play(t, fake.CloudOptions{}, func(r *rig.Rig) {
		w := &world{Rig: r}
		w.join("a")
		w.join("b")
		w.inject(fake.Fault{Latency: 2 * time.Second}, ensure, remove)
		w.inject(fake.Fault{Latency: time.Second}, update)
		w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errForbidden, When: func(r fake.Request) bool {
			return r.Verb != fake.Patch || r.Resource != "services" || r.Subresource != "status"
		}})
		story(w)
		w.wantNoOverlap()
	})
}

// start starts the controller, in place of any that runs.
func (w *world) start() {
	w.Restart(func(nodes rig.Nodes) (rig.Controller, error) {
		opts, factory := w.opts, informers.NewSharedInformerFactory(w.Client, 0)
		opts.Recorder, opts.Registerer = w.Events, w.Registry
		c, err := loadbalancers.New(w.Client, factory.Core().V1().Services(), nodes, w.Provider, opts)
		return rig.RunFunc(func(ctx context.Context) error {
			factory.Start(ctx.Done())
			defer factory.Shutdown()
			return c.Run(ctx)
		}), err
	})
}

// serve starts the controller, and waits until new Services have their balancers.
func (w *world) serve(names ...string) {
	w.start()
	for _, name := range names {
		w.create(name)
	}
	w.Pass(time.Duration(3*len(names)) * time.Second)
	w.Cloud.ResetCalls()
	w.Client.ResetRequests()
}

func (w *world) inject(fault fake.Fault, operations ...fake.Operation) (stop func()) {
	if fault.Operations = operations; fault.Target != "" {
		fault.Target = "default/" + fault.Target
	}
	return w.Cloud.Inject(fault)
}

// hooked is a provider of upstream's kind, which lets a test step into its calls.
type hooked struct {
	k8scloud.LoadBalancer
	// instead may answer an ensure in place of the cloud.
	instead func(*v1.Service, []*v1.Node) (status *v1.LoadBalancerStatus, answered bool)
	updated func(*v1.Service, []*v1.Node)
}

func (h hooked) EnsureLoadBalancer(ctx context.Context, cluster string, s *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, error) {
	if h.instead != nil {
		if status, answered := h.instead(s, nodes); answered {
			return status, nil
		}
	}
	return h.LoadBalancer.EnsureLoadBalancer(ctx, cluster, s, nodes)
}

func (h hooked) UpdateLoadBalancer(ctx context.Context, cluster string, s *v1.Service, nodes []*v1.Node) error {
	if h.updated != nil {
		h.updated(s, nodes)
	}
	return h.LoadBalancer.UpdateLoadBalancer(ctx, cluster, s, nodes)
}

type vendor struct {
	k8scloud.Interface
	balancers k8scloud.LoadBalancer
}

func (v vendor) LoadBalancer() (k8scloud.LoadBalancer, bool) { return v.balancers, true }

func (w *world) hook(h hooked) {
	cloud := upstream.To(w.Provider)
	h.LoadBalancer, _ = cloud.LoadBalancer()
	w.Provider = upstream.From(vendor{cloud, h}, upstream.Options{LoadBalancers: true})
}

func (w *world) join(name string, edits ...func(*v1.Node)) {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"pool": "x"}}}
	node.Spec.ProviderID = "fake://" + name
	node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.1"}}
	for _, edit := range edits {
		edit(node)
	}
	w.Cluster.Add(node)
}

func (w *world) services() typedv1.ServiceInterface { return w.Cluster.CoreV1().Services("default") }

func (w *world) create(name string, edits ...func(*v1.Service)) *v1.Service {
	service := &v1.Service{ObjectMeta: metav1.ObjectMeta{Name: name}}
	service.Spec = v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 80}}}
	for _, edit := range edits {
		edit(service)
	}
	return rig.Must(w.services().Create(w.Context(), service, metav1.CreateOptions{}))
}

// inherit leaves Services as stock would.
func (w *world) inherit(names ...string) {
	for _, name := range names {
		service := w.create(name, withFinalizer(finalizer))
		service.Status.LoadBalancer = w.Cloud.AddLoadBalancer(service, w.Node("a"), w.Node("b")).Status()
		rig.Must(w.services().UpdateStatus(w.Context(), service, metav1.UpdateOptions{}))
	}
}

func withFinalizer(name string) func(*v1.Service) {
	return func(s *v1.Service) { s.Finalizers = append(s.Finalizers, name) }
}

func withClass(class string) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.LoadBalancerClass = &class }
}

func withType(t v1.ServiceType) func(*v1.Service) { return func(s *v1.Service) { s.Spec.Type = t } }
func withPort(port int32) func(*v1.Service) {
	return func(s *v1.Service) { s.Spec.Ports[0].Port = port }
}
func withoutFinalizers(s *v1.Service) { s.Finalizers = nil }

func withAddress(s *v1.Service) {
	s.Status.LoadBalancer = fake.LoadBalancer{Address: "192.0.2.1"}.Status()
}

func withAnnotation(value string) func(*v1.Service) {
	return func(s *v1.Service) { metav1.SetMetaDataAnnotation(&s.ObjectMeta, "example.com/note", value) }
}

// service returns a Service, or nil.
func (w *world) service(name string) *v1.Service {
	service, err := w.services().Get(w.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return service
}

func (w *world) edit(name string, edit func(*v1.Service)) {
	service := w.service(name)
	edit(service)
	rig.Must(w.services().Update(w.Context(), service, metav1.UpdateOptions{}))
}

func (w *world) delete(name string) {
	w.Check(w.services().Delete(w.Context(), name, metav1.DeleteOptions{}))
}

func (w *world) isGone(name string) func() bool { return func() bool { return w.service(name) == nil } }

// isServed is true of a Service that shows the address of its balancer.
func (w *world) isServed(name string) func() bool {
	return func() bool {
		service := w.service(name)
		found, shown := w.Cloud.LoadBalancers(service), service.Status.LoadBalancer.Ingress
		return len(found) == 1 && len(shown) == 1 && shown[0].IP == found[0].Address
	}
}

func (w *world) balancer(name string) fake.LoadBalancer {
	return w.Cloud.LoadBalancers(w.service(name))[0]
}

func (w *world) wantBackends(name, want string) {
	w.Helper()
	if got := strings.Join(slices.Sorted(maps.Keys(w.balancer(name).Backends)), " "); got != want {
		w.Errorf("%s has the backends %q, want %q", name, got, want)
	}
}

func (w *world) wantBalancers(count int) {
	w.Helper()
	w.Want("balancers", len(w.Cloud.LoadBalancers()), count)
}

func (w *world) wantCondition(name, reason, phrase string) {
	w.Helper()
	c := meta.FindStatusCondition(w.service(name).Status.Conditions, loadbalancers.ConditionReady)
	if c == nil || c.Reason != reason || !strings.Contains(c.Message, phrase) || (c.Status == "True") != (reason == "Ready") {
		w.Errorf("%s has the condition %v, want the reason %s and %q", name, c, reason, phrase)
	}
}

func (w *world) wantNoOverlap() {
	last := map[string]fake.Call{}
	for _, call := range w.Cloud.Calls() {
		if before, ok := last[call.Targets[0]]; ok && (before.End.IsZero() || before.End.After(call.Start)) {
			w.Errorf("%v overlaps %v", call, before)
		}
		last[call.Targets[0]] = call
	}
}

// peak returns the most calls of the operations that were in flight at once.
func (w *world) peak(operations ...fake.Operation) (most int) {
	calls := w.Cloud.Calls(operations...)
	for i, call := range calls {
		inFlight := 1
		for _, earlier := range calls[:i] {
			if earlier.End.IsZero() || earlier.End.After(call.Start) {
				inFlight++
			}
		}
		most = max(most, inFlight)
	}
	return most
}
