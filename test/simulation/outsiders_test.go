package simulation

import (
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// This file has the incidents that people and other components cause.

// What other writers put on a Node, and the controllers must leave there.
const (
	otherTaint  = "example.com/other"
	otherReason = "PluginNotReady"
	byHand      = "by-hand"
)

// race changes a Node while a write to it is on its way.
func (w *world) race(write fake.Request) {
	node := w.nodes.byName[write.Name]
	if node == nil || w.during(kubeletsCutOff) {
		return
	}
	w.counts[racedWrite]++
	switch m := w.byUID[node.UID]; {
	case m.role == worker && (write.Verb == fake.Delete || w.oneIn(6)):
		w.replace(m)
	case m.role == worker && w.oneIn(3):
		w.boot(m)
		m.silentUntil = time.Time{}
		w.heartbeat(m)
	default:
		w.changeNode(m, func(node *v1.Node) {
			removeTaint(node, otherTaint)
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{
				Key: otherTaint, Value: node.ResourceVersion, Effect: v1.TaintEffectPreferNoSchedule,
			})
		})
	}
}

func removeTaint(node *v1.Node, key string) {
	node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, func(t v1.Taint) bool { return t.Key == key })
}

// fenceByHand takes a stopped machine out of service, perhaps over our own fence.
func (w *world) fenceByHand(m *machine) bool {
	w.setState(m, fake.Stopped)
	w.after(w.aWhile(), func() {
		if m.state != fake.Stopped {
			return
		}
		w.changeNode(m, func(node *v1.Node) {
			removeTaint(node, v1.TaintNodeOutOfService)
			node.Spec.Taints = append(node.Spec.Taints,
				v1.Taint{Key: v1.TaintNodeOutOfService, Value: byHand, Effect: v1.TaintEffectNoExecute, TimeAdded: new(metav1.Now())})
		})
		w.boot(m)
		w.after(w.aWhile(), func() {
			w.changeNode(m, func(node *v1.Node) {
				if isFencedByHand(node) {
					removeTaint(node, v1.TaintNodeOutOfService)
				}
			})
		})
	})
	return true
}

func isFencedByHand(node *v1.Node) bool {
	return isOutOfService(node) && nodes.Taint(node, v1.TaintNodeOutOfService).Value == byHand
}

func (w *world) holdNetwork(m *machine) bool {
	w.changeStatus(m, func(node *v1.Node) {
		removeCondition(node, v1.NodeNetworkUnavailable)
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{
			Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: otherReason,
		})
	})
	w.after(w.aWhile(), func() {
		w.changeStatus(m, func(node *v1.Node) { removeCondition(node, v1.NodeNetworkUnavailable) })
	})
	return true
}

// tamperWithRoute removes a route in the cluster CIDRs, and may point it anywhere.
func (w *world) tamperWithRoute() bool {
	destination := netip.MustParsePrefix(pick(w.dice, w.rangeOf(w.rng.IntN(ranges))...))
	if owner := w.ownerOf(destination); owner != nil && !w.byUID[owner.UID].ours() {
		return false
	}
	w.cloud.RemoveRoutes(destination)
	if m := pick(w.dice, w.runningWorkers()...); m != nil && w.oneIn(2) {
		w.cloud.AddRoute(routeTo(destination, m))
	}
	w.tampered[destination] = true
	w.note("fault", "an outsider leaves %v with %s", destination, describeRoutes(w.cloud.Routes(destination)...))
	return true
}

func (w *world) freeDisk() bool {
	l := pick(w.dice, w.workloads...)
	if va := w.attachmentOf(l); va == nil || !va.Status.Attached {
		return false
	}
	w.note("fault", "an outsider detaches disk %s", l.disk)
	w.cloud.FreeDisk(l.disk)
	l.freed = time.Now()
	for _, m := range w.machines {
		delete(m.mounts, l.disk)
	}
	return true
}

// covetDisk has an outsider take a disk between two of its Pods. Only then is the
// attacher asked to give a disk a second holder.
func (w *world) covetDisk() bool {
	l := pick(w.dice, w.workloads...)
	l.coveted = true
	w.deletePodsOf(l)
	return true
}

func (w *world) borrowDisk(l *workload) {
	l.coveted = false
	d := w.untilCalm(maxDiskLag + w.aWhile())
	if d == 0 || len(w.cloud.Disk(l.disk).Attachments) > 0 {
		return
	}
	w.note("fault", "for %v, an outsider has disk %s attached", d.Round(time.Millisecond), l.disk)
	l.borrowed = time.Now()
	disks := w.cloud.Capabilities().Disks
	report := must(disks.LookupDisks(background, cloudprovider.LookupDisksRequest{
		Instances: []cloudprovider.InstanceID{l.stranger()},
	}))
	must(0, disks.AttachDisk(background, cloudprovider.AttachDiskRequest{
		Disk: l.disk, Instance: l.stranger(), Device: report.Instances[0].DeviceNames[0],
	}))
	w.after(d, func() {
		must(0, disks.DetachDisk(background, cloudprovider.DetachDiskRequest{Disk: l.disk, Instance: l.stranger()}))
	})
}

// recreatePod deletes a few Pods in a row, so that attaches are interrupted and
// disks return to where they have just been.
func (w *world) recreatePod() bool {
	l := pick(w.dice, w.workloads...)
	var at time.Duration
	for range pick(w.dice, 1, 2, 4) {
		w.after(w.untilCalm(at), func() { w.deletePodsOf(l) })
		at += w.between(0, 40*time.Second)
	}
	return true
}

func (w *world) surgePod() bool {
	l := pick(w.dice, w.workloads...)
	old := w.livePodsOf(l)
	if len(old) != 1 {
		return false
	}
	w.schedule(l)
	w.after(w.aWhile(), func() { w.deletePod(old[0].Name) })
	return true
}
