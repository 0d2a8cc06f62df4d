package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// opaque keeps From from seeing through To, so that both adapters do their work.
type opaque struct{ k8scloud.Interface }

func (o opaque) InstancesV2() (k8scloud.InstancesV2, bool) {
	instances, ok := o.Interface.InstancesV2()
	return parochial{instances}, ok
}

// parochial says that another provider's Node does not exist, as most providers do.
type parochial struct{ k8scloud.InstancesV2 }

func (p parochial) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	exists, err := p.InstancesV2.InstanceExists(ctx, node)
	return exists && (node.Spec.ProviderID == "" || strings.HasPrefix(node.Spec.ProviderID, "fake://")), err
}

func TestBothAdaptersKeepTheContract(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, launched := fake.NewCloud(fake.CloudOptions{}), 0
		become := func(state fake.State) func(context.Context, *v1.Node) error {
			return func(_ context.Context, node *v1.Node) error { cloud.SetState(node.Name, state); return nil }
		}
		if err := providertest.Check(t.Context(), upstream.From(opaque{upstream.To(cloud)}, upstream.Options{}), providertest.Harness{
			Launch: func(context.Context) (*v1.Node, error) {
				launched++
				return cloud.AddInstance(fake.Instance{Name: fmt.Sprint("node-", launched)}).Node(), nil
			},
			Terminate: become(fake.Terminated), Stop: become(fake.Stopped), Start: become(fake.Running),
			BeginStop: become(fake.Stopping), Suspend: become(fake.Suspended),
			Refuse: func(kind error) func() { return cloud.Inject(fake.Fault{Err: cloudprovider.WithKind(io.EOF, kind)}) },
			Report: t.Output(),
			Hang:   func() func() { return cloud.Inject(fake.Fault{Hang: true}) },
		}); err != nil {
			t.Error(err)
		}
	})
}

func TestStockIsNeverToldThatADoubtfulNodeIsGone(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	instances, _ := upstream.To(cloud).InstancesV2()
	foreign := fake.Instance{Name: "a", ProviderID: "metal://a"}.Node()
	if exists, err := instances.InstanceExists(t.Context(), foreign); !exists || err != nil {
		t.Errorf("a foreign Node: got %v, %v; want it to exist", exists, err)
	}
	if metadata, err := instances.InstanceMetadata(t.Context(), foreign); err == nil {
		t.Errorf("a foreign Node: got metadata %v, want an error", metadata)
	}
	cloud.Inject(fake.Fault{Answer: &cloudprovider.InstanceStatus{}})
	if _, err := instances.InstanceExists(t.Context(), cloud.AddInstance(fake.Instance{Name: "b"}).Node()); err == nil {
		t.Error("no answer from the cloud became an answer")
	}
}

func TestThrottlingCrossesBothAdapters(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	cloud.Inject(fake.Fault{Err: cloudprovider.Throttled(io.EOF, time.Minute)})
	_, err := upstream.From(opaque{upstream.To(cloud)}, upstream.Options{}).Capabilities().Routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{})
	if !errors.Is(err, cloudprovider.ErrThrottled) || cloudprovider.RetryAfter(err) != time.Minute {
		t.Errorf("got %v with a pause of %v", err, cloudprovider.RetryAfter(err))
	}
}

func TestStockSeesRoutesByNodeName(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, cluster := fake.NewCloud(fake.CloudOptions{}), fake.NewCluster()
		add := func(name, podCIDR string, route cloudprovider.Route) {
			route.Destination = netip.MustParsePrefix(podCIDR)
			cloud.AddRoute(route)
			if name != "" {
				cluster.Add(fake.Instance{Name: name, ProviderID: "fake:///" + name}.Node(podCIDR))
			}
		}
		to := func(name, id string) cloudprovider.RouteTarget {
			cloud.AddInstance(fake.Instance{Name: name, ProviderID: id})
			return cloudprovider.RouteTarget{NodeName: name, ProviderID: id}
		}
		add("renamed", "10.244.1.0/24", cloudprovider.Route{Target: to("vm-1", "fake:///renamed")})
		add("partial", "10.244.2.0/24", cloudprovider.Route{Target: to("partial", "fake:///partial"), Partial: true})
		add("namesake", "10.244.3.0/24", cloudprovider.Route{Target: to("namesake", "fake:///earlier")})
		add("", "10.244.0.0/15", cloudprovider.Route{})

		theirs, factory := upstream.To(cloud), informers.NewSharedInformerFactory(cluster, 0)
		theirs.(k8scloud.InformerUser).SetInformers(factory)
		routes, _ := theirs.Routes()
		if _, err := routes.ListRoutes(t.Context(), "prod"); err == nil {
			t.Error("routes were listed before the Nodes were known")
		}
		factory.Start(t.Context().Done())
		t.Cleanup(factory.Shutdown)
		synctest.Wait()

		listed, err := routes.ListRoutes(t.Context(), "prod")
		var got []string
		for _, route := range listed {
			got = append(got, route.DestinationCIDR+" to "+string(route.TargetNode))
		}
		slices.Sort(got)
		if want := []string{"10.244.1.0/24 to renamed", "10.244.3.0/24 to "}; err != nil || !slices.Equal(got, want) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func TestAProviderOfBothKindsIsUsedAsItIs(t *testing.T) {
	type both struct {
		k8scloud.Interface
		cloudprovider.CloudProvider
	}
	cloud := fake.NewCloud(fake.CloudOptions{})
	if got := upstream.From(both{upstream.To(cloud), cloud}, upstream.Options{}).Capabilities(); got != cloud.Capabilities() {
		t.Errorf("got the capabilities %+v, want the provider's own", got)
	}
}
