package inspect_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/inspect"
)

func Example() {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()

	// A real program has a clientset and its own provider. Here, a Node lacks its route.
	client, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{RouteQuota: 50})
	node := cloud.AddInstance(fake.Instance{Name: "worker"}).Node("10.244.1.0/24")
	if _, err := fake.StartKubelet(ctx, client, node, fake.KubeletOptions{}); err != nil {
		log.Fatal(err)
	}

	report, err := inspect.Run(ctx, client, cloud, inspect.Options{
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(report.Verdict)
	for _, node := range report.Nodes {
		if node.Differs {
			fmt.Println(node.Name, node.Steps[0].Action)
		}
	}

	fmt.Println("room for", report.RouteQuotas[0].Headroom, "more routes")
	// Output:
	// Differ
	// worker CreateRoute
	// room for 49 more routes
}
