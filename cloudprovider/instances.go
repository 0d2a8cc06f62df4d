package cloudprovider

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
)

// Instances says what became of Nodes' machines.
type Instances interface {
	// LookupInstances returns one status for each Node, in the request's order.
	// A Node is found by its provider ID, or by its name if it has none.
	// Trouble with one Node goes into that Node's Err. A partial or failed
	// answer from the cloud is never [InstanceGone].
	LookupInstances(ctx context.Context, req LookupInstancesRequest) ([]InstanceStatus, error)
}

// LookupInstancesRequest names the Nodes to ask about.
type LookupInstancesRequest struct {
	// Nodes may come from a shared cache, and must not be changed.
	Nodes []*v1.Node
}

// InstanceStatus is the cloud's answer about one machine. The zero value is no
// answer, and causes nothing.
type InstanceStatus struct {
	// State is the answer.
	State InstanceState
	// Terminated, with InstanceGone, means that the cloud saw the instance end.
	// Without it the cloud only failed to find one, as it also would in the
	// wrong region or just after a launch.
	Terminated bool
	// MayBeForeign, with InstanceGone, means that the provider gives the same
	// answer for another provider's Node.
	MayBeForeign bool
	// MayResume, with InstanceStopped, means that the machine may yet go on
	// where it left off: it is suspended with its memory, or the provider cannot
	// tell stopped from stopping. Such a machine is never fenced.
	MayResume bool
	// Detail is the cloud's own word for the state, or why the Node is foreign.
	// It is shown to people and decides nothing.
	Detail string
	// Err, with InstanceUnknown, says why there is no answer.
	Err error
}

// InstanceState is what became of a machine. Later releases may add more, so
// treat one that you do not know as [InstanceUnknown].
type InstanceState int

const (
	// InstanceUnknown means that the cloud gave no answer.
	InstanceUnknown InstanceState = iota
	// InstancePresent means that the machine exists and may run code. That
	// includes one that is starting, stopping or terminating.
	InstancePresent
	// InstanceStopped means that the machine exists and runs no code.
	InstanceStopped
	// InstanceGone means that the machine does not exist.
	InstanceGone
	// InstanceForeign means that the Node is another provider's or region's.
	InstanceForeign
)

// String returns the state as one word, such as "Stopped".
func (s InstanceState) String() string {
	switch s {
	case InstanceUnknown:
		return "Unknown"
	case InstancePresent:
		return "Present"
	case InstanceStopped:
		return "Stopped"
	case InstanceGone:
		return "Gone"
	case InstanceForeign:
		return "Foreign"
	}
	return fmt.Sprintf("InstanceState(%d)", int(s))
}
