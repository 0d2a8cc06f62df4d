package gce_test

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/routes"
)

// routedByVendor launches three Nodes with routes, as the vendor's manager leaves them.
func (c *cloud) routedByVendor(change func(*gceserver.Resource)) []*v1.Node {
	var nodes []*v1.Node
	for i := range 3 {
		node := c.launch(fmt.Sprint("node-", i), change)
		node.Spec.PodCIDRs = []string{fmt.Sprintf("10.244.%d.0/24", i)}
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse, Reason: "RouteCreated"}}
		c.AddPodRoute("prod", string(node.UID), node.Spec.PodCIDRs[0], vm(node))
		nodes = append(nodes, node)
	}
	return nodes
}

// wantRoutesLeftAlone runs the route controller for an hour.
func (c *cloud) wantRoutesLeftAlone(nodes []*v1.Node) *rig.Rig {
	c.t.Helper()
	r := rig.New(c.t, fake.CloudOptions{})
	for _, node := range nodes {
		r.Cluster.Add(node)
	}
	r.Start(func(nodes rig.Nodes) (rig.Controller, error) {
		return routes.New(r.Client, nodes, c.provider, routes.Options{
			ClusterName: "prod", ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}, Recorder: r.Events,
		})
	})
	r.Pass(time.Hour)
	wantSame(c.t, "inserts and deletes", len(c.Calls("routes.insert"))+len(c.Calls("routes.delete")), 0)
	return r
}

func TestTakingOverVMsThatCannotForwardCostsNoRouteAndNoNode(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		nodes := c.routedByVendor(func(r *gceserver.Resource) { r.CanIPForward = false })
		r := c.wantRoutesLeftAlone(nodes)
		for _, node := range nodes {
			wantSame(t, "NetworkUnavailable", r.Node(node.Name).Status.Conditions[0].Status, v1.ConditionFalse)
		}
		wantSame(t, "names the remedy", r.Events.Count("Warning", "--configure-cloud-routes=false") >= len(nodes), true)
	})
}

func TestAVMThatIsShuttingDownKeepsItsRoute(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cloud) {
		c.wantRoutesLeftAlone(c.routedByVendor(func(r *gceserver.Resource) { r.Status = "PENDING_STOP" }))
	})
}

func TestAnotherClustersKubeconfigCostsNoRoute(t *testing.T) {
	for _, project := range []string{gceserver.Project, "other"} {
		row(t, project, func(t *testing.T, c *cloud) {
			var theirs []*v1.Node
			for _, ours := range c.routedByVendor(labeled("kubernetes-io-cluster-prod", "owned")) {
				node := c.launch("staging-"+ours.Name, labeled("kubernetes-io-cluster-staging", "owned"))
				node.Spec = v1.NodeSpec{PodCIDRs: ours.Spec.PodCIDRs, ProviderID: fmt.Sprintf("gce://%s/%s/%s", project, zoneA, node.Name)}
				theirs = append(theirs, node)
			}
			wantSame(t, "warned", c.wantRoutesLeftAlone(theirs).Events.Count("Warning") > 0, true)
		})
	}
}
