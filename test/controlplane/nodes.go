package controlplane

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/test/process"
)

// IsServed reports whether a Node is both initialized and routable.
func IsServed(node *v1.Node) bool {
	network := nodes.Condition(node, v1.NodeNetworkUnavailable)
	return nodes.Taint(node, api.TaintExternalCloudProvider) == nil && network != nil && network.Status == v1.ConditionFalse
}

// ServedNodes returns the Nodes that are served.
func (p *Plane) ServedNodes(t testing.TB) []*v1.Node {
	t.Helper()
	list, err := p.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{})
	if err != nil {
		t.Fatal(err)
	}
	var served []*v1.Node
	for _, node := range list.Items {
		if IsServed(&node) {
			served = append(served, &node)
		}
	}
	return served
}

// AwaitServedNodes waits until ServedNodes returns at least n, and returns them.
func (p *Plane) AwaitServedNodes(t testing.TB, n int) (served []*v1.Node) {
	t.Helper()
	process.Eventually(t, fmt.Sprint(n, " Nodes are initialized and routable"), func() error {
		if served = p.ServedNodes(t); len(served) < n {
			return fmt.Errorf("only %d are", len(served))
		}
		return nil
	})
	return served
}
