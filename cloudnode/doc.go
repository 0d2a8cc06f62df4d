// Package cloudnode keeps Nodes true to their machines.
//
// The [Initializer] gives a new Node its provider ID, addresses and labels, and
// keeps the addresses current. The [Lifecycle] controller asks the cloud about
// Nodes that are not Ready: it taints those whose machines are stopped, deletes
// those whose machines are gone and, on request, fences both so that their disks
// can move. On a second request, it stops the machine of a Node that stays silent.
// [PlanInitialization] and [PlanLifecycle] say what they would do, without doing it.
//
// The lifecycle controller's code uses these words:
//
//   - A suspect is a Node that it keeps evidence about: one that is not Ready, has
//     its marks, or may have been taken over by another machine.
//   - A witness is a Ready Node. If the cloud finds one, it is the right cloud. A deletion
//     for which there is none is unwitnessed.
//   - To fence a Node is to add the out-of-service taint. The Node then drains: its
//     Pods and VolumeAttachments leave.
//   - To finish an evicted Pod is to mark it Failed and delete it with no grace period.
//   - A partition is more than a fifth of the cluster's or a zone's Nodes being silent,
//     and more than one. A census counts them.
//   - The ledger lists the recent stops.
//   - A provider ID is in doubt when there is a sign that the Node's kubelet runs on
//     another machine, such as a heartbeat while the cloud says that its own is gone.
//
// The two replace the cloud-node and cloud-node-lifecycle controllers of
// k8s.io/cloud-provider.
package cloudnode
