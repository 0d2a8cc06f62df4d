package fake_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func listOwnership(t *testing.T, cloud *fake.Cloud, claimed ...cloudprovider.ResourceRef) map[string]string {
	t.Helper()
	inventory, err := cloud.Capabilities().Resources.ListResources(t.Context(), cloudprovider.ListResourcesRequest{ClusterName: "prod", Claimed: claimed})
	if err != nil {
		t.Fatal(err)
	}
	ownership := map[string]string{}
	for _, r := range inventory.Resources {
		ownership[r.ID] = r.Ownership.String()
	}
	return ownership
}

func deleteResource(t *testing.T, cloud *fake.Cloud, r fake.Resource) error {
	t.Helper()
	results, err := cloud.Capabilities().Resources.DeleteResources(t.Context(),
		cloudprovider.DeleteResourcesRequest{Resources: []cloudprovider.Resource{{ResourceRef: r.Ref()}}})
	if err != nil {
		t.Fatal(err)
	}
	return results[0].Err
}

func TestResourcesAreListedByMarkAndByWhatTheyBlock(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	claimed, theirs := fake.Resource{Type: "router", ID: "claimed"}, fake.Resource{Type: "router", ID: "theirs", Cluster: "prod-2"}
	cloud.AddResources(claimed, theirs,
		fake.Resource{Type: "network", ID: "net", Cluster: "prod"},
		fake.Resource{Type: "subnet", ID: "shared", Cluster: "prod", Shared: true},
		fake.Resource{Type: "table", ID: "blocks-shared", Blocks: []string{"shared"}},
		fake.Resource{Type: "interface", ID: "leaked", Network: "net"},
		fake.Resource{Type: "rule", ID: "outside", Blocks: []string{"leaked"}},
		fake.Resource{Type: "instance", ID: "guest", Cluster: "prod-2", Network: "net"},
		fake.Resource{Type: "peering", ID: "unlisted", Network: "net", Unlisted: true})
	want := map[string]string{"claimed": "Owned", "net": "Owned", "shared": "Shared", "leaked": "Leftover", "outside": "Foreign", "guest": "Foreign"}
	if diff := cmp.Diff(want, listOwnership(t, cloud, claimed.Ref(), theirs.Ref())); diff != "" {
		t.Errorf("listing (-want +got):\n%s", diff)
	}
}

func TestResourceBlocksUntilItsDeleteHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		network := fake.Resource{Type: "network", ID: "net", Cluster: "prod"}
		instance := fake.Resource{Type: "instance", ID: "vm", Cluster: "prod", DeleteTakes: 30 * time.Second}
		cloud.AddResources(network, instance, fake.Resource{Type: "interface", ID: "nic", Network: "net", GoesWith: "vm", DeleteTakes: 5 * time.Second})
		if err := deleteResource(t, cloud, instance); err != nil {
			t.Fatal(err)
		}
		time.Sleep(34 * time.Second)
		if err := deleteResource(t, cloud, network); !errors.Is(err, cloudprovider.ErrInUse) {
			t.Errorf("deleting the network while the interface lingers gave %v, want in use", err)
		}
		time.Sleep(time.Second)
		if err := deleteResource(t, cloud, network); err != nil || len(cloud.Resources()) != 0 {
			t.Errorf("deleting the empty network gave %v and left %v", err, cloud.Resources())
		}

		cloud.Inject(fake.Fault{Lag: 2 * time.Second})
		if diff := cmp.Diff(map[string]string{"net": "Owned", "nic": "Leftover"}, listOwnership(t, cloud)); diff != "" {
			t.Errorf("lagging listing (-want +got):\n%s", diff)
		}
	})
}

func TestFaultAimedAtOneResourceMayLoseTheReply(t *testing.T) {
	for _, afterEffect := range []bool{false, true} {
		cloud := fake.NewCloud(fake.CloudOptions{})
		network, broken := fake.Resource{Type: "network", ID: "net"}, errors.New("connection reset")
		cloud.AddResources(network)
		cloud.Inject(fake.Fault{Target: "net", Err: broken, AfterEffect: afterEffect})
		err := deleteResource(t, cloud, network)
		if deleted := !cloud.RemoveResource("net"); !errors.Is(err, broken) || deleted != afterEffect {
			t.Errorf("with AfterEffect=%v the delete gave %v, and deleted=%v", afterEffect, err, deleted)
		}
	}
}
