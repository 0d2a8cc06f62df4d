package teardowncmd

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/text"
	"github.com/ccmkit/ccmkit/teardown"
)

// maxClusterList bounds the line that names the clusters of a large account.
const maxClusterList = 4096

func planText(target target, plan teardown.Plan) string {
	var deleted, held, protected [][]string
	for _, step := range plan.Delete {
		deleted = append(deleted, append([]string{fmt.Sprint(step.Depth + 1)}, row(step.Resource, whyDeleted(step.Resource))...))
		if step.Protection != "" {
			protected = append(protected, row(step.Resource, step.Protection))
		}
		for _, blocker := range step.HeldBy {
			held = append(held, []string{step.String(), blocker.String()})
		}
	}
	s := target.describe(plan) + "\n" +
		table(fmt.Sprintf("To delete (%d):", len(deleted)), []string{"ORDER", "TYPE", "ID", "NAME", "WHY"}, deleted) +
		keptTable(plan.Kept) +
		table("These can go only once something that is kept has gone:", []string{"RESOURCE", "HELD BY"}, held) +
		table("Protected, so nothing will be deleted:", []string{"TYPE", "ID", "NAME", "WHY"}, protected) +
		notSearchedText(plan.NotSearched)
	switch {
	case len(plan.Delete) == 0 && slices.ContainsFunc(plan.NotSearched, failed):
		s += "\nNothing was found to delete, but some searches failed.\n"
	case matchesNothing(plan):
		s += "\nNothing to delete: nothing here is marked for this cluster.\n"
	case len(plan.Delete) == 0:
		s += "\nNothing to delete.\n"
	}
	if matchesNothing(plan) && len(plan.Clusters) > 0 {
		s += "These clusters have marks here: " + text.Cut(text.Line(strings.Join(plan.Clusters, ", ")), maxClusterList) + "\n"
	}
	return s
}

func matchesNothing(plan teardown.Plan) bool { return len(plan.Delete)+len(plan.Kept) == 0 }

func failed(o cloudprovider.Omission) bool { return o.Err != nil }

func notSearchedText(omissions []cloudprovider.Omission) string {
	if len(omissions) == 0 {
		return ""
	}
	s := "\nNot searched:\n"
	for _, o := range omissions {
		line := o.Types
		if failed(o) {
			line += ": " + o.Err.Error()
		}
		s += "  " + text.Line(line) + "\n"
	}
	return s
}

func planAdvice(plan teardown.Plan) string {
	if len(plan.Delete) == 0 {
		return ""
	}
	if slices.ContainsFunc(plan.Delete, func(step teardown.Step) bool { return step.Protection != "" }) {
		return "\nNothing was deleted. Deal with the protection, and then add --yes.\n"
	}
	advice := "\nNothing was deleted. Add --yes to carry out this plan.\n"
	if slices.ContainsFunc(plan.Delete, func(step teardown.Step) bool { return len(step.HeldBy) > 0 }) {
		advice += "It will wait for what is kept and in the way, and fail if that outlasts --stall-timeout.\n"
	}
	return advice
}

func reportText(report teardown.Report, took time.Duration, complete bool) string {
	var left [][]string
	for _, l := range report.Left {
		left = append(left, row(l.Resource, l.Message()))
	}
	return keptTable(report.Kept) +
		table(fmt.Sprintf("Left (%d):", len(left)), []string{"TYPE", "ID", "NAME", "WHY"}, left) +
		notSearchedText(report.NotSearched) +
		fmt.Sprintf("\nDeleted %d, kept %d and left %d in %v. %s\n",
			len(report.Deleted), len(report.Kept), len(left), took.Round(time.Second), ending(report, complete))
}

// ending says that nothing is left only as far as that is known.
func ending(report teardown.Report, complete bool) string {
	remains := func(k teardown.Kept) bool {
		return k.Reason == teardown.ReasonRelated || k.Reason == teardown.ReasonNeeded
	}
	switch {
	case !complete:
		return "It is safe to run the command again."
	case slices.ContainsFunc(report.NotSearched, failed):
		return "Some searches failed, so more may remain."
	case slices.ContainsFunc(report.Kept, remains):
		return "Some of what is kept may be the cluster's, and no flag deletes it."
	case len(report.NotSearched) > 0:
		return "Nothing is left to delete among the types that were searched."
	}
	return "Nothing is left to delete."
}

func keptTable(kept []teardown.Kept) string {
	var rows [][]string
	for _, k := range kept {
		rows = append(rows, row(k.Resource, whyKept(k)))
	}
	return table(fmt.Sprintf("Kept (%d):", len(rows)), []string{"TYPE", "ID", "NAME", "WHY"}, rows)
}

func whyDeleted(r cloudprovider.Resource) string {
	switch {
	case r.HoldsData:
		return withEvidence("HOLDS DATA", r)
	case r.Ownership == cloudprovider.OwnershipLeftover:
		return withEvidence("leftover", r)
	default:
		return cmp.Or(r.Evidence, "owned")
	}
}

func whyKept(k teardown.Kept) string {
	switch k.Reason {
	case teardown.ReasonShared:
		return withEvidence("shared", k.Resource)
	case teardown.ReasonData:
		return "holds data; --delete-data deletes it"
	case teardown.ReasonLeftover:
		return withEvidence("leftover", k.Resource) + "; --delete-leftovers deletes it"
	case teardown.ReasonRunsCode:
		return "unmarked and runs code, so no flag deletes it"
	case teardown.ReasonNeeded:
		return "needed by " + k.NeededBy.String() + ", which stays"
	case teardown.ReasonRelated:
		return cmp.Or(k.Evidence, "carries the cluster's name")
	default:
		return withEvidence("not this cluster's", k.Resource)
	}
}

func withEvidence(why string, r cloudprovider.Resource) string {
	if r.Evidence == "" {
		return why
	}
	return why + " (" + r.Evidence + ")"
}

func row(r cloudprovider.Resource, why string) []string {
	return []string{string(r.Type), r.ID, cmp.Or(r.Name, "-"), why}
}

// table is empty if it has no rows.
func table(title string, header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	lines := slices.Concat([][]string{header}, rows)
	widths := make([]int, len(header))
	for column := range len(header) - 1 {
		widths[column] = columnWidth(convert(lines, func(cells []string) int {
			return utf8.RuneCountInString(text.Line(cells[column]))
		}))
	}
	var b strings.Builder
	b.WriteString("\n" + title + "\n")
	for _, cells := range lines {
		for column, cell := range cells {
			fmt.Fprintf(&b, "  %-*s", widths[column], text.Line(cell))
		}
		b.WriteByte('\n')
	}
	return b.String()
}

// columnWidth lets a few long cells, such as ARNs, stick out rather than widen every row.
func columnWidth(cells []int) int {
	const alwaysFits = 32
	slices.Sort(cells)
	tooWide, _ := slices.BinarySearch(cells, max(2*cells[len(cells)/2], alwaysFits)+1)
	return cells[tooWide-1]
}
