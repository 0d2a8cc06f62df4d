package cloudnode

// Decision is what the lifecycle controller does about one Node, and why.
type Decision struct {
	// Action is the next step.
	Action Action
	// Reason is the cause, for programs.
	Reason Reason
	// Message is the cause, for people. It may quote the cloud.
	Message string
}

// Action is a step of the lifecycle controller. Later releases may add more.
type Action string

const (
	// ActionNone means that the Node is as it should be.
	ActionNone Action = "None"
	// ActionWait means that more evidence is on its way.
	ActionWait Action = "Wait"
	// ActionSkip means that the Node is not this controller's to judge.
	ActionSkip Action = "Skip"
	// ActionTaint adds the shutdown taint.
	ActionTaint Action = "Taint"
	// ActionUntaint removes the shutdown taint.
	ActionUntaint Action = "Untaint"
	// ActionFence adds the out-of-service taint.
	ActionFence Action = "Fence"
	// ActionUnfence removes the controller's own out-of-service taint.
	ActionUnfence Action = "Unfence"
	// ActionDelete deletes the Node.
	ActionDelete Action = "Delete"
	// ActionHoldDeletion means that a safety rule keeps the Node.
	ActionHoldDeletion Action = "HoldDeletion"
	// ActionHoldFence means that a safety rule keeps the Node from being fenced.
	ActionHoldFence Action = "HoldFence"
	// ActionHoldUnfence means that a Node which is back stays fenced for now.
	ActionHoldUnfence Action = "HoldUnfence"
	// ActionStop powers off the machine of a silent Node.
	ActionStop Action = "Stop"
	// ActionHoldStop means that a silent Node's machine is not stopped, because of a
	// safety rule or a failure.
	ActionHoldStop Action = "HoldStop"

	// actionAnnotate changes only annotations. It is no Decision's action.
	actionAnnotate Action = "Annotate"
)

// Reason is the cause of a [Decision], and the reason label of the metrics. Later
// releases may add more.
type Reason string

const (
	// ReasonReady means that the Node is Ready.
	ReasonReady Reason = "Ready"
	// ReasonRunning means that the Node is not Ready, but its machine may run code.
	ReasonRunning Reason = "Running"
	// ReasonStopped means that the machine is stopped.
	ReasonStopped Reason = "Stopped"
	// ReasonTerminated means that the cloud saw the machine end.
	ReasonTerminated Reason = "Terminated"
	// ReasonNotFound means that the cloud does not find the machine.
	ReasonNotFound Reason = "NotFound"
	// ReasonUnconfirmed means that an answer is still to be had, or to be repeated.
	ReasonUnconfirmed Reason = "Unconfirmed"
	// ReasonExcluded means that the Node matches ExcludeNodes.
	ReasonExcluded Reason = "Excluded"
	// ReasonForeign means that the Node is, or may be, another provider's or region's.
	ReasonForeign Reason = "Foreign"
	// ReasonLookupFailed means that the cloud gave no answer.
	ReasonLookupFailed Reason = "LookupFailed"
	// ReasonLeaseUnreadable means that the API server did not show the Node's Lease.
	ReasonLeaseUnreadable Reason = "LeaseUnreadable"
	// ReasonHeartbeating means that the kubelet contradicts the cloud, or did so and
	// the cloud has not found its machine since.
	ReasonHeartbeating Reason = "Heartbeating"
	// ReasonYoung means that the Node is younger than MinNodeAge.
	ReasonYoung Reason = "Young"
	// ReasonReadyNodesNotFound means that the cloud finds no sampled Ready Node
	// either, or has found no machine at all, as in the wrong account or region.
	ReasonReadyNodesNotFound Reason = "ReadyNodesNotFound"
	// ReasonUnwitnessed means that the Node waits for UnwitnessedInterval.
	ReasonUnwitnessed Reason = "Unwitnessed"
	// ReasonDraining means that Pods or VolumeAttachments are still leaving.
	ReasonDraining Reason = "Draining"
	// ReasonTooManyDraining means that MaxDraining other Nodes are draining.
	ReasonTooManyDraining Reason = "TooManyDraining"
	// ReasonMayResume means that the machine may go on where it left off.
	ReasonMayResume Reason = "MayResume"
	// ReasonExempt means that the Node has the [FenceExemptLabel].
	ReasonExempt Reason = "Exempt"
	// ReasonTakenOver means that someone removed or replaced the controller's
	// out-of-service taint, so that only its annotation is left to remove.
	ReasonTakenOver Reason = "TakenOver"
	// ReasonSilent means that the Node has been silent for StopSilentAfter.
	ReasonSilent Reason = "Silent"
	// ReasonPartition means that over a fifth of the cluster's or the zone's Nodes are silent.
	ReasonPartition Reason = "Partition"
	// ReasonControlPlane means that the Node is part of the control plane.
	ReasonControlPlane Reason = "ControlPlane"
	// ReasonUnsafeToStop means that the provider would not stop the machine, as when that
	// would destroy or wipe it.
	ReasonUnsafeToStop Reason = "UnsafeToStop"
	// ReasonStopInFlight means that another machine has yet to stop.
	ReasonStopInFlight Reason = "StopInFlight"
	// ReasonTooManyStops means that MaxStopsPerHour is used up.
	ReasonTooManyStops Reason = "TooManyStops"
	// ReasonStopFailed means that a step of the stop was denied, or failed.
	ReasonStopFailed Reason = "StopFailed"
	// ReasonStopStuck means that the cloud accepted the stop, and the machine has not stopped.
	ReasonStopStuck Reason = "StopStuck"
)

func (a Action) destroys() bool { return a == ActionFence || a == ActionDelete }

func (a Action) writes() bool {
	return a.destroys() || a == ActionTaint || a == ActionUntaint || a == ActionUnfence || a == ActionStop
}

func (a Action) holds() bool {
	return a == ActionHoldDeletion || a == ActionHoldFence || a == ActionHoldUnfence || a == ActionHoldStop
}
