package loadbalancers

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/machines"
)

// key names a Service. Namesakes share one, since a provider may give them one balancer.
type key = cache.ObjectName

// Controller keeps the cloud's load balancers in step with the Services and the Nodes.
// Run only one for a cluster at a time.
type Controller struct {
	opts     Options
	client   kubernetes.Interface
	cloud    cloudprovider.LoadBalancers
	services informer.Cache[*v1.Service]
	nodes    informer.Cache[*v1.Node]
	// machines is nil if the provider has no Instances.
	machines *machines.Client
	metrics  balancerMetrics
	started  atomic.Bool
	// Run sets these.
	events events.Recorder
	logger klog.Logger

	// syncs makes ensures and cleanups, and upkeep makes updates and checks.
	syncs, upkeep *loop.Loop[key]
	// finalizers puts finalizers back, which must not wait for the cloud.
	finalizers *loop.Loop[key]
	// rounds has one key, whose work starts a round of updates.
	rounds *loop.Loop[struct{}]
	// listingNodes is held during a list of the Nodes.
	listingNodes *semaphore.Weighted

	// mu guards the rest, and every state.
	mu sync.Mutex
	// active means that the informers have shown every Service and Node.
	active   bool
	states   map[key]*state
	backends backends
	evidence nodeEvidence
	// foundBalancer means that some get has found one.
	foundBalancer bool
	// running holds the Services that are in a step.
	running map[key]*state
	// lastRound is when the latest round of updates began.
	lastRound time.Time
	// lastCheck is the latest time for which a check is planned.
	lastCheck time.Time
}

// New validates the options and returns a controller. It starts nothing: the caller
// starts the informers, before or after calling Run.
//
// If the provider has no LoadBalancers, the error wraps [errors.ErrUnsupported].
func New(
	client kubernetes.Interface, services coreinformers.ServiceInformer, nodes coreinformers.NodeInformer,
	cloud cloudprovider.CloudProvider, opts Options,
) (*Controller, error) {
	if client == nil || services == nil || nodes == nil {
		return nil, errors.New("the client, the Service informer or the Node informer is nil; pass all three")
	}
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	if cloud, err = cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{Registerer: opts.Registerer}); err != nil {
		return nil, err
	}
	if cloud.Capabilities().LoadBalancers == nil {
		return nil, fmt.Errorf("provider %q has no load balancers: %w", cloud.Name(), errors.ErrUnsupported)
	}
	metrics, err := newBalancerMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	c := &Controller{
		opts: opts, client: client, cloud: cloud.Capabilities().LoadBalancers, metrics: metrics,
		services: informer.CacheOf[*v1.Service](services.Informer()),
		nodes:    informer.CacheOf[*v1.Node](nodes.Informer()),
		states:   map[key]*state{}, running: map[key]*state{}, backends: newBackends(opts.NodeLabels),
		listingNodes: semaphore.NewWeighted(1),
	}
	if cloud.Capabilities().Instances != nil {
		c.machines = machines.New(cloud, c.nodes.Store, 0)
	}
	// The names are those of stock's queues.
	c.syncs = loop.New(loop.Options{Name: "service", Limit: opts.Workers}, c.worker((*state).nextSync))
	c.upkeep = loop.New(loop.Options{Name: "node", Limit: opts.Workers, InOrder: true}, c.worker(c.nextUpkeep))
	c.finalizers = loop.New(loop.Options{Limit: 1}, c.restoreFinalizer)
	c.rounds = loop.New(loop.Options{}, c.startRound)
	return c, nil
}

// Run works until ctx is done, and returns nil once its goroutines have ended. It does
// nothing until both informers have synced. It may be called only once.
func (c *Controller) Run(ctx context.Context) error {
	if c.started.Swap(true) {
		return errors.New("the load balancer controller has already been run; make another with New")
	}
	recorder, stopEvents := events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "service-controller", DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	c.events, c.logger = recorder, klog.FromContext(ctx)
	defer c.uncountAll()

	w := informer.NewWatch(ctx)
	defer w.Stop()
	informer.OnChange(w, c.services, c.serviceChanged)
	informer.OnChange(w, c.nodes, c.nodeChanged)
	if c.machines != nil {
		informer.OnChange(w, c.nodes, c.machines.NodeChanged)
	}
	if !w.Sync() {
		return w.Err()
	}
	c.activate()
	var loops sync.WaitGroup
	for _, run := range []func(context.Context){c.syncs.Run, c.upkeep.Run, c.finalizers.Run, c.rounds.Run} {
		loops.Go(func() { run(ctx) })
	}
	loops.Wait()
	return nil
}

// review decides what a Service needs next, and tells the loops. The caller holds c.mu.
func (c *Controller) review(s *state) {
	name := keyOf(s.service)
	if !c.active {
		return
	}
	c.metrics.count(s)
	if s.lostFinalizer() && !c.opts.DryRun {
		c.finalizers.AddAt(name, s.restores.NotBefore(), loop.Normal)
	}
	if c.running[name] == s {
		return // The step ends with a review.
	}
	if s.abandoned() {
		c.reportAbandoned(s, "The Service has gone without its finalizer")
		s.balancer = released
	}
	if s.intent() != wanted {
		c.events.Forget(s.service)
	}
	if s.backends.sum == c.backends.version.sum {
		s.backends = c.backends.version // It sits this round out.
	}
	schedule(c.syncs, name, s.nextSync())
	schedule(c.upkeep, name, c.nextUpkeep(s))
}

func (c *Controller) nextUpkeep(s *state) step { return s.nextUpkeep(c.backends.version) }

func schedule(l *loop.Loop[key], name key, next step) {
	if next.action == nothing {
		l.Cancel(name)
	} else {
		l.Reschedule(name, next.at, next.priority)
	}
}

// worker returns the work of a loop that takes the steps which decide returns. A step
// keeps its outcome in the state, so the loop never has to retry.
func (c *Controller) worker(decide func(*state) step) loop.Func[key] {
	return func(ctx context.Context, name key) error {
		s, action, edits := c.begin(name, decide)
		if action == nothing {
			return nil
		}
		defer c.end(name, s, action, edits)
		switch {
		case c.opts.DryRun && action != check:
			c.rehearse(s, action)
		case action == ensure:
			c.ensure(ctx, s)
		case action == cleanUp:
			c.cleanUp(ctx, s)
		case action == update:
			c.update(ctx, s)
		case action == check:
			c.check(ctx, s)
		}
		return nil
	}
}

// begin reserves a Service for its next step, if that is due.
func (c *Controller) begin(name key, decide func(*state) step) (_ *state, _ action, edits int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.states[name]
	if s == nil || c.running[name] != nil {
		return nil, nothing, 0
	}
	next := decide(s)
	if next.action == nothing || next.at.After(time.Now()) {
		return nil, nothing, 0 // The review that changed the plan has told the loop.
	}
	c.running[name] = s
	return s, next.action, s.edits
}

func (c *Controller) end(name key, s *state, ended action, edits int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.running, name)
	c.review(s)
	if namesake := c.states[name]; namesake != nil && namesake != s {
		c.review(namesake)
	}
	if s.edits != edits && (ended == update || ended == check) {
		c.syncs.Favor(name) // The edit had to wait for this step.
	}
}

// locked runs do with c.mu held.
func (c *Controller) locked(do func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	do()
}
