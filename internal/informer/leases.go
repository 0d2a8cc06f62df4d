package informer

import (
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationinformers "k8s.io/client-go/informers/coordination/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
)

// Lease is what the controllers use of a Node's Lease.
type Lease struct {
	metav1.ObjectMeta
	Beat Beat
	// SeenAt is when this version reached the cache.
	SeenAt time.Time
}

// Leases returns the cache of the Nodes' Leases. See [LeaseKey].
func Leases(w *Watch, client kubernetes.Interface) Cache[*Lease] {
	leases := coordinationinformers.NewLeaseInformer(client, v1.NamespaceNodeLease, 0, cache.Indexers{})
	return Open(w, leases, func(lease *coordinationv1.Lease) *Lease {
		return &Lease{ObjectMeta: Identity(lease), Beat: BeatOf(lease), SeenAt: time.Now()}
	})
}

// LeaseKey returns the key of a Node's Lease.
func LeaseKey(node string) string { return cache.NewObjectName(v1.NamespaceNodeLease, node).String() }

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

// CachedBeat returns the Beat of a Node's Lease in the cache.
func CachedBeat(leases Cache[*Lease], node string) Beat {
	if lease := leases.Get(LeaseKey(node)); lease != nil {
		return lease.Beat
	}
	return Beat{}
}
