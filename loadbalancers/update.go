package loadbalancers

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// update gives a Service's balancer the current backends.
func (c *Controller) update(ctx context.Context, s *state) {
	var a attempt
	var start time.Time
	err := sendFresh(ctx, func() error {
		// Some providers rebuild a balancer in an update, so the Service must be current too.
		err := c.refreshNodes(ctx)
		asOf := time.Now()
		if err == nil {
			err = c.read(ctx, s)
		}
		if a = c.withNodes(c.prepare(s, asOf)); a.intent != wanted {
			return errMoot
		}
		if err != nil {
			c.logger.Error(err, "Cannot update a load balancer", "service", keyOf(a.service))
			c.locked(func() { s.updateAt = time.Now().Add(firstRetry) })
			return errOutdated
		}
		opts := call.Options{Wanted: c.stillWanted(s, a, func() { start = time.Now() })}
		return c.cloud.UpdateLoadBalancer(call.With(ctx, opts), cloudprovider.UpdateLoadBalancerRequest{
			ClusterName: c.opts.ClusterName, Service: a.service.DeepCopy(), Nodes: copyNodes(a.nodes),
		})
	})
	switch {
	case errors.Is(err, errMoot) || errors.Is(err, errOutdated):
		return // If it is still due, it goes to the end of the line.
	case errors.Is(err, cloudprovider.ErrImplementedElsewhere):
		err = nil
	case err != nil:
		message := fmt.Sprintf("Error updating load balancer with its %d hosts: %v", len(a.nodes), err)
		c.events.Warning(a.service, reasonUpdateFailed, message)
		c.reportCondition(ctx, s, conditionUpdateFailed, err.Error())
	default:
		c.reportUpdated(ctx, s, a)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.metrics.updated(time.Since(start), time.Since(c.lastRound), err)
	if s.backends = a.backends; err == nil {
		return
	}
	// Whatever the cloud now says of the balancer, an ensure has to settle it.
	s.backends.sum, s.updateAt = 0, time.Now().Add(askedDelay(err))
	if s.edits == a.edits {
		s.plan(awaited, s.updateAt)
	}
}

func (c *Controller) reportUpdated(ctx context.Context, s *state, a attempt) {
	if len(a.nodes) == 0 {
		c.events.Warning(a.service, reasonUnavailable, messageUnavailable)
	} else {
		c.events.Normal(a.service, reasonUpdated, "Updated load balancer with new hosts")
	}
	c.report(ctx, s, func(service *v1.Service) {
		// Any other reason is one that an update does not mend.
		if hasReason(service, conditionReady, conditionNoBackends, conditionUpdateFailed) {
			setReady(service, len(a.nodes))
		}
	})
}
