package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// allNodes is the key of a round of refreshes. A Node whose lookup timed out leaves
	// the rounds and has its name for a key, so that it holds up no other.
	allNodes = ""
	// minRefreshWriters keeps one write that hangs from holding up the rest of its batch.
	minRefreshWriters = 4

	topicAddresses events.Topic = "addresses"
)

// refresher keeps the addresses of initialized Nodes current.
type refresher struct {
	*initializerRun
	loop *loop.Loop[string]
	// writers are few, to leave the client's rate to new Nodes.
	writers *semaphore.Weighted

	mu sync.Mutex
	// failed and failedBefore hold the errors of this round's lookups and the last's.
	failed, failedBefore map[string]error
}

func newRefresher(run *initializerRun) *refresher {
	writers := int64(max(run.opts.RefreshWorkers, minRefreshWriters))
	r := &refresher{initializerRun: run, writers: semaphore.NewWeighted(writers)}
	r.loop = loop.New(loop.Options{FirstRetry: run.opts.RefreshPeriod, MaxRetry: run.opts.RefreshPeriod},
		func(ctx context.Context, key string) error {
			if key != allNodes {
				return r.refresh(ctx, key)
			}
			r.round(ctx)
			r.loop.AddAfter(allNodes, r.opts.RefreshPeriod)
			return nil
		})
	r.loop.Add(allNodes)
	return r
}

func (r *refresher) round(ctx context.Context) {
	// A round takes minutes. Holding Nodes would keep old versions alive beside the cache's.
	var names []string
	for _, node := range r.nodes.List() {
		if r.refreshes(node) && r.loop.Failures(node.Name) == 0 {
			names = append(names, node.Name)
		}
	}
	r.mu.Lock()
	r.failed, r.failedBefore = map[string]error{}, r.failed
	r.mu.Unlock()

	size := min(r.cloud.Capabilities().MaxBatch, len(names)+1) // A huge MaxBatch would overflow below.
	workqueue.ParallelizeUntil(ctx, r.opts.RefreshWorkers, (len(names)+size-1)/size, func(i int) {
		var batch sync.WaitGroup
		for _, name := range names[i*size : min((i+1)*size, len(names))] {
			batch.Go(func() {
				if r.refresh(ctx, name) != nil {
					r.loop.Add(name)
				}
			})
		}
		batch.Wait()
	})
	if ctx.Err() == nil {
		r.logRound(klog.FromContext(ctx))
	}
}

func (r *refresher) logRound(logger klog.Logger) {
	r.mu.Lock()
	defer r.mu.Unlock()
	switch errs := slices.Collect(maps.Values(r.failed)); {
	case len(errs) > 0 && len(r.failedBefore) == 0:
		logger.Error(errs[0], "Could not look up the addresses of some Nodes, which keep those they have",
			"nodes", len(errs))
	case len(errs) == 0 && len(r.failedBefore) > 0:
		logger.Info("Looked up the addresses of all Nodes again")
	}
}

func (r *initializerRun) refreshes(node *v1.Node) bool {
	return node != nil && !isUninitialized(node) && !nodes.Excluded(r.opts.ExcludeNodes, node)
}

// refresh returns an error only for a lookup that timed out.
func (r *refresher) refresh(ctx context.Context, name string) error {
	asked := r.nodes.Get(name)
	if !r.refreshes(asked) {
		return nil
	}
	r.mu.Lock()
	previous := cmp.Or(r.failed[name], r.failedBefore[name])
	r.mu.Unlock()
	// Some Nodes fail every time, such as another provider's. That is no sign of throttling.
	pacing := call.Options{Class: call.Background}
	if previous != nil {
		pacing.Class = call.Retry
	}
	metadata := r.machines.Addresses(call.With(ctx, pacing), asked)
	defer func() {
		// A notice about a Node that has left meanwhile would be repeated for ever.
		if !r.refreshes(r.current(keyOf(asked))) {
			r.events.Clear(asked, topicAddresses)
		}
	}()

	switch node := r.nodes.Get(name); {
	case ctx.Err() != nil, !r.refreshes(node), identityOf(node) != identityOf(asked):
	case metadata.Err != nil && !errors.Is(metadata.Err, cloudprovider.ErrNotFound):
		return r.lookupFailed(node, metadata.Err, previous)
	case metadata.Foreign || len(metadata.Addresses) == 0:
		r.events.Clear(node, topicAddresses) // A missing machine is the lifecycle controller's business.
	case !sameAddresses(node.Status.Addresses, asked.Status.Addresses):
		// Whoever wrote them, such as a successor, may have had a later answer.
	default:
		r.writeAddresses(ctx, node, metadata.Addresses)
	}
	return nil
}

// lookupFailed has an Event only for a cloud that lastingly gives no answer. Any other
// error may be how an upstream provider says that the Node is another's.
func (r *refresher) lookupFailed(node *v1.Node, err, previous error) error {
	r.mu.Lock()
	r.failed[node.Name] = err
	r.mu.Unlock()
	timedOut := errors.Is(err, context.DeadlineExceeded)
	lasting := previous != nil && (timedOut || errors.Is(err, cloudprovider.ErrThrottled))
	if lasting || cloudprovider.RetryAfter(err) >= call.LongPause {
		r.raise(node, fmt.Errorf("look up its machine: %w", err))
	}
	if timedOut {
		return err
	}
	return nil
}

func (r *refresher) writeAddresses(ctx context.Context, node *v1.Node, fromCloud []v1.NodeAddress) {
	addresses, err := addressesFor(node, fromCloud)
	if err == nil && sameAddresses(node.Status.Addresses, addresses) {
		r.events.Clear(node, topicAddresses)
		return
	}
	if err == nil && !r.opts.DryRun {
		err = r.patchAddresses(ctx, node, addresses)
	}
	logger, message := klog.FromContext(ctx), "The machine's addresses are now "+describeAddresses(addresses)
	changed := events.Notice{Topic: topicAddresses, Reason: "AddressesChanged", Message: message, Cause: message}
	switch {
	case nodes.IsStale(err) || ctx.Err() != nil:
	case err != nil:
		if r.raise(node, err) {
			logger.Error(err, "Could not refresh a Node's addresses", "node", klog.KObj(node))
		}
	case r.events.Note(node, changed):
		logger.Info("A Node's addresses changed",
			"node", klog.KObj(node), "addresses", addresses, "dryRun", r.opts.DryRun)
	}
}

func (r *refresher) patchAddresses(ctx context.Context, node *v1.Node, addresses []v1.NodeAddress) error {
	if err := r.writers.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.writers.Release(1)
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	_, err := nodes.PatchAddresses(ctx, r.client, node, nodes.SameUID, addresses)
	return err
}

func (r *refresher) raise(node *v1.Node, err error) (news bool) {
	return r.events.Raise(node, events.Notice{
		Topic: topicAddresses, Reason: "AddressRefreshFailed", Cause: causeOf(err),
		Message: fmt.Sprintf("The Node keeps its addresses: %v", err),
	})
}
