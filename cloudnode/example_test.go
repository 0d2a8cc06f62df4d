package cloudnode_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// A Node registers and is initialized. Its machine terminates before it ever
// turns Ready, and the Node is deleted.
func Example() {
	cloud, client := fake.NewCloud(fake.CloudOptions{MaxBatch: 1}), fake.NewCluster()
	factory := informers.NewSharedInformerFactory(client, 0)
	nodes := factory.Core().V1().Nodes()

	initializer, err := cloudnode.NewInitializer(client, nodes, cloud, cloudnode.InitializerOptions{})
	if err != nil {
		log.Fatal(err)
	}
	lifecycle, err := cloudnode.NewLifecycle(client, nodes, cloud, cloudnode.LifecycleOptions{
		Period:       10 * time.Millisecond,
		ConfirmAfter: 50 * time.Millisecond,
	})
	if err != nil {
		log.Fatal(err)
	}
	changes, err := client.CoreV1().Nodes().Watch(context.Background(), metav1.ListOptions{})
	if err != nil {
		log.Fatal(err)
	}

	ctx, stop := context.WithCancel(context.Background())
	var controllers errgroup.Group
	controllers.Go(func() error { return initializer.Run(ctx) })
	controllers.Go(func() error { return lifecycle.Run(ctx) })
	factory.StartWithContext(ctx)

	cloud.AddInstance(fake.Instance{Name: "a"})
	client.Add(&v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: "a"},
		Spec: v1.NodeSpec{
			Taints: []v1.Taint{
				{Key: "node.cloudprovider.kubernetes.io/uninitialized", Effect: v1.TaintEffectNoSchedule},
			},
		},
	})
	for change := range changes.ResultChan() {
		node := change.Object.(*v1.Node)
		fmt.Printf("%s %q %v, taints: %d\n", change.Type, node.Spec.ProviderID, node.Status.Addresses,
			len(node.Spec.Taints))
		if change.Type == "DELETED" {
			break
		}
		if len(node.Spec.Taints) == 0 {
			cloud.SetState("a", fake.Terminated)
		}
	}

	changes.Stop()
	stop()
	factory.Shutdown()
	if err := controllers.Wait(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// ADDED "" [], taints: 1
	// MODIFIED "" [{InternalIP 10.0.0.1} {Hostname a}], taints: 1
	// MODIFIED "fake:///i-000001" [{InternalIP 10.0.0.1} {Hostname a}], taints: 0
	// DELETED "fake:///i-000001" [{InternalIP 10.0.0.1} {Hostname a}], taints: 0
}

// A cloud that does not find a Ready Node is not believed about a silent one.
func ExamplePlanLifecycle() {
	observe := func(name string, ready v1.ConditionStatus) cloudnode.Observation {
		node := fake.Instance{Name: name, ProviderID: "aws:///eu-west-1a/i-" + name}.Node()
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: ready}}
		return cloudnode.Observation{
			Node: node, Instance: cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone},
		}
	}
	observed := []cloudnode.Observation{observe("a", v1.ConditionTrue), observe("b", v1.ConditionUnknown)}

	decisions, err := cloudnode.PlanLifecycle("aws", observed, cloudnode.LifecycleOptions{}, time.Now())
	if err != nil {
		log.Fatal(err)
	}
	for i, d := range decisions {
		fmt.Println(observed[i].Node.Name, d.Action, d.Reason)
	}
	// Output:
	// a None Ready
	// b HoldDeletion ReadyNodesNotFound
}

func ExamplePlanInitialization() {
	node := fake.Instance{Name: "a"}.Node()
	node.Spec.Taints = []v1.Taint{{Key: api.TaintExternalCloudProvider, Effect: v1.TaintEffectNoSchedule}}
	machine := cloudprovider.InstanceMetadata{ProviderID: "aws:///eu-west-1a/i-a"}

	_, err := cloudnode.PlanInitialization(node, machine)
	fmt.Println(err)

	machine.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.1"}}
	planned, err := cloudnode.PlanInitialization(node, machine)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(planned.Spec.ProviderID, "taints:", len(planned.Spec.Taints), "before:", len(node.Spec.Taints))
	// Output:
	// the cloud gave no addresses for its machine
	// aws:///eu-west-1a/i-a taints: 0 before: 1
}
