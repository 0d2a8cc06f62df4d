package simulation

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
)

// This file has the incidents that befall machines.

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

// scaleToZero may leave a machine that is cut off. It shows a new process that its
// account is right, although no Node is Ready.
func (w *world) scaleToZero() bool {
	workers := w.runningWorkers()
	if name := w.freeName(); name != "" && w.oneIn(2) {
		w.silence(w.addWorker(name), w.untilCalm(4*time.Minute))
		w.crashAtDeletion = true
	}
	for _, m := range workers {
		w.setState(m, fake.Vanished)
	}
	w.after(w.untilCalm(w.between(time.Minute, 4*time.Minute)), func() { w.join() })
	return len(workers) > 0
}
