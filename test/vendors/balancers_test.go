package vendors_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/loadbalancers"
	"github.com/ccmkit/ccmkit/test/process"
	"github.com/ccmkit/ccmkit/test/vendors"
)

// balancing is a cluster whose Services get network load balancers. The provider panics
// on moto's classic ones.
type balancing struct {
	*testing.T
	*vendors.AWS
	manager *process.Process
}

func (c *balancing) must(err error) {
	c.Helper()
	if err != nil {
		c.Fatal(err)
	}
}

func (c *balancing) switchTo(mode vendors.Mode) {
	if c.manager != nil {
		c.manager.Signal(os.Kill)
		c.manager.Wait(c)
	}
	c.manager = c.StartManager(c, mode, "--configure-cloud-routes=false")
}

func (c *balancing) create(name string) {
	_, err := c.Plane.Client.CoreV1().Services(metav1.NamespaceDefault).Create(c.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: map[string]string{"service.beta.kubernetes.io/aws-load-balancer-type": "nlb"}},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, Ports: []v1.ServicePort{{Port: 443}}},
	}, metav1.CreateOptions{})
	c.must(err)
}

// awaitAddress returns a Service's host name, once its condition is as wanted.
func (c *balancing) awaitAddress(name string, ready bool) (hostname string) {
	c.Helper()
	process.Eventually(c, name+" has an address", func() error {
		service, err := c.Plane.Client.CoreV1().Services(metav1.NamespaceDefault).Get(c.Context(), name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		status := service.Status
		if len(status.LoadBalancer.Ingress) != 1 || meta.IsStatusConditionTrue(status.Conditions, loadbalancers.ConditionReady) != ready {
			return fmt.Errorf("its status is %v", status)
		}
		hostname = status.LoadBalancer.Ingress[0].Hostname
		return nil
	})
	return hostname
}

// awaitCloud waits until there are exactly those balancers, each with those instances.
func (c *balancing) awaitCloud(hostnames []string, instances ...string) {
	c.Helper()
	slices.Sort(hostnames)
	slices.Sort(instances)
	process.Eventually(c, fmt.Sprint("the balancers ", hostnames, " have ", instances), func() error {
		found, groups := c.Cloud.Balancers(c), c.Cloud.Targets(c)
		differs := func(group []string) bool { return !slices.Equal(group, instances) }
		if !slices.Equal(found, hostnames) || len(groups) != len(hostnames) || slices.ContainsFunc(groups, differs) {
			return fmt.Errorf("there are %v, with the targets %v", found, groups)
		}
		return nil
	})
}

func (c *balancing) deleteAndAwait(name string) {
	c.Helper()
	services := c.Plane.Client.CoreV1().Services(metav1.NamespaceDefault)
	c.must(services.Delete(c.Context(), name, metav1.DeleteOptions{}))
	process.Eventually(c, name+" is gone", func() error {
		list, err := services.List(c.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name})
		if err == nil && len(list.Items) > 0 {
			return fmt.Errorf("its status is %v", list.Items[0].Status)
		}
		return err
	})
}

func TestLoadBalancersPassFromStockAndBack(t *testing.T) {
	t.Parallel()
	c := &balancing{T: t, AWS: vendors.StartAWS(t)}
	c.Cloud.OpenSubnet(t)
	first, _ := c.Join(t)
	c.switchTo(vendors.Stock)
	// Stock can miss a Node that is initialized during a balancer's first ensure.
	process.Eventually(t, "the Node is initialized", func() error {
		node, err := c.Plane.Client.CoreV1().Nodes().Get(t.Context(), first.NodeName, metav1.GetOptions{})
		if err == nil && len(node.Status.Addresses) == 0 {
			return errors.New("it has no addresses")
		}
		return err
	})
	c.create("old")
	old := c.awaitAddress("old", false)
	c.awaitCloud([]string{old}, first.ID)

	c.switchTo(vendors.Balancing)
	if now := c.awaitAddress("old", true); now != old {
		t.Errorf("the takeover changed the address from %s to %s", old, now)
	}
	c.create("new")
	created := c.awaitAddress("new", true)
	second, _ := c.Join(t)
	c.awaitCloud([]string{old, created}, first.ID, second.ID)
	exclude := fmt.Appendf(nil, `{"metadata":{"labels":{%q:""}}}`, v1.LabelNodeExcludeBalancers)
	_, err := c.Plane.Client.CoreV1().Nodes().Patch(t.Context(), first.NodeName, types.MergePatchType, exclude, metav1.PatchOptions{})
	c.must(err)
	c.awaitCloud([]string{old, created}, second.ID)
	c.deleteAndAwait("old")
	c.awaitCloud([]string{created}, second.ID)

	c.switchTo(vendors.Stock)
	c.deleteAndAwait("new")
	c.awaitCloud(nil)
}
