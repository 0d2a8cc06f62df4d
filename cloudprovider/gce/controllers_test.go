package gce_test

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// runControllers runs those about Nodes until the test ends.
func (c *cloud) runControllers(cluster *fake.Cluster) {
	factory := informers.NewSharedInformerFactory(cluster, 0)
	nodes := factory.Core().V1().Nodes()
	provider, err := cloudprovider.Wrap(c.provider, cloudprovider.WrapOptions{})
	must(c.t, err)
	var group errgroup.Group
	start := func(controller interface{ Run(context.Context) error }, err error) {
		must(c.t, err)
		group.Go(func() error { return controller.Run(c.ctx) })
	}
	start(cloudnode.NewInitializer(cluster, nodes, provider, cloudnode.InitializerOptions{}))
	start(cloudnode.NewLifecycle(cluster, nodes, provider, cloudnode.LifecycleOptions{}))
	start(nodelifecycle.New(cluster, nodes, nodelifecycle.Options{Cloud: provider}))
	start(routes.New(cluster, nodes, provider, routes.Options{ClusterName: "prod", ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}}))
	factory.Start(c.ctx.Done())
	c.t.Cleanup(func() {
		must(c.t, group.Wait())
		factory.Shutdown()
	})
}

func TestFortyNodesJoinThenFiveAreDeletedAndOneIsStopped(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{OperationTime: 3 * time.Second})
		cluster := fake.NewCluster()
		c.runControllers(cluster)
		var instances []gceserver.Link
		var kubelets []*fake.Kubelet
		for i := range 40 {
			node := newNode(fmt.Sprintf("node-%02d", i), "")
			node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", i)}
			instances = append(instances, c.AddInstance([]string{zoneA, zoneB}[i%2], node.Name))
			kubelet, err := fake.StartKubelet(c.ctx, cluster, node, fake.KubeletOptions{Uninitialized: true})
			must(t, err)
			kubelets = append(kubelets, kubelet)
			time.Sleep(100 * time.Millisecond)
		}
		time.Sleep(10 * time.Second)
		c.wantServed(cluster, instances, nil)
		// Each route is an insert and a wait. All else is shared.
		if calls := len(c.Calls("")); calls > 95 {
			t.Errorf("40 Nodes took %d calls, want at most 95", calls)
		}
		t.Logf("40 Nodes took %d calls", len(c.Calls("")))

		for i := range 5 {
			kubelets[i].Stop()
			c.Remove(instances[i])
		}
		kubelets[5].Stop()
		c.SetStatus(instances[5], "TERMINATED")
		time.Sleep(45 * time.Second)
		c.wantServed(cluster, instances[5:], []string{"node-05"})
	})
}

// wantServed wants a Node and a route for each instance, and no others.
func (c *cloud) wantServed(cluster *fake.Cluster, instances []gceserver.Link, shutDown []string) {
	c.t.Helper()
	nodes, err := cluster.CoreV1().Nodes().List(c.ctx, metav1.ListOptions{})
	must(c.t, err)
	var registered, routed []gceserver.Link
	var tainted []string
	for _, node := range nodes.Items {
		registered = append(registered, vm(&node))
		if slices.ContainsFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == cloudproviderapi.TaintNodeShutdown }) {
			tainted = append(tainted, node.Name)
		}
	}
	for _, route := range c.Routes() {
		routed = append(routed, route.NextHopInstance)
	}
	sorted := func(links []gceserver.Link) []gceserver.Link { return slices.Sorted(slices.Values(links)) }
	wantSame(c.t, "Nodes", sorted(registered), sorted(instances))
	wantSame(c.t, "routes", sorted(routed), sorted(instances))
	wantSame(c.t, "Nodes with the shutdown taint", tainted, shutDown)
}

func TestTheEngineMovesADiskThroughLostReplies(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		disk, a, b := c.AddDisk(zoneA, "data"), c.AddInstance(zoneA, "a"), c.AddInstance(zoneA, "b")
		c.Behave(gceserver.Behavior{OperationTime: 8 * time.Second})
		c.Inject(gceserver.Fault{Method: "instances.detachDisk", Times: 1, LoseReply: true})
		engine, err := volumes.NewEngine(c.provider, volumes.EngineOptions{})
		must(t, err)
		const handle = "projects/UNSPECIFIED/zones/UNSPECIFIED/disks/data"
		for _, instance := range []gceserver.Link{a, b} {
			id := cloudprovider.InstanceID(instance.ProviderID())
			attachment, err := engine.Attach(c.ctx, volumes.AttachRequest{Disk: handle, Instance: id})
			must(t, err)
			wantSame(t, "path", attachment.DevicePath, "/dev/disk/by-id/google-data")
			wantSame(t, "holders", c.Get(disk).Users, []gceserver.Link{instance})
			must(t, engine.Detach(c.ctx, volumes.DetachRequest{Disk: handle, Instance: id}))
			wantSame(t, "holders", c.Get(disk).Users, nil)
		}
	})
}

// Nothing shows of an attach until it is done, so only MaxLag protects a successor.
func TestASuccessorOutwaitsAnAttachThatWasCutOff(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		disk, instance := cloudprovider.DiskID(c.AddDisk(zoneA, "data")), cloudprovider.InstanceID(c.AddInstance(zoneA, "a"))
		c.Behave(gceserver.Behavior{OperationTime: 90 * time.Second})
		dying, cancel := context.WithTimeout(c.ctx, time.Second)
		defer cancel()
		if err := c.api.Disks.AttachDisk(dying, cloudprovider.AttachDiskRequest{Disk: disk, Instance: instance}); err == nil {
			t.Fatal("the attach was not cut off")
		}

		successor, err := volumes.NewEngine(c.provider, volumes.EngineOptions{MaxLag: 2 * time.Minute})
		must(t, err)
		must(t, successor.Detach(c.ctx, volumes.DetachRequest{Disk: disk, Instance: instance}))
		time.Sleep(time.Hour)
		wantSame(t, "holders", c.Get(gceserver.Link(disk)).Users, nil)
	})
}
