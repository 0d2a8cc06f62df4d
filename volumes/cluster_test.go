package volumes_test

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
)

const (
	driver    = "disk.example.com"
	finalizer = "external-attacher/disk-example-com"
	nodeIDKey = "csi.alpha.kubernetes.io/node-id"
)

func newVolume(name, disk string, modes ...v1.PersistentVolumeAccessMode) *v1.PersistentVolume {
	pv := &v1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
	pv.Spec.CSI = &v1.CSIPersistentVolumeSource{Driver: driver, VolumeHandle: disk}
	if pv.Spec.AccessModes = modes; len(modes) == 0 {
		pv.Spec.AccessModes = []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	}
	return pv
}

// newAttachment returns a VolumeAttachment named like "pv-a".
func newAttachment(volume, node string) *storagev1.VolumeAttachment {
	return &storagev1.VolumeAttachment{
		ObjectMeta: metav1.ObjectMeta{Name: volume + "-" + node},
		Spec:       storagev1.VolumeAttachmentSpec{Attacher: driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: &volume}},
	}
}

func newCSINode(name, instance string) *storagev1.CSINode {
	return &storagev1.CSINode{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "other", NodeID: "wrong"}, {Name: driver, NodeID: instance}}},
	}
}

// events returns the Events with a reason, oldest first.
func (r *diskRig) events(client kubernetes.Interface, reason string) []v1.Event {
	list, err := client.CoreV1().Events("").List(r.Context(), metav1.ListOptions{})
	r.Check(err)
	slices.SortFunc(list.Items, func(a, b v1.Event) int { return a.FirstTimestamp.Compare(b.FirstTimestamp.Time) })
	return slices.DeleteFunc(list.Items, func(e v1.Event) bool { return e.Reason != reason })
}

// inherited returns a VolumeAttachment of pv to the instance a, as the external-attacher leaves it.
func inherited(node string) *storagev1.VolumeAttachment {
	va := newAttachment("pv", node)
	va.Finalizers, va.Annotations, va.Status.Attached = []string{finalizer}, map[string]string{nodeIDKey: "a"}, true
	return va
}
