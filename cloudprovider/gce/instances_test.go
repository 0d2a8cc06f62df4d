package gce_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func TestOnlyAMachineThatRunsNoCodeIsStopped(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		want := map[string]cloudprovider.InstanceStatus{
			"TERMINATED": {State: cloudprovider.InstanceStopped},
			"STOPPED":    {State: cloudprovider.InstanceStopped},
			"SUSPENDED":  {State: cloudprovider.InstanceStopped, MayResume: true},
		}
		for _, status := range strings.Fields("PENDING PROVISIONING STAGING RUNNING PENDING_STOP STOPPING SUSPENDING REPAIRING DEPROVISIONING NEW_WORD") {
			want[status] = cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent}
		}
		node := c.launch("a")
		for status, answer := range want {
			c.SetStatus(vm(node), status)
			answer.Detail = status
			wantSame(t, status, c.statuses(node)[0], answer)
		}
	})
}

func TestOnlyADeletionSinceTheNodeRegisteredIsTerminated(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		deleted := cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Terminated: true, Detail: "deleted"}
		notFound := cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone, Detail: "not found"}
		old, never := c.launch("a"), newNode("aa", "gce://shop/"+zoneA+"/aa")
		time.Sleep(time.Minute)
		c.Remove(vm(old))
		time.Sleep(time.Minute)
		heir := newNode("a", old.Spec.ProviderID)
		wantSame(t, "statuses", c.statuses(old, never, heir), []cloudprovider.InstanceStatus{deleted, notFound, notFound})

		c.Inject(gceserver.Fault{Method: "operations.list", Err: &gceserver.Error{Status: 403}})
		wantSame(t, "without the right to list operations", c.statuses(old)[0].Terminated, false)
		c.Heal()

		c.launch("a")
		wantSame(t, "once a group has recreated the VM", c.statuses(old)[0], cloudprovider.InstanceStatus{State: cloudprovider.InstancePresent, Detail: "RUNNING"})
	})
}

func TestAnUnreachableZoneIsUnknownAndSpoilsNoOther(t *testing.T) {
	for name, signal := range map[string]gceserver.Signal{
		"unreachables": gceserver.InUnreachables, "warning": gceserver.InWarning, "scope warning": gceserver.InScopeWarning, "no signal": gceserver.Silently,
	} {
		row(t, name, func(t *testing.T, c *cloud) {
			healthy, gone, cut := c.launch("a"), c.launch("gone"), newNode("b", c.AddInstance(zoneB, "b").ProviderID())
			c.Remove(vm(gone))
			c.Behave(gceserver.Behavior{Unreachable: map[string]gceserver.Signal{zoneB: signal}})
			wantSame(t, "by provider ID", c.states(healthy, gone, cut), "Present Gone Unknown")
			if signal != gceserver.Silently {
				wantSame(t, "by name", c.states(newNode("a", ""), newNode("b", "")), "Present Unknown")
				wantError(t, c.metadata(newNode("b", "")).Err, nil, "cannot reach")
			}
		})
	}
}

func TestAFailedAnswerIsNeverGone(t *testing.T) {
	for name, fault := range map[string]gceserver.Fault{
		"the second page fails":    {Method: "instances.aggregatedList", After: 1, Err: gceserver.ErrBackend},
		"the reply breaks off":     {Method: "instances.aggregatedList", LoseReply: true},
		"the project is not found": {Method: "instances.aggregatedList", Err: &gceserver.Error{Status: 404, Reason: "notFound"}},
		"the confirmation fails":   {Method: "instances.get", Err: gceserver.ErrBackend},
		"the confirmation hangs":   {Method: "instances.get", Hang: true},
		"a proxy answers 404":      {Method: "instances.get", Err: &gceserver.Error{Status: 404}},
	} {
		row(t, name, func(t *testing.T, c *cloud) {
			node := c.launch("a")
			c.Behave(gceserver.Behavior{EmptyPages: true, ListLag: time.Hour})
			c.Inject(fault)
			if status := c.statuses(node)[0]; status.State != cloudprovider.InstanceUnknown || status.Err == nil {
				t.Errorf("got %+v, want no answer and an error", status)
			}
			if err := c.metadata(node).Err; err == nil || cloudprovider.KindOf(err) == cloudprovider.ErrNotFound { //nolint:errorlint // KindOf returns the sentinel itself.
				t.Errorf("the metadata's error is %v, want one that does not say not found", err)
			}
		})
	}
}

func TestAnInstanceThatListingsDoNotShowYetIsPresent(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.Behave(gceserver.Behavior{ListLag: time.Minute})
		wantSame(t, "state", c.states(c.launch("a")), "Present")
	})
}

func TestOtherProvidersProjectsAndRegionsAreForeign(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		for _, id := range []string{"metal://rack/a", "gce://other/us-central1-a/a", "gce://shop/europe-west1-b/a", "gce://shop/a", `gce://shop/us-central1-a/a"|*`} {
			wantSame(t, id, c.states(newNode("a", id)), "Foreign")
			wantSame(t, id, c.metadata(newNode("a", id)).Foreign, true)
		}
		wantSame(t, "a name that no instance can have", c.states(newNode("10.0.0.1", "")), "Foreign")
		wantSame(t, "calls", len(c.Calls("")), 0)
	})
}

func TestANodeWithNoProviderIDIsFoundByNameInTheClustersZones(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.AddInstance(zoneB, "b")
		c.AddInstance("europe-west1-b", "b")
		c.AddInstance(zoneA, "twin")
		c.AddInstance(zoneB, "twin")
		wantSame(t, "with a domain", c.metadata(newNode("b.c.shop.internal", "")).ProviderID, "gce://shop/us-central1-b/b")
		wantSame(t, "with a zonal domain", c.metadata(newNode("twin.us-central1-b.c.shop.internal", "")).ProviderID, "gce://shop/us-central1-b/twin")
		wantError(t, c.metadata(newNode("twin", "")).Err, cloudprovider.ErrInvalid, "--provider-id")

		c.configure(func(o *gce.Options) { o.Multizone = false })
		wantSame(t, "in one zone", c.states(newNode("twin", ""), newNode("b", ""), newNode("none", "")), "Present Foreign Gone")
	})
}

func TestMetadataIsTheVendors(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.launch("a", func(r *gceserver.Resource) {
			r.NetworkInterfaces = []gceserver.Interface{
				{NetworkIP: "10.0.0.2", IPv6Address: "fd20::2", AccessConfigs: []gceserver.AccessConfig{{NatIP: "203.0.113.2"}}},
				{NetworkIP: "10.1.0.2", AccessConfigs: []gceserver.AccessConfig{{}},
					IPv6AccessType: "EXTERNAL", IPv6AccessConfigs: []gceserver.AccessConfig{{ExternalIPv6: "2001:db8::2"}}},
			}
		})
		v4 := []v1.NodeAddress{{Type: "InternalIP", Address: "10.0.0.2"}, {Type: "ExternalIP", Address: "203.0.113.2"}, {Type: "InternalIP", Address: "10.1.0.2"}}
		v6 := []v1.NodeAddress{{Type: "InternalIP", Address: "fd20::2"}, {Type: "InternalIP", Address: "2001:db8::2"}}
		wantSame(t, "metadata", c.metadata(newNode("a", "")), cloudprovider.InstanceMetadata{
			ProviderID: "gce://shop/us-central1-a/a", InstanceType: "e2-standard-4", Zone: "us-central1-a", Region: "us-central1", Addresses: append(v4, v6...),
		})
		c.configure(func(o *gce.Options) { o.PreferIPv6 = true })
		wantSame(t, "in an IPv6 cluster", c.metadata(newNode("a", "")).Addresses, append(v6, v4...))
	})
}

func TestAProjectNumberIsResolvedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.configure(func(o *gce.Options) { o.Project = gceserver.ProjectNumber })
		node := c.launch("a")
		wantSame(t, "provider ID", c.metadata(newNode("a", "")).ProviderID, node.Spec.ProviderID)
		c.route(node, "10.244.0.0/24")
		wantSame(t, "next hop", c.Routes()[0].NextHopInstance, vm(node))
		wantSame(t, "calls", len(c.Calls("projects.get")), 1)
	})
}

func TestAHundredLongNamesAreOneRequest(t *testing.T) {
	c := onLoopback(t)
	nodes := make([]*v1.Node, 100)
	for i := range nodes {
		name := fmt.Sprintf("n%062d", i)
		nodes[i] = newNode(name, c.AddInstance([]string{zoneA, zoneB}[i%2], name).ProviderID())
	}
	wantSame(t, "present", strings.Count(c.states(nodes...), "Present"), len(nodes))
	wantSame(t, "requests", len(c.Calls("")), 1)
}

func TestALargeClusterIsReadInFullPages(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		nodes := make([]*v1.Node, 1200)
		for i := range nodes {
			nodes[i] = c.launch(fmt.Sprint("node-", i))
		}
		wantSame(t, "present", strings.Count(c.states(nodes...), "Present"), len(nodes))
		wantSame(t, "requests", len(c.Calls("")), 3)
	})
}

func TestCallsThatArriveOneByOneShareRequests(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		var group sync.WaitGroup
		for i := range 40 {
			node := c.launch(fmt.Sprint("node-", i))
			group.Go(func() { wantSame(t, "state", c.states(node), "Present") })
			group.Go(func() {
				wantSame(t, "provider ID", c.metadata(newNode(node.Name, "")).ProviderID, node.Spec.ProviderID)
			})
			time.Sleep(20 * time.Millisecond)
		}
		group.Wait()
		wantSame(t, "requests for 80 calls", len(c.Calls("")), 2)
	})
}

func TestThrottlingEndsTheConfirmations(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		var nodes []*v1.Node
		for i := range 100 {
			nodes = append(nodes, newNode("x", fmt.Sprintf("gce://shop/%s/gone-%d", zoneA, i)))
		}
		c.Inject(gceserver.Fault{Method: "instances.get", Err: gceserver.ErrRateLimit})
		for _, status := range c.statuses(nodes...) {
			wantError(t, status.Err, cloudprovider.ErrThrottled, "Rate Limit")
		}
		if n := len(c.Calls("instances.get")); n > 8 {
			t.Errorf("sent %d requests, want only the 8 that may be in flight at once", n)
		}
	})
}
