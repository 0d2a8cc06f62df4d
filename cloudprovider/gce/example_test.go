package gce_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider/gce"
)

func Example() {
	ctx := context.Background()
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
	// This example sends nothing. Leave this out to use Application Default Credentials.
	opts.HTTPClient = &http.Client{}
	provider, err := gce.New(ctx, opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(provider.Name(), provider.Capabilities().Region)
	// Output: gce us-central1
}
