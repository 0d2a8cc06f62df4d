package cloudnode

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// stopPatience is how long a stop may take, or land late. GCE gives a guest two minutes.
const stopPatience = 3 * time.Minute

// controlPlaneRoles are the keys of the labels and taints that installers give such Nodes.
var controlPlaneRoles = []string{
	"node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/controlplane",
	"node-role.kubernetes.io/master", "node-role.kubernetes.io/etcd",
}

// stopProgress is what came of this process's attempts to stop a machine.
type stopProgress struct {
	// accepted says that the cloud took the call, and unsure that it may have.
	accepted, unsure bool
	// hold is why the last attempt ended without that. It stands until retryAt.
	hold     Decision
	retryAt  time.Time
	failures int
}

// decideRunning is for a Node that is not Ready while the cloud says that its machine runs.
func (s situation) decideRunning() verdict {
	v := decided(ActionNone, ReasonRunning, "%s", text.Gloss("The machine exists and may be running", s.status.Detail))
	if !s.stoppable() {
		return v
	}
	// A call that another process recorded may never have been sent, so that one is made again.
	if requestedAt, requested := stoppedAt(s.node); requested && s.stop.accepted {
		return s.awaitStop(requestedAt)
	}
	// Guard: a stop takes a long silence.
	if v.remaining = s.silenceToGo(s.silence.heardAt); v.remaining > 0 {
		return v
	}
	switch {
	case s.holdsVolume():
	case !s.drain.checked:
		return v
	// Guard: only a Node that holds a volume is stopped.
	case s.drain.attached == 0:
		v.Message += ", and is not worth stopping, since its Node holds no volume"
		return v
	}
	if v, held := s.holdStopForNode(); held {
		return v
	}
	// Guard: a partition stops nothing.
	if s.silence.partition != "" {
		return s.holdStop(ReasonPartition,
			"%s, which may be a partition; if their machines are off for good, delete those Nodes", s.silence.partition)
	}
	// Guard: silence counts only while heartbeats could be heard.
	if v.remaining = s.silenceToGo(s.silence.since); v.remaining > 0 {
		return v
	}
	switch {
	case s.now.Before(s.stop.retryAt):
		return verdict{s.stop.hold, s.stop.retryAt.Sub(s.now)}
	case s.anotherStop:
		return s.holdStop(ReasonStopInFlight, "another machine is being stopped")
	}
	return decided(ActionStop, ReasonSilent,
		"The Node has been silent for %v and holds a volume, so its machine %s is being powered off; "+
			"nothing will start it again, so start it in the cloud when you want the Node back",
		s.now.Sub(s.silence.heardAt).Truncate(time.Second), s.node.Spec.ProviderID)
}

// stoppable reports whether stopping is in question at all.
func (s situation) stoppable() bool {
	switch {
	// Guard: stopping is opt-in.
	case s.opts.StopSilentAfter == 0:
	case s.status.State != cloudprovider.InstancePresent, !nodes.IsUnknown(s.node):
	case s.node.Spec.ProviderID == "", s.justMoved():
	case hasTaint(s.node, fenceTaint()): // Its disks are free to move, and its machine may be booting.
	default:
		return true
	}
	return false
}

// awaitStop is for a machine that still runs after the cloud agreed to stop it.
func (s situation) awaitStop(requestedAt time.Time) verdict {
	if s.now.Sub(requestedAt) < stopPatience || s.opts.DryRun {
		return decided(ActionNone, ReasonRunning, "The machine is being stopped")
	}
	return decided(ActionHoldStop, ReasonStopStuck,
		"The cloud was asked to stop the machine at %s, and %s; "+
			"the Node is not fenced until it has stopped, so stop or terminate it in the cloud",
		requestedAt.Format(time.RFC3339), text.Gloss("it may still be running", s.status.Detail))
}

// silenceToGo returns how much longer a silence must last that counts from the given time.
func (s situation) silenceToGo(from time.Time) time.Duration {
	// With less, the other Nodes behind the same partition would not count as silent yet.
	needed := max(s.opts.StopSilentAfter, 2*s.opts.ConfirmAfter)
	if !s.offAt.IsZero() {
		from = timing.Later(from, s.known.since) // It has been started since.
	}
	return max(needed-s.now.Sub(from), 0)
}

func (s situation) holdsVolume() bool { return len(s.node.Status.VolumesAttached) > 0 }

// needsAttachments reports whether only VolumeAttachments can show that a stop is worthwhile.
func (s situation) needsAttachments() bool {
	return s.stoppable() && !s.holdsVolume() && s.silenceToGo(s.silence.heardAt) == 0
}

func (s situation) holdStopForNode() (v verdict, held bool) {
	switch {
	// Guard: a label exempts a Node from stopping.
	case isFenceExempt(s.node):
		return s.holdStop(ReasonExempt, "it has the label %s", FenceExemptLabel), true
	case isControlPlane(s.node):
		return s.holdStop(ReasonControlPlane, "it is part of the control plane"), true
	}
	return verdict{}, false
}

func (situation) holdStop(reason Reason, format string, args ...any) verdict {
	return decided(ActionHoldStop, reason, "The Node is silent, but its machine is not stopped: "+format, args...)
}

func isControlPlane(node *v1.Node) bool {
	return slices.ContainsFunc(controlPlaneRoles, func(key string) bool {
		return metav1.HasLabel(node.ObjectMeta, key) || nodes.Taint(node, key) != nil
	})
}

// stopRecordIsOver reports whether a Node has come back from a stop, or escaped it.
func (s situation) stopRecordIsOver() bool {
	at, recorded := stoppedAt(s.node)
	return recorded && isReady(s.node) && (s.offAt.After(at) || s.now.Sub(at) >= stopPatience)
}

// holdStopForLedger applies the rules about earlier stops. Previous is the Node of the
// latest, or nil if that is gone, and off says that its machine is known to have stopped.
func (s situation) holdStopForLedger(stops []stopEntry, previous *v1.Node, off bool) (v verdict, held bool) {
	if len(stops) == 0 {
		return verdict{}, false
	}
	last := stops[len(stops)-1]
	stuck := previous != nil && hasStopAnnotation(previous) && !isReady(previous)
	// Guard: one stop is in flight at a time.
	if last.UID != s.node.UID && !off && (stuck || s.now.Sub(last.At) < stopPatience) {
		v = s.holdStop(ReasonStopInFlight,
			"the machine of node %s has yet to stop; if it never does, terminate it", last.Node)
		v.remaining = min(max(s.now.Sub(last.At)/4, time.Second), s.opts.StoppedPeriod)
		return v, true
	}
	// Guard: stops have an hourly budget.
	if recent := withinHour(stops, s.now); len(recent) >= s.opts.MaxStopsPerHour {
		v = s.holdStop(ReasonTooManyStops,
			"%d others were stopped in the last hour; stop it yourself, or raise the option MaxStopsPerHour",
			len(recent))
		v.remaining = min(recent[0].At.Add(time.Hour).Sub(s.now), s.opts.StoppedPeriod)
		return v, true
	}
	return verdict{}, false
}

func withinHour(stops []stopEntry, now time.Time) []stopEntry {
	return slices.DeleteFunc(slices.Clone(stops), func(e stopEntry) bool { return now.Sub(e.At) >= time.Hour })
}
