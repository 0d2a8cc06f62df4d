package fake_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/netip"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// The reply to the first create is lost, so the retry finds the route there.
func ExampleCloud_Inject() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	node := cloud.AddInstance(fake.Instance{Name: "node-a"}).Node()
	cloud.Inject(fake.Fault{
		Operations:  []fake.Operation{fake.CreateRoute},
		Times:       1,
		Err:         errors.New("connection reset"),
		AfterEffect: true,
	})
	for range 2 {
		_, err := cloud.Capabilities().Routes.CreateRoute(context.Background(), cloudprovider.CreateRouteRequest{
			Destination: netip.MustParsePrefix("10.244.1.0/24"),
			Target:      cloudprovider.TargetOf(node),
		})
		fmt.Println(err)
	}
	fmt.Println(cloud.CallCount(), "calls made", len(cloud.Routes()), "route")
	// Output:
	// connection reset
	// a route for 10.244.1.0/24 already exists
	// 2 calls made 1 route
}

// A controller's client is cut off, while the kubelet's goes on.
func ExampleCluster_NewClient() {
	ctx, cloud, cluster := context.Background(), fake.NewCloud(fake.CloudOptions{}), fake.NewCluster()
	client := cluster.NewClient()
	reconnect := client.Inject(fake.APIFault{Err: errors.New("no route to host")})

	node := cloud.AddInstance(fake.Instance{Name: "node-a"}).Node("10.244.1.0/24")
	kubelet, err := fake.StartKubelet(ctx, cluster, node, fake.KubeletOptions{Cloud: cloud})
	if err != nil {
		log.Fatal(err)
	}
	defer kubelet.Stop()

	_, err = client.CoreV1().Nodes().Get(ctx, "node-a", metav1.GetOptions{})
	fmt.Println(err)
	reconnect()
	_, err = client.CoreV1().Nodes().Get(ctx, "node-a", metav1.GetOptions{})
	fmt.Println(err)
	// Output:
	// no route to host
	// <nil>
}
