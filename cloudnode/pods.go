package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// firstEvictionPoll is short, since Kubernetes evicts as soon as it sees the taint.
	firstEvictionPoll = 100 * time.Millisecond
	// nodeReadLife is how long one read of a Node vouches for writes to its Pods.
	nodeReadLife = 2 * time.Second
	// permissionLife is how long one check of the permissions serves.
	permissionLife = time.Minute
)

var (
	errBackInService = errors.New("the Node is no longer fenced, or is Ready")
	errSlowNodeRead  = errors.New("the read of the Node was too slow to act on")
)

// planFinishing has a Node's evicted Pods finished, once for each fence. The caller holds r.mu.
func (r *lifecycleRun) planFinishing(s *suspect) {
	was := s.finishing
	if s.finishing = r.opts.Fence && !r.opts.DryRun && isOutOfService(s.node); s.finishing && !was {
		r.evictions.Add(s.node.Name)
	}
}

// finishEvicted follows the evictions from a fenced Node, for up to DrainTimeout.
// Whatever it leaves undone, Kubernetes' Pod collector does.
func (r *lifecycleRun) finishEvicted(ctx context.Context, name string) error {
	var node *v1.Node
	r.mu.Lock()
	if s := r.suspects[name]; s != nil && s.finishing {
		node = s.node
	}
	r.mu.Unlock()
	if node == nil {
		return nil
	}

	more, err := r.finisher.finishAll(ctx, node)
	since, _ := fencedAt(node)
	switch age := time.Since(since); {
	case age >= r.opts.DrainTimeout:
	case err != nil:
		klog.FromContext(ctx).V(2).Info("Could not finish the evicted Pods", "node", klog.KObj(node), "err", err)
		return err
	case more:
		r.evictions.AddAfter(name, clamp(age/16, firstEvictionPoll, r.opts.Period))
	}
	return nil
}

// isOutOfService reports whether the controller has fenced a Node that is still not Ready.
func isOutOfService(node *v1.Node) bool { return isFenced(node) && !isReady(node) }

// podFinisher does what Kubernetes' Pod collector would do at its next tick, which
// may be 20 seconds away.
type podFinisher struct {
	client kubernetes.Interface
	warn   sync.Once
	// allowedAt is when the permissions were last seen granted.
	allowedAt atomic.Pointer[time.Time]
}

// finishAll reports whether more Pods are yet to be evicted.
func (f *podFinisher) finishAll(ctx context.Context, node *v1.Node) (more bool, _ error) {
	pods, err := listPods(ctx, f.client, node.Name)
	if err != nil {
		return false, err
	}
	pods = slices.DeleteFunc(pods, func(pod v1.Pod) bool { return !needsFinishing(&pod) && !awaitsEviction(ctx, &pod) })
	if len(pods) == 0 {
		return false, nil
	}
	// Asking while Kubernetes has yet to evict them costs the failover no time.
	if allowed, err := f.allowed(ctx, pods[0].Namespace); !allowed {
		return false, err
	}
	leaving := len(pods)
	pods = slices.DeleteFunc(pods, func(pod v1.Pod) bool { return !needsFinishing(&pod) })
	more = len(pods) < leaving

	// The client's rate is limited, and it is disks that others wait for.
	slices.SortStableFunc(pods, func(a, b v1.Pod) int { return cmp.Compare(claimsOf(&b), claimsOf(&a)) })
	fence := fenceCheck{client: f.client, node: node}
	var errs []error
	for i := range pods {
		switch err := f.finish(ctx, &pods[i], &fence); {
		case errors.Is(err, errBackInService):
			return false, nil
		case err != nil && !nodes.IsStale(err):
			errs = append(errs, fmt.Errorf("pod %s: %w", klog.KObj(&pods[i]), err))
		}
	}
	return more, errors.Join(errs...)
}

// allowed asks before the first write, so that no Pod is marked Failed by a controller
// that may not delete it.
func (f *podFinisher) allowed(ctx context.Context, namespace string) (bool, error) {
	if at := f.allowedAt.Load(); at != nil && time.Since(*at) < permissionLife {
		return true, nil
	}
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	err := access.Check(ctx, access.PodFinishingRules(f.client, namespace)...)
	if err == nil {
		f.allowedAt.Store(new(time.Now()))
	}
	if !apierrors.IsForbidden(err) {
		return err == nil, err
	}
	f.warn.Do(func() {
		klog.FromContext(ctx).Info(
			"Leaving the evicted Pods of fenced Nodes to Kubernetes, which takes up to 20 seconds more; "+
				"to spare that, allow delete on pods and patch on pods/status", "err", err)
	})
	return false, nil
}

// finish sets the phase first, since no kubelet will, and Jobs and finalizers wait for it.
func (f *podFinisher) finish(ctx context.Context, pod *v1.Pod, fence *fenceCheck) error {
	ctx, cancel := context.WithTimeout(ctx, destroyTimeout)
	defer cancel()
	pods := f.client.CoreV1().Pods(pod.Namespace)
	if !hasEnded(pod) {
		if err := fence.confirm(ctx); err != nil {
			return err
		}
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q},"status":{"phase":%q}}`, pod.UID, v1.PodFailed)
		_, err := pods.Patch(ctx, pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "status")
		if err != nil {
			return err
		}
	}
	if err := fence.confirm(ctx); err != nil {
		return err
	}
	opts := metav1.NewDeleteOptions(0)
	opts.Preconditions = &metav1.Preconditions{UID: &pod.UID} // A StatefulSet uses the name again.
	if err := pods.Delete(ctx, pod.Name, *opts); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Finished an evicted Pod", "pod", klog.KObj(pod), "node", klog.KObj(fence.node))
	return nil
}

// fenceCheck reads a Node from the API server whenever its last read has grown old.
type fenceCheck struct {
	client kubernetes.Interface
	node   *v1.Node
	readAt time.Time
}

func (c *fenceCheck) confirm(ctx context.Context) error {
	if time.Since(c.readAt) <= nodeReadLife {
		return nil
	}
	began := time.Now()
	live, err := c.client.CoreV1().Nodes().Get(ctx, c.node.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return errBackInService
	case err != nil:
		return err
	// Guard: Pods are finished only while a fresh read shows their Node fenced and not Ready.
	case live.UID != c.node.UID || !isOutOfService(live):
		return errBackInService
	case time.Since(began) > nodeReadLife:
		return errSlowNodeRead
	}
	c.readAt = began
	return nil
}

func needsFinishing(pod *v1.Pod) bool {
	// Guard: only a terminating Pod is finished.
	if pod.DeletionTimestamp == nil {
		return false
	}
	grace := pod.DeletionGracePeriodSeconds
	onlyFinalizersLeft := hasEnded(pod) && grace != nil && *grace == 0 && len(pod.Finalizers) > 0
	return !onlyFinalizersLeft
}

// awaitsEviction includes a Pod that tolerates the taint for a limited time.
func awaitsEviction(ctx context.Context, pod *v1.Pod) bool {
	forGood := func(t v1.Toleration) bool { return toleratesFence(ctx, t) && t.TolerationSeconds == nil }
	return pod.DeletionTimestamp == nil && !isMirror(pod) && !slices.ContainsFunc(pod.Spec.Tolerations, forGood)
}

func hasEnded(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

func claimsOf(pod *v1.Pod) (count int) {
	for i := range pod.Spec.Volumes {
		if pod.Spec.Volumes[i].PersistentVolumeClaim != nil {
			count++
		}
	}
	return count
}
