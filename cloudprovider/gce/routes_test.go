package gce_test

import (
	"context"
	"fmt"
	"net/netip"
	"regexp"
	"testing"
	"time"

	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/routes"
)

const (
	podCIDR  = "10.244.0.0/24"
	podCIDR6 = "fd00:244::/64"
	nodeUID  = "6f1c0a52-0000-4000-8000-000000000001"
)

// reconcile runs the route controller once, for Nodes with the given Pod CIDRs.
func (c *cloud) reconcile(cluster string, podCIDRs map[*v1.Node][]string) {
	c.t.Helper()
	client := fake.NewCluster()
	for node, cidrs := range podCIDRs {
		node.Spec.PodCIDRs = cidrs
		client.Add(node)
	}
	_, err := routes.Reconcile(c.ctx, client, c.provider, routes.Options{
		ClusterName: cluster, Recorder: &record.FakeRecorder{},
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:244::/56")},
	})
	must(c.t, err)
}

func TestTakingOverFromTheVendorWritesNothing(t *testing.T) {
	for _, cluster := range []string{"prod", "a-cluster-name-that-is-longer-than-a-route-can-hold"} {
		row(t, cluster, func(t *testing.T, c *cloud) {
			a, b := c.launch("a"), c.launch("b")
			b.Name = "b.c.shop.internal"
			c.AddPodRoute(cluster, string(a.UID), podCIDR, vm(a))
			c.AddPodRoute(cluster, string(b.UID), podCIDR6, vm(b))
			c.reconcile(cluster, map[*v1.Node][]string{a: {podCIDR}, b: {podCIDR6}})
			wantSame(t, "requests", len(c.Calls("")), len(c.Calls("routes.list"))+len(c.Calls("instances.aggregatedList")))
		})
	}
}

func TestARouteIsTheOneThatTheVendorWouldCreate(t *testing.T) {
	for destination, ipv6Only := range map[string]bool{podCIDR: false, podCIDR6: true} {
		row(t, destination, func(t *testing.T, c *cloud) {
			c.configure(func(o *gce.Options) { o.PreferIPv6 = ipv6Only })
			node := c.launch("a")
			created := c.route(node, destination)
			wantSame(t, "as listed", c.listed(), []cloudprovider.Route{created})
			ours := c.Routes()[0]
			vendors := c.Get(c.AddPodRoute("prod", string(node.UID), destination, vm(node)))
			ours.ID = vendors.ID
			wantSame(t, "route", ours, vendors)
		})
	}
}

func TestTheVendorListsBothRoutesOfADualStackNode(t *testing.T) {
	for name, vendorMade := range map[string]string{"new": "", "the vendor routed IPv4": podCIDR, "the vendor routed IPv6": podCIDR6} {
		row(t, name, func(t *testing.T, c *cloud) {
			node := c.launch("a")
			if vendorMade != "" {
				c.AddPodRoute("prod", string(node.UID), vendorMade, vm(node))
			}
			c.reconcile("prod", map[*v1.Node][]string{node: {podCIDR, podCIDR6}})
			seen := map[string]gceserver.Link{}
			for _, r := range c.Routes() {
				if regexp.MustCompile("^prod-.*$").MatchString(r.Name) && r.Description == "k8s-node-route" && r.Network == gceserver.DefaultNetwork {
					seen[r.DestRange] = r.NextHopInstance
				}
			}
			wantSame(t, "what the vendor's filter finds", seen, map[string]gceserver.Link{podCIDR: vm(node), podCIDR6: vm(node)})
			wantSame(t, "deletes", len(c.Calls("routes.delete")), 0)
		})
	}
}

func TestANewNodeWithADomainIsRoutedByItsName(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.launch("a")
		node := newNode("a.c.shop.internal", "")
		wantSame(t, "leads to the Node", c.route(node, podCIDR).LeadsTo(cloudprovider.TargetOf(node)), true)
	})
}

func TestTheSecondRouteNameNeverChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.launch("a")
		node.UID = nodeUID
		wantSame(t, "name", c.route(node, podCIDR6).Handle.String(), "prod-9a793d57-18f6-5c97-ae2c-9613cd0bb42c")
	})
}

func TestOtherClustersRoutesAreNeitherListedNorDeleted(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		elsewhere := c.Put(gceserver.Global("networks", "elsewhere"), gceserver.Resource{})
		theirs := c.AddInstance(zoneA, "theirs")
		similar := c.AddPodRoute("prod-eu", nodeUID, podCIDR, theirs)
		c.AddPodRoute("prod2", nodeUID, podCIDR, theirs)
		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance(zoneA, "namesake", on(elsewhere)))
		c.Update(c.AddPodRoute("prod", uuid.NewString(), podCIDR, theirs), func(r *gceserver.Resource) { r.Description = "by hand" })

		wantSame(t, "listed", c.listed(), nil)
		wantError(t, c.deleteRoute(cloudprovider.Route{Handle: cloudprovider.RouteName(similar.Name())}), cloudprovider.ErrInvalid, "not a route of cluster prod")
		wantError(t, c.deleteRoute(cloudprovider.Route{}), cloudprovider.ErrInvalid, "as it was listed")
		wantSame(t, "routes", len(c.Routes()), 4)
	})
}

func TestWithNoNetworkRoutesCanOnlyBeListed(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		node := c.launch("a")
		route := c.route(node, podCIDR)
		c.configure(func(o *gce.Options) { o.Network = "" })
		wantSame(t, "listed", c.listed(), []cloudprovider.Route{route})
		wantError(t, c.deleteRoute(route), cloudprovider.ErrInvalid, "network-name")
		_, err := c.createRoute(node, podCIDR6)
		wantError(t, err, cloudprovider.ErrInvalid, "network-name")

		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance(zoneA, "namesake", on(gceserver.Global("networks", "elsewhere"))))
		_, err = c.listRoutes()
		wantError(t, err, cloudprovider.ErrInvalid, "several networks")
	})
}

func TestAListingIsWholeOrAnError(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		for i := range 5 {
			c.route(c.launch(fmt.Sprint("node-", i)), fmt.Sprintf("10.244.%d.0/24", i))
		}
		c.Behave(gceserver.Behavior{PageSize: 2, EmptyPages: true})
		wantSame(t, "routes", len(c.listed()), 5)
		c.Inject(gceserver.Fault{Method: "routes.list", After: 3, Err: gceserver.ErrBackend})
		listed, err := c.listRoutes()
		wantError(t, err, nil, "list routes")
		wantSame(t, "routes with the error", listed, nil)
	})
}

func TestARouteToAStoppedOrDeletedInstanceIsABlackhole(t *testing.T) {
	for name, shared := range map[string]bool{"by instance": false, "by address": true} {
		row(t, name, func(t *testing.T, c *cloud) {
			network := gceserver.DefaultNetwork
			if shared {
				network = c.shareVPC()
			}
			node := c.launch("a", on(network))
			c.route(node, podCIDR)
			wantSame(t, "running", c.listed()[0].Blackhole, false)
			c.SetStatus(vm(node), "TERMINATED")
			wantSame(t, "stopped", c.listed()[0].Blackhole, true)
			wantSame(t, "created while stopped", c.route(node, podCIDR).Blackhole, true)
			c.Remove(vm(node))
			wantSame(t, "deleted", c.listed()[0].Blackhole, true)
		})
	}
}

// shareVPC moves the cluster to a network of a host project.
func (c *cloud) shareVPC() gceserver.Link {
	c.configure(func(o *gce.Options) { o.NetworkProject, o.Network = "host", "vpc" })
	return c.Put("projects/host/global/networks/vpc", gceserver.Resource{})
}

func TestOnASharedVPCRoutesFollowTheInstancesAddress(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		network := c.shareVPC()
		node := c.launch("a", on(network))
		for range 2 {
			c.reconcile("prod", map[*v1.Node][]string{node: {podCIDR, podCIDR6}})
			hops, nic := map[string]string{}, c.Get(vm(node)).NetworkInterfaces[0]
			for _, r := range c.Routes() {
				hops[r.DestRange] += r.NextHopIP
			}
			wantSame(t, "next hops", hops, map[string]string{podCIDR: nic.NetworkIP, podCIDR6: nic.IPv6Address})
			// A group recreates the VM under its old name, with new addresses.
			c.Remove(vm(node))
			c.launch("a", on(network))
		}
	})
}

func TestARouteThatCouldNotDeliverIsRefusedWithItsRemedy(t *testing.T) {
	for remedy, change := range map[string]func(*gceserver.Resource){
		"canIpForward": func(r *gceserver.Resource) { r.CanIPForward = false },
		"network-name": on(gceserver.Global("networks", "elsewhere")),
		"dual-stack":   func(r *gceserver.Resource) { r.NetworkInterfaces[0].IPv6Address = "" },
	} {
		row(t, remedy, func(t *testing.T, c *cloud) {
			_, err := c.createRoute(c.launch("a", change), podCIDR6)
			wantError(t, err, cloudprovider.ErrInvalid, remedy)
			wantSame(t, "routes", c.Routes(), nil)
		})
	}
}

func TestAClusterNameIsNeverPartOfAFiltersSyntax(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		for _, name := range []string{"", ".*", "Prod", `a"`, "prod.example.com"} {
			_, err := c.api.Routes.ListRoutes(c.ctx, cloudprovider.ListRoutesRequest{ClusterName: name})
			wantError(t, err, cloudprovider.ErrInvalid, "--cluster-name")
		}
	})
}

func TestACreateWhoseReplyWasLostCanBeRepeated(t *testing.T) {
	for _, destination := range []string{podCIDR, podCIDR6} {
		row(t, destination, func(t *testing.T, c *cloud) {
			node := c.launch("a")
			c.Behave(gceserver.Behavior{OperationTime: time.Minute})
			c.Inject(gceserver.Fault{Method: "routes.insert", Times: 1, LoseReply: true})
			_, err := c.createRoute(node, destination)
			wantError(t, err, nil, "insert route")
			_, err = c.createRoute(node, destination)
			wantError(t, err, cloudprovider.ErrConflict, "earlier operation")
			time.Sleep(time.Minute)
			wantSame(t, "routes", []cloudprovider.Route{c.route(node, destination)}, c.listed())

			ids := map[string]bool{"": true}
			for _, call := range c.Calls("routes.insert") {
				ids[call.RequestID] = true
			}
			wantSame(t, "request IDs of three attempts", len(ids)-1, 3)
		})
	}
}

func TestASlowOperationIsAwaitedThroughFailedWaits(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{OperationTime: 270 * time.Second})
		c.Inject(gceserver.Fault{Method: "operations.wait", After: 1, Times: 3, Err: gceserver.ErrRateLimit})
		c.route(c.launch("a"), podCIDR)
		wantSame(t, "routes on return", len(c.Routes()), 1)
		wantSame(t, "inserts and waits", []int{len(c.Calls("routes.insert")), len(c.Calls("operations.wait"))}, []int{1, 6})
	})
}

func TestAnOperationThatCannotBeWatchedHasAnUnknownOutcome(t *testing.T) {
	for text, fault := range map[string]gceserver.Fault{
		"Rate Limit":                   {Err: gceserver.ErrRateLimit},
		"compute.globalOperations.get": {Err: &gceserver.Error{Status: 403}},
		"notFound":                     {Err: &gceserver.Error{Status: 404, Reason: "notFound"}},
		"deadline exceeded":            {Hang: true},
	} {
		row(t, text, func(t *testing.T, c *cloud) {
			var cancel context.CancelFunc
			c.ctx, cancel = context.WithTimeout(c.ctx, 2*time.Minute)
			defer cancel()
			fault.Method = "operations.wait"
			c.Inject(fault)
			_, err := c.createRoute(c.launch("a"), podCIDR)
			wantError(t, err, nil, text)
			wantSame(t, "routes that landed all the same", len(c.Routes()), 1)
		})
	}
}

func TestTheRouteQuotaIsReadFromInsideASuccessfulReply(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{RouteQuota: 1})
		c.route(c.launch("a"), podCIDR)
		_, err := c.createRoute(c.launch("b"), "10.244.1.0/24")
		wantError(t, err, cloudprovider.ErrQuota, "STATIC_ROUTES_PER_NETWORK")
	})
}

func TestTheMinutesQuotaIsThrottlingAndIsNotRetried(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{CallsPerMinute: 1})
		c.listed()
		_, err := c.listRoutes()
		wantError(t, err, cloudprovider.ErrThrottled, "rateLimitExceeded")
		wantSame(t, "requests", len(c.Calls("")), 2)
		time.Sleep(time.Minute)
		c.listed()
	})
}

func TestAListedRouteLeadsToANodeWithADomainAndNoProviderID(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.AddPodRoute("prod", nodeUID, podCIDR, c.AddInstance(zoneA, "a"))
		for name, want := range map[string]bool{"a.c.shop.internal": true, "ab.c.shop.internal": false} {
			wantSame(t, name, c.listed()[0].LeadsTo(cloudprovider.RouteTarget{NodeName: name}), want)
		}
	})
}
