package newuser_test

import (
	"context"
	"errors"
	"net/netip"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/metrics"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/test/controlplane"
)

type controller interface {
	Run(context.Context) error
}

func newControllers(client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, registry prometheus.Registerer) ([]controller, error) {
	cloud, err := cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: registry})
	if err != nil {
		return nil, err
	}
	router, err1 := routes.New(client, nodes, cloud, routes.Options{
		ClusterName:  "prod",
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
		Registerer:   registry,
	})
	initializer, err2 := cloudnode.NewInitializer(client, nodes, cloud, cloudnode.InitializerOptions{Registerer: registry})
	deleter, err3 := cloudnode.NewLifecycle(client, nodes, cloud, cloudnode.LifecycleOptions{Registerer: registry})
	return []controller{router, initializer, deleter}, errors.Join(err1, err2, err3)
}

func run(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider) error {
	factory := informers.NewSharedInformerFactory(client, 0)
	controllers, err := newControllers(client, factory.Core().V1().Nodes(), cloud, prometheus.DefaultRegisterer)
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	for _, c := range controllers {
		group.Go(func() error { return c.Run(ctx) })
	}
	return group.Wait()
}

func runAsLeader(ctx context.Context, client kubernetes.Interface, cloud cloudprovider.CloudProvider) error {
	ctx, stop := context.WithCancelCause(ctx)
	leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: "kube-system", Name: "cloud-controller-manager"},
			Client:     client.CoordinationV1(),
			LockConfig: resourcelock.ResourceLockConfig{Identity: string(uuid.NewUUID())},
		},
		LeaseDuration: 15 * time.Second, RenewDeadline: 10 * time.Second, RetryPeriod: 2 * time.Second,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				if err := run(ctx, client, cloud); err != nil {
					stop(err)
				}
			},
			OnStoppedLeading: func() { stop(errors.New("lost the leader lock")) },
		},
	})
	return context.Cause(ctx)
}

// nodeInformer presents the manager's Node cache as client-go's type.
type nodeInformer struct{ cache.SharedIndexInformer }

func (n nodeInformer) Informer() cache.SharedIndexInformer { return n.SharedIndexInformer }
func (n nodeInformer) Lister() corelisters.NodeLister {
	return corelisters.NewNodeLister(n.GetIndexer())
}

func addToManager(ctx context.Context, mgr manager.Manager, cloud cloudprovider.CloudProvider) error {
	client, err := kubernetes.NewForConfigAndClient(mgr.GetConfig(), mgr.GetHTTPClient())
	if err != nil {
		return err
	}
	informer, err := mgr.GetCache().GetInformer(ctx, &v1.Node{})
	if err != nil {
		return err
	}
	shared, ok := informer.(cache.SharedIndexInformer)
	if !ok {
		return errors.New("this cache cannot be shared; use an informer factory for the Nodes")
	}
	controllers, err := newControllers(client, nodeInformer{shared}, cloud, metrics.Registry)
	if err != nil {
		return err
	}
	for _, c := range controllers {
		if err := mgr.Add(manager.RunnableFunc(c.Run)); err != nil {
			return err
		}
	}
	return nil
}

func TestRunningTheControllersYourself(t *testing.T) {
	t.Parallel()
	plane, cloud := controlplane.Start(t), fake.NewCloud(fake.CloudOptions{})
	// serve has one more Node served, and returns how start ends when it is told to.
	serve := func(name, podCIDR string, start func(context.Context) error) error {
		served := len(plane.ServedNodes(t))
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		ended := make(chan error, 1)
		go func() { ended <- start(ctx) }()
		cloud.AddInstance(fake.Instance{Name: name})
		join(t, plane, fake.Instance{Name: name}.Node(podCIDR))
		plane.AwaitServedNodes(t, served+1)
		stop()
		return <-ended
	}

	mgr, err := manager.New(plane.Config, manager.Options{
		LeaderElection: true, LeaderElectionNamespace: "kube-system", LeaderElectionID: "operator",
		Metrics: metricsserver.Options{BindAddress: "0"},
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := addToManager(t.Context(), mgr, cloud); err != nil {
		t.Fatal(err)
	}
	if err := serve("a", "10.244.0.0/24", mgr.Start); err != nil {
		t.Errorf("the manager ended with %v", err)
	}
	if counted, err := testutil.GatherAndCount(metrics.Registry, "ccmkit_cloud_calls_total"); counted == 0 {
		t.Errorf("the manager's registry has no cloud calls (%v)", err)
	}

	err = serve("b", "10.244.1.0/24", func(ctx context.Context) error { return runAsLeader(ctx, plane.Client, cloud) })
	if !errors.Is(err, context.Canceled) {
		t.Errorf("the leader ended with %v", err)
	}
}
