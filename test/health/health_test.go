package health_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// The tests share two control planes, which cost more than all else here.
func TestNodeHealth(t *testing.T) {
	first, second := controlplane.Start(t), controlplane.Start(t)

	t.Run("missing rules", func(t *testing.T) { testMissingRules(t, first) })
	t.Run("a grace period of 10s", func(t *testing.T) {
		t.Run("beside kube-controller-manager", func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, first)
			c.startTheirs()
			testShortGracePeriod(c, c.startOurs(graceFlag))
		})
		t.Run("in its place", func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, second)
			testShortGracePeriod(c, c.startOurs(graceFlag, "--manage-node-taints"))
		})
	})
	t.Run("zone outages", func(t *testing.T) { testZoneOutages(t, newCluster(t, first), newCluster(t, second)) })
}

func testShortGracePeriod(c *cluster, manager *process.Process) {
	names := []string{"silent", "failing", "skewed", "healthy"}
	c.join(nil, names...)
	for _, name := range names {
		c.addReadyPod(name)
	}
	c.awaitTaints(all(healthy, names...))

	c.kubelets["skewed"].SetClockSkew(-time.Hour)
	c.kubelets["failing"].SetReady(false)
	c.awaitTaints(map[string]string{"failing": notReadyEvicted})
	c.silence("silent", "failing")
	for _, name := range []string{"silent", "failing"} {
		if lateness := c.awaitUnknown(name); lateness < 0 {
			c.t.Errorf("%s turned Unknown %v early", name, -lateness)
		}
		process.Eventually(c.t, "the Pod on "+name+" not to be ready", func() error {
			return c.verifyPod(name, v1.ConditionFalse)
		})
		c.awaitOurEvent(name, "NodeNotReady", "status is now")
	}
	c.awaitTaints(map[string]string{
		"silent": unreachableEvicted, "failing": unreachableEvicted, "skewed": healthy, "healthy": healthy,
	})
	c.verifyUntouched("skewed", "healthy")

	c.kubelets["failing"].SetReady(true)
	c.kubelets["skewed"].SetClockSkew(0)
	c.resume("silent", "failing")
	c.awaitTaints(map[string]string{"silent": healthy, "failing": healthy})

	// The manager wakes to find a deadline passed and the Lease unchanged. The Node is
	// marked in the end, which shows that the manager could have done so early.
	manager.Signal(syscall.SIGSTOP)
	c.silence("healthy")
	time.Sleep(gracePeriod + time.Second) // The pause may be any longer.
	woken := time.Now()
	manager.Signal(syscall.SIGCONT)
	c.awaitUnknown("healthy")
	if at, _ := c.turnedUnknown("healthy"); at.Sub(woken) < gracePeriod {
		c.t.Errorf("healthy turned Unknown %v after the pause, want a whole grace period", at.Sub(woken))
	}
}

// addReadyPod adds a Pod that is named after its Node.
func (c *cluster) addReadyPod(node string) {
	c.t.Helper()
	pods := c.Client.CoreV1().Pods(metav1.NamespaceDefault)
	pod, err := pods.Create(c.t.Context(), &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: node},
		Spec:       v1.PodSpec{NodeName: node, Containers: []v1.Container{{Name: "main", Image: "none"}}},
	}, metav1.CreateOptions{})
	c.check(err)
	pod.Status = v1.PodStatus{
		Phase: v1.PodRunning, Conditions: []v1.PodCondition{{Type: v1.PodReady, Status: v1.ConditionTrue}},
	}
	_, err = pods.UpdateStatus(c.t.Context(), pod, metav1.UpdateOptions{})
	c.check(err)
}

func (c *cluster) verifyPod(name string, ready v1.ConditionStatus) error {
	pod, err := c.Client.CoreV1().Pods(metav1.NamespaceDefault).Get(c.t.Context(), name, metav1.GetOptions{})
	if err == nil && (len(pod.Status.Conditions) != 1 || pod.Status.Conditions[0].Status != ready) {
		return fmt.Errorf("pod %s has the conditions %v, want only Ready=%s", name, pod.Status.Conditions, ready)
	}
	return err
}

func (c *cluster) verifyUntouched(names ...string) {
	c.t.Helper()
	for _, name := range names {
		if at, ok := c.turnedUnknown(name); ok {
			c.t.Errorf("%s turned Unknown at %v", name, at)
		}
		c.check(c.verifyPod(name, v1.ConditionTrue))
	}
}

func (c *cluster) awaitOurEvent(node, reason, phrase string) {
	c.t.Helper()
	process.Eventually(c.t, "the Event "+reason+" on "+node, func() error {
		events, err := c.Client.CoreV1().Events(metav1.NamespaceAll).List(c.t.Context(), metav1.ListOptions{
			FieldSelector: "source=node-health-controller,involvedObject.kind=Node,involvedObject.name=" + node,
		})
		matches := func(e v1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, phrase) }
		if err == nil && !slices.ContainsFunc(events.Items, matches) {
			return errors.New("there is none from node-health-controller")
		}
		return err
	})
}
