package routes

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// Controller keeps the cloud's routes and the Nodes' NetworkUnavailable
// conditions in step with the Nodes. Run only one for a cluster at a time.
type Controller struct {
	sync     *syncer
	informer cache.SharedIndexInformer
	started  atomic.Bool

	// Cloud writes and Node writes have a pool each, so neither waits for the other.
	writes     *pool[*destination]
	conditions *pool[*node]
	// wake tells the listing loop that listAt has moved.
	wake chan struct{}

	// The rest is guarded by sync.mu.

	// active means that all Nodes are known and the first listing has had its chance.
	active bool
	// listAt is the earliest time for which a destination wants a listing, or zero.
	listAt time.Time
}

// New validates the options and returns a controller. It starts nothing: the
// caller starts the informer, before or after calling Run.
//
// If the provider has no Routes, the error wraps [errors.ErrUnsupported].
func New(client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, opts Options) (*Controller, error) {
	if nodes == nil {
		return nil, errors.New("the Node informer is nil; pass one, or use Reconcile, which needs none")
	}
	s, err := newSyncer(client, cloud, opts)
	if err != nil {
		return nil, err
	}
	return &Controller{sync: s, informer: nodes.Informer(), wake: make(chan struct{}, 1)}, nil
}

// Run works until ctx is done, and returns nil once its goroutines have ended.
// It does nothing until the informer has synced. It may be called only once.
func (c *Controller) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("the route controller has already been run; make another with New")
	}
	stop := c.start(ctx)
	defer stop()

	w := informer.NewWatch(ctx)
	defer w.Stop()
	informer.OnChange(w, informer.CacheOf[*v1.Node](c.informer), func(before, after *v1.Node) {
		if after == nil {
			c.nodeDeleted(before)
		} else {
			c.nodeChanged(after)
		}
	})
	if w.Sync() {
		var reminding sync.WaitGroup
		reminding.Go(func() { c.sync.remindUntilDone(ctx) })
		c.listUntilDone(ctx)
		reminding.Wait()
	}
	return w.Err()
}

// start makes the controller ready for Node events. Call stop once ctx is done.
func (c *Controller) start(ctx context.Context) (stop func()) {
	stopReporting := c.sync.startReporting(ctx)
	c.writes = newPool(c.sync.opts.MaxInFlight, func(d *destination) { c.writeRoute(ctx, d) })
	c.conditions = newPool(conditionWorkers, func(n *node) { c.writeCondition(ctx, n) })
	return func() {
		c.writes.close()
		c.conditions.close()
		c.deactivate()
		stopReporting()
	}
}

func (c *Controller) nodeChanged(obj any) {
	object, ok := obj.(*v1.Node)
	if !ok {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.unlock()
	before := c.sync.table.nodes[object.Name]
	changed := c.sync.table.setNode(object)
	n := c.sync.table.nodes[object.Name]
	n.observed(n != before)
	c.review(changed)
	if c.active && len(changed.nodes) == 0 {
		c.scheduleCondition(n)
	}
}

func (c *Controller) nodeDeleted(obj any) {
	name, err := cache.DeletionHandlingObjectToName(obj)
	if err != nil {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.unlock()
	c.review(c.sync.table.removeNode(name.Name))
}

// activate starts the work on everything seen so far.
func (c *Controller) activate() {
	if !c.active {
		c.active = true
		c.review(change{nodes: c.sync.table.sortedNodes(), destinations: c.sync.table.sortedDestinations()})
	}
}

// deactivate takes this controller's Nodes off the gauge, which a successor in
// the same process shares.
func (c *Controller) deactivate() {
	c.sync.mu.Lock()
	defer c.sync.unlock()
	c.active = false
	for _, n := range c.sync.table.nodes {
		c.count(n, false)
	}
}

// review decides anew, and schedules whatever follows.
func (c *Controller) review(changed change) {
	if !c.active {
		return
	}
	for _, d := range changed.destinations {
		if _, ok := c.sync.table.next(d); ok && !c.sync.opts.DryRun {
			at, retry := d.nextAttempt()
			c.writes.schedule(d, at, retry)
		} else {
			c.writes.cancel(d)
		}
		if !d.calling { // No listing can settle a call that is still running.
			c.wantListing(d.listAt)
		}
		c.sync.tellOfDestination(d)
		for _, n := range d.claimants {
			c.reviewNode(n)
		}
	}
	for _, n := range changed.nodes {
		c.reviewNode(n)
	}
}

func (c *Controller) writeRoute(ctx context.Context, d *destination) {
	_, _ = c.sync.write(ctx, d) // The destination keeps the outcome.
	if ctx.Err() != nil {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.unlock()
	c.review(change{destinations: append([]*destination{d}, d.overlaps...)})
}
