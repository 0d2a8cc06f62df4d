// Package demo_test runs examples/demo against a real API server.
package demo_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

func TestTheDemoLeavesARealClusterAsItWas(t *testing.T) {
	plane, demo := controlplane.Start(t), process.Example(t, "demo")
	addBystander(t, plane.Client)
	before := inventory(t, plane.Client)

	// The runs overlap, so they must also leave each other alone.
	whole := process.Start(t, nil, demo, "--kubeconfig", plane.Kubeconfig)
	interrupted := process.Start(t, nil, demo, "--kubeconfig", plane.Kubeconfig, "--nodes=12")
	awaitOutput(t, interrupted, "3/7")
	if during := inventory(t, plane.Client); strings.Count(during, "Node demo-") < 12 {
		t.Errorf("the demo does not play on the API server, which has:\n%s", during)
	}
	interrupted.Signal(os.Interrupt)
	if state := interrupted.Wait(t); state.ExitCode() != 1 || !strings.Contains(interrupted.Output(), "interrupted") {
		t.Errorf("the interrupted demo ended with %v", state)
	}
	if state := whole.Wait(t); !state.Success() || !strings.Contains(whole.Output(), "All 7 steps happened") {
		t.Errorf("the demo ended with %v", state)
	}
	if after := inventory(t, plane.Client); after != before {
		t.Errorf("the cluster had:\n%s\nand now has:\n%s", before, after)
	}

	_, powerless := plane.User(t, "nobody")
	denied := process.Start(t, nil, demo, "--kubeconfig", powerless)
	if state := denied.Wait(t); state.Success() || !strings.Contains(denied.Output(), "an administrator's credentials") {
		t.Errorf("without permissions, the demo ended with %v", state)
	}

	unasked := process.Start(t, []string{"KUBECONFIG=" + plane.Kubeconfig}, demo)
	awaitOutput(t, unasked, "the cluster is in memory")
}

// addBystander adds a Node that every controller would act on if it saw it: it
// is silent, its Pod CIDR has no route, and the demo's cloud does not find it.
func addBystander(t *testing.T, client kubernetes.Interface) {
	node := &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "node-1"},
		Spec:       v1.NodeSpec{ProviderID: "fake:///i-999999", PodCIDR: "198.19.0.0/24"},
		Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	if _, err := client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	process.Eventually(t, "the Leases' namespace", func() error {
		_, err := client.CoordinationV1().Leases(v1.NamespaceNodeLease).Create(t.Context(), &coordinationv1.Lease{ObjectMeta: node.ObjectMeta}, metav1.CreateOptions{})
		return err
	})
}

func awaitOutput(t *testing.T, p *process.Process, want string) {
	t.Helper()
	process.Eventually(t, "the demo to print "+want, func() error {
		if !strings.Contains(p.Output(), want) {
			return fmt.Errorf("it printed:\n%s", p.Output())
		}
		return nil
	})
}

// inventory lists each object that the demo could write, with its version.
func inventory(t *testing.T, client kubernetes.Interface) string {
	var lines strings.Builder
	add := func(list runtime.Object, err error) {
		if err == nil {
			err = meta.EachListItem(list, func(obj runtime.Object) error {
				_, err := fmt.Fprintf(&lines, "%T %s %s\n", obj, obj.(metav1.Object).GetName(), obj.(metav1.Object).GetResourceVersion())
				return err
			})
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	ctx, all := t.Context(), metav1.ListOptions{}
	add(client.CoreV1().Nodes().List(ctx, all))
	add(client.CoordinationV1().Leases(v1.NamespaceNodeLease).List(ctx, all))
	add(client.CoreV1().Services(metav1.NamespaceAll).List(ctx, metav1.ListOptions{LabelSelector: "ccmkit.io/demo"}))
	add(client.StorageV1().CSINodes().List(ctx, all))
	add(client.StorageV1().VolumeAttachments().List(ctx, all))
	add(client.CoreV1().Events("").List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.kind=Node"}))
	return lines.String()
}
