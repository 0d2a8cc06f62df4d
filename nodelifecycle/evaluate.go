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
	switch {
	case left <= 0:
		if changed := unknownConditions(node, opts.Conditions, seen.Now); len(changed) > 0 {
			return Decision{Action: ActionMarkUnknown, Message: "It has been silent for its whole grace period", Conditions: changed}
		}
		return Decision{Action: ActionNone, Message: "It is already Unknown"}
	case nodes.Readiness(node) == v1.ConditionUnknown:
		return Decision{Action: ActionNone, Message: "It is already Unknown", RecheckAfter: left}
	case !opts.asksCloudAbout(node):
		return Decision{Action: ActionNone, Message: "It is within its grace period", RecheckAfter: left}
	case untilAsking > 0:
		return Decision{Action: ActionNone, Message: "It is within its grace period", RecheckAfter: min(left, untilAsking)}
	}
	if how := fateOf(seen.Instance); how != fateInDoubt {
		return Decision{
			Action: ActionMarkUnknown, Message: "It is silent and its machine is " + string(how), Early: true,
			Conditions: unknownConditions(node, opts.Conditions, seen.Now),
		}
	}
	return Decision{Action: ActionAskCloud, Message: "It has missed heartbeats, and its machine is not known to be off", RecheckAfter: left}
}

// fate is why a machine will send no heartbeat.
type fate string

const (
	fateInDoubt    fate = ""
	fateStopped    fate = "stopped"
	fateTerminated fate = "terminated"
)

// fateOf takes no mere "not found" for an answer, since the wrong region gives
// it for every Node. A machine that may resume does count: it serves nobody now,
// and its kubelet undoes Unknown when it does.
func fateOf(instance cloudprovider.InstanceStatus) fate {
	switch {
	case instance.State == cloudprovider.InstanceStopped:
		return fateStopped
	case instance.State == cloudprovider.InstanceGone && instance.Terminated && !instance.MayBeForeign:
		return fateTerminated
	}
	return fateInDoubt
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
			c.Reason, c.Message, c.LastHeartbeatTime = ReasonStatusUnknown, messageStatusUnknown, posted.LastHeartbeatTime
		} else {
			c.Reason, c.Message, c.LastHeartbeatTime = ReasonStatusNeverUpdated, messageStatusNeverUpdated, node.CreationTimestamp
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

func (o *Options) asksCloudAbout(node *v1.Node) bool {
	return o.Cloud != nil && !nodes.Excluded(o.ExcludeNodes, node)
}

func positiveOr(d, fallback time.Duration) time.Duration {
	if d > 0 {
		return d
	}
	return fallback
}
