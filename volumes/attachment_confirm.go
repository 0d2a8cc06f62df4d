package volumes

import (
	"context"
	"fmt"
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/call"
)

const (
	// maxReadAge is how old the read of a VolumeAttachment may be when its disk is
	// written to. A successor needs longer to detach a disk and attach it again.
	maxReadAge = 10 * time.Second
	// maxWitnesses is how many disks, and how many instances, confirmAbsence asks about.
	maxWitnesses = 5
)

// checkProvider makes the provider's access check, unless it has passed before.
func (a *attacher) checkProvider(ctx context.Context) error {
	if a.providerChecked.Load() {
		return nil
	}
	if _, err := lookUp(ctx, a.engine.disks, nil); err != nil {
		return fmt.Errorf("check that the cloud provider can move disks safely: %w", err)
	}
	a.providerChecked.Store(true)
	return nil
}

// read returns a VolumeAttachment from the API server, or nil, and when it asked.
func (a *attacher) read(ctx context.Context, name string) (va *storagev1.VolumeAttachment, asked time.Time, err error) {
	err = a.request(ctx, func(ctx context.Context) (err error) {
		asked = time.Now()
		va, err = a.client.StorageV1().VolumeAttachments().Get(ctx, name, metav1.GetOptions{})
		return err
	})
	if apierrors.IsNotFound(err) {
		return nil, asked, nil
	} else if err != nil {
		return nil, asked, fmt.Errorf("read VolumeAttachment %s: %w", name, err)
	}
	return va, asked, nil
}

// instanceFor returns the instance of a VolumeAttachment's Node. It asks the API
// server if va, which was just read, suggests that the caches are behind.
func (a *attacher) instanceFor(ctx context.Context, va *storagev1.VolumeAttachment) (cloudprovider.InstanceID, error) {
	name, cached := va.Spec.NodeName, a.attachments.Get(va.Name)
	instance, recorded := a.instanceOf(a.csiNodes.Get(name)), recordedPair(va, "").instance
	if cached != nil && cached.UID == va.UID && (recorded == "" || recorded == instance) {
		return instance, nil
	}
	err := a.request(ctx, func(ctx context.Context) error {
		named := metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, name).String()}
		list, err := a.client.StorageV1().CSINodes().List(ctx, named)
		if err != nil {
			return fmt.Errorf("read CSINode %s: %w", name, err)
		}
		instance = ""
		for _, node := range list.Items {
			if node.Name == name { // A plain fake clientset ignores the selector.
				instance = a.instanceOf(&node)
			}
		}
		return nil
	})
	return instance, err
}

// newOperation returns an operation that reads va again before each write, since a
// process that was frozen can trust neither its caches nor its earlier read.
func (a *attacher) newOperation(va *storagev1.VolumeAttachment, d direction, r role, target pair) *operation {
	o := a.engine.newOperation(d, r, target)
	o.onError = func(err error) { a.warnOfPause(va, err) }
	o.confirm = func(ctx context.Context) error {
		live, asked, err := a.read(ctx, va.Name)
		switch {
		case err != nil:
			return surprise{err}
		case a.stateOf(live) != state(d) || live.UID != va.UID || live.Status.Attached != va.Status.Attached:
			return call.ErrUnwanted
		case d == detach:
			if err := a.checkUnwanted(ctx, va, target); err != nil {
				return err
			}
		}
		if time.Since(asked) > maxReadAge {
			return surprise{fmt.Errorf("the API server took over %v to show the VolumeAttachment", maxReadAge)}
		}
		return nil
	}
	return o
}

// confirmAbsence asks once more about a disk and instance that were not found,
// in one call with a few that should be. Letting their VolumeAttachment go on the
// word of the wrong account would leave the disk attached, with no record of it.
func (a *attacher) confirmAbsence(ctx context.Context, absent pair) error {
	answers, err := lookUp(ctx, a.engine.disks, append([]pair{absent}, a.witnesses(absent)...))
	found := func(witness answer) bool { return witness.fault() == nil && !witness.knowsNeither() }
	switch {
	case err != nil:
		return fmt.Errorf("confirm that disk %s is deleted: %w", absent.disk, err)
	case !answers[0].knowsNeither():
		return fmt.Errorf("a second answer did not confirm that disk %s is deleted", absent.disk)
	// Guard: a missing disk is given up only if the cloud finds something else.
	case !slices.ContainsFunc(answers[1:], found):
		return fmt.Errorf("the cloud finds neither disk %s nor instance %s, nor any other of this cluster; "+
			"check the account and region of the cloud credentials, or if both are really deleted, "+
			"remove the finalizer %s", absent.disk, absent.instance, a.finalizer)
	}
	return nil
}

// witnesses returns some attached disks, and some instances of Nodes.
func (a *attacher) witnesses(absent pair) []pair {
	var disks, instances []pair
	for _, va := range a.inState(stateAttached) {
		if places, err := a.pairsOf(va); err == nil && places[0] != absent {
			if disks = append(disks, places[0]); len(disks) == maxWitnesses {
				break
			}
		}
	}
	for _, node := range a.csiNodes.List() {
		if id := a.instanceOf(node); id != "" && id != absent.instance && len(instances) < maxWitnesses {
			instances = append(instances, pair{absent.disk, id})
		}
	}
	return append(disks, instances...)
}

func (a *attacher) warnOfPause(va *storagev1.VolumeAttachment, err error) {
	if pause := cloudprovider.RetryAfter(err); pause >= call.LongPause {
		a.events.Warning(va.DeepCopy(), reasonThrottled, fmt.Sprintf(
			"Disks cannot move for %v; if this recurs, raise the cloud's rate limit: %v", min(pause, call.MaxPause), err))
	}
}
