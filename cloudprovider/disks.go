package cloudprovider

import (
	"context"
	"fmt"
)

// Disks attaches disks to instances. Its writes may return as soon as the cloud
// has accepted them; package volumes waits until LookupDisks shows the result.
// Nothing here can force a detach.
type Disks interface {
	// AttachDisk asks for a disk to be attached, and never takes it from another
	// instance. It fails with [ErrInUse] if an instance holds the disk, which
	// may be this one; [ErrAlreadyExists] if the device is taken; [ErrConflict]
	// if the disk or instance is busy; [ErrQuota] if the instance has no free
	// slot; and [ErrNotFound] if the disk or instance is missing.
	AttachDisk(ctx context.Context, req AttachDiskRequest) error

	// DetachDisk asks for a disk to be detached from the named instance, and
	// from no other. If it is not attached there, the result is nil or
	// [ErrNotFound].
	DetachDisk(ctx context.Context, req DetachDiskRequest) error

	// LookupDisks describes any number of disks and instances in as few
	// requests as the cloud allows. Its answers may lag, and may go back in
	// time. A partial or failed answer is never NotFound.
	//
	// A request that names no disk and no instance is an access check, which an
	// attacher makes when it starts. It fails with [ErrDenied], and names the
	// permission, if the provider lacks one that safety depends on, such as for
	// seeing a detach that is under way. Otherwise its report is empty.
	LookupDisks(ctx context.Context, req LookupDisksRequest) (DiskReport, error)
}

// DiskID names a disk as the cloud's CSI driver does in a volume handle.
type DiskID string

// InstanceID names an instance as the cloud's CSI driver does in a CSINode.
// Providers also accept a Node's provider ID.
type InstanceID string

// AttachDiskRequest asks for one attachment.
type AttachDiskRequest struct {
	// Disk is the disk to attach.
	Disk DiskID
	// Instance is to hold it.
	Instance InstanceID
	// Device is one of the instance's DeviceNames, or empty if it offers none.
	Device string
	// ReadOnly asks for an attachment that cannot write. A cloud that has no
	// such thing ignores it.
	ReadOnly bool
}

// DetachDiskRequest asks for one attachment to end.
type DetachDiskRequest struct {
	// Disk is the disk to detach.
	Disk DiskID
	// Instance holds it.
	Instance InstanceID
}

// LookupDisksRequest names what to describe. Either list may be empty. With both
// empty, it is an access check.
type LookupDisksRequest struct {
	// Disks are described as the disks see it.
	Disks []DiskID
	// Instances are described as the instances see it, which can differ.
	Instances []InstanceID
}

// DiskReport answers a [LookupDisksRequest].
type DiskReport struct {
	// Disks has one entry for each disk, in the request's order.
	Disks []DiskStatus
	// Instances has one entry for each instance, in the request's order.
	Instances []InstanceDisks
}

// DiskStatus is the cloud's answer about one disk.
type DiskStatus struct {
	// ID is the disk's ID as attachments spell it.
	ID DiskID
	// NotFound means that the cloud has no such disk.
	NotFound bool
	// MultiAttach means that several instances may hold the disk at once.
	MultiAttach bool
	// MayMultiAttach means that the cloud does not say whether they may. If they
	// may not, AttachDisk fails with [ErrInUse].
	MayMultiAttach bool
	// Attachments are the disk's holders.
	Attachments []Attachment
	// Err says why there is no answer.
	Err error
}

// InstanceDisks is the cloud's answer about one instance's disks.
type InstanceDisks struct {
	// ID is the instance's ID as attachments spell it.
	ID InstanceID
	// Status is the instance's state, or in its Err why there is no answer.
	Status InstanceStatus
	// Attachments are the disks that the instance claims, its boot disk included.
	Attachments []Attachment
	// DeviceNames are the names that a caller may give to a disk, taken or not,
	// in order of preference. It is empty if the provider names devices itself.
	// The slice may be shared, and must not be changed.
	DeviceNames []string
	// MaxAttachments is how many disks the instance can hold. Zero is unknown.
	MaxAttachments int
}

// Attachment ties a disk to an instance.
type Attachment struct {
	// Disk is the disk that is held.
	Disk DiskID
	// Instance holds it.
	Instance InstanceID
	// State is how far the attachment has come.
	State AttachmentState
	// Device is the name that the attachment takes up on the instance, spelled
	// as in DeviceNames. It is empty if this side of the answer does not show it.
	Device string
	// DevicePath is where the Node's CSI plugin looks for the device, if known.
	DevicePath string
	// ReadOnly means that the instance cannot write to the disk.
	ReadOnly bool
}

// AttachmentState is how far an attachment has come. One that has ended is not
// listed. Later releases may add more states, so treat one that you do not know
// as [AttachmentUnknown].
type AttachmentState int

const (
	// AttachmentUnknown means that the cloud gave no state that we know. The
	// disk is neither attached nor free.
	AttachmentUnknown AttachmentState = iota
	// AttachmentAttaching means that the cloud is attaching the disk, and that the
	// instance cannot use it yet. If this lasts, DetachDisk is called to cancel it,
	// unless the attach is merely queued: it has no Device, and the instance does
	// not list it.
	AttachmentAttaching
	// AttachmentAttached means that the instance can use the disk.
	AttachmentAttached
	// AttachmentDetaching means that the cloud is detaching the disk, and that
	// the instance may still write to it.
	AttachmentDetaching
)

// String returns the state as one word, such as "Attached".
func (s AttachmentState) String() string {
	switch s {
	case AttachmentUnknown:
		return "Unknown"
	case AttachmentAttaching:
		return "Attaching"
	case AttachmentAttached:
		return "Attached"
	case AttachmentDetaching:
		return "Detaching"
	}
	return fmt.Sprintf("AttachmentState(%d)", int(s))
}
