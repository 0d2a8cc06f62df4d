package provider_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/routes"

	"example.com/acme/provider"
	"example.com/acme/sdk"
)

func TestConformance(t *testing.T) {
	api, launched := &sdk.Client{}, 0
	become := func(status sdk.Status) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error { api.SetStatus(node.Name, status); return nil }
	}
	codes := map[error]int{
		cloudprovider.ErrThrottled: http.StatusTooManyRequests,
		cloudprovider.ErrDenied:    http.StatusForbidden,
		nil:                        http.StatusInternalServerError,
	}
	err := providertest.Check(t.Context(), provider.Provider{API: api}, providertest.Harness{
		Launch: func(context.Context) (*v1.Node, error) {
			launched++
			server := api.Launch(fmt.Sprint("node-", launched))
			return fake.Instance{Name: server.Name, ProviderID: "acme://" + server.ID}.Node(), nil
		},
		Terminate: func(_ context.Context, node *v1.Node) error { api.Delete(node.Name); return nil },
		Stop:      become(sdk.Off),
		BeginStop: become(sdk.Stopping),
		Start:     become(sdk.Running),
		Refuse: func(kind error) func() {
			api.Refuse(codes[kind])
			return func() { api.Refuse(0) }
		},
	})
	if err != nil {
		t.Error(err)
	}
}

func TestANodeAndItsRouteGoWithTheServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		api, cluster := &sdk.Client{}, fake.NewCluster()
		cloud := provider.Provider{API: api}
		for i := range 2 {
			server := api.Launch(fmt.Sprint("node-", i))
			cluster.Add(fake.Instance{Name: server.Name, ProviderID: "acme://" + server.ID}.Node(fmt.Sprintf("10.244.%d.0/24", i)))
		}
		nodes := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes()
		router, err1 := routes.New(cluster, nodes, cloud, routes.Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16")}})
		deleter, err2 := cloudnode.NewLifecycle(cluster, nodes, cloud, cloudnode.LifecycleOptions{})
		if err := errors.Join(err1, err2); err != nil {
			t.Fatal(err)
		}
		go nodes.Informer().RunWithContext(t.Context())
		go router.Run(t.Context())
		go deleter.Run(t.Context())
		want := func(n int) {
			time.Sleep(10 * time.Minute)
			routed, err := api.Routes(t.Context())
			if left := nodes.Informer().GetStore().ListKeys(); err != nil || len(left) != n || len(routed) != n {
				t.Errorf("got the Nodes %v and the routes %v (%v), want %d of each", left, routed, err, n)
			}
		}
		want(2)
		api.Delete("node-0")
		want(1)
	})
}
