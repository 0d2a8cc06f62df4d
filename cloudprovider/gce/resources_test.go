package gce_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/teardown"
)

const (
	owned    = cloudprovider.OwnershipOwned
	shared   = cloudprovider.OwnershipShared
	foreign  = cloudprovider.OwnershipForeign
	leftover = cloudprovider.OwnershipLeftover

	ownedMark = "kubernetes.io/cluster/prod=owned"
)

func labelled(cluster, value string) func(*gceserver.Resource) {
	return func(r *gceserver.Resource) { r.Labels = map[string]string{"kubernetes-io-cluster-" + cluster: value} }
}

func (c *cloud) tearDown(opts teardown.Options) (teardown.Report, error) {
	opts.ClusterName = "prod"
	td, err := teardown.New(c.provider, opts)
	must(c.t, err)
	return td.Run(c.ctx)
}

// inventory has the zero Resource, which is foreign, for what is not listed.
func (c *cloud) inventory(req cloudprovider.ListResourcesRequest) map[gceserver.Link]cloudprovider.Resource {
	c.t.Helper()
	if req.ClusterName == "" {
		req.ClusterName = "prod"
	}
	inventory, err := c.api.Resources.ListResources(c.ctx, req)
	must(c.t, err)
	byLink := map[gceserver.Link]cloudprovider.Resource{}
	for _, r := range inventory.Resources {
		byLink[gceserver.Link(r.ID)] = r
	}
	return byLink
}

func (c *cloud) wantLeft(links ...[]gceserver.Link) {
	c.t.Helper()
	wantSame(c.t, "what is left", c.Links(""), slices.Sorted(slices.Values(slices.Concat(links...))))
}

func (c *cloud) snapshot(links []gceserver.Link) []*gceserver.Resource {
	var all []*gceserver.Resource
	for _, l := range links {
		all = append(all, c.Get(l))
	}
	return all
}

func TestAnOwnedNetworkGoesWholeBesideASharedOneAndASimilarCluster(t *testing.T) {
	c := onLoopback(t)
	c.anyNetwork()
	world := c.SeedWorld()
	before := c.snapshot(world.Kept)
	report, err := c.tearDown(teardown.Options{})
	must(t, err)
	c.wantLeft(world.Kept, world.Data)
	wantSame(t, "what is kept", c.snapshot(world.Kept), before)

	kept := map[string]teardown.Reason{}
	for _, k := range report.Kept {
		kept[string(k.Type)+" "+k.Name] = k.Reason
	}
	wantSame(t, "the report", kept, map[string]teardown.Reason{
		"disk prod-etcd": teardown.ReasonData, "disk prod-orders": teardown.ReasonData,
		"disk prod-archive": teardown.ReasonShared, "network company": teardown.ReasonShared, "subnetwork company": teardown.ReasonShared,
	})

	_, err = c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteData: true, DeleteLeftovers: true}})
	must(t, err)
	c.wantLeft(world.Kept)
}

func TestTheOrderIsRightTheFirstTime(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		world := c.SeedWorld()
		c.Behave(gceserver.Behavior{OperationTime: 20 * time.Second, PageSize: 3, EmptyPages: true})
		_, err := c.tearDown(teardown.Options{})
		must(t, err)
		c.wantLeft(world.Kept, world.Data)

		// The server replaces a group's instances and restores the Pod routes, so a
		// delete that came too early would have to be repeated.
		deletes := map[gceserver.Link]int{}
		for _, call := range c.Calls("") {
			if strings.HasSuffix(call.Method, ".delete") {
				if deletes[call.Target]++; deletes[call.Target] > 1 {
					t.Errorf("%s was deleted twice", call.Target)
				}
			}
		}
	})
}

func TestAnInterruptedTeardownCanBeRunAgain(t *testing.T) {
	for _, method := range []string{"instances.delete", "routes.delete"} {
		row(t, method, func(t *testing.T, c *cloud) {
			c.anyNetwork()
			world := c.SeedWorld()
			c.Inject(gceserver.Fault{Method: method, After: 1, Err: &gceserver.Error{Status: 403}})
			if _, err := c.tearDown(teardown.Options{}); err == nil {
				t.Fatal("a teardown whose delete was denied succeeded")
			}
			c.Heal()
			_, err := c.tearDown(teardown.Options{})
			must(t, err)
			c.wantLeft(world.Kept, world.Data)
		})
	}
}

func TestLeftoversHoldTheNetworkUntilTheyAreAskedFor(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		world := c.SeedWorld()
		leftovers := c.SeedLeftovers(world.Network)
		_, err := c.tearDown(teardown.Options{StallTimeout: 40 * time.Second})
		wantError(t, err, nil, "networks/prod")
		c.wantLeft(world.Kept, world.Data, leftovers, []gceserver.Link{world.Network, gceserver.Global("routes", "default-route-00000000000000f4")})

		_, err = c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteLeftovers: true}})
		must(t, err)
		c.wantLeft(world.Kept, world.Data)
	})
}

func TestStrangersInAnOwnedNetworkNeverGo(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		network := c.Put(gceserver.Global("networks", "prod"), gceserver.Resource{Description: ownedMark})
		theirs := c.AddInstance(zoneA, "prod-theirs", on(network), labelled("prod-2", "owned"))
		strangers := []gceserver.Link{
			theirs, c.AddInstance(zoneA, "prod-unmarked", on(network)),
			c.AddGroup(gceserver.Zonal(zoneA, "instanceGroupManagers", "prod-group"), gceserver.Resource{}, zoneA, 1, on(network))[0],
			c.AddPodRoute("prod-2", nodeUID, podCIDR, theirs),
			c.Put(gceserver.Global("firewalls", "prod-2"), gceserver.Resource{Network: network, Description: "kubernetes.io/cluster/prod-2=owned"}),
		}
		inventory := c.inventory(cloudprovider.ListResourcesRequest{})
		for _, l := range strangers {
			if r := inventory[l]; r.Ownership != foreign || !slices.Contains(inventory[network].BlockedBy, r.ResourceRef) {
				t.Errorf("%s is %+v, want a foreign blocker of the network", l, r)
			}
		}
		before := c.Links("")
		_, err := c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteData: true, DeleteLeftovers: true}, StallTimeout: time.Second})
		wantError(t, err, nil, "networks/prod")
		c.wantLeft(before)
	})
}

func TestMarks(t *testing.T) {
	descriptions := map[string]cloudprovider.Ownership{
		ownedMark: owned,
		"Made by our pipeline: " + ownedMark + ".":                   owned,
		`{"team":"web", "kubernetes.io/cluster/prod": "owned"}`:      owned,
		"k8s-io-cluster-name=prod":                                   owned,
		"capg-cluster-prod":                                          owned,
		"kubernetes.io/cluster/prod=shared":                          shared,
		"kubernetes.io/cluster/prod=owned-once":                      shared,
		"kubernetes.io/cluster/prod":                                 shared,
		"peered with capg-cluster-prod":                              shared,
		ownedMark + ", kubernetes.io/cluster/prod=shared":            shared,
		ownedMark + " kubernetes.io/cluster/prod-eu=shared":          shared,
		"kubernetes.io/cluster/prod-eu=owned":                        foreign,
		"kubernetes.io/cluster/prod.example.com=owned":               foreign,
		"kubernetes.io/cluster/Prod=owned":                           foreign,
		"not-kubernetes.io/cluster/prod=owned":                       foreign,
		"owned by prod":                                              foreign,
		"kubernetes.io/cluster/prod=shared k8s-io-cluster-name=prod": shared,
		ownedMark + " see: kubernetes.io/cluster/prod-eu=shared":     shared,
	}
	labels := map[string]cloudprovider.Ownership{
		"kubernetes-io-cluster-prod=owned": owned, "capg-cluster-prod=owned": owned, "k8s-io-cluster-name=prod": owned,
		"k8s-io-cluster-name=prod kubernetes-io-cluster-prod=shared":   shared,
		"k8s-io-cluster-name=prod-eu kubernetes-io-cluster-prod=owned": shared,
		"kubernetes-io-cluster-prod=":                                  shared,
		"k8s-io-cluster-name=prod-eu":                                  foreign, "goog-k8s-cluster-name=prod": foreign, "cluster=prod": foreign,
	}
	inProject(t, func(t *testing.T, c *cloud) {
		judge := func(l gceserver.Link, r gceserver.Resource) cloudprovider.Ownership {
			c.Put(l, r)
			return c.inventory(cloudprovider.ListResourcesRequest{})[l].Ownership
		}
		for description, want := range descriptions {
			wantSame(t, description, judge(gceserver.Global("networks", "prod"), gceserver.Resource{Description: description}), want)
		}
		for pairs, want := range labels {
			r := gceserver.Resource{Labels: map[string]string{}}
			for pair := range strings.FieldsSeq(pairs) {
				key, value, _ := strings.Cut(pair, "=")
				r.Labels[key] = value
			}
			wantSame(t, pairs, judge(gceserver.Regional("addresses", "prod"), r), want)
		}
	})
}

func TestAClaimOwnsOnlyWhatCannotCarryALabel(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		network := c.Put(gceserver.Global("networks", "prod"), gceserver.Resource{})
		inside := c.Put(gceserver.Global("firewalls", "inside"), gceserver.Resource{Network: network})
		pool := c.Put(gceserver.Regional("targetPools", "a1f2e"), gceserver.Resource{})
		instance := c.AddInstance(zoneA, "a")
		theirs := c.AddPodRoute("prod-eu", nodeUID, podCIDR, instance)
		inventory := c.inventory(cloudprovider.ListResourcesRequest{Claimed: []cloudprovider.ResourceRef{
			{Type: "network", ID: "prod"}, {Type: "network", ID: "deleted-before"}, refTo("target-pool", pool), refTo("instance", instance), refTo("route", theirs),
		}})
		for l, want := range map[gceserver.Link]cloudprovider.Ownership{network: owned, pool: owned, inside: leftover, instance: foreign, theirs: foreign} {
			wantSame(t, string(l), inventory[l].Ownership, want)
		}
		wantSame(t, "the remedy", inventory[instance].Evidence, "claimed, but this type needs the label kubernetes-io-cluster-prod=owned")

		c.Put("projects/shop/regions/europe-west1/targetPools/a1f2e", gceserver.Resource{})
		for text, claim := range map[string]cloudprovider.ResourceRef{"give the whole ID": {Type: "target-pool", ID: "a1f2e"}, "use one of address, ": {Type: "vpc", ID: "prod"}} {
			_, err := c.api.Resources.ListResources(c.ctx, cloudprovider.ListResourcesRequest{ClusterName: "prod", Claimed: []cloudprovider.ResourceRef{claim}})
			wantError(t, err, cloudprovider.ErrInvalid, text)
		}
	})
}

func TestAPodRouteIsOwnedOnlyIfNothingSpeaksAgainstIt(t *testing.T) {
	const long = "production-europe-west1-00-blue"
	elsewhere := gceserver.Global("networks", "elsewhere")
	for name, tc := range map[string]struct {
		cluster, cidr string
		change        func(*gceserver.Resource)
		anyNetwork    bool
		want          cloudprovider.Ownership
	}{
		"by its name":                      {cluster: "prod", want: owned},
		"inside the cluster CIDR":          {cluster: "prod", cidr: "10.244.0.0/16", want: owned},
		"outside the cluster CIDR":         {cluster: "prod", cidr: "10.245.0.0/16", want: foreign},
		"to another cluster's instance":    {cluster: "prod", change: labelled("other", "owned"), want: foreign},
		"outside the configured network":   {cluster: "prod", change: on(gceserver.Global("networks", "unmarked")), want: foreign},
		"in another cluster's network":     {cluster: "prod", change: on(elsewhere), anyNetwork: true, want: foreign},
		"with a name that was cut":         {cluster: long, want: foreign},
		"with a cut name, inside the CIDR": {cluster: long, cidr: "10.244.0.0/16", want: owned},
	} {
		row(t, name, func(t *testing.T, c *cloud) {
			c.Put(elsewhere, gceserver.Resource{Description: "kubernetes.io/cluster/other=owned"})
			instance := c.AddInstance(zoneA, "a")
			if tc.change != nil {
				c.Update(instance, tc.change)
			}
			if tc.anyNetwork {
				c.configure(func(o *gce.Options) { o.Network = "" })
			}
			route, req := c.AddPodRoute(tc.cluster, nodeUID, podCIDR, instance), cloudprovider.ListResourcesRequest{ClusterName: tc.cluster}
			if tc.cidr != "" {
				req.ClusterCIDRs = []netip.Prefix{netip.MustParsePrefix(tc.cidr)}
			}
			got := c.inventory(req)[route]
			wantSame(t, "listed, and ownership", []any{got.Evidence != "", got.Ownership}, []any{true, tc.want})
		})
	}
}

func TestOnASharedVPCOnlyTheClustersRoutesAndFirewallsLeaveTheHost(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		network := c.shareVPC()
		c.route(c.launch("a", on(network), labelled("prod", "owned")), podCIDR)
		c.Put("projects/host/global/firewalls/prod", gceserver.Resource{Network: network, Description: ownedMark})
		hosts := c.Put("projects/host/global/firewalls/prod-ssh", gceserver.Resource{Network: network})
		_, err := c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteLeftovers: true}})
		must(t, err)
		c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork, network, hosts})
	})
}

func TestAnAutoModeNetworkTakesItsOwnSubnetworks(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		network := c.Put(gceserver.Global("networks", "prod"), gceserver.Resource{Description: ownedMark, AutoCreateSubnetworks: true})
		subnet := c.Put(gceserver.Regional("subnetworks", "prod"), gceserver.Resource{Network: network, PartOf: network})
		address := c.Put(gceserver.Regional("addresses", "api"), gceserver.Resource{Subnetwork: subnet, AddressType: "INTERNAL"})
		wantSame(t, "blockers", c.inventory(cloudprovider.ListResourcesRequest{})[network].BlockedBy, []cloudprovider.ResourceRef{refTo("address", address)})
		_, err := c.tearDown(teardown.Options{Policy: teardown.Policy{DeleteLeftovers: true}})
		must(t, err)
		c.wantLeft([]gceserver.Link{gceserver.DefaultNetwork})
	})
}

func TestWhatAlsoServesOtherNetworksIsNoLeftover(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		network := c.Put(gceserver.Global("networks", "prod"), gceserver.Resource{Description: ownedMark})
		service := c.Put(gceserver.Global("backendServices", "company"), gceserver.Resource{Backends: []gceserver.Backend{
			{Group: c.Put(gceserver.Zonal(zoneA, "instanceGroups", "ours"), gceserver.Resource{Network: network})},
			{Group: c.Put(gceserver.Global("networkEndpointGroups", "internet"), gceserver.Resource{})},
		}})
		got := c.inventory(cloudprovider.ListResourcesRequest{})[service]
		wantSame(t, "name and ownership", []any{got.Name, got.Ownership}, []any{"company", foreign})
	})
}

func TestUnmarkedPartsOfAnOwnedBalancerAreNamedAndKept(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		check := c.Put(gceserver.Global("httpHealthChecks", "api"), gceserver.Resource{})
		pool := c.Put(gceserver.Regional("targetPools", "api"), gceserver.Resource{HealthChecks: []gceserver.Link{check}})
		c.Put(gceserver.Regional("forwardingRules", "api"), gceserver.Resource{Target: pool, Labels: map[string]string{"k8s-io-cluster-name": "prod"}})
		inventory := c.inventory(cloudprovider.ListResourcesRequest{})
		for _, l := range []gceserver.Link{pool, check} {
			wantSame(t, string(l), []any{inventory[l].Ownership, inventory[l].Evidence}, []any{foreign, "no mark; used by api"})
		}
	})
}

func TestADeleteTakesNothingWithItThatMustStay(t *testing.T) {
	group := gceserver.Zonal(zoneA, "instanceGroupManagers", "nodes")
	member, boot := gceserver.Zonal(zoneA, "instances", "nodes-0"), gceserver.Zonal(zoneA, "disks", "nodes-0")
	for name, tc := range map[string]struct {
		arrange func(*cloud) (mustStay gceserver.Link)
		stalls  bool
	}{
		"a group's shared instance": {stalls: true, arrange: func(c *cloud) gceserver.Link {
			c.Update(member, labelled("prod", "shared"))
			return member
		}},
		"a group's unmarked instance": {stalls: true, arrange: func(c *cloud) gceserver.Link {
			c.Update(member, func(r *gceserver.Resource) { r.Labels = nil })
			return member
		}},
		"a stateful group's instance": {stalls: true, arrange: func(c *cloud) gceserver.Link {
			c.Update(group, func(r *gceserver.Resource) { r.Status = gceserver.Stateful })
			return member
		}},
		"a shared boot disk": {stalls: true, arrange: func(c *cloud) gceserver.Link {
			c.Update(boot, labelled("prod", "shared"))
			return boot
		}},
		"a data disk that is set to auto-delete": {arrange: func(c *cloud) gceserver.Link {
			data := c.AddDisk(zoneA, "data")
			c.Update(member, func(r *gceserver.Resource) {
				r.Disks = append(r.Disks, gceserver.AttachedDisk{Source: data, DeviceName: "data", AutoDelete: true})
			})
			return data
		}},
	} {
		row(t, name, func(t *testing.T, c *cloud) {
			c.AddGroup(group, gceserver.Resource{Description: ownedMark}, zoneA, 2, labelled("prod", "owned"))
			mustStay := tc.arrange(c)
			_, err := c.tearDown(teardown.Options{StallTimeout: time.Second})
			wantSame(t, "stays, stalls and the group stays", []bool{c.Get(mustStay) != nil, err != nil, c.Get(group) != nil}, []bool{true, tc.stalls, tc.stalls})
		})
	}
}

func TestOnlyABootDiskThatGoesWithItsInstanceHoldsNoData(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		for name, autoDelete := range map[string]bool{"a": true, "b": false} {
			c.AddInstance(zoneA, name, labelled("prod", "owned"), func(r *gceserver.Resource) { r.Disks[0].AutoDelete = autoDelete })
			boot := gceserver.Zonal(zoneA, "disks", name)
			c.Update(boot, labelled("prod", "owned"))
			wantSame(t, "holds data", c.inventory(cloudprovider.ListResourcesRequest{})[boot].HoldsData, !autoDelete)
		}
	})
}

func TestAGroupGoesBeforeTheInstancesThatItWouldReplace(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		group := gceserver.Zonal(zoneA, "instanceGroupManagers", "nodes")
		for _, description := range []string{ownedMark, ""} {
			c.AddGroup(group, gceserver.Resource{Description: description}, zoneA, 1, labelled("prod", "owned"))
			member := c.inventory(cloudprovider.ListResourcesRequest{})[gceserver.Zonal(zoneA, "instances", "nodes-0")]
			wantSame(t, "blockers", member.BlockedBy, []cloudprovider.ResourceRef{refTo("managed-instance-group", group)})
		}
	})
}

func TestAProtectedInstanceIsDenied(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		c.AddInstance(zoneA, "a", labelled("prod", "owned"), func(r *gceserver.Resource) { r.DeletionProtection = true })
		report, _ := c.tearDown(teardown.Options{})
		wantSame(t, "left", len(report.Left), 1)
		wantError(t, report.Left[0].Err, cloudprovider.ErrDenied, "deletionProtection")
	})
}

func TestAnIncompleteListingIsAnErrorThatNamesTheType(t *testing.T) {
	inProject(t, func(t *testing.T, c *cloud) {
		disk := cloudprovider.Resource{ResourceRef: refTo("disk", c.AddDisk(zoneB, "data"))}
		list := func() error {
			_, err := c.api.Resources.ListResources(c.ctx, cloudprovider.ListResourcesRequest{ClusterName: "prod"})
			return err
		}
		c.Behave(gceserver.Behavior{EmptyPages: true})
		c.Inject(gceserver.Fault{Method: "routers.aggregatedList", After: 1, Times: 1, Err: gceserver.ErrBackend})
		wantError(t, list(), nil, "list type router:")

		for _, signal := range []gceserver.Signal{gceserver.InUnreachables, gceserver.InWarning, gceserver.InScopeWarning} {
			c.Behave(gceserver.Behavior{Unreachable: map[string]gceserver.Signal{zoneB: signal}})
			wantError(t, list(), nil, "cannot reach")
			statuses, err := c.api.Resources.LookupResources(c.ctx, cloudprovider.LookupResourcesRequest{Resources: []cloudprovider.Resource{disk}})
			must(t, err)
			wantError(t, statuses[0].Err, nil, "cannot reach")
			wantSame(t, "gone", statuses[0].Gone, false)
		}
	})
}
