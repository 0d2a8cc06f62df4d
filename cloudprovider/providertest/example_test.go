package providertest_test

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// The harness of a real provider would call its cloud's SDK, or an emulator.
func ExampleCheck() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	become := func(state fake.State) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error {
			cloud.SetState(node.Spec.ProviderID, state)
			return nil
		}
	}
	err := providertest.Check(context.Background(), cloud, providertest.Harness{
		Launch: func(context.Context) (*v1.Node, error) {
			return cloud.AddInstance(fake.Instance{}).Node(), nil
		},
		Stop:      become(fake.Stopped),
		Start:     become(fake.Running),
		Terminate: become(fake.Terminated),
	})
	fmt.Println(err)
	// Output: <nil>
}
