// Package process finds, builds and runs the programs that the tests need.
package process

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
)

// Root returns the top folder of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	for ; err == nil && dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "test", "go.mod")); err == nil {
			return dir
		}
	}
	t.Fatalf("the working directory is not inside the repository (%v)", err)
	return ""
}

// Tool returns the path of a program that `make tools` installs.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Root(t), ".tools", "env", "bin", name)
	if _, err := os.Stat(path); err != nil {
		t.Fatalf("%s is not installed; run `make tools` (%v)", name, err)
	}
	return path
}

// LibraryFlags returns the build flags for code on the library's own dependencies.
// A test gets the race detector, and so shares the build of the library's tests.
func LibraryFlags(t testing.TB) []string {
	if _, measuring := t.(*testing.B); measuring {
		return nil
	}
	return []string{"-race"}
}

// built holds the binaries that this process has brought up to date.
var built sync.Map

// Example builds examples/name with [LibraryFlags], and returns its path.
func Example(t testing.TB, name string) string {
	t.Helper()
	return build(t, ".", "examples/"+name, LibraryFlags(t))
}

// Build builds a command of the test module, and returns its path.
func Build(t testing.TB, command string) string {
	t.Helper()
	return build(t, "test", command, nil)
}

// build keeps the binary, so that it is linked once for all tests.
func build(t testing.TB, module, command string, flags []string) string {
	t.Helper()
	dir := filepath.Join(Root(t), ".tools", "examples"+strings.Join(flags, ""))
	args := append([]string{"build", "-ldflags=-s -w"}, flags...)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	path := filepath.Join(dir, filepath.Base(command))

	// Test packages run as separate processes, and may want one binary at once.
	lock, err := os.Create(path + ".lock")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = lock.Close() }()
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX); err != nil {
		t.Fatal(err)
	}

	if _, done := built.Load(path); done {
		return path
	}
	cmd := exec.CommandContext(t.Context(), "go", append(args, "-o", path, "./"+command)...)
	cmd.Dir = filepath.Join(Root(t), module)
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", command, err, out)
	}
	built.Store(path, true)
	return path
}
