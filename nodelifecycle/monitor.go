package nodelifecycle

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/churn"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// requestTimeout frees a worker whose request went into a dead connection.
	requestTimeout = 30 * time.Second
	// workersPerPodWorker keeps Pods, which share the client's rate limit, from
	// making other Nodes late.
	workersPerPodWorker = 4

	reasonUpdateFailed events.Reason = "NodeHealthUpdateFailed"
)

// monitor is one run of a Controller.
type monitor struct {
	*Controller
	log    klog.Logger
	events events.Recorder
	leases informer.Cache[*informer.Lease]
	pods   informer.Cache[*informer.Pod]
	// Both queues hold names of Nodes.
	nodeQueue, podQueue *queue
	// tasks are the goroutines that end with the run's context.
	tasks   sync.WaitGroup
	lookups *lookups

	// mu guards the rest, and what it points to. It is never held across a call.
	mu         sync.Mutex
	clock      watchClock
	records    map[string]*nodeRecord
	departures churn.Deletions
	deadlines  deadlines
	// settled counts the records that are.
	settled int
	// zones is nil unless the controller manages taints.
	zones *zones
	// started means that the records are complete.
	started bool
}

func newMonitor(ctx context.Context, c *Controller, recorder events.Recorder) *monitor {
	m := &monitor{
		Controller: c,
		log:        klog.FromContext(ctx),
		events:     recorder,
		lookups:    newLookups(c.opts.Cloud),
		records:    map[string]*nodeRecord{},
		deadlines:  newDeadlines(),
	}
	m.nodeQueue = newQueue(m.syncNode, m.reportFailure)
	m.podQueue = newQueue(m.syncPods, m.reportFailure)
	if c.opts.ManageTaints {
		m.zones = newZones(*c.opts.Eviction, c.metrics, m.nodeQueue.Add)
	}
	return m
}

func (m *monitor) run(ctx context.Context) error {
	defer m.tasks.Wait()
	defer m.nodeQueue.ShutDown()
	defer m.podQueue.ShutDown()
	w := informer.NewWatch(ctx)
	defer w.Stop()
	m.leases, m.pods = informer.Leases(w, m.client), informer.Pods(w, m.client)
	m.pods.Index(readyOnNode, indexReadyOnNode)
	informer.Await(w, m.nodes)
	if !w.Sync() {
		return w.Err()
	}

	// Only now can heartbeats be heard, so only now does silence begin.
	m.clock = newWatchClock(time.Now(), m.opts.GracePeriod)
	informer.OnChange(w, m.leases, m.leaseChanged)
	informer.OnChange(w, m.pods, m.podChanged)
	informer.OnChange(w, m.nodes, m.nodeChanged)
	// A zone that is half counted would be misjudged.
	if !w.Sync() {
		return w.Err()
	}
	m.startWorkers(ctx)
	<-ctx.Done()
	return nil
}

func (m *monitor) startWorkers(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.started = true
	m.tasks.Go(func() { m.keepWatch(ctx) })
	m.tasks.Go(func() { m.keepDeadlines(ctx) })
	for i := range m.opts.Workers {
		m.tasks.Go(func() { m.nodeQueue.work(ctx) })
		if i%workersPerPodWorker == 0 {
			m.tasks.Go(func() { m.podQueue.work(ctx) })
		}
	}
}

// syncNode brings a Node up to date, and queues it for its next deadline.
func (m *monitor) syncNode(ctx context.Context, name string) error {
	rec, _ := m.lookup(name)
	if rec == nil {
		return nil
	}
	err := m.syncHealth(ctx, rec)
	if m.opts.ManageTaints && !nodes.IsStale(err) {
		err = errors.Join(err, m.syncTaints(ctx, rec))
	}
	if nodes.IsStale(err) {
		// The watch may be stalled, and never bring the newer version.
		if readErr := m.readNode(ctx, rec); readErr != nil {
			return readErr
		}
	}
	return err
}

// lookup returns a Node's record and latest version, or nils.
func (m *monitor) lookup(name string) (*nodeRecord, *v1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec := m.records[name]; rec != nil {
		return rec, rec.node
	}
	return nil, nil
}

func (m *monitor) reportFailure(name string, err error) {
	m.log.Error(err, "Could not update a Node's health, and will keep trying", "node", klog.KRef("", name))
	if _, node := m.lookup(name); node != nil {
		m.events.Warning(node, reasonUpdateFailed, fmt.Sprintf("Could not %v; will keep trying", err))
	}
}
