package routes

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// firstListingWait is how long new Nodes wait for a first listing that hangs.
	firstListingWait = 10 * time.Second
	maxReadRetry     = 30 * time.Second
	// earlyRetryGap is how often stock retries, and so how often our pauses may be cut short.
	earlyRetryGap = 10 * time.Second
)

// task is work on the table as a whole.
type task uint8

const (
	listRoutes task = iota + 1
	stopWaitingForListing
	lookUpHeldRoutes
	retryFailedWrites
)

// Controller keeps the cloud's routes and the Nodes' NetworkUnavailable
// conditions in step with the Nodes. Run only one for a cluster at a time.
type Controller struct {
	sync    *syncer
	nodes   informer.Cache[*v1.Node]
	started atomic.Bool

	// Each kind of work has a loop of its own, so that none waits for another.
	writes     *loop.Loop[*destination]
	conditions *loop.Loop[*node]
	tasks      *loop.Loop[task]

	// The rest is guarded by sync.mu.

	// active means that all Nodes are known and the first listing has had its chance.
	active   bool
	schedule schedule
	// failing are the destinations whose writes are being retried.
	failing map[*destination]bool
	// retriedAt is when their pauses were last cut short.
	retriedAt time.Time
}

// New validates the options and returns a controller. It starts nothing: the
// caller starts the informer, before or after calling Run.
//
// If the provider has no Routes, the error wraps [errors.ErrUnsupported].
func New(
	client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, opts Options,
) (*Controller, error) {
	if nodes == nil {
		return nil, errors.New("the Node informer is nil; pass one, or use Reconcile, which needs none")
	}
	s, err := newSyncer(client, cloud, opts)
	if err != nil {
		return nil, err
	}
	c := &Controller{sync: s, nodes: informer.CacheOf[*v1.Node](nodes.Informer()), failing: map[*destination]bool{}}
	budget := rate.NewLimiter(rate.Every(listingInterval), listingBurst)
	c.schedule = schedule{period: s.opts.DriftPeriod, budget: budget}
	c.writes = loop.New(loop.Options{Name: "Routes", Limit: s.opts.MaxInFlight, MaxRetry: maxReadRetry}, c.advance)
	c.conditions = loop.New(loop.Options{Name: "route_conditions", Limit: conditionWorkers}, c.writeCondition)
	c.tasks = loop.New(loop.Options{Name: "route_listings"}, c.runTask)
	return c, nil
}

// Run works until ctx is done, and returns nil once its goroutines have ended.
// It does nothing until the informer has synced. It may be called only once.
func (c *Controller) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("the route controller has already been run; make another with New")
	}
	defer c.sync.startReporting(ctx)()
	defer c.deactivate()
	w := informer.NewWatch(ctx)
	defer w.Stop()
	informer.OnEvent(w, c.nodes, c.nodeChanged)
	if !w.Sync() {
		return w.Err()
	}
	c.tasks.Add(listRoutes)
	c.tasks.AddAfter(stopWaitingForListing, firstListingWait)
	var loops sync.WaitGroup
	loops.Go(func() { c.writes.Run(ctx) })
	loops.Go(func() { c.conditions.Run(ctx) })
	c.tasks.Run(ctx)
	loops.Wait()
	return nil
}

func (c *Controller) nodeChanged(before, after *v1.Node, missing bool) {
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	t, now := c.sync.table, time.Now()
	var changed change
	if after == nil {
		changed = t.removeNode(before.Name, !missing, t.at(now))
	} else {
		known := t.nodes[after.Name]
		changed = t.setNode(after, t.at(now))
		n := t.nodes[after.Name]
		n.condition.setChange(n.condition.change().versionArrived(after, n != known, now))
	}
	// Where stock has no period to speak of, it retries every failed write when any Node changes.
	if len(changed.destinations) > 0 && len(c.failing) > 0 && c.schedule.period > maxRetry {
		c.tasks.AddAfter(retryFailedWrites, earlyRetryGap)
	}
	c.review(changed, now)
}

// activate starts the work on everything seen so far.
func (c *Controller) activate() {
	if t := c.sync.table; !c.active {
		c.active = true
		c.review(change{nodes: t.sortedNodes(), destinations: t.sortedDestinations()}, time.Now())
	}
}

// deactivate takes this controller off the gauges, which a successor in the same
// process shares.
func (c *Controller) deactivate() {
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	c.sync.metrics.held.Set(0)
	for _, n := range c.sync.table.nodes {
		c.count(n, false)
	}
}

// review decides anew, and schedules whatever follows.
func (c *Controller) review(changed change, now time.Time) {
	if !c.active {
		return
	}
	for _, d := range changed.destinations {
		c.reviewDestination(d, now)
		for _, n := range d.claimants {
			c.reviewNode(n, now)
		}
	}
	for _, n := range changed.nodes {
		c.reviewNode(n, now)
	}
}

// reviewDestination schedules d's next write, and the listing that it needs.
func (c *Controller) reviewDestination(d *destination, now time.Time) {
	if _, step := c.sync.table.next(d, now); step != doNothing && !c.sync.opts.DryRun {
		c.writes.Reschedule(d, d.retries().notBefore, lowIf(d.retries().failures > 0))
	} else {
		c.writes.Cancel(d)
		if d.phase == current {
			d.retry, d.replacement = nil, nil
		}
	}
	if d.retry != nil {
		c.failing[d] = true
	} else {
		delete(c.failing, d)
	}
	if d.phase != writing { // No listing can show the outcome of a call that is still running.
		c.wantListing(d.listAt())
	}
	if !d.isClaimed() && len(d.routes) == 0 && !d.isIdle() {
		c.wantListing(now.Add(defaultDriftPeriod)) // Only a listing lets it be forgotten.
	}
	c.sync.reportDestination(d)
}

func lowIf(low bool) loop.Priority {
	if low {
		return loop.Low
	}
	return loop.Normal
}

func (c *Controller) advance(ctx context.Context, d *destination) error {
	p, err := c.sync.advance(ctx, d)
	if ctx.Err() != nil {
		return nil
	}
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	now := time.Now()
	if p.created {
		if d.createMayBeLost() {
			c.wantListing(c.schedule.check(now))
		}
		if d.retries().failures > 0 {
			c.retrySoon(now) // The others may have failed for the same cause.
		}
	}
	if err != nil {
		c.sync.log.Info("Waiting to write a route", "destination", d.prefix, "err", err)
		if op, _ := c.sync.table.next(d, now); op.create {
			c.wantListing(now) // A create may go ahead where a listing shows no route.
		}
	}
	c.review(change{destinations: p.touched}, now)
	return err
}

// retrySoon cuts short the pauses of all failed writes, after a sign that they may now work.
func (c *Controller) retrySoon(now time.Time) {
	if len(c.failing) > 0 {
		c.tasks.AddAt(retryFailedWrites, timing.Later(now, c.retriedAt.Add(earlyRetryGap)), loop.Normal)
	}
}

func (c *Controller) runTask(ctx context.Context, which task) error {
	switch which {
	case listRoutes:
		c.list(ctx)
	case stopWaitingForListing:
		c.sync.mu.Lock()
		defer c.sync.mu.Unlock()
		c.activate()
	case lookUpHeldRoutes:
		anyGone := c.sync.findGoneMachines(ctx)
		c.sync.mu.Lock()
		defer c.sync.mu.Unlock()
		if anyGone {
			c.wantListing(time.Now())
		}
	case retryFailedWrites:
		c.sync.mu.Lock()
		defer c.sync.mu.Unlock()
		failing, now := slices.SortedFunc(maps.Keys(c.failing), byPrefix), time.Now()
		c.retriedAt = now
		for _, d := range failing {
			d.endPause(now)
		}
		c.review(change{destinations: failing}, now)
	}
	return nil
}
