package gce_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func labeled(key, value string) func(*gceserver.Resource) {
	return func(r *gceserver.Resource) { r.Labels = map[string]string{key: value} }
}

// onEachNetwork runs a test with routes to instances, and with routes to addresses.
func onEachNetwork(t *testing.T, test func(t *testing.T, c *cloud, network gceserver.Link)) {
	row(t, "own VPC", func(t *testing.T, c *cloud) { test(t, c, gceserver.DefaultNetwork) })
	row(t, "Shared VPC", func(t *testing.T, c *cloud) { test(t, c, c.shareVPC()) })
}

func TestARouteToAnotherClustersInstanceIsNeverDeleted(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, c *cloud, network gceserver.Link) {
		node := c.launch("a", on(network), labeled("kubernetes-io-cluster-prod", "shared"))
		ours := c.route(node, podCIDR)
		wantSame(t, "Foreign and UniqueHandle", []bool{c.listed()[0].Foreign, ours.UniqueHandle}, []bool{false, true})

		c.Update(vm(node), labeled("kubernetes-io-cluster-staging", "owned"))
		wantSame(t, "Foreign", c.listed()[0].Foreign, true)
		for _, route := range []cloudprovider.Route{ours, {Handle: ours.Handle}} {
			wantError(t, c.deleteRoute(route), cloudprovider.ErrInvalid, "staging")
		}
		c.Inject(gceserver.Fault{Method: "instances", Err: gceserver.ErrBackend})
		wantError(t, c.deleteRoute(ours), nil, "Internal error")
		wantSame(t, "routes", len(c.Routes()), 1)

		c.Heal()
		c.Remove(vm(node))
		must(t, c.deleteRoute(c.listed()[0]))
	})
}

func TestTheDefaultClusterNameSaysNothingAboutLabels(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.AddPodRoute("kubernetes", nodeUID, podCIDR, c.AddInstance(zoneA, "a", labeled("kubernetes-io-cluster-prod", "owned")))
		routes, err := c.api.Routes.ListRoutes(c.ctx, cloudprovider.ListRoutesRequest{ClusterName: "kubernetes"})
		must(t, err)
		wantSame(t, "Foreign", routes[0].Foreign, false)
	})
}

func TestARouteToAnotherClustersInstanceIsNotAddedBesideAWorkingOne(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.route(c.launch("a"), podCIDR)
		theirs := c.launch("b", labeled("kubernetes-io-cluster-staging", "owned"))
		_, err := c.createRoute(theirs, podCIDR)
		wantError(t, err, cloudprovider.ErrInvalid, "staging")
		wantSame(t, "Foreign", c.route(theirs, podCIDR6).Foreign, true)
	})
}

func TestKeepExistingDoesNotSplitAnotherRoutesTraffic(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.launch("a")
		c.Put(gceserver.Global("routes", "office"), gceserver.Resource{
			Network: gceserver.DefaultNetwork, DestRange: podCIDR, NextHopInstance: c.AddInstance(zoneA, "vpn"),
		})
		c.Put(gceserver.Global("routes", "far"), gceserver.Resource{Network: gceserver.Global("networks", "far"), DestRange: podCIDR6})
		create := func(destination string) error {
			_, err := c.api.Routes.CreateRoute(c.ctx, cloudprovider.CreateRouteRequest{
				ClusterName: "prod", Destination: netip.MustParsePrefix(destination), Target: cloudprovider.TargetOf(node), KeepExisting: true,
			})
			return err
		}
		wantError(t, create(podCIDR), cloudprovider.ErrAlreadyExists, "office")
		for range 2 {
			must(t, create(podCIDR6))
		}
		wantSame(t, "routes", len(c.Routes()), 3)
	})
}

func TestARouteToAVMThatCannotForwardHasADefectAndIsNoBlackhole(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, c *cloud, network gceserver.Link) {
		node := c.launch("a", on(network))
		c.route(node, podCIDR)
		c.Update(vm(node), func(r *gceserver.Resource) { r.CanIPForward = false })
		route := c.listed()[0]
		wantSame(t, "Blackhole", route.Blackhole, false)
		wantSame(t, "names the remedy", strings.Contains(route.Defect, "--configure-cloud-routes=false"), true)
		_, err := c.createRoute(node, podCIDR)
		wantError(t, err, cloudprovider.ErrInvalid, "--configure-cloud-routes=false")
	})
}

// A route revives by itself, so a blackhole to a machine that is present would be
// made again for nothing.
func TestOnlyAStoppedOrDeletedVMMakesABlackhole(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, c *cloud, network gceserver.Link) {
		node := c.launch("a", on(network))
		for _, status := range []string{"RUNNING", "PENDING_STOP", "STOPPING", "SUSPENDING", "REPAIRING", "STAGING", "SUSPENDED"} {
			c.SetStatus(vm(node), status)
			created := c.route(node, podCIDR)
			wantSame(t, status+" as listed", c.listed()[0].Blackhole, status == "SUSPENDED")
			wantSame(t, status+" as created", created.Blackhole, status == "SUSPENDED")
		}
	})
}

func TestAZoneThatIsDownCostsNoRoute(t *testing.T) {
	onEachNetwork(t, func(t *testing.T, c *cloud, network gceserver.Link) {
		c.route(c.launch("a", on(network)), podCIDR)
		c.Behave(gceserver.Behavior{Unreachable: map[string]gceserver.Signal{zoneA: gceserver.InUnreachables}})
		wantSame(t, "Blackhole", c.listed()[0].Blackhole, false)
	})
}

func TestANetworkThatIsBusyIsAConflict(t *testing.T) {
	for _, what := range []string{"peering", "route"} {
		for _, inOperation := range []bool{false, true} {
			inBubble(t, func(t *testing.T, c *cloud) {
				c.Inject(gceserver.Fault{Method: "routes.insert", Err: gceserver.NetworkBusy(what), InOperation: inOperation})
				_, err := c.createRoute(c.launch("a"), podCIDR)
				wantError(t, err, cloudprovider.ErrConflict, what+" operation in progress")
			})
		}
	}
}
