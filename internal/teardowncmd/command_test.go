package teardowncmd

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/cli"
)

func newCloud() *fake.Cloud {
	cloud := fake.NewCloud(fake.CloudOptions{})
	cloud.AddResources(
		fake.Resource{Type: "network", ID: "net-1", Name: "prod", Cluster: "prod"},
		fake.Resource{Type: "instance", ID: "vm-1", Cluster: "prod", Network: "net-1", RunsCode: true, DeleteTakes: 3 * time.Second},
		fake.Resource{Type: "interface", ID: "nic-1", Network: "net-1", DeleteTakes: time.Second / 2},
		fake.Resource{Type: "disk", ID: "disk-1", Name: "postgres", Cluster: "prod", HoldsData: true, DeleteTakes: 2 * time.Second},
		fake.Resource{Type: "subnet", ID: "subnet-1", Cluster: "prod", Shared: true},
		fake.Resource{Type: "network", ID: "net-2", Name: "prod-eu", Cluster: "prod-eu"},
	)
	return cloud
}

func commandOn(cloud *fake.Cloud, stdout, stderr *strings.Builder) Command {
	return Command{cli.Env{Providers: []string{"fake"}, Stdout: stdout, Stderr: stderr,
		Open: func(context.Context, cli.Cloud) (cloudprovider.CloudProvider, error) { return cloud, nil }}}
}

// run runs the command on cluster prod, and checks its exit status.
func run(ctx context.Context, t *testing.T, cloud *fake.Cloud, status int, args ...string) (stdout, stderr string) {
	t.Helper()
	var out, errOut strings.Builder
	if got := commandOn(cloud, &out, &errOut).Run(ctx, append([]string{"--cloud-provider=fake", "--cluster-name=prod"}, args...)); got != status {
		t.Errorf("%v exited with %d, want %d:\n%s%s", args, got, status, &out, &errOut)
	}
	return out.String(), errOut.String()
}

func wantParts(t *testing.T, got string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(got, part) {
			t.Errorf("%q is missing from:\n%s", part, got)
		}
	}
}

func TestOutput(t *testing.T) {
	for file, tc := range map[string]struct {
		args   string
		status int
	}{
		"plan.txt":     {"", exitOK},
		"plan.json":    {"-o json", exitOK},
		"plan.dot":     {"-o dot", exitOK},
		"complete.txt": {"--yes --delete-leftovers --delete-data", exitOK},
		"stalled.txt":  {"--yes", exitIncomplete},
		"stalled.json": {"--yes -o json --stall-timeout=1m", exitIncomplete},
	} {
		t.Run(file, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := newCloud()
				got, _ := run(t.Context(), t, cloud, tc.status, strings.Fields(tc.args)...)
				want, err := os.ReadFile(filepath.Join("testdata", file))
				if diff := cmp.Diff(string(want), got); err != nil || diff != "" {
					t.Errorf("error %v, output (-want +got):\n%s", err, diff)
				}
				if deletes := cloud.CallCount(fake.DeleteResources); (deletes > 0) != strings.Contains(tc.args, "--yes") {
					t.Errorf("made %d delete calls", deletes)
				}
			})
		})
	}
}

func TestSecondRunSucceedsWithNothingToDo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := newCloud()
		run(t.Context(), t, cloud, exitOK, "--yes", "--claim=interface/nic-1")
		stdout, stderr := run(t.Context(), t, cloud, exitOK, "--yes")
		if !strings.HasSuffix(stdout, "\nNothing to delete.\n") || stderr != "" || len(cloud.Resources()) != 3 {
			t.Errorf("the cloud holds %v after:\n%s%s", cloud.Resources(), stdout, stderr)
		}
		stdout, _ = run(t.Context(), t, cloud, exitOK, "--cluster-name=porp", "-o", "json")
		wantParts(t, stdout, `"delete": []`, `"kept": []`)
	})
}

func TestWrongCommandLineReachesNoCloud(t *testing.T) {
	for arg, want := range map[string]string{
		"--cluster-name=":                              "--cluster-name is missing or empty",
		"--cluster-name=prod*":                         "wildcard",
		"--cluster-name=pro?":                          "wildcard",
		"--cloud-provider=":                            "is missing; use one of fake",
		"--cloud-provider=azure":                       `"azure"; use one of fake`,
		"--cluster-cidr=10.244/16":                     "--cluster-cidr",
		"--cluster-cidr=0.0.0.0/0":                     "cannot tell Pod routes",
		"--cluster-cidr=10.244.0.0/1":                  "host bits",
		"--cluster-cidr=10.244.0.0/16,fd00:10:244::/5": "host bits",
		"--claim=net-1":                                "write TYPE/ID",
		"--output=yaml":                                "use text, json or dot",
		"--output=dot":                                 "drop it or --yes",
		"--stall-timeout=0":                            "use a positive duration",
		"--max-in-flight=0":                            "use a positive number",
		"--force":                                      "unknown flag",
		"false":                                        `"false" is not a flag`,
	} {
		cloud := newCloud()
		stdout, stderr := run(t.Context(), t, cloud, exitUsage, "--yes", arg)
		wantParts(t, stderr, want)
		if stdout != "" || cloud.CallCount() > 0 {
			t.Errorf("%s made %d calls and printed %q", arg, cloud.CallCount(), stdout)
		}
	}
}

func TestFailedListingIsNoSuccess(t *testing.T) {
	cloud := newCloud()
	cloud.Inject(fake.Fault{Err: cloudprovider.WithKind(errors.New("subnets are off limits"), cloudprovider.ErrDenied)})
	for _, yes := range []string{"--yes=false", "--yes"} {
		stdout, stderr := run(t.Context(), t, cloud, exitIncomplete, yes)
		if wantParts(t, stderr, "subnets are off limits"); stdout != "" {
			t.Errorf("%s printed %q", yes, stdout)
		}
	}
	stdout, _ := run(t.Context(), t, cloud, exitIncomplete, "--yes", "-o", "json")
	wantParts(t, stdout, `"complete": false`, "subnets are off limits")
}

func TestInterruptReportsWhatIsLeft(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, cancel)
		stdout, _ := run(ctx, t, newCloud(), exitInterrupted, "--yes", "--delete-leftovers")
		wantParts(t, stdout, "Left (2):", "the cloud accepted its delete", "waits for instance/vm-1", "Deleted 1, kept 2 and left 2 in 1s")
	})
}

func TestWordsFromTheCloudStayText(t *testing.T) {
	const hostile = "a\x1b[2J\u009b\u202e\n\t\"]; b\\"
	for _, args := range [][]string{{}, {"-o", "dot"}, {"-o", "json"}, {"--yes"}, {"--yes", "-o", "json"}} {
		cloud := fake.NewCloud(fake.CloudOptions{})
		cloud.AddResources(fake.Resource{Type: "network", ID: hostile, Name: hostile, Cluster: "prod"})
		cloud.Inject(fake.Fault{Target: hostile, Err: cloudprovider.WithKind(errors.New(hostile), cloudprovider.ErrDenied)})
		status, flags := exitOK, strings.Join(args, " ")
		if strings.Contains(flags, "--yes") {
			status = exitIncomplete
		}
		stdout, stderr := run(t.Context(), t, cloud, status, args...)
		if strings.ContainsFunc(stdout+stderr, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Errorf("%v printed %q and %q", args, stdout, stderr)
		}
		switch flags {
		case "-o dot":
			wantParts(t, stdout, `  "network/a\\x1b[2J\\u009b\\u202e  \"]; b\\" [label=`)
		case "-o json":
			var plan planDocument
			if err := json.Unmarshal([]byte(stdout), &plan); err != nil || plan.Delete[0].ID != hostile {
				t.Errorf("error %v reading back %s", err, stdout)
			}
		}
	}
}

func TestLongIDIsShownWholeAndWidensNoOtherRow(t *testing.T) {
	cloud, long := newCloud(), strings.Repeat("arn:", 25)
	cloud.AddResources(fake.Resource{Type: "balancer", ID: long, Cluster: "prod"})
	stdout, _ := run(t.Context(), t, cloud, exitOK)
	wantParts(t, stdout, long, "  network   net-1  prod  ")
}

func TestPlanThatCannotBeWrittenIsAnError(t *testing.T) {
	closed, err := os.Create(filepath.Join(t.TempDir(), "plan"))
	if err != nil || closed.Close() != nil {
		t.Fatal(err)
	}
	var stderr strings.Builder
	cmd := commandOn(newCloud(), nil, &stderr)
	cmd.Stdout = closed
	if status := cmd.Run(t.Context(), []string{"--cloud-provider=fake", "--cluster-name=prod"}); status != exitIncomplete {
		t.Errorf("exited with %d", status)
	}
	wantParts(t, stderr.String(), "write to standard output")
}
