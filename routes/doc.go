// Package routes gives each Pod CIDR of each Node a route in the cloud, and
// keeps the Node's NetworkUnavailable condition true to the facts.
//
// A [Controller] does so continuously: a Node that joins costs one cloud call,
// and a periodic listing repairs drift. [Reconcile] does it once, for callers
// with no informer. [Plan] only says what either would do.
//
// A route is deleted only if its destination lies wholly inside one of
// [Options.ClusterCIDRs]. The Kubernetes permissions needed are list and watch
// on Nodes, patch on nodes/status, and create and patch on Events.
package routes
