package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/option"
)

// reasonBlocked is not FailedAttachVolume, whose Events ours would be merged with.
const reasonBlocked events.Reason = "VolumeHeldElsewhere"

// MultiAttachOptions configure [NewMultiAttachController]. The zero value works.
type MultiAttachOptions struct {
	// Delay is how long a Pod waits before its first Event, so that a quick
	// handover has none, and the least time between two. Zero means 5 seconds.
	Delay time.Duration
	// RenewPeriod is how often an Event is repeated while nothing changes. Keep
	// it below the API server's --event-ttl. Zero means 30 minutes.
	RenewPeriod time.Duration
	// DryRun marks the Events as those of a dry run. They are all that the
	// controller ever writes.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// MultiAttachController gives each Pod that [Explain] finds blocked a Warning
// Event with the reason VolumeHeldElsewhere, and logs the full names.
type MultiAttachController struct {
	client    kubernetes.Interface
	nodes     informer.Cache[*v1.Node]
	opts      MultiAttachOptions
	conflicts *prometheus.GaugeVec
}

// NewMultiAttachController returns a controller that has not started. The caller
// starts the Node informer.
func NewMultiAttachController(
	client kubernetes.Interface, nodes coreinformers.NodeInformer, opts MultiAttachOptions,
) (*MultiAttachController, error) {
	if client == nil || nodes == nil {
		return nil, errors.New("the Kubernetes client or the Node informer is nil; pass both")
	}
	if err := errors.Join(
		option.OrDefault("Delay", &opts.Delay, 5*time.Second),
		option.OrDefault("RenewPeriod", &opts.RenewPeriod, events.RepeatPeriod),
	); err != nil {
		return nil, err
	}
	if opts.RenewPeriod < opts.Delay {
		return nil, fmt.Errorf("the RenewPeriod of %v is shorter than the Delay of %v; make it longer",
			opts.RenewPeriod, opts.Delay)
	}
	conflicts, err := newConflictGauge(opts.Registerer)
	if err != nil {
		return nil, err
	}
	nodeCache := informer.CacheOf[*v1.Node](nodes.Informer())
	return &MultiAttachController{client: client, nodes: nodeCache, opts: opts, conflicts: conflicts}, nil
}

// explainer is one run of a MultiAttachController.
type explainer struct {
	*MultiAttachController
	cluster cluster
	events  events.Recorder
	// loop is keyed by volumeID. It runs one key at a time, so waits needs no lock.
	loop  *loop.Loop[string]
	waits map[string]map[waiter]wait
}

// waiter is a Pod that waits for one PersistentVolume.
type waiter struct {
	pod    v1.ObjectReference
	volume events.Topic
}

// wait is what a Pod has been told about one volume.
type wait struct {
	cause Cause
	// told is the subject of the last news, or nil.
	told *Conflict
	// since is when that was sent, or else when the wait was first seen.
	since time.Time
}

// Run works until ctx is done, and returns once its goroutines have ended. It
// returns an error only if it lacks a permission or the Node informer has stopped.
func (c *MultiAttachController) Run(ctx context.Context) error {
	const claimResource = "persistentvolumeclaims"
	claims := c.client.CoreV1().PersistentVolumeClaims(metav1.NamespaceAll)
	rules := append(access.PodRules(c.client),
		access.List(claimResource, claims.List), access.Watch(claimResource, claims.Watch))
	if err := checkAccess(ctx, c.client, rules...); err != nil {
		return err
	}
	e := &explainer{MultiAttachController: c, waits: map[string]map[waiter]wait{}}
	e.loop = loop.New(loop.Options{Name: "multi-attach", Limit: 1}, e.sync)
	var stopEvents func()
	e.events, stopEvents = events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "multi-attach-controller", DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	defer c.conflicts.Reset()

	w := informer.NewWatch(ctx)
	defer w.Stop()
	if e.watch(w); w.Sync() {
		e.loop.Run(ctx)
	}
	return w.Err()
}

// watch starts the informers that the controller owns.
func (e *explainer) watch(w *informer.Watch) {
	pods, volumes, attachments := informer.Pods(w, e.client), openVolumes(w, e.client), openAttachments(w, e.client)
	allClaims := coreinformers.NewPersistentVolumeClaimInformer(e.client, metav1.NamespaceAll, 0, cache.Indexers{})
	claims := informer.Open(w, allClaims, trimClaim)
	e.cluster = cluster{pods.Store, claims.Store, volumes.Store, attachments.Store, e.nodes.Store}
	e.cluster.index()
	informer.OnChange(w, pods, onEach(e.podTouched))
	informer.OnChange(w, claims, onEach(func(c *claim) { e.enqueue(c.volume) }))
	informer.OnChange(w, volumes, onEach(func(v *volume) { e.loop.Add(v.id.String()) }))
	informer.OnChange(w, attachments, onEach(e.attachmentTouched))
	informer.OnChange(w, e.nodes, e.nodeChanged)
}

// onEach returns a handler that passes on every version that a change involves.
func onEach[T informer.Object](touched func(T)) func(before, after T) {
	return func(before, after T) {
		var none T
		for _, obj := range []T{before, after} {
			if obj != none {
				touched(obj)
			}
		}
	}
}

func (e *explainer) enqueue(volumeName string) {
	if v := e.cluster.volumes.Get(volumeName); v != nil {
		e.loop.Add(v.id.String())
	}
}

func (e *explainer) podTouched(p *informer.Pod) {
	for _, key := range p.Claims {
		if c := e.cluster.claims.Get(key); c != nil {
			e.enqueue(c.volume)
		}
	}
}

func (e *explainer) attachmentTouched(va *storagev1.VolumeAttachment) {
	if id := inlineID(va); id != "" {
		e.loop.Add(id)
	}
	e.enqueue(volumeName(va))
}

func (e *explainer) nodeChanged(before, after *v1.Node) {
	if causeOnNode(before) == causeOnNode(after) {
		return
	}
	for _, va := range e.cluster.attachments.By(byNode, cmp.Or(before, after).Name) {
		e.attachmentTouched(va)
	}
}

// sync tells the Pods that wait for one volume what they do not know yet.
func (e *explainer) sync(ctx context.Context, id string) error {
	before, after := e.waits[id], map[waiter]wait{}
	for _, c := range e.cluster.explain(id) {
		pod := v1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: c.Pod.Namespace, Name: c.Pod.Name, UID: c.PodUID}
		key := waiter{pod, events.Topic(c.Volume)}
		w, known := before[key]
		if !known {
			w.since = time.Now()
		}
		notice := events.Notice{Topic: key.volume, Reason: reasonBlocked, Message: c.Message(), Repeat: e.opts.RenewPeriod}
		switch early := e.opts.Delay - time.Since(w.since); {
		case !w.isNews(c):
			e.events.Raise(&pod, notice) // It only changes what is repeated.
		case early > 0:
			e.loop.AddAfter(id, early)
		default:
			e.events.Clear(&pod, key.volume)
			e.events.Raise(&pod, notice)
			logConflict(ctx, c)
			w.told, w.since = &c, time.Now()
		}
		w.cause = c.Cause
		after[key] = w
		e.conflicts.WithLabelValues(string(w.cause)).Inc()
	}
	for key, w := range before {
		if _, waits := after[key]; !waits {
			e.events.Clear(&key.pod, key.volume)
		}
		e.conflicts.WithLabelValues(string(w.cause)).Dec()
	}
	if e.waits[id] = after; len(after) == 0 {
		delete(e.waits, id)
	}
	return nil
}

// isNews reports whether the Pod needs a new Event. A blocker that leaves is no
// news, but a new one is.
func (w wait) isNews(now Conflict) bool {
	isNew := func(blocker types.NamespacedName) bool { return !slices.Contains(w.told.Blockers, blocker) }
	return w.told == nil || w.told.Cause != now.Cause ||
		slices.ContainsFunc(now.Blockers, isNew) && w.told.Message() != now.Message()
}

func logConflict(ctx context.Context, c Conflict) {
	klog.FromContext(ctx).Info("A Pod waits for a volume that another Node holds",
		"pod", c.Pod, "node", c.Node, "persistentVolume", c.Volume, "holder", c.Holder,
		"volumeAttachment", c.Attachment, "blockers", c.Blockers, "cause", c.Cause, "detachError", c.DetachError)
}
