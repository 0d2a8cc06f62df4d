package simulation

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
)

// nodePlots are aimed at the rules for marking, fencing and deleting a Node.
func nodePlots() []plot {
	fencing := (*world).arrangeFencing
	return []plot{
		{
			name:   "plot: a machine boots while the leader is paused before its fence",
			strike: onWorker((*world).bootInPause), every: 110 * time.Second,
			arrange: func(w *world) { fencing(w); w.arrangePauses() },
		},
		{
			name:   "plot: a person lifts a fence unseen",
			strike: onHolder((*world).liftFence), every: 110 * time.Second, arrange: fencing,
		},
		{
			name:   "plot: a machine that is not ready stops",
			strike: onWorker((*world).stopSick), every: 90 * time.Second, arrange: fencing,
		},
		{
			name:   "plot: a kubelet outlives its stopped machine, and then falls silent",
			strike: onWorker((*world).outliveStop), every: 210 * time.Second, arrange: fencing,
		},
		{
			name:   "plot: the cloud calls a machine stopped whose Lease alone is renewed",
			strike: onWorker((*world).denyJammed), every: 130 * time.Second, arrange: fencing,
		},
		{
			name:   "plot: stalled watches hide heartbeats",
			strike: onHolder((*world).hideHeartbeats), every: 140 * time.Second,
			arrange: func(w *world) { w.stockRBAC, w.manageTaints, w.leaselessIn = false, false, 2 },
		},
		{
			name:   "plot: machines end while others write to their Nodes",
			strike: onWorker((*world).terminate), every: 30 * time.Second, lasting: races,
			arrange: func(w *world) { w.anchored = true },
		},
		{
			name:   "plot: the process keeps dying while no Node is Ready",
			strike: onWorker((*world).vanishUnwitnessed), every: time.Hour,
			arrange: func(w *world) { w.extraWorkers = 2 },
		},
	}
}

func (w *world) bootInPause(m *machine) bool {
	w.setState(m, fake.Stopped)
	w.whenNode(m, isShutDown, func() {
		// One read of the Lease goes with the second answer, and the next is the last before the fence.
		w.pauseAfter, w.pauseIn = "get leases", 2
		w.when(w.process.Frozen, func() {
			w.later(time.Second, func() {
				w.setState(m, fake.Running)
				w.renewOnly(m, 5*time.Minute)
			})
		})
	})
	w.later(90*time.Second, func() { w.boot(m) })
	return true
}

// liftFence leaves a Pod terminating on a Node that only a stale cache calls fenced.
func (w *world) liftFence(m *machine) bool {
	w.setState(m, fake.Stopped)
	w.whenNode(m, isOutOfService, func() {
		w.stallFor("nodes", 20*time.Second)
		w.changeNode(m, func(node *v1.Node) { removeTaint(node, v1.TaintNodeOutOfService) })
		for _, pod := range w.podsOn(m.name) {
			w.later(2*time.Second, func() { w.deletePod(pod.Name) })
		}
	})
	w.later(70*time.Second, func() { w.boot(m) })
	return true
}

// stopSick has the cloud asked about a machine, and say that it is off, before its Node is Unknown.
func (w *world) stopSick(m *machine) bool {
	m.unreadyUntil = time.Now().Add(w.untilCalm(time.Minute))
	w.later(w.between(heartbeatPeriod, 2*heartbeatPeriod), func() { w.setState(m, fake.Stopped) })
	w.later(time.Minute, func() { w.boot(m) })
	return true
}

// outliveStop is what the controllers see when a new machine adopts a stopped one's Node.
func (w *world) outliveStop(m *machine) bool {
	const heard, silent = 90 * time.Second, 100 * time.Second
	if !w.mayLieAbout(m) {
		return false
	}
	m.lie = lie{status: stopped, stubborn: true, until: time.Now().Add(w.untilCalm(heard + silent))}
	m.unreadyUntil = m.lie.until
	w.note("fault", "for %v, the cloud calls %v stopped", heard+silent, m)
	w.later(heard, func() {
		w.silence(m, w.untilCalm(silent))
		if time.Now().Before(w.calmAt) && w.oneIn(2) {
			w.kill("while a doubted Node is silent")
		}
	})
	return true
}

// denyJammed leaves the Lease as the only sign of life, and two answers fit between its renewals.
func (w *world) denyJammed(m *machine) bool {
	if !w.mayLieAbout(m) || m.noLease {
		return false
	}
	w.silence(m, w.untilCalm(2*time.Minute))
	w.whenNode(m, isUnknown, func() {
		m.lie = lie{status: stopped, until: w.calmAt}
		w.note("fault", "whenever it is heard, the cloud calls %v stopped", m)
		w.renewOnly(m, time.Minute)
	})
	return true
}

// hideHeartbeats makes a Node seem silent that is not, or Unknown when it is back.
func (w *world) hideHeartbeats(m *machine) bool {
	if w.oneIn(2) {
		w.stallFor("leases", 90*time.Second)
		return true
	}
	w.silence(m, w.untilCalm(gracePeriod+5*time.Second))
	w.when(func() bool { return !slices.ContainsFunc(w.podsOn(m.name), isPodReady) }, func() {
		w.stallFor("nodes", time.Minute)
		w.stallFor("leases", time.Minute)
	})
	return true
}

// vanishUnwitnessed spares one machine, which shows each new process that its account is right.
func (w *world) vanishUnwitnessed(spared *machine) bool {
	for _, m := range w.machines {
		w.silence(m, time.Until(w.calmAt))
	}
	w.later(2*gracePeriod, func() {
		w.kill("while no Node is Ready")
		for _, m := range filter(w.runningWorkers(), func(m *machine) bool { return m != spared }) {
			w.setState(m, fake.Vanished)
		}
		w.crashAtDeletion = true
	})
	return true
}
