package cloudnode

import (
	"context"
	"math"
	"slices"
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
	fewLeases   = 5
	leaseWindow = 100 * time.Millisecond
	// leaseReuse is how long one reading serves a backlog of deletions.
	leaseReuse = 2 * time.Second
)

// leaseReading shows that a Lease was beat from since until at, which is when the
// request began. The zero value is no reading.
type leaseReading struct {
	beat      informer.Beat
	since, at time.Time
	// forbidden means that the controller must do without Leases.
	forbidden bool
}

func (l leaseReading) exists() bool { return l.beat != informer.Beat{} }

// quiet returns how long the Lease is known to have stood still.
func (l leaseReading) quiet() time.Duration {
	if !l.at.IsZero() && !l.exists() {
		return math.MaxInt64
	}
	return max(l.at.Sub(l.since), 0)
}

// leaseSnapshot is the outcome of one read of some Leases, or of all.
type leaseSnapshot struct {
	began, ended   time.Time
	beats          map[string]informer.Beat
	all, forbidden bool
}

// leaseReader reads Nodes' Leases from the API server. A cache cannot show that a
// Lease stands still, because a stalled watch looks just the same.
type leaseReader struct {
	client coordinationclient.LeaseInterface
	batch  *batch.Batcher[string, *leaseSnapshot]
	// watched is set for fencing, which needs the permission. It knows since when each
	// Lease has been as it is, so that silence which has passed is not awaited again.
	watched *informer.Cache[*informer.Lease]
	warn    sync.Once
	// listing is the latest snapshot of all Leases, while it may be reused.
	listing atomic.Pointer[leaseSnapshot]
	latest  atomic.Pointer[leaseRequest]
}

// leaseRequest says whose Lease was wanted, and when.
type leaseRequest struct {
	node string
	at   time.Time
}

func newLeaseReader(client kubernetes.Interface) *leaseReader {
	r := &leaseReader{client: client.CoordinationV1().Leases(v1.NamespaceNodeLease)}
	r.batch = batch.New(batch.Options{Quiet: leaseWindow}, r.readAll)
	return r
}

// read returns the Lease as it is at some time after notBefore.
func (r *leaseReader) read(ctx context.Context, node string, notBefore time.Time) (_ leaseReading, err error) {
	// A read waits for others to share a listing only while others are being read.
	do, previous := r.batch.Do, r.latest.Swap(&leaseRequest{node, time.Now()})
	if previous == nil || previous.node == node || time.Since(previous.at) > leaseWindow {
		do = r.batch.DoAlone
	}
	snapshot := r.listing.Load()
	if snapshot == nil || !snapshot.began.After(notBefore) {
		if snapshot, err = do(ctx, node); err != nil {
			return leaseReading{}, err
		}
	}
	reading := leaseReading{
		beat: snapshot.beats[node], since: snapshot.ended, at: snapshot.began, forbidden: snapshot.forbidden,
	}
	// A stale cache does no harm: what it saw counts only if the live read finds the same.
	if r.watched != nil {
		if lease := r.watched.Get(informer.LeaseKey(node)); lease != nil && lease.Beat == reading.beat {
			reading.since = lease.SeenAt
		}
	}
	return reading, nil
}

func (r *leaseReader) readAll(ctx context.Context, names []string) ([]*leaseSnapshot, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	cheaper, other := r.get, r.list
	if len(names) > fewLeases {
		cheaper, other = other, cheaper
	}
	snapshot := &leaseSnapshot{began: time.Now(), beats: map[string]informer.Beat{}}
	err := cheaper(ctx, names, snapshot)
	if apierrors.IsForbidden(err) {
		err = other(ctx, names, snapshot)
	}
	if apierrors.IsForbidden(err) && r.watched == nil {
		r.warn.Do(func() {
			klog.FromContext(ctx).Info(
				"Judging Nodes without their Leases, so one that is not found stays until it is Unknown; "+
					"allow get and list on leases in kube-node-lease", "err", err)
		})
		snapshot.all, snapshot.forbidden, err = true, true, nil
	}
	snapshot.ended = time.Now()
	if snapshot.all {
		r.listing.Store(snapshot)
		time.AfterFunc(leaseReuse, func() { r.listing.CompareAndSwap(snapshot, nil) })
	}
	return slices.Repeat([]*leaseSnapshot{snapshot}, len(names)), err
}

func (r *leaseReader) get(ctx context.Context, names []string, into *leaseSnapshot) error {
	for _, name := range names {
		switch lease, err := r.client.Get(ctx, name, metav1.GetOptions{}); {
		case err == nil:
			into.beats[name] = informer.BeatOf(lease)
		case !apierrors.IsNotFound(err):
			return err
		}
	}
	return nil
}

func (r *leaseReader) list(ctx context.Context, _ []string, into *leaseSnapshot) error {
	leases, err := r.client.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for i := range leases.Items {
		into.beats[leases.Items[i].Name] = informer.BeatOf(&leases.Items[i])
	}
	into.all = true
	return nil
}
