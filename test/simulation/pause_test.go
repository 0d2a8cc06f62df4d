package simulation

import (
	"time"

	"github.com/ccmkit/ccmkit/fake"
)

// This file freezes the leader as SIGSTOP would, and wakes it beside its successor.

const (
	// leaseDuration is how long a standby waits before it takes over.
	leaseDuration = 15 * time.Second
	// maxOverlap is how long a former leader may act before it finds out.
	maxOverlap = 30 * time.Second
)

// takeover says how long each pause of a plot lasts, and how long the leader's caches then
// stay stale. A successor always takes over. With the zero value, all that is drawn.
type takeover struct{ lasts, stale time.Duration }

// pausePoints are the calls after which a pause hurts most, each with an incident that
// brings one about and then makes its evidence untrue.
var pausePoints = []struct {
	call    string
	provoke func(*world) bool
}{
	{string(fake.DetachDisk), (*world).recreatePod},
	{string(fake.AttachDisk), (*world).recreatePod},
	{string(fake.LookupDisks), (*world).recreatePod},
	{"get volumeattachments", (*world).recreatePod},
	{string(fake.LookupInstances), onWorker((*world).stop)},
	{"get leases", onWorker((*world).stop)},
	{"get leases", onWorker((*world).partition)},
	{"get nodes", onWorker((*world).partition)},
	{string(fake.ListRoutes), onWorker((*world).reregister)},
	{string(fake.ListRoutes), onWorker((*world).reboot)},
	{string(fake.DeleteRoute), onWorker((*world).reregister)},
	{string(fake.CreateRoute), onWorker((*world).replace)},
}

func (w *world) pauseAtCall() bool {
	if !w.pauses {
		return false
	}
	point := pick(w.dice, pausePoints...)
	w.pauseAfter, w.pauseIn = point.call, pick(w.dice, 1, 1, 1, 2, 2, 3, 4, 6)
	return point.provoke(w)
}

// landed is told of each call as it takes effect. The leader may be paused here, before
// it reads the reply.
func (w *world) landed(p *process, call string) {
	if p != w.process || call != w.pauseAfter {
		return
	}
	if w.pauseIn--; w.pauseIn == 0 && w.pause("just after "+call) {
		w.counts[pausedAtCall]++
	}
}

// pause lets a successor take over after some pauses, and after others not.
func (w *world) pause(when string) bool {
	p, d := w.process, w.between(time.Second, pick(w.dice, 30*time.Second, 2*time.Minute, 4*time.Minute))
	stale, succeeded := pick(w.dice, 0, w.between(0, time.Second), w.between(0, maxOverlap)), !w.oneIn(4)
	if t := w.takeover; t.lasts > 0 {
		d, stale, succeeded = t.lasts+w.between(0, time.Second), t.stale, true
	}
	if d = w.untilCalm(d); !w.pauses || d == 0 || p.dead() || p.Frozen() || w.deposed != nil {
		return false
	}
	w.note("process", "is paused for %v, %s", d.Round(time.Millisecond), when)
	p.Freeze()
	w.cachesStaleFor(d + stale + time.Second)
	if d > leaseDuration && succeeded {
		w.after(leaseDuration, func() {
			if !p.dead() {
				w.deposed = p
				w.startProcess()
			}
		})
	}
	w.after(d, func() { w.wake(p, stale) })
	return true
}

func (w *world) wake(p *process, stale time.Duration) {
	if p.dead() {
		return
	}
	w.note("process", "wakes, with caches that stay stale for %v (deposed: %t)", stale.Round(time.Millisecond),
		p == w.deposed)
	p.awakeSince = time.Now()
	p.Wake(stale)
	if p == w.deposed {
		w.counts[wokeDeposed]++
		w.after(w.between(time.Second, maxOverlap), func() {
			w.note("process", "the former leader exits")
			w.stopProcess(p)
			w.deposed = nil
		})
	}
}
