package loadbalancers

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/sets"
)

// finalizer is stock's. It holds a Service until its balancer is deleted.
const finalizer = "service.kubernetes.io/load-balancer-cleanup"

func hasFinalizer(service *v1.Service) bool { return slices.Contains(service.Finalizers, finalizer) }
func hasAddress(service *v1.Service) bool   { return len(service.Status.LoadBalancer.Ingress) > 0 }
func terminating(service *v1.Service) bool  { return service.DeletionTimestamp != nil }

// showsWork reports whether a process may have begun to build a Service's balancer. An
// address without our condition may be the work of another controller.
func showsWork(service *v1.Service) bool {
	return conditionOf(service) != nil || hasFinalizer(service) && !hasAddress(service)
}

// foreign reports whether a Service has a class that is not among those to serve.
func foreign(service *v1.Service, classes []string) bool {
	class := service.Spec.LoadBalancerClass
	return class != nil && !slices.Contains(classes, *class)
}

// older reports whether a is known to be an earlier version than b.
func older(a, b *v1.Service) bool {
	order, err := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion)
	return err == nil && order < 0
}

// edited reports whether a change calls for an ensure. An ensure is not always
// harmless, so these are exactly the changes after which stock makes one.
func edited(before, after *v1.Service) bool {
	return specEdited(&before.Spec, &after.Spec) || !maps.Equal(before.Annotations, after.Annotations)
}

func specEdited(a, b *v1.ServiceSpec) bool {
	return a.LoadBalancerIP != b.LoadBalancerIP ||
		a.SessionAffinity != b.SessionAffinity ||
		a.ExternalTrafficPolicy != b.ExternalTrafficPolicy ||
		a.HealthCheckNodePort != b.HealthCheckNodePort ||
		len(a.IPFamilies) != len(b.IPFamilies) ||
		!slices.Equal(a.LoadBalancerSourceRanges, b.LoadBalancerSourceRanges) ||
		!slices.Equal(a.ExternalIPs, b.ExternalIPs) ||
		!equality.Semantic.DeepEqual(a.Ports, b.Ports) ||
		!equality.Semantic.DeepEqual(a.SessionAffinityConfig, b.SessionAffinityConfig)
}

// editedAnnotations returns the keys of the annotations that differ.
func editedAnnotations(before, after *v1.Service) sets.Set[string] {
	keys := sets.KeySet(before.Annotations).SymmetricDifference(sets.KeySet(after.Annotations))
	for key, value := range after.Annotations {
		if before.Annotations[key] != value {
			keys.Insert(key)
		}
	}
	return keys
}

// sameIngress compares two statuses as the API server would store them.
func sameIngress(a, b v1.LoadBalancerStatus) bool {
	stored := func(ingress v1.LoadBalancerIngress) v1.LoadBalancerIngress {
		if ingress.IP != "" && ingress.IPMode == nil {
			ingress.IPMode = new(v1.LoadBalancerIPModeVIP)
		}
		return ingress
	}
	return slices.EqualFunc(a.Ingress, b.Ingress, func(a, b v1.LoadBalancerIngress) bool {
		return equality.Semantic.DeepEqual(stored(a), stored(b))
	})
}

// addressesOf returns the IP addresses and the host names in a status.
func addressesOf(status v1.LoadBalancerStatus) (ips, hostnames []string) {
	for _, ingress := range status.Ingress {
		if ingress.IP != "" {
			ips = append(ips, ingress.IP)
		}
		if ingress.Hostname != "" {
			hostnames = append(hostnames, ingress.Hostname)
		}
	}
	return ips, hostnames
}
