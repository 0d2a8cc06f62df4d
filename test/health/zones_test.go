package health_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/process"
)

// outage is one step of the differential test. No Node's own failure stops its
// zone's evictions here, since kube-controller-manager's tainter then races with
// its judgement of the zone, and may get that one Node.
type outage struct {
	name string
	do   func(c *cluster)
	// taints are those that change.
	taints map[string]string
	// held are the Nodes that must not be evicted, and why. The Event that says so comes
	// when an eviction would have, so the controller has then had its chance.
	held map[string]string
}

const (
	zoneUnhealthy = "the eviction rate is 0 in its zone"
	allZonesDown  = "no zone has a Ready Node"
)

func all(value string, names ...string) map[string]string {
	m := map[string]string{}
	for _, name := range names {
		m[name] = value
	}
	return m
}

func and(parts ...map[string]string) map[string]string {
	m := map[string]string{}
	for _, part := range parts {
		maps.Copy(m, part)
	}
	return m
}

func outages() []outage {
	const cordoned = "network-unavailable:NoSchedule unschedulable:NoSchedule"
	var (
		small    = []string{"small-0", "small-1", "small-2", "small-3"}
		large    = []string{"large-0", "large-1", "large-2", "large-3", "large-4", "large-5"}
		whole    = []string{"whole-0", "whole-1", "whole-2"}
		mixed    = []string{"mixed-0", "mixed-1"}
		excluded = []string{"excluded-0", "excluded-1"}

		first  = slices.Concat(small[:2], large[:3], whole[:1], mixed[:1], excluded[:1])
		rest   = slices.Concat(small[3:], large[4:])
		others = slices.Concat(large, whole, mixed, excluded[:1])
		down   = slices.Concat(small, others, []string{"unstarted"})
	)
	inZone := func(zone string) map[string]string { return map[string]string{v1.LabelTopologyZone: zone} }
	return []outage{{
		name: "Nodes join, and one is cordoned and has no network",
		do: func(c *cluster) {
			c.join(inZone("small"), small...)
			c.join(inZone("large"), large...)
			c.join(inZone("whole"), whole...)
			c.join(inZone("mixed"), mixed...)
			c.join(and(inZone("mixed"), map[string]string{"node.kubernetes.io/exclude-disruption": "yes"}), excluded...)
			c.join(map[string]string{
				v1.LabelTopologyZone: "mixed", v1.LabelOSStable: "linux", v1.LabelArchStable: "arm64",
			}, "last")
			last, err := c.Client.CoreV1().Nodes().Patch(c.t.Context(), "last", types.MergePatchType,
				[]byte(`{"spec":{"unschedulable":true}}`), metav1.PatchOptions{})
			c.check(err)
			_, err = nodes.PatchConditions(c.t.Context(), c.Client, last, nodes.SameUID, v1.NodeCondition{
				Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue,
			})
			c.check(err)
		},
		taints: and(all(healthy, slices.Concat(small, others, excluded)...), all(cordoned, "last")),
	}, {
		name: "each zone loses as many Nodes as leave it healthy",
		do: func(c *cluster) {
			c.silence(first...)
			c.kubelets[whole[1]].SetReady(false)
		},
		taints: and(all(unreachableEvicted, first...), all(notReadyEvicted, whole[1])),
	}, {
		name: "each loses more, and only the small one stops evicting",
		do: func(c *cluster) {
			// It counts as not Ready at once, and is marked only later.
			unstarted := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: "unstarted", Labels: inZone("small")}}
			_, err := c.Client.CoreV1().Nodes().Create(c.t.Context(), unstarted, metav1.CreateOptions{})
			c.check(err)
			c.silence(small[2], large[3], whole[1], whole[2], mixed[1])
		},
		taints: and(all(unreachableEvicted, large[3], whole[1], whole[2], mixed[1]), all(unreachable, small[2], "unstarted")),
		held:   all(zoneUnhealthy, small[2], "unstarted"),
	}, {
		name:   "every zone but one is wholly down",
		do:     func(c *cluster) { c.silence(rest...) },
		taints: all(unreachableEvicted, down...),
	}, {
		name: "the last Ready Node that counts is deleted",
		do: func(c *cluster) {
			c.check(c.Client.CoreV1().Nodes().Delete(c.t.Context(), "last", metav1.DeleteOptions{}))
		},
		taints: all(unreachable, down...),
	}, {
		name:   "a Node fails while every zone is down",
		do:     func(c *cluster) { c.kubelets[excluded[1]].SetReady(false) },
		taints: all(notReady, excluded[1]),
		held:   all(allZonesDown, excluded[1]),
	}, {
		name:   "one Node of the small zone returns",
		do:     func(c *cluster) { c.resume(small[0]) },
		taints: and(all(healthy, small[0]), all(unreachableEvicted, others...), all(notReadyEvicted, excluded[1])),
		held:   all(zoneUnhealthy, small[1], small[3]),
	}, {
		name: "all return",
		do: func(c *cluster) {
			for _, kubelet := range c.kubelets {
				kubelet.SetReady(true)
				kubelet.Resume()
			}
		},
		taints: and(all(healthy, slices.Concat(small, others, excluded)...), all(unreachableEvicted, "unstarted")),
	}}
}

func testZoneOutages(t *testing.T, theirs, ours *cluster) {
	flags := []string{
		"--node-monitor-grace-period=8s", "--node-startup-grace-period=8s",
		"--node-eviction-rate=4", "--secondary-node-eviction-rate=2", "--large-cluster-size-threshold=5",
	}
	theirs.startTheirs(append(flags, "--node-monitor-period=1s")...)
	ours.startOurs(append(flags, "--manage-node-taints")...)

	want := map[string]string{}
	for _, step := range outages() {
		t.Log(step.name)
		step.do(theirs)
		step.do(ours)
		maps.Copy(want, step.taints)
		theirs.awaitTaints(want)
		ours.awaitTaints(want)
		for name, why := range step.held {
			ours.awaitOurEvent(name, "EvictionHeld", why)
		}
		process.Eventually(t, "both clusters to be the same", func() error {
			if diff := cmp.Diff(outline(theirs.awaitTaints(want)), outline(ours.awaitTaints(want))); diff != "" {
				return errors.New("-kube-controller-manager +ours:\n" + diff)
			}
			return nil
		})
	}
}

// outline returns all that either controller writes, with times reduced to
// whether they are set.
func outline(list []v1.Node) map[string][]string {
	outlines := map[string][]string{}
	for _, node := range list {
		lines := []string{fmt.Sprint("labels ", node.Labels)}
		for _, c := range node.Status.Conditions {
			lines = append(lines, fmt.Sprintf("condition %s=%s %s %q heartbeat:%v transition:%v",
				c.Type, c.Status, c.Reason, c.Message, !c.LastHeartbeatTime.IsZero(), !c.LastTransitionTime.IsZero()))
		}
		for _, taint := range node.Spec.Taints {
			lines = append(lines, fmt.Sprintf("taint %s added:%v", taint.ToString(), taint.TimeAdded != nil))
		}
		slices.Sort(lines)
		outlines[node.Name] = lines
	}
	return outlines
}
