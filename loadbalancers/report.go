package loadbalancers

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/text"
)

// ConditionReady is the type of the condition that says whether a Service's load
// balancer is ready. While it is False, its message says why.
const ConditionReady = "LoadBalancerReady"

const maxMessage = 1024

// conditionReason is the reason of that condition.
type conditionReason string

const (
	conditionReady          conditionReason = "Ready"
	conditionProvisioning   conditionReason = "Provisioning"
	conditionEnsureFailed   conditionReason = "EnsureFailed"
	conditionUpdateFailed   conditionReason = "UpdateFailed"
	conditionNoBackends     conditionReason = "NoBackends"
	conditionMissing        conditionReason = "Missing"
	conditionAddressChanged conditionReason = "AddressChanged"
	conditionDeleting       conditionReason = "Deleting"
	conditionDeleteFailed   conditionReason = "DeleteFailed"
)

// All but the last two are stock's.
const (
	reasonEnsuring     events.Reason = "EnsuringLoadBalancer"
	reasonEnsured      events.Reason = "EnsuredLoadBalancer"
	reasonUpdated      events.Reason = "UpdatedLoadBalancer"
	reasonDeleting     events.Reason = "DeletingLoadBalancer"
	reasonDeleted      events.Reason = "DeletedLoadBalancer"
	reasonSyncFailed   events.Reason = "SyncLoadBalancerFailed"
	reasonUpdateFailed events.Reason = "UpdateLoadBalancerFailed"
	reasonUnavailable  events.Reason = "UnAvailableLoadBalancer"
	reasonDrifted      events.Reason = "LoadBalancerDrifted"
	reasonAbandoned    events.Reason = "LoadBalancerAbandoned"
)

const messageUnavailable = "There are no available nodes for LoadBalancer"

func conditionOf(service *v1.Service) *metav1.Condition {
	return meta.FindStatusCondition(service.Status.Conditions, ConditionReady)
}

func hasReason(service *v1.Service, reasons ...conditionReason) bool {
	condition := conditionOf(service)
	return condition != nil && slices.Contains(reasons, conditionReason(condition.Reason))
}

func setCondition(service *v1.Service, reason conditionReason, message string) {
	status := metav1.ConditionFalse
	if reason == conditionReady {
		status = metav1.ConditionTrue
	}
	meta.SetStatusCondition(&service.Status.Conditions, metav1.Condition{
		Type: ConditionReady, Status: status, ObservedGeneration: service.Generation,
		Reason: string(reason), Message: text.Cut(text.Line(message), maxMessage),
	})
}

// setReady sets the condition of a balancer that is as it should be.
func setReady(service *v1.Service, backends int) {
	if backends > 0 {
		setCondition(service, conditionReady, "The load balancer is ready")
		return
	}
	setCondition(service, conditionNoBackends, "The load balancer has no backends: there is no Node, or each is being "+
		"removed or has the label "+v1.LabelNodeExcludeBalancers)
}

// report writes a change to the condition that no later step depends on.
func (c *Controller) report(ctx context.Context, s *state, edit func(*v1.Service)) {
	if c.opts.DryRun {
		return
	}
	err := c.patch(ctx, s, func(service *v1.Service) {
		if !foreign(service, c.opts.Classes) {
			edit(service)
		}
	})
	if service, _ := c.latest(s); err != nil && ctx.Err() == nil {
		c.logger.Error(err, "Cannot write the Service's condition", "service", keyOf(service))
	}
}

func (c *Controller) reportCondition(ctx context.Context, s *state, reason conditionReason, message string) {
	c.report(ctx, s, func(service *v1.Service) { setCondition(service, reason, message) })
}

// reportFailure tells of an ensure or a cleanup that failed.
func (c *Controller) reportFailure(ctx context.Context, s *state, reason conditionReason, err error) {
	if ctx.Err() != nil {
		return
	}
	service, _ := c.latest(s)
	c.logger.Error(err, "Cannot sync a load balancer", "service", keyOf(service))
	c.events.Warning(service, reasonSyncFailed, "Error syncing load balancer: "+err.Error())
	c.reportCondition(ctx, s, reason, err.Error())
}

// reportAbandoned names a balancer that nothing will delete. The caller holds c.mu.
func (c *Controller) reportAbandoned(s *state, why string) {
	if c.opts.DryRun {
		return // The live controller deleted it.
	}
	service := s.service
	message := fmt.Sprintf("%s, so the load balancer of %s (UID %s) at %s is left as it is. "+
		"Delete what remains of it in the cloud",
		why, keyOf(service), service.UID, describe(service.Status.LoadBalancer))
	c.events.Warning(service, reasonAbandoned, message)
	// Its namespace may be terminating, and take no Event.
	c.logger.Info("Leaving a load balancer behind", "service", keyOf(service), "reason", message)
	c.metrics.abandoned.WithLabelValues(service.Namespace, service.Name).Inc()
}

func describe(status v1.LoadBalancerStatus) string {
	ips, hostnames := addressesOf(status)
	return cmp.Or(strings.Join(append(ips, hostnames...), ", "), "an unknown address")
}

// rehearse says what a step would do, and takes it as done.
func (c *Controller) rehearse(s *state, action action) {
	c.mu.Lock()
	defer c.mu.Unlock()
	hosts := len(c.backends.nodes)
	s.backends = c.backends.version
	switch action {
	case update:
		c.events.Normal(s.service, reasonUpdated, fmt.Sprintf("Would update the load balancer with %d hosts", hosts))
		return
	case cleanUp:
		c.events.Normal(s.service, reasonDeleting, "Would delete the load balancer, and remove the finalizer")
		s.balancer, s.served = released, false
	default:
		if s.cause != recheck {
			c.events.Normal(s.service, reasonEnsuring, fmt.Sprintf("Would ensure the load balancer, with %d hosts", hosts))
		}
		s.balancer = ensured
		s.checks.ensured(s.edits, time.Now())
		c.planCheck(s)
	}
	s.plan(settled, time.Time{})
}
