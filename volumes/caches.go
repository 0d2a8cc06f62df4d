package volumes

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// The names of indexes. The controllers of a manager share their caches, so no
// index may depend on a controller's options.
const (
	byVolume       = "volume"
	byNode         = "node"
	byClaim        = "claim"
	byVolumeID     = "volumeID"
	byRecordedDisk = "recordedDisk"
	byState        = "state"
)

const attachmentResource = "volumeattachments.storage.k8s.io"

func openVolumes(w *informer.Watch, client kubernetes.Interface) informer.Cache[*volume] {
	return informer.Open(w, coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{}), trimVolume)
}

func openAttachments(w *informer.Watch, client kubernetes.Interface) informer.Cache[*storagev1.VolumeAttachment] {
	return informer.Open(w, storageinformers.NewVolumeAttachmentInformer(client, 0, cache.Indexers{}), trimAttachment)
}

func indexAttachments(s informer.Store[*storagev1.VolumeAttachment]) {
	index(s, byVolume, volumeName)
	index(s, byVolumeID, inlineID)
	index(s, byNode, func(va *storagev1.VolumeAttachment) string { return va.Spec.NodeName })
	index(s, byRecordedDisk, func(va *storagev1.VolumeAttachment) string { return va.Annotations[diskAnnotation] })
	index(s, byState, func(va *storagev1.VolumeAttachment) string { return stateOf(va).key(va.Spec.Attacher) })
}

// index adds an index of the objects whose key is not empty.
func index[T informer.Object](s informer.Store[T], name string, keyOf func(T) string) {
	s.Index(name, func(obj T) []string {
		if key := keyOf(obj); key != "" {
			return []string{key}
		}
		return nil
	})
}

// checkAccess checks some rules, and those for the informers of volumes and
// attachments. The end of ctx is no error.
func checkAccess(ctx context.Context, client kubernetes.Interface, rules ...access.Rule) error {
	volumes, attachments := client.CoreV1().PersistentVolumes(), client.StorageV1().VolumeAttachments()
	rules = append(rules,
		access.List("persistentvolumes", volumes.List), access.Watch("persistentvolumes", volumes.Watch),
		access.List(attachmentResource, attachments.List), access.Watch(attachmentResource, attachments.Watch))
	if err := access.Check(ctx, rules...); ctx.Err() == nil {
		return err
	}
	return nil
}
