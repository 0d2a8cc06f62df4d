package api_test

import (
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"strings"
	"testing"

	"golang.org/x/tools/go/packages"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/test/process"
)

// A user copies one file into a module of their own, where neither our other test
// files nor our internal packages are at hand.
func TestEveryExampleStandsAlone(t *testing.T) {
	positions := token.NewFileSet()
	var files []*ast.File
	for _, pkg := range public(t) {
		examples := exampleFiles(t, positions, folder(pkg))
		if len(examples) == 0 {
			t.Errorf("%s has no Example", folder(pkg))
		}
		files = append(files, examples...)
	}

	config := types.Config{Importer: usersImporter(t, files), Error: func(err error) { t.Error(err) }}
	for _, file := range files {
		_, _ = config.Check("example.com/user", positions, []*ast.File{file}, nil) // Error has reported them all.
	}
}

// exampleFiles returns the test files of a folder that hold an Example.
func exampleFiles(t *testing.T, positions *token.FileSet, dir string) (files []*ast.File) {
	t.Helper()
	for _, name := range glob(t, dir+"/*_test.go") {
		source := read(t, name)
		if !strings.Contains(source, "\nfunc Example") {
			continue
		}
		file, err := parser.ParseFile(positions, name, source, parser.SkipObjectResolution)
		if err != nil {
			t.Fatal(err)
		}
		files = append(files, file)
	}
	return files
}

// importable holds packages by their paths.
type importable map[string]*types.Package

func (known importable) Import(path string) (*types.Package, error) {
	if known[path] == nil {
		return nil, fmt.Errorf("a user cannot import %s", path)
	}
	return known[path], nil
}

// usersImporter loads what the files import, apart from internal packages.
func usersImporter(t *testing.T, files []*ast.File) importable {
	t.Helper()
	paths := sets.New[string]()
	for _, file := range files {
		for _, spec := range file.Imports {
			if path := strings.Trim(spec.Path.Value, `"`); !strings.Contains(path+"/", "/internal/") {
				paths.Insert(path)
			}
		}
	}
	imported, err := packages.Load(&packages.Config{
		Mode: packages.NeedName | packages.NeedTypes, Dir: process.Root(t), BuildFlags: process.LibraryFlags(t),
	}, sets.List(paths)...)
	if err != nil || packages.PrintErrors(imported) > 0 {
		t.Fatalf("the Examples' imports do not load: %v", err)
	}
	known := importable{}
	for _, pkg := range imported {
		known[pkg.PkgPath] = pkg.Types
	}
	return known
}
