package providertest_test

import (
	"context"
	"encoding/json"
	"strings"
	"sync"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

const cacheAllowed = "a cache is used only where it is allowed"

func withoutRefuse(h *providertest.Harness) { h.Refuse = nil }

func caching() interceptor { return cachingFor(10 * time.Second) }

// cachingFor answers a request that it has seen lately from memory.
func cachingFor(life time.Duration) interceptor {
	type entry struct {
		reply any
		at    time.Time
	}
	var entries sync.Map
	return func(_ context.Context, request any, send func() (any, error)) (any, error) {
		key, err := json.Marshal(request)
		if err != nil {
			return nil, err
		}
		if e, ok := entries.Load(string(key)); ok && time.Since(e.(entry).at) < life {
			return e.(entry).reply, nil
		}
		reply, err := send()
		if err == nil {
			entries.Store(string(key), entry{reply, time.Now()})
		}
		return reply, err
	}
}

func lagging(method fake.Operation, lag time.Duration) intercepted {
	return intercepted{fault: fake.Fault{Operations: []fake.Operation{method}, Lag: lag}}
}

func staleFlaws() (flaws []flaw) {
	for _, method := range reads {
		flaws = append(flaws,
			flaw{
				cacheAllowed, string(method) + " answers without the cloud",
				intercepted{method: method, newInterceptor: caching},
			})
	}
	// This takes 40 seconds to learn of a change, although it finds a new machine at once.
	slow := intercepted{method: fake.LookupInstances, newInterceptor: func() interceptor {
		return cachingFor(40 * time.Second)
	}}
	return append(flaws,
		flaw{
			"no machine is fenced on a cached answer", "says without the cloud that",
			intercepted{method: fake.LookupInstances, newInterceptor: caching},
		},
		flaw{"a launch and a termination show in time", "does not show a termination after 30s", slow},
		flaw{"a stop shows in time", "does not show a stop after 30s", slow},
		flaw{"a start shows in time", "does not show a start after 30s", slow},
		flaw{"a new machine is described in time", "cannot describe", lagging(fake.LookupMetadata, time.Minute)},
		flaw{
			"a listing of routes shows writes in time", "does not show a new route",
			lagging(fake.ListRoutes, time.Minute),
		},
		flaw{
			"a listing of resources shows a new one in time", "does not show a new network",
			lagging(fake.ListResources, time.Minute),
		},
	)
}

func TestACacheIsFoundByCountingAlone(t *testing.T) {
	wantFailure(t, intercepted{method: fake.LookupMetadata, newInterceptor: caching}, cacheAllowed,
		"LookupMetadata answers without", withoutRefuse)
}

func TestACacheIsFoundByTimeAlone(t *testing.T) {
	for rule, method := range map[string]fake.Operation{
		"a launch and a termination show in time":        fake.LookupInstances,
		"a stop shows in time":                           fake.LookupInstances,
		"a start shows in time":                          fake.LookupInstances,
		"a listing of routes shows writes in time":       fake.ListRoutes,
		"a listing of resources shows a new one in time": fake.ListResources,
	} {
		t.Run(rule, func(t *testing.T) {
			wantFailure(t, intercepted{method: method, newInterceptor: caching}, rule, "because it has a cache",
				withoutRefuse, uncounted)
		})
	}
}

func TestACacheIsFoundThoughRefusalsGetPastIt(t *testing.T) {
	revalidating := func() interceptor {
		cache := caching()
		return func(ctx context.Context, request any, send func() (any, error)) (any, error) {
			if reply, err := send(); err != nil {
				return reply, err
			}
			return cache(ctx, request, send)
		}
	}
	wantFailure(t, intercepted{method: fake.LookupInstances, newInterceptor: revalidating}, "a start shows in time",
		"it has a cache")
}

// offline describes machines without a request.
type offline struct{ cloud *fake.Cloud }

func (offline) on(cloud *fake.Cloud) cp.CloudProvider { return offline{cloud} }
func (offline) Name() string                          { return "offline" }
func (o offline) Capabilities() cp.Capabilities       { return cp.Capabilities{Metadata: o} }

func (o offline) LookupMetadata(
	_ context.Context, req cp.LookupMetadataRequest,
) (described []cp.InstanceMetadata, _ error) {
	for _, node := range req.Nodes {
		metadata := cp.InstanceMetadata{Err: cp.ErrNotFound}
		for _, instance := range o.cloud.Instances() {
			if instance.Name == node.Name {
				metadata = cp.InstanceMetadata{
					ProviderID: instance.ProviderID, Addresses: instance.Node().Status.Addresses,
				}
			}
		}
		described = append(described, metadata)
	}
	return described, nil
}

func TestMetadataThatNeedsNoCloudIsNoCache(t *testing.T) {
	report, err := check(t, offline{})
	if err != nil {
		t.Error(err)
	}
	wantInReport(t, report, "LookupMetadata needs no cloud")
}

func TestACloudsOwnLagIsReportedAndIsNoCache(t *testing.T) {
	report, err := check(t, intercepted{fault: fake.Fault{Lag: 10 * time.Second}}, withoutRefuse, uncounted)
	if err != nil || !strings.Contains(report, "LookupInstances shows a start after 10.27s.") {
		t.Errorf("got %v, and the report:\n%s", err, report)
	}
}

func TestPatienceDoesNotExcuseMoreLagThanTheRouteControllerBears(t *testing.T) {
	wantFailure(t, lagging(fake.ListRoutes, 90*time.Second), "a listing of routes shows writes in time",
		"keep the lag within 1m0s",
		func(h *providertest.Harness) { h.Patience = 2 * time.Minute })
}
