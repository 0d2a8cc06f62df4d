package main

import (
	"fmt"
	"html"
	"math"
	"slices"
	"strings"
)

// The chart is a grid of small panels, each with its own linear scale. Sizes are in pixels.
const (
	chartColumns            = 3
	margin, header          = 24, 76
	panelWidth, panelHeight = 288, 96
	longestBar              = 196.0
	barHeight, barPitch     = 14, 18
)

var series = []struct{ name, color string }{{stockColumns[0], "#59636e"}, {stockColumns[1], "#b4bcc5"}, {"ccmkit", "#0969da"}}

func chart(f figures) string {
	var panels []row
	for _, t := range tables {
		panels = append(panels, slices.DeleteFunc(slices.Clone(t.rows), func(r row) bool { return r.chart == "" })...)
	}
	width, height := 2*margin+chartColumns*panelWidth, header+(len(panels)+chartColumns-1)/chartColumns*panelHeight+margin/2

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d" role="img" font-family="sans-serif" font-size="12" fill="#1f2328">
<title>Stock and ccmkit on the reference model</title>
<rect width="100%%" height="100%%" rx="6" fill="#fff"/>
<text x="%[3]d" y="32" font-size="16" font-weight="bold">Stock and ccmkit on the reference model</text>
<text x="%[3]d" y="54" fill="#59636e">Shorter is better. Each panel has its own scale.</text>
`, width, height, margin)
	x := width - margin - 340
	for _, s := range series {
		fmt.Fprintf(&svg, `<rect x="%d" y="44" width="12" height="12" fill="%s"/><text x="%d" y="54">%s</text>`+"\n",
			x, s.color, x+18, s.name)
		x += 42 + 7*len(s.name)
	}
	for i, r := range panels {
		fmt.Fprintf(&svg, `<g transform="translate(%d %d)">`+"\n%s</g>\n",
			margin+i%chartColumns*panelWidth, header+i/chartColumns*panelHeight, r.panel(f))
	}
	return svg.String() + "</svg>\n"
}

func (r row) panel(f figures) string {
	cells := append(slices.Clone(r.others), r.ours)
	longest := math.SmallestNonzeroFloat64
	for _, c := range cells {
		if v := c(f); v > longest && !math.IsInf(v, 1) {
			longest = v
		}
	}
	panel := fmt.Sprintf(`<text y="14" font-weight="bold">%s</text>`+"\n", html.EscapeString(r.chart))
	for i, c := range cells {
		label := r.show(c, f)
		if label == "" {
			continue
		}
		y, width, paint := 22+i*barPitch, max(c(f)/longest*longestBar, 1.5), `fill="`+series[i].color+`"`
		if math.IsInf(width, 1) {
			width, paint = longestBar+20, `fill="none" stroke-dasharray="4 2" stroke="`+series[i].color+`"`
		}
		panel += fmt.Sprintf(`<rect y="%d" width="%.1f" height="%d" %s/><text x="%.1f" y="%d">%s</text>`+"\n",
			y, width, barHeight, paint, width+6, y+barHeight-3, label)
	}
	return panel
}
