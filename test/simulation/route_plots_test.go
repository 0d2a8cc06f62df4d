package simulation

import (
	"fmt"
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

// routePlots are aimed at the rules for old evidence. Their cloud knows a route only by
// its destination.
func routePlots() []plot {
	staleFor := func(d time.Duration) func(*world) {
		return func(w *world) {
			w.arrangePauses()
			w.routeConflict, w.takeover = fake.OverwriteRoute, takeover{time.Minute, d}
		}
	}
	const every = 130 * time.Second
	return []plot{
		{
			name:   "plot: a route is repaired and a Node joins while the leader is paused at a listing",
			strike: onWorker((*world).repairInPause), every: every, arrange: staleFor(maxOverlap),
		},
		{
			name:   "plot: a Pod CIDR changes hands while the leader is paused",
			strike: (*world).reuseCIDRInPause, every: every, arrange: staleFor(0),
		},
		{
			name:   "plot: a Pod CIDR changes hands while the leader is paused before its create",
			strike: (*world).reuseCIDRBeforeCreate, every: every,
			// An earlier retry would fail in the pause, and a listing would follow.
			arrange: func(w *world) { staleFor(maxOverlap)(w); w.retryAfter = w.takeover.lasts + 6*time.Second },
		},
		{
			name:   "plot: namesakes replace machines while listings lag",
			strike: onWorker((*world).replace), every: 25 * time.Second, lasting: cloudLags,
			arrange: func(w *world) { w.routeConflict, w.lateRoutes, w.adapter = fake.OverwriteRoute, false, true },
		},
	}
}

// addGuest adds a worker that leaves again before the plot's next strike.
func (w *world) addGuest() *machine {
	m := w.addWorker(fmt.Sprint("guest", len(w.machines)))
	w.later(100*time.Second, func() {
		w.end(m)
		w.deleteNode(m)
	})
	return m
}

// repairInPause has the leader wake with a blackhole to delete, which its successor has
// replaced. If it lists again, it finds a route whose Node it has not seen.
func (w *world) repairInPause(m *machine) bool {
	for _, destination := range podCIDRs(w.nodeOf(m)) {
		blackhole := routeTo(destination, m)
		blackhole.Blackhole = true
		w.cloud.RemoveRoutes(destination)
		w.cloud.AddRoute(blackhole)
		w.tampered[destination] = true
		w.note("fault", "an outsider leaves %v with a blackhole", destination)
	}
	w.restart("before a listing")
	w.pauseAfter, w.pauseIn = string(fake.ListRoutes), 1
	w.when(func() bool { return w.process.Frozen() }, func() { w.addGuest() })
	return true
}

// reuseCIDRInPause has the leader wake with a route in mind that has been replaced.
func (w *world) reuseCIDRInPause() bool {
	m := w.addGuest()
	w.later(10*time.Second, func() {
		w.pause("before a Pod CIDR changes hands")
		w.end(m)
		w.deleteNode(m)
		w.addGuest()
	})
	return true
}

// reuseCIDRBeforeCreate has the leader wake with a create to retry, for a machine that
// still runs and no longer has a Node.
func (w *world) reuseCIDRBeforeCreate() bool {
	const throttled = 4 * time.Second
	w.cast(cloudThrottles, throttled)
	m := w.addGuest()
	w.later(throttled, func() {
		w.pause("before a Pod CIDR changes hands")
		w.deleteNode(m)
		w.silence(m, time.Until(w.calmAt))
		w.addGuest()
	})
	return true
}
