package main

import (
	"context"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

const diskTime = 300 * time.Millisecond

// driver is the name of a CSI driver that only this run serves.
func (c cluster) driver() string { return c.run + ".demo.ccmkit.io" }

func (s *story) machineLosesPower(ctx context.Context) (string, error) {
	from, to := s.holder(), s.veteran()
	disk := s.cloud.AddDisk(fake.Disk{ID: "data", AttachTime: diskTime, DetachTime: diskTime}).ID
	s.screen.log("No Pod runs here, so the demo plays Kubernetes' own part: it creates and deletes the VolumeAttachments")
	if err := s.attach(ctx, disk, from); err != nil {
		return "", err
	}

	start := time.Now()
	s.cloud.SetState(from.Name, fake.Stopped)
	if err := s.await(ctx, from.Name+" to turn Unknown early", func(v view) bool {
		return v[from].unknown() && s.events.has(from.Name, "InstanceNotRunning")
	}); err != nil {
		return "", err
	}
	unknown := since(start)
	if err := s.await(ctx, from.Name+" to be fenced", func(v view) bool { return v[from].fenced() }); err != nil {
		return "", err
	}
	fenced := since(start)
	if err := s.detach(ctx, from); err != nil {
		return "", err
	}
	err := s.attach(ctx, disk, to)
	return fmt.Sprintf("%s is Unknown after %v and fenced after %v, and its disk is on %s after %v",
		from.Name, unknown, fenced, to.Name, since(start)), err
}

func attachmentName(m *machine) string { return m.Name + "-data" }

// registerDriver does what a CSI node plugin does when it starts.
func (w *world) registerDriver(ctx context.Context, m *machine) error {
	csiNodes := w.client.StorageV1().CSINodes()
	return w.create(ctx, m.Name, creating(csiNodes.Create, &storagev1.CSINode{
		ObjectMeta: w.meta(m.Name),
		Spec:       storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: w.driver(), NodeID: m.ProviderID}}},
	}), csiNodes.Delete)
}

// attach does what kube-controller-manager does for a new Pod.
func (s *story) attach(ctx context.Context, disk cloudprovider.DiskID, m *machine) error {
	attachments := s.client.StorageV1().VolumeAttachments()
	attachment := &storagev1.VolumeAttachment{
		ObjectMeta: s.meta(attachmentName(m)),
		Spec: storagev1.VolumeAttachmentSpec{Attacher: s.driver(), NodeName: m.Name, Source: storagev1.VolumeAttachmentSource{
			InlineVolumeSpec: &v1.PersistentVolumeSpec{
				AccessModes: []v1.PersistentVolumeAccessMode{v1.ReadWriteOnce},
				PersistentVolumeSource: v1.PersistentVolumeSource{
					CSI: &v1.CSIPersistentVolumeSource{Driver: s.driver(), VolumeHandle: string(disk)},
				},
			},
		}},
	}
	s.screen.log("As Kubernetes: a Pod on %s wants the disk", m.Name)
	if err := s.create(ctx, attachment.Name, creating(attachments.Create, attachment), s.forceDeleteAttachment); err != nil {
		return err
	}
	return s.await(ctx, "the disk to be attached to "+m.Name, func(v view) bool {
		shown, err := attachments.Get(ctx, attachment.Name, metav1.GetOptions{})
		return err == nil && shown.Status.Attached && v[m].disk == cloudprovider.AttachmentAttached
	})
}

// detach does what kube-controller-manager does for a Node that is out of service.
func (s *story) detach(ctx context.Context, m *machine) error {
	attachments := s.client.StorageV1().VolumeAttachments()
	s.screen.log("As Kubernetes: the Pod is evicted from the fenced %s", m.Name)
	if err := attachments.Delete(ctx, attachmentName(m), metav1.DeleteOptions{}); err != nil {
		return err
	}
	return s.await(ctx, "the disk to be detached from "+m.Name, func(view) bool {
		_, err := attachments.Get(ctx, attachmentName(m), metav1.GetOptions{})
		return apierrors.IsNotFound(err)
	})
}

// forceDeleteAttachment drops the finalizer, since its controller and its cloud end with the demo.
func (w *world) forceDeleteAttachment(ctx context.Context, name string, opts metav1.DeleteOptions) error {
	attachments := w.client.StorageV1().VolumeAttachments()
	if err := attachments.Delete(ctx, name, opts); err != nil {
		return err
	}
	noFinalizers := []byte(`{"metadata":{"finalizers":null}}`)
	_, err := attachments.Patch(ctx, name, types.MergePatchType, noFinalizers, metav1.PatchOptions{})
	return err
}

// creating binds an object to a typed client's Create.
func creating[T any](create func(context.Context, T, metav1.CreateOptions) (T, error), obj T) func(context.Context) error {
	return func(ctx context.Context) error {
		_, err := create(ctx, obj, metav1.CreateOptions{})
		return err
	}
}
