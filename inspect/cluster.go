package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/pager"

	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

const (
	pageSize = 2000
	// aliveWithin is two of a kubelet's renewals.
	aliveWithin = nodelifecycle.DefaultAskCloudAfter
)

// list returns the objects that match a field selector and pass keep, which may
// be nil. The resource is written as kubectl does.
func list[Item, List runtime.Object](ctx context.Context, resource string,
	page func(context.Context, metav1.ListOptions) (List, error),
	fields string, keep func(Item) bool,
) (items []Item, err error) {
	pages := pager.New(func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) { return page(ctx, opts) })
	pages.PageBufferSize = 1
	listOptions := metav1.ListOptions{Limit: pageSize, FieldSelector: fields}
	err = pages.EachListItemWithAlloc(ctx, listOptions, func(object runtime.Object) error {
		if item := object.(Item); keep == nil || keep(item) {
			items = append(items, item)
		}
		return nil
	})
	switch {
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("missing RBAC rule %v: %w", access.List(resource, page), err)
	case apierrors.IsUnauthorized(err):
		return nil, fmt.Errorf("list %s: %w; renew the credentials in the kubeconfig", resource, err)
	case err != nil:
		return nil, fmt.Errorf("list %s: %w", resource, err)
	}
	return items, nil
}

func (in *inspection) readNodes(ctx context.Context) error {
	objects, err := list[*v1.Node](ctx, "nodes", in.client.CoreV1().Nodes().List, "", nil)
	slices.SortFunc(objects, func(a, b *v1.Node) int { return cmp.Compare(a.Name, b.Name) })
	in.byName = make(map[string]*subject, len(objects))
	for _, node := range objects {
		s := newSubject(node)
		s.excluded = nodes.Excluded(in.opts.ExcludeNodes, node)
		in.nodes, in.byName[node.Name] = append(in.nodes, s), s
	}
	return err
}

func (in *inspection) readHeartbeats(ctx context.Context) error {
	in.now = in.opts.Now()
	leases, err := list[*coordinationv1.Lease](ctx, "leases.coordination.k8s.io",
		in.client.CoordinationV1().Leases(v1.NamespaceNodeLease).List, "", nil)
	if err != nil {
		return err
	}
	renewed := make(map[string]time.Time, len(leases))
	for _, lease := range leases {
		renewed[lease.Name] = renewedAt(lease)
	}
	for _, s := range in.nodes {
		last := in.lastHeartbeat(s.Node, renewed[s.Node.Name])
		if last.IsZero() {
			s.silence = new(in.since(s.Node.CreationTimestamp.Time))
			continue
		}
		s.silence = new(in.since(last))
		s.Heartbeating, s.entry.HeartbeatAge = *s.silence < aliveWithin, new(secondsOf(*s.silence))
	}
	return nil
}

// renewedAt prefers the API server's own record of the last write to the time
// that the kubelet wrote, since the controllers trust no Node's clock either.
func renewedAt(lease *coordinationv1.Lease) (at time.Time) {
	for _, entry := range lease.ManagedFields {
		if entry.Time != nil && entry.Time.After(at) {
			at = entry.Time.Time
		}
	}
	if at.IsZero() && lease.Spec.RenewTime != nil {
		return lease.Spec.RenewTime.Time
	}
	return at
}

// lastHeartbeat returns the zero time if there never was one.
func (in *inspection) lastHeartbeat(node *v1.Node, renewed time.Time) time.Time {
	ready := nodes.Condition(node, v1.NodeReady)
	if ready == nil || ready.Reason == nodelifecycle.ReasonStatusNeverUpdated {
		return renewed
	}
	// A time from the future would hide a dead Node, so it counts only for want of a Lease.
	if posted := ready.LastHeartbeatTime.Time; renewed.IsZero() || posted.After(renewed) && !posted.After(in.now) {
		return posted
	}
	return renewed
}

func (in *inspection) since(t time.Time) time.Duration { return max(in.now.Sub(t), 0) }

func secondsOf(d time.Duration) Seconds { return Seconds(d / time.Second) }
