package vendors_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/process"
	"github.com/ccmkit/ccmkit/test/vendors"
)

func TestTheOneLineOnAWSsOwnProvider(t *testing.T) {
	t.Parallel()
	c := &cluster{AWS: vendors.StartAWS(t), t: t}
	c.switchTo(vendors.Stock)
	_, byStock := c.serve()
	c.serve()

	c.switchTo(vendors.CCMKit)
	machine, byUs := c.serve()
	if diff := cmp.Diff(shape(byStock), shape(byUs)); diff != "" {
		t.Errorf("a new Node differs from stock's (-stock +ours):\n%s", diff)
	}

	c.Cloud.Terminate(t, machine)
	silent := v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}
	if _, err := nodes.PatchConditions(t.Context(), c.Plane.Client, byUs, nodes.SameUID, silent); err != nil {
		t.Fatal(err)
	}
	process.Eventually(t, "the terminated machine's Node is deleted", func() error {
		if _, err := c.Plane.Client.CoreV1().Nodes().Get(t.Context(), byUs.Name, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(err, errors.New("it is not"))
		}
		return nil
	})
	c.serve()

	c.switchTo(vendors.Stock)
	c.serve()
	if served := len(c.Plane.ServedNodes(t)); served != 4 {
		t.Errorf("%d Nodes are served in the end, want 4", served)
	}
}

type cluster struct {
	*vendors.AWS
	t       *testing.T
	manager *process.Process
}

// switchTo changes the manager, and checks that the new one finds nothing to write.
func (c *cluster) switchTo(mode vendors.Mode) {
	c.t.Helper()
	if c.manager != nil {
		c.manager.Signal(os.Kill)
		c.manager.Wait(c.t)
	}
	writes, versions, reads := c.CloudWrites(), c.nodeVersions(), c.Moto.Calls()
	c.manager = c.StartManager(c.t, mode, "--route-reconciliation-period=2s", "--node-status-update-frequency=2s")
	if len(versions) == 0 {
		return
	}
	process.Eventually(c.t, string(mode)+" has looked at everything a few times", func() error {
		calls := c.Moto.Calls()
		listings, lookups := calls["DescribeRouteTables"]-reads["DescribeRouteTables"], calls["DescribeInstances"]-reads["DescribeInstances"]
		if listings < 3 || lookups < listings+2*len(versions) { // Each listing looks its instances up too.
			return fmt.Errorf("%d listings and %d lookups", listings, lookups)
		}
		return nil
	})
	if diff := cmp.Diff(writes, c.CloudWrites()) + cmp.Diff(versions, c.nodeVersions()); diff != "" {
		c.t.Errorf("%s wrote on taking over:\n%s", mode, diff)
	}
}

func (c *cluster) nodeVersions() map[string]string {
	list, err := c.Plane.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	if err != nil {
		c.t.Fatal(err)
	}
	versions := map[string]string{}
	for _, node := range list.Items {
		versions[node.Name] = node.ResourceVersion
	}
	return versions
}

// serve adds a Node, and waits until it has its provider ID, addresses and route.
func (c *cluster) serve() (machine clouds.Machine, node *v1.Node) {
	c.t.Helper()
	machine, podCIDR := c.Join(c.t)
	process.Eventually(c.t, machine.NodeName+" is served", func() error {
		served := c.Plane.ServedNodes(c.t)
		i := slices.IndexFunc(served, func(n *v1.Node) bool { return n.Name == machine.NodeName && len(n.Status.Addresses) > 0 })
		if i < 0 {
			return errors.New("it is not")
		}
		node = served[i]
		return nil
	})
	if target := c.Cloud.Routes(c.t)[0][podCIDR]; target != machine.ID || node.Spec.ProviderID != machine.ProviderID {
		c.t.Errorf("%+v has the provider ID %q, and its route leads to %q", machine, node.Spec.ProviderID, target)
	}
	return machine, node
}

// shape is what two Nodes of one instance type and zone have in common.
func shape(node *v1.Node) (facts []string) {
	for _, key := range slices.Sorted(maps.Keys(node.Labels)) {
		facts = append(facts, key+"="+node.Labels[key])
	}
	for _, address := range node.Status.Addresses {
		facts = append(facts, string(address.Type))
	}
	for _, taint := range node.Spec.Taints {
		facts = append(facts, taint.ToString())
	}
	return append(facts, nodes.Condition(node, v1.NodeNetworkUnavailable).Reason)
}
