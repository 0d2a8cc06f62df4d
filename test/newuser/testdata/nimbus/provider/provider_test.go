package provider_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	v1 "k8s.io/api/core/v1"

	"example.com/nimbus/provider"
	"example.com/nimbus/sdk"
)

func TestConformance(t *testing.T) {
	api := &sdk.Client{Path: filepath.Join(t.TempDir(), "account.json")}
	if err := os.WriteFile(api.Path, []byte("{}"), 0o600); err != nil {
		t.Fatal(err)
	}
	launched := 0
	launch := func(context.Context) (*v1.Node, error) {
		launched++
		name, address := fmt.Sprint("node-", launched), fmt.Sprint("10.0.0.", launched)
		node := fake.Instance{Name: name, ProviderID: "nb://" + name}.Node()
		node.Status.Addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: address}}
		return node, api.Administer(func(a *sdk.Account) { a.Servers[name] = sdk.Server{Address: address} })
	}
	terminate := func(_ context.Context, node *v1.Node) error {
		return api.Administer(func(a *sdk.Account) { delete(a.Servers, node.Name) })
	}
	setOff := func(off bool) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error {
			return api.Administer(func(a *sdk.Account) {
				a.Servers[node.Name] = sdk.Server{Address: a.Servers[node.Name].Address, Off: off}
			})
		}
	}
	suspend := func(suspended bool) {
		if err := api.Administer(func(a *sdk.Account) { a.Suspended = suspended }); err != nil {
			t.Error(err)
		}
	}

	cloud := upstream.From(provider.Cloud{API: api}, upstream.Options{LoadBalancers: true})
	err := providertest.Check(t.Context(), cloud, providertest.Harness{
		Launch:    launch,
		Terminate: terminate,
		Stop:      setOff(true),
		Start:     setOff(false),
		Refuse: func(error) (restore func()) {
			suspend(true)
			return func() { suspend(false) }
		},
		ErrorsLackKinds: true,
		Report:          t.Output(),
	})
	if err != nil {
		t.Fatal(err)
	}
}
