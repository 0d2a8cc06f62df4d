package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"

	v1 "k8s.io/api/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// shownNodes is how many machines get a row of their own.
const shownNodes = 8

// view is the cluster and the cloud at one moment. The story's checks and the
// screen both read it, so they cannot disagree.
type view map[*machine]row

// row is one machine and its Node.
type row struct {
	state fake.State
	// node is nil if the cluster has none.
	node   *v1.Node
	routes []cloudprovider.Route
	disk   cloudprovider.AttachmentState
}

func (w *world) look(nodes corelisters.NodeLister) view {
	disks := map[cloudprovider.InstanceID]cloudprovider.AttachmentState{}
	for _, disk := range w.cloud.Disks() {
		for _, attachment := range disk.Attachments {
			disks[attachment.Instance] = attachment.State
		}
	}
	v := make(view, len(w.machines))
	for _, m := range w.machines {
		node, _ := nodes.Get(m.Name) // A lister's only error is "not found".
		v[m] = row{
			w.cloud.Instance(m.ProviderID).State,
			node,
			w.cloud.Routes(m.podCIDR),
			disks[cloudprovider.InstanceID(m.ProviderID)],
		}
	}
	return v
}

func (v view) count(is func(row) bool) (n int) {
	for _, r := range v {
		if is(r) {
			n++
		}
	}
	return n
}

func (r row) condition(t v1.NodeConditionType) v1.ConditionStatus {
	if r.node == nil {
		return ""
	}
	condition, _ := nodelifecycle.GetCondition(r.node, t)
	return condition.Status
}

func (r row) exists() bool  { return r.node != nil }
func (r row) ready() bool   { return r.condition(v1.NodeReady) == v1.ConditionTrue }
func (r row) unknown() bool { return r.condition(v1.NodeReady) == v1.ConditionUnknown }

// routable reports whether the Node says so, and the cloud bears it out.
func (r row) routable() bool {
	return r.condition(v1.NodeNetworkUnavailable) == v1.ConditionFalse &&
		len(r.routes) == 1 && !r.routes[0].Blackhole && r.routes[0].LeadsTo(cloudprovider.TargetOf(r.node))
}

func (r row) fenced() bool {
	return r.exists() && slices.ContainsFunc(r.node.Spec.Taints, func(t v1.Taint) bool {
		return t.Key == v1.TaintNodeOutOfService
	})
}

// column is one fact about a row. A cell is empty if there is nothing to say.
type column struct {
	name string
	// emptied is the news when the cell becomes empty, if that is news.
	emptied string
	cell    func(row) string
}

var columns = []column{
	{"machine", "", func(r row) string { return strings.ToLower(r.state.String()) }},
	{"node", "deleted", func(r row) string {
		status := map[v1.ConditionStatus]string{
			v1.ConditionTrue:    "Ready",
			v1.ConditionFalse:   "NotReady",
			v1.ConditionUnknown: "Unknown",
		}[r.condition(v1.NodeReady)]
		if r.fenced() {
			status += ",fenced"
		}
		return status
	}},
	{"route", "gone", func(r row) string {
		switch {
		case len(r.routes) == 0:
			return ""
		case r.routes[0].Blackhole:
			return "blackhole"
		}
		return r.routes[0].Destination.String()
	}},
	{"network", "", func(r row) string {
		return map[v1.ConditionStatus]string{
			v1.ConditionFalse: "available",
			v1.ConditionTrue:  "unavailable",
		}[r.condition(v1.NodeNetworkUnavailable)]
	}},
	{"disk", "detached", func(r row) string {
		if r.disk == cloudprovider.AttachmentUnknown {
			return ""
		}
		return strings.ToLower(r.disk.String())
	}},
}

// changesSince spells what differs from an earlier row.
func (r row) changesSince(before row) string {
	var changes []string
	for _, c := range columns {
		is := c.cell(r)
		if news := cmp.Or(is, c.emptied); is != c.cell(before) && news != "" {
			changes = append(changes, c.name+" "+news)
		}
	}
	return strings.Join(changes, ", ")
}

func (w *world) shown() []*machine { return w.machines[:min(len(w.machines), shownNodes)] }

// table returns the lines of a table of the first machines, and a summary of all.
func (w *world) table(v view) []string {
	var out strings.Builder
	cells := tabwriter.NewWriter(&out, 0, 0, 2, ' ', 0)
	fmt.Fprint(cells, "NAME")
	for _, c := range columns {
		fmt.Fprint(cells, "\t", strings.ToUpper(c.name))
	}
	for _, m := range w.shown() {
		fmt.Fprint(cells, "\n", m.Name)
		for _, c := range columns {
			fmt.Fprint(cells, "\t", cmp.Or(c.cell(v[m]), "-"))
		}
	}
	_ = cells.Flush() // A strings.Builder cannot fail.
	summary := fmt.Sprintf("%d Nodes, %d Ready, %d routable; %d cloud calls",
		v.count(row.exists), v.count(row.ready), v.count(row.routable), w.cloud.CallCount())
	return append(strings.Split(out.String(), "\n"), summary)
}
