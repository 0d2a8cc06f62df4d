// Package cloudnode keeps Nodes true to their machines.
//
// The [Initializer] gives a new Node its provider ID, addresses and labels, and
// keeps the addresses current. The [Lifecycle] controller asks the cloud about
// Nodes that are not Ready: it taints those whose machines are stopped, deletes
// those whose machines are gone and, on request, fences both so that their disks
// can move. [PlanInitialization] and [PlanLifecycle] say what they would do,
// without doing it.
//
// They replace the cloud-node and cloud-node-lifecycle controllers of
// k8s.io/cloud-provider.
package cloudnode
