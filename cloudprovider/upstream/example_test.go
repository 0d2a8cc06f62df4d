package upstream_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

func Example() {
	ours := fake.NewCloud(fake.CloudOptions{})
	node := ours.AddInstance(fake.Instance{Name: "a", State: fake.Stopped}).Node()

	// Upstream's command and controllers can use it now.
	theirs := upstream.To(ours)
	instances, _ := theirs.InstancesV2()
	down, err := instances.InstanceShutdown(context.Background(), node)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("shut down:", down)

	// Nothing is lost on the way back.
	fmt.Println("the original:", upstream.From(theirs, upstream.Options{}) == ours)
	// Output:
	// shut down: true
	// the original: true
}
