package cloudnode_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8scloud "k8s.io/cloud-provider"
	stock "k8s.io/cloud-provider/controllers/node"
	k8sfake "k8s.io/cloud-provider/fake"
	controllermetrics "k8s.io/component-base/metrics/prometheus/controllers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

// thirdParty is a provider that has only upstream's InstancesV2.
type thirdParty struct {
	k8sfake.Cloud
	state    func(*v1.Node) fake.State
	describe func(*v1.Node) (*k8scloud.InstanceMetadata, error)
	// onCall runs at the start of each call.
	onCall func()
}

func (p *thirdParty) ProviderName() string                      { return "fake" }
func (p *thirdParty) Instances() (k8scloud.Instances, bool)     { return nil, false }
func (p *thirdParty) InstancesV2() (k8scloud.InstancesV2, bool) { return p, true }

func (p *thirdParty) InstanceExists(_ context.Context, node *v1.Node) (bool, error) {
	p.onCall()
	return p.state(node) < fake.Terminated, nil
}

func (p *thirdParty) InstanceShutdown(_ context.Context, node *v1.Node) (bool, error) {
	p.onCall()
	return p.state(node) == fake.Stopped, nil
}

func (p *thirdParty) InstanceMetadata(_ context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	p.onCall()
	return p.describe(node)
}

// generator draws Nodes and descriptions from small pools, so that they often collide.
type generator struct{ *rand.Rand }

func oneOf[T any](g generator, values ...T) T { return values[g.IntN(len(values))] }

func (g generator) addresses(atLeast int) []v1.NodeAddress {
	pool := []v1.NodeAddress{
		internalIP("10.0.0.1"), internalIP("10.0.0.2"), internalIP("fd00:0::1"), externalIP("10.0.0.1"),
		externalIP("192.0.2.1"),
		hostname("one"), hostname("two"), {Type: v1.NodeInternalDNS, Address: "one.internal"},
	}
	g.Shuffle(len(pool), func(i, j int) { pool[i], pool[j] = pool[j], pool[i] })
	return pool[:atLeast+g.IntN(len(pool)-atLeast)]
}

func (g generator) labels() map[string]string {
	var drawn map[string]string
	for range g.IntN(5) {
		if drawn == nil {
			drawn = map[string]string{}
		}
		drawn[oneOf(g,
			v1.LabelInstanceType, v1.LabelInstanceTypeStable, v1.LabelFailureDomainBetaZone, v1.LabelTopologyZone,
			v1.LabelFailureDomainBetaRegion, v1.LabelTopologyRegion, "rack", "k8s.io/x", "a.k8s.io/x", "x-k8s.io/x",
			"topology.k8s.aws/zone-id", "kubernetes.io", "notkubernetes.io/x",
		)] = oneOf(g, "", "p", "q")
	}
	return drawn
}

func (g generator) node(name string) *v1.Node {
	node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: g.labels()}}
	node.Spec.ProviderID, node.Status.Addresses = oneOf(g, "", "kubelet://"+name), g.addresses(0)
	for _, effect := range []v1.TaintEffect{
		v1.TaintEffectNoSchedule, v1.TaintEffectNoExecute, v1.TaintEffectPreferNoSchedule,
	} {
		if key := oneOf(g, uninitialized, "other", ""); key != "" {
			tainted(key, oneOf(g, "true", ""), effect)(node)
		}
	}
	if g.IntN(2) == 0 {
		nodeIP(oneOf(g,
			"10.0.0.1", "10.0.0.2", "fd00::1", "fd00::1,10.0.0.1", "10.0.0.1,10.0.0.2", "10.9.9.9", "", "nonsense",
		))(node)
	}
	return node
}

// metadata leaves out the deliberate differences: no addresses, repeated ones and invalid labels.
func (g generator) metadata(name string) *k8scloud.InstanceMetadata {
	return &k8scloud.InstanceMetadata{
		ProviderID: oneOf(g, "", "fake://"+name, "fake://"+name, "fake://"+name), NodeAddresses: g.addresses(1),
		AdditionalLabels: g.labels(),
		InstanceType:     oneOf(g, "", "big"), Zone: oneOf(g, "", "z1"), Region: oneOf(g, "", "r1"),
	}
}

func startStock(w *world, provider k8scloud.Interface) {
	w.StartWith(w.api, func(nodes rig.Nodes) (rig.Controller, error) {
		controller := rig.Must(stock.NewCloudNodeController(nodes, w.api, provider, 5*minute, 1, 1))
		return rig.RunFunc(func(ctx context.Context) error {
			controller.RunWithContext(ctx, controllermetrics.NewControllerManagerMetrics("test"))
			return nil
		}), nil
	})
}

func startOurs(w *world, provider k8scloud.Interface) {
	w.Provider = upstream.From(provider, upstream.Options{})
	w.startInitializer(cloudnode.InitializerOptions{})
}

// outcomes returns the Nodes after their initialization, and again after their
// machines have changed and been refreshed.
func outcomes(t *testing.T, start func(*world, k8scloud.Interface)) (stages [2][]v1.Node) {
	const count, change = 300, 2 * minute
	play(t, func(w *world) {
		g, began := generator{rand.New(rand.NewPCG(1, 2))}, time.Now()
		machines := map[string][2]*k8scloud.InstanceMetadata{}
		for i := range count {
			name := fmt.Sprint("n", i)
			w.Cluster.Add(g.node(name))
			if g.IntN(20) > 0 {
				machines[name] = [...]*k8scloud.InstanceMetadata{g.metadata(name), g.metadata(name)}
			}
		}
		start(w, &thirdParty{onCall: func() {}, describe: func(node *v1.Node) (*k8scloud.InstanceMetadata, error) {
			machine := machines[node.Name][min(time.Since(began)/change, 1)]
			if machine == nil {
				return nil, errors.New("no such machine")
			}
			described := *machine
			described.NodeAddresses = slices.Clone(machine.NodeAddresses)
			described.AdditionalLabels = maps.Clone(machine.AdditionalLabels)
			return &described, nil
		}})
		for i, wait := range []time.Duration{change - second, 16 * minute} {
			w.Pass(wait)
			stages[i] = rig.Must(w.Cluster.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
			// Upstream's patch gathers addresses by type, and ours keeps the cloud's order.
			for j := range stages[i] {
				node := &stages[i][j]
				node.UID, node.ResourceVersion = "", ""
				slices.SortStableFunc(node.Status.Addresses, func(a, b v1.NodeAddress) int {
					return strings.Compare(string(a.Type), string(b.Type))
				})
			}
		}
	})
	return stages
}

func TestInitializerAgreesWithUpstreams(t *testing.T) {
	want, got := outcomes(t, startStock), outcomes(t, startOurs)
	for stage := range want {
		kept := 0
		for i := range want[stage] {
			if has(uninitialized)(&want[stage][i]) {
				kept++
			}
			if equality.Semantic.DeepEqual(want[stage][i], got[stage][i]) {
				continue
			}
			t.Errorf("stage %d, %s (-upstream +ours):\n%s", stage, want[stage][i].Name,
				cmp.Diff(want[stage][i], got[stage][i], cmpopts.EquateEmpty()))
		}
		if kept < 20 || kept > len(want[stage])/2 {
			t.Errorf("stage %d: %d Nodes kept the taint, so the generator misses one of the outcomes", stage, kept)
		}
	}
}

func TestUpstreamsShutDownFencesOnlyIfTrusted(t *testing.T) {
	for trusted, fenced := range map[bool]int{false: 0, true: 1} {
		synctest.Test(t, func(t *testing.T) {
			w, _ := referenceWorld(t, upstream.Options{TrustShutdown: trusted})
			w.add("a", fake.Stopped)
			w.startLifecycle(fencing)
			w.Pass(minute)
			w.Want("shut down", w.count(has(shutdown)), 1)
			w.Want("fenced", w.count(has(outOfService)), fenced)
		})
	}
}
