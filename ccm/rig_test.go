package ccm_test

import (
	"context"
	"errors"
	"os"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/options"
	cliflag "k8s.io/component-base/cli/flag"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

func TestMain(m *testing.M) {
	if style := os.Getenv(mainStyle); style != "" {
		vendorsMain(style)
	}
	utilruntime.ErrorHandlers = nil // One of them sleeps by the real clock.
	os.Exit(m.Run())
}

// thirdParty shows the fake through upstream's interfaces alone.
type thirdParty struct {
	k8scloud.Interface
	routesCalls *int
	// A map makes the type incomparable, as some providers' are.
	_ map[string]string
}

func (p thirdParty) Routes() (k8scloud.Routes, bool) { *p.routesCalls++; return p.Interface.Routes() }

// rig starts controllers in the order that upstream's command does.
type rig struct {
	k8scloud.ControllerClientBuilder
	t        *testing.T
	cloud    *fake.Cloud
	cluster  *fake.Cluster
	provider k8scloud.Interface
	config   *config.CompletedConfig
	// roles are the "verb resource" pairs of each client name. Nil allows all.
	roles       map[string][]string
	clients     []*fake.Client
	routesCalls int
	started     map[string]controller.Interface
	stop        context.CancelFunc
}

func withRig(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, cloud: fake.NewCloud(fake.CloudOptions{}), cluster: fake.NewCluster(), started: map[string]controller.Interface{}}
		r.provider = thirdParty{Interface: upstream.To(r.cloud), routesCalls: &r.routesCalls}
		defaults, err := options.NewDefaultComponentConfig()
		if err != nil {
			t.Fatal(err)
		}
		defaults.KubeCloudShared.ClusterCIDR = "10.244.0.0/16"
		r.config = (&config.Config{ComponentConfig: *defaults, ClientBuilder: r, SharedInformers: informers.NewSharedInformerFactory(r.cluster, 0)}).Complete()
		t.Cleanup(r.config.SharedInformers.Shutdown)
		test(r)
	})
}

func (r *rig) Client(name string) (kubernetes.Interface, error) {
	client := r.cluster.NewClient()
	client.Inject(fake.APIFault{
		Err: apierrors.NewForbidden(v1.Resource("something"), "", errors.New("RBAC says no")),
		When: func(req fake.Request) bool {
			rule := string(req.Verb) + " " + req.Resource
			if req.Subresource != "" {
				rule += "/" + req.Subresource
			}
			return r.roles != nil && req.Resource != "events" && !slices.Contains(r.roles[name], rule)
		},
	})
	r.clients = append(r.clients, client)
	return client, nil
}

func (r *rig) ClientOrDie(name string) kubernetes.Interface {
	client, _ := r.Client(name)
	return client
}

// stock is upstream's map without the service controller, which needs a balancer.
func stock() ccm.Constructors {
	constructors := ccm.Replace(nil, ccm.Options{})
	for name, entry := range app.DefaultInitFuncConstructors {
		if name != "service-lb-controller" {
			constructors[name] = entry
		}
	}
	return constructors
}

func (r *rig) extend(constructors ccm.Constructors, args ...string) ccm.Constructors {
	r.t.Helper()
	var sets cliflag.NamedFlagSets
	constructors = ccm.Extend(constructors, ccm.Options{}, &sets)
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	for _, set := range sets.FlagSets {
		all.AddFlagSet(set)
	}
	if err := all.Parse(args); err != nil {
		r.t.Fatal(err)
	}
	return constructors
}

// parse is extend with upstream's flags too, which it applies as upstream's command does.
func (r *rig) parse(constructors ccm.Constructors, args ...string) ccm.Constructors {
	r.t.Helper()
	opts, err := options.NewCloudControllerManagerOptions()
	if err != nil {
		r.t.Fatal(err)
	}
	var sets cliflag.NamedFlagSets
	constructors = ccm.Extend(constructors, ccm.Options{}, &sets)
	// Applying them loads a client configuration, and makes no request.
	args = append(args, "--master=https://127.0.0.1:0", "--secure-port=0", "--cloud-provider=fake", "--cluster-cidr=10.244.0.0/16")
	if err := app.NewCloudControllerManagerCommand(opts, nil, constructors, nil, sets, nil).ParseFlags(args); err != nil {
		r.t.Fatal(err)
	}
	var applied config.Config
	if err := opts.ApplyTo(&applied, nil, nil, nil, "test"); err != nil {
		r.t.Fatal(err)
	}
	applied.EventBroadcaster.Shutdown()
	r.config.ComponentConfig = applied.ComponentConfig
	return constructors
}

func (r *rig) tryStart(constructors ccm.Constructors) error {
	var ctx context.Context
	ctx, r.stop = context.WithCancel(klog.NewContext(r.t.Context(), klog.Logger{}))
	running := controllermetrics.NewControllerManagerMetrics("test")
	for name, start := range app.ConstructControllerInitializers(constructors, r.config, r.provider) {
		if !controllerapp.IsControllerEnabled(name, app.ControllersDisabledByDefault, r.config.ComponentConfig.Generic.Controllers) {
			continue
		}
		c, started, err := start(ctx, controllerapp.ControllerContext{ControllerManagerMetrics: running})
		if err != nil {
			return err
		}
		if started {
			r.started[name] = c
		}
	}
	r.config.SharedInformers.Start(ctx.Done())
	return nil
}

func (r *rig) start(constructors ccm.Constructors) {
	r.t.Helper()
	if err := r.tryStart(constructors); err != nil {
		r.t.Fatal(err)
	}
}

// join launches a machine whose kubelet waits to be initialized.
func (r *rig) join(name, podCIDR string) {
	r.t.Helper()
	r.cloud.AddInstance(fake.Instance{Name: name})
	node := fake.Instance{Name: name}.Node(podCIDR)
	if _, err := fake.StartKubelet(r.t.Context(), r.cluster, node, fake.KubeletOptions{Cloud: r.cloud, Uninitialized: true}); err != nil {
		r.t.Fatal(err)
	}
}

// lose changes a machine's state, and plays kube-controller-manager's part.
func (r *rig) lose(name string, state fake.State) {
	r.t.Helper()
	r.cloud.SetState(name, state)
	unknown := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}
	if _, err := nodes.PatchConditions(r.t.Context(), r.cluster, r.node(name), nodes.SameUID, unknown); err != nil {
		r.t.Fatal(err)
	}
}

// node returns nil for a Node that is gone.
func (r *rig) node(name string) *v1.Node {
	node, err := r.cluster.CoreV1().Nodes().Get(r.t.Context(), name, metav1.GetOptions{})
	if err != nil {
		return nil
	}
	return node
}

func (r *rig) events() []v1.Event {
	list, err := r.cluster.CoreV1().Events("").List(r.t.Context(), metav1.ListOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	return list.Items
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
