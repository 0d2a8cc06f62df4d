package simulation

import (
	"slices"
	"time"
)

// spell is a fault that lasts a while.
type spell string

const (
	cloudSlow         spell = "the cloud is slow"
	cloudHangs        spell = "cloud calls hang"
	cloudThrottles    spell = "the cloud throttles"
	cloudFlaky        spell = "cloud calls fail at random"
	cloudDown         spell = "the cloud is down"
	cloudLosesReplies spell = "the cloud loses replies"
	cloudLags         spell = "the cloud's answers lag"
	wrongRegion       spell = "the cloud knows nobody"
	wrongAccount      spell = "a new process has another account's credentials"
	wrongCluster      spell = "a new process has another cluster's kubeconfig"

	apiSlow         spell = "the API server is slow"
	apiFlaky        spell = "API requests fail at random"
	apiLosesReplies spell = "the API server loses replies"
	apiRefuses      spell = "the API server refuses the controllers"
	apiHangs        spell = "the controllers' API requests hang"
	apiOnlyReads    spell = "the API server takes no writes"
	kubeletsCutOff  spell = "the API server is away for everyone"
	races           spell = "others write to a Node just ahead of the controllers"
)

// symptoms are faults as the controllers meet them. An incident may pass without one.
const (
	refusedCall        = "met: a cloud call is refused"
	lostCloudReply     = "met: the reply to a cloud write is lost"
	lateWrite          = "met: a cloud write lands after its caller has gone"
	staleListing       = "met: a listing is out of date"
	liedBriefly        = "met: a lie about a silent machine"
	liedAtLength       = "met: a lie about a heartbeating machine"
	missedMachine      = "met: a machine that exists is not found"
	heldDisk           = "met: a disk is held outside the cluster"
	refusedWrite       = "met: an API write fails"
	lostAPIReply       = "met: the reply to an API write is lost"
	racedWrite         = "met: a Node changes just ahead of a write"
	diedAtWrite        = "met: the process dies at a write"
	pausedAtCall       = "met: the leader is paused just after a call"
	wokeDeposed        = "met: a former leader wakes beside its successor"
	deposedWrite       = "met: a former leader writes"
	discoveredAdoption = "met: an adopted Node is heard while the cloud denies its machine"
)

var symptoms = []string{
	refusedCall, lostCloudReply, lateWrite, staleListing, liedBriefly, liedAtLength, missedMachine, heldDisk,
	refusedWrite, lostAPIReply, racedWrite, diedAtWrite, pausedAtCall, wokeDeposed, deposedWrite, discoveredAdoption,
	hungHolder, lateStop, smallPartition, largePartition, wholePartition, suddenPartition, creepingPartition,
}

func (w *world) during(s spell) bool { return time.Now().Before(w.spells[s]) }

func (w *world) cast(s spell, d time.Duration) {
	w.note("fault", "for %v, %s", d.Round(time.Millisecond), s)
	if until := time.Now().Add(d); until.After(w.spells[s]) {
		w.spells[s] = until
	}
}

// incident is one kind of thing that goes wrong.
type incident struct {
	name string
	// strike reports false if the incident is not possible now.
	strike func(*world) bool
}

var pauseAtCall = incident{"the leader is paused at a call", (*world).pauseAtCall}

func incidents() []incident {
	all := []incident{
		{"a machine joins", (*world).join},
		{"a new machine is not listed yet", (*world).joinUnlisted},
		{"a machine ends", onWorker((*world).terminate)},
		{"a namesake replaces a machine", onWorker((*world).replace)},
		{"a Node is deleted and registers again", onWorker((*world).reregister)},
		{"a machine stops", onWorker((*world).stop)},
		{"a machine reboots", onWorker((*world).reboot)},
		{"a machine is suspended", onWorker((*world).suspend)},
		{"a machine is cut off", onWorker((*world).partition)},
		{"a kubelet is not ready", onWorker((*world).sicken)},
		{"a clock steps", onWorker((*world).stepClock)},
		{"an address changes", onWorker((*world).readdress)},
		{"a Node that is not ours dies", (*world).killBystander},
		{"every machine ends", (*world).scaleToZero},
		{"a namesake adopts a Node", onWorker((*world).adopt)},
		{"etcd is restored", (*world).restore},

		{"the cloud lies about a silent machine", onWorker((*world).lieBriefly)},
		{"the cloud lies about a heartbeating machine", onWorker((*world).lieAtLength)},
		{string(wrongRegion), (*world).loseRegion},
		{string(wrongAccount), once(wrongAccount, (*world).loseAccount)},
		{string(wrongCluster), once(wrongCluster, func(w *world) bool { return w.restartDuring(wrongCluster) > 0 })},

		{"an outsider changes a route", (*world).tamperWithRoute},
		{"an outsider detaches a disk", (*world).freeDisk},
		{"an outsider takes a disk", (*world).covetDisk},
		{"a person fences a Node", onWorker((*world).fenceByHand)},
		{"a network plugin sets NetworkUnavailable", onWorker((*world).holdNetwork)},
		{"a Pod is deleted", (*world).recreatePod},
		{"a Pod is replaced in a rolling update", (*world).surgePod},

		{"the controllers are cut off", func(w *world) bool { return w.cutOffControllers(w.aWhile()) }},
		{string(kubeletsCutOff), (*world).loseAPIServer},
		{"watches break", func(w *world) bool { w.note("fault", "watches break"); w.breakWatches(); return true }},
		{"a watch stalls", (*world).stall},
		{"the leader is paused", func(w *world) bool { return w.pause("at random") }},
		pauseAtCall,
		{"the process dies", func(w *world) bool { w.kill("at random"); return true }},
		{"the process dies at a write", func(w *world) bool { w.crashIn = pick(w.dice, 1, 1, 2, 3, 5); return true }},
		{"the process dies at an attach that nobody wants", func(w *world) bool {
			w.crashAtAttach = true
			return w.recreatePod()
		}},
	}
	for _, s := range []spell{
		cloudSlow, cloudHangs, cloudThrottles, cloudFlaky, cloudDown, cloudLosesReplies, cloudLags, apiSlow, apiFlaky,
		apiLosesReplies, races,
	} {
		all = append(all, incident{string(s), func(w *world) bool { w.cast(s, w.aWhile()); return true }})
	}
	return all
}

// once lets a spell be cast in a third of the seeds, and once only, since the controllers
// can do little else while it lasts.
func once(s spell, strike func(*world) bool) func(*world) bool {
	return func(w *world) bool { return newDice(w.seed, string(s)).oneIn(3) && w.spells[s].IsZero() && strike(w) }
}

// planIncidents draws from a part of all kinds, so that in each seed a few
// combinations come up often rather than all of them seldom.
func (w *world) planIncidents() {
	if w.oneIn(3) {
		// Lag does harm only together with something else.
		w.cast(cloudLags, time.Until(w.calmAt))
	}
	share := pick(w.dice, 1, 2, 3, 5)
	kinds := filter(incidents(), func(incident) bool { return w.oneIn(share) })
	if w.pauses {
		// A pause must hit one call of many to matter.
		kinds = append(kinds, slices.Repeat([]incident{pauseAtCall}, len(kinds)/3+1)...)
	}
	gap := pick(w.dice, 15*time.Second, 30*time.Second, 45*time.Second)
	for at := w.between(0, gap); at < time.Until(w.calmAt)-time.Second && len(kinds) > 0; at += w.between(0, gap) {
		i := pick(w.dice, kinds...)
		w.after(at, func() {
			if i.strike(w) {
				w.counts[i.name]++
			}
		})
	}
}

// aWhile draws the length of a fault, from a blip to minutes.
func (w *world) aWhile() time.Duration {
	return w.untilCalm(w.between(time.Second, pick(w.dice, 20*time.Second, 90*time.Second, 5*time.Minute)))
}

func (w *world) cutOffControllers(d time.Duration) bool {
	if w.oneIn(2) {
		w.cast(apiRefuses, d)
		w.breakWatches()
	} else {
		w.cast(apiHangs, d)
		w.stallWatches("", d)
	}
	return true
}

func (w *world) loseAPIServer() bool {
	if time.Since(w.spells[kubeletsCutOff]) < outageGap || w.hasUndiscoveredAdopter() {
		return false
	}
	d := w.aWhile()
	w.cast(kubeletsCutOff, d)
	if w.oneIn(3) {
		w.cast(apiOnlyReads, d)
		return true
	}
	return w.cutOffControllers(d)
}

func (w *world) stall() bool {
	w.stallFor(pick(w.dice, "nodes", "nodes", "leases", "leases", "pods", "volumeattachments", "csinodes"), w.aWhile())
	return true
}

func (w *world) stallFor(resource string, d time.Duration) {
	d = w.untilCalm(d)
	w.note("fault", "for %v, watches of %s stall", d.Round(time.Millisecond), resource)
	w.stallWatches(resource, d)
}
