package manager_test

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
	"github.com/ccmkit/ccmkit/test/process"
)

// The manager is stopped whenever the Nodes change, so that it never sees one leave.
func TestAWrongSetOfNodesDeletesNoWorkingRoute(t *testing.T) {
	t.Parallel()
	const size = 12
	plane, cloud := controlplane.Start(t), clouds.NewAWS(t, moto.Start(t))
	api := plane.Client.CoreV1()
	var manager *process.Process
	restartWith := func(nodes ...*v1.Node) {
		if manager != nil {
			manager.Signal(os.Kill)
			manager.Wait(t)
		}
		err := errors.Join(
			api.Nodes().DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Events(metav1.NamespaceDefault).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}),
			api.Events(metav1.NamespaceSystem).DeleteCollection(t.Context(), metav1.DeleteOptions{}, metav1.ListOptions{}))
		for _, node := range nodes {
			_, createErr := api.Nodes().Create(t.Context(), node, metav1.CreateOptions{})
			err = errors.Join(err, createErr)
		}
		if err != nil {
			t.Fatal(err)
		}
		manager = cloud.StartManager(t, plane, "--controllers=route", "--cluster-cidr=10.244.0.0/16", "--route-reconciliation-period=1s")
	}
	var nodes []*v1.Node
	for i, m := range cloud.Launch(t, size) {
		nodes = append(nodes, fake.Instance{Name: m.NodeName, ProviderID: m.ProviderID}.Node(fmt.Sprintf("10.244.%d.0/24", i)))
	}
	restartWith(nodes...)
	plane.AwaitServedNodes(t, size)
	working := cloud.Routes(t)[0]

	for story, left := range map[string]*v1.Node{
		"another cluster's kubeconfig": fake.Instance{Name: "other", ProviderID: "aws:///us-east-1a/i-0123456789abcdef0"}.Node("10.244.200.0/24"),
		"a restored etcd":              nodes[0],
	} {
		restartWith(left)
		process.Eventually(t, "the hold is reported after "+story, func() error {
			events, err := api.Events("").List(t.Context(), metav1.ListOptions{})
			if err == nil && !slices.ContainsFunc(events.Items, func(e v1.Event) bool { return e.Type == v1.EventTypeWarning && e.Reason == "RouteHeld" }) {
				err = fmt.Errorf("the Events are %v", events.Items)
			}
			return err
		})
		listings := cloud.Calls()["DescribeRouteTables"]
		process.Eventually(t, "it has listed ten times more", func() error {
			if got := cloud.Calls()["DescribeRouteTables"] - listings; got < 10 {
				return fmt.Errorf("it has listed %d times", got)
			}
			return nil
		})
		if got := cloud.Routes(t)[0]; !maps.Equal(got, working) || cloud.Calls()["DeleteRoute"] > 0 {
			t.Fatalf("after %s the routes are %v, want %v", story, got, working)
		}
	}

	// No more strays than Nodes is an ordinary scale-down.
	restartWith(nodes[:size/2]...)
	process.Eventually(t, "the routes of the Nodes that left are deleted", func() error {
		if got := cloud.Routes(t)[0]; len(got) != size/2 {
			return fmt.Errorf("the routes are %v", got)
		}
		return nil
	})
}
