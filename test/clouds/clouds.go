// Package clouds gives the emulators of AWS and GCE one face, so that a story
// about the example manager can be told on both.
package clouds

import (
	"testing"

	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

// Cloud is one cluster's part of an emulated cloud.
type Cloud interface {
	// StartManager runs the example manager on this cloud, with further flags.
	StartManager(t testing.TB, plane *controlplane.Plane, flags ...string) *process.Process
	// Calls counts the manager's requests by their kind.
	Calls() map[string]int

	// Launch starts n machines.
	Launch(t testing.TB, n int) []Machine
	// Stop powers a machine off.
	Stop(t testing.TB, m Machine)
	// Terminate ends a machine for good.
	Terminate(t testing.TB, m Machine)

	// Routes returns the routes to machines, for each of the cluster's tables.
	Routes(t testing.TB) []Table

	// AddDisk returns the volume handle of a new disk.
	AddDisk(t testing.TB) string
	// Holders returns the IDs of the machines that a disk is attached to.
	Holders(t testing.TB, disk string) []string
}

// Machine is an instance, under each of its names.
type Machine struct {
	// ID is how routes, disks and the cloud's CSI driver name it.
	ID string
	// NodeName is what its kubelet registers as.
	NodeName string
	// ProviderID is what the vendor's manager would give that Node.
	ProviderID string
}

// Table maps each route's destination to the ID of its machine.
type Table map[string]string

func uniqueName(prefix string) string { return prefix + "-" + rand.String(8) }
