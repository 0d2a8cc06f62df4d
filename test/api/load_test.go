// Package api_test holds the library to what api/ records, and the manual to the
// code. With -update, as `make api` runs it, it records additions and rewrites
// the reference. It never records a break.
package api_test

import (
	"errors"
	"flag"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/tools/go/packages"

	"github.com/ccmkit/ccmkit/test/process"
)

const module = "github.com/ccmkit/ccmkit"

var update = flag.Bool("update", false, "record compatible changes, and rewrite docs/reference/README.md")

var loaded struct {
	once     sync.Once
	packages []*packages.Package
	err      error
}

// load returns the packages of the library's module, in order of path.
func load(t *testing.T) []*packages.Package {
	t.Helper()
	loaded.once.Do(func() {
		loaded.packages, loaded.err = packages.Load(&packages.Config{
			Mode: packages.LoadSyntax, Dir: process.Root(t), BuildFlags: process.LibraryFlags(t),
		}, "./...")
		if loaded.err == nil && packages.PrintErrors(loaded.packages) > 0 {
			loaded.err = errors.New("the module does not compile")
		}
		slices.SortFunc(loaded.packages, func(a, b *packages.Package) int { return strings.Compare(a.PkgPath, b.PkgPath) })
	})
	if loaded.err != nil {
		t.Fatal(loaded.err)
	}
	return loaded.packages
}

// public returns the packages that users can import.
func public(t *testing.T) []*packages.Package {
	return slices.DeleteFunc(slices.Clone(load(t)), func(p *packages.Package) bool {
		return p.PkgPath == module || p.Name == "main" || strings.Contains(p.PkgPath+"/", "/internal/")
	})
}

// folder returns a package's place in the repository.
func folder(p *packages.Package) string { return strings.TrimPrefix(p.PkgPath, module+"/") }

// read returns a file of the repository, or "" if there is none.
func read(t *testing.T, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(process.Root(t), name))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	return string(data)
}

// glob returns the names of the repository's files that match.
func glob(t *testing.T, pattern string) []string {
	t.Helper()
	names, err := fs.Glob(os.DirFS(process.Root(t)), pattern)
	if err != nil {
		t.Fatal(err)
	}
	return names
}

// keepCurrent checks a generated file, or with -update writes it.
func keepCurrent(t *testing.T, name, want string) {
	t.Helper()
	switch {
	case t.Failed() || read(t, name) == want:
	case !*update:
		t.Errorf("%s is out of date; run `make api`", name)
	default:
		if err := os.WriteFile(filepath.Join(process.Root(t), name), []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
