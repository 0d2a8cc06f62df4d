package cloudnode_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"
	plainfake "k8s.io/client-go/kubernetes/fake"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestHealthyClusterCostsNothing(t *testing.T) {
	playEach(t, map[string]bool{"plain": false, "fencing": true}, func(w *world, fence bool) {
		for range 3 {
			must(fake.StartKubelet(w.Context(), w.cluster, w.cloud.AddInstance(fake.Instance{}).Node(), fake.KubeletOptions{}))
		}
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: fence})
		w.pass(second)
		w.client.ResetRequests()
		w.pass(hour)
		w.want("lookups", w.cloud.CallCount(), 0)
		w.want("requests", w.client.RequestCount(), 0)
		w.want("log lines", w.log.count(), 0)
	})
}

func TestPartitionCostsBatchedLookupsThatBackOff(t *testing.T) {
	play(t, func(w *world) {
		w.addMany("a", 200, fake.Running)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.pass(3 * minute)
		w.cloud.ResetCalls()
		w.pass(2 * minute)
		w.atMost("calls for 200 Nodes in two minutes", w.cloud.CallCount(), 2*6+2)

		w.cloud.SetState("a7", fake.Terminated)
		w.deletedWithin(15*second, 37*second, "a7")
	})
}

func TestHungLookupHoldsUpOthersOnlyUntilItsDeadline(t *testing.T) {
	for maxBatch, latest := range map[int]time.Duration{1: 16 * second, 100: 5*minute + 18*second} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, fake.CloudOptions{MaxBatch: maxBatch})
			w.add("hung", fake.Running)
			w.add("same-batch", fake.Terminated)
			w.cloud.Inject(fake.Fault{Target: "hung", Hang: true})
			w.startLifecycle(cloudnode.LifecycleOptions{})
			w.pass(second)
			w.add("later", fake.Terminated)
			w.deletedWithin(15*second, 16*second, "later")
			w.deletedWithin(0, latest-16*second, "same-batch")
		})
	}
}

func TestNodeThatFailsItsWholeCallHoldsUpNoOther(t *testing.T) {
	playEach(t, map[string]edit{"silent too": silent, "in the sample": ready, "new too": fresh}, func(w *world, kind edit) {
		w.add("spoiler", fake.Running, kind)
		w.add("witness", fake.Running, ready)
		w.add("gone", fake.Vanished)
		w.add("new", fake.Running, fresh)
		w.cloud.Inject(fake.Fault{Err: errors.New("malformed ID"), When: func(c fake.Call) bool { return slices.Contains(c.Targets, "spoiler") }})
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.deletedWithin(15*second, 90*second, "gone")
		w.wantTaints("new")
	})
}

func TestWorkersBoundLookups(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, fake.CloudOptions{MaxBatch: 1})
		w.addMany("a", 10, fake.Stopped)
		w.cloud.Inject(fake.Fault{Latency: second})
		w.startLifecycle(cloudnode.LifecycleOptions{Workers: 3})
		w.pass(5 * second)
		w.want("tainted", w.count(has(shutdown)), 10)
		w.want("peak", w.cloud.PeakInFlight(), 3)
	})
}

func TestExcludedNodesAreLeftAlone(t *testing.T) {
	play(t, func(w *world) {
		w.add("gone", fake.Terminated, labeled("keep", "yes"))
		w.add("new", fake.Running, fresh, labeled("keep", "yes"))
		keep := labels.SelectorFromSet(labels.Set{"keep": "yes"})
		w.startLifecycle(cloudnode.LifecycleOptions{ExcludeNodes: keep, Fence: true})
		w.startInitializer(cloudnode.InitializerOptions{ExcludeNodes: keep})
		w.pass(hour)
		w.want("calls and writes", w.cloud.CallCount()+w.writes(), 0)

		w.change("new", labeled("keep", "no"))
		w.change("gone", labeled("keep", "no"))
		w.deletedWithin(15*second, 17*second, "gone")
		w.wantTaints("new")
	})
}

func TestDryRunReportsEachStepOnceAndWritesNothing(t *testing.T) {
	play(t, func(w *world) {
		w.add("gone", fake.Terminated)
		w.add("stopped", fake.Stopped)
		w.add("back", fake.Running, ready, tainted(shutdown, "", v1.TaintEffectNoSchedule))
		w.add("new", fake.Running, fresh)
		w.add("moved", fake.Running, ready, labeled(v1.LabelInstanceType, "big"))
		w.cloud.SetAddresses("moved", v1.NodeAddress{Type: v1.NodeInternalIP, Address: "10.9.9.9"})
		w.startLifecycle(cloudnode.LifecycleOptions{DryRun: true, Fence: true})
		w.startInitializer(cloudnode.InitializerOptions{DryRun: true})
		w.pass(hour)
		w.want("writes", w.writes(), 0)
		want := []string{
			"gone Normal NodeFenced", "gone Normal DeletingNode", "stopped Normal InstanceStopped", "stopped Normal NodeFenced",
			"back Normal InstanceStarted", "new Normal Synced", "moved Normal Synced", "moved Normal AddressesChanged",
		}
		for _, event := range want {
			w.wantEvents(1, event+" (dry run)")
		}
		w.wantEvents(len(want))
		w.want("deletions", w.metric("ccmkit_node_deletions_total", "Terminated"), 0)
	})
}

func TestBothWorkOnThePlainFakeClientset(t *testing.T) {
	play(t, func(w *world) {
		client := plainfake.NewSimpleClientset()
		for name, edit := range map[string]edit{"gone": silent, "stopped": silent, "new": fresh} {
			node := w.cloud.AddInstance(fake.Instance{Name: name}).Node()
			edit(node)
			must(client.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{}))
		}
		w.cloud.SetState("gone", fake.Vanished)
		w.cloud.SetState("stopped", fake.Stopped)
		w.api = client
		w.startInitializer(cloudnode.InitializerOptions{})
		w.start(func(nodes coreinformers.NodeInformer) func(context.Context) error {
			return must(cloudnode.NewLifecycle(client, nodes, w.cloud, cloudnode.LifecycleOptions{Fence: true})).Run
		})
		w.pass(minute)

		left := must(client.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
		if len(left) != 2 || has(uninitialized)(&left[0]) || len(left[0].Status.Addresses) != 2 || !has(outOfService)(&left[1]) {
			w.Errorf("got %v, want one Node initialized and one fenced", left)
		}
		w.want("Events through the client", len(must(client.CoreV1().Events("default").List(w.Context(), metav1.ListOptions{})).Items), 3)
	})
}

func TestStoppingClearsTheGauges(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Vanished, aged(0))
		stop := w.startLifecycle(cloudnode.LifecycleOptions{})
		w.pass(minute)
		w.want("held", w.metric("ccmkit_node_deletions_held", "Young"), 1)
		stop()
		w.want("held after Run", w.metric("ccmkit_node_deletions_held", "Young"), 0)
	})
}

func TestRunSaysWhenTheInformerWasNeverStarted(t *testing.T) {
	play(t, func(w *world) {
		w.start(func(coreinformers.NodeInformer) func(context.Context) error {
			forgotten := informers.NewSharedInformerFactory(w.api, 0).Core().V1().Nodes()
			return must(cloudnode.NewLifecycle(w.api, forgotten, w.provider, cloudnode.LifecycleOptions{})).Run
		})
		w.pass(hour)
		w.want("lines", w.log.count("start its factory"), 1)
	})
}

func TestRunAfterShutdownIsNoError(t *testing.T) {
	play(t, func(w *world) {
		factory := informers.NewSharedInformerFactory(w.api, 0)
		controller := must(cloudnode.NewLifecycle(w.api, factory.Core().V1().Nodes(), w.provider, cloudnode.LifecycleOptions{}))
		ctx, cancel := context.WithCancel(w.Context())
		factory.StartWithContext(ctx)
		cancel()
		factory.Shutdown()
		if err := controller.Run(ctx); err != nil {
			w.Errorf("Run: %v", err)
		}
	})
}

type incapable struct{}

func (incapable) Name() string                             { return "bare" }
func (incapable) Capabilities() cloudprovider.Capabilities { return cloudprovider.Capabilities{} }

func TestBadArgumentsAreNamed(t *testing.T) {
	client, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
	nodes := informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes()
	lifecycle := func(cloud cloudprovider.CloudProvider, opts cloudnode.LifecycleOptions) error {
		_, err := cloudnode.NewLifecycle(client, nodes, cloud, opts)
		return err
	}
	initializer := func(cloud cloudprovider.CloudProvider, opts cloudnode.InitializerOptions) error {
		_, err := cloudnode.NewInitializer(client, nodes, cloud, opts)
		return err
	}
	_, noClient := cloudnode.NewLifecycle(nil, nodes, cloud, cloudnode.LifecycleOptions{})
	_, badPlan := cloudnode.PlanLifecycle("fake", nil, cloudnode.LifecycleOptions{MinNodeAge: -second}, time.Now())
	for want, err := range map[string]error{
		"Period is -1s":                  lifecycle(cloud, cloudnode.LifecycleOptions{Period: -second}),
		"MaxDraining is -1":              lifecycle(cloud, cloudnode.LifecycleOptions{MaxDraining: -1}),
		`"aws://" in ProviderIDSchemes`:  lifecycle(cloud, cloudnode.LifecycleOptions{ProviderIDSchemes: []string{"aws://"}}),
		"provider is nil":                lifecycle(nil, cloudnode.LifecycleOptions{}),
		"lacks the Instances capability": lifecycle(incapable{}, cloudnode.LifecycleOptions{}),
		"lacks the Metadata capability":  initializer(incapable{}, cloudnode.InitializerOptions{}),
		"RefreshWorkers is -2":           initializer(cloud, cloudnode.InitializerOptions{RefreshWorkers: -2}),
		"informer is nil":                noClient,
		"MinNodeAge is -1s":              badPlan,
	} {
		if err == nil || !strings.Contains(err.Error(), want) || strings.HasPrefix(want, "lacks") != errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
