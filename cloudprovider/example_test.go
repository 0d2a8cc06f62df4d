package cloudprovider_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// Wrap a provider once, and hand the result to every controller, so that they
// share one limiter.
func ExampleWrap() {
	provider := fake.NewCloud(fake.CloudOptions{})
	node := provider.AddInstance(fake.Instance{Name: "a", State: fake.Stopped}).Node()

	cloud, err := cloudprovider.Wrap(provider, cloudprovider.WrapOptions{CallTimeout: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	statuses, err := cloud.Capabilities().Instances.LookupInstances(context.Background(),
		cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{node}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(statuses[0].State)
	// Output: Stopped
}

// A provider gives its SDK's errors a kind, and keeps their words.
func ExampleWithKind() {
	fromSDK := errors.New("RouteLimitExceeded: the table is full")
	err := fmt.Errorf("create route: %w", cloudprovider.WithKind(fromSDK, cloudprovider.ErrQuota))
	fmt.Println(errors.Is(err, cloudprovider.ErrQuota), err)
	// Output: true create route: RouteLimitExceeded: the table is full
}
