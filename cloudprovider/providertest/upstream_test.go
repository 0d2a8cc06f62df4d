package providertest_test

import (
	"context"
	"errors"
	"go/format"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// vendor is an upstream provider. Its zero value is sound.
type vendor struct {
	opts upstream.Options
	// base is the provider under its calls. Nil means the fake itself.
	base subject
	// exists and shutdown, unless nil, make the SDK under that method.
	exists, shutdown func() interceptor
	// alsoDown are the fake's words for more states than "stopped" that count as shut down.
	alsoDown []string
	wrapped  bool
}

func (v vendor) on(cloud *fake.Cloud) cp.CloudProvider {
	var base cp.CloudProvider = cloud
	if v.base != nil {
		base = v.base.on(cloud)
	}
	c := vendorCloud{Interface: upstream.To(base)}
	exported, _ := c.Interface.InstancesV2()
	c.instances = vendorInstances{
		exported, throughSDK(base, v.exists), throughSDK(base, v.shutdown), append(v.alsoDown, "stopped"),
	}
	provider := upstream.From(c, v.opts)
	if v.wrapped {
		provider, _ = cp.Wrap(provider, cp.WrapOptions{})
	}
	return provider
}

type lookup func(context.Context, *v1.Node) (cp.InstanceStatus, error)

func throughSDK(base cp.CloudProvider, sdk func() interceptor) lookup {
	i := intercepted{cloud: base.Capabilities()}
	if sdk != nil {
		i.method, i.intercept = fake.LookupInstances, sdk()
	}
	return func(ctx context.Context, node *v1.Node) (cp.InstanceStatus, error) {
		statuses, err := i.LookupInstances(ctx, cp.LookupInstancesRequest{Nodes: []*v1.Node{node}})
		if err != nil {
			return cp.InstanceStatus{}, err
		}
		return statuses[0], nil
	}
}

type vendorCloud struct {
	k8scloud.Interface
	instances vendorInstances
}

func (vendorCloud) ProviderName() string                        { return "vendor" }
func (c vendorCloud) InstancesV2() (k8scloud.InstancesV2, bool) { return c.instances, true }

type vendorInstances struct {
	k8scloud.InstancesV2
	exists, shutdown lookup
	down             []string
}

func (i vendorInstances) InstanceExists(ctx context.Context, node *v1.Node) (bool, error) {
	status, err := i.exists(ctx, node)
	return status.State == cp.InstancePresent || status.State == cp.InstanceStopped, err
}

func (i vendorInstances) InstanceShutdown(ctx context.Context, node *v1.Node) (bool, error) {
	status, err := i.shutdown(ctx, node)
	return slices.Contains(i.down, status.Detail), err
}

// advice returns the options at the end of a report, which must be Go.
func advice(t *testing.T, report string) string {
	t.Helper()
	_, fields, _ := strings.Cut(report, "\nccm.Options{")
	options := "ccm.Options{" + fields
	if _, err := format.Source([]byte("var _ = " + options)); err != nil {
		t.Errorf("the report does not end with Go: %v\n%s", err, report)
	}
	return options
}

func TestASoundUpstreamProviderIsAdvisedToUseEverything(t *testing.T) {
	const want = `ccm.Options{
	Upstream: upstream.Options{
		// InstanceShutdown is fresh, and true only for a machine that has stopped.
		TrustShutdown: true,
		// To fence the Nodes of terminated machines, write an Upstream.Refine.
	},
	// The provider found machines whose provider IDs do not start with its name, "vendor".
	ProviderIDSchemes: []string{"fake"},
	// Ensuring and deleting a load balancer can be repeated.
	LoadBalancers: true,
}
`
	for _, wrapped := range []bool{false, true} {
		report, err := check(t, vendor{opts: upstream.Options{LoadBalancers: true}, wrapped: wrapped})
		if got := advice(t, report); err != nil || got != want {
			t.Errorf("got %v, and the advice:\n%s", err, got)
		}
	}
}

func TestTrustShutdownIsAdvisedOnlyOnFullEvidence(t *testing.T) {
	whole := func(*providertest.Harness) {}
	for want, tc := range map[string]struct {
		provider vendor
		harness  harnessEdit
	}{
		"was skipped: set Harness.Stop.":     {harness: func(h *providertest.Harness) { h.Stop = nil }},
		"set Harness.Stop and Harness.Start": {harness: func(h *providertest.Harness) { h.Start = nil }},
		"set Harness.BeginStop":              {harness: func(h *providertest.Harness) { h.BeginStop = nil }},
		"set Harness.Suspend":                {harness: func(h *providertest.Harness) { h.Suspend = nil }},
		"set Harness.Refuse or": {harness: func(h *providertest.Harness) {
			h.Refuse, h.CountRequests = nil, nil
		}},
		"true for a machine that is still stopping": {vendor{alsoDown: []string{"stopping"}}, whole},
		"true for a machine that is suspended":      {vendor{alsoDown: []string{"suspended"}}, whole},
		"is late to show a stop":                    {vendor{shutdown: caching}, whole},
		// The harness takes longer to act than the cache lasts.
		"answers from a cache": {vendor{shutdown: caching}, func(h *providertest.Harness) {
			h.Stop, h.Start = slowly(h.Stop), slowly(h.Start)
		}},
	} {
		t.Run(want, func(t *testing.T) {
			report, err := check(t, tc.provider, tc.harness)
			options := advice(t, report)
			if err != nil || strings.Contains(options, "TrustShutdown: true") || !strings.Contains(options, want) {
				t.Errorf("got %v, and the advice:\n%s", err, options)
			}
		})
	}
	report, _ := check(t, vendor{}, func(h *providertest.Harness) {
		h.Suspend = func(context.Context, *v1.Node) error { return errors.ErrUnsupported }
	})
	wantInReport(t, report, "the cloud has no such state", "TrustShutdown: true")
}

func slowly(act func(context.Context, *v1.Node) error) func(context.Context, *v1.Node) error {
	return func(ctx context.Context, node *v1.Node) error {
		defer time.Sleep(time.Minute)
		return act(ctx, node)
	}
}

func TestAStaleAnswerThatFencesIsABreach(t *testing.T) {
	const start, cached = "a start shows in time", "no machine is fenced on a cached answer"
	trusted := vendor{opts: upstream.Options{TrustShutdown: true}, shutdown: caching}
	wantFailure(t, trusted, start,
		"for 10.27s after a start, its answer lets the machine be fenced; unset TrustShutdown", withoutRefuse,
		uncounted)
	wantFailure(t, trusted, "a stop shows in time", "stale by 10.27s", withoutRefuse, uncounted,
		func(h *providertest.Harness) { h.Start = nil })
	wantFailure(t, trusted, cached, "TrustShutdown is set, but InstanceShutdown answers from a cache", uncounted)
	wantFailure(t, trusted, cached, "answers from a cache", withoutRefuse, func(h *providertest.Harness) {
		h.Stop = nil
	})
	wantFailure(t, vendor{opts: trusted.opts, base: lagging(fake.LookupInstances, 2*time.Second)}, start,
		"unset TrustShutdown")

	refined := vendor{shutdown: caching, opts: upstream.Options{
		Refine: func(_ context.Context, _ *v1.Node, status cp.InstanceStatus) cp.InstanceStatus {
			status.MayResume = false
			return status
		},
	}}
	wantFailure(t, refined, start, "clear MayResume in Refine only on a fresh answer")
}

func TestAnUpstreamProviderIsGivenRemediesThatItHas(t *testing.T) {
	hasty := vendor{opts: upstream.Options{TrustShutdown: true}, alsoDown: []string{"stopping"}}
	wantFailure(t, hasty, "a stopping machine may still write", "unset TrustShutdown")
	kindless := vendor{base: flawed{err: withoutKind}}
	wantFailure(t, kindless, "a denial has its kind", "or set Harness.ErrorsLackKinds")
	report, _ := check(t, kindless, func(h *providertest.Harness) { h.ErrorsLackKinds = true })
	wantInReport(t, report, "ok    a denial has its kind\n        Some errors had no kind")
}

func TestAnUpstreamProvidersRetriesAreFoundInEachMethod(t *testing.T) {
	sdk := retrying(cp.ErrThrottled, 6, time.Second)
	wantFailure(t, vendor{shutdown: sdk}, notRepeated, "InstanceShutdown took 5s", uncounted)

	// The cache answers at first, and hides the SDK under it.
	cachedSDK := func() interceptor {
		cache, retry := caching(), sdk()
		return func(ctx context.Context, request any, send func() (any, error)) (any, error) {
			return cache(ctx, request, func() (any, error) { return retry(ctx, request, send) })
		}
	}
	wantFailure(t, vendor{exists: cachedSDK, shutdown: cachedSDK}, notRepeated, "InstanceExists sent 6 requests")
}

func TestTheAdviceFollowsWhatWasSeen(t *testing.T) {
	balancing := upstream.Options{LoadBalancers: true}
	slow := func(method fake.Operation, latency time.Duration) subject {
		return intercepted{fault: fake.Fault{Operations: []fake.Operation{method}, Latency: latency}}
	}
	swallowing := func() interceptor {
		return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
			reply, _ := send()
			return reply, nil
		}
	}
	for want, provider := range map[string]vendor{
		"ConfirmAfter: 20 * time.Second,": {exists: caching},
		"MinNodeAge: 360 * time.Second,":  {base: lagging(fake.LookupInstances, 3*time.Minute)},
		"which is not known":              {base: lagging(fake.LookupInstances, time.Hour)},
		"CallTimeout: 360 * time.Second,": {base: slow(fake.CreateRoute, 3*time.Minute)},
		"LoadBalancerTimeout: 2400 * time.Second,": {base: slow(fake.EnsureLoadBalancer, 20*time.Minute),
			opts: balancing},
		"RouteMaxInFlight: 1,":        {base: flawed{create: rewriteTable}},
		"Have Upstream.Classify give": {base: flawed{err: withoutKind}},
		"LoadBalancers was not tried": {},
		"out of ProviderIDSchemes": {base: calling("terminated",
			cp.InstanceStatus{State: cp.InstancePresent})},
		"Leave LoadBalancers off: DeleteLoadBalancer reports success": {
			base: intercepted{method: fake.DeleteLoadBalancer, newInterceptor: swallowing}, opts: balancing,
		},
		"Leave LoadBalancers off for now": {
			base: intercepted{
				fault: fake.Fault{Operations: []fake.Operation{fake.UpdateLoadBalancer}, Err: cp.ErrInvalid},
			}, opts: balancing,
		},
	} {
		t.Run(want, func(t *testing.T) {
			report, _ := check(t, provider, func(h *providertest.Harness) { h.Patience = 4 * time.Minute })
			wantInReport(t, advice(t, report), want)
		})
	}
}
