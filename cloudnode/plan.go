package cloudnode

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// Observation is one look at a Node.
type Observation struct {
	// Node is as the API server has it.
	Node *v1.Node
	// Instance is the cloud's answer about it. Give one for Ready Nodes too:
	// they show whether the cloud is the right one.
	Instance cloudprovider.InstanceStatus
	// Heartbeating says that its kubelet renews its Lease.
	Heartbeating bool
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
// and every Node of the cluster. Its only errors are invalid options.
func PlanLifecycle(provider string, observed []Observation, opts LifecycleOptions, now time.Time) ([]Decision, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	situations := make([]situation, len(observed))
	for i, o := range observed {
		situations[i] = o.confirmed(&opts, now)
	}
	known, samples := survey(provider, situations, opts)
	draining := 0
	for _, s := range situations {
		if s.withinDrainTimeout() && !s.drain.complete() {
			draining++
		}
	}

	decisions, tooSoon := make([]Decision, len(observed)), false
	for i, s := range situations {
		s.ours, s.sample = known.owns(s.node), samples[schemeOf(s.node)]
		s.mayDrain, s.tooSoon = draining < opts.MaxDraining, tooSoon
		decisions[i] = s.decide().Decision
		if decisions[i].Action == ActionFence {
			draining++
		}
		tooSoon = tooSoon || s.unwitnessed(decisions[i])
	}
	return decisions, nil
}

func (o Observation) confirmed(opts *LifecycleOptions, now time.Time) situation {
	s := situation{node: o.Node, opts: opts, now: now, age: now.Sub(o.Node.CreationTimestamp.Time)}
	s.answered, s.status, s.alive = true, o.Instance, o.Heartbeating
	if o.Instance.Err != nil {
		s.status = cloudprovider.InstanceStatus{Err: o.Instance.Err}
	}
	if !o.Heartbeating {
		s.steady, s.leaseQuiet = max(opts.ConfirmAfter, opts.FenceConfirmAfter), forever
	}
	s.drain = drain{checked: true, podsChecked: true, attachments: o.Attachments, detaching: o.Detaching, evicted: o.EvictedPods}
	return s
}

// survey returns the schemes, and for each the sample in which every Ready Node takes part.
func survey(provider string, situations []situation, opts LifecycleOptions) (*schemes, map[scheme]sample) {
	known, samples := newSchemes(provider, opts.ProviderIDSchemes), map[scheme]sample{}
	for _, s := range situations {
		known.see(s.node)
		known.learn(s.node, s.status)
		samples[schemeOf(s.node)] = sample{result: sampleEmpty}
	}
	for _, s := range situations {
		if !isReady(s.node) || nodes.Excluded(opts.ExcludeNodes, s.node) {
			continue
		}
		for _, served := range []scheme{schemeOf(s.node), noProviderID} {
			samples[served] = samples[served].with(s.node, s.status, known)
		}
	}
	return known, samples
}

// unwitnessed reports whether d is a deletion that UnwitnessedInterval paces.
func (s situation) unwitnessed(d Decision) bool {
	return d.Action == ActionDelete && d.Reason == ReasonNotFound && s.sample.result == sampleEmpty
}
