// Package model is the reference model: a cloud and a cluster in virtual time, on
// which stock's controllers and ccmkit's start from the same constructor map.
// docs/reference/performance.md describes it, and has the figures.
//
// Its tests hold ccmkit to its targets. With -full they also run stock, and the
// sizes that are too costly for every day.
package model

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	ccmconfig "k8s.io/cloud-provider/config"
	"k8s.io/cloud-provider/names"
	"k8s.io/cloud-provider/options"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/pkg/features"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/fake"
)

// Contender is a set of controllers.
type Contender string

// The contenders.
const (
	// Stock is upstream's map as it is.
	Stock Contender = "stock"
	// StockWatch is Stock with its feature gate for watch-based routes on.
	StockWatch Contender = "stock-watch"
	// CCMKit is upstream's map after ccm.Replace.
	CCMKit Contender = "ccmkit"
)

// World is a cloud, a cluster, and a manager that is yet to start. Set its fields
// before Start.
type World struct {
	Cloud     *Cloud
	Contender Contender
	// Constructors is the contender's map.
	Constructors ccm.Constructors
	// Flags are upstream's defaults, with a cluster CIDR.
	Flags *ccmconfig.CloudControllerManagerConfiguration
	// UnlimitedAPI lifts the rate limits of the Kubernetes API.
	UnlimitedAPI bool

	t         *testing.T
	ctx       context.Context
	cluster   *fake.Cluster
	informers informers.SharedInformerFactory
	clients   []*fake.Client
	// nodeLimit is shared by all requests about Nodes.
	nodeLimit *rate.Limiter

	// mu guards the rest, and what has been seen of each Node.
	mu     sync.Mutex
	serial int
	nodes  map[string]*Node
}

// Run plays a scenario in virtual time.
func Run(t *testing.T, c Contender, scenario func(*World)) {
	if c == StockWatch {
		featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate,
			features.CloudControllerManagerWatchBasedRoutesReconciliation, true)
	}
	synctest.Test(t, func(t *testing.T) {
		flags, err := options.NewDefaultComponentConfig()
		if err != nil {
			t.Fatal(err)
		}
		// The command derives the number of refresh workers here. With none, stock refreshes nothing.
		nodeOptions := &options.NodeControllerOptions{NodeControllerConfiguration: &flags.NodeController}
		if err := nodeOptions.ApplyTo(&flags.NodeController); err != nil {
			t.Fatal(err)
		}
		flags.KubeCloudShared.ClusterCIDR = clusterCIDR
		// With no load balancers the service controller gives up, and leaks its queues.
		flags.Generic.Controllers = []string{"*", "-" + names.ServiceLBController}
		w := &World{
			Cloud: newCloud(), Contender: c, Constructors: app.DefaultInitFuncConstructors, Flags: flags,
			t: t, ctx: t.Context(), cluster: fake.NewCluster(), nodeLimit: newAPILimit(), nodes: map[string]*Node{},
		}
		if c == CCMKit {
			w.Constructors = ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{})
		}
		w.informers = informers.NewSharedInformerFactory(w.cluster, flags.Generic.MinResyncPeriod.Duration)
		w.observe()
		t.Cleanup(func() {
			w.informers.Shutdown()
			time.Sleep(24 * time.Hour) // Requests that wait for their turn do not see their context.
		})
		scenario(w)
	})
}

// Start starts the controllers and then the informers, as upstream's command does.
func (w *World) Start() {
	w.startControllers(w.ctx, provider{w.Cloud}, w.informers)
	w.StartNodeInformer()
}

func (w *World) startControllers(ctx context.Context, cloud k8scloud.Interface, caches informers.SharedInformerFactory) {
	cfg := (&config.Config{ComponentConfig: *w.Flags, ClientBuilder: clientBuilder{world: w}, SharedInformers: caches}).Complete()
	shared := controllerapp.ControllerContext{ControllerManagerMetrics: controllermetrics.NewControllerManagerMetrics("model")}
	for name, start := range app.ConstructControllerInitializers(w.Constructors, cfg, cloud) {
		if !controllerapp.IsControllerEnabled(name, app.ControllersDisabledByDefault, w.Flags.Generic.Controllers) {
			continue
		}
		if _, _, err := start(ctx, shared); err != nil {
			w.t.Fatalf("start %s: %v", name, err)
		}
	}
}

// StartNodeInformer fills the Node cache, for a scenario that wants it before Start.
func (w *World) StartNodeInformer() {
	w.informers.Core().V1().Nodes().Informer()
	w.informers.Start(w.ctx.Done())
	synctest.Wait()
}

// TakeAPIWrites returns how many writes the controllers have sent, Events
// included, and starts the count afresh.
func (w *World) TakeAPIWrites() (writes int) {
	for _, client := range w.clients {
		writes += client.RequestCount(fake.Writes()...)
		client.ResetRequests()
	}
	return writes
}

// Tidy drops the Events and the logs that the model keeps, so that they do not
// count as the controllers' heap.
func (w *World) Tidy() {
	w.must(w.cluster.CoreV1().Events(metav1.NamespaceDefault).
		DeleteCollection(w.ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	w.cluster.Compact()
	w.TakeAPIWrites()
}

func (w *World) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Error(err)
	}
}

// newAPILimit is upstream's default of --kube-api-qps and --kube-api-burst.
func newAPILimit() *rate.Limiter { return rate.NewLimiter(20, 30) }

// clientBuilder has no REST configurations to offer.
type clientBuilder struct {
	k8scloud.ControllerClientBuilder
	world *World
}

func (b clientBuilder) Client(name string) (kubernetes.Interface, error) {
	return b.ClientOrDie(name), nil
}

func (b clientBuilder) ClientOrDie(string) kubernetes.Interface {
	w := b.world
	client := w.cluster.NewClient()
	if !w.UnlimitedAPI {
		client.Inject(fake.APIFault{Limiter: newAPILimit()})
		client.Inject(fake.APIFault{Resource: "nodes", Limiter: w.nodeLimit})
	}
	w.clients = append(w.clients, client)
	return client
}
