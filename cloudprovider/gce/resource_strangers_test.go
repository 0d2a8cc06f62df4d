package gce_test

import (
	"net/netip"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func TestANamesakeInASharedVPCKeepsItsPodRoutes(t *testing.T) {
	for _, project := range []string{gceserver.Project, "billing"} {
		row(t, project, func(t *testing.T, c *cloud) {
			network := c.shareVPC()
			theirs := gceserver.Resource{Status: "RUNNING", CanIPForward: true}
			theirs.NetworkInterfaces = []gceserver.Interface{{Network: network, NetworkIP: "10.9.0.2"}}
			theirs.Labels = map[string]string{"kubernetes-io-cluster-other": "owned"}
			c.Put(gceserver.Link("projects/"+project+"/zones/"+zoneA+"/instances/node"), theirs)
			c.Put("projects/host/global/routes/prod-"+nodeUID, gceserver.Resource{
				Description: "k8s-node-route", Network: network, DestRange: "10.245.0.0/24", NextHopIP: "10.9.0.2",
			})
			want := c.Links("")
			c.route(c.launch("a", on(network), labelled("prod", "owned")), podCIDR)
			_, err := c.tearDown(everything)
			must(t, err)
			c.wantLeft(want)
		})
	}
}

func TestInASharedVPCTheCIDRTellsWhoseARouteToNowhereIs(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		route := c.Put("projects/host/global/routes/prod-"+nodeUID, gceserver.Resource{
			Description: "k8s-node-route", Network: c.shareVPC(), DestRange: "10.245.0.0/24", NextHopIP: "10.9.0.2",
		})
		req := cloudprovider.ListResourcesRequest{ClusterName: "prod", ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.245.0.0/16")}}
		wantSame(t, "ownership", c.inventory(req)[route].Ownership, owned)
	})
}

func TestADefaultRouteKeepsTheInstanceAtItsAddress(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		gateway := c.AddInstance(zoneA, "gateway", labelled("prod", "owned"))
		c.Put(gceserver.Global("routes", "out"), gceserver.Resource{
			Network: gceserver.DefaultNetwork, DestRange: "0.0.0.0/0", NextHopIP: c.Get(gateway).NetworkInterfaces[0].NetworkIP,
		})
		want := c.Links("")
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(want)
	})
}

func TestANamesakeWithUnmarkedMachinesKeepsItsPodRoutes(t *testing.T) {
	row(t, "in another region", func(t *testing.T, c *cloud) {
		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance("europe-west1-b", "there"))
		want := c.Links("")
		c.AddInstance(zoneA, "here", labelled("prod", "owned"))
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(want)
	})
	row(t, "in another network", func(_ *testing.T, c *cloud) {
		c.anyNetwork()
		c.addSite("blue")
		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance(zoneA, "there"))
		c.wantRefusal(cloudprovider.ErrInvalid, "choose one with network-name")
	})
}

func TestANetworkThatHasToStayKeepsItsPeerings(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		network := c.Put(gceserver.Global("networks", "prod"), gceserver.Resource{
			Description: ownedMark, Peerings: []gceserver.Peering{{Name: "hub", Network: gceserver.DefaultNetwork}},
		})
		c.Put(gceserver.Regional("targetVpnGateways", "office"), gceserver.Resource{Network: network})
		c.wantRefusal(cloudprovider.ErrInUse, "targetVpnGateways/office")
		wantSame(t, "peerings", len(c.Get(network).Peerings), 1)
	})
}

func TestANameOfKOpsInAnotherRegionProvesNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.configure(func(o *gce.Options) { o.Zone, o.Network = "", "" })
		c.Put(gceserver.Link("projects/"+gceserver.Project+"/regions/europe-west1/addresses/api-prod"), gceserver.Resource{})
		want := c.Links("")
		addKOps(c, "prod", "")
		_, err := c.tearDown(everything)
		must(t, err)
		c.wantLeft(want)
	})
}
