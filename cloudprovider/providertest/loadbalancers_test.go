package providertest_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	cp "github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// sloppyBalancers is the fake's balancers alone, with a hook ahead of two calls.
type sloppyBalancers struct {
	cp.LoadBalancers
	cloud        *fake.Cloud
	beforeEnsure func(*fake.Cloud, *v1.Service)
	// ifAbsent, unless nil, replaces a delete for which GetLoadBalancer finds nothing.
	ifAbsent func() error
}

func (sloppyBalancers) Name() string                    { return "sloppy" }
func (s sloppyBalancers) Capabilities() cp.Capabilities { return cp.Capabilities{LoadBalancers: s} }

func (s sloppyBalancers) EnsureLoadBalancer(ctx context.Context, req cp.EnsureLoadBalancerRequest) (cp.LoadBalancer, error) {
	if s.beforeEnsure != nil {
		s.beforeEnsure(s.cloud, req.Service)
	}
	return s.LoadBalancers.EnsureLoadBalancer(ctx, req)
}

func (s sloppyBalancers) DeleteLoadBalancer(ctx context.Context, req cp.DeleteLoadBalancerRequest) error {
	if found, _ := s.GetLoadBalancer(ctx, cp.GetLoadBalancerRequest(req)); !found.Exists && s.ifAbsent != nil {
		return s.ifAbsent()
	}
	return s.LoadBalancers.DeleteLoadBalancer(ctx, req)
}

func TestLoadBalancerChecks(t *testing.T) {
	ensure, get := []fake.Operation{fake.EnsureLoadBalancer}, []fake.Operation{fake.GetLoadBalancer}
	for want, tc := range map[string]struct {
		provider sloppyBalancers
		fault    fake.Fault
	}{
		"": {fault: fake.Fault{Operations: ensure, Times: 3, Err: cp.RetryLater(errors.New("not yet"), time.Minute)}},

		"set Exists":         {fault: fake.Fault{Operations: get, KnowsNobody: true}},
		"is no error":        {fault: fake.Fault{Operations: get, Err: cp.ErrNotFound}},
		"and keep it":        {provider: sloppyBalancers{beforeEnsure: (*fake.Cloud).RemoveLoadBalancer}},
		"nothing to delete":  {provider: sloppyBalancers{ifAbsent: func() error { return cp.ErrNotFound }}},
		"left 1 parts":       {provider: sloppyBalancers{ifAbsent: func() error { return nil }}},
		"copy before you wr": {provider: sloppyBalancers{beforeEnsure: func(_ *fake.Cloud, s *v1.Service) { s.Spec.Ports = nil }}},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fake.NewCloud(fake.CloudOptions{})
				cloud.Inject(tc.fault)
				tc.provider.cloud, tc.provider.LoadBalancers = cloud, cloud.Capabilities().LoadBalancers
				h := harnessFor(cloud)
				h.HalfBuildLoadBalancer = func(_ context.Context, service *v1.Service) error {
					cloud.HalfBuildLoadBalancer(service)
					return nil
				}
				h.CountLoadBalancerParts = func(_ context.Context, service *v1.Service) (int, error) {
					return len(cloud.LoadBalancers(service)), nil
				}
				err := providertest.Check(t.Context(), tc.provider, h)
				if want != "" {
					wantBreach(t, err, want)
				} else if left := cloud.LoadBalancers(); err != nil || len(left) > 0 {
					t.Errorf("a sound provider got %v, and was left with %v", err, left)
				}
			})
		})
	}
}
