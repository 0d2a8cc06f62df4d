package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/option"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// InitializerOptions configure [NewInitializer]. The zero value works.
type InitializerOptions struct {
	// RefreshPeriod is the pause between two refreshes of all Nodes' addresses.
	// Zero means 5 minutes.
	RefreshPeriod time.Duration
	// Workers is how many new Nodes are written at once, and how many lookups for
	// them may be in flight. Zero means 16 Nodes, and lookups that only the limiter
	// bounds.
	Workers int
	// RefreshWorkers is how many batches of Nodes are refreshed at once. Zero means 1,
	// as in stock. More make a round shorter, and so cost more lookups an hour.
	RefreshWorkers int

	// ExcludeNodes selects Nodes to leave alone. Nil or empty selects none.
	ExcludeNodes labels.Selector
	// DryRun reports every decision as an Event, and changes no Node.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// Initializer gives each Node that has the uninitialized taint its addresses, and
// then its provider ID and labels in the write that removes the taint. Afterwards
// it keeps the addresses current.
type Initializer struct {
	deps
	opts    InitializerOptions
	metrics initializerMetrics
}

// NewInitializer returns a controller, and starts nothing. The cloud must have the
// Metadata capability. The caller starts the Node informer.
func NewInitializer(
	client kubernetes.Interface, nodes coreinformers.NodeInformer,
	cloud cloudprovider.CloudProvider, opts InitializerOptions,
) (*Initializer, error) {
	if err := errors.Join(
		option.OrDefault("RefreshPeriod", &opts.RefreshPeriod, 5*time.Minute),
		option.OrDefault("Workers", &opts.Workers, 0),
		option.OrDefault("RefreshWorkers", &opts.RefreshWorkers, 1),
	); err != nil {
		return nil, err
	}
	d, err := newDeps(client, nodes, cloud, opts.Registerer)
	if err != nil {
		return nil, err
	}
	if d.cloud.Capabilities().Metadata == nil {
		return nil, fmt.Errorf("provider %q lacks the Metadata capability; run without the Node initializer: %w",
			d.cloud.Name(), errors.ErrUnsupported)
	}
	m, err := newInitializerMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &Initializer{deps: d, opts: opts, metrics: m}, nil
}

// Run works until ctx is done, and returns nil once all its goroutines have ended.
func (c *Initializer) Run(ctx context.Context) error {
	recorder, stopEvents := events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "cloud-node-controller", DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	r := &initializerRun{
		Initializer: c,
		events:      recorder,
		machines:    machines.New(c.cloud, c.nodes.Store, c.opts.Workers),
		writers:     semaphore.NewWeighted(int64(cmp.Or(c.opts.Workers, defaultWriters))),
	}
	// It has no limit, since new Nodes must wait together to share a lookup.
	r.loop = loop.New(loop.Options{Name: "Nodes"}, r.sync)

	w := informer.NewWatch(ctx)
	defer w.Stop()
	informer.OnChange(w, c.nodes, r.nodeChanged)
	if w.Sync() {
		runAll(ctx, r.loop.Run, newRefresher(r).loop.Run)
	}
	return w.Err()
}

// nodeKey keeps a Node from waiting behind a namesake whose lookup hangs.
type nodeKey struct {
	name string
	uid  types.UID
}

func keyOf(node *v1.Node) nodeKey { return nodeKey{node.Name, node.UID} }

// initializerRun is the state of one Run.
type initializerRun struct {
	*Initializer
	loop     *loop.Loop[nodeKey]
	events   events.Recorder
	machines *machines.Client
	// writers is held across both of a Node's writes, so that in a large scale-up
	// Nodes become usable one after another and not all at the end.
	writers *semaphore.Weighted
	// attempts holds an attempt for each nodeKey that needs work, or lately did.
	attempts sync.Map
}

// attempt paces the work on one Node.
type attempt struct {
	began, throttledSince, failingSince time.Time
	rewrites                            timing.Rewrites
}

func (r *initializerRun) lastAttempt(key nodeKey) attempt {
	stored, _ := r.attempts.Load(key)
	last, _ := stored.(attempt)
	return last
}

func (r *initializerRun) nodeChanged(before, after *v1.Node) {
	r.machines.NodeChanged(before, after)
	replaced := before != nil && (after == nil || after.UID != before.UID)
	if replaced {
		r.events.Forget(before)
	} else if r.refreshes(before) && !r.refreshes(after) {
		r.events.Clear(before, topicAddresses)
	}
	if r.needsWork(before) && (replaced || !r.needsWork(after)) {
		r.events.Clear(before, topicInitialization)
		r.loop.Cancel(keyOf(before))
		r.loop.AddAt(keyOf(before), time.Now().Add(forgetAfter), loop.Low)
	}
	// A provider may be waiting for any change, such as an agent's annotation.
	if r.needsWork(after) && (before == nil || changedBeyondHeartbeats(before, after)) {
		key := keyOf(after)
		r.loop.AddAt(key, timing.Later(time.Now(), r.lastAttempt(key).began.Add(minRetryGap)), loop.Normal)
	}
}

func (r *initializerRun) needsWork(node *v1.Node) bool {
	return node != nil && !nodes.Excluded(r.opts.ExcludeNodes, node) &&
		(isUninitialized(node) || len(labelsToMirror(node.Labels)) > 0)
}

// current returns the cached Node with that key, or nil.
func (r *initializerRun) current(key nodeKey) *v1.Node {
	if node := r.nodes.Get(key.name); node != nil && node.UID == key.uid {
		return node
	}
	return nil
}

func changedBeyondHeartbeats(before, after *v1.Node) bool {
	return !equality.Semantic.DeepEqual(withoutHeartbeats(before), withoutHeartbeats(after))
}

// withoutHeartbeats returns a shallow copy that lacks what each status post changes.
func withoutHeartbeats(node *v1.Node) v1.Node {
	rest := *node
	rest.ResourceVersion, rest.ManagedFields = "", nil
	rest.Status.Conditions = slices.Clone(node.Status.Conditions)
	for i := range rest.Status.Conditions {
		rest.Status.Conditions[i].LastHeartbeatTime.Reset()
	}
	return rest
}
