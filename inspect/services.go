package inspect

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	servicehelpers "k8s.io/cloud-provider/service/helpers"

	"github.com/ccmkit/ccmkit/loadbalancers"
)

// inspectServices does without the permission, which not every role of inspect has.
func (in *inspection) inspectServices(ctx context.Context) error {
	all := in.client.CoreV1().Services(metav1.NamespaceAll)
	services, err := list(ctx, "services", all.List, "", func(service *v1.Service) bool {
		return service.Spec.Type == v1.ServiceTypeLoadBalancer || servicehelpers.HasLBFinalizer(service)
	})
	if apierrors.IsForbidden(err) {
		return nil
	}
	in.report.ServicesChecked = err == nil
	for _, service := range services {
		if wait, waits := in.waitOf(service); waits {
			in.report.WaitingServices = append(in.report.WaitingServices, wait)
		}
	}
	return err
}

func (in *inspection) waitOf(service *v1.Service) (_ Service, waits bool) {
	wait := func(reason string, since metav1.Time, why string) (Service, bool) {
		return Service{
			Name:   service.Namespace + "/" + service.Name,
			Reason: reason,
			Age:    secondsOf(in.since(since.Time)),
			Why:    why,
		}, true
	}
	condition := meta.FindStatusCondition(service.Status.Conditions, loadbalancers.ConditionReady)
	switch deleted, class := service.DeletionTimestamp, service.Spec.LoadBalancerClass; {
	case condition != nil && condition.Status == metav1.ConditionFalse:
		return wait(condition.Reason, condition.LastTransitionTime, condition.Message)
	case deleted != nil && servicehelpers.HasLBFinalizer(service):
		return wait("Deleting", *deleted, "Its load balancer is yet to be deleted. Its Events may say why")
	case deleted != nil || service.Spec.Type != v1.ServiceTypeLoadBalancer || len(service.Status.LoadBalancer.Ingress) > 0:
		return Service{}, false
	case class != nil && !slices.Contains(in.opts.LoadBalancerClasses, *class):
		return wait("Pending", service.CreationTimestamp, "It has no address yet from the controller of the class "+*class)
	}
	return wait("Pending", service.CreationTimestamp, "It has no address yet. Its Events may say why")
}
