// Package nodelifecycle notices Nodes that have fallen silent, and says so.
//
// A [Controller] listens to each Node's Lease and Ready heartbeat. When a Node
// has been silent for the grace period, its conditions turn Unknown and its Pods
// are marked not ready. Given a cloud, it does so early for a machine that is
// stopped or terminated. It runs beside kube-controller-manager, or with
// [Options.ManageTaints] in place of its node-lifecycle-controller.
//
// Silence is measured on the controller's own monotonic clock, and only while it
// can see heartbeats. No Node's clock matters, and a restart or an outage of the
// API server marks nobody.
//
// [Evaluate] is the decision alone. [GetCondition], [UnderPressure],
// [VerifyCondition], [WaitForCondition] and [WaitForConditionToClear] help to
// read conditions, in controllers and in tests.
package nodelifecycle
