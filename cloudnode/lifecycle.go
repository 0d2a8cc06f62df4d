package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/machines"
)

// Lifecycle taints, fences and deletes Nodes whose machines are stopped or gone.
// Once it has found a machine, a healthy cluster costs it no cloud calls.
type Lifecycle struct {
	deps
	opts    LifecycleOptions
	metrics lifecycleMetrics
}

// NewLifecycle returns a controller, and starts nothing. The cloud must have the
// Instances capability. The caller starts the Node informer.
func NewLifecycle(
	client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider,
	opts LifecycleOptions,
) (*Lifecycle, error) {
	opts, err := opts.complete()
	if err != nil {
		return nil, err
	}
	d, err := newDeps(client, nodes, cloud, opts.Registerer)
	if err != nil {
		return nil, err
	}
	if d.cloud.Capabilities().Instances == nil {
		return nil, fmt.Errorf("provider %q lacks the Instances capability; "+
			"run without the Node lifecycle controller: %w", d.cloud.Name(), errors.ErrUnsupported)
	}
	if opts.StopSilentAfter > 0 && d.cloud.Capabilities().Power == nil {
		return nil, fmt.Errorf("provider %q lacks the Power capability, and cannot stop machines; "+
			"leave StopSilentAfter zero: %w", d.cloud.Name(), errors.ErrUnsupported)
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
	w := informer.NewWatch(ctx)
	defer w.Stop()
	if c.opts.Fence {
		rules := access.FencingRules(c.client)
		if c.opts.StopSilentAfter > 0 {
			rules = append(rules, access.StoppingRules(c.client)...)
		}
		if err := access.Check(ctx, rules...); ctx.Err() != nil {
			return nil
		} else if err != nil {
			return fmt.Errorf("start fencing: %w", err)
		}
		r.leases.watched = new(informer.Leases(w, c.client))
	}
	if c.opts.StopSilentAfter > 0 {
		r.silences = newSilenceMeter(c.nodes, *r.leases.watched, c.opts.ConfirmAfter)
		r.reads.Add(read{kind: readCensus})
	}
	var stopEvents func()
	r.events, stopEvents = events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "cloud-node-lifecycle-controller",
		DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	informer.OnChange(w, c.nodes, r.nodeChanged)
	if w.Sync() {
		r.work(ctx)
	}
	return w.Err()
}

// lifecycleRun is the state of one Run. One loop decides and writes. Another makes
// the reads that a decision asks for, and then has the Node decided anew. The third
// finishes the evicted Pods of fenced Nodes.
type lifecycleRun struct {
	*Lifecycle
	decisions *loop.Loop[string]
	reads     *loop.Loop[read]
	evictions *loop.Loop[string]
	events    events.Recorder
	machines  *machines.Client
	owners    *ownership
	witnesses *witnesses
	leases    *leaseReader
	drains    *drainReader
	finisher  *podFinisher
	// silences is nil unless machines may be stopped.
	silences *silenceMeter
	// dryRunStops are a dry run's ledger. Only the stop that is under way uses them.
	dryRunStops []stopEntry

	// mu guards the rest, and every suspect.
	mu       sync.Mutex
	began    time.Time
	suspects map[string]*suspect
	slots    drainSlots
	// unwitnessedAt is when the latest unwitnessed deletion ended, and
	// deletingUnwitnessed says that one is under way.
	unwitnessedAt       time.Time
	deletingUnwitnessed bool
	// stopping says that an attempt to stop a machine is under way.
	stopping bool
}

func (c *Lifecycle) newRun() *lifecycleRun {
	r := &lifecycleRun{
		Lifecycle: c,
		machines:  machines.New(c.cloud, c.nodes.Store, c.opts.Workers),
		leases:    newLeaseReader(c.client),
		drains:    newDrainReader(c.client, c.opts.Fence),
		finisher:  &podFinisher{client: c.client},
		suspects:  map[string]*suspect{},
		slots:     drainSlots{},
	}
	r.machines.ExtendYouth(c.opts.MinNodeAge)
	r.owners = newOwnership(c.cloud.Name(), c.opts.ProviderIDSchemes, r.machines.FoundScheme)
	r.witnesses = &witnesses{lifecycleRun: r, turn: semaphore.NewWeighted(1), latest: map[machines.Scheme]sample{}}
	r.decisions = loop.New(loop.Options{
		Name: "node_lifecycle", Limit: cmp.Or(c.opts.Workers, defaultWriters),
		FirstRetry: 100 * time.Millisecond, MaxRetry: 30 * time.Second,
	}, r.sync)
	r.reads = loop.New(loop.Options{}, r.read)
	r.evictions = loop.New(loop.Options{
		FirstRetry: 200 * time.Millisecond, MaxRetry: 30 * time.Second,
	}, r.finishEvicted)
	return r
}

func (r *lifecycleRun) work(ctx context.Context) {
	r.mu.Lock()
	r.began = time.Now()
	r.mu.Unlock()

	stopListening := r.machines.OnMissing(r.machineMissing)
	runAll(ctx, r.decisions.Run, r.reads.Run, r.evictions.Run, r.checkLeaseAccess)
	stopListening()

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.suspects {
		r.metrics.countHeld(s.counted, -1)
	}
	clear(r.suspects)
}

// checkLeaseAccess has the log say that Leases are forbidden before any Node is at stake.
func (r *lifecycleRun) checkLeaseAccess(ctx context.Context) {
	if !r.opts.Fence {
		_, _ = r.leases.read(ctx, access.Nobody, time.Now())
	}
}
