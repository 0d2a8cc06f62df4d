package cloudnode

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// Observation is one look at a Node.
type Observation struct {
	// Node is as the API server has it.
	Node *v1.Node
	// Instance is the cloud's answer about it. Give one for Ready Nodes too:
	// they show whether the cloud is the right one.
	Instance cloudprovider.InstanceStatus
	// Heartbeating says that its kubelet renews its Lease. With StopSilentAfter, set it
	// for Ready Nodes too: the others count towards a partition.
	Heartbeating bool
	// LeaseUnread says that its Lease could not be read, so that a kubelet which
	// reports Ready=False may well be running.
	LeaseUnread bool
	// Attachments counts its VolumeAttachments, and Detaching those of them that
	// are being deleted. They matter only for fencing.
	Attachments, Detaching int
	// EvictedPods counts its Pods that are being deleted. It matters only for a
	// Node that is fenced.
	EvictedPods int
}

// PlanLifecycle returns what the lifecycle controller would do next about each
// Node, in order, if the observations held long enough to be confirmed. It is
// pure, and decides with the controller's own rules. Pass the provider's name
// and every Node of the cluster. Like a controller that has just started, it
// knows only the machines that these observations find. Its only errors are invalid options.
//
// For [ActionStop], silence counts from when the Node turned Unknown. The controller would
// also ask the provider's CheckStop, and keep to MaxStopsPerHour.
func PlanLifecycle(provider string, observed []Observation, opts LifecycleOptions, now time.Time) ([]Decision, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	found := sets.New[machines.Scheme]()
	owners := newOwnership(provider, opts.ProviderIDSchemes, found.Has)
	situations, draining := make([]situation, len(observed)), 0
	var counted census
	for i, o := range observed {
		counted.add(o.Node, nodes.IsUnknown(o.Node) || !o.Heartbeating && !o.LeaseUnread)
		s := o.confirmed(&opts, now)
		owners.see(s.node)
		if machines.Found(s.node, s.status) {
			found.Insert(schemeOf(s.node))
		}
		if s.withinDrainTimeout() && !s.drain.complete() {
			draining++
		}
		situations[i] = s
	}
	// Every witness takes part in the sample of its scheme.
	samples := map[machines.Scheme]sample{}
	for _, s := range situations {
		if isWitness(s.node, &opts) {
			for _, served := range []machines.Scheme{schemeOf(s.node), machines.NoProviderID} {
				samples[served] = samples[served].with(s.node, s.status, owners)
			}
		}
	}

	decisions, stopping := make([]Decision, len(observed)), false
	var unwitnessedAt time.Time
	for i, s := range situations {
		s.ours, s.idsInUse, s.foundAny = owners.owns(s.node), owners.idsInUse.Load(), found.Len() > 0
		s.sample = samples[schemeOf(s.node)]
		s.sample.result = max(s.sample.result, sampleEmpty)
		s.mayDrain, s.pace.lastAt = draining < opts.MaxDraining, unwitnessedAt
		s.silence.partition, s.anotherStop = counted.partitionAround(s.node), stopping
		decisions[i] = s.decide().Decision
		stopping = stopping || decisions[i].Action == ActionStop
		if decisions[i].Action == ActionFence {
			draining++
		}
		if s.unwitnessed(decisions[i]) {
			unwitnessedAt = now
		}
	}
	return decisions, nil
}

func (o Observation) confirmed(opts *LifecycleOptions, now time.Time) situation {
	s := situation{node: o.Node, opts: opts, now: now, age: now.Sub(o.Node.CreationTimestamp.Time)}
	s.answered, s.askedAt, s.status = true, now, o.Instance
	if o.Instance.Err != nil {
		s.status = cloudprovider.InstanceStatus{Err: o.Instance.Err}
	}
	s.known = knownState{state: s.status.State, stoppedWhileHeard: opts.fencesStopped(s.status)}
	s.lease = leaseReading{at: now, forbidden: o.LeaseUnread}
	if o.Heartbeating {
		s.addSignOfLife(now)
	} else {
		s.confirmedFor = max(opts.ConfirmAfter, opts.FenceConfirmAfter)
	}
	ready := nodes.Condition(o.Node, v1.NodeReady)
	if !o.Heartbeating && ready != nil && ready.Status == v1.ConditionUnknown && !ready.LastTransitionTime.IsZero() {
		s.silentFor = now.Sub(ready.LastTransitionTime.Time)
	}
	s.silence.heardAt, s.stop.accepted = now.Add(-s.silentFor), hasStopAnnotation(o.Node)
	if o.LeaseUnread {
		s.silence.since = now
	}
	s.drain = drain{
		checked: true, podsChecked: true, attachments: o.Attachments, detaching: o.Detaching, evicted: o.EvictedPods,
	}
	return s
}
