package providertest_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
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
	deleted  func(error) error
	retries  bool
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
	for f.retries && errors.Is(err, cp.ErrThrottled) {
		time.Sleep(time.Second)
		statuses, err = f.cloud.Capabilities().Instances.LookupInstances(ctx, req)
	}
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
	return through(f.deleted, through(f.err, f.cloud.Capabilities().Routes.DeleteRoute(ctx, req)))
}

func (f flawed) check(t *testing.T, errorsLackKinds bool) (err error) {
	synctest.Test(t, func(t *testing.T) {
		f.cloud = fake.NewCloud(fake.CloudOptions{})
		h := harnessFor(f.cloud)
		h.ErrorsLackKinds = errorsLackKinds
		err = providertest.Check(t.Context(), f, h)
	})
	return err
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

func TestALookupsFlawIsNamedWithItsRemedy(t *testing.T) {
	gone, stopped := cp.InstanceStatus{State: cp.InstanceGone}, cp.InstanceStatus{State: cp.InstanceStopped}
	testFlaws(t, []flaw{
		{"stopped is gone", calling("stopped", gone), "is Gone, want Stopped; a machine that is powered off still exists"},
		{"stopping is stopped", calling("stopping", stopped), "after BeginStop, LookupInstances says"},
		{"suspended is stopped", calling("suspended", stopped), "or InstanceStopped with MayResume"},
		{"terminated is stopped", calling("terminated", stopped), "even while the cloud still lists it"},
		{"not found is terminated", calling("not found", cp.InstanceStatus{State: cp.InstanceGone, Terminated: true}), "never existed is Terminated"},
		{"foreign is gone", calling("Foreign", gone), "report InstanceForeign, or set MayBeForeign"},
		{"an error is gone", flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
			if err != nil {
				return []cp.InstanceStatus{gone}, nil
			}
			return s, nil
		}}, "says that a running machine is Gone although the cloud refuses it"},
		{"answers out of order", flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
			slices.Reverse(s)
			return s, err
		}}, "answer in the request's order"},
		{"the missing are left out", flawed{statuses: func(s []cp.InstanceStatus, err error) ([]cp.InstanceStatus, error) {
			return slices.DeleteFunc(s, func(s cp.InstanceStatus) bool { return s.Detail == "not found" }), err
		}}, "gave 4 answers about 5 Nodes"},
		{"changes its Nodes", flawed{nodes: func(nodes []*v1.Node) { nodes[0].Labels = nil }}, "changed its request"},
		{"panics", flawed{nodes: func([]*v1.Node) { panic("oops") }}, "panic: oops; return an error instead"},
		{"ignores its context", flawed{ctx: context.WithoutCancel}, "LookupInstances was still running 30s after its deadline"},
		{"retries", flawed{retries: true}, "do not retry, since that hides throttling"},
		{"no addresses", flawed{metadata: func(_ cp.LookupMetadataRequest, m *cp.InstanceMetadata) { m.Addresses = nil }}, "has no addresses"},
		{"a URL for a zone", flawed{metadata: func(_ cp.LookupMetadataRequest, m *cp.InstanceMetadata) { m.Zone = "zones/a" }}, "would refuse the labels"},
		{"addresses move", flawed{metadata: func(req cp.LookupMetadataRequest, m *cp.InstanceMetadata) {
			if req.AddressesOnly {
				slices.Reverse(m.Addresses)
			}
		}}, "in the same order"},
		{"no kinds", flawed{err: withoutKind}, `does not return the kind "throttled"`},
	})
}

func TestARoutesFlawIsNamedWithItsRemedy(t *testing.T) {
	testFlaws(t, []flaw{
		{"IPv6 is not listed", listing(func(r *cp.Route) bool { return r.Destination.Addr().Is4() }), "list every page and IP family"},
		{"blackholes are not listed", listing(func(r *cp.Route) bool { return !r.Blackhole }), "or it is never deleted"},
		{"no targets", listing(func(r *cp.Route) bool { r.Target = cp.RouteTarget{}; return true }), "list the target's provider ID or Node name"},
		{"a useless handle", listing(func(r *cp.Route) bool { r.Handle = cp.RouteName("x"); return true }), "put all that a delete needs into the handle"},
		{"a failed listing is empty", flawed{listed: func(r []cp.Route, _ error) ([]cp.Route, error) { return r, nil }}, "ListRoutes leaves out a route that exists"},
		{"taken is success", flawed{created: func(r cp.Route, err error) (cp.Route, error) {
			if errors.Is(err, cp.ErrAlreadyExists) {
				return r, nil
			}
			return r, err
		}}, "return ErrAlreadyExists if another target has the destination"},
		{"taken has no kind", flawed{err: withoutKind}, "for a route that exists, return nil or ErrAlreadyExists"},
		{"gone before has no kind", flawed{deleted: withoutKind}, "for a route that is gone, return nil or ErrNotFound"},
		{"every failure is not found", flawed{deleted: func(err error) error { return cp.WithKind(err, cp.ErrNotFound) }}, "give it no kind, since the outcome is unknown"},
		{"a failed delete is success", flawed{deleted: func(error) error { return nil }}, "DeleteRoute reports success although the cloud refuses it"},
		{"needs a provider ID", flawed{create: func(_ *fake.Cloud, req *cp.CreateRouteRequest) func() {
			req.Target.NodeName = ""
			return func() {}
		}}, "find a target that has no provider ID"},
		{"rewrites the whole table", flawed{create: rewriteTable}, "of which none may undo another"},
	})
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

type flaw struct {
	name     string
	provider flawed
	want     string
}

func testFlaws(t *testing.T, flaws []flaw) {
	for _, f := range flaws {
		t.Run(f.name, func(t *testing.T) { wantBreach(t, f.provider.check(t, false), f.want) })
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
	if err := modest.check(t, true); err != nil {
		t.Error(err)
	}
}
