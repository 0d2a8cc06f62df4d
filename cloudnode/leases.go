package cloudnode

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/informer"
)

const (
	// fewLeases is the most that are read one by one. More share a listing.
	fewLeases = 5
	// leaseFresh is how old a reading may be when its Node is deleted.
	leaseFresh  = 2 * time.Second
	leaseWindow = 100 * time.Millisecond
	readTimeout = time.Minute
)

// leaseReader reads Nodes' Leases from the API server. A cache cannot show that a
// Lease stands still, because a stalled watch looks just the same.
type leaseReader struct {
	client coordinationclient.LeaseInterface
	batch  *batch.Batcher[string, informer.Beat]
	// required makes a forbidden read an error. Otherwise it reads as no Lease.
	required bool
	warn     sync.Once
	// listing is the latest, while it is fresh.
	listing atomic.Pointer[leaseListing]
}

type leaseListing struct {
	began time.Time
	beats map[string]informer.Beat
}

func newLeaseReader(client kubernetes.Interface, required bool) *leaseReader {
	r := &leaseReader{client: client.CoordinationV1().Leases(v1.NamespaceNodeLease), required: required}
	r.batch = batch.New(batch.Options{Quiet: leaseWindow}, r.readAll)
	return r
}

// read returns the Lease as it is at some time after the call.
func (r *leaseReader) read(ctx context.Context, node string) (informer.Beat, error) {
	return r.batch.Do(ctx, node)
}

// recent is read, or up to leaseFresh older, so that one listing serves a backlog of deletions.
func (r *leaseReader) recent(ctx context.Context, node string) (informer.Beat, error) {
	if listing := r.listing.Load(); listing != nil && time.Since(listing.began) <= leaseFresh {
		return listing.beats[node], nil
	}
	return r.read(ctx, node)
}

func (r *leaseReader) readAll(ctx context.Context, names []string) ([]informer.Beat, error) {
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	cheaper, other := r.get, r.list
	if len(names) > fewLeases {
		cheaper, other = other, cheaper
	}
	began := time.Now()
	beats, err := cheaper(ctx, names)
	if apierrors.IsForbidden(err) {
		beats, err = other(ctx, names)
	}
	if apierrors.IsForbidden(err) && !r.required {
		r.warn.Do(func() {
			klog.FromContext(ctx).Info("Deleting Nodes without checking their Leases; allow get and list on leases in kube-node-lease to add that check", "err", err)
		})
		r.keep(&leaseListing{began: began})
		return make([]informer.Beat, len(names)), nil
	}
	return beats, err
}

func (r *leaseReader) get(ctx context.Context, names []string) ([]informer.Beat, error) {
	beats := make([]informer.Beat, len(names))
	for i, name := range names {
		switch lease, err := r.client.Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			beats[i] = informer.BeatOf(lease)
		case !apierrors.IsNotFound(err):
			return nil, err
		}
	}
	return beats, nil
}

func (r *leaseReader) list(ctx context.Context, names []string) ([]informer.Beat, error) {
	listing := &leaseListing{began: time.Now(), beats: map[string]informer.Beat{}}
	leases, err := r.client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for i := range leases.Items {
		listing.beats[leases.Items[i].Name] = informer.BeatOf(&leases.Items[i])
	}
	r.keep(listing)
	beats := make([]informer.Beat, len(names))
	for i, name := range names {
		beats[i] = listing.beats[name]
	}
	return beats, nil
}

func (r *leaseReader) keep(listing *leaseListing) {
	r.listing.Store(listing)
	time.AfterFunc(leaseFresh, func() { r.listing.CompareAndSwap(listing, nil) })
}

// leaseHistory knows since when each Lease has been as it is, so that fencing
// need not wait again for silence that has already passed. A stale cache does no
// harm: what it saw counts only if a live read still finds the same.
type leaseHistory struct {
	informer.Cache[*informer.Lease]
}

// firstSeen returns the earliest time at which the Lease is known to have been
// beat, which was just read. The history may be nil.
func (h *leaseHistory) firstSeen(node string, beat informer.Beat) time.Time {
	if h != nil {
		if lease := h.Get(informer.LeaseKey(node)); lease != nil && lease.Beat == beat {
			return lease.SeenAt
		}
	}
	return time.Now()
}
