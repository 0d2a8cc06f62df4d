package teardown_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

var everything = teardown.Policy{DeleteData: true, DeleteLeftovers: true}

func TestNamePrefixAndLocationProveNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("net"), owned("address"),
			fake.Resource{Type: "network", ID: "similar", Cluster: "prod-2"},
			fake.Resource{Type: "disk", ID: "prod-scratch", Name: "prod-scratch"},
			fake.Resource{Type: "instance", ID: "guest", Cluster: "prod-2", Network: "net", RunsCode: true},
			fake.Resource{Type: "instance", ID: "bastion", Name: "prod-bastion", Network: "net", RunsCode: true})
		w.opts.Policy = everything
		wantMention(t, w.run(), "thing/net (held by instance/guest, instance/bastion)")
		w.wantExisting("net similar prod-scratch guest bastion")
		w.wantReport("address", "guest:Foreign bastion:RunsCode", "net")
		w.wantDeletes("net", 0)
	})
}

func TestReportKeepsAForeignDiskThatWasListedForItsInstance(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"))
		w.edit = func(inventory *cloudprovider.Inventory) {
			if len(inventory.Resources) > 0 {
				inventory.Resources = append(inventory.Resources, cloudprovider.Resource{ResourceRef: cloudprovider.ResourceRef{Type: "disk", ID: "data"}, HoldsData: true})
			}
		}
		w.mustRun()
		w.wantReport("vm", "data:Foreign", "")
	})
}

func TestSharedSubnetStaysWithWhatServesIt(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm", "subnet"),
			fake.Resource{Type: "subnet", ID: "subnet", Cluster: "prod", Shared: true, Blocks: []string{"table"}},
			fake.Resource{Type: "table", ID: "table"},
			fake.Resource{Type: "nat", ID: "nat", Blocks: []string{"subnet"}})
		w.opts.Policy = everything
		w.mustRun()
		w.wantExisting("subnet table nat")
		w.wantReport("vm", "subnet:Shared", "")
	})
}

func TestDataGoesOnlyOnRequestAndNeverIfShared(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm", "data"),
			fake.Resource{Type: "disk", ID: "data", Cluster: "prod", HoldsData: true},
			fake.Resource{Type: "disk", ID: "common", Cluster: "prod", HoldsData: true, Shared: true})
		w.mustRun()
		w.wantExisting("data common")
		w.wantReport("vm", "data:Data common:Shared", "")

		w.opts.Policy.DeleteData = true
		w.mustRun()
		w.wantExisting("common")
		w.wantReport("data", "common:Shared", "")
	})
}

func TestBlockerThatIsNotOursStaysUnlessALeftoverIsAskedFor(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("net"), owned("subnet", "net"), owned("group"), owned("address"),
			fake.Resource{Type: "interface", ID: "leaked", Network: "net", Blocks: []string{"subnet"}},
			fake.Resource{Type: "rule", ID: "theirs", Cluster: "other", Blocks: []string{"group"}})
		err := w.run()
		if !errors.Is(err, teardown.ErrStalled) {
			t.Errorf("got %v, want ErrStalled", err)
		}
		wantMention(t, err, "no progress for 7m0s", "3 left", "thing/subnet (held by interface/leaked)", "thing/group (held by rule/theirs)")
		w.wantTook(7*time.Minute, 7*time.Minute+time.Second)
		w.wantReport("address", "leaked:Leftover theirs:Foreign", "net subnet group")
		w.wantEvents("leaked", "Blocking")

		w.opts.Policy.DeleteLeftovers, w.opts.StallTimeout = true, time.Minute
		wantMention(t, w.run(), "no progress for 1m0s")
		w.wantExisting("group theirs")
		w.wantReport("leaked subnet net", "theirs:Foreign", "group")
	})
}

func TestClaimedResourceGoes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		router := fake.Resource{Type: "router", ID: "claimed"}
		w.AddResources(router, fake.Resource{Type: "router", ID: "other"})
		w.opts.Claimed = []cloudprovider.ResourceRef{router.Ref()}
		w.mustRun()
		w.wantExisting("other")
	})
}

// setOwnership changes how a listing shows a resource.
func setOwnership(inventory *cloudprovider.Inventory, id string, ownership cloudprovider.Ownership) {
	for i := range inventory.Resources {
		if inventory.Resources[i].ID == id {
			inventory.Resources[i].Ownership = ownership
		}
	}
}

func TestSharedMarkSeenOnceDuringARunWins(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(3*time.Minute, owned("vm", "subnet")), owned("subnet"))
		w.edit = func(inventory *cloudprovider.Inventory) {
			if w.CallCount(listings...) == 2 {
				setOwnership(inventory, "subnet", cloudprovider.OwnershipShared)
			}
		}
		w.mustRun()
		w.wantExisting("subnet")
		w.wantReport("vm", "subnet:Shared", "")
		w.wantEvents("subnet", "Spared")
	})
}

func TestMarkThatChangesWhileADeleteIsQueuedWins(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("slow"), owned("queued"))
		w.opts.MaxInFlight = 1
		w.Inject(fake.Fault{Operations: deletes, Target: "slow", Latency: time.Minute})
		w.edit = func(inventory *cloudprovider.Inventory) {
			if w.CallCount(listings...) > 1 {
				setOwnership(inventory, "queued", cloudprovider.OwnershipForeign)
			}
		}
		w.mustRun()
		w.wantExisting("queued")
	})
}

func TestResourceThatLosesItsMarkIsNeitherDeletedNorCalledGone(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(taking(time.Minute, owned("vm", "subnet")), owned("subnet", "net"), owned("net"))
		w.edit = func(inventory *cloudprovider.Inventory) {
			if w.CallCount(listings...) > 1 {
				inventory.Resources = slices.DeleteFunc(inventory.Resources, func(r cloudprovider.Resource) bool { return r.ID == "subnet" })
			}
		}
		wantMention(t, w.run(), "thing/subnet (the provider stopped listing it")
		w.wantReport("vm", "", "subnet net")
		w.wantDeletes("subnet", 0)
		w.wantDeletes("net", 0)
	})
}
