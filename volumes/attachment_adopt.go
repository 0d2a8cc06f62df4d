package volumes

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
)

// adoptionsAtOnce leaves most of the client's requests to attaches and detaches.
const adoptionsAtOnce = 2

// needsAdoption reports whether a VolumeAttachment may hold a disk and does not
// record which, or where. The external-attacher leaves them so.
func (a *attacher) needsAdoption(va *storagev1.VolumeAttachment) bool {
	if a.stateOf(va) == stateIgnored || a.opts.DryRun || !slices.Contains(va.Finalizers, a.finalizer) {
		return false
	}
	recorded := recordedPair(va, "")
	return recorded.disk == "" || recorded.instance == ""
}

// adopt completes the record while the PersistentVolume and CSINode are there to
// read it from. If one is missing, its arrival brings us back.
func (a *attacher) adopt(ctx context.Context, name string) error {
	va := a.attachments.Get(name)
	if !a.needsAdoption(va) {
		return nil
	}
	src, _, err := a.sourceFor(va)
	target := recordedPair(va, src.id.disk)
	target.instance = cmp.Or(target.instance, a.instanceOf(a.csiNodes.Get(va.Spec.NodeName)))
	if err == nil && target != recordedPair(va, "") {
		a.rewrites.note(va)
		record := patchMetadata{Annotations: target.annotations()}
		if err := unlessStale(a.patchAttachment(ctx, va.DeepCopy(), patch{Metadata: record})); err != nil {
			return fmt.Errorf("record the disk of VolumeAttachment %s: %w", name, err)
		}
	}
	return nil
}
