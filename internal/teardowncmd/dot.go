package teardowncmd

import (
	"fmt"
	"strings"

	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/teardown"
)

// planDOT draws an arrow from each resource to those that wait for it.
func planDOT(target target, plan teardown.Plan) string {
	var b strings.Builder
	fmt.Fprintf(&b, "digraph teardown {\n  label=%s;\n  labelloc=t;\n  rankdir=LR;\n  node [shape=box];\n",
		quoteDOT(target.describe(plan)))
	for _, step := range plan.Delete {
		fmt.Fprintf(&b, "  %s [label=%s];\n",
			quoteDOT(step.String()), quoteDOT(string(step.Type), step.ID, step.Name, step.Protection))
	}
	for _, kept := range plan.Kept {
		fmt.Fprintf(&b, "  %s [label=%s, style=dashed];\n", quoteDOT(kept.String()),
			quoteDOT(string(kept.Type), kept.ID, kept.Name, "kept: "+string(kept.Reason)))
	}
	for _, step := range plan.Delete {
		for _, blocker := range step.After {
			fmt.Fprintf(&b, "  %s -> %s;\n", quoteDOT(blocker.String()), quoteDOT(step.String()))
		}
		for _, blocker := range step.HeldBy {
			fmt.Fprintf(&b, "  %s -> %s [style=dashed, color=red];\n", quoteDOT(blocker.String()), quoteDOT(step.String()))
		}
	}
	return b.String() + "}\n"
}

// quoteDOT returns a string that Graphviz shows as the given lines, less the empty ones.
func quoteDOT(lines ...string) string {
	var escaped []string
	for _, line := range lines {
		if line != "" {
			escaped = append(escaped, dotEscaper.Replace(text.Line(line)))
		}
	}
	return `"` + strings.Join(escaped, `\n`) + `"`
}

var dotEscaper = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "&", "&amp;")
