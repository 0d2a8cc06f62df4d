package volumes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/events"
)

const (
	// nodeIDAnnotation and diskAnnotation record what was attached where, so that
	// a detach needs neither the CSINode nor the PersistentVolume.
	nodeIDAnnotation = "csi.alpha.kubernetes.io/node-id"
	diskAnnotation   = "ccmkit.io/disk"

	reasonAttachFailed events.Reason = "VolumeAttachFailed"
	reasonDetachFailed events.Reason = "VolumeDetachFailed"
	reasonLost         events.Reason = "VolumeLost"
	reasonThrottled    events.Reason = "VolumeThrottled"
	reasonAttaching    events.Reason = "AttachingVolume"
	reasonDetaching    events.Reason = "DetachingVolume"
)

// state is what a VolumeAttachment asks of us.
type state string

const (
	stateIgnored     state = ""
	stateAttached    state = "attached"
	stateNeedsAttach       = state(attach)
	stateNeedsDetach       = state(detach)
)

func (s state) pending() bool { return s == stateNeedsAttach || s == stateNeedsDetach }

// key is the key in the index byState.
func (s state) key(driver string) string { return driver + "/" + string(s) }

func (a *attacher) inState(s state) []*storagev1.VolumeAttachment {
	return a.attachments.By(byState, s.key(a.opts.AttacherName))
}

// stateOf ignores nil, and the VolumeAttachments of other drivers.
func (a *attacher) stateOf(va *storagev1.VolumeAttachment) state {
	if va == nil || va.Spec.Attacher != a.opts.AttacherName {
		return stateIgnored
	}
	return stateOf(va)
}

func stateOf(va *storagev1.VolumeAttachment) state {
	switch {
	case va.DeletionTimestamp != nil && slices.Contains(va.Finalizers, finalizerFor(va.Spec.Attacher)):
		return stateNeedsDetach // Even if never marked attached: an attach may have begun.
	case va.DeletionTimestamp != nil:
		return stateIgnored
	case !va.Status.Attached || va.Status.AttachError != nil:
		return stateNeedsAttach
	}
	return stateAttached
}

func (a *attacher) sync(ctx context.Context, name string) error {
	if !a.stateOf(a.attachments.Get(name)).pending() && !a.isUnconfirmed(name) {
		return nil
	}
	if a.attachmentLoop.Failures(name) > 0 {
		ctx = call.With(ctx, call.Options{Class: call.Retry})
	}
	// The cache may show a namesake that is long gone, whose detach would pull
	// the disk from under its successor.
	va, _, err := a.read(ctx, name)
	if err != nil {
		return err
	}
	switch a.stateOf(va) {
	case stateNeedsDetach:
		return a.report(ctx, va, detach, a.detach(ctx, va))
	case stateAttached:
		if lost, err := a.confirmLoss(ctx, va); !lost {
			return err
		}
		fallthrough
	case stateNeedsAttach:
		a.rewrites.note(va)
		return a.report(ctx, va, attach, a.attach(a.whileWanted(ctx, va), va))
	case stateIgnored:
	}
	return nil
}

// whileWanted makes the engine give up once the VolumeAttachment is deleted, so
// that its detach need not wait. Unlike a cancellation, it lets a call in flight
// finish: some clouds show nothing of an attach until it is done.
func (a *attacher) whileWanted(ctx context.Context, va *storagev1.VolumeAttachment) context.Context {
	opts := call.From(ctx)
	opts.Wanted = func() bool {
		cached := a.attachments.Get(va.Name)
		// The cache may still show a namesake, whose deletion says nothing about va.
		return cached != nil && (cached.UID != va.UID || cached.DeletionTimestamp == nil)
	}
	return call.With(ctx, opts)
}

func (a *attacher) attach(ctx context.Context, va *storagev1.VolumeAttachment) error {
	src, pv, err := a.sourceFor(va)
	if err != nil {
		return err
	}
	if pv != nil && pv.DeletionTimestamp != nil {
		return fmt.Errorf("PersistentVolume %s is being deleted; give the Pod another volume", pv.Name)
	}
	instance, err := a.instanceFor(ctx, va)
	if err != nil {
		return err
	}
	if instance == "" {
		return fmt.Errorf("CSINode %s has no node ID for driver %s; run the driver's node plugin on that Node",
			va.Spec.NodeName, a.opts.AttacherName)
	}
	target := pair{src.id.disk, instance}
	if a.opts.DryRun {
		a.announce(ctx, va, reasonAttaching, attach.describe(target))
		return nil
	}
	if err := a.checkProvider(ctx); err != nil {
		return err
	}
	if former := recordedPair(va, target.disk); former.instance != "" && former != target {
		// The record is our only way back to that attachment, so it stays until
		// the attachment is gone.
		if err := a.free(ctx, va, former, watching); err != nil {
			return fmt.Errorf("the Node is now instance %s, and the disk was last attached elsewhere: %w; "+
				"delete this VolumeAttachment to detach it", instance, err)
		}
	}
	if err := a.protect(ctx, va, pv, target); err != nil {
		return err
	}
	sharers, err := a.sharers(ctx, va, target)
	if err != nil {
		return err
	}
	if err := a.checkNoDetach(ctx, sharers); err != nil {
		return err
	}
	goal := &attaching{
		operation: a.newOperation(va, attach, acting, target), readOnly: src.readOnly, exclusive: src.exclusive,
		hadPredecessor: a.mayHaveBeenAttached(va, pv),
		mayBeInUse:     va.Status.Attached || slices.ContainsFunc(sharers, isInUse),
	}
	if now := time.Now(); !goal.mayBeInUse && !a.engine.history.horizon(attach, target).After(now) {
		// Nothing explains an attachment. If this process was frozen, the cloud may still
		// show one that a successor has just ended.
		goal.trustFrom = now.Add(a.engine.opts.MaxLag)
	}
	if err := goal.run(ctx, goal, nil, nil); err != nil {
		return err
	}
	path := cmp.Or(goal.result.DevicePath, goal.result.Device)
	if err := a.markAttached(ctx, va, path); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Attached a disk",
		"volumeAttachment", va.Name, "disk", target.disk, "node", va.Spec.NodeName, "devicePath", path)
	return nil
}

// mayHaveBeenAttached judges objects from before protect. An attacher's finalizer
// comes before its first attach, and stays on a CSI volume after the detach.
func (a *attacher) mayHaveBeenAttached(va *storagev1.VolumeAttachment, pv *volume) bool {
	return pv == nil || pv.inTree ||
		slices.Contains(pv.Finalizers, a.finalizer) || slices.Contains(va.Finalizers, a.finalizer)
}

func (a *attacher) detach(ctx context.Context, va *storagev1.VolumeAttachment) error {
	if !a.cacheShowsDeletion(va) {
		return call.ErrUnwanted
	}
	targets, err := a.pairsOf(va)
	if err != nil {
		return err
	}
	if err := a.checkProvider(ctx); err != nil {
		return err
	}
	for _, target := range targets {
		switch sharers, err := a.sharers(ctx, va, target); {
		case err != nil:
			return err
		case slices.ContainsFunc(sharers, isWanted):
		case a.opts.DryRun:
			a.announce(ctx, va, reasonDetaching, detach.describe(target))
		default:
			if err := a.free(ctx, va, target, acting); err != nil {
				return err
			}
		}
	}
	if a.opts.DryRun {
		return nil
	}
	if err := a.markDetached(ctx, va); err != nil {
		return err
	}
	klog.FromContext(ctx).Info("Detached a disk",
		"volumeAttachment", va.Name, "disk", targets[0].disk, "node", va.Spec.NodeName)
	return nil
}

// free returns once the disk is off the instance.
func (a *attacher) free(ctx context.Context, va *storagev1.VolumeAttachment, target pair, r role) error {
	goal := &detaching{operation: a.newOperation(va, detach, r, target), callerConfirmsAbsence: true}
	// Guard: a disk operation waits for what another process may have begun.
	if r == acting {
		goal.othersShowBy = a.settling.since(va).Add(a.engine.opts.MaxLag)
	}
	err := goal.run(ctx, goal, nil, nil)
	if _, bad := errors.AsType[badID](err); bad && !va.Status.Attached {
		return nil // Or a mistyped ID would keep the VolumeAttachment and its volume for ever.
	}
	if err == nil && goal.last.knowsNeither() {
		return a.confirmAbsence(ctx, target)
	}
	return err
}

// announce says what a dry run would do.
func (a *attacher) announce(ctx context.Context, va *storagev1.VolumeAttachment, reason events.Reason, action string) {
	a.events.Normal(va, reason, "Would "+action)
	klog.FromContext(ctx).Info("Dry run", "volumeAttachment", va.Name, "action", action)
}

// pairsOf returns where the attachment's disk may be: on the Node's instance,
// and on the recorded one if the Node has since been replaced or removed.
func (a *attacher) pairsOf(va *storagev1.VolumeAttachment) ([]pair, error) {
	src, _, err := a.sourceFor(va)
	recorded := recordedPair(va, src.id.disk)
	if err != nil && va.Annotations[diskAnnotation] == "" {
		return nil, fmt.Errorf("%w, or set the annotation %s to the disk's ID", err, diskAnnotation)
	}
	current := pair{recorded.disk, a.instanceOf(a.csiNodes.Get(va.Spec.NodeName))}
	pairs := slices.DeleteFunc(slices.Compact([]pair{current, recorded}), func(p pair) bool { return p.instance == "" })
	if len(pairs) == 0 {
		return nil, fmt.Errorf("CSINode %s has no node ID for driver %s; "+
			"set the annotation %s to the instance that holds the disk",
			va.Spec.NodeName, a.opts.AttacherName, nodeIDAnnotation)
	}
	return pairs, nil
}

// recordedPair reads the annotations. The external-attacher records no disk.
func recordedPair(va *storagev1.VolumeAttachment, fallback cloudprovider.DiskID) pair {
	disk := cloudprovider.DiskID(va.Annotations[diskAnnotation])
	return pair{cmp.Or(disk, fallback), cloudprovider.InstanceID(va.Annotations[nodeIDAnnotation])}
}

func (p pair) annotations() map[string]string {
	annotations := map[string]string{diskAnnotation: string(p.disk)}
	if p.instance != "" {
		annotations[nodeIDAnnotation] = string(p.instance)
	}
	return annotations
}

// sourceFor returns the attachment's storage, and its volume unless it is inline.
func (a *attacher) sourceFor(va *storagev1.VolumeAttachment) (source, *volume, error) {
	name, inline := volumeName(va), va.Spec.Source.InlineVolumeSpec
	if (name == "") == (inline == nil) {
		return source{}, nil, errors.New("the source needs one of persistentVolumeName and inlineVolumeSpec")
	}
	if inline != nil {
		src := sourceOf(inline)
		return src, nil, src.err
	}
	pv := a.volumes.Get(name)
	if pv == nil {
		return source{}, nil, fmt.Errorf("PersistentVolume %s does not exist; create it", name)
	}
	return pv.source, pv, pv.err
}

// instanceOf returns the driver's node ID in a CSINode, which may be nil, or "".
func (a *attacher) instanceOf(node *storagev1.CSINode) cloudprovider.InstanceID {
	if node == nil {
		return ""
	}
	for _, driver := range node.Spec.Drivers {
		if driver.Name == a.opts.AttacherName {
			return cloudprovider.InstanceID(driver.NodeID)
		}
	}
	return ""
}

// outlivedFinalizer reports whether a volume has our finalizer although it is
// being deleted, or is no longer migrated to our driver.
func (a *attacher) outlivedFinalizer(pv *volume) bool {
	return slices.Contains(pv.Finalizers, a.finalizer) &&
		(pv.DeletionTimestamp != nil || pv.inTree && pv.migratedTo != a.opts.AttacherName)
}

func (a *attacher) syncVolume(ctx context.Context, name string) error {
	pv := a.volumes.Get(name)
	if pv == nil || !a.outlivedFinalizer(pv) || len(a.attachments.By(byVolume, name)) > 0 {
		return nil
	}
	if a.opts.DryRun {
		klog.FromContext(ctx).Info("Dry run", "persistentVolume", name, "action", "remove the finalizer "+a.finalizer)
		return nil
	}
	a.rewrites.note(pv)
	return a.releaseVolume(ctx, pv)
}
