package nodelifecycle_test

import (
	"context"
	"fmt"
	"log"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// A Node's machine is stopped, and the Node turns Unknown long before its grace
// period ends.
func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	client, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
	node := cloud.AddInstance(fake.Instance{Name: "a"}).Node()
	if _, err := fake.StartKubelet(ctx, client, node, fake.KubeletOptions{Cloud: cloud}); err != nil {
		log.Fatal(err)
	}

	factory := informers.NewSharedInformerFactory(client, 0)
	controller, err := nodelifecycle.New(client, factory.Core().V1().Nodes(), nodelifecycle.Options{
		Cloud:         cloud,
		AskCloudAfter: 100 * time.Millisecond, // The default suits a real cluster.
	})
	if err != nil {
		log.Fatal(err)
	}
	factory.StartWithContext(ctx)
	go func() {
		if err := controller.Run(ctx); err != nil {
			log.Fatal(err)
		}
	}()

	cloud.SetState("a", fake.Stopped)
	err = nodelifecycle.WaitForCondition(ctx, client, "a", v1.NodeCondition{
		Type: v1.NodeReady, Status: v1.ConditionUnknown,
	})
	fmt.Println("Unknown:", err == nil)
	// Output: Unknown: true
}

func ExampleEvaluate() {
	node := &v1.Node{
		Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
	}
	for _, silence := range []time.Duration{30 * time.Second, time.Minute} {
		decision := nodelifecycle.Evaluate(node, nodelifecycle.Observation{Now: time.Now(), Silence: silence},
			nodelifecycle.Options{})
		fmt.Printf("after %v: %v. %s\n", silence, decision.Action, decision.Message)
	}
	// Output:
	// after 30s: None. It is within its grace period
	// after 1m0s: MarkUnknown. It has been silent for its whole grace period
}
