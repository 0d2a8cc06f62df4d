package api_test

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/test/process"
)

func manual(t *testing.T) []string { return append(glob(t, "*.md"), glob(t, "docs/*/*.md")...) }

// A block of Go follows a comment that names the file from which it is taken.
var goBlock = regexp.MustCompile("(?s)(?:<!-- code: (\\S+) -->\\s*)?```go\n(.*?)```")

func TestTheManualsCodeIsCompiled(t *testing.T) {
	squeeze := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	for _, name := range manual(t) {
		for _, block := range goBlock.FindAllStringSubmatch(read(t, name), -1) {
			if source, text := block[1], block[2]; source == "" || !strings.Contains(squeeze(read(t, source)), squeeze(text)) {
				t.Errorf("%s: this is not an excerpt of the file in the <!-- code: FILE --> above it:\n%s", name, text)
			}
		}
	}
}

var (
	link         = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`)
	heading      = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchors = regexp.MustCompile(`[^\w -]`)
)

func anchors(text string) (found []string) {
	for _, h := range heading.FindAllStringSubmatch(text, -1) {
		found = append(found, strings.ReplaceAll(notInAnchors.ReplaceAllString(strings.ToLower(h[1]), ""), " ", "-"))
	}
	return found
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	for _, name := range manual(t) {
		for _, l := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(read(t, name), ""), -1) {
			target, anchor := name, l[2]
			if l[1] != "" {
				target = path.Join(path.Dir(name), l[1])
			}
			if _, err := os.Stat(filepath.Join(process.Root(t), target)); err != nil || anchor != "" && !slices.Contains(anchors(read(t, target)), anchor) {
				t.Errorf("%s: the link %s leads nowhere", name, l[0][1:])
			}
		}
	}
	for _, name := range glob(t, "docs/*/*.md") {
		if !strings.Contains(read(t, "README.md"), "("+name+")") {
			t.Errorf("the README does not link to %s", name)
		}
	}
}
