package inspectcmd

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
)

// runControllers lets the real controllers work for a while.
func (s *scene) runControllers(lifecycle cloudnode.LifecycleOptions) {
	ctx, cancel := context.WithTimeout(s.Context(), 2*time.Minute)
	defer cancel()
	factory := informers.NewSharedInformerFactory(s.cluster, 0)
	var running sync.WaitGroup
	start := func(c interface{ Run(context.Context) error }, err error) {
		s.must(err)
		running.Go(func() {
			if err := c.Run(ctx); err != nil {
				s.Error(err)
			}
		})
	}
	nodes := factory.Core().V1().Nodes()
	start(routes.New(s.cluster, nodes, s.cloud, routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix(clusterCIDR)}}))
	start(cloudnode.NewInitializer(s.cluster, nodes, s.cloud, cloudnode.InitializerOptions{}))
	start(cloudnode.NewLifecycle(s.cluster, nodes, s.cloud, lifecycle))
	start(nodelifecycle.New(s.cluster, nodes, nodelifecycle.Options{Cloud: s.cloud}))
	factory.Start(ctx.Done())
	running.Wait()
	factory.Shutdown()
}

func TestTheControllersDoWhatWasPredictedAndThenAllAgree(t *testing.T) {
	inScene(t, func(s *scene) {
		s.unsettle()
		pass(6 * time.Minute)
		s.wantActions(s.json(exitDiffer), "new Initialize", "new CreateRoute", "silent MarkUnknown", "stopped Taint", "stopped MarkUnroutable",
			"terminated Delete", "terminated MarkUnroutable", "unrouted CreateRoute")

		s.runControllers(cloudnode.LifecycleOptions{})
		after := s.json(exitAgree)
		s.wantActions(after)
		states := each(after.Nodes, func(n inspect.Node) string {
			return fmt.Sprint(n.Name, " ", n.Status, " ", n.Routes[0].State, n.Taints)
		})
		want := []string{
			"healthy Ready Routed[]", "new Ready Routed[]", "silent Unknown Routed[]",
			"stopped Unknown Blackhole[" + cloudproviderapi.TaintNodeShutdown + ":NoSchedule]", "unrouted Ready Routed[]",
		}
		if !slices.Equal(states, want) || len(after.OrphanRoutes) > 0 || len(after.ForeignRoutes) != 1 {
			s.Errorf("the controllers left %q, and the routes %v and %v", states, after.OrphanRoutes, after.ForeignRoutes)
		}
	})
}

func TestFenceIsPredictedAndHeldUntilTheNodeHasDrained(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a", "b")
		s.lose("b", fake.Stopped)
		pass(time.Minute)
		s.wantActions(s.json(exitDiffer, "--fence-dead-nodes"), "b Fence", "b MarkUnroutable")
		if s.runControllers(cloudnode.LifecycleOptions{Fence: true}); !s.hasTaint("b", v1.TaintNodeOutOfService) {
			s.Fatal("the controller did not fence the Node")
		}

		s.cloud.SetState("b", fake.Running)
		s.kubelets["b"].Resume()
		s.edit("b", func(node *v1.Node) {
			node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key != v1.TaintNodeOutOfService })
		})
		mirror := deleted(pod("mirror", "b", "", v1.PodRunning))
		mirror.Annotations = map[string]string{v1.MirrorPodAnnotationKey: "x"}
		s.cluster.Add(mirror)
		pass(time.Minute)
		s.wantActions(s.json(exitDiffer), "b Unfence", "b MarkRoutable")

		s.cluster.Add(deleted(pod("evicted", "b", "", v1.PodRunning)), deleted(s.volume("data", "b")))
		stdout, _ := s.run(exitDiffer, "b")
		wantParts(s, stdout, "HoldUnfence", "1 evicted Pods and 1 VolumeAttachments, of which 1")
	})
}

func TestWhyANodeIsStuck(t *testing.T) {
	for _, tc := range []struct {
		want   string
		status int
		args   []string
		set    func(*scene)
	}{
		{"kubelet still sends heartbeats", exitDiffer, nil, func(s *scene) {
			s.register(s.nextNode("b"), fake.KubeletOptions{})
			s.kubelets["b"].SetReady(false)
			s.cloud.SetState("b", fake.Terminated)
		}},
		{"not deleted in its first 5m", exitDiffer, nil, func(s *scene) { s.join("b"); s.lose("b", fake.Vanished) }},
		{"machine exists and may be running", exitAgree, nil, func(s *scene) { s.join("b"); s.lose("b", fake.Running) }},
		{"is not found, but a Ready Node is neither tainted nor deleted", exitDiffer, []string{"--node-monitor-grace-period=1h"}, func(s *scene) {
			s.register(fake.Instance{Name: "b", ProviderID: "fake:///b"}.Node(), fake.KubeletOptions{})
		}},
		{"It has been silent", exitDiffer, nil, func(s *scene) { s.join("b"); s.cloud.SetState("b", fake.Stopped) }},
		{"likely to fail: the machine is foreign; select the Node with --exclude-nodes", exitDiffer, nil, func(s *scene) {
			s.register(fake.Instance{Name: "b", ProviderID: "metal://b"}.Node("10.244.1.0/24"), fake.KubeletOptions{})
		}},
		{"likely to fail: the machine is not found", exitDiffer, nil, func(s *scene) {
			s.register(fake.Instance{Name: "b"}.Node("10.244.1.0/24"), fake.KubeletOptions{})
		}},
		{"correct the kubelet's --node-ip", exitDiffer, nil, func(s *scene) {
			node := s.nextNode("b")
			node.Annotations = map[string]string{cloudproviderapi.AnnotationAlphaProvidedIPAddr: "192.0.2.1"}
			s.register(node, fake.KubeletOptions{Uninitialized: true})
		}},
		{"Pod CIDR 10.244.0.0/24 belongs to node a", exitDiffer, nil, func(s *scene) {
			s.register(s.cloud.AddInstance(fake.Instance{Name: "b"}).Node("10.244.0.0/24"), fake.KubeletOptions{})
		}},
		{"delete the Node and restart its kubelet", exitDiffer, nil, func(s *scene) {
			s.join("b")
			s.lose("b", fake.Terminated)
			s.edit("b", func(node *v1.Node) {
				node.Annotations = map[string]string{"ccmkit.io/provider-id-in-doubt": "2000-01-01T00:00:00Z"}
			})
		}},
		{"excluded by its labels", exitAgree, []string{"--exclude-nodes=metal"}, func(s *scene) {
			s.join("b")
			s.lose("b", fake.Terminated)
			s.edit("b", func(node *v1.Node) { node.Labels = map[string]string{"metal": ""} })
		}},
		{"", exitAgree, nil, func(s *scene) { s.register(fake.Instance{Name: "b"}.Node(), fake.KubeletOptions{}) }},
		{"", exitAgree, nil, func(s *scene) {
			s.register(fake.Instance{Name: "b", ProviderID: "metal://b"}.Node(), fake.KubeletOptions{NoLease: true})
		}},
	} {
		inScene(t, func(s *scene) {
			s.join("a")
			tc.set(s)
			pass(time.Minute)
			why := s.json(tc.status, tc.args...).Nodes[1].Why
			if wantParts(s, why, tc.want); tc.want == "" && why != "" {
				s.Errorf("a Node of no cloud is reported: %s", why)
			}
		})
	}
}

func TestAReadyNodeThatANewMachineAdoptedIsReported(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a")
		s.register(s.nextNode("b"), fake.KubeletOptions{})
		s.cloud.SetState("b", fake.Terminated)
		pass(time.Minute)
		stdout, _ := s.run(exitDiffer)
		wantParts(s, stdout, "HoldDeletion", "if a new machine has taken over the Node, delete the Node and restart its kubelet")
	})
}

func TestHeartbeatFromTheFutureHidesNoDeadNode(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a")
		s.kubelets["a"].Pause()
		s.edit("a", func(node *v1.Node) {
			for i := range node.Status.Conditions {
				node.Status.Conditions[i].LastHeartbeatTime = metav1.NewTime(time.Now().Add(time.Hour))
			}
		})
		pass(time.Minute)
		s.wantActions(s.json(exitDiffer), "a MarkUnknown")
	})
}

func TestRoutesWithNoNodesAtAllAreHeld(t *testing.T) {
	inScene(t, func(s *scene) {
		s.route("10.244.0.0/24", cloudprovider.TargetOf(s.nextNode("elsewhere")))
		stdout, _ := s.run(exitDiffer)
		wantParts(s, stdout, "<none>", "check that the kubeconfig is for this cluster")
	})
}

// limited is the fake with another cloud's route quota.
type limited struct {
	*fake.Cloud
	quota cloudprovider.RouteQuota
}

func (l limited) Capabilities() cloudprovider.Capabilities {
	can := l.Cloud.Capabilities()
	can.RouteQuota = l.quota
	return can
}

func TestHeadroom(t *testing.T) {
	for _, tc := range []struct {
		quota      cloudprovider.RouteQuota
		flag, want string
	}{
		{cloudprovider.RouteQuota{Limit: 500, PerFamily: true}, "--route-quota=0", "[IPv4 4 4 496 IPv6 0 1 499]"},
		{cloudprovider.RouteQuota{Limit: 500, PerFamily: true}, "--route-quota=3", "[IPv4 4 4 -1 IPv6 0 1 2]"},
		{cloudprovider.RouteQuota{Limit: 200}, "--route-quota=0", "[All 4 5 195]"},
		{cloudprovider.RouteQuota{}, "--route-quota=0", "[]"},
	} {
		inScene(t, func(s *scene) {
			s.provider = limited{s.cloud, tc.quota}
			s.join("a")
			partial := s.nextNode("partial")
			s.cloud.AddRoute(cloudprovider.Route{Destination: netip.MustParsePrefix(partial.Spec.PodCIDR), Target: cloudprovider.TargetOf(partial), Partial: true})
			s.register(partial, fake.KubeletOptions{})
			s.register(s.cloud.AddInstance(fake.Instance{Name: "dual"}).Node("10.244.7.0/24", "fd00:7::/64"), fake.KubeletOptions{})
			s.route("10.244.99.0/24", cloudprovider.RouteTarget{})
			s.route("192.168.0.0/24", cloudprovider.RouteTarget{})

			quotas := s.json(exitDiffer, tc.flag, "--cluster-cidr=fd00::/16").RouteQuotas
			if got := fmt.Sprint(each(quotas, func(q inspect.Quota) string { return fmt.Sprint(q.Family, " ", q.Used, q.Needed, q.Headroom) })); got != tc.want {
				s.Errorf("%+v %s: family, used, needed and headroom are %s, want %s", tc.quota, tc.flag, got, tc.want)
			}
		})
	}
}

func TestOnlyAStuckVolumeIsADifference(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a", "b")
		slow := s.volume("logs", "a")
		slow.Status = storagev1.VolumeAttachmentStatus{}
		s.cluster.Add(slow, s.volume("data", "a"), deleted(pod("old", "a", "data", v1.PodRunning)), pod("new", "b", "data", v1.PodPending))
		if d := s.json(exitAgree); len(d.VolumeConflicts) != 1 || d.VolumeConflicts[0].Cause != "PodTerminating" {
			s.Errorf("a handover is reported as %+v", d.VolumeConflicts)
		}
		pass(3 * time.Minute)
		if d := s.json(exitDiffer); len(d.StuckAttachments) != 1 || d.StuckAttachments[0].Volume != "logs" {
			s.Errorf("an overdue attach is reported as %+v", d.StuckAttachments)
		}
	})
}

func TestPodThatNeverFinishesTerminatingIsNoNormalWait(t *testing.T) {
	inScene(t, func(s *scene) {
		s.join("a", "b")
		old := pod("old", "a", "data", v1.PodRunning)
		old.DeletionTimestamp = new(metav1.NewTime(time.Now().Add(time.Hour))) // The end of its grace period.
		s.cluster.Add(s.volume("data", "a"), old, pod("new", "b", "data", v1.PodPending))
		pass(time.Hour + 2*time.Minute)
		s.run(exitAgree)
		pass(time.Minute)
		wantParts(s, s.json(exitDiffer, "b").VolumeConflicts[0].Why, "shop/old should have ended 3m8s ago")
	})
}

func TestBlockersAreFoundInFewCallsHoweverManyTheHolders(t *testing.T) {
	for holders, wantLists := range map[int]int{2: 9, 30: 8} {
		inScene(t, func(s *scene) {
			s.join("waiter")
			for i := range holders {
				name := fmt.Sprint("n", i)
				s.join(name)
				s.cluster.Add(s.volume(name, name), pod("old-"+name, name, name, v1.PodPending), pod("new-"+name, "waiter", name, v1.PodPending))
			}
			conflicts := s.json(exitDiffer).VolumeConflicts
			for _, c := range conflicts {
				if c.Cause != "PodRunning" || !slices.Equal(c.Blockers, []string{"shop/old-" + c.Holder}) {
					s.Errorf("a conflict is %+v", c)
				}
			}
			if len(conflicts) != holders || s.client.RequestCount() != wantLists {
				s.Errorf("%d holders gave %d conflicts in %d requests", holders, len(conflicts), s.client.RequestCount())
			}
		})
	}
}
