package routes

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	// firstListingWait is how long new Nodes wait for a first listing that hangs.
	firstListingWait = 10 * time.Second
	maxReadRetry     = 30 * time.Second

	// However many destinations ask for listings, those begin listingGap apart,
	// and after a burst one every listingInterval.
	listingGap      = time.Second
	listingBurst    = 5
	listingInterval = 3 * time.Second
)

// task is work on the table as a whole.
type task uint8

const (
	listRoutes task = iota + 1
	stopWaitingForListing
	lookUpHeldRoutes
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
	active bool
	// The next listing is between listFrom and listBy. Those before listBy are on a budget.
	listFrom, listBy time.Time
	listingBudget    *rate.Limiter
	listingFailures  int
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
	c := &Controller{sync: s, nodes: informer.CacheOf[*v1.Node](nodes.Informer())}
	c.listingBudget = rate.NewLimiter(rate.Every(listingInterval), listingBurst)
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
	if after == nil {
		c.review(t.removeNode(before.Name, !missing, t.at(now)), now)
		return
	}
	known := t.nodes[after.Name]
	changed := t.setNode(after, t.at(now))
	t.noteVersion(after)
	n := t.nodes[after.Name]
	n.versionArrived(n != known, now)
	c.review(changed, now)
}

// activate starts the work on everything seen so far.
func (c *Controller) activate() {
	if !c.active {
		c.active = true
		c.review(change{nodes: c.sync.table.sortedNodes(), destinations: c.sync.table.sortedDestinations()}, time.Now())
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
		if _, waitsFor := c.sync.table.next(d, now); waitsFor != needsNoWrite && !c.sync.opts.DryRun {
			at, isRetry := d.nextAttempt()
			c.writes.Reschedule(d, at, lowIf(isRetry))
		} else if c.writes.Cancel(d); d.phase == settled {
			d.retry, d.trial = nil, nil
		}
		if d.phase != writing { // No listing can settle a call that is still running.
			c.wantListing(d.listAt)
		}
		if !d.isClaimed() && len(d.routes) == 0 && !d.isIdle() {
			c.wantListing(now.Add(defaultDriftPeriod)) // Only a listing lets it be forgotten.
		}
		c.sync.reportDestination(d)
		for _, n := range d.claimants {
			c.reviewNode(n, now)
		}
	}
	for _, n := range changed.nodes {
		c.reviewNode(n, now)
	}
}

func lowIf(low bool) loop.Priority {
	if low {
		return loop.Low
	}
	return loop.Normal
}

func (c *Controller) advance(ctx context.Context, d *destination) error {
	touched, err := c.sync.advance(ctx, d)
	if ctx.Err() != nil {
		return nil
	}
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	if err != nil {
		c.sync.log.Info("Waiting to write a route", "destination", d.prefix, "err", err)
		if op, _ := c.sync.table.next(d, time.Now()); op.create {
			c.wantListing(time.Now()) // A create may go ahead where a listing shows no route.
		}
	}
	c.review(change{destinations: touched}, time.Now())
	return err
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
		anyGone := c.sync.findGoneTargets(ctx)
		c.sync.mu.Lock()
		defer c.sync.mu.Unlock()
		if anyGone {
			c.wantListing(time.Now())
		}
	}
	return nil
}

// list lists the routes, and plans the next listing.
func (c *Controller) list(ctx context.Context) {
	l := c.sync.list(ctx)
	if ctx.Err() != nil {
		return
	}
	c.sync.mu.Lock()
	defer c.sync.mu.Unlock()
	now, period := time.Now(), c.sync.opts.DriftPeriod
	if l.began.Before(c.listBy) {
		c.listingBudget.ReserveN(l.began.Time, 1)
	}
	c.listFrom, c.listBy = l.began.Add(listingGap), l.began.Add(period)
	if c.listingFailures++; l.err == nil {
		c.listingFailures = 0
	} else {
		backoff := timing.Backoff(c.listingFailures, firstRetry, min(period, maxReadRetry))
		c.listBy = now.Add(max(backoff, min(cloudprovider.RetryAfter(l.err), call.MaxPause)))
		c.listFrom = c.listBy
	}
	if short := 1 - c.listingBudget.TokensAt(now); short > 0 {
		c.listFrom = timing.Later(c.listFrom, now.Add(time.Duration(short*float64(listingInterval))))
	}
	c.tasks.Reschedule(listRoutes, c.listBy, loop.Normal) // Destinations that want one sooner ask again.

	c.review(change{destinations: c.sync.absorb(l, now)}, now)
	c.activate()
	c.sync.reportTable()
	if c.sync.table.census.holds {
		c.tasks.Add(lookUpHeldRoutes)
		c.wantListing(now.Add(recheckHeldAfter))
	}
}

// wantListing asks for a listing at a time, unless that is zero.
func (c *Controller) wantListing(at time.Time) {
	if !at.IsZero() {
		c.tasks.AddAt(listRoutes, timing.Later(at, c.listFrom), loop.Normal)
	}
}
