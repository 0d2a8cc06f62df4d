package teardown_test

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ccmkit/ccmkit/test/moto"
)

// moto shows that the requests are well formed and that nothing is missed. It
// enforces few dependencies, so the order is left to the project's own server.
func TestMotoVPCGoesWholeAndItsNeighboursStay(t *testing.T) {
	t.Parallel()
	server := moto.Start(t)
	account := newAccount(t, server.AdminURL)
	account.cluster("prod-eu", "10.2")
	shared := account.network("10.3", tags{"kubernetes.io/cluster/prod": "shared", "kubernetes.io/cluster/prod-eu": "shared"})
	account.route(shared.table, "10.245.0.0/24", account.instance(shared.subnets[0], ownedBy("prod-eu")))
	bastion := account.instance(shared.subnets[0], tags{"Name": "prod-bastion"})
	neighbours := account.snapshot()

	data := account.cluster("prod", "10.1")
	account.route(shared.table, "10.244.0.0/24", bastion)
	everything := account.snapshot()
	teardown := newCommand(t, "aws", server.Env(), "--cluster-cidr=10.244.0.0/16")

	plan := teardown.json(0)
	if plan.Account != "123456789012" || plan.Region != moto.Region {
		t.Errorf("the plan is for account %q in region %q", plan.Account, plan.Region)
	}
	wantKept(t, plan.Kept, shared.vpc, "Shared")
	wantKept(t, plan.Kept, data, "Data")
	for action := range server.Calls() {
		if !strings.HasPrefix(action, "Describe") && action != "GetCallerIdentity" && action != "" { // The tag search has no Action.
			t.Errorf("planning called %s", action)
		}
	}
	if diff := cmp.Diff(everything, account.snapshot()); diff != "" {
		t.Errorf("planning changed the account (-before +after):\n%s", diff)
	}

	teardown.run(0, "--yes")
	want := append(slices.Collect(maps.Keys(neighbours)), data)
	if diff := cmp.Diff(slices.Sorted(slices.Values(want)), slices.Sorted(maps.Keys(account.snapshot()))); diff != "" {
		t.Errorf("the account (-want +got):\n%s", diff)
	}
	teardown.wantNothingMore()

	teardown.run(0, "--yes", "--delete-data", "--delete-leftovers")
	if diff := cmp.Diff(neighbours, account.snapshot()); diff != "" {
		t.Errorf("the neighbours changed (-before +after):\n%s", diff)
	}
}

func TestMotoVolumeThatIsSetToGoWithItsInstanceStaysUntilAskedFor(t *testing.T) {
	t.Parallel()
	server := moto.Start(t)
	account := newAccount(t, server.AdminURL)
	before := account.snapshot()
	data := account.instanceWithData(account.network("10.1", ownedBy("prod")).subnets[0], ownedBy("prod"))
	teardown := newCommand(t, "aws", server.Env())

	wantKept(t, teardown.json(0, "--yes", "--delete-leftovers").Kept, data, "Data")
	if after := account.snapshot(); after[data] == "" || len(after) != len(before)+1 {
		t.Errorf("the account holds %v, want only %s more than at first", slices.Sorted(maps.Keys(after)), data)
	}
	teardown.run(0, "--yes", "--delete-data")
	if diff := cmp.Diff(before, account.snapshot()); diff != "" {
		t.Errorf("the account (-before +after):\n%s", diff)
	}
}
