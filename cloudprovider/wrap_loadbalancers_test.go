package cloudprovider_test

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestWrappedLoadBalancers(t *testing.T) {
	for name, tc := range map[string]struct {
		opts  cloudprovider.WrapOptions
		fault fake.Fault
		// first and second are how long two Ensures take, to the second.
		first, second time.Duration
	}{
		"a create has its own deadline": {opts: cloudprovider.WrapOptions{CallTimeout: time.Second}, fault: fake.Fault{Hang: true}, first: 30 * time.Minute},
		"a longer CallTimeout counts":   {opts: cloudprovider.WrapOptions{CallTimeout: time.Hour}, fault: fake.Fault{Hang: true}, first: time.Hour},
		"the deadline can be set":       {opts: cloudprovider.WrapOptions{LoadBalancerTimeout: time.Minute}, fault: fake.Fault{Hang: true}, first: time.Minute},
		"throttling pauses the lane":    {fault: fake.Fault{Err: cloudprovider.Throttled(io.EOF, time.Minute)}, second: time.Minute},
		"RetryLater pauses nobody":      {fault: fake.Fault{Err: cloudprovider.RetryLater(io.EOF, time.Minute)}},
		"elsewhere is passed on":        {fault: fake.Fault{Err: cloudprovider.ErrImplementedElsewhere}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fake.NewCloud(fake.CloudOptions{})
				tc.fault.Times = 1
				cloud.Inject(tc.fault)
				wrapped, err := cloudprovider.Wrap(cloud, tc.opts)
				if err != nil {
					t.Fatal(err)
				}
				ensure := func() (time.Duration, error) {
					start, req := time.Now(), cloudprovider.EnsureLoadBalancerRequest{Service: &v1.Service{}}
					_, err := wrapped.Capabilities().LoadBalancers.EnsureLoadBalancer(t.Context(), req)
					return time.Since(start).Round(time.Second), err
				}
				if took, err := ensure(); took != tc.first || err == nil || tc.fault.Err != nil && !errors.Is(err, tc.fault.Err) {
					t.Errorf("the first call took %v and returned %v, want %v and the fault", took, err, tc.first)
				}
				if took, err := ensure(); took != tc.second || err != nil {
					t.Errorf("the second call took %v and returned %v, want %v and success", took, err, tc.second)
				}
			})
		})
	}
}
