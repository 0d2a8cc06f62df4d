package inspect

import (
	"net/netip"

	"github.com/ccmkit/ccmkit/volumes"
)

// Report is all that an inspection found. Encoded as JSON, it is what the inspect command
// prints. No list in it is nil. Later releases may add fields and values, and reword
// what is meant for people.
type Report struct {
	// Region is the provider's, if it has just one.
	Region string `json:"region,omitempty"`
	// Verdict sums the report up.
	Verdict Verdict `json:"verdict"`
	// Doubts say what could not be read, or looks like the wrong cloud.
	Doubts []Doubt `json:"doubts"`
	// Nodes has every Node, in order of name.
	Nodes []Node `json:"nodes"`

	// RoutesChecked is false without cluster CIDRs, the Routes capability or a listing.
	RoutesChecked bool `json:"routesChecked"`
	// OrphanRoutes are the cluster's routes that no Node has, whether they would go or be held.
	OrphanRoutes []Route `json:"orphanRoutes"`
	// ForeignRoutes are not the cluster's, and are left alone.
	ForeignRoutes []Route `json:"foreignRoutes"`
	// RouteQuotas is empty if no limit is known. They never change the verdict.
	RouteQuotas []Quota `json:"routeQuotas"`

	// VolumeConflicts are the Pods that wait for a volume which another Node holds.
	VolumeConflicts []Conflict `json:"volumeConflicts"`
	// StuckAttachments have an error, or have been pending for 3 minutes.
	StuckAttachments []Attachment `json:"stuckAttachments"`

	// ServicesChecked is false if they could not be listed.
	ServicesChecked bool `json:"servicesChecked"`
	// WaitingServices never change the verdict, since any controller may be serving them.
	WaitingServices []Service `json:"waitingServices"`
}

// Verdict sums up a report.
type Verdict string

const (
	// Agree means that the controllers have nothing to do.
	Agree Verdict = "Agree"
	// Differ means that a controller would act, that a safety rule holds it back, or
	// that a volume is stuck.
	Differ Verdict = "Differ"
	// Unknown means that there is a doubt. It outranks a difference, which may follow from it.
	Unknown Verdict = "Unknown"
)

// Doubt is a reason why the report is incomplete or may be wrong.
type Doubt struct {
	// Message has the cause, and the remedy if that is known.
	Message string `json:"message"`
	// Nodes, unless empty, are the only ones that it concerns.
	Nodes []string `json:"nodes"`
}

// Node is a Node, and what the controllers make of it.
type Node struct {
	// Name and ProviderID are the Node's.
	Name       string `json:"name"`
	ProviderID string `json:"providerID,omitempty"`
	// Status is "Ready", "NotReady" if the kubelet says so, or else "Unknown".
	Status string `json:"status"`
	// Taints are written as kubectl writes them.
	Taints []string `json:"taints"`
	// HeartbeatAge is nil if there never was a heartbeat, or the Leases are unreadable.
	HeartbeatAge *Seconds `json:"heartbeatAgeSeconds"`
	// Instance is what the cloud says about the machine.
	Instance Instance `json:"instance"`
	// StoppedAt, in RFC 3339, is when the lifecycle controller asked the cloud to stop the
	// machine, and StoppedBecause is why. Both are empty again once the Node is back.
	StoppedAt      string `json:"stoppedAt,omitempty"`
	StoppedBecause string `json:"stoppedBecause,omitempty"`
	// Routes has one entry for each Pod CIDR, if routes were checked.
	Routes []Route `json:"routes"`
	// Steps are the controllers' decisions, with those that matter most first.
	Steps []Step `json:"steps"`
	// Differs means that some step does.
	Differs bool `json:"differs"`
	// Why is that of the first step, or empty if all is as usual.
	Why string `json:"why,omitempty"`
}

// Seconds is an age.
type Seconds int64

// Instance is the cloud's answer about a machine.
type Instance struct {
	// State is the answer.
	State InstanceState `json:"state"`
	// Detail is the cloud's own word, or its error.
	Detail string `json:"detail,omitempty"`
}

// InstanceState is what became of a machine.
type InstanceState string

const (
	// InstancePresent means that the machine exists and may run code.
	InstancePresent InstanceState = "Present"
	// InstanceStopped means that the machine exists and runs no code.
	InstanceStopped InstanceState = "Stopped"
	// InstanceTerminated means that the cloud saw the machine end.
	InstanceTerminated InstanceState = "Terminated"
	// InstanceNotFound means that the cloud merely does not find the machine.
	InstanceNotFound InstanceState = "NotFound"
	// InstanceForeign means that the Node is another provider's or region's.
	InstanceForeign InstanceState = "Foreign"
	// InstanceUnknown means that the cloud gave no answer.
	InstanceUnknown InstanceState = "Unknown"
	// InstanceNotAsked means that the Node is excluded, or that the provider knows no machines.
	InstanceNotAsked InstanceState = "NotAsked"
)

// Step is one controller's decision about a Node.
type Step struct {
	// Controller is its name in --controllers.
	Controller string `json:"controller"`
	// Action is what it would do next.
	Action Action `json:"action"`
	// Reason is the cause, for programs: a cloudnode.Reason, or a route's State.
	Reason string `json:"reason,omitempty"`
	// Why is the cause, for people.
	Why string `json:"why"`
	// Differs means that something is to be done, by the controller or by a person.
	Differs bool `json:"differs"`
}

// Action is what a controller would do: a [cloudnode.Action], a [nodelifecycle.Action],
// or one of the constants below.
type Action string

const (
	// ActionNone means that the controller would do nothing.
	ActionNone Action = "None"
	// ActionInitialize gives a new Node its provider ID, addresses and labels.
	ActionInitialize Action = "Initialize"
	// ActionHoldInitialization means that a new Node keeps the uninitialized taint.
	ActionHoldInitialization Action = "HoldInitialization"
	// ActionCreateRoute creates a route.
	ActionCreateRoute Action = "CreateRoute"
	// ActionReplaceRoute deletes a destination's route, and creates another.
	ActionReplaceRoute Action = "ReplaceRoute"
	// ActionDeleteRoute deletes a route.
	ActionDeleteRoute Action = "DeleteRoute"
	// ActionMarkRoutable sets the Node's NetworkUnavailable condition to False.
	ActionMarkRoutable Action = "MarkRoutable"
	// ActionMarkUnroutable sets that condition to True.
	ActionMarkUnroutable Action = "MarkUnroutable"
	// ActionWarn reports a problem with the Node's routes that only a person can mend.
	ActionWarn Action = "Warn"
)

// Route is a destination, and all that the cloud has for it.
type Route struct {
	// Destination is the range.
	Destination netip.Prefix `json:"destination"`
	// State is a routes.State, with "Blackhole" in place of "Stopped".
	State string `json:"state"`
	// Targets has one entry for each route that the cloud has.
	Targets []Target `json:"targets"`
	// Action, Why and Differs are as in a [Step].
	Action  Action `json:"action"`
	Why     string `json:"why"`
	Differs bool   `json:"differs"`
}

// Target is where one of the cloud's routes leads.
type Target struct {
	// Node, ProviderID and Address are set as far as the cloud says.
	Node       string `json:"node,omitempty"`
	ProviderID string `json:"providerID,omitempty"`
	Address    string `json:"address,omitempty"`
	// Blackhole means that the cloud drops the route's packets.
	Blackhole bool `json:"blackhole"`
	// Partial means that only some of the route tables have the route.
	Partial bool `json:"partial"`
}

// Quota compares routes with a limit on them.
type Quota struct {
	// Family is "IPv4" or "IPv6", or "All" where they share the limit.
	Family string `json:"family"`
	// Used counts the routes that the provider lists. Others may use the quota too.
	Used int `json:"used"`
	// Needed is what Used would be once the controller is done.
	Needed int `json:"needed"`
	// Limit is the most routes.
	Limit int `json:"limit"`
	// Headroom is Limit less Needed.
	Headroom int `json:"headroom"`
	// Source says where Limit comes from.
	Source string `json:"source"`
}

// Conflict is a Pod's wait for a volume that another Node holds.
type Conflict struct {
	// Pod, written NAMESPACE/NAME, waits on Node.
	Pod  string `json:"pod"`
	Node string `json:"node"`
	// Volume is the PersistentVolume, which the Node Holder has by the VolumeAttachment Attachment.
	Volume     string `json:"volume"`
	Holder     string `json:"holder"`
	Attachment string `json:"attachment"`
	// Cause is why the holder still has it.
	Cause volumes.Cause `json:"cause"`
	// Blockers are the holder's Pods that use the volume.
	Blockers []string `json:"blockers"`
	// Why is the cause and the remedy, for people.
	Why string `json:"why"`
	// Differs is false for a wait that ends by itself.
	Differs bool `json:"differs"`
}

// Attachment is a VolumeAttachment that fails or is overdue.
type Attachment struct {
	// Name and Node are the VolumeAttachment's.
	Name string `json:"name"`
	Node string `json:"node"`
	// Volume is the PersistentVolume, or empty for an inline volume.
	Volume string `json:"volume,omitempty"`
	// Operation is "Attach" or "Detach".
	Operation string `json:"operation"`
	// Age is how long that has been due.
	Age Seconds `json:"ageSeconds"`
	// Error is the attacher's, if it has reported one.
	Error string `json:"error,omitempty"`
}

// Service is a Service that waits for something to be done about its load balancer.
type Service struct {
	// Name is written NAMESPACE/NAME.
	Name string `json:"name"`
	// Reason is that of its condition, or else "Pending" or "Deleting".
	Reason string `json:"reason"`
	// Age is how long it has waited.
	Age Seconds `json:"ageSeconds"`
	// Why is the cause, for people.
	Why string `json:"why"`
}
