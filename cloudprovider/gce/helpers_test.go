package gce_test

import (
	"context"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"github.com/google/uuid"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/gce"
	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
)

const (
	zoneA = gceserver.ZoneA
	zoneB = gceserver.ZoneB
)

// cloud is a provider for the cluster "prod", and the server behind it.
type cloud struct {
	*gceserver.Server
	t        *testing.T
	ctx      context.Context
	provider *gce.Provider
	api      cloudprovider.Capabilities
}

// onLoopback reaches the server through a socket, in real time.
func onLoopback(t *testing.T) *cloud { return connect(t, gceserver.Start(t)) }

// inBubble runs a test in virtual time.
func inBubble(t *testing.T, test func(t *testing.T, c *cloud)) {
	synctest.Test(t, func(t *testing.T) { test(t, connect(t, gceserver.New())) })
}

// row is inBubble for one row of a table.
func row(t *testing.T, name string, test func(t *testing.T, c *cloud)) {
	t.Run(name, func(t *testing.T) { inBubble(t, test) })
}

func connect(t *testing.T, server *gceserver.Server) *cloud {
	c := &cloud{Server: server, t: t, ctx: klog.NewContext(t.Context(), ktesting.NewLogger(t, ktesting.NewConfig(ktesting.Verbosity(0))))}
	c.configure(func(*gce.Options) {})
	return c
}

// configure replaces the provider.
func (c *cloud) configure(change func(*gce.Options)) {
	opts := gce.Options{Project: gceserver.Project, Network: "default", Zone: zoneA, Multizone: true, Endpoint: c.Endpoint(), HTTPClient: c.Client()}
	change(&opts)
	var err error
	c.provider, err = gce.New(c.ctx, opts)
	must(c.t, err)
	c.api = c.provider.Capabilities()
}

// launch starts an instance and returns its Node.
func (c *cloud) launch(name string, changes ...func(*gceserver.Resource)) *v1.Node {
	return newNode(name, c.AddInstance(zoneA, name, changes...).ProviderID())
}

func newNode(name, providerID string) *v1.Node {
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uuid.NewString()), CreationTimestamp: metav1.Now()},
		Spec:       v1.NodeSpec{ProviderID: providerID},
	}
}

func vm(node *v1.Node) gceserver.Link {
	parts := strings.Split(node.Spec.ProviderID, "/")
	return gceserver.Zonal(parts[3], "instances", parts[4])
}

func (c *cloud) statuses(nodes ...*v1.Node) []cloudprovider.InstanceStatus {
	c.t.Helper()
	statuses, err := c.api.Instances.LookupInstances(c.ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
	must(c.t, err)
	return statuses
}

func (c *cloud) states(nodes ...*v1.Node) string {
	c.t.Helper()
	var states []string
	for _, status := range c.statuses(nodes...) {
		states = append(states, status.State.String())
	}
	return strings.Join(states, " ")
}

func (c *cloud) metadata(node *v1.Node) cloudprovider.InstanceMetadata {
	c.t.Helper()
	described, err := c.api.Metadata.LookupMetadata(c.ctx, cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}})
	must(c.t, err)
	return described[0]
}

func (c *cloud) createRoute(node *v1.Node, destination string) (cloudprovider.Route, error) {
	return c.api.Routes.CreateRoute(c.ctx, cloudprovider.CreateRouteRequest{
		ClusterName: "prod", NameHint: string(node.UID), Destination: netip.MustParsePrefix(destination), Target: cloudprovider.TargetOf(node),
	})
}

func (c *cloud) route(node *v1.Node, destination string) cloudprovider.Route {
	c.t.Helper()
	route, err := c.createRoute(node, destination)
	must(c.t, err)
	return route
}

func (c *cloud) listRoutes() ([]cloudprovider.Route, error) {
	return c.api.Routes.ListRoutes(c.ctx, cloudprovider.ListRoutesRequest{ClusterName: "prod"})
}

func (c *cloud) listed() []cloudprovider.Route {
	c.t.Helper()
	routes, err := c.listRoutes()
	must(c.t, err)
	return routes
}

func (c *cloud) deleteRoute(route cloudprovider.Route) error {
	return c.api.Routes.DeleteRoute(c.ctx, cloudprovider.DeleteRouteRequest{ClusterName: "prod", Route: route})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantSame[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.EquateComparable(netip.Prefix{}), cmpopts.IgnoreUnexported(gceserver.Resource{})); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// wantError wants an error of exactly that kind, which may be none.
func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || cloudprovider.KindOf(err) != kind || !strings.Contains(err.Error(), text) { //nolint:errorlint // KindOf returns the sentinel itself.
		t.Errorf("got error %v of kind %v, want kind %v and the text %q", err, cloudprovider.KindOf(err), kind, text)
	}
}
