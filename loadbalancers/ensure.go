package loadbalancers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// recheckTimeout keeps a recheck that hangs from holding a worker for as long as a
// create may. Its retry has the full deadline.
const recheckTimeout = 5 * time.Minute

// ensure creates or edits a Service's balancer, and writes its address.
func (c *Controller) ensure(ctx context.Context, s *state) {
	var a attempt
	var balancer cloudprovider.LoadBalancer
	err := sendFresh(ctx, func() (err error) {
		listErr := c.refreshNodes(ctx)
		asOf := time.Now()
		// Guard: the finalizer comes before the balancer.
		err = c.claim(ctx, s)
		if a = c.withNodes(c.prepare(s, asOf)); a.intent != wanted {
			return errMoot
		}
		if err = cmp.Or(err, listErr); err == nil {
			balancer, err = c.sendEnsure(ctx, s, a)
		}
		return err
	})
	if errors.Is(err, errMoot) {
		return
	}
	// The call may have taken minutes, and the provider may have annotated the Service.
	// If this read fails, the write below finds out for itself.
	_ = c.read(ctx, s)

	outcome := ensured
	switch {
	case errors.Is(err, cloudprovider.ErrImplementedElsewhere):
		outcome = elsewhere
		err = c.patch(ctx, s, func(service *v1.Service) {
			meta.RemoveStatusCondition(&service.Status.Conditions, ConditionReady)
		})
	case err == nil:
		c.events.Normal(a.service, reasonEnsured, "Ensured load balancer")
		err = c.publish(ctx, s, a, balancer.Status)
	}
	if err != nil {
		c.reportFailure(ctx, s, ensureFailure(a.service, err), err)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	s.synced(a.edits, err, time.Now())
	s.dampEcho(a, err, time.Now())
	if err != nil {
		s.backends.sum = 0
		if a.cause == recheck {
			s.backends.round-- // The Nodes may have changed before the start, so an update is due.
		}
		return
	}
	s.balancer, s.backends = outcome, a.backends
	s.checks.ensured(a.edits, time.Now())
	c.events.Clear(s.service, "")
	c.planCheck(s)
}

// claim makes sure, at the API server, that a Service which wants a balancer has the
// finalizer. The cache would not do: a balancer made for a Service that has gone is a leak.
func (c *Controller) claim(ctx context.Context, s *state) error {
	if service, _ := c.latest(s); hasFinalizer(service) {
		if err := c.read(ctx, s); err != nil {
			return err
		}
	}
	err := c.patch(ctx, s, func(service *v1.Service) {
		if !c.wants(service) || hasFinalizer(service) {
			return
		}
		service.Finalizers = append(service.Finalizers, finalizer)
		if !hasAddress(service) {
			setCondition(service, conditionProvisioning, "The load balancer is being created")
		}
	})
	if err != nil {
		return fmt.Errorf("add the finalizer: %w", err)
	}
	return nil
}

func (c *Controller) sendEnsure(ctx context.Context, s *state, a attempt) (cloudprovider.LoadBalancer, error) {
	opts := call.Options{Class: a.class, Wanted: c.stillWanted(s, a, func() {
		s.started()
		c.events.Normal(a.service, reasonEnsuring, "Ensuring load balancer")
		if len(a.nodes) == 0 {
			c.events.Warning(a.service, reasonUnavailable, messageUnavailable)
		}
	})}
	if a.cause == recheck {
		opts.Timeout = recheckTimeout
	}
	balancer, err := c.cloud.EnsureLoadBalancer(call.With(ctx, opts), cloudprovider.EnsureLoadBalancerRequest{
		ClusterName: c.opts.ClusterName, Service: a.service.DeepCopy(), Nodes: copyNodes(a.nodes),
	})
	if err != nil {
		return balancer, fmt.Errorf("failed to ensure load balancer: %w", err)
	}
	return balancer, nil
}

// publish writes the outcome of an ensure that succeeded. A Service that is being deleted
// gets its address too, since some providers find the balancer by it.
func (c *Controller) publish(ctx context.Context, s *state, a attempt, status v1.LoadBalancerStatus) error {
	err := c.patch(ctx, s, func(service *v1.Service) {
		if service.Spec.Type != v1.ServiceTypeLoadBalancer || foreign(service, c.opts.Classes) {
			return
		}
		// Some providers hand back the status that they were given, and an agent of
		// theirs writes the real one.
		if !sameIngress(status, a.service.Status.LoadBalancer) {
			status.DeepCopyInto(&service.Status.LoadBalancer)
		}
		setReady(service, len(a.nodes))
	})
	if err != nil {
		return fmt.Errorf("failed to update load balancer status: %w", err)
	}
	return nil
}

func ensureFailure(service *v1.Service, err error) conditionReason {
	if askedDelay(err) > 0 && !errors.Is(err, cloudprovider.ErrThrottled) && !hasAddress(service) {
		return conditionProvisioning
	}
	return conditionEnsureFailed
}

// restoreFinalizer puts back a finalizer that someone took off.
func (c *Controller) restoreFinalizer(ctx context.Context, name key) error {
	var s *state
	c.locked(func() {
		if found := c.states[name]; found != nil && found.lostFinalizer() {
			s, found.restores = found, found.restores.After(time.Now())
		}
	})
	if s == nil {
		return nil
	}
	err := c.claim(ctx, s)
	if err != nil && ctx.Err() == nil {
		c.logger.Error(err, "Cannot put the finalizer back", "service", name)
	}
	return err
}
