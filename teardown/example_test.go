package teardown_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

func Example() {
	ctx := context.Background()
	cloud := fake.NewCloud(fake.CloudOptions{})
	cloud.AddResources(
		fake.Resource{Type: "network", ID: "net-1", Cluster: "prod"},
		fake.Resource{Type: "instance", ID: "vm-1", Cluster: "prod", Network: "net-1", RunsCode: true},
		fake.Resource{Type: "disk", ID: "disk-1", Cluster: "prod", HoldsData: true},
		fake.Resource{Type: "network", ID: "net-2", Cluster: "prod-eu"},
	)

	t, err := teardown.New(cloud, teardown.Options{
		ClusterName: "prod",
		Progress: func(e teardown.Event) {
			if e.Type == teardown.EventDeleted {
				fmt.Println("deleted", e.Resource.ResourceRef)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	report, err := t.Run(ctx)
	for _, left := range report.Left {
		fmt.Println("left", left.ResourceRef, left.Message())
	}
	if err != nil {
		log.Fatal(err)
	}
	for _, kept := range report.Kept {
		fmt.Println("kept", kept.ResourceRef, kept.Reason)
	}
	// Output:
	// deleted instance/vm-1
	// deleted network/net-1
	// kept disk/disk-1 Data
}

func ExampleNewPlan() {
	network := cloudprovider.ResourceRef{Type: "network", ID: "net-1"}
	plan, err := teardown.NewPlan(cloudprovider.Inventory{Resources: []cloudprovider.Resource{
		{ResourceRef: network, Ownership: cloudprovider.OwnershipOwned},
		{
			ResourceRef: cloudprovider.ResourceRef{Type: "interface", ID: "nic-1"},
			Ownership:   cloudprovider.OwnershipLeftover,
			Blocks:      []cloudprovider.ResourceRef{network},
		},
	}}, teardown.Policy{})
	if err != nil {
		log.Fatal(err)
	}
	for _, step := range plan.Delete {
		fmt.Println(step.ResourceRef, "is held by", step.HeldBy)
	}
	// Output: network/net-1 is held by [interface/nic-1]
}
