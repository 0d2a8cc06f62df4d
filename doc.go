// Package ccmkit is a library of the controllers that keep a Kubernetes cluster
// and its cloud in agreement. This package holds no code; start with the one
// that fits your task.
//
// To switch an existing cloud-controller-manager:
//
//   - [github.com/ccmkit/ccmkit/ccm] replaces the stock controllers in one line.
//
// To run a controller yourself:
//
//   - [github.com/ccmkit/ccmkit/routes] routes Pod CIDRs.
//   - [github.com/ccmkit/ccmkit/nodelifecycle] marks silent Nodes Unknown.
//   - [github.com/ccmkit/ccmkit/cloudnode] initializes, fences and deletes Nodes.
//   - [github.com/ccmkit/ccmkit/volumes] attaches and detaches disks.
//   - [github.com/ccmkit/ccmkit/loadbalancers] keeps load balancers in step with Services and Nodes.
//   - [github.com/ccmkit/ccmkit/teardown] deletes what a cluster owns.
//
// To support a cloud:
//
//   - [github.com/ccmkit/ccmkit/cloudprovider] is the contract. The packages
//     below it are the providers for AWS and GCE, the adapters for
//     k8s.io/cloud-provider, and the conformance suite.
//
// To test any of that without a server:
//
//   - [github.com/ccmkit/ccmkit/fake] is a cloud and a cluster in memory.
package ccmkit
