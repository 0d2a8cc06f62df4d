package aws_test

import (
	"context"
	"fmt"
	"log"
	"strings"

	"github.com/ccmkit/ccmkit/cloudprovider/aws"
)

func Example() {
	ctx := context.Background()
	file := strings.NewReader(`
[Global]
Region = eu-west-1
KubernetesClusterID = prod
`)
	opts, err := aws.ReadConfig(ctx, file)
	if err != nil {
		log.Fatal(err)
	}
	provider, err := aws.New(ctx, opts)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(provider.Name(), provider.Region(), opts.ClusterID)
	// Output: aws eu-west-1 prod
}
