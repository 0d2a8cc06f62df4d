package simulation

import (
	"slices"
	"time"

	storagev1 "k8s.io/api/storage/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
)

func (w *world) attachmentChanged(by author, before, after *storagev1.VolumeAttachment) {
	if after != nil {
		w.note(string(by), "VolumeAttachment %s: attached=%t error=%t finalizer=%t deleted=%t",
			after.Name, after.Status.Attached, after.Status.AttachError != nil, len(after.Finalizers) > 0,
			after.DeletionTimestamp != nil)
	} else {
		w.note(string(by), "VolumeAttachment %s is gone", before.Name)
	}
	if before == nil {
		return
	}
	l := w.workloadWith(*before.Spec.Source.PersistentVolumeName)
	switch holders := w.cloud.Disk(l.disk).Attachments; {
	case after == nil || before.Status.Attached && !after.Status.Attached:
		if len(slices.DeleteFunc(slices.Clone(holders), l.isStrangers)) > 0 {
			w.breaks(ruleDiskReport, "%s is called detached, and the cloud has %+v", before.Name, holders)
		}
	case saysAttached(after) && !saysAttached(before):
		w.counts[attachedDisk]++
		m := w.machineWithID(after.Annotations["csi.alpha.kubernetes.io/node-id"])
		if !w.isAttached(l.disk, m) && !m.ended() && time.Since(l.freed) > answerLife {
			w.breaks(ruleDiskReport, "%s is called attached, and the cloud has %+v", after.Name, holders)
		}
	}
}

func saysAttached(va *storagev1.VolumeAttachment) bool {
	return va.Status.Attached && va.Status.AttachError == nil
}

func (w *world) diskAttached(disk cloudprovider.DiskID, m *machine) {
	if holders := w.cloud.Disk(disk).Attachments; len(holders) > 1 {
		w.breaks(ruleOneHolder, "the cloud has %+v", holders)
	}
	if va := w.attachments.byName[attachmentName(disk, m.name)]; va == nil || len(va.Finalizers) == 0 {
		w.breaks(ruleDiskReport, "disk %s was attached to %v, and no finalizer says so", disk, m)
	}
}

func (w *world) diskDetached(disk cloudprovider.DiskID, m *machine) {
	w.counts[detachedDisk]++
	if m.mounts[disk] {
		w.breaks(ruleDiskInUse, "%v is %v and has disk %s mounted", m, m.state, disk)
	}
}

func (w *world) mount(disk cloudprovider.DiskID, m *machine) {
	for _, other := range w.machines {
		if other != m && other.mounts[disk] {
			w.breaks(ruleOneHolder, "%v and %v have disk %s mounted", m, other, disk)
		}
	}
	m.mounts[disk] = true
}
