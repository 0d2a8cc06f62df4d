//go:build upgrade

// Package upgrade_test tries today's code on what the first release built and stored.
// It needs the repository's history, so it runs only under `make upgrade`.
package upgrade_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/ccmkit/ccmkit/test/process"
)

const (
	release = "cc6d43f"
	library = "github.com/ccmkit/ccmkit"
)

func run(t *testing.T, dir, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = dir
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, output)
	}
	return string(output)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// released returns a folder with the release's files.
func released(t *testing.T) string {
	t.Helper()
	dir, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	run(t, process.Root(t), "git", "archive", "--output="+archive, release)
	run(t, dir, "tar", "-xf", archive)
	return dir
}

// newModule returns the folder of a user's module that has the library in the given
// folder. Its other requirements are the test module's, so that they are compiled already.
func newModule(t *testing.T, libraryDir string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"go.mod", "go.sum"} {
		content, err := os.ReadFile(filepath.Join(process.Root(t), "test", name))
		check(t, err)
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o600))
	}
	run(t, dir, "go", "mod", "edit", "-module=example.com/acme", "-replace="+library+"="+libraryDir)
	return dir
}

// build returns the path of a program that it built in a module.
func build(t *testing.T, module, program string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "program")
	run(t, module, "go", "build", "-mod=mod", "-ldflags=-s -w", "-o="+path, program)
	return path
}
