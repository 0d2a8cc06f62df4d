package teardown_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/teardown"
)

const (
	isOwned    = cloudprovider.OwnershipOwned
	isShared   = cloudprovider.OwnershipShared
	isLeftover = cloudprovider.OwnershipLeftover
	isForeign  = cloudprovider.OwnershipForeign
)

func refs(ids ...string) (refs []cloudprovider.ResourceRef) {
	for _, id := range ids {
		refs = append(refs, cloudprovider.ResourceRef{Type: "thing", ID: id})
	}
	return refs
}

func listed(id string, ownership cloudprovider.Ownership, blocks ...string) cloudprovider.Resource {
	return cloudprovider.Resource{ResourceRef: refs(id)[0], Ownership: ownership, Blocks: refs(blocks...)}
}

func planOf(policy teardown.Policy, resources ...cloudprovider.Resource) (teardown.Plan, error) {
	return teardown.NewPlan(cloudprovider.Inventory{Resources: resources}, policy)
}

func TestPlanJudgesOwnershipWhateverIsListed(t *testing.T) {
	type entries = []cloudprovider.Resource
	const deleted, absent = "deleted", "absent"
	for name, tc := range map[string]struct {
		// entries all become entries of one resource, which blocks an owned network.
		entries entries
		// want is its fate under the zero policy, DeleteData, DeleteLeftovers, and both.
		want [4]string
	}{
		"owned":                {entries{{Ownership: isOwned}}, [4]string{deleted, deleted, deleted, deleted}},
		"owned data":           {entries{{Ownership: isOwned, HoldsData: true}}, [4]string{"Data", deleted, "Data", deleted}},
		"shared":               {entries{{Ownership: isShared}}, [4]string{"Shared", "Shared", "Shared", "Shared"}},
		"no ownership":         {entries{{}}, [4]string{"Foreign", "Foreign", "Foreign", "Foreign"}},
		"unknown ownership":    {entries{{Ownership: 99}}, [4]string{"Foreign", "Foreign", "Foreign", "Foreign"}},
		"leftover":             {entries{{Ownership: isLeftover}}, [4]string{"Leftover", "Leftover", deleted, deleted}},
		"leftover data":        {entries{{Ownership: isLeftover, HoldsData: true}}, [4]string{"Leftover", "Leftover", "Data", deleted}},
		"leftover instance":    {entries{{Ownership: isLeftover, RunsCode: true}}, [4]string{"RunsCode", "RunsCode", "RunsCode", "RunsCode"}},
		"done":                 {entries{{Ownership: isOwned, Done: true}}, [4]string{absent, absent, absent, absent}},
		"owned and shared":     {entries{{Ownership: isOwned}, {Ownership: isShared}}, [4]string{"Shared", "Shared", "Shared", "Shared"}},
		"owned and foreign":    {entries{{Ownership: isOwned}, {Ownership: isForeign}}, [4]string{"Foreign", "Foreign", "Foreign", "Foreign"}},
		"data in one entry":    {entries{{Ownership: isOwned}, {Ownership: isOwned, HoldsData: true}}, [4]string{"Data", deleted, "Data", deleted}},
		"code in one entry":    {entries{{Ownership: isLeftover}, {Ownership: isOwned, RunsCode: true}}, [4]string{"RunsCode", "RunsCode", "RunsCode", "RunsCode"}},
		"done in only one too": {entries{{Ownership: isOwned}, {Ownership: isOwned, Done: true}}, [4]string{deleted, deleted, deleted, deleted}},
	} {
		resources := entries{listed("net", isOwned)}
		for _, r := range tc.entries {
			r.ResourceRef, r.Blocks = refs("it")[0], refs("net")
			resources = append(resources, r)
		}
		for i, policy := range []teardown.Policy{{}, {DeleteData: true}, {DeleteLeftovers: true}, everything} {
			for range 2 {
				slices.Reverse(resources)
				plan, err := planOf(policy, resources...)
				got := absent
				if len(plan.Delete) == 2 {
					got = deleted
				} else if len(plan.Kept) == 1 {
					got = string(plan.Kept[0].Reason)
				}
				if err != nil || got != tc.want[i] {
					t.Errorf("%s with %+v: got %s and error %v, want %s", name, policy, got, err, tc.want[i])
				}
			}
		}
	}
}

func TestLeftoverGoesOnlyIfItIsInTheWayOfSomethingOwned(t *testing.T) {
	plan, err := planOf(everything,
		listed("net", isOwned), listed("group", isLeftover, "net"), listed("nic", isLeftover, "group"),
		listed("shared-net", isShared), listed("rule", isLeftover, "shared-net"), listed("adrift", isLeftover))
	if err != nil {
		t.Fatal(err)
	}
	wantIDs(t, "the plan deletes", idsOf(plan.Delete, func(s teardown.Step) string { return s.ID }), "nic group net")
}

func TestPlanOrdersAndNamesBlockers(t *testing.T) {
	network, subnet, done := listed("net", isOwned), listed("subnet", isOwned, "net", "unlisted"), listed("done", isOwned, "subnet")
	network.BlockedBy, done.Done = refs("subnet", "net", "unlisted"), true
	vm, guest := listed("vm", isOwned, "subnet", "net"), listed("guest", isForeign, "net", "other")
	other := listed("other", isForeign, "guest")
	inventory := cloudprovider.Inventory{Account: "a", Region: "r", Resources: []cloudprovider.Resource{network, subnet, done, vm, guest, other}}
	before := fmt.Sprint(inventory.Resources[0].BlockedBy, inventory.Resources[1].Blocks)

	got, err := teardown.NewPlan(inventory, teardown.Policy{})
	want := teardown.Plan{Account: "a", Region: "r",
		Delete: []teardown.Step{
			{Resource: vm},
			{Resource: subnet, Depth: 1, After: refs("vm")},
			{Resource: network, Depth: 2, After: refs("subnet", "vm"), HeldBy: refs("guest")},
		},
		Kept: []teardown.Kept{{Resource: guest, Reason: teardown.ReasonForeign}, {Resource: other, Reason: teardown.ReasonForeign}},
	}
	if diff := cmp.Diff(want, got); err != nil || diff != "" {
		t.Errorf("error %v, plan (-want +got):\n%s", err, diff)
	}
	if after := fmt.Sprint(inventory.Resources[0].BlockedBy, inventory.Resources[1].Blocks); after != before {
		t.Errorf("planning changed its input from %s to %s", before, after)
	}
}

func TestCycleErrorNamesItsMembersAndNoOthers(t *testing.T) {
	_, err := planOf(teardown.Policy{}, listed("after", isOwned), listed("before", isOwned, "a"),
		listed("a", isOwned, "b", "after"), listed("b", isOwned, "c"), listed("c", isOwned, "a"))
	cycle, ok := errors.AsType[*teardown.CycleError](err)
	if !ok || !slices.Equal(cycle.Members, refs("a", "c", "b")) {
		t.Errorf("got %v, want a cycle of a, c and b", err)
	}
}

func TestPlanRefusesAResourceWithoutAnID(t *testing.T) {
	_, err := planOf(teardown.Policy{}, listed("", isOwned))
	wantMention(t, err, "a type and an ID")
}

func BenchmarkPlan(b *testing.B) {
	for _, size := range []int{10_000, 100_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			// Each resource blocks three of the hundred before it, and the network.
			random := rand.New(rand.NewPCG(1, 1))
			id := func(i int) string { return fmt.Sprintf("id-%017x", max(i, 0)) }
			resources := make([]cloudprovider.Resource, size)
			for i := range resources {
				near := func() string { return id(i - 1 - random.IntN(100)) }
				resources[i] = listed(id(i), isOwned, near(), near(), near(), id(0))
			}
			b.ReportAllocs()
			for b.Loop() {
				if plan, err := planOf(teardown.Policy{}, resources...); err != nil || len(plan.Delete) != size {
					b.Fatalf("planned %d deletes, with error %v", len(plan.Delete), err)
				}
			}
		})
	}
}
