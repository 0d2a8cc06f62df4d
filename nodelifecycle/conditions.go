package nodelifecycle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/internal/nodes"
)

// pollInterval keeps a wait within the 5 requests a second of a default client.
const pollInterval = 250 * time.Millisecond

// GetCondition returns a copy of the Node's condition of a type, and whether it
// has one.
func GetCondition(node *v1.Node, conditionType v1.NodeConditionType) (v1.NodeCondition, bool) {
	if c := nodes.Condition(node, conditionType); c != nil {
		return *c, true
	}
	return v1.NodeCondition{}, false
}

// UnderPressure reports whether the Node says that it is short of memory, disk
// or process IDs. A condition that is Unknown is not pressure.
func UnderPressure(node *v1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c v1.NodeCondition) bool {
		return c.Status == v1.ConditionTrue &&
			(c.Type == v1.NodeMemoryPressure || c.Type == v1.NodeDiskPressure || c.Type == v1.NodePIDPressure)
	})
}

// VerifyCondition returns nil if the Node has a condition of want's type, with
// its status, reason and message. Any of those three that is empty matches
// anything, and timestamps are ignored. The error shows what was found.
func VerifyCondition(node *v1.Node, want v1.NodeCondition) error {
	got, ok := GetCondition(node, want.Type)
	if !ok {
		var types []v1.NodeConditionType
		for _, c := range node.Status.Conditions {
			types = append(types, c.Type)
		}
		return fmt.Errorf("node %s has no condition %q; it has %q", node.Name, want.Type, types)
	}
	want.Status = cmp.Or(want.Status, got.Status)
	want.Reason, want.Message = cmp.Or(want.Reason, got.Reason), cmp.Or(want.Message, got.Message)
	if got.Status != want.Status || got.Reason != want.Reason || got.Message != want.Message {
		return fmt.Errorf("node %s has %s; want %s", node.Name, describe(got), describe(want))
	}
	return nil
}

func describe(c v1.NodeCondition) string {
	return fmt.Sprintf("%s=%s (reason %q, message %q)", c.Type, c.Status, c.Reason, c.Message)
}

// WaitForCondition polls the named Node, which need not exist yet, until it
// passes [VerifyCondition]. If ctx ends first, the error wraps ctx's and shows
// what was last found.
func WaitForCondition(ctx context.Context, client kubernetes.Interface, name string, want v1.NodeCondition) error {
	return waitForNode(ctx, client, name, func(node *v1.Node) error { return VerifyCondition(node, want) })
}

// WaitForConditionToClear is like [WaitForCondition], and waits until a
// condition that reports trouble, such as DiskPressure, is False or absent.
func WaitForConditionToClear(
	ctx context.Context, client kubernetes.Interface, name string, conditionType v1.NodeConditionType,
) error {
	return waitForNode(ctx, client, name, func(node *v1.Node) error {
		if got, ok := GetCondition(node, conditionType); ok && got.Status != v1.ConditionFalse {
			return fmt.Errorf("node %s still has %s", name, describe(got))
		}
		return nil
	})
}

func waitForNode(ctx context.Context, client kubernetes.Interface, name string, verify func(*v1.Node) error) error {
	var found error
	err := wait.PollUntilContextCancel(ctx, pollInterval, true, func(ctx context.Context) (bool, error) {
		node, err := client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
		switch {
		case err == nil:
			found = verify(node)
		case apierrors.IsForbidden(err):
			return false, err
		case found == nil || apierrors.ReasonForError(err) != metav1.StatusReasonUnknown:
			// A request that ctx cut short must not hide what was seen before it.
			found = err
		}
		return found == nil, nil
	})
	switch {
	case err == nil:
		return nil
	case found == nil:
		return fmt.Errorf("wait for node %s: %w", name, err)
	}
	return fmt.Errorf("wait for node %s: %w: %w", name, err, found)
}
