package main

import (
	"go/parser"
	"go/token"
	"strings"
	"testing"

	// Go caches a result whatever becomes of another module's files, unless they are imported.
	_ "github.com/ccmkit/ccmkit/cloudnode"
	_ "github.com/ccmkit/ccmkit/cloudprovider/upstream"
	_ "github.com/ccmkit/ccmkit/nodelifecycle"
	_ "github.com/ccmkit/ccmkit/routes"
	_ "github.com/ccmkit/ccmkit/volumes"
)

func TestEveryEditStillApplies(t *testing.T) {
	sources, err := edit("../../..")
	if err != nil {
		t.Fatal(err)
	}
	for file, source := range sources {
		if _, err := parser.ParseFile(token.NewFileSet(), file, source, parser.SkipObjectResolution); err != nil {
			t.Errorf("an edit leaves no Go: %v", err)
		}
	}
	for _, g := range guards {
		if !strings.Contains(g.to, "KEPT") {
			t.Errorf("the edit for %q does not say KEPT, so it would hold in every other guard's trial", g.name)
		}
	}
}
