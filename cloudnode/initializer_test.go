package cloudnode_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func internalIP(ip string) v1.NodeAddress {
	return v1.NodeAddress{Type: v1.NodeInternalIP, Address: ip}
}
func externalIP(ip string) v1.NodeAddress {
	return v1.NodeAddress{Type: v1.NodeExternalIP, Address: ip}
}
func hostname(name string) v1.NodeAddress {
	return v1.NodeAddress{Type: v1.NodeHostName, Address: name}
}

func nodeIP(ip string) edit {
	return func(n *v1.Node) {
		metav1.SetMetaDataAnnotation(&n.ObjectMeta, "alpha.kubernetes.io/provided-node-ip", ip)
	}
}

func (w *world) wantAddresses(name string, want ...v1.NodeAddress) {
	w.Helper()
	if got := w.FindNode(name).Status.Addresses; !slices.Equal(got, want) {
		w.Errorf("%s has the addresses %v, want %v", name, got, want)
	}
}

// doctored is a cloud whose descriptions pass through a function.
type doctored struct {
	*fake.Cloud
	doctor func(*v1.Node, *cloudprovider.InstanceMetadata)
}

func (d doctored) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Metadata: d}
}

func (d doctored) LookupMetadata(
	ctx context.Context, req cloudprovider.LookupMetadataRequest,
) ([]cloudprovider.InstanceMetadata, error) {
	answers, err := d.Cloud.Capabilities().Metadata.LookupMetadata(ctx, req)
	for i := range answers {
		d.doctor(req.Nodes[i], &answers[i])
	}
	return answers, err
}

func TestAddressesLandBeforeTheTaintGoes(t *testing.T) {
	patches := []fake.Verb{fake.Patch}
	type row struct {
		trouble fake.APIFault
		// onWrite is the write that meets it.
		onWrite int
		restart bool
	}
	playEach(t, map[string]row{
		"undisturbed":                    {},
		"the first write fails":          {fake.APIFault{Err: errServerDown}, 1, false},
		"its reply is lost":              {fake.APIFault{Err: errServerDown, AfterEffect: true}, 1, false},
		"restart after the first write":  {fake.APIFault{Err: errServerDown}, 2, true},
		"restart after the second write": {fake.APIFault{Err: errServerDown, AfterEffect: true}, 2, true},
	}, func(w *world, tc row) {
		versions := rig.Must(w.Cluster.CoreV1().Nodes().Watch(w.Context(), metav1.ListOptions{}))
		w.Cleanup(versions.Stop)
		go func() {
			for event := range versions.ResultChan() {
				if node := event.Object.(*v1.Node); !has(uninitialized)(node) && len(node.Status.Addresses) == 0 {
					w.Errorf("version %s has neither the taint nor addresses", node.ResourceVersion)
				}
			}
		}()
		tc.trouble.Verbs, tc.trouble.When = patches, func(fake.Request) bool { return w.Writes()+1 == tc.onWrite }
		w.Client.Inject(tc.trouble)
		w.addInstance(fake.Instance{Name: "a", Labels: map[string]string{"rack": "7"}},
			fresh, tainted("mine", "", v1.TaintEffectNoSchedule))
		if stop := w.startInitializer(cloudnode.InitializerOptions{}); tc.restart {
			w.Pass(second / 2)
			stop()
			w.startInitializer(cloudnode.InitializerOptions{})
		}
		w.Pass(5 * second)

		w.wantTaints("a", "mine")
		w.wantAddresses("a", w.Cloud.Instance("a").Addresses...)
		want := map[string]string{
			v1.LabelHostname: "a", "rack": "7",
			v1.LabelInstanceType: "small", v1.LabelInstanceTypeStable: "small",
			v1.LabelFailureDomainBetaZone: "region-1a", v1.LabelTopologyZone: "region-1a",
			v1.LabelFailureDomainBetaRegion: "region-1", v1.LabelTopologyRegion: "region-1",
		}
		node := w.FindNode("a")
		if node.Spec.ProviderID != w.Cloud.Instance("a").ProviderID || !cmp.Equal(node.Labels, want) {
			w.Errorf("provider ID %q, labels (-want +got):\n%s", node.Spec.ProviderID, cmp.Diff(want, node.Labels))
		}
	})
}

func TestNewNodesShareLookupsAndCostTwoWritesEach(t *testing.T) {
	play(t, func(w *world) {
		w.startInitializer(cloudnode.InitializerOptions{})
		for range 40 {
			w.add("", fake.Running, fresh)
			w.Pass(50 * time.Millisecond)
		}
		w.Pass(second)
		w.Want("uninitialized", w.count(has(uninitialized)), 0)
		w.AtMost("lookups", w.Cloud.CallCount(), 3)
		w.Want("requests", w.Client.RequestCount(fake.Get, fake.Patch, fake.Update), 80)
		w.WantEvents(40, "Synced: Node synced successfully")
		w.WantMetric(40, "node_controller_cloud_provider_taint_removal_delay_seconds")
		w.WantMetric(40, "node_controller_initial_node_sync_delay_seconds")
	})
}

func TestIncompleteDescriptionKeepsTheTaint(t *testing.T) {
	type metadata = cloudprovider.InstanceMetadata
	type row struct {
		spoil func(*metadata)
		says  string
	}
	playEach(t, map[string]row{
		"error": {
			func(m *metadata) { m.Err = errors.New("oops") },
			"InitializationFailed: The Node keeps the uninitialized taint: look up its machine: oops",
		},
		"no provider ID": {func(m *metadata) { m.ProviderID = "" }, "no provider ID"},
		"no addresses":   {func(m *metadata) { m.Addresses = nil }, "no addresses"},
		"bad label":      {func(m *metadata) { m.Labels = map[string]string{"rack": "a b"} }, `"a b"`},
		"bad type":       {func(m *metadata) { m.InstanceType = "2 cores" }, `"2 cores"`},
		"foreign":        {func(m *metadata) { m.Foreign = true }, "Normal bad NodeSkipped"},
	}, func(w *world, tc row) {
		mended := time.Now().Add(20 * minute)
		w.Provider = doctored{w.Cloud, func(node *v1.Node, m *metadata) {
			if node.Name == "bad" && time.Now().Before(mended) {
				tc.spoil(m)
			}
		}}
		w.add("bad", fake.Running, fresh, notReady)
		w.add("good", fake.Running, fresh)
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second)
		w.wantTaints("good")
		w.WantEvents(1, " bad ", tc.says)

		stop := w.beat(func() { w.EditNode("bad", heartbeat) })
		w.Pass(19 * minute)
		stop()
		w.wantTaints("bad", uninitialized)
		w.Want("writes", w.Writes(), 2)
		w.AtMost("lookups", w.Cloud.CallCount(), 15)
		w.Pass(6 * minute)
		w.wantTaints("bad")
	})
}

func TestCloudWithoutProviderIDs(t *testing.T) {
	play(t, func(w *world) {
		w.Provider = doctored{w.Cloud, func(_ *v1.Node, m *cloudprovider.InstanceMetadata) {
			m.ProviderID, m.WithoutProviderID = "", true
		}}
		w.add("a", fake.Running, fresh)
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second)
		w.wantTaints("a")
	})
}

func TestProvidedNodeIP(t *testing.T) {
	play(t, func(w *world) {
		addresses := []v1.NodeAddress{
			externalIP("192.0.2.1"), internalIP("10.0.0.1"), internalIP("10.0.0.2"), internalIP("10.0.0.2"),
		}
		w.addInstance(fake.Instance{Name: "a", Addresses: addresses}, fresh, nodeIP("10.0.0.2"), func(n *v1.Node) {
			n.Status.Addresses = []v1.NodeAddress{hostname("kubelet")}
		})
		w.addInstance(fake.Instance{Name: "b", Addresses: addresses}, fresh, nodeIP("10.0.0.3"))
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second)
		w.WantEvents(1, "Warning b InitializationFailed", `"10.0.0.3"`, "--node-ip")
		w.Pass(hour)
		w.wantAddresses("a", internalIP("10.0.0.2"), externalIP("192.0.2.1"), hostname("kubelet"))
		w.wantTaints("b", uninitialized)
		w.Want("writes", w.Writes(), 2)

		w.EditNode("b", nodeIP("10.0.0.1"))
		w.Pass(second)
		w.wantTaints("b")

		w.Cloud.SetAddresses("a", internalIP("10.0.0.9"))
		w.Pass(hour)
		w.wantAddresses("a", internalIP("10.0.0.2"), externalIP("192.0.2.1"), hostname("kubelet"))
		w.WantEvents(2, "Warning a AddressRefreshFailed", `"10.0.0.2"`)
	})
}

func TestOtherWritersLoseNothing(t *testing.T) {
	playEach(t, map[string]int{"before the addresses": 0, "before the taint goes": 1}, func(w *world, writes int) {
		w.add("a", fake.Running, fresh)
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, When: func(fake.Request) bool {
			if w.Writes() == writes {
				w.EditNode("a", func(n *v1.Node) {
					tainted("theirs", "", v1.TaintEffectNoSchedule)(n)
					n.Status.Addresses = nil
				})
			}
			return false
		}})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second / 2)
		w.wantTaints("a", "theirs")
		w.wantAddresses("a", w.Cloud.Instance("a").Addresses...)
		w.Want("lookups", w.Cloud.CallCount(), 1)
	})
}

func TestNamesakeGetsItsOwnDescription(t *testing.T) {
	type row struct {
		edit   edit
		writes int
	}
	playEach(t, map[string]row{
		"before the addresses":  {fresh, 0},
		"before the taint goes": {fresh, 1},
		"before a refresh":      {func(n *v1.Node) { n.Status.Addresses = nil }, 0},
	}, func(w *world, tc row) {
		w.add("a", fake.Running, tc.edit)
		replaced := false
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, When: func(fake.Request) bool {
			if w.Writes() == tc.writes && !replaced {
				replaced = true
				_ = w.Cluster.CoreV1().Nodes().Delete(w.Context(), "a", metav1.DeleteOptions{})
				w.add("a", fake.Running, fresh)
			}
			return false
		}})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second / 3)
		if node := w.FindNode("a"); len(node.Status.Addresses) > 0 {
			w.wantAddresses("a", w.Cloud.Instance("a").Addresses...)
		}
		w.Pass(minute)
		w.wantAddresses("a", w.Cloud.Instance("a").Addresses...)
		if got, want := w.FindNode("a").Spec.ProviderID, w.Cloud.Instance("a").ProviderID; got != want || !replaced {
			w.Errorf("provider ID %q, want %q", got, want)
		}
		w.WantEvents(0, "Warning")
		w.WantEvents(0, "AddressesChanged")
	})
}

func TestHungDescriptionIsRetriedAlone(t *testing.T) {
	play(t, func(w *world) {
		w.add("hung", fake.Running, fresh)
		w.add("same-batch", fake.Running, fresh)
		w.Cloud.Inject(fake.Fault{Target: "hung", Hang: true})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(second)
		w.add("later", fake.Running, fresh)
		w.Pass(second)
		w.wantTaints("later")
		w.Pass(30 * second)
		w.wantTaints("same-batch")
	})
}

func TestNewcomerDoesNotWaitForARefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, fake.CloudOptions{MaxBatch: 1})
		w.Provider = rig.Must(cloudprovider.Wrap(w.Cloud, cloudprovider.WrapOptions{MaxCallsPerSecond: 10}))
		w.addMany("old", 1000, fake.Running, ready)
		w.startInitializer(cloudnode.InitializerOptions{RefreshWorkers: 100})
		w.Pass(10 * second)
		w.AtMost("refresh calls in ten seconds", w.Cloud.CallCount(), 101)
		w.addMany("new", 21, fake.Running, fresh)
		w.Pass(2500 * time.Millisecond) // Refreshes get one turn in eight.
		w.Want("uninitialized", w.count(has(uninitialized)), 0)
		w.Pass(2 * minute)
		w.Want("calls", w.Cloud.CallCount(), 1021)
		w.Want("writes", w.Writes(), 2*21)
	})
}

func TestRefreshWritesOnlyWhatChanged(t *testing.T) {
	play(t, func(w *world) {
		one, two, public := internalIP("10.0.0.1"), internalIP("10.0.0.2"), externalIP("192.0.2.1")
		for _, name := range []string{"same", "types-swapped", "order-swapped", "emptied", "gone", "failing"} {
			w.addInstance(fake.Instance{Name: name, Addresses: []v1.NodeAddress{one, two, public}}, ready)
		}
		w.add("foreign", fake.Running, ready, providerID("metal://1"))
		w.startInitializer(cloudnode.InitializerOptions{})
		w.Pass(hour - second)
		w.Want("writes and log lines in an idle hour", w.Writes()+w.Log.Count(), 0)
		w.Want("calls", w.Cloud.CallCount(), 12)

		w.Cloud.SetAddresses("types-swapped", public, one, two)
		w.Cloud.SetAddresses("order-swapped", two, one, public)
		w.Cloud.SetAddresses("emptied")
		w.Cloud.SetState("gone", fake.Terminated)
		w.Cloud.Inject(fake.Fault{Target: "failing", Err: errors.New("oops")})
		w.Pass(hour)
		w.Want("writes", w.Writes(), 1)
		w.wantAddresses("order-swapped", two, one, public)
		w.WantEvents(1)
		w.Want("log lines about the failure", w.Log.Count("oops", "nodes=1"), 1)
	})
}
