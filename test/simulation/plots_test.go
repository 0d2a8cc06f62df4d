package simulation

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

// Some guards matter only if several things happen in one order, within seconds. Random
// incidents would take thousands of seeds to do that, so some seeds follow a plot.

// plotEvery is the share of the seeds that do. The plots take turns, so that the usual
// seeds have each several times.
const plotEvery = 4

// plot is an aimed incident, which is repeated in place of the random ones.
type plot struct {
	name string
	// strike reports false if the plot cannot begin yet.
	strike func(*world) bool
	// every leaves time for one strike to run its course.
	every time.Duration
	// arrange changes the drawn setting to one in which the plot can unfold.
	arrange func(*world)
	// lasting is a spell that lasts throughout, or empty.
	lasting spell
}

func plots() []plot {
	return slices.Concat(stopPlots(), nodePlots(), diskPlots(), routePlots(), servicePlots())
}

// drawPlot is called once the setting is drawn.
func (w *world) drawPlot() {
	if all := plots(); w.seed%plotEvery == 0 {
		w.plot = &all[w.seed/plotEvery%uint64(len(all))]
		w.stopping, w.anchored, w.wrongRegion = stopping{}, false, false
		w.plot.arrange(w)
	}
}

func (w *world) arrangeFencing() { w.stockRBAC, w.fence, w.trustShutdown = false, true, w.adapter }

func (w *world) arrangePauses() { w.pauses, w.lateRoutes = true, false }

func (w *world) planPlot() {
	w.note("world", "%s", w.plot.name)
	if w.plot.lasting != "" {
		w.cast(w.plot.lasting, time.Until(w.calmAt))
	}
	w.after(w.between(45*time.Second, time.Minute), w.strikePlot) // By then the disks are mounted.
}

func (w *world) strikePlot() {
	if time.Until(w.calmAt) < time.Minute {
		return
	}
	next := syncPeriod
	if w.cue = nil; w.plot.strike(w) {
		w.counts[w.plot.name]++
		next = w.plot.every
	}
	w.after(next, w.strikePlot)
}

// cue is a plot's next step, which waits for the controllers to get somewhere.
type cue struct {
	reached func() bool
	act     func()
	dice    dice
}

// when has act follow the controllers' request that makes reached true, with nothing in between.
func (w *world) when(reached func() bool, act func()) { w.cue = &cue{reached, act, w.split()} }

// whenNode is when, for a state of a machine's Node.
func (w *world) whenNode(m *machine, reached func(*v1.Node) bool, act func()) {
	w.when(func() bool { return w.nodeOf(m) != nil && reached(w.nodeOf(m)) }, act)
}

func (w *world) takeCue() {
	if c := w.cue; c != nil && time.Now().Before(w.calmAt) && c.reached() {
		w.cue, w.dice = nil, c.dice
		c.act()
	}
}

// later is after, for a step of a fault, which must not outlast calmAt.
func (w *world) later(d time.Duration, act func()) { w.after(w.untilCalm(d), act) }

// onHolder aims an incident at a running worker that has a disk mounted.
func onHolder(strike func(*world, *machine) bool) func(*world) bool {
	return func(w *world) bool {
		m := pick(w.dice, filter(w.runningWorkers(), func(m *machine) bool { return len(m.mounts) > 0 })...)
		return m != nil && strike(w, m)
	}
}

// renewOnly has a machine heard at once, and for a while only by its Lease. Its Node
// keeps its version, so no precondition of a write shows that it is back.
func (w *world) renewOnly(m *machine, d time.Duration) {
	w.note("machine", "for %v, %v renews its Lease and posts no status", d, m)
	m.silentUntil, m.stuckUntil = time.Time{}, time.Now().Add(w.untilCalm(d))
	w.heartbeat(m)
}
