package loadbalancers

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// checkGap keeps checks to 720 an hour, a fraction of the smallest quota of a cloud.
	checkGap = 5 * time.Second
	// checkTimeout is short, since updates may be waiting for the worker.
	checkTimeout = 30 * time.Second
	// confirmAfter is the wait for a second answer. One alone may come from a cache that lags.
	confirmAfter = 30 * time.Second
)

// planCheck plans a Service's next check, unless one lies ahead. The caller holds c.mu.
func (c *Controller) planCheck(s *state) {
	if now := time.Now(); !s.checkAt.After(now) {
		s.checkAt = timing.Later(now.Add(c.opts.CheckPeriod), c.lastCheck.Add(checkGap))
		c.lastCheck = s.checkAt
	}
}

func (c *Controller) get(
	ctx context.Context, service *v1.Service, opts call.Options,
) (cloudprovider.LoadBalancer, error) {
	return c.cloud.GetLoadBalancer(call.With(ctx, opts), cloudprovider.GetLoadBalancerRequest{
		ClusterName: c.opts.ClusterName, Service: service.DeepCopy(),
	})
}

// check asks whether a Service's balancer is still there, at the Service's address.
func (c *Controller) check(ctx context.Context, s *state) {
	service, _ := c.latest(s)
	found, err := c.get(ctx, service, call.Options{Class: call.Background, Timeout: checkTimeout})
	shown := service.Status.LoadBalancer
	atAddress := found.Exists && !moved(shown, found.Status)
	var before checks
	c.locked(func() {
		before = s.checks
		s.checks.count++
		s.checks.found = before.found || found.Exists
		s.checks.foundAtAddress = before.foundAtAddress || atAddress
	})
	switch {
	case ctx.Err() != nil || errors.Is(err, cloudprovider.ErrImplementedElsewhere):
	case err != nil:
		c.logger.Error(err, "Cannot check a load balancer", "service", keyOf(service))
	case !found.Exists && before.found:
		c.doubt(ctx, s, conditionMissing, "The cloud no longer has the load balancer at "+describe(shown))
	case !atAddress && before.foundAtAddress:
		message := fmt.Sprintf("The cloud has the load balancer at %s, and not at %s",
			describe(found.Status), describe(shown))
		c.doubt(ctx, s, conditionAddressChanged, message)
	case found.Exists:
		c.confirm(ctx, s)
	}
	if found.Exists {
		c.noteFound(ctx)
	}
	c.locked(func() {
		if s.balancer == missing && s.backends.sum != c.backends.version.sum {
			s.checkAt = time.Now().Add(c.opts.CheckPeriod / 3) // An update waits for it to be found.
		}
		c.planCheck(s)
	})
}

// doubt takes a check that did not find the balancer as it was.
func (c *Controller) doubt(ctx context.Context, s *state, reason conditionReason, message string) {
	notice := events.Notice{Reason: reasonDrifted, Cause: string(reason), Message: message}
	if !c.opts.RepairLoadBalancers {
		message += ". To ensure it again, change any annotation of the Service"
		notice.Message = message + ", or set the option RepairLoadBalancers"
	}
	var confirmed bool
	c.locked(func() {
		s.checks.misses++
		if confirmed = s.checks.misses > 1 && s.intent() == wanted; !confirmed {
			s.checkAt = time.Now().Add(confirmAfter)
			return
		}
		if s.balancer = ensured; reason == conditionMissing {
			s.balancer = missing
		}
		if c.opts.RepairLoadBalancers {
			s.plan(awaited, time.Time{})
		}
		c.events.Raise(s.service, notice)
	})
	if confirmed {
		c.reportCondition(ctx, s, reason, message)
	}
}

// confirm takes a check that found all well.
func (c *Controller) confirm(ctx context.Context, s *state) {
	var hosts int
	c.locked(func() {
		s.balancer, s.checks.misses, hosts = ensured, 0, len(c.backends.nodes)
		c.events.Clear(s.service, "")
	})
	c.report(ctx, s, func(service *v1.Service) {
		if hasReason(service, conditionMissing, conditionAddressChanged) {
			setReady(service, hosts)
		}
	})
}
