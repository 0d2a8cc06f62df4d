package gce_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

func Example() {
	ctx := context.Background()
	emulator := gceserver.New()
	emulator.AddInstance("us-central1-b", "node-1")

	file := strings.NewReader(`
[global]
project-id   = shop
network-name = default
local-zone   = us-central1-a
multizone    = true
`)
	opts, err := gce.ReadConfig(ctx, file)
	if err != nil {
		log.Fatal(err)
	}
	// Leave this out to reach the real API with Application Default Credentials.
	opts.HTTPClient, opts.Endpoint = emulator.Client(), emulator.Endpoint()
	cloud, err := gce.New(ctx, opts)
	if err != nil {
		log.Fatal(err)
	}

	node := &v1.Node{}
	node.Name = "node-1"
	found, err := cloud.Capabilities().Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(found[0].ProviderID, found[0].InstanceType)
	// Output: gce://shop/us-central1-b/node-1 e2-standard-4
}
