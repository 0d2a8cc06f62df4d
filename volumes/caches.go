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

// The names of indexes.
const (
	byVolume = "volume"
	byNode   = "node"
	byClaim  = "claim"
	byID     = "id"
	byState  = "state"
)

// indexes are functions from an object to its keys, by the name of the index.
type indexes[T any] map[string]func(T) []string

func indexed[T informer.Object](s informer.Store[T], x indexes[T]) informer.Store[T] {
	for name, keys := range x {
		s.Index(name, keys)
	}
	return s
}

// storeFrom holds a list of objects, as an informer with the same trim would.
func storeFrom[In any, T informer.Object](objects []*In, trim func(*In) T, x indexes[T]) informer.Store[T] {
	var trimmed []T
	for _, obj := range objects {
		if obj != nil {
			trimmed = append(trimmed, trim(obj))
		}
	}
	return indexed(informer.StoreOf(trimmed...), x)
}

func keyIf(key string) []string {
	if key == "" {
		return nil
	}
	return []string{key}
}

func openVolumes(w *informer.Watch, client kubernetes.Interface) informer.Cache[*volume] {
	return informer.Open(w, coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{}), trimVolume)
}

func openAttachments(w *informer.Watch, client kubernetes.Interface) informer.Cache[*storagev1.VolumeAttachment] {
	return informer.Open(w, storageinformers.NewVolumeAttachmentInformer(client, 0, cache.Indexers{}), trimAttachment)
}

func attachmentIndexes() indexes[*storagev1.VolumeAttachment] {
	return indexes[*storagev1.VolumeAttachment]{
		byVolume: func(va *storagev1.VolumeAttachment) []string { return keyIf(volumeName(va)) },
		byNode:   func(va *storagev1.VolumeAttachment) []string { return keyIf(va.Spec.NodeName) },
	}
}

const attachmentResource = "volumeattachments.storage.k8s.io"

// volumeRules are what it takes to run the informers of volumes and attachments.
func volumeRules(client kubernetes.Interface) []access.Rule {
	volumes, attachments := client.CoreV1().PersistentVolumes(), client.StorageV1().VolumeAttachments()
	return []access.Rule{
		access.List("persistentvolumes", volumes.List), access.Watch("persistentvolumes", volumes.Watch),
		access.List(attachmentResource, attachments.List), access.Watch(attachmentResource, attachments.Watch),
	}
}

// checkAccess is access.Check for a Run, to which the end of ctx is no error.
func checkAccess(ctx context.Context, rules []access.Rule) error {
	if err := access.Check(ctx, rules...); ctx.Err() == nil {
		return err
	}
	return nil
}

// onEach returns a handler that passes on every version that a change involves.
func onEach[T informer.Object](touched func(T)) func(before, after T) {
	return func(before, after T) {
		var none T
		for _, obj := range []T{before, after} {
			if obj != none {
				touched(obj)
			}
		}
	}
}
