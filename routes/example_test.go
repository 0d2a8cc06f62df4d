package routes_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/routes"
)

func Example() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	client := fake.NewCluster(cloud.AddInstance(fake.Instance{Name: "a"}).Node("10.244.1.0/24"))
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()
	go func() {
		defer stop()
		for len(cloud.Routes()) == 0 && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
	}()

	factory := informers.NewSharedInformerFactory(client, 0)
	controller, err := routes.New(client, factory.Core().V1().Nodes(), cloud, routes.Options{
		ClusterName:  "prod",
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")},
	})
	if err != nil {
		log.Fatal(err)
	}
	factory.Start(ctx.Done())
	defer factory.Shutdown()
	if err := controller.Run(ctx); err != nil {
		log.Fatal(err)
	}

	for _, route := range cloud.Routes() {
		fmt.Println(route.Destination, "leads to", route.Target.NodeName)
	}
	// Output: 10.244.1.0/24 leads to a
}

func ExampleReconcile() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	client := fake.NewCluster(cloud.AddInstance(fake.Instance{Name: "a"}).Node("10.244.1.0/24"))
	opts := routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}}

	for range 2 {
		found, err := routes.Reconcile(context.Background(), client, cloud, opts)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(found.Destinations[0].State)
	}
	// Output:
	// Missing
	// Routed
}

func ExamplePlan() {
	nodes := []*v1.Node{fake.Instance{Name: "b"}.Node("10.244.1.0/24")}
	listed := []cloudprovider.Route{
		{Destination: netip.MustParsePrefix("0.0.0.0/0")},
		{Destination: netip.MustParsePrefix("10.244.1.0/24"), Target: cloudprovider.RouteTarget{NodeName: "a"}},
	}
	opts := routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}}

	report, err := routes.Plan(nodes, listed, opts)
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range report.Destinations {
		fmt.Printf("%v %s: %s\n", d.Destination, d.State, d.Message)
	}
	// Output:
	// 0.0.0.0/0 Foreign: The destination is not inside the cluster CIDRs
	// 10.244.1.0/24 Missing: Would delete route 10.244.1.0/24 to a (the Pod CIDR is now that of node b). Would create route 10.244.1.0/24 for node b
}
