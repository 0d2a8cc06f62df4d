package simulation

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	ruleHeard     rule = "no machine that could be heard is stopped"
	rulePartition rule = "a partition stops nothing"
	ruleStopPace  rule = "one stop is in flight, and three are made an hour"
	ruleFinish    rule = "only the evicted Pods of a fenced Node are finished"

	stoppedMachine = "ccmkit stops a machine"
	finishedPod    = "ccmkit finishes a Pod"
	hungHolder     = "met: a machine hangs with a disk mounted"
	lateStop       = "met: a stop lands after its caller has gone"

	smallPartition    = "met: a partition of several Nodes, and at most a fifth"
	largePartition    = "met: a partition of more than a fifth of the Nodes"
	wholePartition    = "met: a partition of every worker"
	suddenPartition   = "met: a partition that comes within seconds"
	creepingPartition = "met: a partition that takes one Node after another"
)

const (
	stopsPerHour = 3
	// stopPatience is how long a stop is in flight at least, unless the cloud shows its end.
	stopPatience = 3 * time.Minute
	// leaseReadToStop and nodeWriteToStop are the most that those may precede the call.
	leaseReadToStop = 5 * time.Second
	nodeWriteToStop = 10 * time.Second
	// nodeReadToFinish is the same for the write that finishes a Pod, which then has to travel.
	nodeReadToFinish = 2*time.Second + maxRequest
	// A Node counts as silent after missedBeat. A watch may stall for as long again
	// before that shows.
	missedBeat = 15*time.Second + maxRequest
	// censusPeriod is how often the silent Nodes are counted.
	censusPeriod = 2 * time.Second
)

// checkStop judges a stop as it is sent. Once it is, the machine may well come back.
func (w *world) checkStop(p *process, m *machine, node *v1.Node) {
	if m == nil || m.role != worker || m.exempt || w.stopAfter == 0 {
		w.breaks(ruleBystander, "the machine of Node %s was to be stopped", node.Name)
		return
	}
	unseen := leaseReadToStop
	if m.noLease {
		unseen = nodeWriteToStop
	}
	switch last := m.lastBeatBefore(time.Now().Add(-unseen)); {
	case time.Since(last.at) < w.stopAfter:
		w.breaks(ruleHeard, "%v was heard %v ago", m, time.Since(last.at))
	case !last.lapsed:
		w.breaks(ruleHeard, "%v was silent only while the API server was away", m)
	case time.Since(p.started) < w.stopAfter:
		w.breaks(ruleHeard, "the process has listened for %v for %v", m, time.Since(p.started))
	}
	w.checkPartition(p, node)

	for _, other := range w.machines {
		since := other.stoppingSince
		unsettled := !since.IsZero() && other.saidOff.Before(since) && other.saidGone.Before(since) && !other.ended()
		// It may have landed late, and its time runs from the call.
		if other != m && unsettled && time.Since(other.stopSent) < stopPatience-nodeWriteToStop-maxRequest {
			w.breaks(ruleStopPace, "%v was to be stopped while %v was stopping", m, other)
		}
	}
	m.stopSent = time.Now()
}

// checkPartition wants none at the call, nor in the time that counted as silence.
func (w *world) checkPartition(p *process, node *v1.Node) {
	now, surely := time.Now(), 2*missedBeat+censusPeriod
	for ago := censusPeriod; ago < w.stopAfter-missedBeat-2*censusPeriod; ago += censusPeriod {
		w.checkShare(p, "", now.Add(-ago), surely)
	}
	if time.Since(w.staleUntil) > missedBeat {
		surely = missedBeat
	}
	w.checkShare(p, "", now, surely)
	if zone := node.Labels[v1.LabelTopologyZone]; zone != "" && now.After(w.staleUntil) {
		w.checkShare(p, zone, now, surely)
	}
}

// checkShare counts as silent only the Nodes with Leases that the process knows. All that
// it may have known at that time count towards the whole.
func (w *world) checkShare(p *process, zone string, at time.Time, quiet time.Duration) {
	var silent []*machine
	all := 0
	for _, m := range w.machines {
		node := w.nodeOf(m)
		if node == nil && at.Equal(time.Now()) && at.Sub(w.staleUntil) > 0 ||
			zone != "" && (node == nil || node.Labels[v1.LabelTopologyZone] != zone) {
			continue
		}
		all++
		_, known := p.seen.Load(m.uid)
		if node != nil && known && !m.noLease && at.Sub(m.lastBeatBefore(at).at) > quiet &&
			node.CreationTimestamp.Time.Before(at.Add(-quiet)) {
			silent = append(silent, m)
		}
	}
	if len(silent) > 1 && 5*len(silent) > all {
		w.breaks(rulePartition, "%v ago, %v were silent among %d Nodes (zone %q)", time.Since(at), silent, all, zone)
	}
}

// checkBudget relies on a seed being shorter than an hour.
func (w *world) checkBudget(m *machine) {
	if !slices.Contains(w.poweredOff, m) {
		w.poweredOff = append(w.poweredOff, m)
	}
	if len(w.poweredOff) > stopsPerHour {
		w.breaks(ruleStopPace, "%v were stopped", w.poweredOff)
	}
}

// podFinished ends the Pod at once, as the delete that follows would if the fake had grace periods.
func (w *world) podFinished(pod *v1.Pod) {
	w.counts[finishedPod]++
	node := w.nodes.byName[pod.Spec.NodeName]
	switch {
	case pod.DeletionTimestamp == nil:
		w.breaks(ruleFinish, "Pod %s was not being deleted", pod.Name)
	case node == nil, time.Since(w.byUID[node.UID].readinessChanged) <= nodeReadToFinish:
	case !isOutOfService(node) || nodes.Readiness(node) == v1.ConditionTrue:
		w.breaks(ruleFinish, "Pod %s is on a Node that has %s", pod.Name, describeNode(node))
	}
	w.after(time.Millisecond, func() {
		if pod := w.pods.byName[pod.Name]; pod != nil && pod.DeletionTimestamp != nil {
			w.removePod(pod)
		}
	})
}
