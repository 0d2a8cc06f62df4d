package fake_test

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	clientfake "k8s.io/client-go/kubernetes/fake"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// runningKubelet is the kubelet of Node a.
type runningKubelet struct {
	*fake.Kubelet
	t      testing.TB
	client kubernetes.Interface
}

func runKubelet(t testing.TB, client kubernetes.Interface, opts fake.KubeletOptions) runningKubelet {
	t.Helper()
	k, err := fake.StartKubelet(t.Context(), client, namedNode("a"), opts)
	wantError(t, err, nil)
	t.Cleanup(k.Stop)
	return runningKubelet{k, t, client}
}

// leaseAgeAfter lets time pass, and returns how old the Lease then looks.
func (k runningKubelet) leaseAgeAfter(d time.Duration) time.Duration {
	k.t.Helper()
	time.Sleep(d)
	synctest.Wait()
	lease, err := k.client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(k.t.Context(), "a", metav1.GetOptions{})
	wantError(k.t, err, nil)
	return time.Since(lease.Spec.RenewTime.Time)
}

func (k runningKubelet) ready() v1.NodeCondition {
	synctest.Wait()
	return *nodes.Condition(readNode(k.t, k.client, "a"), v1.NodeReady)
}

func TestAKubeletHeartbeatsOnAnyClientset(t *testing.T) {
	for name, newClient := range map[string]func() kubernetes.Interface{
		"ours":      func() kubernetes.Interface { return fake.NewCluster() },
		"client-go": func() kubernetes.Interface { return clientfake.NewSimpleClientset() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				k := runKubelet(t, newClient(), fake.KubeletOptions{})
				wantSame(t, "readiness", k.ready().Status, v1.ConditionTrue)
				wantSame(t, "the Lease's age", k.leaseAgeAfter(7*time.Minute+3*time.Second), 3*time.Second)
				wantSame(t, "the status's age", time.Since(k.ready().LastHeartbeatTime.Time), 2*time.Minute+3*time.Second)
				wantSame(t, "the transition's age", time.Since(k.ready().LastTransitionTime.Time), 7*time.Minute+3*time.Second)
			})
		})
	}
}

func TestAKubeletFallsSilentAndPostsReadyAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		k := runKubelet(t, cluster, fake.KubeletOptions{})
		k.Pause()
		_, err := nodes.PatchConditions(t.Context(), cluster, readNode(t, cluster, "a"), nodes.SameUID,
			v1.NodeCondition{Type: v1.NodeReady, Status: v1.ConditionUnknown}, v1.NodeCondition{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionTrue})
		wantError(t, err, nil)
		wantSame(t, "the Lease's age in silence", k.leaseAgeAfter(65*time.Second), 65*time.Second)

		k.Resume()
		wantSame(t, "the Lease's age on resuming", k.leaseAgeAfter(0), 0)
		wantSame(t, "readiness", k.ready().Status, v1.ConditionTrue)
		wantSame(t, "conditions, another's included", len(readNode(t, cluster, "a").Status.Conditions), 5)
		k.SetReady(false)
		wantSame(t, "readiness", k.ready().Status, v1.ConditionFalse)
		k.SetClockSkew(-time.Hour)
		wantSame(t, "the Lease's age by a slow clock", k.leaseAgeAfter(5*time.Second), time.Hour)
		k.Stop()
		wantSame(t, "the Lease's age once stopped", k.leaseAgeAfter(time.Hour), 2*time.Hour)
	})
}

func TestAKubeletRunsOnlyWhileItsMachineDoes(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		k := runKubelet(t, fake.NewCluster(), fake.KubeletOptions{Cloud: c.Cloud})
		c.SetState("a", fake.Stopped)
		wantSame(t, "stopped", k.leaseAgeAfter(time.Minute), time.Minute)
		c.SetState("a", fake.Running)
		wantSame(t, "started", k.leaseAgeAfter(time.Minute), 0)
		c.SetState("a", fake.Terminated)
		c.AddInstance(fake.Instance{Name: "a"})
		wantSame(t, "replaced by a namesake", k.leaseAgeAfter(time.Minute), time.Minute)
		wantSame(t, "calls to the cloud", c.CallCount(), 0)
	})
}

func TestAKubeletWithoutALeasePostsStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := fake.NewCluster().NewClient()
		k := runKubelet(t, client, fake.KubeletOptions{NoLease: true, Uninitialized: true, Interval: 4 * time.Second})
		time.Sleep(time.Minute + time.Second)
		wantSame(t, "the status's age", time.Since(k.ready().LastHeartbeatTime.Time), time.Second)
		wantSame(t, "taints", readNode(t, client, "a").Spec.Taints,
			[]v1.Taint{{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule}})
		for _, r := range client.Requests() {
			wantSame(t, "resource", r.Resource, "nodes")
		}
	})
}

func TestAKubeletMissesNoHeartbeatAfterALostReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		client := cluster.NewClient()
		k := runKubelet(t, client, fake.KubeletOptions{})
		client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Update}, Times: 1, Err: errInjected, AfterEffect: true})
		wantSame(t, "after a lost reply", k.leaseAgeAfter(20*time.Second), 0)
		wantError(t, cluster.CoordinationV1().Leases(v1.NamespaceNodeLease).Delete(t.Context(), "a", metav1.DeleteOptions{}), nil)
		wantSame(t, "after losing the Lease", k.leaseAgeAfter(10*time.Second), 0)
	})
}

func TestAKubeletLeavesANamesakeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster := fake.NewCluster()
		runKubelet(t, cluster, fake.KubeletOptions{})
		wantError(t, cluster.CoreV1().Nodes().Delete(t.Context(), "a", metav1.DeleteOptions{}), nil)
		cluster.Add(namedNode("a"))
		time.Sleep(time.Hour)
		wantSame(t, "the namesake's readiness", nodes.Readiness(readNode(t, cluster, "a")), "")
		_, err := cluster.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(t.Context(), "a", metav1.GetOptions{})
		wantReason(t, "the Lease, which went with its owner", err, metav1.StatusReasonNotFound)
	})
}

func TestAKubeletSaysWhyItCannotStart(t *testing.T) {
	for want, opts := range map[string]fake.KubeletOptions{
		"Interval is -1s":         {Interval: -time.Second},
		"add it with AddInstance": {Cloud: fake.NewCloud(fake.CloudOptions{})},
		"already exists":          {},
	} {
		if _, err := fake.StartKubelet(t.Context(), fake.NewCluster(namedNode("a")), namedNode("a"), opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}
