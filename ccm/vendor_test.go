package ccm_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// vendor is a provider that knows nothing of ccmkit. Its errors have no kind, and
// its calls ignore their context. Every Node has a machine, unless a hook says no.
type vendor struct {
	k8scloud.Interface

	// A hook runs at the start of its call. Its error fails the call.
	onCreate   func(*k8scloud.Route) error
	onMetadata func(*v1.Node) error
	// respell changes a route as it is stored.
	respell func(*k8scloud.Route)

	mu               sync.Mutex
	routes           []k8scloud.Route
	creates, deletes int
}

func (*vendor) ProviderName() string                        { return "vendor" }
func (v *vendor) Routes() (k8scloud.Routes, bool)           { return v, true }
func (v *vendor) InstancesV2() (k8scloud.InstancesV2, bool) { return v, true }
func (*vendor) Instances() (k8scloud.Instances, bool)       { return nil, false }

func (*vendor) InstanceExists(context.Context, *v1.Node) (bool, error)   { return true, nil }
func (*vendor) InstanceShutdown(context.Context, *v1.Node) (bool, error) { return false, nil }

func (v *vendor) InstanceMetadata(_ context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	time.Sleep(100 * time.Millisecond)
	if v.onMetadata != nil {
		if err := v.onMetadata(node); err != nil {
			return nil, err
		}
	}
	return &k8scloud.InstanceMetadata{ProviderID: "vendor://" + node.Name, NodeAddresses: []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: "fd00::a"}, {Type: v1.NodeHostName, Address: node.Name},
	}}, nil
}

func (v *vendor) ListRoutes(context.Context, string) (listed []*k8scloud.Route, _ error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, route := range v.routes {
		listed = append(listed, &route)
	}
	return listed, nil
}

func (v *vendor) CreateRoute(_ context.Context, _, _ string, asked *k8scloud.Route) error {
	v.mu.Lock()
	v.creates++
	v.mu.Unlock()
	if v.onCreate != nil {
		if err := v.onCreate(asked); err != nil {
			return err
		}
	}
	route := *asked
	if route.TargetNodeAddresses = slices.Clone(route.TargetNodeAddresses); v.respell != nil {
		v.respell(&route)
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.routes = append(slices.DeleteFunc(v.routes, func(r k8scloud.Route) bool { return r.DestinationCIDR == route.DestinationCIDR }), route)
	return nil
}

func (v *vendor) DeleteRoute(_ context.Context, _ string, route *k8scloud.Route) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.deletes++
	i := slices.IndexFunc(v.routes, func(r k8scloud.Route) bool {
		return r.DestinationCIDR == route.DestinationCIDR && r.TargetNode == route.TargetNode
	})
	if i < 0 {
		return errors.New("no such route")
	}
	v.routes = slices.Delete(v.routes, i, i+1)
	return nil
}

func (v *vendor) writes() (creates, deletes int) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.creates, v.deletes
}

// bench is what a provider's author writes to try a manager: client-go's plain
// fake, and a configuration with only the fields that must be set.
type bench struct {
	k8scloud.ControllerClientBuilder
	t      *testing.T
	client kubernetes.Interface
	config *config.CompletedConfig
	joined int
}

func onBench(t *testing.T, test func(*bench, *vendor)) {
	synctest.Test(t, func(t *testing.T) {
		b := &bench{t: t, client: clientfake.NewSimpleClientset()}
		b.config = (&config.Config{ClientBuilder: b, SharedInformers: informers.NewSharedInformerFactory(b.client, 0)}).Complete()
		shared := &b.config.ComponentConfig.KubeCloudShared
		shared.ConfigureCloudRoutes, shared.ClusterCIDR = true, "10.244.0.0/16"
		shared.RouteReconciliationPeriod.Duration = 10 * time.Second
		t.Cleanup(func() { time.Sleep(time.Minute) }) // The vendor's calls go on.
		test(b, &vendor{})
	})
}

func (b *bench) Client(string) (kubernetes.Interface, error) { return b.client, nil }

// start runs every controller in the map, whatever --controllers says.
func (b *bench) start(constructors ccm.Constructors, cloud k8scloud.Interface) (stop func()) {
	b.t.Helper()
	ctx, stop := context.WithCancel(klog.NewContext(b.t.Context(), klog.Logger{}))
	for name, start := range app.ConstructControllerInitializers(constructors, b.config, cloud) {
		if _, _, err := start(ctx, controllerapp.ControllerContext{}); err != nil {
			b.t.Fatalf("start %s: %v", name, err)
		}
	}
	b.config.SharedInformers.Start(b.t.Context().Done())
	synctest.Wait()
	return stop
}

// join registers n Ready Nodes that have a Pod CIDR and wait to be initialized.
func (b *bench) join(n int, changes ...func(*v1.Node)) {
	b.t.Helper()
	for range n {
		node := &v1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", b.joined)},
			Spec: v1.NodeSpec{
				PodCIDRs: []string{fmt.Sprintf("10.244.%d.0/24", b.joined)},
				Taints:   []v1.Taint{{Key: api.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule}},
			},
			Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
		}
		for _, change := range changes {
			change(node)
		}
		if _, err := b.client.CoreV1().Nodes().Create(b.t.Context(), node, metav1.CreateOptions{}); err != nil {
			b.t.Fatal(err)
		}
		b.joined++
		synctest.Wait() // The fake's watch holds only 100 events.
	}
}

// wantServedWithin waits until every Node is initialized and routable.
func (b *bench) wantServedWithin(limit time.Duration) {
	b.t.Helper()
	waiting := func(obj any) bool {
		node := obj.(*v1.Node)
		network := nodes.Condition(node, v1.NodeNetworkUnavailable)
		return len(node.Spec.Taints) > 0 || len(node.Spec.PodCIDRs) > 0 && (network == nil || network.Status != v1.ConditionFalse)
	}
	began := time.Now()
	for slices.ContainsFunc(b.config.SharedInformers.Core().V1().Nodes().Informer().GetStore().List(), waiting) && time.Since(began) < time.Hour {
		pass(time.Second)
	}
	if took := time.Since(began); took > limit {
		b.t.Errorf("serving the Nodes took %v or more, want %v at most", took, limit)
	}
}
