package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/internal/text"
)

const (
	// maxErrorMessage is the most that the API accepts in a VolumeError.
	maxErrorMessage = 1024
	// resourceExhausted is the gRPC code that tells a kubelet that its Node is full.
	resourceExhausted int32 = 8
)

var notInFinalizer = regexp.MustCompile(`[^a-zA-Z0-9-]`)

// finalizerFor returns the external-attacher's finalizer for a valid driver name.
func finalizerFor(driver string) string {
	return "external-attacher/" + notInFinalizer.ReplaceAllString(driver, "-")
}

// patch is a strategic merge patch. It leaves other writers' finalizers alone,
// and its UID keeps it off a namesake.
type patch struct {
	Metadata patchMetadata `json:"metadata"`
	Status   *patchStatus  `json:"status,omitempty"`
}

type patchMetadata struct {
	UID              types.UID         `json:"uid,omitempty"`
	Annotations      map[string]string `json:"annotations,omitempty"`
	AddFinalizers    []string          `json:"finalizers,omitempty"`
	RemoveFinalizers []string          `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

// patchStatus is a whole status, which replaces the old one.
type patchStatus struct {
	storagev1.VolumeAttachmentStatus
	Directive string `json:"$patch"`
}

type patchFunc[T any] func(context.Context, string, types.PatchType, []byte, metav1.PatchOptions, ...string) (T, error)

func send[T any](ctx context.Context, do patchFunc[T], obj metav1.Object, p patch, subresource ...string) error {
	p.Metadata.UID = obj.GetUID()
	data, err := json.Marshal(p)
	if err == nil {
		_, err = do(ctx, obj.GetName(), types.StrategicMergePatchType, data, metav1.PatchOptions{}, subresource...)
	}
	return err
}

// protect makes sure, before the cloud is called, that a detach will follow
// whatever becomes of this process.
func (a *attacher) protect(ctx context.Context, va *storagev1.VolumeAttachment, pv *volume, target pair) error {
	add := patchMetadata{AddFinalizers: []string{a.finalizer}}
	if pv != nil && !slices.Contains(pv.Finalizers, a.finalizer) {
		if err := send(ctx, a.client.CoreV1().PersistentVolumes().Patch, pv, patch{Metadata: add}); err != nil {
			return fmt.Errorf("add a finalizer to PersistentVolume %s: %w", pv.Name, err)
		}
	}
	if slices.Contains(va.Finalizers, a.finalizer) && recordedPair(va, "") == target {
		return nil
	}
	add.Annotations = map[string]string{nodeIDAnnotation: string(target.instance), diskAnnotation: string(target.disk)}
	if err := send(ctx, a.client.StorageV1().VolumeAttachments().Patch, va, patch{Metadata: add}); err != nil {
		return fmt.Errorf("add a finalizer to VolumeAttachment %s: %w", va.Name, err)
	}
	return nil
}

// setStatus writes a status, and keeps va in step.
func (a *attacher) setStatus(ctx context.Context, va *storagev1.VolumeAttachment, status storagev1.VolumeAttachmentStatus) error {
	if a.opts.DryRun {
		return nil
	}
	// A write that fails may have landed, and the report of its failure must not undo it.
	va.Status = status
	if err := send(ctx, a.client.StorageV1().VolumeAttachments().Patch, va, patch{Status: &patchStatus{status, "replace"}}, "status"); err != nil {
		return fmt.Errorf("write the status of VolumeAttachment %s: %w", va.Name, err)
	}
	return nil
}

func (a *attacher) markAttached(ctx context.Context, va *storagev1.VolumeAttachment, devicePath string) error {
	status := storagev1.VolumeAttachmentStatus{Attached: true}
	if devicePath != "" {
		status.AttachmentMetadata = map[string]string{"devicePath": devicePath}
	}
	return a.setStatus(ctx, va, status)
}

// markDetached removes the finalizer last, since nothing brings us back after that.
func (a *attacher) markDetached(ctx context.Context, va *storagev1.VolumeAttachment) error {
	if va.Status.Attached || va.Status.DetachError != nil {
		if err := a.setStatus(ctx, va, storagev1.VolumeAttachmentStatus{}); err != nil {
			return unlessStale(err)
		}
	}
	remove := patch{Metadata: patchMetadata{RemoveFinalizers: []string{a.finalizer}}}
	if err := send(ctx, a.client.StorageV1().VolumeAttachments().Patch, va, remove); unlessStale(err) != nil {
		return fmt.Errorf("remove the finalizer of VolumeAttachment %s: %w", va.Name, err)
	}
	return nil
}

func (a *attacher) releaseVolume(ctx context.Context, pv *volume) error {
	remove := patch{Metadata: patchMetadata{RemoveFinalizers: []string{a.finalizer}}}
	if err := send(ctx, a.client.CoreV1().PersistentVolumes().Patch, pv, remove); unlessStale(err) != nil {
		return fmt.Errorf("remove the finalizer of PersistentVolume %s: %w", pv.Name, err)
	}
	return nil
}

// unlessStale drops the error of a patch whose object is gone or replaced. A
// conflict is kept, since these patches name no version.
func unlessStale(err error) error {
	if nodes.IsStale(err) && !apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// report puts a failure into the status and an Event, unless it is old news, and
// returns it. An interrupted operation has not failed.
func (a *attacher) report(ctx context.Context, va *storagev1.VolumeAttachment, d direction, failure error) error {
	if failure == nil || ctx.Err() != nil || errors.Is(failure, call.ErrUnwanted) {
		return nil
	}
	status := va.Status
	field, reason := &status.AttachError, reasonAttachFailed
	if d == detach {
		field, reason = &status.DetachError, reasonDetachFailed
	}
	told := volumeError(failure.Error())
	if *field != nil && (*field).Message == told.Message {
		return failure
	}
	if d == attach && errors.Is(failure, cloudprovider.ErrQuota) {
		told.ErrorCode = new(resourceExhausted)
	}
	*field = told
	a.events.Warning(va, reason, told.Message)
	return errors.Join(failure, unlessStale(a.setStatus(ctx, va, status)))
}

func volumeError(message string) *storagev1.VolumeError {
	return &storagev1.VolumeError{Time: metav1.Now(), Message: text.Cut(text.Line(message), maxErrorMessage)}
}
