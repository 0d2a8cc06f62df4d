package inspect

import (
	"fmt"
	"slices"
)

// About narrows the report, and its verdict, to what concerns one Node. If the cluster
// has no such Node, the result has a doubt that says so.
func (r Report) About(name string) Report {
	about := Report{
		Region: r.Region, RoutesChecked: r.RoutesChecked, ServicesChecked: r.ServicesChecked,
		Nodes:            only(r.Nodes, func(n Node) bool { return n.Name == name }),
		Doubts:           only(r.Doubts, func(d Doubt) bool { return len(d.Nodes) == 0 || slices.Contains(d.Nodes, name) }),
		VolumeConflicts:  only(r.VolumeConflicts, func(c Conflict) bool { return c.Node == name || c.Holder == name }),
		StuckAttachments: only(r.StuckAttachments, func(a Attachment) bool { return a.Node == name }),
	}
	if nodesWereRead := len(r.Nodes) > 0 || len(r.Doubts) == 0; nodesWereRead && len(about.Nodes) == 0 {
		about.Doubts = append(about.Doubts,
			doubtOf(fmt.Errorf("the cluster has no Node %q; leave the name out to see all", name)))
	}
	return about.filled().concluded()
}

func doubtOf(err error) Doubt { return Doubt{Message: err.Error(), Nodes: []string{}} }

// concluded returns the report with its verdict.
func (r Report) concluded() Report {
	switch {
	case len(r.Doubts) > 0:
		r.Verdict = Unknown
	case len(r.StuckAttachments) > 0,
		slices.ContainsFunc(r.Nodes, func(n Node) bool { return n.Differs }),
		slices.ContainsFunc(r.OrphanRoutes, func(r Route) bool { return r.Differs }),
		slices.ContainsFunc(r.VolumeConflicts, func(c Conflict) bool { return c.Differs }):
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
