package cloudprovider

import (
	"context"

	v1 "k8s.io/api/core/v1"
)

// Power stops machines, so that the disks of one that hangs can move.
type Power interface {
	// CheckStop changes nothing. It returns nil only if the machine is the
	// cluster's, and a stop would keep both it and its data. It returns
	// [ErrInvalid], with the reason, for a machine that the cloud would destroy
	// or wipe, such as one with local disks or in a group that replaces it.
	CheckStop(ctx context.Context, req StopInstanceRequest) error

	// StopInstance powers a machine off, without waiting for its operating system
	// where the cloud allows that. Callers ask CheckStop first. It may return as
	// soon as the cloud has accepted the request: only [Instances] can say that the
	// machine has stopped. Stopping a stopped machine succeeds.
	StopInstance(ctx context.Context, req StopInstanceRequest) error
}

// StopInstanceRequest names one machine.
type StopInstanceRequest struct {
	// Node has a provider ID, and a machine is never found by anything else. It may
	// come from a shared cache, and must not be changed.
	Node *v1.Node
}
