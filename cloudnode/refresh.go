package cloudnode

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// refresher keeps the addresses of initialized Nodes current.
type refresher struct {
	*initializerRun

	mu sync.Mutex
	// told and toldBefore hold what this round and the last had to say of each
	// Node, so that a lasting state is one Event.
	told, toldBefore map[nodeKey]string
	// failures counts this round's failed lookups, and failure is one of them.
	failures int
	failure  error
}

func newRefresher(r *initializerRun) *refresher { return &refresher{initializerRun: r} }

func (r *refresher) run(ctx context.Context) {
	wait.UntilWithContext(call.With(ctx, call.Options{Class: call.Background}), r.round, r.opts.RefreshPeriod)
}

func (r *refresher) round(ctx context.Context) {
	all, _ := r.lister.List(labels.Everything()) // A store in memory returns no errors.
	due := slices.DeleteFunc(all, func(node *v1.Node) bool { return !r.refreshes(node) })
	batches := slices.Collect(slices.Chunk(due, r.cloud.MaxBatch))

	failedBefore := r.failures > 0
	r.told, r.toldBefore, r.failures = map[nodeKey]string{}, r.told, 0
	workqueue.ParallelizeUntil(ctx, r.opts.RefreshWorkers, len(batches), func(i int) { r.refreshBatch(ctx, batches[i]) })

	switch logger := klog.FromContext(ctx); {
	case ctx.Err() != nil:
	case r.failures > 0 && !failedBefore:
		logger.Error(r.failure, "Could not look up the addresses of some Nodes, which keep those they have", "nodes", r.failures)
	case r.failures == 0 && failedBefore:
		logger.Info("Looked up the addresses of all Nodes again")
	}
}

func (r *refresher) refreshes(node *v1.Node) bool {
	return node != nil && !isUninitialized(node) && !excludes(r.opts.ExcludeNodes, node)
}

func (r *refresher) refreshBatch(ctx context.Context, batch []*v1.Node) {
	answers, err := r.cloud.Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: batch, AddressesOnly: true})
	for i, asked := range batch {
		switch {
		case ctx.Err() != nil:
			return
		case err != nil:
			r.failed(err)
		case answers[i].Err != nil:
			r.failed(answers[i].Err)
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
		if message := fmt.Sprintf("The Node keeps its addresses: %v", err); r.isNews(node, message) {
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

func (r *refresher) failed(err error) {
	if errors.Is(err, cloudprovider.ErrNotFound) {
		return // That is the lifecycle controller's business.
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.failures++
	r.failure = err
}

func (r *refresher) isNews(node *v1.Node, message string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told[keyOf(node)] = message
	return r.toldBefore[keyOf(node)] != message
}
