package nodelifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// The reasons of the conditions that turn Unknown. They are kube-controller-manager's.
const (
	// ReasonStatusUnknown is for a condition that the kubelet stopped posting.
	ReasonStatusUnknown = "NodeStatusUnknown"
	// ReasonStatusNeverUpdated is for a condition that it never posted.
	ReasonStatusNeverUpdated = "NodeStatusNeverUpdated"

	messageStatusUnknown      = "Kubelet stopped posting node status."
	messageStatusNeverUpdated = "Kubelet never posted node status."

	messageAlreadyUnknown = "It is already Unknown"
	messageWithinGrace    = "It is within its grace period"
)

// Observation is what is known about a Node besides the object itself.
type Observation struct {
	// Now is written into conditions as their transition time. It decides nothing.
	Now time.Time
	// Silence is how long the Node has given no sign of life, or has existed if
	// it never gave one. The [Controller] measures it on its own clock, and leaves
	// out the time in which it could not have heard one.
	Silence time.Duration
	// Instance is what the cloud has just said of the Node's machine, if anything.
	// The question must have been put after the Node's last sign of life.
	Instance cloudprovider.InstanceStatus
}

// Action is what to do about a Node. Later releases may add more.
type Action string

const (
	// ActionNone leaves the Node as it is.
	ActionNone Action = "None"
	// ActionAskCloud leaves the Node as it is, and asks what became of its machine.
	ActionAskCloud Action = "AskCloud"
	// ActionMarkUnknown writes [Decision.Conditions], and marks the Node's Pods
	// not ready.
	ActionMarkUnknown Action = "MarkUnknown"
)

// Decision is the result of [Evaluate].
type Decision struct {
	// Action is what to do now.
	Action Action
	// Message explains it to people. Its wording may change.
	Message string
	// Conditions, with ActionMarkUnknown, are those that change, as they are to
	// be written.
	Conditions []v1.NodeCondition
	// Early, with ActionMarkUnknown, means that the cloud's answer cut the grace
	// period short.
	Early bool
	// RecheckAfter is the further silence after which the decision may be
	// another. Zero means that more silence changes nothing.
	RecheckAfter time.Duration
}

// Evaluate decides what to do about a Node. It reads no clock, makes no call and
// changes no argument. Of opts it uses the periods, Conditions, ExcludeNodes and
// whether there is a Cloud.
func Evaluate(node *v1.Node, seen Observation, opts Options) Decision {
	left := opts.gracePeriod(node) - seen.Silence
	untilAsking := positiveOr(opts.AskCloudAfter, DefaultAskCloudAfter) - seen.Silence
	cause := earlyCause(seen.Instance)
	switch {
	case left <= 0:
		return markUnknown(node, seen, opts, "It has been silent for its whole grace period")
	case nodes.IsUnknown(node):
		return Decision{Action: ActionNone, Message: messageAlreadyUnknown, RecheckAfter: left}
	case opts.Cloud == nil || nodes.Excluded(opts.ExcludeNodes, node):
		return Decision{Action: ActionNone, Message: messageWithinGrace, RecheckAfter: left}
	case untilAsking > 0:
		return Decision{Action: ActionNone, Message: messageWithinGrace, RecheckAfter: min(left, untilAsking)}
	case cause == causeSilence:
		const message = "It has missed heartbeats, and its machine is not known to be off"
		return Decision{Action: ActionAskCloud, Message: message, RecheckAfter: left}
	}
	decision := markUnknown(node, seen, opts, "It is silent and its machine is "+string(cause))
	decision.Early = true
	return decision
}

func markUnknown(node *v1.Node, seen Observation, opts Options, message string) Decision {
	changed := unknownConditions(node, opts.Conditions, seen.Now)
	if len(changed) == 0 {
		return Decision{Action: ActionNone, Message: messageAlreadyUnknown}
	}
	return Decision{Action: ActionMarkUnknown, Message: message, Conditions: changed}
}

// cause is why a Node is marked.
type cause string

const (
	causeSilence    cause = "silence"
	causeStopped    cause = "stopped"
	causeTerminated cause = "terminated"
)

// earlyCause returns causeSilence unless the cloud says that a machine is off. The wrong
// region says "not found" of every Node, so that does not count. A machine that may
// resume does: it serves nobody now, and its kubelet undoes Unknown when it is back.
func earlyCause(instance cloudprovider.InstanceStatus) cause {
	switch {
	case instance.State == cloudprovider.InstanceStopped:
		return causeStopped
	case instance.State != cloudprovider.InstanceGone:
		return causeSilence
	// Guard: a mere not-found does not cut the grace period short.
	case !instance.Terminated || instance.MayBeForeign:
		return causeSilence
	}
	return causeTerminated
}

// unknownConditions returns those of Ready and types that are not yet Unknown,
// made so. Heartbeat times are kept, or other readers would see a sign of life.
func unknownConditions(node *v1.Node, types []v1.NodeConditionType, now time.Time) []v1.NodeCondition {
	if len(types) == 0 {
		types = DefaultConditions()
	}
	types = slices.Concat([]v1.NodeConditionType{v1.NodeReady}, types)
	var changed []v1.NodeCondition
	for i, t := range types {
		posted := nodes.Condition(node, t)
		if slices.Index(types, t) < i || posted != nil && posted.Status == v1.ConditionUnknown {
			continue
		}
		c := v1.NodeCondition{Type: t, Status: v1.ConditionUnknown, LastTransitionTime: metav1.NewTime(now)}
		if posted != nil {
			c.Reason, c.Message = ReasonStatusUnknown, messageStatusUnknown
			c.LastHeartbeatTime = posted.LastHeartbeatTime
		} else {
			c.Reason, c.Message = ReasonStatusNeverUpdated, messageStatusNeverUpdated
			c.LastHeartbeatTime = node.CreationTimestamp
		}
		changed = append(changed, c)
	}
	return changed
}

func (o *Options) gracePeriod(node *v1.Node) time.Duration {
	if nodes.Condition(node, v1.NodeReady) == nil {
		return positiveOr(o.StartupGracePeriod, DefaultStartupGracePeriod)
	}
	return positiveOr(o.GracePeriod, DefaultGracePeriod)
}

func positiveOr(d, fallback time.Duration) time.Duration {
	if d > 0 {
		return d
	}
	return fallback
}
