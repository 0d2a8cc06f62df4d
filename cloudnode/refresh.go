package cloudnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// refresher keeps the addresses of initialized Nodes current.
type refresher struct {
	*initializerRun

	mu sync.Mutex
	// told and toldBefore hold what this round and the last had to say of each
	// Node, so that a lasting state is not an Event in each.
	told, toldBefore map[nodeKey]*remark
	// failed and failedBefore hold the Nodes whose lookups failed in this round and
	// in the last, and failure is one of this round's errors.
	failed, failedBefore sets.Set[nodeKey]
	failure              error
}

// remark is the latest message about a Node.
type remark struct {
	message  string
	reminder events.Reminder
}

func newRefresher(r *initializerRun) *refresher { return &refresher{initializerRun: r} }

func (r *refresher) run(ctx context.Context) {
	wait.UntilWithContext(ctx, r.round, r.opts.RefreshPeriod)
}

func (r *refresher) round(ctx context.Context) {
	names := r.dueNames()
	size := min(r.cloud.MaxBatch, len(names)+1) // A huge MaxBatch would overflow below.

	r.told, r.toldBefore = map[nodeKey]*remark{}, r.told
	r.failed, r.failedBefore = sets.New[nodeKey](), r.failed
	workqueue.ParallelizeUntil(ctx, r.opts.RefreshWorkers, (len(names)+size-1)/size, func(i int) {
		r.refreshBatch(ctx, names[i*size:min((i+1)*size, len(names))])
	})

	switch logger := klog.FromContext(ctx); {
	case ctx.Err() != nil:
	case len(r.failed) > 0 && len(r.failedBefore) == 0:
		logger.Error(r.failure, "Could not look up the addresses of some Nodes, which keep those they have", "nodes", len(r.failed))
	case len(r.failed) == 0 && len(r.failedBefore) > 0:
		logger.Info("Looked up the addresses of all Nodes again")
	}
}

// dueNames returns no Nodes, since a round takes minutes and would keep a version
// of each alive beside the cache's.
func (r *refresher) dueNames() []string {
	all, _ := r.lister.List(labels.Everything()) // A store in memory returns no errors.
	names := make([]string, 0, len(all))
	for _, node := range all {
		if r.refreshes(node) {
			names = append(names, node.Name)
		}
	}
	return names
}

func (r *refresher) refreshes(node *v1.Node) bool {
	return node != nil && !isUninitialized(node) && !nodes.Excluded(r.opts.ExcludeNodes, node)
}

func (r *refresher) refreshBatch(ctx context.Context, names []string) {
	var batch []*v1.Node
	for _, name := range names {
		if node := r.cached(name); r.refreshes(node) {
			batch = append(batch, node)
		}
	}
	// Some Nodes fail every time, such as another provider's. That is no sign of throttling.
	pacing := call.Options{Class: call.Retry}
	if slices.ContainsFunc(batch, func(node *v1.Node) bool { return !r.failedBefore.Has(keyOf(node)) }) {
		pacing.Class = call.Background
	}
	answers, err := r.cloud.Metadata.LookupMetadata(call.With(ctx, pacing), cloudprovider.LookupMetadataRequest{Nodes: batch, AddressesOnly: true})
	for i, asked := range batch {
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			r.fail(asked, err)
		case answers[i].Err != nil:
			r.fail(asked, answers[i].Err)
		case !answers[i].Foreign && len(answers[i].Addresses) > 0:
			r.refreshNode(ctx, asked, answers[i].Addresses)
		}
	}
}

func (r *refresher) refreshNode(ctx context.Context, asked *v1.Node, fromCloud []v1.NodeAddress) {
	node := r.cached(asked.Name)
	if !r.refreshes(node) || identityOf(node) != identityOf(asked) {
		return
	}
	addresses, err := addressesFor(node, fromCloud)
	if err == nil && sameAddresses(node.Status.Addresses, addresses) {
		return
	}
	if err == nil && !r.opts.DryRun {
		_, err = nodes.PatchAddresses(ctx, r.client, node, nodes.SameUID, addresses)
	}
	switch {
	case nodes.IsStale(err) || ctx.Err() != nil:
	case err != nil:
		if message := fmt.Sprintf("The Node keeps its addresses: %v", err); r.isDue(node, message) {
			klog.FromContext(ctx).Error(err, "Could not refresh a Node's addresses", "node", klog.KObj(node))
			r.events.Warning(node, "AddressRefreshFailed", message)
		}
	default:
		if message := "The machine's addresses are now " + describeAddresses(addresses); r.isNews(node, message) {
			klog.FromContext(ctx).Info("A Node's addresses changed", "node", klog.KObj(node), "addresses", addresses, "dryRun", r.opts.DryRun)
			r.events.Normal(node, "AddressesChanged", message)
		}
	}
}

func (r *refresher) fail(node *v1.Node, err error) {
	if errors.Is(err, cloudprovider.ErrNotFound) {
		return // That is the lifecycle controller's business.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failed.Insert(keyOf(node))
	r.failure = err
}

// isNews reports whether the last round had something else to say of the Node.
func (r *refresher) isNews(node *v1.Node, message string) bool {
	_, news := r.note(node, message)
	return news
}

// isDue is isNews for trouble, which is told again while it lasts.
func (r *refresher) isDue(node *v1.Node, message string) bool {
	latest, _ := r.note(node, message)
	return latest.reminder.Due()
}

func (r *refresher) note(node *v1.Node, message string) (latest *remark, news bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest = r.toldBefore[keyOf(node)]
	if news = latest == nil || latest.message != message; news {
		latest = &remark{message: message}
	}
	r.told[keyOf(node)] = latest
	return latest, news
}
