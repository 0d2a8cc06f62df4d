// Package teardown_test runs the built teardown command against emulated clouds.
package teardown_test

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/test/process"
)

// command is the binary, aimed at cluster prod in one cloud.
type command struct {
	t    *testing.T
	env  []string
	path string
	args []string
}

func newCommand(t *testing.T, provider string, env []string, args ...string) command {
	return command{t, env, process.Example(t, "teardown"), append([]string{"--cloud-provider=" + provider, "--cluster-name=prod", "--stall-timeout=3m"}, args...)}
}

// run returns the standard output, and checks the exit status.
func (c command) run(status int, args ...string) string {
	c.t.Helper()
	var stdout, stderr strings.Builder
	cmd := process.Command(c.t, c.env, c.path, slices.Concat(c.args, args)...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != status || strings.Contains(stderr.String(), "DATA RACE") {
		c.t.Fatalf("%v ended with %v, want status %d:\n%s%s", args, err, status, &stdout, &stderr)
	}
	c.t.Logf("%v printed:\n%s%s", args, &stdout, &stderr)
	return stdout.String()
}

// document is what a script reads of a plan or a report.
type document struct {
	Account, Region, Error      string
	Complete                    bool
	Delete, Deleted, Kept, Left []resource
}

type resource struct {
	Type, ID, Reason string
	HeldBy           []resource
}

func (c command) json(status int, args ...string) (d document) {
	c.t.Helper()
	if err := json.Unmarshal([]byte(c.run(status, append(args, "-o", "json")...)), &d); err != nil {
		c.t.Fatal(err)
	}
	return d
}

// wantNothingMore checks that a second run finds nothing to do.
func (c command) wantNothingMore(args ...string) {
	c.t.Helper()
	if again := c.json(0, append(args, "--yes")...); !again.Complete || len(again.Deleted)+len(again.Left) > 0 {
		c.t.Errorf("a second run reports %+v", again)
	}
}

func TestFakeNeedsNoAccount(t *testing.T) {
	t.Parallel()
	report := newCommand(t, "fake", nil).json(0, "--yes")
	if wantKept(t, report.Kept, "disk-1", "Data"); !report.Complete || len(report.Deleted) == 0 {
		t.Errorf("the report is %+v", report)
	}
}

func wantKept(t *testing.T, kept []resource, id, reason string) {
	t.Helper()
	if !slices.ContainsFunc(kept, func(r resource) bool { return r.ID == id && r.Reason == reason }) {
		t.Errorf("%s is not kept with the reason %s in %v", id, reason, kept)
	}
}
