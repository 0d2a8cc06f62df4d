package volumes

import (
	"context"

	storagev1 "k8s.io/api/storage/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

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

// store is an indexer in memory, which returns no errors.
type store[T informer.Object] struct{ indexer cache.Indexer }

// indexes are functions from an object to its keys, by the name of the index.
type indexes[T any] map[string]func(T) []string

func (x indexes[T]) untyped() cache.Indexers {
	all := cache.Indexers{}
	for name, keys := range x {
		all[name] = func(obj any) ([]string, error) { return keys(obj.(T)), nil }
	}
	return all
}

// storeOf indexes an informer that has not started.
func storeOf[T informer.Object](from cache.TypedSharedIndexInformer[T], x indexes[T]) store[T] {
	_ = from.AddIndexers(x.untyped())
	return store[T]{from.GetIndexer()}
}

// storeFrom holds a list of objects, as an informer with the same trim would.
func storeFrom[In any, T informer.Object](objects []*In, trim func(*In) T, x indexes[T]) store[T] {
	s := store[T]{cache.NewIndexer(cache.MetaNamespaceKeyFunc, x.untyped())}
	for _, obj := range objects {
		if obj != nil {
			_ = s.indexer.Add(trim(obj))
		}
	}
	return s
}

// get returns the object with a key, or nil.
func (s store[T]) get(key string) T {
	obj, _, _ := s.indexer.GetByKey(key)
	found, _ := obj.(T)
	return found
}

func (s store[T]) by(index, key string) []T {
	objects, _ := s.indexer.ByIndex(index, key)
	found := make([]T, len(objects))
	for i, obj := range objects {
		found[i] = obj.(T)
	}
	return found
}

func keyIf(key string) []string {
	if key == "" {
		return nil
	}
	return []string{key}
}

func newVolumeInformer(client kubernetes.Interface) cache.TypedSharedIndexInformer[*volume] {
	return informer.Trim(coreinformers.NewPersistentVolumeInformer(client, 0, cache.Indexers{}), trimVolume)
}

func newAttachmentInformer(client kubernetes.Interface) cache.TypedSharedIndexInformer[*storagev1.VolumeAttachment] {
	return informer.Trim(storageinformers.NewVolumeAttachmentInformer(client, 0, cache.Indexers{}), trimAttachment)
}

func attachmentIndexes() indexes[*storagev1.VolumeAttachment] {
	return indexes[*storagev1.VolumeAttachment]{
		byVolume: func(va *storagev1.VolumeAttachment) []string { return keyIf(volumeName(va)) },
		byNode:   func(va *storagev1.VolumeAttachment) []string { return keyIf(va.Spec.NodeName) },
	}
}

const attachmentResource = "volumeattachments.storage.k8s.io"

// volumeRules are what it takes to run the informers of volumes and attachments.
func volumeRules(client kubernetes.Interface) []informer.Rule {
	volumes, attachments := client.CoreV1().PersistentVolumes(), client.StorageV1().VolumeAttachments()
	return []informer.Rule{
		informer.List("persistentvolumes", volumes.List), informer.Watch("persistentvolumes", volumes.Watch),
		informer.List(attachmentResource, attachments.List), informer.Watch(attachmentResource, attachments.Watch),
	}
}

// checkAccess is informer.Check for a Run, to which the end of ctx is no error.
func checkAccess(ctx context.Context, rules []informer.Rule) error {
	if err := informer.Check(ctx, rules...); ctx.Err() == nil {
		return err
	}
	return nil
}

// handle adds a handler to an informer that has not started, which cannot fail.
// The result is done once the handler has seen the first list.
func handle[T informer.Object](from cache.TypedSharedIndexInformer[T], handler cache.TypedResourceEventHandlerFuncs[T]) cache.DoneChecker {
	registration, _ := from.AddTypedEventHandler(handler)
	return registration.HasSyncedChecker()
}

// onEach returns a handler that passes on every version that a change involves.
func onEach[T informer.Object](touched func(T)) cache.TypedResourceEventHandlerFuncs[T] {
	return informer.OnChange(func(before, after T) {
		var none T
		for _, obj := range []T{before, after} {
			if obj != none {
				touched(obj)
			}
		}
	})
}
