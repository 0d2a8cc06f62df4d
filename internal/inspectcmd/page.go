package inspectcmd

import (
	"cmp"
	"fmt"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	none    = "<none>"
	unknown = "<unknown>"
)

// page lays text out as kubectl does. All that it is given stays text.
type page struct{ strings.Builder }

// columns aligns rows of cells.
func (p *page) columns(indent string, rows [][]string) {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, cells := range rows {
		fmt.Fprintln(w, indent+strings.Join(each(cells, text.Line), "\t"))
	}
	_ = w.Flush() // A Builder takes everything.
	for line := range strings.Lines(aligned.String()) {
		p.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
}

// section adds a table with a title, unless it has no rows.
func (p *page) section(title, header string, rows [][]string) {
	if len(rows) > 0 {
		p.paragraph(title)
		p.columns("  ", append([][]string{strings.Fields(header)}, rows...))
	}
}

// paragraph adds lines after an empty one.
func (p *page) paragraph(lines ...string) {
	if p.Len() > 0 {
		p.WriteByte('\n')
	}
	for _, line := range lines {
		p.WriteString(text.Line(line) + "\n")
	}
}

// wrapped breaks prose into indented lines.
func wrapped(indent, prose string) (lines []string) {
	const width = 100
	for word := range strings.FieldsSeq(prose) {
		if last := len(lines) - 1; last >= 0 && len(lines[last])+len(word) < width {
			lines[last] += " " + word
		} else {
			lines = append(lines, indent+word)
		}
	}
	return lines
}

func each[From, To any](items []From, convert func(From) To) []To {
	converted := make([]To, len(items))
	for i, item := range items {
		converted[i] = convert(item)
	}
	return converted
}

func joined(items []string) string { return cmp.Or(strings.Join(items, ","), none) }

func age(s inspect.Seconds) string { return duration.HumanDuration(time.Duration(s) * time.Second) }

func action(name inspect.Action) string {
	if name == inspect.ActionNone {
		return none
	}
	return string(name)
}

// howMany counts the items that pass a test.
func howMany[T any](items []T, test func(T) bool) (n int) {
	for _, item := range items {
		if test(item) {
			n++
		}
	}
	return n
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}
