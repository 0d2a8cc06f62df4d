// Package health_test runs node-health-controller against a real control plane,
// beside kube-controller-manager and in its place.
package health_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	coreinformers "k8s.io/client-go/informers/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

const (
	gracePeriod = 10 * time.Second
	graceFlag   = "--node-monitor-grace-period=10s"
	// heartbeat leaves an overloaded machine several chances in a grace period.
	heartbeat = 1500 * time.Millisecond
)

// The taints of a Node in each state, without the prefix node.kubernetes.io/.
const (
	healthy            = ""
	unreachable        = "unreachable:NoSchedule"
	unreachableEvicted = "unreachable:NoExecute unreachable:NoSchedule"
	notReady           = "not-ready:NoSchedule"
	notReadyEvicted    = "not-ready:NoExecute not-ready:NoSchedule"
)

// cluster is one test's Nodes and controllers on a control plane. They go when
// the test ends.
type cluster struct {
	*controlplane.Plane
	t        testing.TB
	kubelets map[string]*fake.Kubelet

	mu sync.Mutex
	// unknownAt is when each Node was first seen Unknown.
	unknownAt map[string]time.Time
}

func newCluster(t testing.TB, plane *controlplane.Plane) *cluster {
	t.Helper()
	c := &cluster{Plane: plane, t: t, kubelets: map[string]*fake.Kubelet{}, unknownAt: map[string]time.Time{}}
	c.check(plane.Client.CoreV1().Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
	factory := informers.NewSharedInformerFactory(plane.Client, 0)
	_, err := factory.Core().V1().Nodes().TypedInformer().AddTypedEventHandler(coreinformers.NodeHandlerFuncs{
		UpdateFunc: func(_, node *v1.Node) {
			c.mu.Lock()
			defer c.mu.Unlock()
			if _, seen := c.unknownAt[node.Name]; !seen && nodes.Readiness(node) == v1.ConditionUnknown {
				c.unknownAt[node.Name] = time.Now()
			}
		},
	})
	c.check(err)
	factory.StartWithContext(t.Context())
	t.Cleanup(factory.Shutdown)
	return c
}

func (c *cluster) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *cluster) startOurs(flags ...string) *process.Process {
	c.t.Helper()
	return c.StartManager(c.t, nil, append([]string{
		"--cloud-provider=fake", "--controllers=node-health-controller",
	}, flags...)...)
}

func (c *cluster) startTheirs(flags ...string) {
	c.t.Helper()
	c.StartKubeControllerManager(c.t, append([]string{"--controllers=node-lifecycle-controller"}, flags...)...)
}

// join registers Nodes, which admission taints as not ready.
func (c *cluster) join(labels map[string]string, names ...string) {
	c.t.Helper()
	for _, name := range names {
		node := &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}}
		kubelet, err := fake.StartKubelet(c.t.Context(), c.Client, node, fake.KubeletOptions{Interval: heartbeat})
		c.check(err)
		c.t.Cleanup(kubelet.Stop)
		c.kubelets[name] = kubelet
	}
}

func (c *cluster) silence(names ...string) {
	for _, name := range names {
		c.kubelets[name].Pause()
	}
}

func (c *cluster) resume(names ...string) {
	for _, name := range names {
		c.kubelets[name].Resume()
	}
}

// awaitTaints returns the Nodes once those named have the given taints.
func (c *cluster) awaitTaints(want map[string]string) []v1.Node {
	c.t.Helper()
	var found []v1.Node
	process.Eventually(c.t, "the taints to settle", func() error {
		list, err := c.Client.CoreV1().Nodes().List(c.t.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		found = list.Items
		for _, node := range found {
			if taints, named := want[node.Name]; named && taintsOf(&node) != taints {
				err = errors.Join(err, fmt.Errorf("%s has the taints %q, want %q", node.Name, taintsOf(&node), taints))
			}
		}
		return err
	})
	return found
}

func taintsOf(node *v1.Node) string {
	var taints []string
	for _, taint := range node.Spec.Taints {
		taints = append(taints, strings.TrimPrefix(taint.ToString(), "node.kubernetes.io/"))
	}
	slices.Sort(taints)
	return strings.Join(taints, " ")
}

func (c *cluster) turnedUnknown(name string) (at time.Time, ok bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	at, ok = c.unknownAt[name]
	return at, ok
}

// awaitUnknown returns how long after its deadline a silent Node turned Unknown.
// The kubelet dates its Lease on this machine's clock, just before it writes.
func (c *cluster) awaitUnknown(name string) (lateness time.Duration) {
	c.t.Helper()
	process.Eventually(c.t, name+" to turn Unknown", func() error {
		at, ok := c.turnedUnknown(name)
		if !ok {
			return errors.New("it has not")
		}
		lease, err := c.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(c.t.Context(), name, metav1.GetOptions{})
		if err == nil {
			lateness = at.Sub(lease.Spec.RenewTime.Add(gracePeriod))
		}
		return err
	})
	return lateness
}
