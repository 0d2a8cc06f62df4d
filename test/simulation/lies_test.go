package simulation

import (
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

var (
	notFound   = cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Detail: "not found"}
	terminated = cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Terminated: true, Detail: "terminated"}
	stopped    = cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped, Detail: "stopped"}
)

// lie is a wrong answer about a machine. Each machine has one at most, since two
// could confirm each other.
type lie struct {
	status cloudprovider.InstanceStatus
	// A brief lie lasts from the first question. Any other goes on while the
	// kubelet is heard. Both end at until.
	brief time.Duration
	until time.Time
	// A stubborn one goes on while the kubelet is silent, too.
	stubborn bool
}

func (l *lie) applies(m *machine) bool {
	now := time.Now()
	switch {
	case !now.Before(l.until) || m.ended():
		return false
	case l.stubborn:
	case l.brief == 0:
		return len(m.beats) > 0 && now.Sub(m.lastBeatBefore(now).at) <= heartbeatPeriod
	case l.status == stopped && m.stopped:
		return false // It could confirm an answer that lags.
	case now.Add(l.brief).Before(l.until):
		l.until = now.Add(l.brief)
	}
	return true
}

func (l *lie) kind() string {
	if l.brief == 0 {
		return liedAtLength
	}
	return liedBriefly
}

func (w *world) mayLieAbout(m *machine) bool {
	return !w.wrongRegion && m.lie == lie{} && m.unlistedUntil.IsZero()
}

func (w *world) lieBriefly(m *machine) bool {
	if !w.mayLieAbout(m) {
		return false
	}
	m.lie = lie{status: pick(w.dice, notFound, terminated, stopped), brief: maxLieThatDeletes, until: w.calmAt}
	if w.fences() && m.lie.status != notFound {
		m.lie.brief = maxLieThatFences
	}
	w.note("fault", "for %v from the next question, the cloud calls %v %s", m.lie.brief, m, m.lie.status.Detail)
	w.silence(m, w.untilCalm(w.between(30*time.Second, 2*time.Minute)))
	return true
}

func (w *world) lieAtLength(m *machine) bool {
	if !w.mayLieAbout(m) {
		return false
	}
	m.lie = lie{status: pick(w.dice, notFound, terminated, stopped), until: w.calmAt}
	if w.stockRBAC {
		m.lie.status = notFound // With no Lease to contradict it, "terminated" is believed.
	}
	w.note("fault", "whenever it is heard, the cloud calls %v %s", m, m.lie.status.Detail)
	if w.oneIn(2) {
		return w.sicken(m)
	}
	d := w.untilCalm(w.between(time.Minute, 90*time.Second))
	w.silence(m, d)
	w.after(d, func() { w.jam(m) })
	return true
}

// loseRegion strikes once, and cuts a machine off so that the cloud is asked.
func (w *world) loseRegion() bool {
	if !w.wrongRegion || !w.spells[wrongRegion].IsZero() {
		return false
	}
	w.cast(wrongRegion, w.aWhile())
	onWorker((*world).partition)(w)
	return true
}

// loseAccount restarts the manager with credentials that find nothing, mostly while no
// Node is Ready.
func (w *world) loseAccount() bool {
	lasts := w.restartDuring(wrongAccount)
	how := pick(w.dice, "silent", "silent", "not ready", "as it is")
	for _, m := range w.runningWorkers() {
		switch how {
		case "silent":
			w.silence(m, lasts)
		case "not ready":
			m.unreadyUntil = time.Now().Add(lasts)
		}
	}
	return true
}
