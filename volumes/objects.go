package volumes

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	csitranslation "k8s.io/csi-translation-lib"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// source is the storage behind a volume.
type source struct {
	id                  volumeID
	readOnly, exclusive bool
	// err says why the volume has no disk.
	err error
}

// volumeID is the same for all PersistentVolumes of one disk.
type volumeID struct {
	driver string
	disk   cloudprovider.DiskID
}

func (id volumeID) String() string { return id.driver + "^" + string(id.disk) }

func sourceOf(spec *v1.PersistentVolumeSpec) source {
	modes := spec.AccessModes
	shared := slices.Contains(modes, v1.ReadWriteMany) || slices.Contains(modes, v1.ReadOnlyMany)
	s := source{exclusive: len(modes) > 0 && !shared}
	if spec.CSI == nil {
		s.err = errors.New("the volume has no CSI source, nor an in-tree one that translates to CSI")
		return s
	}
	s.id, s.readOnly = volumeID{spec.CSI.Driver, cloudprovider.DiskID(spec.CSI.VolumeHandle)}, spec.CSI.ReadOnly
	return s
}

// volume is what we use of a PersistentVolume.
type volume struct {
	metav1.ObjectMeta
	source
	inTree     bool
	migratedTo string
}

func trimVolume(pv *v1.PersistentVolume) *volume {
	v := &volume{ObjectMeta: informer.Identity(pv), source: sourceOf(&pv.Spec)}
	v.migratedTo = pv.Annotations[storagehelpers.AnnMigratedTo]
	v.Finalizers, v.DeletionTimestamp = pv.Finalizers, pv.DeletionTimestamp
	if translator := csitranslation.New(); translator.IsPVMigratable(pv) {
		v.inTree = true
		if translated, err := translator.TranslateInTreePVToCSI(klog.Logger{}, pv); err != nil {
			v.err = fmt.Errorf("the in-tree volume does not translate to CSI: %w", err)
		} else {
			v.source = sourceOf(&translated.Spec)
		}
	}
	if v.err != nil {
		v.id = volumeID{disk: cloudprovider.DiskID(pv.Name)}
	}
	return v
}

// trimAttachment keeps what we use of a VolumeAttachment.
func trimAttachment(va *storagev1.VolumeAttachment) *storagev1.VolumeAttachment {
	t := &storagev1.VolumeAttachment{ObjectMeta: informer.Identity(va), Spec: va.Spec, Status: va.Status}
	t.CreationTimestamp, t.DeletionTimestamp, t.Finalizers = va.CreationTimestamp, va.DeletionTimestamp, va.Finalizers
	t.Status.AttachmentMetadata = nil
	for _, key := range []string{nodeIDAnnotation, diskAnnotation} {
		if value, ok := va.Annotations[key]; ok {
			metav1.SetMetaDataAnnotation(&t.ObjectMeta, key, value)
		}
	}
	return t
}

// trimCSINode keeps the node ID of each driver.
func trimCSINode(node *storagev1.CSINode) *storagev1.CSINode {
	trimmed := &storagev1.CSINode{ObjectMeta: informer.Identity(node)}
	for _, d := range node.Spec.Drivers {
		trimmed.Spec.Drivers = append(trimmed.Spec.Drivers, storagev1.CSINodeDriver{Name: d.Name, NodeID: d.NodeID})
	}
	return trimmed
}

// volumeName returns the attachment's PersistentVolume, or "" if it is inline.
func volumeName(va *storagev1.VolumeAttachment) string {
	if name := va.Spec.Source.PersistentVolumeName; name != nil {
		return *name
	}
	return ""
}

// claim is what we use of a PersistentVolumeClaim.
type claim struct {
	metav1.ObjectMeta
	volume string
}

func trimClaim(pvc *v1.PersistentVolumeClaim) *claim {
	return &claim{ObjectMeta: informer.Identity(pvc), volume: pvc.Spec.VolumeName}
}
