package providertest_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

const notRepeated = "a refused call is not repeated"

var (
	reads = []fake.Operation{
		fake.LookupInstances, fake.LookupMetadata, fake.ListRoutes, fake.LookupDisks, fake.GetLoadBalancer,
		fake.ListResources, fake.LookupResources,
	}
	methods = append([]fake.Operation{
		fake.CreateRoute, fake.DeleteRoute, fake.AttachDisk, fake.DetachDisk, fake.CheckStop, fake.StopInstance,
		fake.EnsureLoadBalancer, fake.UpdateLoadBalancer, fake.DeleteLoadBalancer, fake.DeleteResources,
	}, reads...)
)

func uncounted(h *providertest.Harness) { h.CountRequests = nil }

// retrying repeats a request that fails with a kind, and in the end returns its error.
func retrying(kind error, attempts int, pause time.Duration) func() interceptor {
	return func() interceptor {
		return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
			reply, err := send()
			for n := 1; n < attempts && err != nil && errors.Is(cp.KindOf(err), kind); n++ {
				time.Sleep(pause)
				reply, err = send()
			}
			return reply, err
		}
	}
}

func retryingAnything() interceptor {
	return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
		reply, err := send()
		for n := 1; n < 3 && err != nil; n++ {
			time.Sleep(time.Second)
			reply, err = send()
		}
		return reply, err
	}
}

func retryFlaws() (flaws []flaw) {
	for _, method := range methods {
		want := "on throttling, " + string(method) + " sent 2 requests (any), where a success takes 1"
		flaws = append(flaws,
			flaw{notRepeated, want, intercepted{method: method, newInterceptor: retrying(cp.ErrThrottled, 2, 0)}})
	}
	return append(flaws,
		flaw{
			notRepeated, "on an internal error, CreateRoute sent 3",
			intercepted{method: fake.CreateRoute, newInterceptor: retrying(nil, 3, 0)},
		},
		flaw{
			notRepeated, "on throttling, ListRoutes sent 3",
			intercepted{method: fake.ListRoutes, newInterceptor: retryingAnything},
		},
	)
}

func TestRetriesAreFoundByTimeAlone(t *testing.T) {
	for _, method := range methods {
		t.Run(string(method), func(t *testing.T) {
			provider := intercepted{method: method, newInterceptor: retrying(cp.ErrThrottled, 2, 20*time.Millisecond)}
			wantFailure(t, provider, notRepeated, string(method)+" took 20ms, where one attempt takes 0s", uncounted)
		})
	}
	t.Run("no pause, on a slow cloud", func(t *testing.T) {
		provider := intercepted{
			method: fake.ListRoutes, newInterceptor: retrying(cp.ErrThrottled, 2, 0),
			fault: fake.Fault{Latency: time.Second},
		}
		wantFailure(t, provider, notRepeated, "ListRoutes took 2s, where one attempt takes 1s", uncounted)
	})
	t.Run("until it succeeds, whatever the context", func(t *testing.T) {
		provider := intercepted{method: fake.DeleteRoute, newInterceptor: retrying(cp.ErrThrottled, 1000, time.Second)}
		wantFailure(t, provider, notRepeated, "DeleteRoute went on for 30s", uncounted)
	})
	t.Run("after any error", func(t *testing.T) {
		provider := intercepted{method: fake.LookupMetadata, newInterceptor: retryingAnything}
		wantFailure(t, provider, notRepeated, "LookupMetadata took 2s", uncounted)
	})
}

func TestNeitherASlowCloudNorOneDelayIsARetry(t *testing.T) {
	pausesOnce := func() interceptor {
		pause := 5 * time.Second
		return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
			reply, err := send()
			if errors.Is(err, cp.ErrThrottled) {
				time.Sleep(pause)
				pause = 0
			}
			return reply, err
		}
	}
	provider := intercepted{
		method: fake.ListRoutes, newInterceptor: pausesOnce, fault: fake.Fault{Latency: time.Second},
	}
	if _, err := check(t, provider, uncounted); err != nil {
		t.Error(err)
	}
}

func TestACloudThatIsSlowToRefuseMakesNoRetry(t *testing.T) {
	tarpit := func() interceptor {
		return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
			reply, err := send()
			if errors.Is(err, cp.ErrThrottled) {
				time.Sleep(time.Second)
			}
			return reply, err
		}
	}
	for _, method := range []fake.Operation{fake.ListRoutes, fake.CreateRoute} {
		report, err := check(t, intercepted{method: method, newInterceptor: tarpit}, uncounted)
		if err != nil {
			t.Error(err)
		}
		wantInReport(t, report, string(method)+" is slow to fail on throttling, but makes no second attempt.")
	}
}

func TestACloudOfUnevenSpeedMakesNoRetry(t *testing.T) {
	for seed := range uint64(20) {
		uneven := func() interceptor {
			random := rand.New(rand.NewPCG(seed, 0))
			return func(_ context.Context, _ any, send func() (any, error)) (any, error) {
				time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second)))
				return send()
			}
		}
		if _, err := check(t, intercepted{method: fake.LookupMetadata, newInterceptor: uneven}, uncounted); err != nil {
			t.Errorf("seed %d: %v", seed, err)
		}
	}
}

func TestAnotherAttemptAfterADenialIsAllowed(t *testing.T) {
	provider := intercepted{method: fake.ListRoutes, newInterceptor: retrying(cp.ErrDenied, 2, time.Second)}
	if _, err := check(t, provider); err != nil {
		t.Error(err)
	}
}

func TestARefusalThatReachesNoCallProvesNothing(t *testing.T) {
	report, _ := check(t, sound{}, func(h *providertest.Harness) { h.Refuse = func(error) func() { return func() {} } })
	wantInReport(t, report, "skip  "+notRepeated+": no call could be judged\n")
}

func TestHTTPRetriesAreCountedWithoutTheHarness(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	overHTTP := func() interceptor {
		retry := retrying(cp.ErrThrottled, 6, 0)()
		return func(ctx context.Context, request any, send func() (any, error)) (any, error) {
			return retry(ctx, request, func() (any, error) {
				if err := get(ctx, server); err != nil {
					return nil, err
				}
				return send()
			})
		}
	}
	cloud := fake.NewCloud(fake.CloudOptions{})
	h := harnessFor(cloud)
	h.CountRequests, h.Hang, h.CreateDisk, h.CreateResource = nil, nil, nil, nil
	err := providertest.Check(t.Context(),
		intercepted{method: fake.LookupInstances, newInterceptor: overHTTP}.on(cloud), h)
	wantBreach(t, err, "LookupInstances sent 6 requests (HTTP), where a success takes 1")
}

func get(ctx context.Context, server *httptest.Server) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, server.URL, nil)
	if err != nil {
		return err
	}
	reply, err := server.Client().Do(request)
	if err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, reply.Body)
	return errors.Join(err, reply.Body.Close())
}
