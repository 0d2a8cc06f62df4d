package cloudnode

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/batch"
)

// drain is what is left on a Node.
type drain struct {
	checked, podsChecked bool
	err                  error
	// Of the attachments, attached have their volume and detaching are being deleted.
	attachments, attached, detaching int
	// evicted counts Pods that are being deleted, and toEvict those that the taint has yet to evict.
	evicted, toEvict int
}

func (d drain) mayHoldDisks() bool { return !d.checked || d.err != nil || d.attachments > 0 }
func (d drain) inProgress() bool   { return d.err != nil || d.evicted+d.detaching > 0 }
func (d drain) complete() bool     { return d.podsChecked && !d.mayHoldDisks() && d.evicted+d.toEvict == 0 }

// String completes a sentence that ends in "while".
func (d drain) String() string {
	switch {
	case d.err != nil:
		return fmt.Sprintf("its Pods and VolumeAttachments cannot be read: %v", d.err)
	case !d.checked:
		return "its Pods and VolumeAttachments are checked"
	}
	return fmt.Sprintf("it has %d evicted Pods and %d VolumeAttachments, of which %d are being deleted",
		d.evicted, d.attachments, d.detaching)
}

// drainReader asks the API server what is left on Nodes. Few are fenced, and
// seldom, so caching every Pod would cost more.
type drainReader struct {
	client      kubernetes.Interface
	attachments *batch.Batcher[string, drain]
	// required makes a forbidden read an error. Otherwise the Node's status stands
	// in, so that a fence is lifted even after its RBAC rules were taken away.
	required bool
}

func newDrainReader(client kubernetes.Interface, required bool) *drainReader {
	r := &drainReader{client: client, required: required}
	r.attachments = batch.New(batch.Options{}, r.listAttachments)
	return r
}

// read looks at Pods only if the Node is fenced, and then first, since a Pod's
// end starts the detach of its disks.
func (r *drainReader) read(ctx context.Context, node *v1.Node) drain {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	d := drain{checked: true, podsChecked: isFenced(node)}
	if d.podsChecked {
		if err := r.countPods(ctx, node.Name, &d); err != nil && !r.excuses(err) {
			return drain{checked: true, err: err}
		}
	}
	volumes, err := r.attachments.Do(ctx, node.Name)
	if r.excuses(err) {
		volumes, err = volumesInStatus(node), nil
	}
	d.attachments, d.attached, d.detaching, d.err = volumes.attachments, volumes.attached, volumes.detaching, err
	return d
}

func (r *drainReader) excuses(err error) bool { return apierrors.IsForbidden(err) && !r.required }

func (r *drainReader) countPods(ctx context.Context, node string, d *drain) error {
	pods, err := listPods(ctx, r.client, node)
	tolerates := func(t v1.Toleration) bool { return toleratesFence(ctx, t) }
	for i := range pods {
		switch pod := &pods[i]; {
		case isMirror(pod): // A kubelet brings it back as often as it is evicted.
		case pod.DeletionTimestamp != nil:
			d.evicted++
		case !slices.ContainsFunc(pod.Spec.Tolerations, tolerates):
			d.toEvict++
		}
	}
	return err
}

func listPods(ctx context.Context, client kubernetes.Interface, node string) ([]v1.Pod, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	list, err := client.CoreV1().Pods(metav1.NamespaceAll).List(ctx, metav1.ListOptions{
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", node).String(),
	})
	if err != nil {
		return nil, err
	}
	// client-go's fake clientset ignores the selector.
	return slices.DeleteFunc(list.Items, func(pod v1.Pod) bool { return pod.Spec.NodeName != node }), nil
}

func isMirror(pod *v1.Pod) bool {
	return metav1.HasAnnotation(pod.ObjectMeta, v1.MirrorPodAnnotationKey)
}

func toleratesFence(ctx context.Context, t v1.Toleration) bool {
	return t.ToleratesTaint(klog.FromContext(ctx), new(fenceTaint()), false)
}

// listAttachments lists them all, since the API server cannot select them by Node.
func (r *drainReader) listAttachments(ctx context.Context, nodes []string) ([]drain, error) {
	list, err := r.client.StorageV1().VolumeAttachments().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	byNode := map[string]drain{}
	for i := range list.Items {
		attachment := &list.Items[i]
		d := byNode[attachment.Spec.NodeName]
		d.attachments++
		if attachment.Status.Attached {
			d.attached++
		}
		if attachment.DeletionTimestamp != nil {
			d.detaching++
		}
		byNode[attachment.Spec.NodeName] = d
	}
	drains := make([]drain, len(nodes))
	for i, node := range nodes {
		drains[i] = byNode[node]
	}
	return drains, nil
}

// volumesInStatus takes a volume that is attached but not in use to be detaching.
func volumesInStatus(node *v1.Node) drain {
	d := drain{attachments: len(node.Status.VolumesAttached)}
	for _, volume := range node.Status.VolumesAttached {
		if !slices.Contains(node.Status.VolumesInUse, volume.Name) {
			d.detaching++
		}
	}
	return d
}

// drainSlots holds the Nodes that count against MaxDraining, and until when.
type drainSlots map[string]time.Time

func (s drainSlots) hasRoomFor(node string, limit int) bool {
	maps.DeleteFunc(s, func(_ string, until time.Time) bool { return !time.Now().Before(until) })
	_, has := s[node]
	return has || len(s) < limit
}
