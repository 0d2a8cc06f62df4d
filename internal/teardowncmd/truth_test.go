package teardowncmd

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/cli"
	"github.com/ccmkit/ccmkit/teardown"
)

func TestProtectionIsInThePlanAndStopsTheRun(t *testing.T) {
	cloud := newCloud()
	cloud.AddResources(fake.Resource{Type: "instance", ID: "vm-2", Cluster: "prod", Protected: true})
	stdout, _ := run(t.Context(), t, cloud, exitOK)
	wantParts(t, stdout, "Protected, so nothing will be deleted", "vm-2  -     it is protected")
	stdout, _ = run(t.Context(), t, cloud, exitOK, "-o", "json")
	wantParts(t, stdout, `"protection": "it is protected`)
	_, stderr := run(t.Context(), t, cloud, exitIncomplete, "--yes")
	if wantParts(t, stderr, "deletion protection: instance/vm-2"); cloud.CallCount(fake.DeleteResources) > 0 {
		t.Error("something was deleted")
	}
}

func TestANameThatMatchesNothingListsTheOthers(t *testing.T) {
	for _, yes := range []string{"--yes=false", "--yes"} {
		stdout, _ := run(t.Context(), t, newCloud(), exitOK, "--cluster-name=porp", yes)
		wantParts(t, stdout, "nothing here is marked for this cluster", "These clusters have marks here: prod, prod-eu\n")
	}
}

func TestAHungCloudIsAnnouncedAndEndsAtTheStallTimeout(t *testing.T) {
	for _, yes := range []string{"--yes=false", "--yes"} {
		for _, hangsAtOpen := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				cloud, start := newCloud(), time.Now()
				cloud.Inject(fake.Fault{Latency: time.Hour})
				var stdout, stderr strings.Builder
				cmd := commandOn(cloud, &stdout, &stderr)
				if hangsAtOpen {
					cmd.Open = func(ctx context.Context, _ cli.Cloud) (cloudprovider.CloudProvider, error) {
						<-ctx.Done()
						return nil, ctx.Err()
					}
				}
				status := cmd.Run(t.Context(), []string{"--cloud-provider=fake", "--cluster-name=prod", "--stall-timeout=20s", yes})
				if took := time.Since(start); status != exitIncomplete || took != 20*time.Second {
					t.Errorf("exited with %d after %v", status, took)
				}
				wantParts(t, stderr.String(), "Waiting for fake to answer", "no progress for 20s")
			})
		}
	}
}

func TestTheReportSaysThatNothingIsLeftOnlyIfThatIsKnown(t *testing.T) {
	denied := cloudprovider.Omission{Types: "queue", Err: errors.New("allow tag:GetResources")}
	for want, report := range map[string]teardown.Report{
		"Not searched:\n  queue: allow tag:GetResources\n": {NotSearched: []cloudprovider.Omission{denied}},
		"tagged by a tool":        {Kept: []teardown.Kept{{Reason: teardown.ReasonRelated, Resource: cloudprovider.Resource{Evidence: "tagged by a tool"}}}},
		"needed by table/table-1": {Kept: []teardown.Kept{{Reason: teardown.ReasonNeeded, NeededBy: cloudprovider.ResourceRef{Type: "table", ID: "table-1"}}}},
	} {
		got := reportText(report, 0, true)
		if wantParts(t, got, want); strings.Contains(got, "Nothing is left") {
			t.Errorf("the report is:\n%s", got)
		}
	}
}
