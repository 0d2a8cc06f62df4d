// Package informer builds the informers that a controller owns, which cache only
// what it uses, and checks up front that it may make the requests that it needs.
package informer

import (
	"context"
	"sync"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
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
	return metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion()}
}

// Trim makes a new informer cache what trim returns, which must keep the
// object's Identity. If In and Out are one type, trim may be given its own result.
func Trim[In, Out Object](informer cache.SharedIndexInformer, trim func(In) Out) cache.TypedSharedIndexInformer[Out] {
	// It fails only for an informer that has started.
	_ = informer.SetTransform(func(obj any) (any, error) {
		if whole, ok := obj.(In); ok {
			return trim(whole), nil
		}
		return obj, nil
	})
	return cache.NewTypedSharedIndexInformer[Out](informer)
}

// Pods returns an informer of the Pods that are bound to a Node. The cache holds
// what trim returns; a struct of the caller's own is a fraction of an empty v1.Pod.
func Pods[T Object](client kubernetes.Interface, trim func(*v1.Pod) T) cache.TypedSharedIndexInformer[T] {
	bound := func(opts *metav1.ListOptions) {
		opts.FieldSelector = fields.OneTermNotEqualSelector("spec.nodeName", "").String()
	}
	return Trim(coreinformers.NewFilteredPodInformer(client, metav1.NamespaceAll, 0, cache.Indexers{}, bound), trim)
}

// Leases returns an informer of the Nodes' Leases, which keeps their Identity
// and renewal time.
func Leases(client kubernetes.Interface) cache.TypedSharedIndexInformer[*coordinationv1.Lease] {
	return Trim(coordinationinformers.NewLeaseInformer(client, v1.NamespaceNodeLease, 0, cache.Indexers{}),
		func(lease *coordinationv1.Lease) *coordinationv1.Lease {
			trimmed := &coordinationv1.Lease{ObjectMeta: Identity(lease)}
			trimmed.Spec.RenewTime = lease.Spec.RenewTime
			return trimmed
		})
}

// Beat stands for one version of a Lease: two that differ are a heartbeat,
// whichever way the Node's clock went. The zero value stands for no Lease.
type Beat struct {
	exists  bool
	version string
	// renewed tells versions apart on a fake clientset, which numbers none.
	renewed int64
}

// BeatOf returns the Beat of a Lease, which may be nil.
func BeatOf(lease *coordinationv1.Lease) Beat {
	if lease == nil {
		return Beat{}
	}
	beat := Beat{exists: true, version: lease.ResourceVersion}
	if lease.Spec.RenewTime != nil {
		beat.renewed = lease.Spec.RenewTime.UnixMicro()
	}
	return beat
}

// CachedBeat returns the Beat of a Node's Lease in the cache of a Leases informer.
func CachedBeat(leases cache.SharedInformer, node string) Beat {
	// A store in memory returns no errors.
	obj, _, _ := leases.GetStore().GetByKey(cache.NewObjectName(v1.NamespaceNodeLease, node).String())
	lease, _ := obj.(*coordinationv1.Lease)
	return BeatOf(lease)
}

// Start runs informers until ctx is done or stop is called. Stop returns once
// they and their handlers have ended.
func Start(ctx context.Context, informers ...cache.SharedInformer) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	for _, informer := range informers {
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	return func() {
		cancel()
		running.Wait()
	}
}
