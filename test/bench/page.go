package main

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// render returns the page and the chart as the stored results make them, by path,
// and a line for each row that lacks its figure or misses its target.
func render(root string) (files map[string]string, faults []string, _ error) {
	all, runs := figures{}, markdown("Measurement", "Package", "Date", "Took", "Machine")
	for _, m := range measurements {
		r, err := load(root, m.name)
		if err != nil {
			return nil, nil, err
		}
		maps.Copy(all, r.Figures)
		runs += line("`"+m.name+"`", "`"+m.dir+"`", r.Date, r.Took, r.Machine)
	}
	data, err := os.ReadFile(filepath.Join(root, pagePath))
	if err != nil {
		return nil, nil, err
	}
	page, err := replaceBlock(string(data), "runs", runs)
	if err != nil {
		return nil, nil, err
	}
	for _, t := range tables {
		text, more := t.render(all)
		if page, err = replaceBlock(page, t.name, text); err != nil {
			return nil, nil, err
		}
		faults = append(faults, more...)
	}
	return map[string]string{pagePath: page, chartPath: chart(all)}, faults, nil
}

// replaceBlock leaves the prose around a block as it is.
func replaceBlock(page, name, content string) (string, error) {
	begin, end := "<!-- bench: "+name+" -->\n", "<!-- end -->"
	before, rest, _ := strings.Cut(page, begin)
	old, after, found := strings.Cut(rest, end)
	if !found || strings.Contains(old, "<!--") {
		return "", fmt.Errorf("%s has no place for a table; add the lines %q and %q", pagePath, strings.TrimSpace(begin), end)
	}
	return before + begin + content + "\n" + end + after, nil
}

func (t table) render(f figures) (text string, faults []string) {
	text = markdown(slices.Concat([]string{"Measure"}, t.columns, []string{"ccmkit", "Target, at most"})...)
	for _, r := range t.rows {
		cells := make([]string, len(t.columns))
		for i, other := range r.others {
			cells[i] = r.show(other, f)
		}
		ours, target := r.show(r.ours, f), r.show(r.target, f)
		switch {
		case ours == "":
			ours, faults = "not measured", append(faults, fmt.Sprintf("%s: %q has no figure", t.name, r.label))
		case target != "" && r.ours(f) > r.target(f):
			target += ", **missed**"
			faults = append(faults, fmt.Sprintf("%s: %q is %s, above its target of %s", t.name, r.label, ours, target))
		}
		text += line(slices.Concat([]string{r.label}, cells, []string{ours, target})...)
	}
	return text, faults
}

func (r row) show(c cell, f figures) string {
	if c == nil || math.IsNaN(c(f)) {
		return ""
	}
	return r.unit(c(f))
}

// markdown begins a table.
func markdown(columns ...string) string {
	return line(columns...) + strings.Repeat("|---", len(columns)) + "|\n"
}

func line(cells ...string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
