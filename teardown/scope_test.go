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

func needing(r fake.Resource, needs ...string) fake.Resource {
	r.Needs = needs
	return r
}

func TestProtectionStopsARunBeforeItsFirstDelete(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("balancer"), fake.Resource{Type: "thing", ID: "vm", Cluster: "prod", Protected: true})
		err := w.run()
		wantMention(t, err, "thing/vm", "protected against deletion")
		if !errors.Is(err, teardown.ErrProtected) || w.CallCount(deletes...) > 0 {
			t.Errorf("got error %v after %d deletes", err, w.CallCount(deletes...))
		}
		w.wantReport("", "", "balancer vm")
	})
}

func TestProtectionOfWhatIsKeptStopsNothing(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(owned("vm"), fake.Resource{Type: "disk", ID: "disk", Cluster: "prod", HoldsData: true, Protected: true})
		w.mustRun()
		w.wantExisting("disk")
	})
}

func TestMachinesInTwoNetworksStopARun(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		for _, network := range []string{"a", "b"} {
			w.AddResources(owned(network), fake.Resource{Type: "vm", ID: "vm-" + network, Cluster: "prod", Network: network, RunsCode: true})
		}
		wantMention(t, w.run(), "networks [a b]")
		w.wantExisting("a b vm-a vm-b")
	})
}

func TestWhatAKeptResourceNeedsStaysWithAllThatItRestsOn(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(
			fake.Resource{Type: "table", ID: "theirs", Needs: []string{"nat"}},
			owned("nat", "address", "subnet"), owned("address"), needing(owned("subnet"), "gateway"), owned("gateway"),
			needing(owned("ours"), "other-nat"), owned("other-nat"), owned("vm", "subnet"),
		)
		w.mustRun()
		w.wantReport("ours other-nat vm", "theirs:Foreign nat:Needed address:Needed subnet:Needed gateway:Needed", "")
		i := slices.IndexFunc(w.report.Kept, func(k teardown.Kept) bool { return k.ID == "nat" })
		if got := w.report.Kept[i].NeededBy.ID; got != "theirs" {
			t.Errorf("the NAT gateway is needed by %q", got)
		}
	})
}

func TestAStrangerKeepsItsWayOutUntilItGoes(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.AddResources(
			fake.Resource{Type: "vm", ID: "stranger", RunsCode: true, Blocks: []string{"subnet"}, Needs: []string{"subnet"}},
			needing(owned("subnet", "table", "network"), "table"), needing(owned("table", "network"), "nat"), owned("nat", "network"), owned("network"),
		)
		wantMention(t, w.run(), "held by vm/stranger")
		w.wantReport("", "stranger:Foreign nat:Needed", "subnet table network")

		time.AfterFunc(time.Minute, func() { w.RemoveResource("stranger") })
		w.mustRun()
		w.wantExisting("")
	})
}

func TestATypeThatCannotBeSearchedFailsTheRunOnlyIfItWouldBeDeleted(t *testing.T) {
	for _, deletable := range []bool{false, true} {
		inWorld(t, func(t *testing.T, w *world) {
			w.AddResources(owned("vm"))
			w.edit = func(inventory *cloudprovider.Inventory) {
				inventory.NotSearched = []cloudprovider.Omission{{Types: "snapshot", Err: cloudprovider.ErrDenied, Deletable: deletable}}
			}
			if err := w.run(); errors.Is(err, cloudprovider.ErrDenied) != deletable || len(w.report.NotSearched) != 1 {
				t.Errorf("with Deletable=%v, got error %v and the omissions %v", deletable, err, w.report.NotSearched)
			}
			w.wantExisting("")
		})
	}
}

func TestAHungFirstListingEndsAtTheStallTimeout(t *testing.T) {
	inWorld(t, func(t *testing.T, w *world) {
		w.opts.StallTimeout = 10 * time.Second
		w.Inject(fake.Fault{Latency: time.Hour})
		err := w.run()
		wantMention(t, err, "no progress for 10s", "has not answered")
		w.wantTook(10*time.Second, 10*time.Second)
	})
}
