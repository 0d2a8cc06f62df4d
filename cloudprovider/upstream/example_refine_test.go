package upstream_test

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
)

func ExampleOptions_refine() {
	stateOf := func(context.Context, string) (string, error) { return "deleted", nil }

	opts := upstream.Options{
		Refine: func(ctx context.Context, node *v1.Node, status cloudprovider.InstanceStatus) cloudprovider.InstanceStatus {
			state, err := stateOf(ctx, node.Spec.ProviderID) // Your own client.
			switch {
			case err != nil:
				status.Err = err // No answer, so nothing happens to the Node.
			case state == "other-region":
				status.State = cloudprovider.InstanceForeign
			case state == "deleted":
				status.Terminated = true
			case state == "off":
				status.MayResume = false
			}
			return status
		},
	}

	notFound := cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone}
	fmt.Println("terminated:", opts.Refine(context.Background(), &v1.Node{}, notFound).Terminated)
	// Output: terminated: true
}
