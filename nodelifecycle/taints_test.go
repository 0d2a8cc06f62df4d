package nodelifecycle_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

var manageTaints = nodelifecycle.Options{ManageTaints: true}

// joinZone adds Nodes named after their zone.
func (w *healthRig) joinZone(zone string, size int) []string {
	members := rig.Names(zone, size)
	for _, name := range members {
		w.joinWith(name, map[string]string{v1.LabelTopologyZone: zone}, fake.KubeletOptions{})
	}
	return members
}

// wantTaints takes taints without the prefix node.kubernetes.io/.
func (w *healthRig) wantTaints(name string, want ...string) {
	w.Helper()
	w.Until(0)
	var got []string
	for _, taint := range w.Node(name).Spec.Taints {
		got = append(got, strings.TrimPrefix(taint.ToString(), "node.kubernetes.io/"))
	}
	slices.Sort(got)
	slices.Sort(want)
	if !slices.Equal(got, want) {
		w.Errorf("at %v, %s has the taints %q, want %q", w.Elapsed(), name, got, want)
	}
}

// wantEvictions asserts the seconds at which Nodes got a NoExecute taint.
func (w *healthRig) wantEvictions(want ...int) {
	w.Helper()
	w.mu.Lock()
	defer w.mu.Unlock()
	var got []int
	for _, at := range slices.Sorted(maps.Values(w.evictedAt)) {
		got = append(got, int(at/s))
	}
	if !slices.Equal(got, want) {
		w.Errorf("Nodes were evicted at %v s, want %v s", got, want)
	}
}

func TestTaintsAreLeftAloneByDefault(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.EditNode("b", func(n *v1.Node) {
			n.Spec.Taints = []v1.Taint{{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule}}
		})
		w.start(nodelifecycle.Options{})
		w.silence("a")
		w.Until(5 * time.Minute)
		w.wantTaints("a")
		w.wantTaints("b", "not-ready:NoSchedule")
	})
}

func TestNoScheduleTaintsFollowTheConditions(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.EditNode("a", func(n *v1.Node) {
			n.Labels = map[string]string{
				v1.LabelOSStable: "linux", v1.LabelArchStable: "arm64", "beta.kubernetes.io/arch": "amd64",
			}
			n.Spec.Taints = []v1.Taint{
				{Key: v1.TaintNodeNotReady, Effect: v1.TaintEffectNoSchedule}, // As admission adds it.
				{Key: v1.TaintNodeDiskPressure, Effect: v1.TaintEffectPreferNoSchedule},
				{Key: "gpu", Value: "yes", Effect: v1.TaintEffectNoSchedule},
			}
		})
		others := []string{"disk-pressure:PreferNoSchedule", "gpu=yes:NoSchedule"}
		w.start(manageTaints)
		w.wantTaints("a", others...)
		if got := w.Node("a").Labels; got["beta.kubernetes.io/os"] != "linux" ||
			got["beta.kubernetes.io/arch"] != "arm64" {
			t.Errorf("got the labels %v, want the beta labels to follow the stable ones", got)
		}

		for conditionType, taint := range map[v1.NodeConditionType]string{
			v1.NodeMemoryPressure: "memory-pressure", v1.NodeDiskPressure: "disk-pressure",
			v1.NodePIDPressure: "pid-pressure", v1.NodeNetworkUnavailable: "network-unavailable",
		} {
			w.post("a", conditionType, v1.ConditionTrue)
			w.wantTaints("a", append(others, taint+":NoSchedule")...)
			w.post("a", conditionType, v1.ConditionUnknown)
			w.wantTaints("a", others...)
		}
		w.EditNode("a", func(n *v1.Node) { n.Spec.Unschedulable = true })
		w.wantTaints("a", append(others, "unschedulable:NoSchedule")...)
	})
}

func TestNoExecuteTaintsAreSwappedAtOnceAndGoWithTheTrouble(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.start(nodelifecycle.Options{ManageTaints: true, Eviction: &nodelifecycle.EvictionPolicy{Rate: 1e-30}})
		w.kubelets["a"].SetReady(false)
		w.wantTaints("a", "not-ready:NoSchedule")
		w.Until(5 * s)
		w.wantTaints("a", "not-ready:NoSchedule", "not-ready:NoExecute")
		w.silence("a")
		w.Until(50 * s)
		w.wantTaints("a", "unreachable:NoSchedule", "unreachable:NoExecute")
		for _, taint := range w.Node("a").Spec.Taints {
			if !taint.TimeAdded.Time.Equal(time.Now().Add(50*s - w.Elapsed())) {
				t.Errorf("%s was added at %v, want at 50 s", taint.ToString(), taint.TimeAdded)
			}
		}
		w.WantMetric(1, "node_collector_evictions_total")
		w.WantMetric(2, "node_collector_zone_size")
		w.WantMetric(50, "node_collector_zone_health")
		w.WantMetric(1, "node_collector_unhealthy_nodes_in_zone")

		// A restart must not start the Pods' tolerations over.
		w.Stop()
		w.start(manageTaints)
		w.Until(200 * s)
		w.WantWrites(0)

		w.kubelets["a"].SetReady(true)
		w.resume("a")
		w.wantTaints("a")
	})
}

func TestEvictionRates(t *testing.T) {
	policy := func(change func(*nodelifecycle.EvictionPolicy)) *nodelifecycle.EvictionPolicy {
		p := nodelifecycle.DefaultEvictionPolicy()
		change(p)
		return p
	}
	for name, tc := range map[string]struct {
		size, down, excluded int
		policy               *nodelifecycle.EvictionPolicy
		want                 []int
		held                 int
	}{
		"a healthy zone":                   {size: 6, down: 3, want: []int{55, 65, 75}},
		"two Nodes make no zone unhealthy": {size: 3, down: 2, want: []int{55, 65}},
		"a small unhealthy zone":           {size: 5, down: 3, held: 3},
		"exactly at the threshold":         {size: 20, down: 11, held: 11},
		"fifty Nodes are not yet large":    {size: 50, down: 28, held: 28},
		"a large unhealthy zone":           {size: 51, down: 29, want: []int{55, 155}},
		"a zone that is wholly down":       {size: 3, down: 3, want: []int{55, 65, 75}},
		"excluded Nodes do not count":      {size: 5, down: 3, excluded: 1, want: []int{55, 65, 75}},
		"all of a zone is excluded":        {size: 4, down: 3, excluded: 4, want: []int{55, 65, 75}},
		"rate zero": {
			size: 4, down: 1, policy: policy(func(p *nodelifecycle.EvictionPolicy) { p.Rate = 0 }), held: 1,
		},
		"another rate": {
			size: 6, down: 3, want: []int{55, 57, 59},
			policy: policy(func(p *nodelifecycle.EvictionPolicy) { p.Rate = 0.5 }),
		},
		"another threshold": {size: 6, down: 3, policy: policy(func(p *nodelifecycle.EvictionPolicy) {
			p.UnhealthyZoneThreshold = 0.5
		}), held: 3},
		"another size and secondary rate": {size: 5, down: 3, want: []int{55, 105, 155},
			policy: policy(func(p *nodelifecycle.EvictionPolicy) { p.LargeClusterSize, p.SecondaryRate = 4, 0.02 })},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.joinZone("healthy", 1)
				zone := w.joinZone("east", tc.size)
				for _, name := range zone[:tc.excluded] {
					w.EditNode(name, func(n *v1.Node) { n.Labels["node.kubernetes.io/exclude-disruption"] = "" })
				}
				w.start(nodelifecycle.Options{ManageTaints: true, Eviction: tc.policy})
				w.silence(zone[:tc.down]...)
				w.Until(160 * s)
				w.wantEvictions(tc.want...)
				w.WantEvents(len(tc.want), "EvictingNode")
				if tc.held > 0 {
					w.WantEvents(tc.held, "EvictionHeld")
				}
			})
		})
	}
}

func TestAHeldEvictionIsRepeatedUnlessTheWholeClusterIsDown(t *testing.T) {
	for down, want := range map[int]int{3: 3 * 2, 4: 4} {
		simulate(t, func(w *healthRig) {
			zone := w.joinZone("east", 4)
			w.start(manageTaints)
			w.silence(zone[:down]...)
			w.Until(45 * 60 * s)
			w.WantEvents(want, "EvictionHeld")
		})
	}
}

func TestEachZoneHasARateOfItsOwn(t *testing.T) {
	simulate(t, func(w *healthRig) {
		east, west := w.joinZone("east", 3), w.joinZone("west", 3)
		w.start(manageTaints)
		w.silence(east[0], east[1], west[0], west[1])
		w.Until(100 * s)
		w.wantEvictions(55, 55, 65, 65)
	})
}

func TestAnOutageThatShowsOverSecondsIsJudgedAsAWhole(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.start(manageTaints)
		for i, name := range rig.Names("node-", 5) {
			w.Until(time.Duration(i) * s)
			w.join(name)
		}
		w.silence("node-0", "node-1", "node-2", "node-3")
		w.Until(200 * s)
		w.wantEvictions()

		// As the outage ends, those that are slower to return are not evicted either.
		w.resume("node-0", "node-1")
		w.Until(208 * s)
		w.resume("node-2")
		w.Until(300 * s)
		w.wantEvictions(210)
		w.wantTaints("node-3", "unreachable:NoSchedule", "unreachable:NoExecute")
	})
}

func TestNobodyIsEvictedWhileEveryZoneIsDown(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.joinZone("east", 1)
		w.joinZone("west", 2)
		w.joinWith("excluded", map[string]string{"node.kubernetes.io/exclude-disruption": ""}, fake.KubeletOptions{})
		w.addPod("web", "west0", v1.ConditionTrue)
		w.start(manageTaints)
		w.silence("east0")
		w.Until(65 * s)
		w.wantTaints("east0", "unreachable:NoSchedule", "unreachable:NoExecute")

		w.silence("west0", "west1")
		w.Until(265 * s)
		for _, name := range []string{"east0", "west0", "west1"} {
			w.wantTaints(name, "unreachable:NoSchedule")
		}
		w.wantPod("web", v1.ConditionFalse)
		w.wantEvictions(55)
		w.WantEvents(3, "its Pods are not evicted because no zone has a Ready Node")

		w.silence("excluded")
		w.Until(300 * s)
		w.resume("west0")
		w.wantUnknown("excluded", 350*s)
		w.wantTaints("west0")
		w.wantTaints("west1", "unreachable:NoSchedule", "unreachable:NoExecute")
		w.wantTaints("east0", "unreachable:NoSchedule", "unreachable:NoExecute")
	})
}

func TestTheLineMovesOnWhateverBecomesOfItsFirstNode(t *testing.T) {
	for name, tc := range map[string]struct {
		do   func(w *healthRig)
		want []int
	}{
		"it recovers": {func(w *healthRig) { w.kubelets["east0"].SetReady(true) }, []int{6}},
		"it is deleted": {func(w *healthRig) {
			w.DeleteNode("east0")
		}, []int{6}},
		"it moves to another zone": {func(w *healthRig) {
			w.EditNode("east0", func(n *v1.Node) { n.Labels[v1.LabelTopologyZone] = "west" })
		}, []int{6, 7}},
		"it cannot be written": {func(w *healthRig) {
			w.Client.Inject(fake.APIFault{
				Verbs: []fake.Verb{fake.Patch}, Name: "east0", Err: errors.New("a webhook said no"),
			})
		}, []int{15}},
		"it changes just before the write": {func(w *healthRig) {
			w.Before(fake.Patch, "nodes", func() {
				w.EditNode("east0", func(n *v1.Node) { n.Labels["team"] = "blue" })
			})
		}, []int{5, 15}},
		"it recovers just before the write": {func(w *healthRig) {
			w.Before(fake.Patch, "nodes", func() {
				w.silence("east0")
				w.post("east0", v1.NodeReady, v1.ConditionTrue)
			})
		}, []int{6}},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.joinZone("east", 4)
				w.start(manageTaints)
				w.kubelets["east0"].SetReady(false)
				w.Until(s)
				w.kubelets["east1"].SetReady(false)
				w.Until(2 * s)
				tc.do(w)
				w.Until(40 * s)
				w.wantEvictions(tc.want...)
			})
		})
	}
}

func TestAZoneLeavesNoTraceWhenItsLastNodeGoes(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.start(manageTaints)
		w.joinZone("east", 1)
		w.Until(s)
		w.WantMetric(100, "node_collector_zone_health")
		w.DeleteNode("east0")
		w.Until(2 * s)
		for _, family := range rig.Must(w.Registry.Gather()) {
			if strings.Contains(family.GetName(), "zone") {
				t.Errorf("%s is still served", family.GetName())
			}
		}
		w.WantEvents(1, "east0 RegisteredNode: Registered Node east0 in Controller")
		w.WantEvents(1, "east0 RemovingNode: Removing Node east0 from Controller")
	})
}

func TestATaintThatSomeoneKeepsRemovingIsRestoredSlowly(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(manageTaints)
		w.EditNode("a", func(n *v1.Node) { n.Spec.Unschedulable = true })
		w.Pass(time.Millisecond)
		stop := w.Every(77*time.Millisecond, func() {
			patch := []byte(`{"spec":{"taints":null}}`)
			rig.Must(w.Cluster.CoreV1().Nodes().Patch(w.Context(), "a", types.MergePatchType, patch,
				metav1.PatchOptions{}))
		})
		w.Pass(time.Minute)
		stop()
		w.AtMost("writes in a minute", w.Writes(), 12)
		w.Pass(10 * s)
		w.wantTaints("a", "unschedulable:NoSchedule")
	})
}
