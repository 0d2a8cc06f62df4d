// Package informer gives controllers typed caches that hold only what they use.
package informer

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Object is what a cache can hold. Any pointer to a struct that embeds
// metav1.ObjectMeta is one.
type Object interface {
	comparable
	metav1.Object
}

// Identity returns the part of an object's metadata that names one version of it.
func Identity(o metav1.Object) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace:       o.GetNamespace(),
		Name:            o.GetName(),
		UID:             o.GetUID(),
		ResourceVersion: o.GetResourceVersion(),
	}
}

// Store is a typed view of an indexer in memory, which returns no errors.
type Store[T Object] struct{ indexer cache.Indexer }

// StoreOf returns a store that holds the given objects.
func StoreOf[T Object](objects ...T) Store[T] {
	s := Store[T]{cache.NewIndexer(cache.MetaNamespaceKeyFunc, cache.Indexers{})}
	for _, obj := range objects {
		_ = s.indexer.Add(obj)
	}
	return s
}

// Get returns the object whose key is "namespace/name" or "name", or nil.
func (s Store[T]) Get(key string) T {
	obj, _, _ := s.indexer.GetByKey(key)
	found, _ := obj.(T)
	return found
}

// List returns every object.
func (s Store[T]) List() []T { return typed[T](s.indexer.List()) }

// Index adds an index, unless the store has one of that name. Controllers share
// stores, so one name must always mean the same keys.
func (s Store[T]) Index(name string, keys func(T) []string) {
	_ = s.indexer.AddIndexers(cache.Indexers{name: func(obj any) ([]string, error) { return keys(obj.(T)), nil }})
}

// Keys returns the keys that an index holds.
func (s Store[T]) Keys(index string) []string { return s.indexer.ListIndexFuncValues(index) }

// By returns the objects that have a key in an index.
func (s Store[T]) By(index, key string) []T {
	objects, _ := s.indexer.ByIndex(index, key)
	return typed[T](objects)
}

func typed[T Object](objects []any) []T {
	found := make([]T, len(objects))
	for i, obj := range objects {
		found[i] = obj.(T)
	}
	return found
}

// Cache is a store that an informer keeps current.
type Cache[T Object] struct {
	Store[T]
	informer cache.SharedIndexInformer
}

// CacheOf returns the cache of an informer that the controller's caller runs. T cannot
// be inferred, and must be what the informer holds:
//
//	informer.CacheOf[*v1.Node](nodes.Informer())
func CacheOf[T Object](informer cache.SharedIndexInformer) Cache[T] {
	return Cache[T]{Store[T]{informer.GetIndexer()}, informer}
}
