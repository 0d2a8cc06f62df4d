package controlplane

import (
	"errors"
	"testing"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// AddHeldVolume creates a VolumeAttachment with its status, and an exclusive
// volume and a claim of the same name. Each of the users is a Node that gets a
// Pod with that claim, named VOLUME-NODE, in the default namespace.
func (p *Plane) AddHeldVolume(t testing.TB, attachment *storagev1.VolumeAttachment, handle string, users ...string) {
	t.Helper()
	ctx, core, attachments := t.Context(), p.Client.CoreV1(), p.Client.StorageV1().VolumeAttachments()
	name, modes := attachment.Name, []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce}
	meta, size := metav1.ObjectMeta{Name: name}, v1.ResourceList{v1.ResourceStorage: resource.MustParse("1Gi")}

	_, volumeErr := core.PersistentVolumes().Create(ctx, &v1.PersistentVolume{ObjectMeta: meta, Spec: v1.PersistentVolumeSpec{
		AccessModes: modes, Capacity: size,
		PersistentVolumeSource: v1.PersistentVolumeSource{
			CSI: &v1.CSIPersistentVolumeSource{Driver: attachment.Spec.Attacher, VolumeHandle: handle},
		},
	}}, metav1.CreateOptions{})
	claims := core.PersistentVolumeClaims(metav1.NamespaceDefault)
	_, claimErr := claims.Create(ctx, &v1.PersistentVolumeClaim{ObjectMeta: meta, Spec: v1.PersistentVolumeClaimSpec{
		AccessModes: modes, VolumeName: name, Resources: v1.VolumeResourceRequirements{Requests: size},
	}}, metav1.CreateOptions{})
	attachment.Spec.Source.PersistentVolumeName = &name
	created, err := attachments.Create(ctx, attachment, metav1.CreateOptions{})
	if err == nil {
		created.Status = attachment.Status
		_, err = attachments.UpdateStatus(ctx, created, metav1.UpdateOptions{})
	}
	faults := []error{volumeErr, claimErr, err}
	for _, node := range users {
		podMeta := metav1.ObjectMeta{Name: name + "-" + node}
		_, err := core.Pods(metav1.NamespaceDefault).Create(ctx, &v1.Pod{ObjectMeta: podMeta, Spec: v1.PodSpec{
			NodeName: node, Containers: []v1.Container{{Name: name, Image: name}},
			Volumes: []v1.Volume{{Name: name, VolumeSource: v1.VolumeSource{
				PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{ClaimName: name},
			}}},
		}}, metav1.CreateOptions{})
		faults = append(faults, err)
	}
	if err := errors.Join(faults...); err != nil {
		t.Fatal(err)
	}
}
