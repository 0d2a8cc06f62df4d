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
	if got := w.node(name).Status.Addresses; !slices.Equal(got, want) {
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

func (d doctored) LookupMetadata(ctx context.Context, req cloudprovider.LookupMetadataRequest) ([]cloudprovider.InstanceMetadata, error) {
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
		versions := must(w.cluster.CoreV1().Nodes().Watch(w.Context(), metav1.ListOptions{}))
		w.Cleanup(versions.Stop)
		go func() {
			for event := range versions.ResultChan() {
				if node := event.Object.(*v1.Node); !has(uninitialized)(node) && len(node.Status.Addresses) == 0 {
					w.Errorf("version %s has neither the taint nor addresses", node.ResourceVersion)
				}
			}
		}()
		tc.trouble.Verbs, tc.trouble.When = patches, func(fake.Request) bool { return w.writes()+1 == tc.onWrite }
		w.client.Inject(tc.trouble)
		w.addInstance(fake.Instance{Name: "a", Labels: map[string]string{"rack": "7"}}, fresh, tainted("mine", "", v1.TaintEffectNoSchedule))
		if stop := w.startInitializer(cloudnode.InitializerOptions{}); tc.restart {
			w.pass(second / 2)
			stop()
			w.startInitializer(cloudnode.InitializerOptions{})
		}
		w.pass(5 * second)

		w.wantTaints("a", "mine")
		w.wantAddresses("a", w.cloud.Instance("a").Addresses...)
		want := map[string]string{
			v1.LabelHostname: "a", "rack": "7",
			v1.LabelInstanceType: "small", v1.LabelFailureDomainBetaZone: "region-1a", v1.LabelFailureDomainBetaRegion: "region-1",
			v1.LabelInstanceTypeStable: "small", v1.LabelTopologyZone: "region-1a", v1.LabelTopologyRegion: "region-1",
		}
		if node := w.node("a"); node.Spec.ProviderID != w.cloud.Instance("a").ProviderID || !cmp.Equal(node.Labels, want) {
			w.Errorf("provider ID %q, labels (-want +got):\n%s", node.Spec.ProviderID, cmp.Diff(want, node.Labels))
		}
	})
}

func TestNewNodesShareLookupsAndCostTwoWritesEach(t *testing.T) {
	play(t, func(w *world) {
		w.startInitializer(cloudnode.InitializerOptions{})
		for range 40 {
			w.add("", fake.Running, fresh)
			w.pass(50 * time.Millisecond)
		}
		w.pass(second)
		w.want("uninitialized", w.count(has(uninitialized)), 0)
		w.atMost("lookups", w.cloud.CallCount(), 3)
		w.want("requests", w.client.RequestCount(fake.Get, fake.Patch, fake.Update), 80)
		w.wantEvents(40, "Normal Synced Node synced successfully")
		w.want("taint removals", w.metric("node_controller_cloud_provider_taint_removal_delay_seconds"), 40)
		w.want("syncs", w.metric("node_controller_initial_node_sync_delay_seconds"), 40)
	})
}

func TestIncompleteDescriptionKeepsTheTaint(t *testing.T) {
	type metadata = cloudprovider.InstanceMetadata
	type row struct {
		spoil func(*metadata)
		says  string
	}
	playEach(t, map[string]row{
		"error":          {func(m *metadata) { m.Err = errors.New("oops") }, "Warning InitializationFailed The Node keeps the uninitialized taint: look up its machine: oops"},
		"no provider ID": {func(m *metadata) { m.ProviderID = "" }, "no provider ID"},
		"no addresses":   {func(m *metadata) { m.Addresses = nil }, "no addresses"},
		"bad label":      {func(m *metadata) { m.Labels = map[string]string{"rack": "a b"} }, `"a b"`},
		"bad type":       {func(m *metadata) { m.InstanceType = "2 cores" }, `"2 cores"`},
		"foreign":        {func(m *metadata) { m.Foreign = true }, "Normal NodeSkipped"},
	}, func(w *world, tc row) {
		mended := time.Now().Add(20 * minute)
		w.provider = doctored{w.cloud, func(node *v1.Node, m *metadata) {
			if node.Name == "bad" && time.Now().Before(mended) {
				tc.spoil(m)
			}
		}}
		w.add("bad", fake.Running, fresh)
		w.add("good", fake.Running, fresh)
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second)
		w.wantTaints("good")
		w.wantEvents(1, "node/bad", tc.says)

		stop := w.beat(func() { w.change("bad", labeled("beat", time.Now().Format("150405"))) })
		w.pass(19 * minute)
		stop()
		w.wantTaints("bad", uninitialized)
		w.want("writes", w.writes(), 2)
		w.atMost("lookups", w.cloud.CallCount(), 15)
		w.pass(6 * minute)
		w.wantTaints("bad")
	})
}

func TestCloudWithoutProviderIDs(t *testing.T) {
	play(t, func(w *world) {
		w.provider = doctored{w.cloud, func(_ *v1.Node, m *cloudprovider.InstanceMetadata) { m.ProviderID, m.WithoutProviderID = "", true }}
		w.add("a", fake.Running, fresh)
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second)
		w.wantTaints("a")
	})
}

func TestProvidedNodeIP(t *testing.T) {
	play(t, func(w *world) {
		addresses := []v1.NodeAddress{externalIP("192.0.2.1"), internalIP("10.0.0.1"), internalIP("10.0.0.2"), internalIP("10.0.0.2")}
		w.addInstance(fake.Instance{Name: "a", Addresses: addresses}, fresh, nodeIP("10.0.0.2"), func(n *v1.Node) {
			n.Status.Addresses = []v1.NodeAddress{hostname("kubelet")}
		})
		w.addInstance(fake.Instance{Name: "b", Addresses: addresses}, fresh, nodeIP("10.0.0.3"))
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second)
		w.wantEvents(1, "node/b Warning InitializationFailed", `"10.0.0.3"`, "--node-ip")
		w.pass(hour)
		w.wantAddresses("a", internalIP("10.0.0.2"), externalIP("192.0.2.1"), hostname("kubelet"))
		w.wantTaints("b", uninitialized)
		w.want("writes", w.writes(), 2)

		w.change("b", nodeIP("10.0.0.1"))
		w.pass(second)
		w.wantTaints("b")

		w.cloud.SetAddresses("a", internalIP("10.0.0.9"))
		w.pass(hour)
		w.wantAddresses("a", internalIP("10.0.0.2"), externalIP("192.0.2.1"), hostname("kubelet"))
		w.wantEvents(2, "node/a Warning AddressRefreshFailed", `"10.0.0.2"`)
	})
}

func TestOtherWritersLoseNothing(t *testing.T) {
	playEach(t, map[string]int{"before the addresses": 0, "before the taint goes": 1}, func(w *world, writes int) {
		w.add("a", fake.Running, fresh)
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, When: func(fake.Request) bool {
			if w.writes() == writes {
				w.change("a", func(n *v1.Node) {
					tainted("theirs", "", v1.TaintEffectNoSchedule)(n)
					n.Status.Addresses = nil
				})
			}
			return false
		}})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second / 2)
		w.wantTaints("a", "theirs")
		w.wantAddresses("a", w.cloud.Instance("a").Addresses...)
		w.want("lookups", w.cloud.CallCount(), 1)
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
		w.client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Patch}, When: func(fake.Request) bool {
			if w.writes() == tc.writes && !replaced {
				replaced = true
				_ = w.cluster.CoreV1().Nodes().Delete(w.Context(), "a", metav1.DeleteOptions{})
				w.add("a", fake.Running, fresh)
			}
			return false
		}})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second / 3)
		if node := w.node("a"); len(node.Status.Addresses) > 0 {
			w.wantAddresses("a", w.cloud.Instance("a").Addresses...)
		}
		w.pass(minute)
		w.wantAddresses("a", w.cloud.Instance("a").Addresses...)
		if got, want := w.node("a").Spec.ProviderID, w.cloud.Instance("a").ProviderID; got != want || !replaced {
			w.Errorf("provider ID %q, want %q", got, want)
		}
		w.wantEvents(0, "Warning")
		w.wantEvents(0, "AddressesChanged")
	})
}

func TestHungDescriptionIsRetriedAlone(t *testing.T) {
	play(t, func(w *world) {
		w.add("hung", fake.Running, fresh)
		w.add("same-batch", fake.Running, fresh)
		w.cloud.Inject(fake.Fault{Target: "hung", Hang: true})
		w.startInitializer(cloudnode.InitializerOptions{})
		w.pass(second)
		w.add("later", fake.Running, fresh)
		w.pass(second)
		w.wantTaints("later")
		w.pass(5 * minute)
		w.wantTaints("same-batch")
	})
}

func TestNewcomerDoesNotWaitForARefresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := newWorld(t, fake.CloudOptions{MaxBatch: 1})
		w.provider = must(cloudprovider.Wrap(w.cloud, cloudprovider.WrapOptions{MaxCallsPerSecond: 10}))
		w.addMany("old", 1000, fake.Running, ready)
		w.startInitializer(cloudnode.InitializerOptions{RefreshWorkers: 100})
		w.pass(10 * second)
		w.atMost("refresh calls in ten seconds", w.cloud.CallCount(), 101)
		w.addMany("new", 21, fake.Running, fresh)
		w.pass(2500 * time.Millisecond) // Refreshes get one turn in eight.
		w.want("uninitialized", w.count(has(uninitialized)), 0)
		w.pass(2 * minute)
		w.want("calls", w.cloud.CallCount(), 1021)
		w.want("writes", w.writes(), 2*21)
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
		w.pass(hour - second)
		w.want("writes and log lines in an idle hour", w.writes()+w.log.count(), 0)
		w.want("calls", w.cloud.CallCount(), 12)

		w.cloud.SetAddresses("types-swapped", public, one, two)
		w.cloud.SetAddresses("order-swapped", two, one, public)
		w.cloud.SetAddresses("emptied")
		w.cloud.SetState("gone", fake.Terminated)
		w.cloud.Inject(fake.Fault{Target: "failing", Err: errors.New("oops")})
		w.pass(hour)
		w.want("writes", w.writes(), 1)
		w.wantAddresses("order-swapped", two, one, public)
		w.wantEvents(1)
		w.want("log lines about the failure", w.log.count("oops", "nodes=1"), 1)
	})
}
