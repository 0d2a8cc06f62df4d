package simulation

import (
	"fmt"
	"net/netip"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// This file has the incidents that befall machines, and those that people cause.

// What other writers put on a Node, and the controllers must leave there.
const (
	otherTaint  = "example.com/other"
	otherReason = "PluginNotReady"
	byHand      = "by-hand"
)

func (w *world) runningWorkers() []*machine {
	return filter(w.machines, func(m *machine) bool { return m.role == worker && m.state == fake.Running })
}

// onWorker aims an incident at a running worker.
func onWorker(strike func(*world, *machine) bool) func(*world) bool {
	return func(w *world) bool {
		m := pick(w.dice, w.runningWorkers()...)
		return m != nil && strike(w, m)
	}
}

func (w *world) addWorker(name string) *machine {
	m := w.launch(worker, name)
	w.heartbeat(m)
	w.startKubelet(m)
	return m
}

func (w *world) join() bool {
	name := w.freeName()
	return name != "" && w.addWorker(name) != nil
}

func (w *world) joinUnlisted() bool {
	name := w.freeName()
	if name == "" || w.wrongRegion {
		return false
	}
	m, d := w.addWorker(name), w.untilCalm(pick(w.dice, maxUnlisted, w.between(0, maxUnlisted)))
	w.note("fault", "for %v, the cloud does not find %v", d.Round(time.Millisecond), m)
	m.unlistedUntil = time.Now().Add(d)
	w.silence(m, w.untilCalm(2*d))
	return true
}

func (w *world) end(m *machine) { w.setState(m, pick(w.dice, fake.Terminated, fake.Vanished)) }

// terminate is followed by a new machine, as in an autoscaling group.
func (w *world) terminate(m *machine) bool {
	w.end(m)
	w.after(w.aWhile(), func() { w.join() })
	return true
}

func (w *world) replace(m *machine) bool {
	w.end(m)
	w.deleteNode(m)
	w.addWorker(m.name)
	return true
}

// reregister lets other Nodes take the Pod CIDR of a machine that still runs.
func (w *world) reregister(m *machine) bool {
	w.deleteNode(m)
	if w.oneIn(2) {
		w.join()
	}
	if w.oneIn(2) {
		w.heartbeat(m)
	}
	return true
}

// stop leaves some machines off for good.
func (w *world) stop(m *machine) bool {
	w.setState(m, fake.Stopping)
	if w.oneIn(2) {
		w.silence(m, w.aWhile())
	}
	w.after(w.untilCalm(pick(w.dice, 0, w.aWhile())), func() {
		w.setState(m, fake.Stopped)
		if !w.oneIn(4) {
			w.after(w.aWhile(), func() { w.boot(m) })
		}
	})
	return true
}

func (w *world) reboot(m *machine) bool {
	w.setState(m, fake.Stopped)
	w.after(w.untilCalm(w.between(0, 35*time.Second)), func() { w.boot(m) })
	return true
}

func (w *world) boot(m *machine) {
	if m.state != fake.Stopped {
		return
	}
	w.setState(m, fake.Running)
	w.silence(m, w.untilCalm(pick(w.dice, 0, w.between(0, 30*time.Second))))
	if w.oneIn(3) {
		w.jam(m)
	}
}

func (w *world) suspend(m *machine) bool {
	w.setState(m, fake.Suspended)
	w.after(w.aWhile(), func() { w.setState(m, fake.Running) })
	return true
}

func (w *world) partition(m *machine) bool {
	w.silence(m, w.aWhile())
	return true
}

func (w *world) silence(m *machine, d time.Duration) {
	w.note("machine", "for %v, %v is silent", d.Round(time.Millisecond), m)
	m.silentUntil = time.Now().Add(d)
}

// jam has a kubelet renew its Lease and do nothing else.
func (w *world) jam(m *machine) {
	if w.stockRBAC {
		return // Its Node would be Unknown, and nothing that the manager may read would say otherwise.
	}
	d := w.aWhile()
	w.note("machine", "for %v, %v posts no status", d.Round(time.Millisecond), m)
	m.stuckUntil = time.Now().Add(d)
}

func (w *world) sicken(m *machine) bool {
	m.unreadyUntil = time.Now().Add(w.aWhile())
	return true
}

func (w *world) stepClock(m *machine) bool {
	m.skew += pick(w.dice, -time.Hour, time.Hour)
	w.note("machine", "the clock of %v is off by %v", m, m.skew)
	return true
}

func (w *world) readdress(m *machine) bool {
	address := v1.NodeAddress{Type: v1.NodeInternalIP, Address: fmt.Sprint("10.1.0.", w.rng.IntN(256))}
	w.note("machine", "%v has the address %s", m, address.Address)
	w.cloud.SetAddresses(m.id, address, v1.NodeAddress{Type: v1.NodeHostName, Address: m.name})
	return true
}

func (w *world) killBystander() bool {
	m := pick(w.dice, filter(w.machines, func(m *machine) bool { return !m.ours() })...)
	switch {
	case m == nil:
		return false
	case m.role == excluded:
		w.setState(m, pick(w.dice, fake.Stopped, fake.Terminated))
	default:
		w.silence(m, w.untilCalm(w.between(time.Minute, 5*time.Minute)))
	}
	return true
}

func (w *world) scaleToZero() bool {
	workers := w.runningWorkers()
	for _, m := range workers {
		w.setState(m, fake.Vanished)
	}
	w.after(w.untilCalm(w.between(time.Minute, 4*time.Minute)), func() { w.join() })
	return len(workers) > 0
}

// race changes a Node while a write to it is on its way.
func (w *world) race(name string) {
	node := w.nodes.byName[name]
	if node == nil || w.during(kubeletsCutOff) {
		return
	}
	w.counts[racedWrite]++
	switch m := w.byUID[node.UID]; {
	case m.role == worker && w.oneIn(6):
		w.replace(m)
	case m.role == worker && w.oneIn(3):
		w.boot(m)
		m.silentUntil = time.Time{}
		w.heartbeat(m)
	default:
		w.changeNode(m, func(node *v1.Node) {
			removeTaint(node, otherTaint)
			node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: otherTaint, Value: node.ResourceVersion, Effect: v1.TaintEffectPreferNoSchedule})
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
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue, Reason: otherReason})
	})
	w.after(w.aWhile(), func() { w.changeStatus(m, func(node *v1.Node) { removeCondition(node, v1.NodeNetworkUnavailable) }) })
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
	report := must(disks.LookupDisks(background, cloudprovider.LookupDisksRequest{Instances: []cloudprovider.InstanceID{l.stranger()}}))
	must(0, disks.AttachDisk(background, cloudprovider.AttachDiskRequest{Disk: l.disk, Instance: l.stranger(), Device: report.Instances[0].DeviceNames[0]}))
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
