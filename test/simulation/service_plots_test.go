package simulation

import "time"

// servicePlots are aimed at the rules for deleting a load balancer.
func servicePlots() []plot {
	return []plot{{
		name:   "plot: a Service wants its load balancer back while the leader is paused before the delete",
		strike: (*world).retractInPause, every: 130 * time.Second,
		arrange: func(w *world) {
			w.arrangePauses()
			w.balanced, w.takeover = true, takeover{time.Minute, maxOverlap}
		},
	}}
}

// retractInPause pauses the leader at the patch that is its last look at the Service.
func (w *world) retractInPause() bool {
	w.createService()
	w.later(20*time.Second, func() {
		all := w.services.all()
		if len(all) == 0 {
			return // Its owner has lost patience.
		}
		name := pick(w.dice, all...).Name
		w.pauseAfter, w.pauseIn = "patch services", 1
		w.changeType(name)
		w.later(3*time.Second, func() { w.changeType(name) })
	})
	return true
}
