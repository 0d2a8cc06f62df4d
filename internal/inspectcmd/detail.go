package inspectcmd

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/ccmkit/ccmkit/inspect"
)

// detail describes the document's only Node.
func detail(d document) string {
	var p page
	n := d.Nodes[0]
	instance := string(n.Instance.State)
	if !strings.EqualFold(strings.ReplaceAll(n.Instance.Detail, " ", ""), instance) {
		instance += inBrackets("", n.Instance.Detail)
	}
	last := heartbeat(n)
	if n.HeartbeatAge != nil {
		last += " ago"
	}
	fields := [][]string{
		{"Name:", n.Name},
		{"Provider ID:", cmp.Or(n.ProviderID, none)},
		{"Status:", n.Status},
		{"Heartbeat:", last},
		{"Instance:", instance},
	}
	if n.StoppedAt != "" {
		fields = append(fields, []string{"Stopped:", "by the controller at " + n.StoppedAt + inBrackets("", n.StoppedBecause)})
	}
	label := "Taints:"
	for _, taint := range n.Taints {
		fields, label = append(fields, []string{label, taint}), ""
	}
	if label != "" {
		fields = append(fields, []string{label, none})
	}
	if !d.RoutesChecked {
		fields = append(fields, []string{"Routes:", "<not checked>"})
	}
	p.columns("", fields)

	p.section("Routes:", "DESTINATION STATE TARGET", each(n.Routes, func(r inspect.Route) []string {
		return []string{r.Destination.String(), r.State, targets(r)}
	}))
	p.section("What the controllers would do:", "CONTROLLER ACTION WHY", each(n.Steps, func(s inspect.Step) []string {
		return []string{s.Controller, action(s.Action), s.Why}
	}))
	p.volumes(d.Report)
	for _, c := range d.VolumeConflicts {
		p.paragraph(append([]string{"Why " + c.Pod + " waits:"}, wrapped("  ", c.Why)...)...)
	}
	if d.Verdict == inspect.Unknown {
		p.paragraph(d.verdict())
	} else {
		p.paragraph(fmt.Sprintf("Cluster %s %s on this Node.", d.sides(), strings.ToLower(string(d.Verdict))))
	}
	return p.String()
}
