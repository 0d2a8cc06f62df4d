package simulation

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/fake"
)

// stopPlots are aimed at the rules for stopping a silent machine.
func stopPlots() []plot {
	with := func(s stopping) func(*world) {
		return func(w *world) {
			w.arrangeFencing()
			w.stopping, w.extraWorkers = s, 2
		}
	}
	usual := with(stopping{stopAfter: time.Minute})
	return []plot{
		{
			name:   "plot: machines hang one after another",
			strike: onHolder((*world).hangUntilReplaced), every: 75 * time.Second, arrange: usual,
		},
		{
			name:   "plot: a machine hangs that must not be stopped",
			strike: onHolder((*world).hangUnstoppable), every: 130 * time.Second, arrange: usual,
		},
		{
			name:   "plot: a second machine is silent for a part of the time",
			strike: onHolder((*world).hangInCompany), every: 140 * time.Second, arrange: usual,
		},
		{
			name:   "plot: a machine hangs while another is stopping",
			strike: onHolder((*world).hangDuringStop), every: time.Hour,
			arrange: with(stopping{stopAfter: time.Minute, slowStops: true}),
		},
		{
			name:   "plot: a machine comes back unseen just before its stop",
			strike: onHolder((*world).returnUnseen), every: 140 * time.Second,
			arrange: with(stopping{stopAfter: 90 * time.Second}),
		},
		{
			name:   "plot: a machine comes back while the leader is paused before its stop",
			strike: onHolder((*world).returnInPause), every: 200 * time.Second,
			arrange: func(w *world) { usual(w); w.pauses, w.lateRoutes = true, false },
		},
		{
			name:   "plot: a large cluster has one partition after another",
			strike: func(w *world) bool { w.cutOffMany(); return true }, every: 150 * time.Second,
			arrange: func(w *world) { usual(w); w.extraWorkers = 8 },
		},
		{
			name:   "plot: every stop lands late",
			strike: onHolder((*world).hangAWhile), every: time.Hour,
			arrange: with(stopping{stopAfter: time.Minute, lateStops: true}),
		},
	}
}

// hangUntilReplaced keeps the number of silent Nodes at one, so that only the budget ends the stops.
func (w *world) hangUntilReplaced(m *machine) bool {
	w.hang(m, 70*time.Second)
	w.later(70*time.Second, func() { w.replace(m) })
	return true
}

// hangUnstoppable has a machine hang that is exempt, would be wiped, or holds no volume.
func (w *world) hangUnstoppable(m *machine) bool {
	const lasts = 80 * time.Second
	idle := filter(w.runningWorkers(), func(m *machine) bool { return !w.hosts[m.name] })
	switch turn := w.counts[w.plot.name] % 3; {
	case turn == 0 && len(idle) > 0:
		w.silence(pick(w.dice, idle...), w.untilCalm(lasts))
		return true
	case turn == 1:
		w.cloud.SetStop(m.id, pick(w.dice, fake.StopWipes, fake.StopDestroys), 0)
	default:
		w.cloud.SetStop(m.id, fake.StopKeeps, 0)
		m.exempt = true
		w.changeNode(m, func(node *v1.Node) {
			metav1.SetMetaDataLabel(&node.ObjectMeta, cloudnode.FenceExemptLabel, "true")
		})
	}
	w.hang(m, lasts)
	return true
}

// hangInCompany has another Node fall silent that may not be Unknown yet when the stop
// comes due, and come back first.
func (w *world) hangInCompany(m *machine) bool {
	other := pick(w.dice, slices.DeleteFunc(w.runningWorkers(), func(other *machine) bool { return other == m })...)
	if other == nil {
		return false
	}
	w.hang(m, 110*time.Second)
	delay := w.between(0, 35*time.Second)
	w.later(delay, func() { w.silence(other, w.untilCalm(70*time.Second-delay)) })
	return true
}

// hangDuringStop has a person delete the first Node, so that two are never silent at once.
func (w *world) hangDuringStop(m *machine) bool {
	w.hang(m, time.Hour)
	w.when(func() bool { return m.state == fake.Stopping }, func() {
		w.deleteNode(m)
		w.later(time.Minute, func() {
			onHolder(func(w *world, next *machine) bool { w.hang(next, 4*time.Minute); return true })(w)
		})
	})
	return true
}

// returnUnseen stalls the watch so late that the other Nodes do not count as silent yet.
func (w *world) returnUnseen(m *machine) bool {
	lasts := w.stopAfter - 8*time.Second
	w.heartbeat(m)
	w.hang(m, lasts)
	w.later(lasts, func() {
		for _, other := range filter(w.machines, func(other *machine) bool { return other != m }) {
			w.heartbeat(other)
		}
		w.stallFor("leases", 20*time.Second)
		w.renewOnly(m, 20*time.Second)
	})
	return true
}

// returnInPause pauses the leader at its last read, which follows its record of the stop.
func (w *world) returnInPause(m *machine) bool {
	w.hang(m, 3*time.Minute)
	w.whenNode(m, func(node *v1.Node) bool {
		return isUnknown(node) && metav1.HasAnnotation(node.ObjectMeta, cloudnode.StoppedAtAnnotation)
	}, func() {
		w.pauseAfter, w.pauseIn = "get leases", 1
		w.later(time.Second, func() { w.renewOnly(m, time.Minute) })
	})
	return true
}
