package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
)

// untidy is a third party's provider, whose answers a test dictates.
type untidy struct {
	k8scloud.Interface
	older *older

	exists, down           bool
	existsErr, downErr     error
	metadata               *k8scloud.InstanceMetadata
	cache, created, erased []*k8scloud.Route
	routeErr               error
	routesCalls            int
}

func (u *untidy) ProviderName() string                      { return "untidy" }
func (u *untidy) InstancesV2() (k8scloud.InstancesV2, bool) { return u, u.older == nil }
func (u *untidy) Instances() (k8scloud.Instances, bool)     { return u.older, u.older != nil }
func (u *untidy) Zones() (k8scloud.Zones, bool)             { return u.older, u.older != nil }
func (u *untidy) Routes() (k8scloud.Routes, bool)           { u.routesCalls++; return u, true }

func (u *untidy) InstanceExists(_ context.Context, node *v1.Node) (bool, error) {
	node.Name = "scribbled"
	return u.exists, u.existsErr
}

func (u *untidy) InstanceShutdown(context.Context, *v1.Node) (bool, error) { return u.down, u.downErr }

func (u *untidy) InstanceMetadata(context.Context, *v1.Node) (*k8scloud.InstanceMetadata, error) {
	return u.metadata, u.existsErr
}

func (u *untidy) ListRoutes(context.Context, string) ([]*k8scloud.Route, error) { return u.cache, nil }

func (u *untidy) CreateRoute(_ context.Context, _, _ string, route *k8scloud.Route) error {
	u.created = append(u.created, route)
	return u.routeErr
}

func (u *untidy) DeleteRoute(_ context.Context, _ string, route *k8scloud.Route) error {
	u.erased = append(u.erased, route)
	return u.routeErr
}

// older has upstream's first interfaces, and answers some questions by name only.
type older struct {
	k8scloud.Instances
	k8scloud.Zones
	idErr error
}

var addresses = []v1.NodeAddress{{Type: v1.NodeInternalIP, Address: "10.0.0.1"}}

func (o *older) InstanceID(context.Context, types.NodeName) (string, error) { return "7", o.idErr }

func (*older) InstanceExistsByProviderID(_ context.Context, id string) (bool, error) {
	return id == "untidy://7", nil
}

func (*older) InstanceShutdownByProviderID(context.Context, string) (bool, error) {
	return false, k8scloud.NotImplemented
}

func (*older) NodeAddressesByProviderID(context.Context, string) ([]v1.NodeAddress, error) {
	return nil, errors.New("not by ID")
}

func (*older) NodeAddresses(context.Context, types.NodeName) ([]v1.NodeAddress, error) {
	return addresses, nil
}

func (*older) InstanceTypeByProviderID(context.Context, string) (string, error) { return "big", nil }

func (*older) GetZoneByProviderID(context.Context, string) (k8scloud.Zone, error) {
	return k8scloud.Zone{FailureDomain: "z", Region: "r"}, nil
}

func nodeA() []*v1.Node { return []*v1.Node{{ObjectMeta: metav1.ObjectMeta{Name: "a"}}} }

func TestInstanceAnswers(t *testing.T) {
	type status = cloudprovider.InstanceStatus
	present, gone := status{State: cloudprovider.InstancePresent}, status{State: cloudprovider.InstanceGone, MayBeForeign: true}
	for name, tc := range map[string]struct {
		cloud untidy
		opts  upstream.Options
		want  status
	}{
		"running":                        {cloud: untidy{exists: true}, want: present},
		"a plain no is a weak one":       {want: gone},
		"the sentinel is an error":       {cloud: untidy{existsErr: k8scloud.InstanceNotFound}, want: status{Err: cloudprovider.ErrNotFound}},
		"a no with an error is an error": {cloud: untidy{existsErr: io.EOF}, want: status{Err: io.EOF}},
		"shut down may be stopping":      {cloud: untidy{exists: true, down: true}, want: status{State: cloudprovider.InstanceStopped, MayResume: true}},
		"unless it is trusted":           {untidy{exists: true, down: true}, upstream.Options{TrustShutdown: true}, status{State: cloudprovider.InstanceStopped}},
		"shutdown is not implemented":    {cloud: untidy{exists: true, downErr: k8scloud.NotImplemented}, want: present},
		"a yes with an error is no yes":  {cloud: untidy{exists: true, down: true, downErr: io.EOF}, want: present},
		"throttling shows":               {cloud: untidy{exists: true, downErr: api.NewRetryError("slow", 0)}, want: status{Err: cloudprovider.ErrThrottled}},
		"older, found by name":           {cloud: untidy{older: &older{}}, want: present},
		"older, no such name":            {cloud: untidy{older: &older{idErr: fmt.Errorf("x: %w", k8scloud.InstanceNotFound)}}, want: gone},
		"older, a failed search":         {cloud: untidy{older: &older{idErr: io.EOF}}, want: status{Err: io.EOF}},
	} {
		nodes := nodeA()
		got, err := upstream.From(&tc.cloud, tc.opts).Capabilities().Instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
		if diff := cmp.Diff([]status{tc.want}, got, cmpopts.EquateErrors(), cmpopts.IgnoreFields(status{}, "Detail")); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", name, err, diff)
		}
		if nodes[0].Name != "a" {
			t.Errorf("%s: the provider wrote to the caller's Node", name)
		}
	}
}

func TestASchemeThatTheProviderGaveIsItsOwn(t *testing.T) {
	cloud := &untidy{}
	c := upstream.From(cloud, upstream.Options{}).Capabilities()
	withID := func(id string) *v1.Node { return &v1.Node{Spec: v1.NodeSpec{ProviderID: id}} }
	for asked, given := range map[string]string{"": "odd://1", "metal://1": "metal://1"} {
		cloud.metadata = &k8scloud.InstanceMetadata{ProviderID: given}
		if _, err := c.Metadata.LookupMetadata(t.Context(), cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{withID(asked)}}); err != nil {
			t.Fatal(err)
		}
	}
	got, err := c.Instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{withID("odd://2"), withID("metal://2")}})
	if err != nil || got[0].MayBeForeign || !got[1].MayBeForeign {
		t.Errorf("got %+v, %v; want only the scheme that was echoed to stay in doubt", got, err)
	}
}

func TestMetadataAnswers(t *testing.T) {
	type metadata = cloudprovider.InstanceMetadata
	for name, tc := range map[string]struct {
		cloud         untidy
		addressesOnly bool
		want          metadata
	}{
		"nil is not ours": {want: metadata{Foreign: true}},
		"not found":       {cloud: untidy{existsErr: k8scloud.InstanceNotFound}, want: metadata{Err: cloudprovider.ErrNotFound}},
		"every field": {
			cloud: untidy{metadata: &k8scloud.InstanceMetadata{ProviderID: "p", InstanceType: "big", NodeAddresses: addresses, Zone: "z", Region: "r", AdditionalLabels: map[string]string{"k": "v"}}},
			want:  metadata{ProviderID: "p", InstanceType: "big", Addresses: addresses, Zone: "z", Region: "r", Labels: map[string]string{"k": "v"}},
		},
		"older": {
			cloud: untidy{older: &older{}},
			want:  metadata{ProviderID: "untidy://7", InstanceType: "big", Addresses: addresses, Zone: "z", Region: "r"},
		},
		"older, with no IDs": {
			cloud: untidy{older: &older{idErr: k8scloud.NotImplemented}},
			want:  metadata{WithoutProviderID: true, InstanceType: "big", Addresses: addresses, Zone: "z", Region: "r"},
		},
		"older, a refresh": {untidy{older: &older{idErr: io.EOF}}, true, metadata{Addresses: addresses}},
	} {
		got, err := upstream.From(&tc.cloud, upstream.Options{}).Capabilities().Metadata.LookupMetadata(t.Context(),
			cloudprovider.LookupMetadataRequest{Nodes: nodeA(), AddressesOnly: tc.addressesOnly})
		if diff := cmp.Diff([]metadata{tc.want}, got, cmpopts.EquateErrors()); err != nil || diff != "" {
			t.Errorf("%s: %v (-want +got)\n%s", name, err, diff)
		}
	}
}

func TestARouteIsDeletedAsItWasListed(t *testing.T) {
	odd := k8scloud.Route{Name: "r-1", TargetNode: "A", DestinationCIDR: "FD00:0:0:1:0::/64", Blackhole: true, EnableNodeAddresses: true, TargetNodeAddresses: addresses}
	cached := odd
	cloud := &untidy{cache: []*k8scloud.Route{nil, {DestinationCIDR: "pl-123"}, &cached}}
	routes := upstream.From(cloud, upstream.Options{}).Capabilities().Routes

	listed, err := routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{})
	if err != nil || len(listed) != 1 {
		t.Fatalf("got %v, %v; want the one route that has a CIDR", listed, err)
	}
	if r := listed[0]; r.Destination.String() != "fd00:0:0:1::/64" || !r.Blackhole || !r.FollowsAddresses || !r.LeadsTo(cloudprovider.TargetOf(nodeA()[0])) {
		t.Errorf("got %+v", r)
	}
	cached.TargetNode = "its-successor"
	if err := routes.DeleteRoute(t.Context(), cloudprovider.DeleteRouteRequest{Route: listed[0]}); err != nil {
		t.Fatal(err)
	}
	if err := routes.DeleteRoute(t.Context(), cloudprovider.DeleteRouteRequest{}); !errors.Is(err, cloudprovider.ErrInvalid) {
		t.Errorf("a route that was never listed: got %v, want it refused", err)
	}
	if diff := cmp.Diff([]*k8scloud.Route{&odd}, cloud.erased); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestRouteErrorKinds(t *testing.T) {
	opts := upstream.Options{Classify: func(err error) error {
		if errors.Is(err, io.ErrShortWrite) {
			return cloudprovider.ErrQuota
		}
		return err // A slip that must give no kind.
	}}
	for _, tc := range []struct {
		err, kind error
		after     time.Duration
	}{
		{io.EOF, nil, 0},
		{k8scloud.InstanceNotFound, nil, 0},
		{io.ErrShortWrite, cloudprovider.ErrQuota, 0},
		{apierrors.NewConflict(v1.Resource("routes"), "r", io.EOF), cloudprovider.ErrConflict, 0},
		{fmt.Errorf("x: %w", api.NewRetryError("slow", time.Second)), cloudprovider.ErrThrottled, time.Second},
	} {
		cloud := &untidy{routeErr: tc.err}
		_, err := upstream.From(cloud, opts).Capabilities().Routes.CreateRoute(t.Context(), cloudprovider.CreateRouteRequest{
			Destination: netip.MustParsePrefix("10.244.1.0/24"), Target: cloudprovider.RouteTarget{NodeName: "a", Addresses: addresses},
		})
		if !errors.Is(err, tc.err) || !errors.Is(cloudprovider.KindOf(err), tc.kind) || cloudprovider.RetryAfter(err) != tc.after {
			t.Errorf("%v has kind %v and pause %v, want %v and %v", err, cloudprovider.KindOf(err), cloudprovider.RetryAfter(err), tc.kind, tc.after)
		}
		if diff := cmp.Diff([]*k8scloud.Route{{TargetNode: "a", DestinationCIDR: "10.244.1.0/24", TargetNodeAddresses: addresses}}, cloud.created); diff != "" {
			t.Errorf("(-want +got)\n%s", diff)
		}
	}
}

func TestRoutesIsAskedOnceOrNever(t *testing.T) {
	for skip, want := range map[bool]int{false: 1, true: 0} {
		cloud := &untidy{}
		provider := upstream.From(cloud, upstream.Options{SkipRoutes: skip})
		if lacks := provider.Capabilities().Routes == nil; lacks != skip || provider.Capabilities().MaxBatch != 1 || cloud.routesCalls != want {
			t.Errorf("SkipRoutes %v: Routes was called %d times, and the capabilities are %+v", skip, cloud.routesCalls, provider.Capabilities())
		}
	}
}
