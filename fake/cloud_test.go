package fake_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

var (
	cidr1 = netip.MustParsePrefix("10.244.1.0/24")
	cidr2 = netip.MustParsePrefix("10.244.2.0/24")
)

// twoMachines is a cloud with the machines a and b, and short ways to call it.
type twoMachines struct {
	*fake.Cloud
	t    *testing.T
	a, b *v1.Node
}

func withTwoMachines(t *testing.T, opts fake.CloudOptions, test func(*testing.T, twoMachines)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(opts)
		test(t, twoMachines{cloud, t, cloud.AddInstance(fake.Instance{Name: "a"}).Node(), cloud.AddInstance(fake.Instance{Name: "b"}).Node()})
	})
}

func (c twoMachines) createRoute(ctx context.Context, destination netip.Prefix, node *v1.Node) error {
	_, err := c.Capabilities().Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{Destination: destination, Target: cloudprovider.TargetOf(node)})
	return err
}

func (c twoMachines) route(destination netip.Prefix, node *v1.Node) error {
	return c.createRoute(c.t.Context(), destination, node)
}

func (c twoMachines) unroute(route cloudprovider.Route) error {
	return c.Capabilities().Routes.DeleteRoute(c.t.Context(), cloudprovider.DeleteRouteRequest{Route: route})
}

func (c twoMachines) listed() string {
	c.t.Helper()
	routes, err := c.Capabilities().Routes.ListRoutes(c.t.Context(), cloudprovider.ListRoutesRequest{})
	wantError(c.t, err, nil)
	return targetsOf(routes)
}

func (c twoMachines) statuses(nodes ...*v1.Node) []cloudprovider.InstanceStatus {
	c.t.Helper()
	statuses, err := c.Capabilities().Instances.LookupInstances(c.t.Context(), cloudprovider.LookupInstancesRequest{Nodes: nodes})
	wantError(c.t, err, nil)
	return statuses
}

func (c twoMachines) states(nodes ...*v1.Node) string {
	c.t.Helper()
	var states []string
	for _, status := range c.statuses(nodes...) {
		states = append(states, status.State.String())
	}
	return strings.Join(states, " ")
}

// targetsOf spells routes as their Nodes' names, with "!" after a blackhole.
func targetsOf(routes []cloudprovider.Route) string {
	var names []string
	for _, route := range routes {
		names = append(names, route.Target.NodeName+map[bool]string{true: "!"}[route.Blackhole])
	}
	return strings.Join(names, " ")
}

func wantSame[T any](t testing.TB, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func wantError(t testing.TB, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got the error %v, want %v", got, want)
	}
}

func TestEachStateHasItsAnswerAndItsRoute(t *testing.T) {
	type status = cloudprovider.InstanceStatus
	for state, want := range map[fake.State]struct {
		status status
		routes string
	}{
		fake.Running:    {status{State: cloudprovider.InstancePresent, Detail: "running"}, "a"},
		fake.Stopping:   {status{State: cloudprovider.InstancePresent, Detail: "stopping"}, "a"},
		fake.Stopped:    {status{State: cloudprovider.InstanceStopped, Detail: "stopped"}, "a!"},
		fake.Suspended:  {status{State: cloudprovider.InstanceStopped, MayResume: true, Detail: "suspended"}, "a!"},
		fake.Terminated: {status{State: cloudprovider.InstanceGone, Terminated: true, Detail: "terminated"}, "a!"},
		fake.Vanished:   {status{State: cloudprovider.InstanceGone, Detail: "not found"}, "a!"},
	} {
		t.Run(state.String(), func(t *testing.T) {
			withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
				wantError(t, c.route(cidr1, c.a), nil)
				c.SetState("a", state)
				wantSame(t, "status", c.statuses(c.a)[0], want.status)
				wantSame(t, "routes", c.listed(), want.routes)
				wantSame(t, "the truth", c.Instance(c.a.Spec.ProviderID).State, state)
			})
		})
	}
}

func TestAReusedNameIsAnotherMachine(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		wantError(t, c.route(cidr1, c.a), nil)
		c.SetState("a", fake.Terminated)
		heir := c.AddInstance(fake.Instance{Name: "a"}).Node()
		byName, foreign := heir.DeepCopy(), heir.DeepCopy()
		byName.Spec.ProviderID, foreign.Spec.ProviderID = "", "metal://a"
		wantSame(t, "states", c.states(c.a, heir, byName, foreign), "Gone Present Present Foreign")
		wantSame(t, "routes", c.listed(), "a!")
		wantError(t, c.route(cidr2, c.a), cloudprovider.ErrNotFound)
	})
}

func TestMetadataFollowsTheMachine(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		node := c.AddInstance(fake.Instance{ProviderID: "acme://7", Region: "north", Labels: map[string]string{"rack": "7"}}).Node()
		address := v1.NodeAddress{Type: v1.NodeExternalIP, Address: "192.0.2.7"}
		c.SetAddresses("acme://7", address)
		c.Instance("acme://7").Labels["rack"] = "changed by a caller"
		got, err := c.Capabilities().Metadata.LookupMetadata(t.Context(), cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{node}})
		wantError(t, err, nil)
		wantSame(t, "metadata", got, []cloudprovider.InstanceMetadata{{
			ProviderID: "acme://7", Addresses: []v1.NodeAddress{address}, InstanceType: "small", Zone: "northa", Region: "north", Labels: map[string]string{"rack": "7"},
		}})
	})
}

func TestALookupOverMaxBatchIsInvalid(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{MaxBatch: 1}, func(t *testing.T, c twoMachines) {
		_, err := c.Capabilities().Instances.LookupInstances(t.Context(), cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{c.a, c.b}})
		wantError(t, err, cloudprovider.ErrInvalid)
		wantSame(t, "MaxBatch", c.Capabilities().MaxBatch, 1)
	})
}

func TestATakenDestinationAndALateDelete(t *testing.T) {
	for mode, want := range map[fake.RouteConflict]struct {
		err                  error
		created, deletedLate string
	}{
		fake.RejectRoute:    {cloudprovider.ErrAlreadyExists, "a", ""},
		fake.OverwriteRoute: {nil, "b", ""},
		fake.DuplicateRoute: {nil, "a b", "b"},
	} {
		withTwoMachines(t, fake.CloudOptions{RouteConflict: mode}, func(t *testing.T, c twoMachines) {
			wantError(t, c.route(cidr1, c.a), nil)
			old := c.Routes(cidr1)[0]
			wantError(t, c.route(cidr1, c.b), want.err)
			wantError(t, c.route(cidr1, c.b), want.err)
			wantSame(t, "routes after the creates", c.listed(), want.created)
			wantError(t, c.unroute(old), nil)
			wantSame(t, "routes after deleting the first", c.listed(), want.deletedLate)
		})
	}
}

func TestBlackholesUseUpTheRouteQuota(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{RouteQuota: 1}, func(t *testing.T, c twoMachines) {
		wantError(t, c.route(cidr1, c.a), nil)
		c.SetState("a", fake.Terminated)
		wantError(t, c.route(cidr2, c.b), cloudprovider.ErrQuota)
		c.RemoveRoutes(cidr1)
		wantError(t, c.route(cidr2, c.b), nil)
	})
}

func TestAddedRoutesAreListedAsGiven(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.AddRoute(cloudprovider.Route{Destination: cidr2, Target: cloudprovider.RouteTarget{NodeName: "stranger"}})
		c.AddRoute(cloudprovider.Route{Destination: cidr1, Target: cloudprovider.TargetOf(c.a), Partial: true})
		targetless := c.AddRoute(cloudprovider.Route{Destination: cidr2, Blackhole: true})
		wantSame(t, "routes", c.listed(), "a stranger !")

		wantSame(t, "partial before a create", c.Routes(cidr1)[0].Partial, true)
		wantError(t, c.route(cidr1, c.a), nil)
		wantSame(t, "partial after it", c.Routes(cidr1)[0].Partial, false)

		wantError(t, c.unroute(targetless), nil)
		wantError(t, c.unroute(targetless), cloudprovider.ErrNotFound)
		wantError(t, c.unroute(cloudprovider.Route{Destination: cidr2}), cloudprovider.ErrInvalid)
		wantError(t, c.route(netip.MustParsePrefix("10.244.3.1/24"), c.a), cloudprovider.ErrInvalid)
		wantSame(t, "routes", c.listed(), "a stranger")
	})
}

func TestForgettingThePastKeepsThePresent(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		wantError(t, c.route(cidr1, c.a), nil)
		c.RemoveRoutes(cidr1)
		c.SetState("a", fake.Vanished)
		c.SetState("b", fake.Vanished)
		c.SetState("b", fake.Running)
		wantError(t, c.route(cidr1, c.AddInstance(fake.Instance{Name: "a"}).Node()), nil)
		time.Sleep(time.Hour)
		c.SetState(c.AddInstance(fake.Instance{}).Name, fake.Vanished)

		wantSame(t, "routes", c.listed(), "a")
		wantSame(t, "machines", len(c.Instances()), 2)
		wantSame(t, "the heir", c.Instance("a").State, fake.Running)
		wantSame(t, "the forgotten machine", c.Instance(c.a.Spec.ProviderID), fake.Instance{State: fake.Vanished})
	})
}

func TestAMistakeInTheTestPanicsWithItsRemedy(t *testing.T) {
	cloud := fake.NewCloud(fake.CloudOptions{})
	taken := cloud.AddInstance(fake.Instance{})
	for want, mistake := range map[string]func(){
		"add it with AddInstance":  func() { cloud.SetState("typo", fake.Stopped) },
		"leave it empty":           func() { cloud.AddInstance(taken) },
		"or zero for no limit":     func() { cloud.Inject(fake.Fault{Times: -1}) },
		"Latency -1s":              func() { cloud.Inject(fake.Fault{Latency: -time.Second}) },
		"RouteQuota is -1":         func() { fake.NewCloud(fake.CloudOptions{RouteQuota: -1}) },
		"use a positive one":       func() { fake.NewQuota(1, 0) },
		`"i-000001" already exist`: func() { fake.NewCluster(taken.Node(), taken.Node()) },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got the panic %q, want one that says %q", got, want)
				}
			}()
			mistake()
		}()
	}
	if !slices.ContainsFunc(cloud.Instances(), func(i fake.Instance) bool { return i.Name == taken.Name }) {
		t.Error("the cloud lost its machine")
	}
}
