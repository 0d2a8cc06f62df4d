package cloudnode

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	cloudproviderapi "k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/batch"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/option"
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
	// RefreshWorkers is how many batches of Nodes are refreshed at once. Zero means 4.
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
func NewInitializer(client kubernetes.Interface, nodes coreinformers.NodeInformer, cloud cloudprovider.CloudProvider, opts InitializerOptions) (*Initializer, error) {
	if err := errors.Join(
		option.OrDefault("RefreshPeriod", &opts.RefreshPeriod, 5*time.Minute),
		option.OrDefault("Workers", &opts.Workers, 0),
		option.OrDefault("RefreshWorkers", &opts.RefreshWorkers, 4),
	); err != nil {
		return nil, err
	}
	d, err := newDeps(client, nodes, cloud, opts.Registerer)
	if err != nil {
		return nil, err
	}
	if d.cloud.Metadata == nil {
		return nil, fmt.Errorf("provider %q lacks the Metadata capability; run without the Node initializer: %w", d.provider, errors.ErrUnsupported)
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
	r := c.newRun(recorder)
	defer r.queue.ShutDown()
	w := informer.NewWatch(ctx)
	defer w.Stop()
	informer.OnChange(w, c.informer, r.nodeChanged)
	if w.Sync() {
		r.work(ctx)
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
	queue   workqueue.TypedRateLimitingInterface[nodeKey]
	events  events.Recorder
	lookups *batch.Batcher[*v1.Node, cloudprovider.InstanceMetadata]
	// writers is held across both of a Node's writes, so that in a large scale-up
	// Nodes become usable one after another and not all at the end.
	writers chan struct{}
	// alone holds the keys whose next lookup gets a call of its own.
	alone sync.Map
}

func (c *Initializer) newRun(recorder events.Recorder) *initializerRun {
	return &initializerRun{
		Initializer: c,
		events:      recorder,
		queue: workqueue.NewTypedRateLimitingQueueWithConfig(
			workqueue.NewTypedItemExponentialFailureRateLimiter[nodeKey](time.Second, 5*time.Minute),
			workqueue.TypedRateLimitingQueueConfig[nodeKey]{Name: "Nodes"}),
		writers: make(chan struct{}, cmp.Or(c.opts.Workers, defaultWriters)),
		lookups: batch.New(batch.Options{MaxSize: c.cloud.MaxBatch, MaxInFlight: c.opts.Workers},
			func(ctx context.Context, nodes []*v1.Node) ([]cloudprovider.InstanceMetadata, error) {
				return c.cloud.Metadata.LookupMetadata(ctx, cloudprovider.LookupMetadataRequest{Nodes: nodes})
			}),
	}
}

// work gives each queued Node a goroutine, since they must wait together to share a lookup.
func (r *initializerRun) work(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { newRefresher(r).run(ctx) })
	running.Go(func() {
		<-ctx.Done()
		r.queue.ShutDown()
	})
	for {
		key, shutdown := r.queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		running.Go(func() {
			defer r.queue.Done(key)
			r.sync(ctx, key)
		})
	}
}

// nodeChanged ignores the changes that cannot alter the outcome, such as
// heartbeats, so that they do not defeat the back-off.
func (r *initializerRun) nodeChanged(before, after *v1.Node) {
	if !r.needsWork(after) {
		return
	}
	if r.needsWork(before) && inputsOf(before) == inputsOf(after) {
		return
	}
	r.queue.Forget(keyOf(after))
	r.queue.Add(keyOf(after))
}

func (r *initializerRun) needsWork(node *v1.Node) bool {
	return node != nil && !nodes.Excluded(r.opts.ExcludeNodes, node) && (isUninitialized(node) || len(labelsToMirror(node.Labels)) > 0)
}

// current returns the cached Node with that key, or nil.
func (r *initializerRun) current(key nodeKey) *v1.Node {
	if node := r.cached(key.name); node != nil && node.UID == key.uid {
		return node
	}
	return nil
}

// inputs are the parts of a Node that the outcome of its sync depends on.
type inputs struct {
	identity
	uninitialized, hasNodeIP bool
	nodeIP, mirrored         string
}

func inputsOf(node *v1.Node) inputs {
	in := inputs{identity: identityOf(node), uninitialized: isUninitialized(node), mirrored: labelsToMirror(node.Labels).String()}
	in.nodeIP, in.hasNodeIP = node.Annotations[cloudproviderapi.AnnotationAlphaProvidedIPAddr]
	return in
}
