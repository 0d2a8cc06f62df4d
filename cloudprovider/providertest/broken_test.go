package providertest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// flawed is the fake with a flaw. Each field may be nil.
type flawed struct {
	cloud *fake.Cloud

	ctx      func(context.Context) context.Context
	err      func(error) error
	nodes    func([]*v1.Node)
	status   func(*cp.InstanceStatus)
	statuses func([]cp.InstanceStatus, error) ([]cp.InstanceStatus, error)
	metadata func(cp.LookupMetadataRequest, *cp.InstanceMetadata)
	listed   func([]cp.Route, error) ([]cp.Route, error)
	create   func(*fake.Cloud, *cp.CreateRouteRequest) (done func())
	created  func(cp.Route, error) (cp.Route, error)
	delete   func(*fake.Cloud, cp.Route)
	deleted  func(error) error
}

func (f flawed) Name() string { return "flawed" }

func (f flawed) Capabilities() cp.Capabilities {
	return cp.Capabilities{Routes: f, Instances: f, Metadata: f}
}

func through[T any](flaw func(T) T, value T) T {
	if flaw == nil {
		return value
	}
	return flaw(value)
}

func throughResult[T any](flaw func(T, error) (T, error), value T, err error) (T, error) {
	if flaw == nil {
		return value, err
	}
	return flaw(value, err)
}

func (f flawed) LookupInstances(ctx context.Context, req cp.LookupInstancesRequest) ([]cp.InstanceStatus, error) {
	if f.nodes != nil {
		f.nodes(req.Nodes)
	}
	statuses, err := f.cloud.Capabilities().Instances.LookupInstances(through(f.ctx, ctx), req)
	for i := 0; f.status != nil && i < len(statuses); i++ {
		f.status(&statuses[i])
	}
	return throughResult(f.statuses, statuses, through(f.err, err))
}

func (f flawed) LookupMetadata(ctx context.Context, req cp.LookupMetadataRequest) ([]cp.InstanceMetadata, error) {
	described, err := f.cloud.Capabilities().Metadata.LookupMetadata(ctx, req)
	for i := range described {
		described[i].Err = through(f.err, described[i].Err)
		if f.metadata != nil {
			f.metadata(req, &described[i])
		}
	}
	return described, through(f.err, err)
}

func (f flawed) ListRoutes(ctx context.Context, req cp.ListRoutesRequest) ([]cp.Route, error) {
	routes, err := f.cloud.Capabilities().Routes.ListRoutes(ctx, req)
	return throughResult(f.listed, routes, through(f.err, err))
}

func (f flawed) CreateRoute(ctx context.Context, req cp.CreateRouteRequest) (cp.Route, error) {
	if f.create != nil {
		defer f.create(f.cloud, &req)()
	}
	route, err := f.cloud.Capabilities().Routes.CreateRoute(ctx, req)
	return throughResult(f.created, route, through(f.err, err))
}

func (f flawed) DeleteRoute(ctx context.Context, req cp.DeleteRouteRequest) error {
	if f.delete != nil {
		f.delete(f.cloud, req.Route)
	}
	return through(f.deleted, through(f.err, f.cloud.Capabilities().Routes.DeleteRoute(ctx, req)))
}

func (f flawed) on(cloud *fake.Cloud) cp.CloudProvider {
	f.cloud = cloud
	return f
}

func withoutKind(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

// calling makes the provider give another answer for the fake's word for a state.
func calling(detail string, instead cp.InstanceStatus) flawed {
	return flawed{status: func(s *cp.InstanceStatus) {
		if s.Detail == detail || s.State.String() == detail {
			*s = instead
		}
	}}
}

func listing(keep func(*cp.Route) bool) flawed {
	return flawed{listed: func(routes []cp.Route, err error) ([]cp.Route, error) {
		var kept []cp.Route
		for _, route := range routes {
			if keep(&route) {
				kept = append(kept, route)
			}
		}
		return kept, err
	}}
}

func lookupFlaws() []flaw {
	gone, stopped := cp.InstanceStatus{State: cp.InstanceGone}, cp.InstanceStatus{State: cp.InstanceStopped}
	const running, separate = "a running machine is present", "each Node gets its own status"
	const usable = "a machine's metadata can initialize its Node"
	return []flaw{
		{running, "find a machine by its Node's provider ID", calling("running", gone)},
		{running, "changed its request", flawed{nodes: func(nodes []*v1.Node) { nodes[0].Labels = nil }}},
		{running, "panic: oops; return an error instead", flawed{nodes: func([]*v1.Node) { panic("oops") }}},
		{"a stopped machine is not gone", "is Gone, want Stopped; a machine that is powered off still exists",
			calling("stopped", gone)},
		{"a stopping machine may still write", "after BeginStop, LookupInstances says", calling("stopping", stopped)},
		{"a suspended machine may resume", "or InstanceStopped with MayResume", calling("suspended", stopped)},
		{"a terminated machine is gone", "even while the cloud still lists it", calling("terminated", stopped)},
		{separate, "never existed is Terminated",
			calling("not found", cp.InstanceStatus{State: cp.InstanceGone, Terminated: true})},
		{separate, "report InstanceForeign, or set MayBeForeign", calling("Foreign", gone)},
		{separate, "Node is Present", calling("Foreign", cp.InstanceStatus{State: cp.InstancePresent})},
		{separate, "answer in the request's order",
			flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
				slices.Reverse(s)
				return s, err
			}}},
		{separate, "gave 4 answers about 5 Nodes",
			flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
				return slices.DeleteFunc(s, func(s cp.InstanceStatus) bool { return s.Detail == "not found" }), err
			}}},
		{usable, "has no addresses", flawed{metadata: func(_ cp.LookupMetadataRequest, m *cp.InstanceMetadata) {
			m.Addresses = nil
		}}},
		{usable, "would refuse the labels", flawed{metadata: func(_ cp.LookupMetadataRequest, m *cp.InstanceMetadata) {
			m.Zone = "zones/a"
		}}},
		{usable, "in the same order", flawed{metadata: func(req cp.LookupMetadataRequest, m *cp.InstanceMetadata) {
			if req.AddressesOnly {
				slices.Reverse(m.Addresses)
			}
		}}},
		{"each Node gets its own metadata", "give it the kind ErrNotFound", flawed{err: withoutKind}},
	}
}

func routeFlaws() []flaw {
	const roundTrip = "a route is listed until it is deleted"
	takenIsSuccess := flawed{created: func(r cp.Route, err error) (cp.Route, error) {
		if errors.Is(err, cp.ErrAlreadyExists) {
			return r, nil
		}
		return r, err
	}}
	deletesFirst := flawed{create: func(cloud *fake.Cloud, req *cp.CreateRouteRequest) func() {
		cloud.RemoveRoutes(req.Destination)
		return func() {}
	}}
	return []flaw{
		{roundTrip, "list every page and IP family", listing(func(r *cp.Route) bool {
			return r.Destination.Addr().Is4()
		})},
		{roundTrip, "list the target's provider ID or Node name", listing(func(r *cp.Route) bool {
			r.Target = cp.RouteTarget{}
			return true
		})},
		{roundTrip, "put all that a delete needs into the handle", listing(func(r *cp.Route) bool {
			r.Handle = cp.RouteName("x")
			return true
		})},
		{roundTrip, "for a route that is gone, return nil or ErrNotFound", flawed{deleted: withoutKind}},
		{"a route can be deleted as it was created", "describe the route as a listing would",
			flawed{created: func(r cp.Route, err error) (cp.Route, error) {
				return cp.Route{Handle: r.Handle}, err
			}}},
		{"a Node with no provider ID can be routed", "find a target that has no provider ID",
			flawed{create: func(_ *fake.Cloud, req *cp.CreateRouteRequest) func() {
				req.Target.NodeName = ""
				return func() {}
			}}},
		{"creating a route twice is harmless", "for a route that exists, return nil or ErrAlreadyExists",
			flawed{err: withoutKind}},
		{"a taken destination is no false success", "return ErrAlreadyExists if another target has the destination",
			takenIsSuccess},
		{"a route is kept on request", "CreateRoute with KeepExisting succeeded", deletesFirst},
		{"a route is not given up for a machine that is gone", "is not listed", deletesFirst},
		{"a route is not given up for a machine that is gone", "check the target before the destination",
			flawed{created: func(r cp.Route, err error) (cp.Route, error) {
				return r, cp.WithKind(err, cp.ErrAlreadyExists)
			}}},
		{"a unique handle deletes no later route", "whose UniqueHandle was set",
			flawed{delete: func(cloud *fake.Cloud, r cp.Route) {
				cloud.RemoveRoutes(r.Destination)
			}}},
		{"a route outlives its machine", "or it is never deleted", listing(func(r *cp.Route) bool {
			return !r.Blackhole
		})},
		{"calls may run at once", "of which none may undo another", flawed{create: rewriteTable}},
	}
}

func failureFlaws() []flaw {
	const cancelled, throttled = "a cancelled call gives no false answer", "throttling has its kind"
	errorIsGone := flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
		if err != nil {
			return []cp.InstanceStatus{{State: cp.InstanceGone}}, nil
		}
		return s, nil
	}}
	return []flaw{
		{cancelled, "ListRoutes leaves out a route that exists",
			flawed{listed: func(r []cp.Route, _ error) ([]cp.Route, error) { return r, nil }}},
		{"a call returns when its context ends", "LookupInstances was still running 30s after its deadline",
			flawed{ctx: context.WithoutCancel}},
		{throttled, "says that a running machine is Gone although the cloud refuses it", errorIsGone},
		{throttled, "DeleteRoute reports success although the cloud refuses it", flawed{deleted: func(error) error {
			return nil
		}}},
		{throttled, `does not return the kind "throttled"`, flawed{err: withoutKind}},
		{"a denial has its kind", `does not return the kind "denied"`, flawed{err: withoutKind}},
		{"an internal error has no kind", "give it no kind, since the outcome is unknown",
			flawed{deleted: func(err error) error {
				return cp.WithKind(err, cp.ErrNotFound)
			}}},
	}
}

// rewriteTable loses the routes that others create while this one is being created.
func rewriteTable(cloud *fake.Cloud, req *cp.CreateRouteRequest) func() {
	read := cloud.Routes()
	time.Sleep(time.Second)
	return func() {
		for _, route := range cloud.Routes() {
			known := slices.ContainsFunc(read, func(r cp.Route) bool { return r.Destination == route.Destination })
			if !known && route.Destination != req.Destination {
				cloud.RemoveRoutes(route.Destination)
			}
		}
	}
}

func TestAProviderThatKnowsLittlePasses(t *testing.T) {
	modest := flawed{
		err:     withoutKind,
		created: func(_ cp.Route, err error) (cp.Route, error) { return cp.Route{}, err },
		status: func(s *cp.InstanceStatus) {
			if s.State == cp.InstanceGone || s.State == cp.InstanceForeign {
				*s = cp.InstanceStatus{State: cp.InstanceGone, MayBeForeign: true}
			}
		},
	}
	if _, err := check(t, modest, func(h *providertest.Harness) { h.ErrorsLackKinds = true }); err != nil {
		t.Error(err)
	}
}

// The first release let CreateRoute replace any route, before it looked at the target.
func TestAProviderOfTheFirstReleaseIsOnlyWarned(t *testing.T) {
	replacing := flawed{create: func(cloud *fake.Cloud, req *cp.CreateRouteRequest) func() {
		cloud.RemoveRoutes(req.Destination)
		return func() {}
	}}
	report, err := check(t, replacing)
	if err != nil {
		t.Error(err)
	}
	wantInReport(t, report, " 0 failed, 2 warned, ")
}

func TestAFinishedCallMayIgnoreItsContext(t *testing.T) {
	heedless := func(call powerFlaw) powerFlaw {
		return func(ctx context.Context, cloud *fake.Cloud, req cp.StopInstanceRequest) error {
			return call(context.WithoutCancel(ctx), cloud, req)
		}
	}
	provider := flawedPower{check: heedless(rightCheck), stop: heedless(rightStop)}
	if _, err := check(t, provider, func(h *providertest.Harness) { h.Hang = nil }); err != nil {
		t.Error(err)
	}
}
