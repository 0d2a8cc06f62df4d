package inspect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/volumes"
)

const (
	// overdueAfter is the default deadline of an attach or a detach. A Pod gets as
	// long to go, beyond its grace period.
	overdueAfter = 3 * time.Minute
	// fewNodes is the most Nodes whose Pods are listed Node by Node.
	fewNodes = 10
)

// inspectVolumes reads no more than it must, since Pods outnumber all else.
func (in *inspection) inspectVolumes(ctx context.Context) error {
	attachments, err := list[*storagev1.VolumeAttachment](ctx, "volumeattachments.storage.k8s.io",
		in.client.StorageV1().VolumeAttachments().List, "", nil)
	if err != nil {
		return err
	}
	slices.SortFunc(attachments, func(a, b *storagev1.VolumeAttachment) int { return cmp.Compare(a.Name, b.Name) })
	for _, attachment := range attachments {
		in.noteAttachment(attachment)
	}
	snapshot, err := in.readWaits(ctx, attachments)
	if err != nil {
		return err
	}

	// The waiting Pods show who the holders are. Their Pods then show why they hold on.
	wanted := sets.New[string]()
	for _, conflict := range volumes.Explain(snapshot) {
		wanted.Insert(conflict.Holder)
	}
	isFenced := func(s *subject) bool { return metav1.HasAnnotation(s.Node.ObjectMeta, cloudnode.FencedAtAnnotation) }
	for _, s := range in.where(isFenced) {
		wanted.Insert(s.Node.Name)
	}
	pods, err := in.podsOn(ctx, wanted)
	if err != nil {
		return err
	}
	for _, pod := range pods {
		s := in.byName[pod.Spec.NodeName]
		if s != nil && pod.DeletionTimestamp != nil && !metav1.HasAnnotation(pod.ObjectMeta, v1.MirrorPodAnnotationKey) {
			s.EvictedPods++
		}
	}
	snapshot.Pods = append(pods, only(snapshot.Pods, func(pod *v1.Pod) bool { return !wanted.Has(pod.Spec.NodeName) })...)
	overdue := in.overdue(pods)
	for _, conflict := range volumes.Explain(snapshot) {
		in.report.VolumeConflicts = append(in.report.VolumeConflicts, describeConflict(conflict, overdue))
	}
	return nil
}

// readWaits returns a snapshot whose only Pods are those that may wait for a volume.
func (in *inspection) readWaits(ctx context.Context, attachments []*storagev1.VolumeAttachment) (s volumes.Snapshot, err error) {
	if len(attachments) == 0 {
		return s, nil
	}
	core := in.client.CoreV1()
	s.Pods, err = list(ctx, "pods", core.Pods(metav1.NamespaceAll).List, "status.phase=Pending,spec.nodeName!=", hasClaim)
	if len(s.Pods) == 0 {
		return s, err
	}
	var volumesErr error
	s.Attachments, s.Nodes = attachments, objectsOf(in.nodes)
	s.Claims, err = list[*v1.PersistentVolumeClaim](ctx, "persistentvolumeclaims",
		core.PersistentVolumeClaims(metav1.NamespaceAll).List, "", nil)
	s.Volumes, volumesErr = list[*v1.PersistentVolume](ctx, "persistentvolumes", core.PersistentVolumes().List, "", nil)
	return s, errors.Join(err, volumesErr)
}

// podsOn returns the Pods on some Nodes that have a claim or are being deleted.
func (in *inspection) podsOn(ctx context.Context, nodes sets.Set[string]) (pods []*v1.Pod, err error) {
	selectors := []string{""}
	if len(nodes) <= fewNodes {
		selectors = nil
		for _, name := range sets.List(nodes) {
			selectors = append(selectors, fields.OneTermEqualSelector("spec.nodeName", name).String())
		}
	}
	for _, selector := range selectors {
		found, err := list(ctx, "pods", in.client.CoreV1().Pods(metav1.NamespaceAll).List, selector, func(pod *v1.Pod) bool {
			return nodes.Has(pod.Spec.NodeName) && (hasClaim(pod) || pod.DeletionTimestamp != nil)
		})
		if err != nil {
			return nil, err
		}
		pods = append(pods, found...)
	}
	return pods, nil
}

func hasClaim(pod *v1.Pod) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(v v1.Volume) bool {
		return v.PersistentVolumeClaim != nil || v.Ephemeral != nil
	})
}

// noteAttachment counts an attachment for its Node, and reports it if it is stuck.
func (in *inspection) noteAttachment(va *storagev1.VolumeAttachment) {
	detaching := va.DeletionTimestamp != nil
	if s := in.byName[va.Spec.NodeName]; s != nil {
		if s.Attachments++; detaching {
			s.Detaching++
		}
	}
	operation, since, failure := "Attach", va.CreationTimestamp, va.Status.AttachError
	switch {
	case detaching:
		operation, since, failure = "Detach", *va.DeletionTimestamp, va.Status.DetachError
	case va.Status.Attached && failure == nil:
		return
	case va.Status.Attached:
		since = failure.Time // Someone else detached the disk.
	}
	age := in.since(since.Time)
	if failure == nil && age < overdueAfter {
		return
	}
	stuck := Attachment{Name: va.Name, Node: va.Spec.NodeName, Operation: operation, Age: secondsOf(age)}
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		stuck.Volume = *name
	}
	if failure != nil {
		stuck.Error = failure.Message
	}
	in.report.StuckAttachments = append(in.report.StuckAttachments, stuck)
}

// overdue returns how long ago each Pod's grace period ended, if that was long ago.
func (in *inspection) overdue(pods []*v1.Pod) map[types.NamespacedName]time.Duration {
	late := map[types.NamespacedName]time.Duration{}
	for _, pod := range pods {
		if end := pod.DeletionTimestamp; end != nil && in.since(end.Time) >= overdueAfter {
			late[types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}] = in.since(end.Time)
		}
	}
	return late
}

func describeConflict(c volumes.Conflict, overdue map[types.NamespacedName]time.Duration) Conflict {
	conflict := Conflict{
		Pod: c.Pod.String(), Node: c.Node, Volume: c.Volume, Holder: c.Holder, Attachment: c.Attachment,
		Cause: c.Cause, Blockers: []string{}, Why: c.Message(), Differs: !c.Cause.Transient(),
	}
	for _, blocker := range c.Blockers {
		conflict.Blockers = append(conflict.Blockers, blocker.String())
		if late, ok := overdue[blocker]; ok && !conflict.Differs {
			conflict.Why += fmt.Sprintf(" But Pod %s should have ended %s ago: check its finalizers and its Node.",
				blocker, duration.HumanDuration(late))
			conflict.Differs = true
		}
	}
	return conflict
}
