// Package core_test runs the route, health and deletion controllers together
// against a real API server.
package core_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

func TestTheControllersAgreeAndLoseNobodysWrite(t *testing.T) {
	client, cloud := controlplane.Start(t).Client, fake.NewCloud(fake.CloudOptions{})
	cloud.Inject(fake.Fault{Latency: 100 * time.Millisecond})
	ctx := t.Context()

	kubelets, rivals := map[string]*fake.Kubelet{}, map[string]*rival{}
	for i, name := range []string{"steady", "silent", "stopped", "terminated"} {
		node := cloud.AddInstance(fake.Instance{Name: name}).Node(fmt.Sprintf("10.244.%d.0/24", i))
		kubelet, err := fake.StartKubelet(ctx, client, node, fake.KubeletOptions{Cloud: cloud, Interval: time.Second})
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(kubelet.Stop)
		kubelets[name], rivals[name] = kubelet, startRival(t, client, name)
	}
	runControllers(t, client, cloud)

	await := func(name, what string, holds func(*v1.Node) bool) {
		t.Helper()
		process.Eventually(t, name+" "+what, func() error {
			node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err == nil && !holds(node) {
				err = fmt.Errorf("it has the taints %v and the conditions %v", node.Spec.Taints, node.Status.Conditions)
			}
			return err
		})
	}
	routable := func(n *v1.Node) bool {
		c := nodes.Condition(n, v1.NodeNetworkUnavailable)
		return c != nil && c.Status == v1.ConditionFalse
	}
	for name := range kubelets {
		await(name, "is routable", routable)
	}

	kubelets["silent"].Pause()
	cloud.SetState("stopped", fake.Stopped)
	cloud.SetState("terminated", fake.Terminated)
	await("silent", "is Unknown", func(n *v1.Node) bool { return nodes.Readiness(n) == v1.ConditionUnknown })
	await("stopped", "is tainted", func(n *v1.Node) bool { return nodes.Taint(n, api.TaintNodeShutdown) != nil })
	process.Eventually(t, "the terminated machine's Node and route are gone", func() error {
		if _, err := client.CoreV1().Nodes().Get(ctx, "terminated", metav1.GetOptions{}); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New("the Node is still there"), err)
		}
		if left := cloud.Routes(); len(left) != 3 {
			return fmt.Errorf("the routes are %v", left)
		}
		return nil
	})

	kubelets["silent"].Resume()
	cloud.SetState("stopped", fake.Running)
	for _, name := range []string{"steady", "silent", "stopped"} {
		await(name, "is well", func(n *v1.Node) bool {
			return nodes.Readiness(n) == v1.ConditionTrue && routable(n) && nodes.Taint(n, api.TaintNodeShutdown) == nil
		})
	}
	for name, r := range rivals {
		r.stop()
		if r.writes < 10 {
			t.Errorf("the rival on %s wrote only %d times, which is no race", name, r.writes)
		}
	}
}

func runControllers(t *testing.T, client kubernetes.Interface, provider cloudprovider.CloudProvider) {
	t.Helper()
	cloud, err := cloudprovider.Wrap(provider, cloudprovider.WrapOptions{})
	if err != nil {
		t.Fatal(err)
	}
	factory := informers.NewSharedInformerFactory(client, 0)
	nodeInformer := factory.Core().V1().Nodes()
	router, routeErr := routes.New(client, nodeInformer, cloud, routes.Options{ClusterName: "prod", ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}})
	health, healthErr := nodelifecycle.New(client, nodeInformer, nodelifecycle.Options{GracePeriod: 8 * time.Second})
	deleter, deleterErr := cloudnode.NewLifecycle(client, nodeInformer, cloud, cloudnode.LifecycleOptions{Period: time.Second, ConfirmAfter: 2 * time.Second})
	if err := errors.Join(routeErr, healthErr, deleterErr); err != nil {
		t.Fatal(err)
	}
	factory.Start(t.Context().Done())
	var running errgroup.Group
	for _, run := range []func(context.Context) error{router.Run, health.Run, deleter.Run} {
		running.Go(func() error { return run(t.Context()) })
	}
	t.Cleanup(func() {
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
		factory.Shutdown()
	})
}

// rival is another writer of a Node. It counts in a label, a taint and a
// condition, and fails the test if it ever reads back less than it wrote.
type rival struct {
	writes int
	stop   func()
}

const rivalKey = "example.com/rival"

func startRival(t *testing.T, client kubernetes.Interface, name string) *rival {
	ctx, cancel := context.WithCancel(t.Context())
	var done sync.WaitGroup
	r := &rival{stop: func() { cancel(); done.Wait() }}
	t.Cleanup(r.stop)
	done.Go(func() {
		for inSpec, inStatus := "", ""; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
			if err != nil {
				continue
			}
			taint, condition := ownParts(node)
			if node.Labels[rivalKey] != inSpec || taint.Value != inSpec || condition.Message != inStatus {
				t.Errorf("%s: wrote %q and %q, but read the label %q, the taint %q and the condition %q",
					name, inSpec, inStatus, node.Labels[rivalKey], taint.Value, condition.Message)
				return
			}
			// An update fails on a stale version, so the rival itself undoes nothing.
			next, update, wrote := strconv.Itoa(r.writes+1), client.CoreV1().Nodes().Update, &inSpec
			if r.writes%2 == 0 {
				metav1.SetMetaDataLabel(&node.ObjectMeta, rivalKey, next)
				taint.Value = next
			} else {
				condition.Message, update, wrote = next, client.CoreV1().Nodes().UpdateStatus, &inStatus
			}
			if _, err := update(ctx, node, metav1.UpdateOptions{}); err == nil {
				r.writes, *wrote = r.writes+1, next
			}
		}
	})
	return r
}

// ownParts returns the rival's taint and condition, and adds them if need be.
func ownParts(node *v1.Node) (*v1.Taint, *v1.NodeCondition) {
	if nodes.Taint(node, rivalKey) == nil {
		node.Spec.Taints = append(node.Spec.Taints, v1.Taint{Key: rivalKey, Effect: v1.TaintEffectPreferNoSchedule})
	}
	if nodes.Condition(node, rivalKey) == nil {
		node.Status.Conditions = append(node.Status.Conditions, v1.NodeCondition{Type: rivalKey, Status: v1.ConditionTrue})
	}
	return nodes.Taint(node, rivalKey), nodes.Condition(node, rivalKey)
}
