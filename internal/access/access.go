// Package access checks up front that a controller may make the requests that it needs.
package access

import (
	"context"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// Nobody is the name that a check asks for. The API server authorizes a
	// request before it looks for the object, so "not found" means "allowed".
	Nobody = "ccmkit-access-check"

	// StopLedger is the Lease, in kube-system, that lists the machines which were recently stopped.
	StopLedger = "ccmkit-stops"

	checkTimeout    = 30 * time.Second
	firstCheckRetry = 500 * time.Millisecond
	maxCheckRetry   = 5 * time.Second
)

// Rule is one verb on one resource, and a harmless request that needs it. Unlike
// a SelfSubjectAccessReview, a request means the same to a fake clientset.
type Rule struct {
	verb     string
	resource schema.GroupResource
	try      func(context.Context) error
}

// String returns the rule as it is written in a role.
func (r Rule) String() string {
	return fmt.Sprintf("{apiGroups: [%q], resources: [%q], verbs: [%q]}", r.resource.Group, r.resource.Resource, r.verb)
}

// Get is the rule for a typed client's Get. The resource is written as kubectl
// does, such as "nodes" or "leases.coordination.k8s.io".
func Get[T any](resource string, get func(context.Context, string, metav1.GetOptions) (T, error)) Rule {
	return Rule{"get", schema.ParseGroupResource(resource), func(ctx context.Context) error {
		_, err := get(ctx, Nobody, metav1.GetOptions{})
		return err
	}}
}

// List is the rule for a typed client's List.
func List[T any](resource string, list func(context.Context, metav1.ListOptions) (T, error)) Rule {
	return Rule{"list", schema.ParseGroupResource(resource), func(ctx context.Context) error {
		_, err := list(ctx, metav1.ListOptions{Limit: 1})
		return err
	}}
}

// Watch is the rule for a typed client's Watch.
func Watch(resource string, start func(context.Context, metav1.ListOptions) (watch.Interface, error)) Rule {
	return Rule{"watch", schema.ParseGroupResource(resource), func(ctx context.Context) error {
		w, err := start(ctx, metav1.ListOptions{
			FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, Nobody).String(),
		})
		if err == nil {
			w.Stop()
		}
		return err
	}}
}

// Patch is the rule for a typed client's Patch, of a subresource if one is
// named. Its request is an empty patch, sent as a dry run.
func Patch[T any](
	resource string,
	patch func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error),
	subresource ...string,
) Rule {
	target := schema.ParseGroupResource(resource)
	for _, name := range subresource {
		target.Resource += "/" + name
	}
	return Rule{"patch", target, func(ctx context.Context) error {
		dryRun := metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}}
		_, err := patch(ctx, Nobody, types.MergePatchType, []byte("{}"), dryRun, subresource...)
		return err
	}}
}

// LeaseRules are what it takes to run Leases and to read one Lease live.
func LeaseRules(client kubernetes.Interface) []Rule {
	const resource = "leases.coordination.k8s.io"
	leases := client.CoordinationV1().Leases(v1.NamespaceNodeLease)
	return []Rule{Get(resource, leases.Get), List(resource, leases.List), Watch(resource, leases.Watch)}
}

// FencingRules are what it takes to fence a Node and to see it drain.
func FencingRules(client kubernetes.Interface) []Rule {
	return append(LeaseRules(client),
		List("pods", client.CoreV1().Pods(metav1.NamespaceAll).List),
		List("volumeattachments.storage.k8s.io", client.StorageV1().VolumeAttachments().List))
}

// StoppingRules are what stopping machines takes beyond [FencingRules], as far as a dry
// run needs it too.
func StoppingRules(client kubernetes.Interface) []Rule {
	return []Rule{{"get", schema.ParseGroupResource("leases.coordination.k8s.io"), func(ctx context.Context) error {
		_, err := client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, StopLedger, metav1.GetOptions{})
		return err
	}}}
}

// PodFinishingRules are what it takes to finish the evicted Pods of a fenced Node.
func PodFinishingRules(client kubernetes.Interface, namespace string) []Rule {
	pods := client.CoreV1().Pods(namespace)
	remove := Rule{"delete", schema.GroupResource{Resource: "pods"}, func(ctx context.Context) error {
		return pods.Delete(ctx, Nobody, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}})
	}}
	return []Rule{remove, Patch("pods", pods.Patch, "status")}
}

// PodRules are what it takes to run Pods.
func PodRules(client kubernetes.Interface) []Rule {
	pods := client.CoreV1().Pods(metav1.NamespaceAll)
	return []Rule{List("pods", pods.List), Watch("pods", pods.Watch)}
}

// Check returns an error that names every rule that the client lacks, and for
// which apierrors.IsForbidden is true. It waits for an API server that gives no
// verdict, and returns ctx's error if ctx is done first.
func Check(ctx context.Context, rules ...Rule) error {
	var missing []error
	for _, rule := range rules {
		err := rule.verdict(ctx)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if err != nil {
			missing = append(missing, fmt.Errorf("missing RBAC rule %v; add it to the controller's role: %w", rule, err))
		}
	}
	return errors.Join(missing...)
}

// verdict returns nil if the rule's request is allowed.
func (r Rule) verdict(ctx context.Context) error {
	for pause := firstCheckRetry; ; pause = min(2*pause, maxCheckRetry) {
		attempt, cancel := context.WithTimeout(ctx, checkTimeout)
		err := r.try(attempt)
		cancel()
		switch {
		case err == nil || apierrors.IsNotFound(err):
			return nil
		case apierrors.IsForbidden(err) || ctx.Err() != nil:
			return err
		case pause == firstCheckRetry:
			klog.FromContext(ctx).Error(err, "Waiting for the API server to check a permission", "rule", r)
		}
		if !timing.Sleep(ctx, pause) {
			return ctx.Err()
		}
	}
}
