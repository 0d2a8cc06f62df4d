package cloudprovider

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
)

func (w *wrapped) GetLoadBalancer(ctx context.Context, req GetLoadBalancerRequest) (LoadBalancer, error) {
	return balancerCall{name: "GetLoadBalancer", service: req.Service,
		do: func(ctx context.Context) (LoadBalancer, error) {
			return w.inner.LoadBalancers.GetLoadBalancer(ctx, req)
		},
	}.run(ctx, w.guard)
}

func (w *wrapped) EnsureLoadBalancer(ctx context.Context, req EnsureLoadBalancerRequest) (LoadBalancer, error) {
	return balancerCall{name: "EnsureLoadBalancer", service: req.Service, timeout: w.guard.balancerTimeout,
		do: func(ctx context.Context) (LoadBalancer, error) {
			return w.inner.LoadBalancers.EnsureLoadBalancer(ctx, req)
		},
	}.run(ctx, w.guard)
}

func (w *wrapped) UpdateLoadBalancer(ctx context.Context, req UpdateLoadBalancerRequest) error {
	_, err := balancerCall{name: "UpdateLoadBalancer", service: req.Service,
		do: func(ctx context.Context) (LoadBalancer, error) {
			return LoadBalancer{}, w.inner.LoadBalancers.UpdateLoadBalancer(ctx, req)
		},
	}.run(ctx, w.guard)
	return err
}

func (w *wrapped) DeleteLoadBalancer(ctx context.Context, req DeleteLoadBalancerRequest) error {
	_, err := balancerCall{name: "DeleteLoadBalancer", service: req.Service, timeout: w.guard.balancerTimeout,
		do: func(ctx context.Context) (LoadBalancer, error) {
			return LoadBalancer{}, w.inner.LoadBalancers.DeleteLoadBalancer(ctx, req)
		},
	}.run(ctx, w.guard)
	return err
}

// balancerCall is one call about a Service. Reads share the writes' lane, so that
// no call of any kind overlaps one that is stuck.
type balancerCall struct {
	name    string
	service *v1.Service
	timeout time.Duration
	do      func(context.Context) (LoadBalancer, error)
}

func (c balancerCall) run(ctx context.Context, g *guard) (LoadBalancer, error) {
	// The limiter and the metrics must not take ErrImplementedElsewhere for a failure.
	type answer struct {
		balancer  LoadBalancer
		elsewhere error
	}
	got, err := operation[answer]{
		name: c.name, lane: laneBalancer, subject: "service " + c.service.Namespace + "/" + c.service.Name, timeout: c.timeout,
		do: func(ctx context.Context) (answer, error) {
			switch balancer, err := c.do(ctx); {
			case errors.Is(err, ErrImplementedElsewhere):
				return answer{elsewhere: err}, nil
			case err != nil:
				return answer{}, err
			default:
				return answer{balancer: balancer}, nil
			}
		},
	}.run(ctx, g)
	return got.balancer, cmp.Or(err, got.elsewhere)
}
