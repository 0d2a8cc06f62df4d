package volumes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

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

	requestTimeout = 30 * time.Second
	// requestsAtOnce pass within maxReadAge at client-go's default of 5 a second.
	requestsAtOnce = 32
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
	ResourceVersion  string            `json:"resourceVersion,omitempty"`
	Annotations      map[string]string `json:"annotations,omitempty"`
	AddFinalizers    []string          `json:"finalizers,omitempty"`
	RemoveFinalizers []string          `json:"$deleteFromPrimitiveList/finalizers,omitempty"`
}

// patchStatus is a whole status, which replaces the old one.
type patchStatus struct {
	storagev1.VolumeAttachmentStatus
	Directive string `json:"$patch"`
}

// request makes a request of the API server. Only a few run at once, so that a
// backlog waits here, before its deadline starts, and not in the client's limiter.
func (a *attacher) request(ctx context.Context, do func(context.Context) error) error {
	if err := a.requests.Acquire(ctx, 1); err != nil {
		return err
	}
	defer a.requests.Release(1)
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return do(ctx)
}

func (p patch) encodeFor(obj metav1.Object) []byte {
	p.Metadata.UID = obj.GetUID()
	data, _ := json.Marshal(p) // It has no field that can fail.
	return data
}

// patchAttachment changes only the version in va, and keeps that in step. So a process
// that was frozen cannot overwrite what its successor has written.
func (a *attacher) patchAttachment(ctx context.Context, va *storagev1.VolumeAttachment, p patch, sub ...string) error {
	p.Metadata.ResourceVersion = va.ResourceVersion
	return a.request(ctx, func(ctx context.Context) error {
		patched, err := a.client.StorageV1().VolumeAttachments().Patch(
			ctx, va.Name, types.StrategicMergePatchType, p.encodeFor(va), metav1.PatchOptions{}, sub...)
		if apierrors.IsConflict(err) {
			return fmt.Errorf("%w: %w", call.ErrUnwanted, err)
		} else if err == nil {
			va.ResourceVersion = patched.ResourceVersion
		}
		return err
	})
}

func (a *attacher) patchVolume(ctx context.Context, pv *volume, p patch) error {
	return a.request(ctx, func(ctx context.Context) error {
		_, err := a.client.CoreV1().PersistentVolumes().Patch(
			ctx, pv.Name, types.StrategicMergePatchType, p.encodeFor(pv), metav1.PatchOptions{})
		return err
	})
}

// protect makes sure, before the cloud is called, that a detach will follow
// whatever becomes of this process.
func (a *attacher) protect(ctx context.Context, va *storagev1.VolumeAttachment, pv *volume, target pair) error {
	var add patchMetadata
	// Guard: the finalizer is saved before the cloud is called.
	add.AddFinalizers = []string{a.finalizer}
	if pv != nil && !slices.Contains(pv.Finalizers, a.finalizer) {
		if err := a.patchVolume(ctx, pv, patch{Metadata: add}); err != nil {
			return fmt.Errorf("add a finalizer to PersistentVolume %s: %w", pv.Name, err)
		}
	}
	if slices.Contains(va.Finalizers, a.finalizer) && recordedPair(va, "") == target {
		return nil
	}
	add.Annotations = target.annotations()
	if err := a.patchAttachment(ctx, va, patch{Metadata: add}); err != nil {
		return fmt.Errorf("add a finalizer to VolumeAttachment %s: %w", va.Name, err)
	}
	return nil
}

// setStatus writes a status, and keeps va in step.
func (a *attacher) setStatus(
	ctx context.Context, va *storagev1.VolumeAttachment, s storagev1.VolumeAttachmentStatus,
) error {
	if a.opts.DryRun {
		return nil
	}
	// A write that fails may have landed, and the report of its failure must not undo it.
	va.Status = s
	if err := a.patchAttachment(ctx, va, patch{Status: &patchStatus{s, "replace"}}, "status"); err != nil {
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
	if err := a.patchAttachment(ctx, va, remove); unlessStale(err) != nil {
		return fmt.Errorf("remove the finalizer of VolumeAttachment %s: %w", va.Name, err)
	}
	return nil
}

func (a *attacher) releaseVolume(ctx context.Context, pv *volume) error {
	remove := patch{Metadata: patchMetadata{RemoveFinalizers: []string{a.finalizer}}}
	if err := a.patchVolume(ctx, pv, remove); unlessStale(err) != nil {
		return fmt.Errorf("remove the finalizer of PersistentVolume %s: %w", pv.Name, err)
	}
	return nil
}

// unlessStale drops the error of a patch whose object is gone or replaced. A
// conflict is kept, so that the work is done again on the new version.
func unlessStale(err error) error {
	if nodes.IsStale(err) && !apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// report puts a failure into the status and an Event, unless it is old news, and
// returns it. Nothing is said of an operation that was interrupted.
func (a *attacher) report(ctx context.Context, va *storagev1.VolumeAttachment, d direction, failure error) error {
	if failure == nil || ctx.Err() != nil || errors.Is(failure, call.ErrUnwanted) {
		return failure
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
	a.events.Warning(va.DeepCopy(), reason, told.Message)
	return errors.Join(failure, unlessStale(a.setStatus(ctx, va, status)))
}

func volumeError(message string) *storagev1.VolumeError {
	return &storagev1.VolumeError{Time: metav1.Now(), Message: text.Cut(text.Line(message), maxErrorMessage)}
}
