package inspection

import (
	"fmt"
	"slices"
)

// Scripts read these types as JSON, so fields may be added and never changed. No
// list is null or left out.

// Verdict sums up a report.
type Verdict string

// A doubt outranks a difference, since the difference may follow from it.
const (
	Agree   Verdict = "Agree"
	Differ  Verdict = "Differ"
	Unknown Verdict = "Unknown"
)

// Report is all that an inspection found.
type Report struct {
	// Region is empty unless the provider has just one.
	Region  string  `json:"region,omitempty"`
	Verdict Verdict `json:"verdict"`
	Doubts  []Doubt `json:"doubts"`
	Nodes   []Node  `json:"nodes"`

	// RoutesChecked is false without cluster CIDRs, or without a listing.
	RoutesChecked bool    `json:"routesChecked"`
	OrphanRoutes  []Route `json:"orphanRoutes"`
	ForeignRoutes []Route `json:"foreignRoutes"`
	RouteQuotas   []Quota `json:"routeQuotas"`

	VolumeConflicts  []Conflict   `json:"volumeConflicts"`
	StuckAttachments []Attachment `json:"stuckAttachments"`

	// ServicesChecked is false if they could not be listed. They never change the verdict.
	ServicesChecked bool      `json:"servicesChecked"`
	WaitingServices []Service `json:"waitingServices"`
}

// Doubt is a reason why the report is incomplete or may be wrong.
type Doubt struct {
	Message string `json:"message"`
	// Nodes, unless empty, are the only ones that it concerns.
	Nodes []string `json:"nodes"`
}

// Node is a Node, and what the controllers make of it.
type Node struct {
	Name       string   `json:"name"`
	ProviderID string   `json:"providerID,omitempty"`
	Status     string   `json:"status"`
	Taints     []string `json:"taints"`
	// HeartbeatAge is nil if there never was a heartbeat, or the Leases are unreadable.
	HeartbeatAge *Seconds `json:"heartbeatAgeSeconds"`
	Instance     Instance `json:"instance"`
	Routes       []Route  `json:"routes"`
	// Steps has those that matter most first.
	Steps   []Step `json:"steps"`
	Differs bool   `json:"differs"`
	// Why is that of the first step, or empty if all is as usual.
	Why string `json:"why,omitempty"`
}

// Seconds is an age.
type Seconds int64

// Instance is the cloud's answer about a machine.
type Instance struct {
	// State is Present, Stopped, Terminated, NotFound, Foreign, Unknown or NotAsked.
	State string `json:"state"`
	// Detail is the cloud's own word, or its error.
	Detail string `json:"detail,omitempty"`
}

// Step is one controller's decision about a Node.
type Step struct {
	Controller string `json:"controller"`
	Action     string `json:"action"`
	Reason     string `json:"reason,omitempty"`
	Why        string `json:"why"`
	// Differs means that something is to be done, by the controller or by a person.
	Differs bool `json:"differs"`
	// routine means that it is what every healthy Node has.
	routine bool
}

// NoAction is the Action of a step that does nothing.
const NoAction = "None"

// Route is a destination, and all that the cloud has for it.
type Route struct {
	Destination string   `json:"destination"`
	State       string   `json:"state"`
	Targets     []Target `json:"targets"`
	Action      string   `json:"action"`
	Why         string   `json:"why"`
	Differs     bool     `json:"differs"`
}

// Target is where one of the cloud's routes leads, as far as the cloud says.
type Target struct {
	Node       string `json:"node,omitempty"`
	ProviderID string `json:"providerID,omitempty"`
	Address    string `json:"address,omitempty"`
	Blackhole  bool   `json:"blackhole"`
	// Partial means that only some of the route tables have the route.
	Partial bool `json:"partial"`
}

// Quota compares routes with a limit on them.
type Quota struct {
	// Family is IPv4 or IPv6, or All where they share the limit.
	Family string `json:"family"`
	Used   int    `json:"used"`
	// Needed is what Used would be once the controller is done.
	Needed   int `json:"needed"`
	Limit    int `json:"limit"`
	Headroom int `json:"headroom"`
	// Source says where Limit comes from.
	Source string `json:"source"`
}

// Conflict is a Pod's wait for a volume that another Node holds.
type Conflict struct {
	Pod        string   `json:"pod"`
	Node       string   `json:"node"`
	Volume     string   `json:"volume"`
	Holder     string   `json:"holder"`
	Attachment string   `json:"attachment"`
	Cause      string   `json:"cause"`
	Blockers   []string `json:"blockers"`
	Why        string   `json:"why"`
	// Differs is false for a wait that ends by itself.
	Differs bool `json:"differs"`
}

// Attachment is a VolumeAttachment that fails or is overdue.
type Attachment struct {
	Name   string `json:"name"`
	Node   string `json:"node"`
	Volume string `json:"volume,omitempty"`
	// Operation is Attach or Detach.
	Operation string  `json:"operation"`
	Age       Seconds `json:"ageSeconds"`
	Error     string  `json:"error,omitempty"`
}

func doubtOf(err error) Doubt { return Doubt{Message: err.Error(), Nodes: []string{}} }

// Failed returns the report of an inspection that could not begin.
func Failed(err error) Report {
	return Report{Doubts: []Doubt{doubtOf(err)}}.filled().concluded()
}

// About narrows the report, and its verdict, to what concerns one Node.
func (r Report) About(name string) Report {
	about := Report{
		Region: r.Region, RoutesChecked: r.RoutesChecked, ServicesChecked: r.ServicesChecked,
		Nodes:            only(r.Nodes, func(n Node) bool { return n.Name == name }),
		Doubts:           only(r.Doubts, func(d Doubt) bool { return len(d.Nodes) == 0 || slices.Contains(d.Nodes, name) }),
		VolumeConflicts:  only(r.VolumeConflicts, func(c Conflict) bool { return c.Node == name || c.Holder == name }),
		StuckAttachments: only(r.StuckAttachments, func(a Attachment) bool { return a.Node == name }),
	}
	if nodesWereRead := len(r.Nodes) > 0 || len(r.Doubts) == 0; nodesWereRead && len(about.Nodes) == 0 {
		about.Doubts = append(about.Doubts, doubtOf(fmt.Errorf("the cluster has no Node %q; leave the name out to see all", name)))
	}
	return about.filled().concluded()
}

// Differences counts what needs doing.
func (r Report) Differences() (nodes, routes, volumes int) {
	return len(only(r.Nodes, func(n Node) bool { return n.Differs })),
		len(only(r.OrphanRoutes, func(r Route) bool { return r.Differs })),
		len(only(r.VolumeConflicts, func(c Conflict) bool { return c.Differs })) + len(r.StuckAttachments)
}

func (r Report) concluded() Report {
	switch nodes, routes, volumes := r.Differences(); {
	case len(r.Doubts) > 0:
		r.Verdict = Unknown
	case nodes+routes+volumes > 0:
		r.Verdict = Differ
	default:
		r.Verdict = Agree
	}
	return r
}

// filled replaces nil lists with empty ones.
func (r Report) filled() Report {
	r.Doubts, r.Nodes = orEmpty(r.Doubts), orEmpty(r.Nodes)
	r.OrphanRoutes, r.ForeignRoutes, r.RouteQuotas = orEmpty(r.OrphanRoutes), orEmpty(r.ForeignRoutes), orEmpty(r.RouteQuotas)
	r.VolumeConflicts, r.StuckAttachments = orEmpty(r.VolumeConflicts), orEmpty(r.StuckAttachments)
	r.WaitingServices = orEmpty(r.WaitingServices)
	return r
}

func orEmpty[T any](items []T) []T { return append([]T{}, items...) }

func only[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}
