// Package volumes moves disks between machines, and explains why one cannot move.
//
// [Engine] attaches and detaches disks, and reports success only once the cloud
// shows it. It needs no cluster. [AttachmentController] serves VolumeAttachments
// with it, in place of a CSI driver's external-attacher.
//
// [MultiAttachController] works beside any CSI driver. It tells a Pod that waits
// for an exclusive volume who holds it and what would help; [Explain] is its
// decision as a pure function.
package volumes
