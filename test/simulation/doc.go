// Package simulation runs all controllers together on package fake, in virtual
// time and under seeded faults, and checks each of their writes against the
// truth. docs/how-it-works/simulation.md has the rules and the fault model.
//
// One goroutine is the whole world: machines, kubelets, Kubernetes' own
// controllers, the faults and the checks. Each request and cloud call of the
// controllers passes through it, so nothing changes between a write and its check.
package simulation
