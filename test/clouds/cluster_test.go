package clouds_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

const size = 40

// cluster is one story's machines and Nodes, on a control plane that it has to
// itself until the test ends.
type cluster struct {
	t       testing.TB
	plane   *controlplane.Plane
	cloud   clouds.Cloud
	members []*member
}

type member struct {
	clouds.Machine
	podCIDR             string
	kubelet             *fake.Kubelet
	stopped, terminated bool
}

func newCluster(t testing.TB, plane *controlplane.Plane, cloud clouds.Cloud) *cluster {
	t.Helper()
	if err := plane.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{},
		metav1.ListOptions{}); err != nil {
		t.Fatal(err)
	}
	return &cluster{t: t, plane: plane, cloud: cloud}
}

// startManager returns once the manager has begun to call the cloud.
func (c *cluster) startManager() {
	c.t.Helper()
	manager := c.cloud.StartManager(c.t, c.plane, "--cluster-cidr=10.244.0.0/16", "--controllers=*,node-health-controller")
	c.t.Cleanup(func() {
		if strings.Contains(manager.Output(), "forbidden") {
			c.t.Error("deploy/full lacks a rule")
		}
	})
	process.Eventually(c.t, "the manager calls the cloud", func() error {
		if len(c.cloud.Calls()) == 0 {
			return errors.New("it has not")
		}
		return nil
	})
}

// register adds Nodes, gap apart, that have no more than a name and a Pod CIDR.
func (c *cluster) register(machines []clouds.Machine, gap time.Duration) {
	c.t.Helper()
	// Kubelets do not wait for each other, so a slow API server widens no gap.
	var kubelets errgroup.Group
	for i, machine := range machines {
		m := &member{Machine: machine, podCIDR: fmt.Sprintf("10.244.%d.0/24", i)}
		c.members = append(c.members, m)
		kubelets.Go(func() (err error) {
			time.Sleep(time.Duration(i) * gap)
			m.kubelet, err = fake.StartKubelet(c.t.Context(), c.plane.Client,
				fake.Instance{Name: m.NodeName}.Node(m.podCIDR), fake.KubeletOptions{Uninitialized: true})
			if err == nil {
				c.t.Cleanup(m.kubelet.Stop)
			}
			return err
		})
	}
	if err := kubelets.Wait(); err != nil {
		c.t.Fatal(err)
	}
}

// joining is what it took to initialize and route the Nodes.
type joining struct {
	calls map[string]int
	took  time.Duration
}

func (j joining) total() (total int) {
	for _, n := range j.calls {
		total += n
	}
	return total
}

// join starts the manager, and has it serve 40 Nodes that arrive gap apart. With
// no gap they are waiting when it starts.
func (c *cluster) join(gap time.Duration) joining {
	c.t.Helper()
	machines := c.cloud.Launch(c.t, size)
	if gap == 0 {
		c.register(machines, 0)
		machines = nil
	}
	c.startManager()
	start := time.Now()
	c.register(machines, gap)
	c.plane.AwaitServedNodes(c.t, size)
	j := joining{calls: c.cloud.Calls(), took: time.Since(start)}
	c.wantAgreement()
	return j
}

// lose terminates five machines and stops a sixth, and returns how long the
// Nodes and routes took to follow.
func (c *cluster) lose() time.Duration {
	c.t.Helper()
	start := time.Now()
	for i, m := range c.members[:6] {
		m.kubelet.Stop()
		if m.terminated, m.stopped = i < 5, i == 5; m.terminated {
			c.cloud.Terminate(c.t, m.Machine)
		} else {
			c.cloud.Stop(c.t, m.Machine)
		}
	}
	// The Nodes first, since moto is slow to poll.
	process.Eventually(c.t, "the Nodes follow their machines", c.nodesAgree)
	process.Eventually(c.t, "the routes follow the Nodes", c.routesAgree)
	return time.Since(start)
}

func (c *cluster) wantAgreement() {
	c.t.Helper()
	if err := errors.Join(c.nodesAgree(), c.routesAgree()); err != nil {
		c.t.Fatal(err)
	}
}

// nodesAgree wants a Node for each machine that exists, and no other.
func (c *cluster) nodesAgree() error {
	type summary struct {
		ProviderID          string
		Described, ShutDown bool
	}
	want, got := map[string]summary{}, map[string]summary{}
	for _, m := range c.members {
		if !m.terminated {
			want[m.NodeName] = summary{ProviderID: m.ProviderID, Described: true, ShutDown: m.stopped}
		}
	}
	list, err := c.plane.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, node := range list.Items {
		got[node.Name] = summary{
			ProviderID: node.Spec.ProviderID, Described: described(&node),
			ShutDown: nodes.Taint(&node, api.TaintNodeShutdown) != nil,
		}
	}
	return differ("the Nodes", want, got)
}

func described(node *v1.Node) bool {
	return node.Labels[v1.LabelTopologyZone] != "" && node.Labels[v1.LabelInstanceTypeStable] != "" &&
		slices.ContainsFunc(node.Status.Addresses, func(a v1.NodeAddress) bool { return a.Type == v1.NodeInternalIP })
}

// routesAgree wants each table to have a route for each machine that exists, and no other.
func (c *cluster) routesAgree() error {
	want := clouds.Table{}
	for _, m := range c.members {
		if !m.terminated {
			want[m.podCIDR] = m.ID
		}
	}
	tables := c.cloud.Routes(c.t)
	return differ("the routes", slices.Repeat([]clouds.Table{want}, max(len(tables), 1)), tables)
}

func differ[T any](what string, want, got T) error {
	if diff := cmp.Diff(want, got); diff != "" {
		return fmt.Errorf("%s differ (-want +got):\n%s", what, diff)
	}
	return nil
}
