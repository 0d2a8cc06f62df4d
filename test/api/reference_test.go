package api_test

import (
	"fmt"
	"go/ast"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/spf13/pflag"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/ccm"
)

const referencePage = "docs/reference/README.md"

func TestTheReferenceFollowsTheCode(t *testing.T) {
	p := &page{}
	p.WriteString("# Reference\n\n`make api` writes this page from the code: [flags](#flags), [Events](#events), [metrics](#metrics) and [options](#options).\n")
	p.flags()
	p.events(t)
	p.metrics(t)
	p.options(t)
	keepCurrent(t, referencePage, p.String())
}

type page struct{ strings.Builder }

func (p *page) table(intro string, headings ...string) {
	fmt.Fprintf(p, "\n%s\n\n", intro)
	p.row(headings...)
	fmt.Fprintf(p, "|%s\n", strings.Repeat("---|", len(headings)))
}

func (p *page) row(cells ...string) {
	for _, cell := range cells {
		fmt.Fprintf(p, "| %s ", strings.ReplaceAll(strings.Join(strings.Fields(cell), " "), "|", `\|`))
	}
	p.WriteString("|\n")
}

func code(text string) string {
	if text == "" {
		return ""
	}
	return "`" + text + "`"
}

func (p *page) flags() {
	var sets cliflag.NamedFlagSets
	ccm.Extend(nil, ccm.Options{LoadBalancers: true}, &sets)
	p.WriteString("\n## Flags\n\n`ccm.Extend` adds these to [upstream's](../guides/switching.md#what-the-flags-mean-now). " +
		"[`inspect`](../guides/inspect.md) and [`teardown`](../guides/teardown.md) have their own.\n")
	for _, name := range sets.Order {
		p.table("### "+name, "Flag", "Default", "Meaning")
		sets.FlagSets[name].VisitAll(func(f *pflag.Flag) { p.row(code("--"+f.Name), code(strings.Trim(f.DefValue, "[]")), f.Usage) })
	}
}

// events points to the tables that explain each reason, and so requires one.
func (p *page) events(t *testing.T) {
	p.table("## Events\n\nIn a dry run, each message starts with `(dry run)`.", "Reason", "Package", "Explained in")
	for _, pkg := range public(t) {
		for _, reason := range eventReasons(pkg) {
			var links []string
			for _, name := range glob(t, "docs/*/*.md") {
				if name != referencePage && regexp.MustCompile(`(?m)^\|[^|]*`+code(reason)).MatchString(read(t, name)) {
					links = append(links, fmt.Sprintf("[%s](../%s)", path.Base(name), strings.TrimPrefix(name, "docs/")))
				}
			}
			if links == nil {
				t.Errorf("no table in docs/ has a row for the Event %s", reason)
			}
			p.row(code(reason), code(pkg.Name), strings.Join(links, ", "))
		}
	}
}

func (p *page) metrics(t *testing.T) {
	p.table("## Metrics\n\nThose that do not start with `ccmkit_` carry on a stock controller's. No label names a Node.", "Metric", "Type", "Labels", "Meaning")
	for _, m := range registeredMetrics(t) {
		p.row(code(m.name), m.kind, code(strings.ReplaceAll(m.labels, ",", ", ")), m.help)
	}
}

var docLink = regexp.MustCompile(`\[([\w.]+)\]`)

func (p *page) options(t *testing.T) {
	p.WriteString("\n## Options\n")
	for _, pkg := range public(t) {
		for _, file := range pkg.Syntax {
			for node := range ast.Preorder(file) {
				spec, ok := node.(*ast.TypeSpec)
				if !ok || !spec.Name.IsExported() || !strings.HasSuffix(spec.Name.Name, "Options") && !strings.HasSuffix(spec.Name.Name, "Policy") {
					continue
				}
				p.table(fmt.Sprintf("### %s.%s", pkg.Name, spec.Name), "Field", "Meaning")
				for _, field := range spec.Type.(*ast.StructType).Fields.List {
					var names []string
					for _, name := range field.Names {
						names = append(names, code(name.Name))
					}
					p.row(strings.Join(names, ", "), docLink.ReplaceAllString(field.Doc.Text(), "`$1`"))
				}
			}
		}
	}
}
