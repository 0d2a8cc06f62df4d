package cloudnode_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestUnansweredLookupDelaysFencingLittle(t *testing.T) {
	playEach(t, map[string]int{"the first": 1, "the second": 2}, func(w *world, nth int) {
		w.add("a", fake.Running, ready)
		w.startLifecycle(fencing)
		w.powerOff("a", fake.Stopped)
		w.Cloud.Inject(fake.Fault{Hang: true, When: func(fake.Call) bool {
			nth--
			return nth == 0
		}})
		w.fencedWithin(30*second, 45*second, "a")
	})
}

func TestSlowProviderStillGetsItsAnswersIn(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Terminated)
		w.Cloud.Inject(fake.Fault{Latency: 90 * second})
		w.startLifecycle(defaults)
		w.deletedWithin(3*minute, 7*minute, "a")
	})
}

func TestPauseOfHoursIsCappedAndReported(t *testing.T) {
	playEach(t, map[string]edit{
		"a silent Node": silent, "a new Node": fresh, "a refresh": ready,
	}, func(w *world, kind edit) {
		w.add("first", fake.Running, kind)
		w.Cloud.Inject(fake.Fault{Err: cloudprovider.Throttled(errors.New("slow down"), 65535*second), Times: 1})
		w.startManager(defaults)
		w.Pass(2 * second)
		w.WantEvents(1, "Warning first", "resume in 5m0s")
		w.add("gone", fake.Terminated)
		w.deletedWithin(4*minute, 6*minute, "gone")
		w.wantTaints("first")
	})
}

// deaf is a provider whose lookups ignore their context, and hang until the test ends.
type deaf struct {
	incapable
	ended <-chan struct{}
	stuck *atomic.Int64
}

func (d deaf) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Instances: d, Metadata: d, MaxBatch: 1}
}

func (d deaf) hang() error {
	d.stuck.Add(1)
	<-d.ended
	return context.Canceled
}

func (d deaf) LookupInstances(
	context.Context, cloudprovider.LookupInstancesRequest,
) ([]cloudprovider.InstanceStatus, error) {
	return nil, d.hang()
}

func (d deaf) LookupMetadata(
	context.Context, cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	return nil, d.hang()
}

func TestStuckLookupsAreBounded(t *testing.T) {
	play(t, func(w *world) {
		provider := deaf{ended: w.Context().Done(), stuck: new(atomic.Int64)}
		w.Provider = provider
		w.addMany("a", 100, fake.Running)
		w.startManager(defaults)
		w.Pass(20 * minute)
		stuck := int(provider.stuck.Load())
		w.AtMost("stuck lookups", stuck, 150)
		w.Pass(25 * minute)
		w.Want("stuck lookups 25 minutes later", int(provider.stuck.Load()), stuck)
		w.WantEvents(1, "Warning a7 InstanceLookupFailed", "ignores its context")
	})
}

func TestBadNodeDoesNotBlockTheRefreshOfItsBatch(t *testing.T) {
	named := func(c fake.Call) bool { return slices.Contains(c.Targets, "bad") }
	type row struct {
		fault fake.Fault
		first time.Duration
	}
	playEach(t, map[string]row{
		"it hangs":            {fake.Fault{Hang: true, When: named}, minute},
		"it fails every call": {fake.Fault{Err: errors.New("malformed ID"), When: named}, 11 * minute},
	}, func(w *world, tc row) {
		w.add("bad", fake.Running, ready)
		w.addMany("a", 3, fake.Running, ready)
		w.Cloud.Inject(tc.fault)
		w.Cloud.SetAddresses("a1", internalIP("10.9.9.1"))
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(tc.first)
		w.wantAddresses("a1", internalIP("10.9.9.1"), hostname("a1"))
		for _, ip := range []string{"10.9.9.2", "10.9.9.3", "10.9.9.4"} {
			w.Cloud.SetAddresses("a1", internalIP(ip))
			w.Pass(5*minute + 2*second)
			w.wantAddresses("a1", internalIP(ip), hostname("a1"))
		}
	})
}

// lossyClient never answers the first write to each Node. Unlike a fake clientset, it
// heeds the request's context.
type lossyClient struct {
	*fake.Client
	lost *sync.Map
}

type lossyCore struct {
	corev1client.CoreV1Interface
	lost *sync.Map
}

type lossyNodes struct {
	corev1client.NodeInterface
	lost *sync.Map
}

func (c lossyClient) CoreV1() corev1client.CoreV1Interface {
	return lossyCore{c.Client.CoreV1(), c.lost}
}
func (c lossyCore) Nodes() corev1client.NodeInterface {
	return lossyNodes{c.CoreV1Interface.Nodes(), c.lost}
}

func (n lossyNodes) lose(ctx context.Context, name string) error {
	if _, before := n.lost.LoadOrStore(name, true); !before {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (n lossyNodes) Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	if err := n.lose(ctx, name); err != nil {
		return err
	}
	return n.NodeInterface.Delete(ctx, name, opts)
}

func (n lossyNodes) Patch(
	ctx context.Context, name string, kind types.PatchType, data []byte, opts metav1.PatchOptions,
	subresources ...string,
) (*v1.Node, error) {
	if err := n.lose(ctx, name); err != nil {
		return nil, err
	}
	return n.NodeInterface.Patch(ctx, name, kind, data, opts, subresources...)
}

func TestAPIWritesHaveADeadline(t *testing.T) {
	play(t, func(w *world) {
		w.add("new", fake.Running, fresh)
		w.add("gone", fake.Terminated)
		w.add("stopped", fake.Stopped)
		w.add("moved", fake.Running, ready)
		w.Cloud.SetAddresses("moved", internalIP("10.9.9.9"))
		w.api = lossyClient{w.Client, new(sync.Map)}
		w.startManager(defaults)
		w.deletedWithin(0, 70*second, "gone")
		w.wantTaints("new")
		w.wantTaints("stopped", shutdown)
		w.Pass(5 * minute)
		w.wantAddresses("moved", internalIP("10.9.9.9"), hostname("moved"))
	})
}

// stuckRecorder takes no Event until the test ends.
type stuckRecorder struct {
	*rig.Journal
	ended <-chan struct{}
}

func (r stuckRecorder) Event(runtime.Object, string, string, string) { <-r.ended }

func TestStuckRecorderHoldsUpNothing(t *testing.T) {
	play(t, func(w *world) {
		w.add("stopped", fake.Stopped)
		w.add("gone", fake.Terminated)
		opts := cloudnode.LifecycleOptions{Recorder: stuckRecorder{w.Events, w.Context().Done()}}
		w.Start(func(nodes rig.Nodes) (rig.Controller, error) {
			return cloudnode.NewLifecycle(w.Client, nodes, w.Provider, opts)
		})
		w.deletedWithin(15*second, 17*second, "gone")
	})
}

func TestThrottledNewNodeGetsAnEvent(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, fresh)
		w.Cloud.Inject(fake.Fault{Err: cloudprovider.ErrThrottled, For: 2 * minute})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(10 * second)
		w.WantEvents(0)
		w.Pass(minute)
		w.WantEvents(1, "Warning a InitializationFailed", "throttled")
		w.Pass(hour)
		w.wantTaints("a")
		w.WantEvents(1, "Warning")
	})
}

func TestRevertedWritesDoNotStorm(t *testing.T) {
	type row struct {
		state  fake.State
		start  edit
		revert edit
	}
	taints := func(edit edit) edit {
		return func(n *v1.Node) {
			n.Spec.Taints = nil
			edit(n)
		}
	}
	off := tainted(shutdown, "", v1.TaintEffectNoSchedule)
	for name, tc := range map[string]row{
		"the shutdown taint is removed": {fake.Suspended, silent, taints(silent)},
		"the shutdown taint is added":   {fake.Running, ready, taints(off)},
		"the fence is removed":          {fake.Stopped, silent, taints(off)},
		"the uninitialized taint": {
			fake.Running, ready, taints(tainted(uninitialized, "", v1.TaintEffectNoSchedule)),
		},
		"a stable label": {
			fake.Running, labeled(v1.LabelInstanceType, "big"), labeled(v1.LabelInstanceTypeStable, "small"),
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, fake.CloudOptions{})
				w.add("a", tc.state, tc.start)
				w.startManager(fencing)
				for range 5 * 60 * 2 {
					w.EditNode("a", tc.revert)
					w.Pass(second / 2)
				}
				if writes := w.Writes(); writes < 10 || writes > 60 {
					t.Errorf("%d writes in five minutes, want 10 to 60", writes)
				}
			})
		})
	}
}

func TestRefreshWarningEndsWithItsCause(t *testing.T) {
	playEach(t, map[string]func(*world){
		"the Node is deleted during the write": func(w *world) {
			w.Before(fake.Patch, "nodes", func() {
				w.DeleteNode("a")
				time.Sleep(second)
			})
		},
		"the Node is excluded": func(w *world) {
			time.AfterFunc(minute, func() { w.EditNode("a", labeled("excluded", "true")) })
		},
	}, func(w *world, arrange func(*world)) {
		w.add("a", fake.Running, ready)
		w.Cloud.SetAddresses("a", internalIP("10.9.9.9"))
		arrange(w)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, Resource: "nodes", Err: errServerDown})
		w.startInitializer(cloudnode.InitializerOptions{
			ExcludeNodes: labels.SelectorFromSet(labels.Set{"excluded": "true"}),
		})
		w.Pass(2 * hour)
		w.WantEvents(1, "AddressRefreshFailed")
	})
}

func TestRefreshDoesNotUndoNewerAddresses(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Running, ready)
		w.Pass(minute)
		newer := internalIP("10.9.9.9")
		w.Cloud.SetAddresses("a", newer)
		// The answer is from before the change, which a successor writes while it is on its way.
		w.Cloud.Inject(fake.Fault{Latency: 10 * second, Lag: 30 * second, Times: 1})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(5 * second)
		w.EditNode("a", func(n *v1.Node) { n.Status.Addresses = []v1.NodeAddress{newer} })
		w.Pass(minute)
		w.wantAddresses("a", newer)
	})
}
