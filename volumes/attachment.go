package volumes

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"golang.org/x/sync/semaphore"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	storageinformers "k8s.io/client-go/informers/storage/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/access"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/loop"
	"github.com/ccmkit/ccmkit/internal/option"
)

const maxAttacherName = 63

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
	config  engineConfig
	metrics attachmentMetrics
}

// NewAttachmentController returns a controller that has not started. The error
// wraps [errors.ErrUnsupported] if the cloud has no Disks capability.
func NewAttachmentController(
	client kubernetes.Interface, cloud cloudprovider.CloudProvider, opts AttachmentOptions,
) (*AttachmentController, error) {
	if client == nil {
		return nil, errors.New("the Kubernetes client is nil; pass one")
	}
	name := opts.AttacherName
	if len(name) > maxAttacherName || len(validation.IsDNS1123Subdomain(strings.ToLower(name))) > 0 {
		return nil, fmt.Errorf("AttacherName is %q; use the name of a CSI driver, such as ebs.csi.aws.com", name)
	}
	if err := errors.Join(
		option.OrDefault("MaxInFlight", &opts.MaxInFlight, 1000),
		option.OrDefault("ResyncPeriod", &opts.ResyncPeriod, time.Minute),
	); err != nil {
		return nil, err
	}
	opts.Engine.Registerer = opts.Registerer
	config, err := newEngineConfig(cloud, opts.Engine)
	if err != nil {
		return nil, err
	}
	m, err := newAttachmentMetrics(opts.Registerer)
	if err != nil {
		return nil, err
	}
	return &AttachmentController{client: client, opts: opts, config: config, metrics: m}, nil
}

// attacher is one run of an AttachmentController.
type attacher struct {
	*AttachmentController
	engine    *Engine
	events    events.Recorder
	finalizer string
	requests  *semaphore.Weighted
	rewrites  rewrites
	settling  settling
	// providerChecked means that the provider has passed its access check.
	providerChecked atomic.Bool

	attachments informer.Store[*storagev1.VolumeAttachment]
	volumes     informer.Store[*volume]
	csiNodes    informer.Store[*storagev1.CSINode]
	// These loops are keyed by the object's name.
	attachmentLoop, adoptionLoop, volumeLoop *loop.Loop[string]

	mu sync.Mutex
	// unconfirmed are the attached VolumeAttachments whose disk the last resync found detached.
	unconfirmed map[string]bool
}

// Run works until ctx is done, and returns once its goroutines have ended. It
// returns an error only if it lacks a permission, in the cluster or the cloud. In
// its first [EngineOptions.MaxLag], while the work of a predecessor comes to light,
// it moves only volumes that were never attached.
func (c *AttachmentController) Run(ctx context.Context) error {
	a := &attacher{
		AttachmentController: c, engine: c.config.start(),
		finalizer: finalizerFor(c.opts.AttacherName), requests: semaphore.NewWeighted(requestsAtOnce),
		settling: settling{byUID: map[types.UID]time.Time{}},
	}
	if err := checkAccess(ctx, c.client, c.rules()...); err != nil {
		return err
	}
	// After any other error, the check is repeated before a disk moves.
	if err := a.checkProvider(ctx); errors.Is(err, cloudprovider.ErrDenied) {
		return err
	}
	var stopEvents func()
	a.events, stopEvents = events.Start(ctx, events.Config{
		Recorder: c.opts.Recorder, Client: c.client, Component: "volume-attachment-controller", DryRun: c.opts.DryRun,
	})
	defer stopEvents()
	a.attachmentLoop = loop.New(loop.Options{Name: "csi-attacher-va", Limit: c.opts.MaxInFlight}, logged(a.sync))
	a.adoptionLoop = loop.New(loop.Options{Name: "csi-attacher-adopt", Limit: adoptionsAtOnce}, logged(a.adopt))
	a.volumeLoop = loop.New(loop.Options{Name: "csi-attacher-pv", Limit: c.opts.MaxInFlight}, logged(a.syncVolume))

	w := informer.NewWatch(ctx)
	defer w.Stop()
	if a.watch(w); !w.Sync() {
		return w.Err()
	}
	var running sync.WaitGroup
	running.Go(func() { a.attachmentLoop.Run(ctx) })
	running.Go(func() { a.adoptionLoop.Run(ctx) })
	running.Go(func() { a.volumeLoop.Run(ctx) })
	a.runPeriodic(ctx)
	running.Wait()
	return nil
}

// logged logs the failures of a loop's work.
func logged(work loop.Func[string]) loop.Func[string] {
	return func(ctx context.Context, name string) error {
		err := work(ctx, name)
		if err != nil && ctx.Err() == nil && !errors.Is(err, call.ErrUnwanted) {
			klog.FromContext(ctx).Error(err, "Will try again", "name", name)
		}
		return err
	}
}

func (c *AttachmentController) rules() []access.Rule {
	const csiNodeResource = "csinodes.storage.k8s.io"
	attachments, csiNodes := c.client.StorageV1().VolumeAttachments(), c.client.StorageV1().CSINodes()
	rules := []access.Rule{
		access.Get(attachmentResource, attachments.Get),
		access.List(csiNodeResource, csiNodes.List), access.Watch(csiNodeResource, csiNodes.Watch),
	}
	if c.opts.DryRun {
		return rules
	}
	return append(rules,
		access.Patch(attachmentResource, attachments.Patch), access.Patch(attachmentResource, attachments.Patch, "status"),
		access.Patch("persistentvolumes", c.client.CoreV1().PersistentVolumes().Patch))
}

// watch starts the informers.
func (a *attacher) watch(w *informer.Watch) {
	attachments, volumes := openAttachments(w, a.client), openVolumes(w, a.client)
	csiNodes := informer.Open(w, storageinformers.NewCSINodeInformer(a.client, 0, cache.Indexers{}), trimCSINode)
	a.attachments, a.volumes, a.csiNodes = attachments.Store, volumes.Store, csiNodes.Store
	indexAttachments(a.attachments)

	informer.OnChange(w, attachments, a.attachmentChanged)
	informer.OnChange(w, volumes, a.volumeChanged)
	informer.OnChange(w, csiNodes, a.csiNodeChanged)
}

// attachmentChanged ignores our own writes, which would defeat the backoff.
func (a *attacher) attachmentChanged(before, after *storagev1.VolumeAttachment) {
	a.settling.note(before, after)
	same := before != nil && after != nil && before.UID == after.UID &&
		(before.DeletionTimestamp == nil) == (after.DeletionTimestamp == nil)
	if before != nil && !same {
		a.attachmentLoop.Cancel(before.Name)
		if v := a.volumes.Get(volumeName(before)); v != nil {
			a.volumeChanged(v, v)
		}
	}
	left := before != nil && before.Spec.Attacher == a.opts.AttacherName && (after == nil || after.UID != before.UID)
	// Guard: an attach waits out the detach of a VolumeAttachment that another process let go.
	if left && before.Annotations[diskAnnotation] != "" {
		a.engine.history.suspect(detach, recordedPair(before, ""))
	}
	if after == nil && before.Spec.Attacher == a.opts.AttacherName {
		// Its disk, and its slot on the Node, may be what another attach failed for.
		others := a.attachments.By(byRecordedDisk, before.Annotations[diskAnnotation])
		others = append(others, a.attachments.By(byNode, before.Spec.NodeName)...)
		hasNoError := func(va *storagev1.VolumeAttachment) bool { return va.Status.AttachError == nil }
		a.retry(slices.DeleteFunc(others, hasNoError))
	}
	switch state := a.stateOf(after); {
	case state.pending() && !same:
		a.attachmentLoop.Add(after.Name)
	case state.pending() && state != a.stateOf(before):
		a.attachmentLoop.AddAfter(after.Name, a.rewrites.wait(after))
	}
	if a.needsAdoption(after) {
		a.adoptionLoop.AddAfter(after.Name, a.rewrites.wait(after))
	}
}

func (a *attacher) volumeChanged(before, after *volume) {
	if after == nil {
		return
	}
	if a.outlivedFinalizer(after) {
		a.volumeLoop.AddAfter(after.Name, a.rewrites.wait(after))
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
			a.attachmentLoop.Cancel(va.Name)
			a.attachmentLoop.Add(va.Name)
		}
		if a.needsAdoption(va) {
			a.adoptionLoop.Add(va.Name)
		}
	}
}
