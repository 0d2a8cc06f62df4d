package gce_test

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/teardown"
)

var everything = teardown.Options{Policy: teardown.Policy{DeleteData: true, DeleteLeftovers: true}}

func (c *cloud) anyNetwork() { c.configure(func(o *gce.Options) { o.Network = "" }) }

// inProject is inBubble with a provider that is confined to no network.
func inProject(t *testing.T, test func(t *testing.T, c *cloud)) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.anyNetwork()
		test(t, c)
	})
}

// unconfined returns the provider, with resources in any network, since the
// conformance suite makes networks of its own.
func (c *cloud) unconfined() cloudprovider.CloudProvider {
	other := *c
	other.anyNetwork()
	capabilities := c.api
	capabilities.Resources = other.api.Resources
	return withCapabilities{c.provider, capabilities}
}

type withCapabilities struct {
	*gce.Provider
	capabilities cloudprovider.Capabilities
}

func (p withCapabilities) Capabilities() cloudprovider.Capabilities { return p.capabilities }

func ownedLabels() map[string]string { return map[string]string{"kubernetes-io-cluster-prod": "owned"} }

// seedRarities adds what needs permissions that most clusters do not.
func (c *cloud) seedRarities(world gceserver.World) {
	c.Put(gceserver.Global("snapshots", "prod"), gceserver.Resource{Labels: ownedLabels()})
	for _, rule := range []gceserver.Link{gceserver.Global("forwardingRules", "psc"), gceserver.Regional("forwardingRules", "psc")} {
		c.Put(rule, gceserver.Resource{Labels: ownedLabels(), Target: gceserver.Regional("serviceAttachments", "vendor")})
	}
	c.Update(world.Network, func(r *gceserver.Resource) {
		r.Peerings = []gceserver.Peering{{Name: "hub", Network: gceserver.DefaultNetwork}}
	})
	c.Update(gceserver.Zonal(zoneA, "instances", "prod-nodes-0"), func(r *gceserver.Resource) {
		r.Disks = append(r.Disks, gceserver.AttachedDisk{Source: world.Data[1], DeviceName: "orders", AutoDelete: true})
	})
}

// added returns what build adds to the project.
func (c *cloud) added(build func()) []gceserver.Link {
	before := c.Links("")
	build()
	return slices.DeleteFunc(c.Links(""), func(l gceserver.Link) bool { return slices.Contains(before, l) })
}

// addSite adds a small cluster "prod" in a network of its own.
func (c *cloud) addSite(name string) []gceserver.Link {
	return c.added(func() {
		network := c.Put(gceserver.Global("networks", name), gceserver.Resource{Description: ownedMark})
		data := c.Put(gceserver.Zonal(zoneA, "disks", name+"-data"), gceserver.Resource{Labels: ownedLabels()})
		c.Put(gceserver.Global("snapshots", name), gceserver.Resource{Labels: ownedLabels(), SourceDisk: data})
		node := c.AddInstance(zoneA, name, on(network), labelled("prod", "owned"), func(r *gceserver.Resource) {
			r.Disks = append(r.Disks, gceserver.AttachedDisk{Source: data, DeviceName: "data"})
		})
		c.AddPodRoute("prod", string(newNode(name, "").UID), podCIDR, node)
		check := c.Put(gceserver.Global("healthChecks", name), gceserver.Resource{Description: ownedMark})
		group := c.Put(gceserver.Zonal(zoneA, "instanceGroups", name), gceserver.Resource{Description: ownedMark, Network: network})
		c.Put(gceserver.Global("backendServices", name), gceserver.Resource{
			Description: ownedMark, Backends: []gceserver.Backend{{Group: group}}, HealthChecks: []gceserver.Link{check},
		})
	})
}

func (c *cloud) wantRefusal(kind error, text string) {
	c.t.Helper()
	before := c.Links("")
	_, err := c.tearDown(everything)
	wantError(c.t, err, kind, text)
	c.wantLeft(before)
}

func keptFor(report teardown.Report, reason teardown.Reason) []gceserver.Link {
	var links []gceserver.Link
	for _, kept := range report.Kept {
		if kept.Reason == reason {
			links = append(links, gceserver.Link(kept.ID))
		}
	}
	return slices.Sorted(slices.Values(links))
}

func TestNamesakesStopTeardownUntilANetworkIsChosen(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		c.addSite("blue")
		green := c.addSite("green")
		others := []gceserver.Link{gceserver.DefaultNetwork, c.Put(gceserver.Zonal(zoneA, "disks", "eithers"), gceserver.Resource{Labels: ownedLabels()})}
		c.wantRefusal(cloudprovider.ErrInvalid, "choose one with network-name")

		c.configure(func(o *gce.Options) { o.Network = "blue" })
		for range 2 {
			_, err := c.tearDown(everything)
			must(t, err)
			c.wantLeft(green, others)
		}
		c.configure(func(o *gce.Options) { o.Network = "green" })
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(others[:1])
	})
}

func TestTheConfiguredRegionBinds(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance("europe-west1-b", "there", labelled("prod", "owned")))
		c.Put(gceserver.Global("firewalls", "eithers"), gceserver.Resource{Description: ownedMark, Network: gceserver.DefaultNetwork})
		want := c.Links("")
		c.AddInstance(zoneA, "here", labelled("prod", "owned"))
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(want)
	})
}

func TestProtectionIsFoundBeforeTheFirstDelete(t *testing.T) {
	inProject(t, func(_ *testing.T, c *cloud) {
		c.addSite("blue")
		node := gceserver.Zonal(zoneA, "instances", "blue")
		c.Update(node, func(r *gceserver.Resource) { r.DeletionProtection = true })
		c.wantRefusal(cloudprovider.ErrDenied, "deletionProtection")

		c.Update(node, func(r *gceserver.Resource) { r.DeletionProtection = false })
		c.AddGroup(gceserver.Zonal(zoneA, "instanceGroupManagers", "db"), gceserver.Resource{Description: ownedMark, Status: gceserver.Stateful},
			zoneA, 1, func(r *gceserver.Resource) {
				r.Labels, r.NetworkInterfaces[0].Network = ownedLabels(), gceserver.Global("networks", "blue")
			})
		c.wantRefusal(cloudprovider.ErrDenied, "stateful")
	})
}

func TestWhatAKeptResourceDependsOnStays(t *testing.T) {
	network := gceserver.DefaultNetwork
	for name, arrange := range map[string]func(*cloud) gceserver.Link{
		"the NAT of a shared subnetwork": func(c *cloud) gceserver.Link {
			c.Put(gceserver.Regional("subnetworks", "company"), gceserver.Resource{Network: network})
			return c.Put(gceserver.Regional("routers", "nat"), gceserver.Resource{
				Description: ownedMark, Network: network, NATs: []gceserver.NAT{{Ranges: "ALL_SUBNETWORKS_ALL_IP_RANGES"}},
			})
		},
		"a firewall rule that targets a stranger": func(c *cloud) gceserver.Link {
			c.AddInstance(zoneA, "stranger", func(r *gceserver.Resource) { r.Tags = &gceserver.Tags{Items: []string{"ssh"}} })
			return c.Put(gceserver.Global("firewalls", "ssh"), gceserver.Resource{Description: ownedMark, Network: network, TargetTags: []string{"ssh"}})
		},
		"the instance that the default route leads through": func(c *cloud) gceserver.Link {
			gateway := c.AddInstance(zoneA, "gateway", labelled("prod", "owned"))
			c.Put(gceserver.Global("routes", "out"), gceserver.Resource{Network: network, DestRange: "0.0.0.0/0", NextHopInstance: gateway})
			return gateway
		},
	} {
		row(t, name, func(t *testing.T, c *cloud) {
			needed := arrange(c)
			want := c.Links("")
			c.AddInstance(zoneA, "node", labelled("prod", "owned"))
			c.Put(gceserver.Global("firewalls", "nodes"), gceserver.Resource{Description: ownedMark, Network: network})
			report, err := c.tearDown(everything)
			must(t, err)
			c.wantLeft(want)
			wantSame(t, "kept as needed", keptFor(report, teardown.ReasonNeeded), []gceserver.Link{needed})
		})
	}
}

func TestAPeeredNetworkIsNoLeftover(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		ours, hub := gceserver.Global("networks", "prod"), gceserver.Global("networks", "hub")
		c.Put(ours, gceserver.Resource{Description: ownedMark, Peerings: []gceserver.Peering{{Name: "to-hub", Network: hub}}})
		c.Put(hub, gceserver.Resource{Peerings: []gceserver.Peering{{Name: "to-prod", Network: ours}}})
		before := c.Get(hub)
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork, hub})
		wantSame(t, "the peer", c.Get(hub), before)
	})
}

func TestWhateverCarriesTheClustersNameIsReported(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		snapshot := c.Put(gceserver.Global("snapshots", "etcd"), gceserver.Resource{Labels: ownedLabels()})
		related := []gceserver.Link{
			c.Put(gceserver.Global("images", "node"), gceserver.Resource{Labels: ownedLabels()}),
			c.Put(gceserver.Global("sslCertificates", "web"), gceserver.Resource{Description: ownedMark}),
			c.Put(gceserver.Regional("vpnGateways", "office"), gceserver.Resource{Labels: ownedLabels()}),
			c.Put(gceserver.Regional("vpnTunnels", "office"), gceserver.Resource{Labels: ownedLabels()}),
		}
		report, err := c.tearDown(teardown.Options{})
		must(t, err)
		wantSame(t, "kept as data", keptFor(report, teardown.ReasonData), []gceserver.Link{snapshot})
		wantSame(t, "kept as related", keptFor(report, teardown.ReasonRelated), related)
		wantSame(t, "omissions", len(report.NotSearched), 1)
		_, err = c.tearDown(everything)
		must(t, err)
		c.wantLeft(related, []gceserver.Link{gceserver.DefaultNetwork})
	})
}

func TestAServicesUnmarkedBalancerIsInThePlan(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.AddInstance(zoneA, "node", labelled("prod", "owned"))
		pool := c.Put(gceserver.Regional("targetPools", "a1f2e"), gceserver.Resource{Instances: []gceserver.Link{node}})
		rule := c.Put(gceserver.Regional("forwardingRules", "a1f2e"), gceserver.Resource{Target: pool})
		inventory := c.inventory(cloudprovider.ListResourcesRequest{})
		for _, l := range []gceserver.Link{rule, pool} {
			wantSame(t, string(l), []any{inventory[l].Name, inventory[l].Ownership}, []any{"a1f2e", foreign})
		}
	})
}

func TestASearchThatIsDeniedIsReportedWithItsRemedy(t *testing.T) {
	for collection, fails := range map[string]bool{"snapshots": true, "images": false} {
		row(t, collection, func(t *testing.T, c *cloud) {
			c.AddInstance(zoneA, "node", labelled("prod", "owned"))
			c.Inject(gceserver.Fault{Method: collection + ".list", Err: &gceserver.Error{Status: 403}})
			report, err := c.tearDown(everything)
			wantSame(t, "whether the run fails", errors.Is(err, cloudprovider.ErrDenied), fails)
			wantError(t, report.NotSearched[0].Err, cloudprovider.ErrDenied, "compute."+collection+".list")
			c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork})
		})
	}
}

func TestAnAbandonedInstanceNoLongerHoldsItsGroup(t *testing.T) {
	for _, group := range []gceserver.Link{gceserver.Zonal(zoneA, "instanceGroupManagers", "nodes"), gceserver.Regional("instanceGroupManagers", "nodes")} {
		inBubble(t, func(t *testing.T, c *cloud) {
			c.AddGroup(group, gceserver.Resource{Description: ownedMark}, zoneA, 2, labelled("prod", "owned"))
			pet := gceserver.Zonal(zoneA, "instances", "nodes-0")
			c.Update(pet, func(r *gceserver.Resource) { r.Labels = nil })
			wantSame(t, "the advice", c.inventory(cloudprovider.ListResourcesRequest{})[pet].Evidence,
				"no mark; deleting its group would delete it; give it the label kubernetes-io-cluster-prod=owned, or abandon it")
			c.Abandon(pet)
			_, err := c.tearDown(everything)
			must(t, err)
			c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork, pet, gceserver.Zonal(zoneA, "disks", "nodes-0")})
		})
	}
}

func TestAGKEClusterIsRefused(t *testing.T) {
	for _, labels := range []map[string]string{
		{"goog-k8s-cluster-name": "prod"}, {"goog-k8s-cluster-name": "default-prod", "capg-cluster-prod": "owned"},
	} {
		inBubble(t, func(_ *testing.T, c *cloud) {
			c.Put(gceserver.Global("firewalls", "prod"), gceserver.Resource{Description: ownedMark})
			c.AddInstance(zoneA, "gke-node", func(r *gceserver.Resource) { r.Labels = maps.Clone(labels) })
			c.wantRefusal(cloudprovider.ErrInvalid, "gcloud container clusters delete")
		})
	}
}
