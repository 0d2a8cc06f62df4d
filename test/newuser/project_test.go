package newuser_test

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/test/process"
)

const module = "github.com/ccmkit/ccmkit"

// project is a user's folder outside the checkout.
type project struct {
	t   *testing.T
	dir string
}

// run returns what a command printed on its standard output.
func (p project) run(env []string, name string, args ...string) string {
	p.t.Helper()
	cmd := exec.CommandContext(p.t.Context(), name, args...)
	var complaints strings.Builder
	cmd.Dir, cmd.Stderr = p.dir, &complaints
	// A git hook that runs the tests sets variables that name the real repository.
	cmd.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, "GIT_") })
	cmd.Env = append(append(cmd.Env, "PWD="+p.dir, "GOWORK=off", "GIT_CONFIG_GLOBAL="+os.DevNull), env...)
	output, err := cmd.Output()
	if err != nil {
		p.t.Fatalf("%s %s: %v\n%s%s", name, strings.Join(args, " "), err, output, &complaints)
	}
	return strings.TrimSpace(string(output))
}

// publish commits the working tree, as it is, to a new repository and returns its URL.
func publish(t *testing.T) string {
	t.Helper()
	tree, repository := project{t, process.Root(t)}, t.TempDir()
	tree.run(nil, "git", "init", "--quiet", "--bare", repository)
	env := []string{"GIT_DIR=" + repository, "GIT_WORK_TREE=" + tree.dir}
	tree.run(env, "git", "add", "--all")
	tree.run(env, "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "--quiet", "--message=Release")
	return "file://" + repository
}

// get runs `go get` for ccmkit from a git URL.
//
// It downloads into a module cache of its own, so that no trace of this version is
// left. Building from there would compile Kubernetes anew, because the build cache
// goes by folder. So a replace directive then points at the download, and all other
// modules come from the usual cache.
func (p project) get(url string) {
	p.t.Helper()
	sums, err := os.ReadFile(filepath.Join(process.Root(p.t), "go.sum"))
	// With these, the checksum database need not be asked.
	if err := cmp.Or(err, os.WriteFile(filepath.Join(p.dir, "go.sum"), sums, 0o600)); err != nil {
		p.t.Fatal(err)
	}
	downloads := filepath.Join(p.run(nil, "go", "env", "GOMODCACHE"), "cache", "download")
	env := []string{
		"GOMODCACHE=" + p.t.TempDir(), "GOFLAGS=-modcacherw", "GOPRIVATE=" + module, "GONOPROXY=", "GONOSUMDB=",
		"GOPROXY=file://" + downloads + "," + p.run(nil, "go", "env", "GOPROXY"),
		// Git may use no other protocol, so nothing can reach the real host.
		"GIT_ALLOW_PROTOCOL=file", "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url." + url + ".insteadOf", "GIT_CONFIG_VALUE_0=https://" + module,
	}
	p.run(env, "go", "get", module)
	download := p.run(env, "go", "list", "-m", "-f={{.Dir}}", module)
	if goMod, err := os.ReadFile(filepath.Join(download, "go.mod")); err != nil || strings.Contains(string(goMod), "=>") {
		p.t.Errorf("go.mod must have no replace directive, or `go install` refuses the examples (%v)", err)
	}
	p.run(nil, "go", "mod", "edit", "-replace="+module+"="+download)
}

// goBuild runs a go command that compiles, and lets it complete go.mod.
func (p project) goBuild(command string, args ...string) string {
	p.t.Helper()
	return p.run(nil, "go", slices.Concat([]string{command, "-mod=mod", "-ldflags=-s -w"}, process.LibraryFlags(p.t), args)...)
}
