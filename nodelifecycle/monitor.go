package nodelifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

const (
	// syncTimeout frees a worker whose request went into a dead connection.
	syncTimeout = 30 * time.Second
	firstRetry  = 20 * time.Millisecond
	maxRetry    = 10 * time.Second
	// workersPerPodWorker keeps Pods, which share the client's rate limit, from
	// making other Nodes late.
	workersPerPodWorker = 4
	// maxEvidenceAge is how long a write may rest on a read or a lookup, from when that
	// began. Meanwhile the process may have been paused, and the Node may be back.
	maxEvidenceAge = 10 * time.Second

	reasonUpdateFailed events.Reason = "NodeHealthUpdateFailed"
)

var errOldEvidence = errors.New("the evidence is too old to act on")

// monitor is one run of a Controller.
type monitor struct {
	*Controller
	began  time.Time
	log    klog.Logger
	events events.Recorder
	leases informer.Cache[*informer.Lease]
	pods   informer.Cache[*informer.Pod]
	// machines is nil without a cloud.
	machines *machines.Client
	// The keys of these loops are names of Nodes.
	nodeLoop, podLoop, cloudLoop *loop.Loop[string]
	probeLoop                    *loop.Loop[struct{}]

	// mu guards the rest, and what it points to. It is never held across a call.
	mu      sync.Mutex
	clock   silenceClock
	records map[string]*nodeRecord
	// lastWrite is when a heartbeat or a probe last showed that writes land.
	lastWrite     time.Time
	refusedProbes int
	// zones is nil unless the controller manages taints.
	zones *zones
	// started means that the records are complete.
	started bool
}

func newMonitor(ctx context.Context, c *Controller, recorder events.Recorder) *monitor {
	m := &monitor{
		Controller: c, began: time.Now(), log: klog.FromContext(ctx), events: recorder,
		records: map[string]*nodeRecord{},
	}
	podWorkers := (c.opts.Workers + workersPerPodWorker - 1) / workersPerPodWorker
	m.nodeLoop = m.newLoop("node_lifecycle_controller", c.opts.Workers, m.syncNode)
	m.podLoop = m.newLoop("node_lifecycle_controller_pods", podWorkers, m.syncPods)
	m.probeLoop = loop.New(loop.Options{Name: "node_health_probes", Timeout: syncTimeout}, m.keepProbing)
	m.cloudLoop = loop.New(loop.Options{
		Name: "node_health_lookups", Timeout: c.opts.GracePeriod, FirstRetry: firstAskAgain, MaxRetry: maxAskAgain,
	}, m.askCloud)
	if c.opts.Cloud != nil {
		m.machines = machines.New(c.opts.Cloud, c.nodes.Store, 0)
	}
	if c.opts.ManageTaints {
		m.zones = &zones{policy: *c.opts.Eviction, metrics: c.metrics, wake: m.nodeLoop.Add, byKey: map[string]*zone{}}
	}
	return m
}

// newLoop returns a loop whose failures are reported on their Node.
func (m *monitor) newLoop(name string, limit int, work func(context.Context, *nodeRecord) error) *loop.Loop[string] {
	opts := loop.Options{Name: name, Limit: limit, Timeout: syncTimeout, FirstRetry: firstRetry, MaxRetry: maxRetry}
	return loop.New(opts, func(ctx context.Context, node string) error {
		rec, _ := m.snapshot(node)
		if rec == nil {
			return nil
		}
		err := work(ctx, rec)
		// Losing a race is no failure.
		if !nodes.IsStale(err) && !errors.Is(err, errOldEvidence) && !errors.Is(ctx.Err(), context.Canceled) {
			m.reportOutcome(rec, events.Topic(name), err)
		}
		return err
	})
}

func (m *monitor) run(ctx context.Context) error {
	w := informer.NewWatch(ctx)
	defer w.Stop()
	m.leases, m.pods = informer.Leases(w, m.client), informer.Pods(w, m.client)
	m.pods.Index(readyOnNode, indexReadyOnNode)
	informer.Await(w, m.nodes)
	if !w.Sync() {
		return w.Err()
	}

	// Only now can heartbeats be heard, so only now does silence begin.
	m.clock = silenceClock{gracePeriod: m.opts.GracePeriod, origin: time.Now(), proof: time.Now()}
	m.clock.postponeProbe(m.clock.quietLimit())
	informer.OnChange(w, m.leases, m.leaseChanged)
	informer.OnChange(w, m.pods, m.podChanged)
	informer.OnChange(w, m.nodes, m.nodeChanged)
	// A zone that is half counted would be misjudged.
	if !w.Sync() {
		return w.Err()
	}
	m.mu.Lock()
	m.started = true
	m.mu.Unlock()

	m.probeLoop.Add(struct{}{})
	var loops sync.WaitGroup
	for _, run := range []func(context.Context){m.nodeLoop.Run, m.podLoop.Run, m.cloudLoop.Run, m.probeLoop.Run} {
		loops.Go(func() { run(ctx) })
	}
	loops.Wait()
	return nil
}

// syncNode brings a Node up to date, and plans its next sync.
func (m *monitor) syncNode(ctx context.Context, rec *nodeRecord) error {
	err := m.syncHealth(ctx, rec)
	if m.opts.ManageTaints && !nodes.IsStale(err) {
		err = errors.Join(err, m.syncTaints(ctx, rec), m.probeWatch(ctx, rec))
	}
	if nodes.IsStale(err) {
		// The watch may be stalled, and never bring the newer version.
		return cmp.Or(m.readNode(ctx, rec.name), err)
	}
	return err
}

// snapshot returns a Node's record, and a copy that needs no lock. Both are zero for a
// Node that is gone.
func (m *monitor) snapshot(name string) (rec *nodeRecord, copied nodeRecord) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if rec = m.records[name]; rec != nil {
		copied = *rec
	}
	return rec, copied
}

func (m *monitor) reportOutcome(rec *nodeRecord, topic events.Topic, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil || m.records[rec.name] != rec {
		m.events.Clear(rec.node, topic)
		return
	}
	message := fmt.Sprintf("Could not %v; will keep trying", err)
	if m.events.Raise(rec.node, events.Notice{Topic: topic, Reason: reasonUpdateFailed, Message: message}) {
		m.log.Error(err, "Could not update a Node's health, and will keep trying", "node", klog.KObj(rec.node))
	}
}
