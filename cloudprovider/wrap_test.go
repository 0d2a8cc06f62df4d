package cloudprovider_test

import (
	"context"
	"errors"
	"io"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// scripted is a provider whose route writes and lookups are functions.
type scripted struct {
	write  func(context.Context) error
	lookup func([]*v1.Node) ([]cloudprovider.InstanceStatus, error)
}

func (scripted) Name() string { return "scripted" }

func (s scripted) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{Routes: s, Instances: s, MaxBatch: 2}
}

func (scripted) ListRoutes(context.Context, cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	return nil, nil
}

func (s scripted) CreateRoute(ctx context.Context, _ cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	return cloudprovider.Route{}, s.write(ctx)
}

func (s scripted) DeleteRoute(ctx context.Context, _ cloudprovider.DeleteRouteRequest) error {
	return s.write(ctx)
}

func (s scripted) LookupInstances(_ context.Context, req cloudprovider.LookupInstancesRequest) ([]cloudprovider.InstanceStatus, error) {
	return s.lookup(req.Nodes)
}

func wrap(t *testing.T, s scripted, opts cloudprovider.WrapOptions) cloudprovider.Capabilities {
	t.Helper()
	wrapped, err := cloudprovider.Wrap(s, opts)
	if err != nil {
		t.Fatal(err)
	}
	return wrapped.Capabilities()
}

func create(ctx context.Context, c cloudprovider.Capabilities, destination string) error {
	_, err := c.Routes.CreateRoute(ctx, cloudprovider.CreateRouteRequest{Destination: netip.MustParsePrefix(destination)})
	return err
}

func named(names ...string) (req cloudprovider.LookupInstancesRequest) {
	for _, name := range names {
		req.Nodes = append(req.Nodes, &v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}})
	}
	return req
}

func TestWrapRefusesBadOptions(t *testing.T) {
	for want, opts := range map[string]cloudprovider.WrapOptions{
		"CallTimeout is -1s":       {CallTimeout: -time.Second},
		"MaxCallsPerSecond is -1":  {MaxCallsPerSecond: -1},
		"MaxCallsPerSecond is NaN": {MaxCallsPerSecond: math.NaN()},
	} {
		if _, err := cloudprovider.Wrap(scripted{}, opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if _, err := cloudprovider.Wrap(nil, cloudprovider.WrapOptions{}); err == nil {
		t.Error("a nil provider was accepted")
	}
}

func TestWrapWrapsOnceAndAddsNoCapability(t *testing.T) {
	once, _ := cloudprovider.Wrap(scripted{}, cloudprovider.WrapOptions{})
	if twice, _ := cloudprovider.Wrap(once, cloudprovider.WrapOptions{}); twice != once {
		t.Error("a wrapped provider got a second limiter")
	}
	if c := once.Capabilities(); c.Routes == nil || c.Metadata != nil || c.Disks != nil || c.Resources != nil {
		t.Errorf("got capabilities %+v, want the provider's own", c)
	}
}

// described is a provider that says no more than its capabilities.
type described cloudprovider.Capabilities

func (described) Name() string                               { return "described" }
func (d described) Capabilities() cloudprovider.Capabilities { return cloudprovider.Capabilities(d) }

func TestWrapPassesOnTheRegionAndAValidQuota(t *testing.T) {
	own := described{MaxBatch: 1, Region: "north", RouteQuota: cloudprovider.RouteQuota{Limit: 7, PerFamily: true, Source: "x"}}
	if wrapped, err := cloudprovider.Wrap(own, cloudprovider.WrapOptions{}); err != nil || wrapped.Capabilities() != own.Capabilities() {
		t.Errorf("got %+v, %v; want %+v", wrapped, err, own)
	}
	own.RouteQuota.Limit = -1
	if _, err := cloudprovider.Wrap(own, cloudprovider.WrapOptions{}); err == nil || !strings.Contains(err.Error(), "RouteQuota of -1") {
		t.Errorf("got %v, want the quota refused", err)
	}
}

func TestAHungCallEndsAtItsDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := wrap(t, scripted{write: func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }}, cloudprovider.WrapOptions{})
		start := time.Now()
		err := create(t.Context(), c, "10.0.0.0/24")
		if !errors.Is(err, context.DeadlineExceeded) || cloudprovider.KindOf(err) != nil || time.Since(start) != 5*time.Minute {
			t.Errorf("got %v after %v, want a deadline error of no kind after 5m", err, time.Since(start))
		}
	})
}

func TestAWriteThatIgnoresItsDeadlineIsNotOvertaken(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		takes := make(chan time.Duration, 4)
		for _, d := range []time.Duration{time.Hour, 0, 0, 0} {
			takes <- d
		}
		c := wrap(t, scripted{write: func(context.Context) error { time.Sleep(<-takes); return nil }}, cloudprovider.WrapOptions{})
		if err := create(t.Context(), c, "10.0.0.0/24"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("the hung write: got %v, want a deadline error", err)
		}
		if err := create(t.Context(), c, "10.0.0.0/24"); err == nil || cloudprovider.KindOf(err) != nil {
			t.Errorf("the same destination meanwhile: got %v, want an error of no kind", err)
		}
		if err := create(t.Context(), c, "10.0.1.0/24"); err != nil {
			t.Errorf("another destination meanwhile: %v", err)
		}
		time.Sleep(time.Hour)
		if err := create(t.Context(), c, "10.0.0.0/24"); err != nil {
			t.Errorf("the same destination afterwards: %v", err)
		}
	})
}

func TestThrottledWritesHoldUpNoReadAndArePlannedAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		writes := 0
		c := wrap(t, scripted{write: func(context.Context) error { writes++; return cloudprovider.Throttled(io.EOF, time.Hour) }}, cloudprovider.WrapOptions{})
		start := time.Now()
		_ = create(t.Context(), c, "10.0.0.0/24")
		if _, err := c.Routes.ListRoutes(t.Context(), cloudprovider.ListRoutesRequest{}); err != nil || time.Since(start) != 0 {
			t.Errorf("the listing ended after %v with %v, want it at once", time.Since(start), err)
		}
		ctx := call.With(t.Context(), call.Options{Wanted: func() bool { return time.Since(start) < time.Minute }})
		if err := create(ctx, c, "10.0.1.0/24"); !errors.Is(err, call.ErrUnwanted) || writes != 1 {
			t.Errorf("got %v after %d writes, want the second dropped after its wait", err, writes)
		}
	})
}

func TestOnlyFirstFailuresSlowTheLane(t *testing.T) {
	for class, slowed := range map[call.Class]bool{call.First: true, call.Background: true, call.Retry: false} {
		synctest.Test(t, func(t *testing.T) {
			c := wrap(t, scripted{write: func(context.Context) error { return io.EOF }}, cloudprovider.WrapOptions{})
			start := time.Now()
			for range 51 {
				_ = create(call.With(t.Context(), call.Options{Class: class}), c, "10.0.0.0/24")
			}
			if took := time.Since(start); (took > time.Second) != slowed {
				t.Errorf("class %d: 51 failures took %v", class, took)
			}
		})
	}
}

func TestABadBatchFailsAloneAndIsNeverAnAnswer(t *testing.T) {
	gone := cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone}
	c := wrap(t, scripted{lookup: func(nodes []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
		switch nodes[0].Name {
		case "panics":
			panic("boom")
		case "short":
			return []cloudprovider.InstanceStatus{gone}, nil
		case "fails":
			return []cloudprovider.InstanceStatus{gone, gone}, io.EOF
		}
		return []cloudprovider.InstanceStatus{{State: cloudprovider.InstanceGone, Err: io.EOF}, gone}, nil
	}}, cloudprovider.WrapOptions{})
	ctx := klog.NewContext(t.Context(), klog.Logger{})

	got, err := c.Instances.LookupInstances(ctx, named("panics", "", "short", "", "fails", "", "half", "gone"))
	if err != nil || len(got) != 8 || got[7] != gone {
		t.Fatalf("got %v, %v; want eight answers of which the last is Gone", got, err)
	}
	if i := slices.IndexFunc(got[:7], func(s cloudprovider.InstanceStatus) bool {
		return s.State != cloudprovider.InstanceUnknown || s.Err == nil
	}); i >= 0 {
		t.Errorf("answer %d is %+v, want Unknown with an error", i, got[i])
	}
	if _, err := c.Instances.LookupInstances(ctx, named("panics")); err == nil || !strings.Contains(err.Error(), "boom") {
		t.Errorf("got %v, want the panic as an error", err)
	}
}

func TestThrottlingInsideABatchReachesLimiterAndMetrics(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	s := scripted{lookup: func([]*v1.Node) ([]cloudprovider.InstanceStatus, error) {
		return []cloudprovider.InstanceStatus{{State: cloudprovider.InstancePresent}, {Err: cloudprovider.ErrThrottled}}, nil
	}}
	for range 2 { // Registering twice is harmless.
		_, _ = wrap(t, s, cloudprovider.WrapOptions{Registerer: registry}).Instances.LookupInstances(t.Context(), named("a", "b"))
	}
	if err := testutil.GatherAndCompare(registry, strings.NewReader(`
# HELP ccmkit_cloud_calls_total Calls of the cloud provider, by operation and result.
# TYPE ccmkit_cloud_calls_total counter
ccmkit_cloud_calls_total{operation="LookupInstances",provider="scripted",result="throttled"} 2
# HELP ccmkit_cloud_limiter_rate Calls a second that the limiter allows now, by lane.
# TYPE ccmkit_cloud_limiter_rate gauge
ccmkit_cloud_limiter_rate{lane="disk_write",provider="scripted"} 50
ccmkit_cloud_limiter_rate{lane="read",provider="scripted"} 25
ccmkit_cloud_limiter_rate{lane="resource_delete",provider="scripted"} 50
ccmkit_cloud_limiter_rate{lane="route_write",provider="scripted"} 50
`), "ccmkit_cloud_calls_total", "ccmkit_cloud_limiter_rate"); err != nil {
		t.Error(err)
	}
}
