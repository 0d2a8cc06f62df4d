// Package loadbalancers gives each Service of type LoadBalancer a balancer in the
// cloud, and keeps its backends in step with the Nodes.
//
// It takes the place of the service controller of k8s.io/cloud-provider ("stock"). The
// two use the same finalizer, status and permissions, so either can take over from the
// other. The permissions are get, list and watch on Services, patch on services/status,
// list and watch on Nodes, and create and patch on Events.
//
// # How it works
//
// The controller keeps a small state for each Service (state.go). Informers and the
// outcomes of calls change that state, and pure functions say what is to be done next,
// and when (decide.go). Each step has a file of its own:
//
//	ensure    the Service is new or was edited; also retries, and once after a start
//	clean up  it is being deleted, or has another type
//	update    the Nodes changed
//	check     after an ensure, and then now and then in case someone deleted the balancer
//
// Ensures and cleanups share one loop, and updates and checks another, so that a slow
// create never keeps a Node out of other balancers. A Service is in one step at a time.
package loadbalancers
