package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/util/workqueue"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// Lifecycle taints, fences and deletes Nodes whose machines are stopped or gone.
// It asks the cloud only about Nodes that are not Ready.
type Lifecycle struct {
	deps
	opts    LifecycleOptions
	metrics lifecycleMetrics
}

// NewLifecycle returns a controller, and starts nothing. The cloud must have the
// Instances capability. The caller starts the Node informer.
func NewLifecycle(client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, opts LifecycleOptions) (*Lifecycle, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	d, err := newDeps(client, nodes, cloud, opts.Registerer)
	if err != nil {
		return nil, err
	}
	if d.cloud.Capabilities().Instances == nil {
		return nil, fmt.Errorf("provider %q lacks the Instances capability; run without the Node lifecycle controller: %w", d.cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newLifecycleMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &Lifecycle{deps: d, opts: opts, metrics: m}, nil
}

// Run works until ctx is done, and returns nil once all its goroutines have ended.
// With Fence, it first checks its RBAC rules, and returns an error that names the
// missing ones.
func (c *Lifecycle) Run(ctx context.Context) error {
	r := c.newRun()
	defer r.queue.ShutDown()
	w := informer.NewWatch(ctx)
	defer w.Stop()
	if c.opts.Fence {
		if err := access.Check(ctx, access.FencingRules(c.client)...); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("start fencing: %w", err)
		}
		r.history = &leaseHistory{informer.Leases(w, c.client)}
	}
	var stopEvents func()
	r.events, stopEvents = events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "cloud-node-lifecycle-controller", DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	informer.OnChange(w, c.nodes, r.nodeChanged)
	if w.Sync() {
		r.work(ctx)
	}
	return w.Err()
}

// lifecycleRun is the state of one Run. Its workers decide and write. Reads that
// may be slow get a goroutine each, and queue their Node again when they end.
type lifecycleRun struct {
	*Lifecycle
	began     time.Time
	queue     workqueue.TypedRateLimitingInterface[string]
	events    events.Recorder
	running   sync.WaitGroup
	lookups   *batch.Batcher[*v1.Node, cloudprovider.InstanceStatus]
	leases    *leaseReader
	history   *leaseHistory
	drains    *drainReader
	schemes   *schemes
	witnesses *witnesses

	// mu guards the rest, and every suspect.
	mu       sync.Mutex
	suspects map[string]*suspect
	slots    drainSlots
	// unwitnessedAt is when the latest unwitnessed deletion ended, and
	// deletingUnwitnessed says that one is under way.
	unwitnessedAt       time.Time
	deletingUnwitnessed bool
}

func (c *Lifecycle) newRun() *lifecycleRun {
	r := &lifecycleRun{
		Lifecycle: c,
		began:     time.Now(),
		queue: workqueue.NewTypedRateLimitingQueue(
			workqueue.NewTypedItemExponentialFailureRateLimiter[string](100*time.Millisecond, 30*time.Second)),
		leases:   newLeaseReader(c.client, c.opts.Fence),
		drains:   newDrainReader(c.client, c.opts.Fence),
		schemes:  newSchemes(c.cloud.Name(), c.opts.ProviderIDSchemes),
		suspects: map[string]*suspect{},
		slots:    drainSlots{},
	}
	r.lookups = batch.New(batch.Options{MaxSize: c.cloud.Capabilities().MaxBatch, MaxInFlight: c.opts.Workers},
		func(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.InstanceStatus, error) {
			return c.cloud.Capabilities().Instances.LookupInstances(ctx, cloudprovider.LookupInstancesRequest{Nodes: nodes})
		})
	r.witnesses = newWitnesses(r.schemes, c.opts.ConfirmAfter, c.nodes.Get, r.lookUp)
	return r
}

func (r *lifecycleRun) work(ctx context.Context) {
	if !r.opts.Fence {
		// If Leases are forbidden, the log should say so before any Node is at stake.
		r.running.Go(func() { _, _ = r.leases.read(ctx, access.Nobody) })
	}
	for range cmp.Or(r.opts.Workers, defaultWriters) {
		r.running.Go(func() {
			for r.syncNext(ctx) {
			}
		})
	}
	<-ctx.Done()
	r.queue.ShutDown()
	r.running.Wait()

	r.mu.Lock()
	defer r.mu.Unlock()
	for name := range r.suspects {
		r.forget(name)
	}
}

func (r *lifecycleRun) syncNext(ctx context.Context) bool {
	name, shutdown := r.queue.Get()
	if shutdown || ctx.Err() != nil {
		return false
	}
	defer r.queue.Done(name)
	// The back-off of a write lasts through the waits for a fresh answer.
	if s, next, due := r.plan(ctx, name); due && !r.carryOut(ctx, s, next) {
		r.queue.AddRateLimited(name)
	} else if due || s == nil {
		r.queue.Forget(name)
	}
	return true
}

func (r *lifecycleRun) nodeChanged(before, after *v1.Node) {
	same := before != nil && after != nil && identityOf(before) == identityOf(after)
	if r.isWitness(after) {
		r.witnesses.add(after)
	}
	if r.isWitness(before) && (!r.isWitness(after) || schemeOf(before) != schemeOf(after)) {
		r.witnesses.remove(before)
	}
	if after != nil {
		r.schemes.see(after)
	}
	if !r.needsAttention(before) && !r.needsAttention(after) {
		return
	}

	name := cmp.Or(after, before).Name
	r.mu.Lock()
	defer r.mu.Unlock()
	// A worker may never see this version, so a moment of readiness is noted here.
	if before != nil && (!same || isReady(before) != isReady(after)) {
		r.forget(name)
	}
	// Fences from before a restart must be counted before any worker starts.
	if after != nil && (!same || !isFenced(before)) {
		if since, fenced := fencedAt(after); fenced {
			r.slots[name] = since.Add(r.opts.DrainTimeout)
		}
	}
	r.queue.Add(name)
}

func (r *lifecycleRun) isWitness(node *v1.Node) bool {
	return node != nil && isReady(node) && !nodes.Excluded(r.opts.ExcludeNodes, node)
}

func (r *lifecycleRun) needsAttention(node *v1.Node) bool {
	return node != nil && !nodes.Excluded(r.opts.ExcludeNodes, node) &&
		(!isReady(node) || hasTaint(node, shutdownTaint()) || hasFenceAnnotation(node))
}

// suspectFor returns the memory of a Node, which starts afresh for a namesake.
// The caller holds r.mu.
func (r *lifecycleRun) suspectFor(ctx context.Context, node *v1.Node) *suspect {
	s := r.suspects[node.Name]
	if s == nil || s.identity != identityOf(node) {
		r.forget(node.Name)
		s = &suspect{identity: identityOf(node), since: time.Now()}
		s.ctx, s.cancel = context.WithCancel(ctx)
		r.suspects[node.Name] = s
	}
	s.observe(node)
	return s
}

// forget ends a suspicion. The caller holds r.mu.
func (r *lifecycleRun) forget(name string) {
	if s := r.suspects[name]; s != nil {
		s.cancel()
		r.metrics.countHeld(s.counted, -1)
		delete(r.suspects, name)
	}
}
