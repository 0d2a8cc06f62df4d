package cloudnode

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"

	"github.com/ccmkit/ccmkit/internal/access"
)

// ledgerAnnotation holds the recent stops as JSON, oldest first.
const ledgerAnnotation = "ccmkit.io/stops"

// stopEntry is a stop that was asked for, or is about to be.
type stopEntry struct {
	Node       string    `json:"node"`
	UID        types.UID `json:"uid"`
	ProviderID string    `json:"providerID"`
	At         time.Time `json:"at"`
}

// stopLedger is one version of the list of recent stops. It is kept in a Lease of its own, so
// that it outlasts both the process and the Nodes. Of two processes that have read one
// version, only one can write the next.
type stopLedger struct {
	client coordinationclient.LeaseInterface
	// lease is nil until the first stop.
	lease *coordinationv1.Lease
	stops []stopEntry
}

func readLedger(ctx context.Context, client kubernetes.Interface) (*stopLedger, error) {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	l := &stopLedger{client: client.CoordinationV1().Leases(metav1.NamespaceSystem)}
	lease, err := l.client.Get(ctx, access.StopLedger, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return l, nil
	} else if err != nil {
		return nil, fmt.Errorf("read the Lease %s: %w", access.StopLedger, err)
	}
	l.lease = lease
	if list, ok := lease.Annotations[ledgerAnnotation]; ok {
		if err := json.Unmarshal([]byte(list), &l.stops); err != nil {
			return nil, fmt.Errorf("the Lease %s in %s is damaged; delete it: %w", lease.Name, lease.Namespace, err)
		}
	}
	return l, nil
}

func (l *stopLedger) write(ctx context.Context, stops []stopEntry) error {
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	list, err := json.Marshal(stops)
	if err != nil {
		return fmt.Errorf("encode the recent stops: %w", err)
	}
	next := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: access.StopLedger}}
	if l.lease != nil {
		next = l.lease.DeepCopy()
	}
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, ledgerAnnotation, string(list))
	if l.lease == nil {
		next, err = l.client.Create(ctx, next, metav1.CreateOptions{})
	} else {
		next, err = l.client.Update(ctx, next, metav1.UpdateOptions{})
	}
	if err != nil {
		return fmt.Errorf("write the Lease %s: %w", access.StopLedger, err)
	}
	l.lease, l.stops = next, stops
	return nil
}
