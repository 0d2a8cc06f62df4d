package loadbalancers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

// cleanUp deletes a Service's balancer, and then removes its finalizer.
func (c *Controller) cleanUp(ctx context.Context, s *state) {
	var a attempt
	err := sendFresh(ctx, func() (err error) {
		a, err = c.deleteBalancer(ctx, s)
		// Guard: the finalizer goes only after the balancer.
		if err != nil {
			return err
		}
		c.locked(func() { s.balancer = released })
		return c.release(ctx, s, a)
	})
	switch {
	case errors.Is(err, errMoot):
		return
	case err != nil:
		c.reportFailure(ctx, s, conditionDeleteFailed, err)
	default:
		c.events.Normal(a.service, reasonDeleted, "Deleted load balancer")
	}
	c.locked(func() {
		s.synced(a.edits, err, time.Now())
		s.served = s.served && (err != nil || s.intent() == wanted)
	})
}

// deleteBalancer returns no error once the Service has no balancer of the provider's.
func (c *Controller) deleteBalancer(ctx context.Context, s *state) (a attempt, err error) {
	a = c.prepare(s, time.Now())
	if a.intent != unwanted {
		return a, errMoot
	}
	if needed, err := c.needsDelete(ctx, s, a); err != nil || !needed {
		return a, err
	}

	asOf := time.Now()
	// Guard: a balancer's delete follows a live read of its Service.
	err = c.announceDelete(ctx, s)
	if err != nil {
		return a, err
	}
	if a = c.prepare(s, asOf); a.intent != unwanted {
		return a, errMoot
	}
	opts := call.Options{Class: a.class, Wanted: c.stillWanted(s, a, func() {
		s.started()
		s.checks = checks{} // From now on it is no surprise if gets do not find it.
		c.events.Normal(a.service, reasonDeleting, "Deleting load balancer")
	})}
	err = c.cloud.DeleteLoadBalancer(call.With(ctx, opts), cloudprovider.DeleteLoadBalancerRequest{
		ClusterName: c.opts.ClusterName, Service: a.service.DeepCopy(),
	})
	if err == nil || errors.Is(err, cloudprovider.ErrImplementedElsewhere) || c.giveUp(ctx, s, a, err) {
		return a, nil
	}
	return a, fmt.Errorf("failed to delete load balancer: %w", err)
}

// needsDelete reports whether the provider may have something of a Service's to delete.
func (c *Controller) needsDelete(ctx context.Context, s *state, a attempt) (bool, error) {
	var hasParts, mayExist bool
	// Guard: a half-built balancer is deleted.
	c.locked(func() { hasParts = s.deletesUnseen(a.service) })
	c.locked(func() { mayExist = hasParts || s.mayHaveBalancer() })
	opts := call.Options{Class: a.class}
	if hasParts {
		opts.Timeout = checkTimeout // The delete can do without this answer.
	}
	exists, err := c.exists(ctx, a.service, opts)
	if exists {
		c.noteFound(ctx)
	}
	switch {
	case errors.Is(err, cloudprovider.ErrImplementedElsewhere):
		return hasParts, nil
	case exists || !mayExist || askedDelay(err) > 0 || err != nil && !hasParts:
		return exists, err
	}
	if doubt := c.checkAccount(ctx, s, err == nil); doubt != nil {
		return false, cmp.Or(err, doubt)
	}
	if hasParts {
		return true, nil
	}
	// The account may have been mended between the get and the witness.
	if exists, err = c.exists(ctx, a.service, opts); errors.Is(err, cloudprovider.ErrImplementedElsewhere) {
		return false, nil
	}
	return exists, err
}

func (c *Controller) exists(ctx context.Context, service *v1.Service, opts call.Options) (bool, error) {
	found, err := c.get(ctx, service, opts)
	if err != nil {
		return false, fmt.Errorf("failed to check if load balancer exists before cleanup: %w", err)
	}
	return found.Exists, nil
}

// announceDelete reads the Service, and sets its condition. That also tells a successor
// to finish the delete, whatever the cloud then finds.
func (c *Controller) announceDelete(ctx context.Context, s *state) error {
	if err := c.read(ctx, s); err != nil {
		return err
	}
	return c.patch(ctx, s, func(service *v1.Service) {
		if !c.wants(service) && !foreign(service, c.opts.Classes) && !hasReason(service, conditionDeleteFailed) {
			setCondition(service, conditionDeleting, "The load balancer is being deleted")
		}
	})
}

// giveUp reports whether a delete that failed is to count as done. See [state.mayGiveUp].
func (c *Controller) giveUp(ctx context.Context, s *state, a attempt, cause error) bool {
	var may bool
	c.locked(func() { may = s.mayGiveUp(cause, time.Now()) })
	if !may || errors.Is(cause, call.ErrUnwanted) {
		return false
	}
	exists, err := c.exists(ctx, a.service, call.Options{Class: a.class})
	if exists || err != nil && !errors.Is(err, cloudprovider.ErrImplementedElsewhere) {
		return false
	}
	if c.checkAccount(ctx, s, true) != nil {
		return false
	}
	if !errors.Is(cause, cloudprovider.ErrNotFound) {
		why := fmt.Sprintf("The cloud finds no load balancer, and deletes keep failing (%v)", cause)
		c.locked(func() { c.reportAbandoned(s, why) })
	}
	return true
}

// release removes all that the controller wrote to a Service.
func (c *Controller) release(ctx context.Context, s *state, a attempt) error {
	var outdated bool
	err := c.patch(ctx, s, func(service *v1.Service) {
		// Unless it was being deleted, it may have had a new balancer in the meantime.
		changed := service.ResourceVersion != a.service.ResourceVersion || c.wants(service)
		if outdated = changed && !terminating(a.service); outdated {
			return
		}
		service.Finalizers = slices.DeleteFunc(service.Finalizers, func(f string) bool { return f == finalizer })
		meta.RemoveStatusCondition(&service.Status.Conditions, ConditionReady)
		if !foreign(service, c.opts.Classes) {
			service.Status.LoadBalancer = v1.LoadBalancerStatus{}
		}
	})
	switch {
	case err != nil:
		return fmt.Errorf("failed to remove load balancer cleanup finalizer: %w", err)
	case outdated:
		return call.ErrUnwanted
	}
	return nil
}
