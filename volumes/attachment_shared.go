package volumes

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/ccmkit/ccmkit/internal/call"
)

// Two VolumeAttachments can stand for one attachment in the cloud, as when a machine rejoins
// under a new Node name, or two volumes spell one disk differently. Deleting one must not
// take the disk from the other.
//
// The API server cannot be asked for the VolumeAttachments of one disk, so the cache has to
// show the other. A watch keeps the order of changes, and two rules make that enough:
//
//   - A detach waits until the cache shows its deletion, and so all that was recorded before.
//   - An attach that is recorded after the deletion waits until the detach has ended.

// sharers returns the other VolumeAttachments that record the same disk and instance.
func (a *attacher) sharers(
	ctx context.Context, va *storagev1.VolumeAttachment, target pair,
) ([]*storagev1.VolumeAttachment, error) {
	var same, alike []*storagev1.VolumeAttachment
	pairs := []pair{target}
	for _, other := range slices.Concat(
		a.attachments.By(byRecordedDisk, string(target.disk)),
		a.attachments.By(byVolume, volumeName(va)),
		a.attachments.By(byNode, va.Spec.NodeName),
	) {
		src, _, _ := a.sourceFor(other) // One that the external-attacher made may record no disk yet.
		switch p := recordedPair(other, src.id.disk); {
		case other.Name == va.Name || other.Spec.Attacher != va.Spec.Attacher:
		case p == target:
			same = append(same, other)
		case p.instance == target.instance && path.Base(string(p.disk)) == path.Base(string(target.disk)):
			alike, pairs = append(alike, other), append(pairs, p)
		}
	}
	if len(alike) == 0 {
		return same, nil
	}

	// Only the cloud knows whether two paths that end alike lead to one disk.
	answers, err := lookUp(ctx, a.engine.disks, pairs)
	for _, answer := range answers {
		if fault, passing := errors.AsType[surprise](answer.fault()); passing {
			err = fault
		}
	}
	if err != nil {
		return nil, fmt.Errorf("compare disk %s with that of VolumeAttachment %s: %w", target.disk, alike[0].Name, err)
	}
	for i, other := range alike {
		if answers[i+1].pair == answers[0].pair {
			same = append(same, other)
		}
	}
	return same, nil
}

func isWanted(va *storagev1.VolumeAttachment) bool { return va.DeletionTimestamp == nil }

// isInUse reports whether a Pod may have the disk mounted.
func isInUse(va *storagev1.VolumeAttachment) bool { return isWanted(va) && va.Status.Attached }

// cacheShowsDeletion takes a VolumeAttachment that the API server shows as being deleted.
func (a *attacher) cacheShowsDeletion(va *storagev1.VolumeAttachment) bool {
	cached := a.attachments.Get(va.Name)
	return cached != nil && cached.UID == va.UID && cached.DeletionTimestamp != nil
}

// checkUnwanted returns an error if another VolumeAttachment may need the attachment to stay.
func (a *attacher) checkUnwanted(ctx context.Context, va *storagev1.VolumeAttachment, target pair) error {
	sharers, err := a.sharers(ctx, va, target)
	switch {
	case err != nil:
		return surprise{err}
	case slices.ContainsFunc(sharers, isWanted):
		return call.ErrUnwanted
	}
	return nil
}

// checkNoDetach returns an error while one of the sharers is to end their attachment.
func (a *attacher) checkNoDetach(ctx context.Context, sharers []*storagev1.VolumeAttachment) error {
	for _, other := range sharers {
		live, _, err := a.read(ctx, other.Name)
		if err != nil {
			return err
		}
		if a.stateOf(live) == stateNeedsDetach {
			return fmt.Errorf("VolumeAttachment %s is being deleted, and has the same disk and instance; "+
				"the attach goes on once it has gone", other.Name)
		}
	}
	return nil
}
