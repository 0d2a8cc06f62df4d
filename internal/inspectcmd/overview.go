package inspectcmd

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/ccmkit/ccmkit/inspect"
)

// overview is a table of the Nodes, then all else, and last the verdict.
func overview(d document, hasCIDRs bool) string {
	var p page
	if len(d.Nodes) > 0 {
		heading := strings.Fields("NAME STATUS HEARTBEAT INSTANCE ROUTES ACTION WHY")
		p.columns("", append([][]string{heading}, each(d.Nodes, d.nodeRow)...))
	}
	stopped := slices.DeleteFunc(slices.Clone(d.Nodes), func(n inspect.Node) bool { return n.StoppedAt == "" })
	p.section("Machines that the controller stopped:", "NODE AT INSTANCE WHY", each(stopped, func(n inspect.Node) []string {
		return []string{n.Name, n.StoppedAt, string(n.Instance.State), n.StoppedBecause}
	}))
	p.section("Orphan routes:", "DESTINATION TARGET ACTION WHY", each(d.OrphanRoutes, func(r inspect.Route) []string {
		return []string{r.Destination.String(), targets(r), action(r.Action), r.Why}
	}))
	p.section("Foreign routes, which are left alone:", "DESTINATION TARGET",
		each(d.ForeignRoutes, func(r inspect.Route) []string {
			return []string{r.Destination.String(), targets(r)}
		}))
	p.volumes(d.Report)
	p.section("Services that wait for their load balancer:", "NAME REASON AGE WHY",
		each(d.WaitingServices, func(s inspect.Service) []string {
			return []string{s.Name, s.Reason, age(s.Age), s.Why}
		}))
	p.section("Route quota:", "FAMILY USED NEEDED QUOTA HEADROOM SOURCE", each(d.RouteQuotas, func(q inspect.Quota) []string {
		counts := each([]int{q.Used, q.Needed, q.Limit, q.Headroom}, strconv.Itoa)
		return slices.Concat([]string{q.Family}, counts, []string{q.Source})
	}))

	ending := []string{d.verdict()}
	if slices.ContainsFunc(d.RouteQuotas, func(q inspect.Quota) bool { return q.Headroom < 0 }) {
		ending = append(ending, "The routes do not fit into that quota. Raise it, or if yours is higher, pass --route-quota.")
	}
	if d.hasNoRoute() {
		ending = append(ending,
			"No Node has a route. If Pod traffic flows all the same, check --cluster-name, or leave --cluster-cidr out.")
	}
	if !hasCIDRs {
		ending = append(ending, "Routes were not checked. If the cloud routes Pod traffic, pass --cluster-cidr.")
	} else if d.can.Routes == nil {
		ending = append(ending, "Routes were not checked, since the provider has none.")
	}
	if d.can.Instances == nil {
		ending = append(ending, "Machines were not checked, since the provider knows none.")
	}
	if !d.ServicesChecked && d.Verdict != inspect.Unknown {
		ending = append(ending, "Services were not checked. To see those that wait for a load balancer, allow list on services.")
	}
	if d.Verdict == inspect.Differ && len(d.Nodes) > 0 {
		ending = append(ending, "Nothing was changed. Add a Node's name for detail.")
	}
	p.paragraph(ending...)
	return p.String()
}

func (d document) nodeRow(n inspect.Node) []string {
	var actions []string
	for _, step := range n.Steps {
		if step.Action != inspect.ActionNone && !slices.Contains(actions, string(step.Action)) {
			actions = append(actions, string(step.Action))
		}
	}
	routes := unknown
	if d.RoutesChecked {
		routes = joined(slices.Compact(each(n.Routes, func(r inspect.Route) string { return r.State })))
	}
	return []string{n.Name, n.Status, heartbeat(n), string(n.Instance.State), routes, joined(actions), n.Why}
}

// hasNoRoute reports whether some Node lacks a route, and none has one.
func (d document) hasNoRoute() (lacking bool) {
	for _, n := range d.Nodes {
		for _, r := range n.Routes {
			if len(r.Targets) > 0 {
				return false
			}
			lacking = lacking || r.Differs
		}
	}
	return lacking
}

func targets(r inspect.Route) string {
	return joined(each(r.Targets, func(t inspect.Target) string {
		name := cmp.Or(t.Node, t.ProviderID, t.Address, unknown)
		switch {
		case t.Blackhole:
			return name + " (blackhole)"
		case t.Partial:
			return name + " (not in every table)"
		}
		return name
	}))
}

func heartbeat(n inspect.Node) string {
	if n.HeartbeatAge == nil {
		return unknown
	}
	return age(*n.HeartbeatAge)
}

func (p *page) volumes(r inspect.Report) {
	p.section("Pods that wait for a volume:", "POD NODE VOLUME HOLDER CAUSE BLOCKERS",
		each(r.VolumeConflicts, func(c inspect.Conflict) []string {
			return []string{c.Pod, c.Node, c.Volume, c.Holder, string(c.Cause), joined(c.Blockers)}
		}))
	p.section("Stuck VolumeAttachments:", "NAME NODE VOLUME OPERATION AGE ERROR",
		each(r.StuckAttachments, func(a inspect.Attachment) []string {
			return []string{a.Name, a.Node, cmp.Or(a.Volume, "<inline>"), a.Operation, age(a.Age), cmp.Or(a.Error, none)}
		}))
}

// sides names the cluster and the cloud.
func (d document) sides() string {
	return fmt.Sprintf("%s%s and %s%s", d.Cluster, inBrackets("context ", d.Context), d.Provider, inBrackets("", d.Region))
}

func (d document) verdict() string {
	sides := d.sides()
	if d.Verdict == inspect.Unknown {
		return fmt.Sprintf("Could not tell whether cluster %s agree.", sides)
	}
	if d.Verdict == inspect.Agree {
		return fmt.Sprintf("Cluster %s agree on %s.", sides, count(len(d.Nodes), "Node"))
	}
	var parts []string
	nodes := howMany(d.Nodes, func(n inspect.Node) bool { return n.Differs })
	routes := howMany(d.OrphanRoutes, func(r inspect.Route) bool { return r.Differs })
	volumes := howMany(d.VolumeConflicts, func(c inspect.Conflict) bool { return c.Differs }) + len(d.StuckAttachments)
	if nodes > 0 {
		parts = append(parts, fmt.Sprintf("%d of %s", nodes, count(len(d.Nodes), "Node")))
	}
	if routes > 0 {
		parts = append(parts, count(routes, "orphan route"))
	}
	if volumes > 0 {
		parts = append(parts, count(volumes, "volume problem"))
	}
	return fmt.Sprintf("Cluster %s differ: %s.", sides, strings.Join(parts, ", "))
}

func inBrackets(lead, s string) string {
	if s == "" {
		return ""
	}
	return " (" + lead + s + ")"
}
