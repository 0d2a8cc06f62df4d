package nodes

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes"
)

// Guard says which Node a patch may land on.
type Guard int

const (
	// SameVersion requires the Node to be exactly as it was read. Use it when
	// the write follows from what others write too.
	SameVersion Guard = iota
	// SameUID allows any version of the Node, but no namesake.
	SameUID
)

// PatchConditions sets the given conditions, whole, and leaves the others alone.
func PatchConditions(
	ctx context.Context, client kubernetes.Interface, node *v1.Node, guard Guard, conditions ...v1.NodeCondition,
) (*v1.Node, error) {
	// v1.NodeCondition omits an empty reason or message, which would keep the old one.
	type whole struct {
		v1.NodeCondition
		Reason  string `json:"reason"`
		Message string `json:"message"`
	}
	var patch struct {
		Metadata preconditions `json:"metadata"`
		Status   struct {
			Conditions []whole `json:"conditions,omitempty"`
		} `json:"status"`
	}
	// Guard: a status patch names the Node's UID and version.
	patch.Metadata = guard.of(node)
	for _, c := range conditions {
		patch.Status.Conditions = append(patch.Status.Conditions, whole{c, c.Reason, c.Message})
	}
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, fmt.Errorf("encode the conditions of node %s: %w", node.Name, err)
	}
	api := client.CoreV1().Nodes()
	return api.Patch(ctx, node.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{}, "status")
}

// PatchAddresses replaces the Node's addresses.
func PatchAddresses(
	ctx context.Context, client kubernetes.Interface, node *v1.Node, guard Guard, addresses []v1.NodeAddress,
) (*v1.Node, error) {
	var patch struct {
		Metadata preconditions `json:"metadata"`
		Status   struct {
			Addresses []v1.NodeAddress `json:"addresses"`
		} `json:"status"`
	}
	// Guard: a status patch names the Node's UID and version.
	patch.Metadata = guard.of(node)
	patch.Status.Addresses = addresses
	data, err := json.Marshal(patch)
	if err != nil {
		return nil, fmt.Errorf("encode the addresses of node %s: %w", node.Name, err)
	}
	// A strategic patch would merge by type, and corrupt two addresses of one type.
	return client.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType, data, metav1.PatchOptions{}, "status")
}

// Patch writes the difference in metadata and spec between a Node as it was
// read and a changed copy. It is always guarded by SameVersion, because taints
// are replaced as one list.
func Patch(ctx context.Context, client kubernetes.Interface, read, changed *v1.Node) (*v1.Node, error) {
	before := v1.Node{ObjectMeta: read.ObjectMeta, Spec: read.Spec}
	after := v1.Node{ObjectMeta: changed.ObjectMeta, Spec: changed.Spec}
	// What only the second side has ends up in the patch.
	before.UID, before.ResourceVersion = "", ""
	after.UID, after.ResourceVersion = "", ""
	// Guard: a taint patch names the Node's UID and version.
	after.UID, after.ResourceVersion = read.UID, read.ResourceVersion
	beforeJSON, beforeErr := json.Marshal(&before)
	afterJSON, afterErr := json.Marshal(&after)
	if err := errors.Join(beforeErr, afterErr); err != nil {
		return nil, fmt.Errorf("encode node %s: %w", read.Name, err)
	}
	data, err := strategicpatch.CreateTwoWayMergePatch(beforeJSON, afterJSON, &before)
	if err != nil {
		return nil, fmt.Errorf("compute the patch for node %s: %w", read.Name, err)
	}
	return client.CoreV1().Nodes().Patch(ctx, read.Name, types.StrategicMergePatchType, data, metav1.PatchOptions{})
}

// IsStale reports whether a write failed because its object has changed, is
// gone or has been replaced by a namesake, so that it should be decided anew.
// A loop's function returns such an error to be retried, and does not report it.
func IsStale(err error) bool {
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return true
	}
	// The API server reads another UID in a patch as an attempt to change it.
	status, ok := errors.AsType[*apierrors.StatusError](err)
	return ok && status.ErrStatus.Details != nil && slices.ContainsFunc(status.ErrStatus.Details.Causes,
		func(c metav1.StatusCause) bool { return c.Field == "metadata.uid" })
}

type preconditions struct {
	UID             types.UID `json:"uid,omitempty"`
	ResourceVersion string    `json:"resourceVersion,omitempty"`
}

func (g Guard) of(node *v1.Node) preconditions {
	if g == SameUID {
		return preconditions{UID: node.UID}
	}
	return preconditions{UID: node.UID, ResourceVersion: node.ResourceVersion}
}
