// Package fake is a cloud and a Kubernetes cluster in memory, to test
// controllers against.
//
//   - [Cloud] is a cloud provider with instances, routes, disks, resources and
//     load balancers. [Cloud.Inject] makes it slow, unreliable or wrong.
//   - [Cluster] is a clientset that keeps the API server's rules about versions,
//     preconditions, finalizers and status. [Cluster.NewClient] adds a client
//     whose requests are logged and can be made to fail.
//   - [Kubelet] registers a Node and heartbeats, on any clientset.
//
// Everything is safe for concurrent use, and works in real time and in
// testing/synctest. Make each value inside the bubble that uses it.
//
// Methods that set a scene panic on a mistake in the test itself, such as the
// name of an instance that was never added.
package fake
