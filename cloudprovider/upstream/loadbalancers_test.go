package upstream_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
)

// balancing is a vendor's provider that has only load balancers.
type balancing struct {
	k8scloud.Interface
	balancers k8scloud.LoadBalancer
	asked     int
}

func (*balancing) ProviderName() string                          { return "balancing" }
func (*balancing) Routes() (k8scloud.Routes, bool)               { return nil, false }
func (*balancing) Instances() (k8scloud.Instances, bool)         { return nil, false }
func (*balancing) InstancesV2() (k8scloud.InstancesV2, bool)     { return nil, false }
func (b *balancing) LoadBalancer() (k8scloud.LoadBalancer, bool) { b.asked++; return b.balancers, true }

// failing answers every Ensure with no status.
type failing struct {
	k8scloud.LoadBalancer
	err error
}

func (f failing) EnsureLoadBalancer(context.Context, string, *v1.Service, []*v1.Node) (*v1.LoadBalancerStatus, error) {
	return nil, f.err
}

func ensureThrough(cloud k8scloud.Interface, opts upstream.Options) error {
	opts.LoadBalancers = true
	req := cloudprovider.EnsureLoadBalancerRequest{Service: &v1.Service{}}
	_, err := upstream.From(cloud, opts).Capabilities().LoadBalancers.EnsureLoadBalancer(context.Background(), req)
	return err
}

func TestLoadBalancersAreAskedForOnlyOnRequest(t *testing.T) {
	cloud := &balancing{balancers: failing{}}
	if upstream.From(cloud, upstream.Options{}).Capabilities().LoadBalancers != nil || cloud.asked > 0 {
		t.Error("From asked for load balancers by default")
	}
	if err := ensureThrough(cloud, upstream.Options{}); err == nil || cloud.asked != 1 {
		t.Errorf("a nil status gave the error %v, after %d calls of LoadBalancer", err, cloud.asked)
	}
}

func TestLoadBalancersKeepTheContractBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		exported, _ := upstream.To(cloud).LoadBalancer()
		vendor := &balancing{balancers: struct{ k8scloud.LoadBalancer }{exported}}
		err := providertest.Check(t.Context(), upstream.From(vendor, upstream.Options{LoadBalancers: true}), providertest.Harness{
			Launch:    func(context.Context) (*v1.Node, error) { return cloud.AddInstance(fake.Instance{}).Node(), nil },
			Report:    t.Output(),
			Terminate: func(context.Context, *v1.Node) error { return nil },
		})
		if err != nil || cloud.CallCount(fake.EnsureLoadBalancer) == 0 {
			t.Errorf("got %v after the calls %v", err, cloud.Calls())
		}
	})
}

func TestLoadBalancerErrorsComeIn(t *testing.T) {
	retry := &balancing{balancers: failing{err: fmt.Errorf("wrapped: %w", api.NewRetryError("not yet", time.Minute))}}
	if err := ensureThrough(retry, upstream.Options{}); cloudprovider.RetryAfter(err) != time.Minute || cloudprovider.KindOf(err) != nil {
		t.Errorf("a RetryError became %v, of the kind %v", err, cloudprovider.KindOf(err))
	}
	throttling := upstream.Options{Classify: func(error) error { return cloudprovider.ErrThrottled }}
	if err := ensureThrough(retry, throttling); cloudprovider.RetryAfter(err) != time.Minute || !errors.Is(err, cloudprovider.ErrThrottled) {
		t.Errorf("a RetryError that is throttling became %v", err)
	}

	// A provider that embeds To's result keeps the load balancers that it added.
	cloud := fake.NewCloud(fake.CloudOptions{})
	both := struct {
		*balancing
		cloudprovider.CloudProvider
	}{&balancing{balancers: failing{err: k8scloud.ImplementedElsewhere}}, cloud}
	if err := ensureThrough(both, upstream.Options{}); !errors.Is(err, cloudprovider.ErrImplementedElsewhere) {
		t.Errorf("ImplementedElsewhere became %v", err)
	}
}

func TestLoadBalancerErrorsGoOut(t *testing.T) {
	ensure := func(fault error) error {
		cloud := fake.NewCloud(fake.CloudOptions{})
		cloud.Inject(fake.Fault{Err: fault})
		exported, _ := upstream.To(cloud).LoadBalancer()
		_, err := exported.EnsureLoadBalancer(t.Context(), "", &v1.Service{}, nil)
		return err
	}
	if err := ensure(cloudprovider.ErrImplementedElsewhere); err != k8scloud.ImplementedElsewhere { //nolint:errorlint // Stock compares so.
		t.Errorf("ErrImplementedElsewhere became %v", err)
	}
	retry, ok := errors.AsType[*api.RetryError](ensure(cloudprovider.RetryLater(io.EOF, time.Minute)))
	if !ok || retry.RetryAfter() != time.Minute {
		t.Errorf("RetryLater became %v", retry)
	}
	if retry, ok := errors.AsType[*api.RetryError](ensure(cloudprovider.ErrThrottled)); ok {
		t.Errorf("throttling with no pause became %v, which stock would repeat at once", retry)
	}
}
