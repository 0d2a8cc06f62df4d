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
	plainfake "k8s.io/client-go/kubernetes/fake"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestHealthyClusterCostsOneLookup(t *testing.T) {
	playEach(t, map[string]bool{"plain": false, "fencing": true}, func(w *world, fence bool) {
		for range 3 {
			rig.Must(fake.StartKubelet(w.Context(), w.Cluster, w.Cloud.AddInstance(fake.Instance{}).Node(),
				fake.KubeletOptions{}))
		}
		w.startLifecycle(cloudnode.LifecycleOptions{Fence: fence})
		w.Pass(second)
		w.Client.ResetRequests()
		w.Pass(hour)
		w.Want("lookups, to find one machine", w.Cloud.CallCount(), 1)
		w.Want("requests", w.Client.RequestCount(), 0)
		w.Want("log lines", w.Log.Count(), 0)
	})
}

func TestPartitionCostsBatchedLookupsThatBackOff(t *testing.T) {
	play(t, func(w *world) {
		w.addMany("a", 200, fake.Running)
		w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(3 * minute)
		w.Cloud.ResetCalls()
		w.Pass(2 * minute)
		w.AtMost("calls for 200 Nodes in two minutes", w.Cloud.CallCount(), 2*6+2)

		w.Cloud.SetState("a7", fake.Terminated)
		w.deletedWithin(15*second, 37*second, "a7")
	})
}

func TestHungLookupHoldsUpOthersOnlyUntilItsDeadline(t *testing.T) {
	for maxBatch, latest := range map[int]time.Duration{1: 16 * second, 100: 48 * second} {
		synctest.Test(t, func(t *testing.T) {
			w := newWorld(t, fake.CloudOptions{MaxBatch: maxBatch})
			w.add("hung", fake.Running)
			w.add("same-batch", fake.Terminated)
			w.Cloud.Inject(fake.Fault{Target: "hung", Hang: true})
			w.startLifecycle(cloudnode.LifecycleOptions{})
			w.Pass(second)
			w.add("later", fake.Terminated)
			w.deletedWithin(15*second, 16*second, "later")
			w.deletedWithin(0, latest-16*second, "same-batch")
		})
	}
}

func TestNodeThatFailsItsWholeCallHoldsUpNoOther(t *testing.T) {
	playEach(t, map[string]edit{
		"silent too": silent, "in the sample": ready, "new too": fresh,
	}, func(w *world, kind edit) {
		w.add("spoiler", fake.Running, kind)
		w.add("witness", fake.Running, ready)
		w.add("gone", fake.Vanished)
		w.add("new", fake.Running, fresh)
		w.Cloud.Inject(fake.Fault{Err: errors.New("malformed ID"), When: func(c fake.Call) bool {
			return slices.Contains(c.Targets, "spoiler")
		}})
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
		w.Cloud.Inject(fake.Fault{Latency: second})
		w.startLifecycle(cloudnode.LifecycleOptions{Workers: 3})
		w.Pass(5 * second)
		w.Want("tainted", w.count(has(shutdown)), 10)
		w.Want("peak", w.Cloud.PeakInFlight(), 3)
	})
}

func TestExcludedNodesAreLeftAlone(t *testing.T) {
	play(t, func(w *world) {
		w.add("gone", fake.Terminated, labeled("keep", "yes"))
		w.add("new", fake.Running, fresh, labeled("keep", "yes"))
		keep := labels.SelectorFromSet(labels.Set{"keep": "yes"})
		w.startLifecycle(cloudnode.LifecycleOptions{ExcludeNodes: keep, Fence: true})
		w.startInitializer(cloudnode.InitializerOptions{ExcludeNodes: keep})
		w.Pass(hour)
		w.Want("calls and writes", w.Cloud.CallCount()+w.Writes(), 0)

		w.EditNode("new", labeled("keep", "no"))
		w.EditNode("gone", labeled("keep", "no"))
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
		w.Cloud.SetAddresses("moved", v1.NodeAddress{Type: v1.NodeInternalIP, Address: "10.9.9.9"})
		w.startLifecycle(cloudnode.LifecycleOptions{DryRun: true, Fence: true})
		w.startInitializer(cloudnode.InitializerOptions{DryRun: true})
		w.Pass(hour)
		w.Want("writes", w.Writes(), 0)
		want := []string{
			"Normal gone NodeFenced", "Normal gone DeletingNode", "Normal stopped InstanceStopped",
			"Normal stopped NodeFenced",
			"Normal back InstanceStarted", "Normal new Synced", "Normal moved Synced", "Normal moved AddressesChanged",
		}
		for _, event := range want {
			w.WantEvents(1, event+": (dry run)")
		}
		w.WantEvents(len(want))
		w.WantMetric(0, "ccmkit_node_deletions_total", "Terminated")
	})
}

func TestBothWorkOnThePlainFakeClientset(t *testing.T) {
	play(t, func(w *world) {
		client := plainfake.NewSimpleClientset()
		for name, edit := range map[string]edit{"gone": silent, "stopped": silent, "new": fresh} {
			node := w.Cloud.AddInstance(fake.Instance{Name: name}).Node()
			edit(node)
			rig.Must(client.CoreV1().Nodes().Create(w.Context(), node, metav1.CreateOptions{}))
		}
		w.Cloud.SetState("gone", fake.Vanished)
		w.Cloud.SetState("stopped", fake.Stopped)
		w.api = client
		w.startInitializer(cloudnode.InitializerOptions{})
		w.StartWith(w.api, func(nodes rig.Nodes) (rig.Controller, error) {
			return cloudnode.NewLifecycle(client, nodes, w.Cloud, cloudnode.LifecycleOptions{Fence: true})
		})
		w.Pass(70 * second)

		left := rig.Must(client.CoreV1().Nodes().List(w.Context(), metav1.ListOptions{})).Items
		if len(left) != 2 || has(uninitialized)(&left[0]) || len(left[0].Status.Addresses) != 2 ||
			!has(outOfService)(&left[1]) {
			w.Errorf("got %v, want one Node initialized and one fenced", left)
		}
		w.Want("Events through the client",
			len(rig.Must(client.CoreV1().Events("default").List(w.Context(), metav1.ListOptions{})).Items), 4)
	})
}

func TestStoppingClearsTheGauges(t *testing.T) {
	play(t, func(w *world) {
		w.add("a", fake.Vanished, aged(0))
		stop := w.startLifecycle(cloudnode.LifecycleOptions{})
		w.Pass(minute)
		w.WantMetric(1, "ccmkit_node_deletions_held", "Young")
		stop()
		w.WantMetric(0, "ccmkit_node_deletions_held", "Young")
	})
}

func TestRunSaysWhenTheInformerWasNeverStarted(t *testing.T) {
	play(t, func(w *world) {
		w.Start(func(rig.Nodes) (rig.Controller, error) {
			forgotten := informers.NewSharedInformerFactory(w.api, 0).Core().V1().Nodes()
			return cloudnode.NewLifecycle(w.api, forgotten, w.Provider, cloudnode.LifecycleOptions{})
		})
		w.Pass(hour)
		w.Want("lines", w.Log.Count("start its factory"), 1)
	})
}

func TestRunAfterShutdownIsNoError(t *testing.T) {
	play(t, func(w *world) {
		factory := informers.NewSharedInformerFactory(w.api, 0)
		controller := rig.Must(cloudnode.NewLifecycle(w.api, factory.Core().V1().Nodes(), w.Provider,
			cloudnode.LifecycleOptions{}))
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
		"Period is -1s":     lifecycle(cloud, cloudnode.LifecycleOptions{Period: -second}),
		"MaxDraining is -1": lifecycle(cloud, cloudnode.LifecycleOptions{MaxDraining: -1}),
		`"aws://" in ProviderIDSchemes`: lifecycle(cloud, cloudnode.LifecycleOptions{
			ProviderIDSchemes: []string{"aws://"},
		}),
		"provider is nil":                lifecycle(nil, cloudnode.LifecycleOptions{}),
		"lacks the Instances capability": lifecycle(incapable{}, cloudnode.LifecycleOptions{}),
		"lacks the Metadata capability":  initializer(incapable{}, cloudnode.InitializerOptions{}),
		"RefreshWorkers is -2":           initializer(cloud, cloudnode.InitializerOptions{RefreshWorkers: -2}),
		"informer is nil":                noClient,
		"MinNodeAge is -1s":              badPlan,
	} {
		if err == nil || !strings.Contains(err.Error(), want) ||
			strings.HasPrefix(want, "lacks") != errors.Is(err, errors.ErrUnsupported) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
