package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/errgroup"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/option"
	"github.com/ccmkit/ccmkit/internal/timing"
)

const (
	maxAttacherName = 63
	firstRetry      = time.Second
	maxRetry        = 5 * time.Minute
)

// AttachmentOptions configure [NewAttachmentController]. Only AttacherName is required.
type AttachmentOptions struct {
	// AttacherName is the name of the CSI driver whose VolumeAttachments to
	// serve. Nothing else may serve them, such as the driver's own attacher.
	AttacherName string
	// Engine tunes the attaching and detaching. Its WaitForPredecessor and
	// Registerer are not used.
	Engine EngineOptions
	// MaxInFlight is how many VolumeAttachments are worked on at once. Zero means 1,000.
	MaxInFlight int
	// ResyncPeriod is how often attached disks are compared with the cloud.
	// Zero means 1 minute.
	ResyncPeriod time.Duration
	// DryRun reports every decision and changes nothing.
	DryRun bool
	// Recorder receives the Events. If it is nil, they go through the client.
	Recorder record.EventRecorder
	// Registerer receives the metrics. If it is nil, they are not published.
	Registerer prometheus.Registerer
}

// AttachmentController attaches and detaches the disks of one CSI driver's
// VolumeAttachments. It keeps the external-attacher's finalizers, annotation and
// status, so either can take over from the other.
type AttachmentController struct {
	client  kubernetes.Interface
	opts    AttachmentOptions
	engine  engineConfig
	metrics attachmentMetrics
}

// NewAttachmentController returns a controller that has not started. The error
// wraps [errors.ErrUnsupported] if the cloud has no Disks capability.
func NewAttachmentController(client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts AttachmentOptions) (*AttachmentController, error) {
	if client == nil {
		return nil, errors.New("the Kubernetes client is nil; pass one")
	}
	if name := opts.AttacherName; len(name) > maxAttacherName || len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0 {
		return nil, fmt.Errorf("AttacherName is %q; use the name of a CSI driver, such as ebs.csi.aws.com", name)
	}
	if err := errors.Join(option.OrDefault("MaxInFlight", &opts.MaxInFlight, 1000), option.OrDefault("ResyncPeriod", &opts.ResyncPeriod, time.Minute)); err != nil {
		return nil, err
	}
	opts.Engine.Registerer = opts.Registerer
	engine, err := newEngineConfig(cloud, opts.Engine)
	if err != nil {
		return nil, err
	}
	m, err := newAttachmentMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &AttachmentController{client: client, opts: opts, engine: engine, metrics: m}, nil
}

// attacher is one run of an AttachmentController.
type attacher struct {
	client    kubernetes.Interface
	opts      AttachmentOptions
	metrics   attachmentMetrics
	engine    *Engine
	events    events.Recorder
	finalizer string

	attachments informer.Store[*storagev1.VolumeAttachment]
	volumes     informer.Store[*volume]
	csiNodes    informer.Store[*storagev1.CSINode]
	// Both queues hold names.
	attachmentQueue, volumeQueue workqueue.TypedRateLimitingInterface[string]

	mu sync.Mutex
	// suspects are the attached VolumeAttachments that the cloud did not confirm.
	suspects map[string]bool
}

// Run works until ctx is done, and returns once its goroutines have ended. It
// returns an error only if it lacks a permission. In its first
// [EngineOptions.MaxLag], while the work of a predecessor comes to light, it
// moves only volumes that were never attached.
func (c *AttachmentController) Run(ctx context.Context) error {
	a := &attacher{
		client: c.client, opts: c.opts, metrics: c.metrics, engine: c.engine.start(),
		finalizer: finalizerFor(c.opts.AttacherName),
	}
	if err := checkAccess(ctx, c.rules()); err != nil {
		return err
	}
	var stopEvents func()
	a.events, stopEvents = events.Start(ctx, events.Config{Recorder: c.opts.Recorder, Client: c.client, Component: "volume-attachment-controller", DryRun: c.opts.DryRun})
	defer stopEvents()
	a.attachmentQueue, a.volumeQueue = newRetryQueue(), newRetryQueue()

	var running sync.WaitGroup
	defer running.Wait()
	defer a.attachmentQueue.ShutDown()
	defer a.volumeQueue.ShutDown()
	w := informer.NewWatch(ctx)
	defer w.Stop()
	if a.watch(w); !w.Sync() {
		return w.Err()
	}
	running.Go(func() { drain(ctx, a.attachmentQueue, c.opts.MaxInFlight, a.sync) })
	running.Go(func() { drain(ctx, a.volumeQueue, c.opts.MaxInFlight, a.syncVolume) })
	running.Go(func() { a.measure(ctx) })
	for timing.Sleep(ctx, c.opts.ResyncPeriod) {
		a.resync(ctx)
	}
	return nil
}

func (c *AttachmentController) rules() []access.Rule {
	const csiNodeResource = "csinodes.storage.k8s.io"
	attachments, csiNodes := c.client.StorageV1().VolumeAttachments(), c.client.StorageV1().CSINodes()
	rules := append(volumeRules(c.client), access.Get(attachmentResource, attachments.Get),
		access.List(csiNodeResource, csiNodes.List), access.Watch(csiNodeResource, csiNodes.Watch))
	if c.opts.DryRun {
		return rules
	}
	return append(rules, access.Patch(attachmentResource, attachments.Patch), access.Patch(attachmentResource, attachments.Patch, "status"),
		access.Patch("persistentvolumes", c.client.CoreV1().PersistentVolumes().Patch))
}

// watch starts the informers.
func (a *attacher) watch(w *informer.Watch) {
	attachments, volumes := openAttachments(w, a.client), openVolumes(w, a.client)
	csiNodes := informer.Open(w, storageinformers.NewCSINodeInformer(a.client, 0, cache.Indexers{}), a.trimCSINode)
	x := attachmentIndexes()
	x[byState] = func(va *storagev1.VolumeAttachment) []string { return keyIf(string(a.stateOf(va))) }
	x[byID] = func(va *storagev1.VolumeAttachment) []string { return keyIf(va.Annotations[diskAnnotation]) }
	a.attachments, a.volumes, a.csiNodes = indexed(attachments.Store, x), volumes.Store, csiNodes.Store

	informer.OnChange(w, attachments, a.attachmentChanged)
	informer.OnChange(w, volumes, a.volumeChanged)
	informer.OnChange(w, csiNodes, a.csiNodeChanged)
}

func (a *attacher) trimCSINode(node *storagev1.CSINode) *storagev1.CSINode {
	trimmed := &storagev1.CSINode{ObjectMeta: informer.Identity(node)}
	if id := a.instanceOf(node); id != "" {
		trimmed.Spec.Drivers = []storagev1.CSINodeDriver{{Name: a.opts.AttacherName, NodeID: string(id)}}
	}
	return trimmed
}

// attachmentChanged ignores our own writes, which would defeat the backoff.
func (a *attacher) attachmentChanged(before, after *storagev1.VolumeAttachment) {
	if before != nil && (after == nil || after.UID != before.UID || after.DeletionTimestamp != nil && before.DeletionTimestamp == nil) {
		a.attachmentQueue.Forget(before.Name)
		if v := a.volumes.Get(volumeName(before)); v != nil {
			a.volumeChanged(v, v)
		}
	}
	if after == nil && before.Spec.Attacher == a.opts.AttacherName {
		// Its disk, and its slot on the Node, may be what another attach failed for.
		others := slices.Concat(a.attachments.By(byID, before.Annotations[diskAnnotation]), a.attachments.By(byNode, before.Spec.NodeName))
		a.retry(slices.DeleteFunc(others, func(va *storagev1.VolumeAttachment) bool { return va.Status.AttachError == nil }))
	}
	if after == nil || !a.stateOf(after).pending() {
		return
	}
	if before == nil || before.UID != after.UID || a.stateOf(before) != a.stateOf(after) {
		a.attachmentQueue.Add(after.Name)
	}
}

func (a *attacher) volumeChanged(before, after *volume) {
	if after == nil {
		return
	}
	if a.outlivedFinalizer(after) {
		a.volumeQueue.Add(after.Name)
	}
	if before == nil || before.UID != after.UID {
		a.retry(a.attachments.By(byVolume, after.Name))
	}
}

func (a *attacher) csiNodeChanged(before, after *storagev1.CSINode) {
	if after != nil && a.instanceOf(before) != a.instanceOf(after) {
		a.retry(a.attachments.By(byNode, after.Name))
	}
}

// retry cuts short the backoff of attachments whose inputs have changed.
func (a *attacher) retry(attachments []*storagev1.VolumeAttachment) {
	for _, va := range attachments {
		if a.stateOf(va).pending() {
			a.attachmentQueue.Forget(va.Name)
			a.attachmentQueue.Add(va.Name)
		}
	}
}

func newRetryQueue() workqueue.TypedRateLimitingInterface[string] {
	return workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, maxRetry))
}

// drain gives each item a goroutine, since most of them only wait for the cloud.
func drain(ctx context.Context, queue workqueue.TypedRateLimitingInterface[string], limit int, work func(context.Context, string) error) {
	var group errgroup.Group
	group.SetLimit(limit)
	for name, down := queue.Get(); !down && ctx.Err() == nil; name, down = queue.Get() {
		group.Go(func() error {
			defer queue.Done(name)
			ctx := ctx
			if queue.NumRequeues(name) > 0 {
				ctx = call.With(ctx, call.Options{Class: call.Retry})
			}
			if err := work(ctx, name); err == nil {
				queue.Forget(name)
			} else if ctx.Err() == nil {
				klog.FromContext(ctx).Error(err, "Will try again", "name", name)
				queue.AddRateLimited(name)
			}
			return nil
		})
	}
	_ = group.Wait()
}
