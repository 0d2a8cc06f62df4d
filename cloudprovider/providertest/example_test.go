package providertest_test

import (
	"context"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// The harness of a real provider would call its cloud's SDK, or an emulator. The report
// goes to standard error.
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

// For a provider that was written for k8s.io/cloud-provider, the report ends with the
// options to give to ccm.Replace.
func ExampleCheck_upstream() {
	cloud := fake.NewCloud(fake.CloudOptions{})
	vendor := struct{ k8scloud.Interface }{upstream.To(cloud)} // Yours, after Initialize.
	launch := func(context.Context) (*v1.Node, error) { return cloud.AddInstance(fake.Instance{}).Node(), nil }
	terminate := func(_ context.Context, node *v1.Node) error {
		cloud.SetState(node.Spec.ProviderID, fake.Terminated)
		return nil
	}

	var report strings.Builder // In a test, use t.Output().
	provider := upstream.From(vendor, upstream.Options{LoadBalancers: true})
	err := providertest.Check(context.Background(), provider, providertest.Harness{
		Launch:          launch,
		Terminate:       terminate,
		ErrorsLackKinds: true,
		Report:          &report,
	})
	fmt.Println(err)
	for line := range strings.Lines(report.String()) {
		if strings.Contains(line, "TrustShutdown") || strings.Contains(line, "LoadBalancers:") {
			fmt.Println(strings.TrimSpace(line))
		}
	}
	// Output:
	// <nil>
	// // Leave Upstream.TrustShutdown off, since it was not shown to be safe:
	// LoadBalancers: true,
}
