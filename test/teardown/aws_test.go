package teardown_test

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/internal/emulator/awsserver"
)

func startAWS(t *testing.T) (*awsserver.Server, *awsserver.Estate, command) {
	server := awsserver.Start(awsserver.Options{PageSize: 5, EmptyPages: true, Delay: 300 * time.Millisecond})
	t.Cleanup(server.Close)
	return server, server.SeedEstate(), newCommand(t, "aws", server.Env(), "--cluster-cidr="+awsserver.EstateCIDR)
}

func wantOnly(t *testing.T, estate *awsserver.Estate, kept ...string) {
	t.Helper()
	if err := estate.Check(kept...); err != nil {
		t.Error(err)
	}
}

func TestAWSVPCGoesWholeAndItsNeighboursStay(t *testing.T) {
	t.Parallel()
	server, estate, teardown := startAWS(t)
	before := server.State()
	plan := teardown.run(0)
	for _, want := range []string{"account " + awsserver.Account, "region " + awsserver.Region, estate.VPC.ID, estate.DataVolume} {
		if !strings.Contains(plan, want) {
			t.Errorf("the plan does not name %s", want)
		}
	}
	if !maps.Equal(before, server.State()) {
		t.Error("planning changed the account")
	}

	wantKept(t, teardown.json(0, "--yes").Kept, estate.DataVolume, "Data")
	wantOnly(t, estate, estate.DataVolume)
	teardown.wantNothingMore()

	teardown.run(0, "--yes", "--delete-data", "--delete-leftovers")
	wantOnly(t, estate)
}

func TestAWSLeftoversHoldTheVPCUntilTheyAreAskedFor(t *testing.T) {
	t.Parallel()
	server, estate, teardown := startAWS(t)
	leftovers := estate.AddLeftovers()

	report := teardown.json(1, "--yes", "--stall-timeout=4s")
	for _, id := range leftovers {
		if wantKept(t, report.Kept, id, "Leftover"); server.State()[id] == "" {
			t.Errorf("%s was deleted unasked", id)
		}
	}
	teardown.run(0, "--yes", "--delete-leftovers")
	wantOnly(t, estate, estate.DataVolume)
}

func TestAWSUnmarkedInstanceSurvivesEveryFlag(t *testing.T) {
	t.Parallel()
	server, estate, teardown := startAWS(t)
	guest := server.AddInstance(awsserver.Instance{SubnetID: estate.Subnet, Tags: awsserver.Tags{"Name": "prod-debug"}})
	before := server.State()

	wantKept(t, teardown.json(1, "--yes", "--delete-leftovers", "--delete-data", "--stall-timeout=4s").Kept, guest.ID, "Foreign")
	after := server.State()
	for _, id := range []string{guest.ID, guest.InterfaceID, guest.RootVolumeID, estate.Subnet, estate.VPC.ID} {
		if after[id] != before[id] {
			t.Errorf("%s was %s and is now %q", id, before[id], after[id])
		}
	}
}

func TestAWSTypeThatCannotBeListedIsNamedAndNothingGoes(t *testing.T) {
	t.Parallel()
	server, _, teardown := startAWS(t)
	before := server.State()
	server.Inject(awsserver.Fault{Action: "ec2:DescribeSubnets", Code: awsserver.Denied,
		When: func(call awsserver.Call) bool { return call.Params.Has("NextToken") }})

	if report := teardown.json(1, "--yes"); report.Complete || !strings.Contains(report.Error, "subnet") {
		t.Errorf("the report is %+v", report)
	}
	if !maps.Equal(before, server.State()) {
		t.Error("the account changed")
	}
}

func TestAWSConfigThatMayMeanAnotherClusterReachesNoCloud(t *testing.T) {
	t.Parallel()
	server, _, teardown := startAWS(t)
	for _, content := range []string{"[Global]\nKubernetesClusterID=staging", "[Global]\nRegoin=eu-west-1", "[Globals]\nRegion=eu-west-1"} {
		file := filepath.Join(t.TempDir(), "cloud.conf")
		if err := os.WriteFile(file, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		if teardown.run(1, "--yes", "--cloud-config="+file); len(server.Calls()) > 0 {
			t.Errorf("with %q, the command called %v", content, server.CallCounts())
		}
	}
}
