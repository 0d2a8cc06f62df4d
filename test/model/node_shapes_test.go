package model_test

import (
	"context"
	"errors"
	"maps"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/model"
)

// These tests give stock and ccmkit the Nodes and lookups of real vendors' providers.

// measureBoth returns a figure of stock and the same of ccmkit.
func measureBoth(t *testing.T, scenario func(*model.World) float64) (stock, ours float64) {
	t.Helper()
	model.Run(t, model.Stock, func(w *model.World) { stock = scenario(w) })
	model.Run(t, model.CCMKit, func(w *model.World) { ours = scenario(w) })
	t.Logf("stock %.6g, ccmkit %.6g", stock, ours)
	return stock, ours
}

func wantAtMost(t *testing.T, what string, got, limit float64) {
	t.Helper()
	if got > limit {
		t.Errorf("%s: %.6g, want at most %.6g", what, got, limit)
	}
}

// reshaped is the model's provider with some of its lookups replaced.
type reshaped struct {
	k8scloud.Interface
	lookups k8scloud.InstancesV2
}

func (r *reshaped) InstancesV2() (k8scloud.InstancesV2, bool) { return r.lookups, true }

// reshapeLookups puts another InstancesV2 between the controllers and the model's.
func reshapeLookups(w *model.World, reshape func(k8scloud.InstancesV2) k8scloud.InstancesV2) {
	provider := &reshaped{}
	w.Constructors = maps.Clone(w.Constructors)
	for name, entry := range w.Constructors {
		construct := entry.Constructor
		entry.Constructor = func(init app.ControllerInitContext, cfg *config.CompletedConfig, cloud k8scloud.Interface) app.InitFunc {
			if provider.Interface == nil {
				lookups, _ := cloud.InstancesV2()
				*provider = reshaped{cloud, reshape(lookups)}
			}
			return construct(init, cfg, provider)
		}
		w.Constructors[name] = entry
	}
}

// awaitsAnnotation describes no Node until an agent has annotated it, as k3s does.
type awaitsAnnotation struct{ k8scloud.InstancesV2 }

func (a awaitsAnnotation) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	metadata, err := a.InstancesV2.InstanceMetadata(ctx, node)
	if !metav1.HasAnnotation(node.ObjectMeta, "agent") {
		return nil, errors.New("the agent has not annotated the Node")
	}
	return metadata, err
}

func TestAwaitedAnnotation(t *testing.T) {
	const arrives = 70 * time.Second
	_, ours := measureBoth(t, func(w *model.World) float64 {
		reshapeLookups(w, func(model k8scloud.InstancesV2) k8scloud.InstancesV2 { return awaitsAnnotation{model} })
		n := w.Add(joining)
		w.Start()
		for range arrives / time.Second {
			time.Sleep(time.Second)
			w.PostReady(n, v1.ConditionTrue)
		}
		if w.Contender == model.CCMKit {
			wantAtMost(t, "lookups during 70 heartbeats", float64(w.Cloud.TakeCalls().Descriptions), 10)
		}
		w.ChangeNode(n, func(node *v1.Node) { metav1.SetMetaDataAnnotation(&node.ObjectMeta, "agent", "done") })
		return slowest(w.Await(model.Initialized, n)) - arrives.Seconds()
	})
	wantAtMost(t, "seconds after the annotation", ours, 5)
}

// describesNothing gives metadata with no fields, as Azure does for an unmanaged Node.
type describesNothing struct{ k8scloud.InstancesV2 }

func (describesNothing) InstanceMetadata(context.Context, *v1.Node) (*k8scloud.InstanceMetadata, error) {
	return &k8scloud.InstanceMetadata{}, nil
}

func TestEmptyMetadata(t *testing.T) {
	stock, ours := measureBoth(t, func(w *model.World) float64 {
		reshapeLookups(w, func(model k8scloud.InstancesV2) k8scloud.InstancesV2 { return describesNothing{model} })
		n := w.Add(joining)
		w.ChangeNode(n, func(node *v1.Node) {
			node.Spec.ProviderID = "metal://1"
			node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "192.0.2.1"}}
		})
		w.Start()
		return slowest(w.Await(model.Initialized, n))
	})
	wantAtMost(t, "seconds", ours, stock+1)
}

// bareIDs has provider IDs with no scheme, as Oracle does.
type bareIDs struct{ k8scloud.InstancesV2 }

func byNameOnly(node *v1.Node) *v1.Node { return &v1.Node{ObjectMeta: node.ObjectMeta} }

func (b bareIDs) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	return b.InstancesV2.InstanceExists(ctx, byNameOnly(node))
}

func (b bareIDs) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	return b.InstancesV2.InstanceShutdown(ctx, byNameOnly(node))
}

func (b bareIDs) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	metadata, err := b.InstancesV2.InstanceMetadata(ctx, byNameOnly(node))
	if err == nil {
		metadata.ProviderID = "ocid1." + node.Name
	}
	return metadata, err
}

// endMachines returns the seconds from the end of some machines until their Nodes are gone.
func endMachines(w *model.World, age time.Duration, all ...*model.Node) float64 {
	w.Start()
	time.Sleep(age)
	for _, n := range all {
		w.Cloud.Terminate(n)
		w.PostReady(n, v1.ConditionUnknown)
	}
	return slowest(w.Await(model.Deleted, all...)) - age.Seconds()
}

func TestProviderIDsWithNoScheme(t *testing.T) {
	for name, spec := range map[string]model.Spec{"initialized here": joining, "inherited": {ProviderID: "ocid1.old"}} {
		t.Run(name, func(t *testing.T) {
			_, ours := measureBoth(t, func(w *model.World) float64 {
				reshapeLookups(w, func(model k8scloud.InstancesV2) k8scloud.InstancesV2 { return bareIDs{model} })
				return endMachines(w, time.Minute, w.AddMany(4, spec)...)
			})
			// With no Ready Node left, one goes a minute.
			wantAtMost(t, "seconds", ours, 20+3*65)
		})
	}
}

func TestYoungMachineEnds(t *testing.T) {
	for name, others := range map[string]int{"among others": 3, "alone": 0} {
		t.Run(name, func(t *testing.T) {
			_, ours := measureBoth(t, func(w *model.World) float64 {
				w.AddMany(others, routed)
				return endMachines(w, 30*time.Second, w.Add(joining))
			})
			wantAtMost(t, "seconds", ours, 20)
		})
	}
}

func TestStoppedMachineRunsAgain(t *testing.T) {
	stock, ours := measureBoth(t, func(w *model.World) float64 {
		n := w.Add(model.Spec{NotReady: true, Machine: model.Machine{Stopped: true}})
		w.Start()
		time.Sleep(30 * time.Second)
		if nodes.Taint(w.ReadNode(n), api.TaintNodeShutdown) == nil {
			t.Errorf("%s gave the Node no shutdown taint", w.Contender)
		}
		w.Cloud.Launch(n, model.Machine{})
		time.Sleep(time.Minute)
		return float64(len(w.ReadNode(n).Spec.Taints))
	})
	if stock != 1 || ours != 0 {
		t.Errorf("stock left %v taints and ccmkit %v, want 1 and 0", stock, ours)
	}
}

func TestRefreshCostsNoMoreThanStock(t *testing.T) {
	stock, ours := measureBoth(t, func(w *model.World) float64 {
		w.Flags.KubeCloudShared.ConfigureCloudRoutes = false
		w.AddMany(sized(200, 1000), routed)
		w.Start()
		time.Sleep(time.Hour - time.Second)
		calls := w.Cloud.TakeCalls()
		return float64(calls.Lookups + calls.Descriptions)
	})
	wantAtMost(t, "lookups in an hour", ours, stock)
}

// With the hook, a machine's end is believed although this process never found it.
func TestRefineReachesTheLifecycleController(t *testing.T) {
	terminated := func(_ context.Context, _ *v1.Node, status cloudprovider.InstanceStatus) cloudprovider.InstanceStatus {
		status.Terminated = true
		return status
	}
	_, ours := measureBoth(t, func(w *model.World) float64 {
		if w.Contender == model.CCMKit {
			w.Constructors = ccm.Replace(app.DefaultInitFuncConstructors, ccm.Options{Upstream: upstream.Options{Refine: terminated}})
		}
		gone := w.AddMany(4, model.Spec{Young: true, NotReady: true, NoMachine: true})
		w.Start()
		return slowest(w.Await(model.Deleted, gone...))
	})
	wantAtMost(t, "seconds", ours, 20)
}
