package teardown_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/process"
)

func gceCommand(t *testing.T, server *gceserver.Server) command {
	return newCommand(t, "gce", server.Env(t))
}

// gceState returns the resources as the API shows them.
func gceState(server *gceserver.Server, links ...[]gceserver.Link) map[gceserver.Link]*gceserver.Resource {
	state := map[gceserver.Link]*gceserver.Resource{}
	for _, link := range slices.Concat(links...) {
		state[link] = server.Get(link)
	}
	return state
}

func wantGCEState(t *testing.T, server *gceserver.Server, want map[gceserver.Link]*gceserver.Resource) {
	t.Helper()
	if diff := cmp.Diff(want, gceState(server, server.Links("")), cmpopts.IgnoreUnexported(gceserver.Resource{})); diff != "" {
		t.Errorf("the project (-want +got):\n%s", diff)
	}
}

func TestGCENetworkGoesWholeAndItsNeighboursStay(t *testing.T) {
	t.Parallel()
	server := gceserver.Start(t)
	world := server.SeedWorld()
	server.Behave(gceserver.Behavior{PageSize: 7, EmptyPages: true})
	everything, neighbours := gceState(server, server.Links("")), gceState(server, world.Kept)
	teardown := gceCommand(t, server)

	if plan := teardown.run(0); !strings.Contains(plan, "account "+gceserver.Project) || !strings.Contains(plan, string(world.Network)) {
		t.Error("the plan does not name the project and the network")
	}
	wantGCEState(t, server, everything)

	report := teardown.json(0, "--yes")
	for _, disk := range world.Data {
		wantKept(t, report.Kept, string(disk), "Data")
	}
	if got, want := server.Links(""), slices.Sorted(slices.Values(slices.Concat(world.Kept, world.Data))); !slices.Equal(got, want) {
		t.Errorf("the project (-want +got):\n%s", cmp.Diff(want, got))
	}
	teardown.wantNothingMore()

	teardown.run(0, "--yes", "--delete-data", "--delete-leftovers")
	wantGCEState(t, server, neighbours)
}

func TestCloudConfigIsReadAndAMissingOneIsAnError(t *testing.T) {
	t.Parallel()
	server := gceserver.Start(t)
	teardown, file := gceCommand(t, server), filepath.Join(t.TempDir(), "gce.conf")
	teardown.run(1, "--cloud-config="+file)
	if calls := server.Calls(""); len(calls) > 0 {
		t.Errorf("without its config, the command called %v", calls)
	}
	if err := os.WriteFile(file, []byte("[global]\nproject-id = staging\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	if report := teardown.json(1, "--yes", "--cloud-config="+file); !strings.Contains(report.Error, "projects/staging") {
		t.Errorf("in a project that does not exist, the report is %+v", report)
	}
}

func TestGCELeftoversHoldTheNetworkUntilTheyAreAskedFor(t *testing.T) {
	t.Parallel()
	server := gceserver.Start(t)
	network := server.Put(gceserver.Global("networks", "prod"), gceserver.Resource{})
	leftovers := server.SeedLeftovers(network)
	before := gceState(server, server.Links(""))
	teardown := gceCommand(t, server)

	teardown.wantNothingMore("--delete-leftovers")
	report := teardown.json(1, "--yes", "--claim=network/prod", "--stall-timeout=2s")
	if len(report.Left) != 1 || len(report.Left[0].HeldBy) == 0 {
		t.Errorf("the report leaves %+v, want the network and what holds it", report.Left)
	}
	for _, leftover := range leftovers {
		wantKept(t, report.Kept, string(leftover), "Leftover")
	}
	wantGCEState(t, server, before)

	teardown.run(0, "--yes", "--claim=network/prod", "--delete-leftovers")
	wantGCEState(t, server, gceState(server, []gceserver.Link{gceserver.DefaultNetwork}))
}

func TestInterruptedTeardownReportsAndTheNextFinishes(t *testing.T) {
	t.Parallel()
	server := gceserver.Start(t)
	world := server.SeedWorld()
	neighbours := gceState(server, world.Kept)
	server.Behave(gceserver.Behavior{OperationTime: 100 * time.Millisecond})
	server.Inject(gceserver.Fault{Method: "subnetworks.delete", Hang: true})
	teardown := gceCommand(t, server)

	running := process.Start(t, teardown.env, teardown.path, append(teardown.args, "--yes")...)
	process.Eventually(t, "the subnetwork's delete hangs", func() error {
		if len(server.Calls("subnetworks.delete")) == 0 {
			return fmt.Errorf("the output is %s", running.Output())
		}
		return nil
	})
	running.Signal(os.Interrupt)
	status := running.Wait(t).ExitCode()
	if _, left, _ := strings.Cut(running.Output(), "\nLeft ("); status != 130 || !strings.Contains(left, string(world.Network)) {
		t.Errorf("exited with %d, and reports as left: %s", status, left)
	}

	server.Heal()
	teardown.run(0, "--yes", "--delete-data")
	wantGCEState(t, server, neighbours)
}
