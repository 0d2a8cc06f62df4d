package nodelifecycle_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func TestUnderPressure(t *testing.T) {
	for _, tc := range []struct {
		conditionType v1.NodeConditionType
		status        v1.ConditionStatus
		want          bool
	}{
		{v1.NodeMemoryPressure, v1.ConditionTrue, true},
		{v1.NodeDiskPressure, v1.ConditionTrue, true},
		{v1.NodePIDPressure, v1.ConditionTrue, true},
		{v1.NodeDiskPressure, v1.ConditionUnknown, false},
		{v1.NodeDiskPressure, v1.ConditionFalse, false},
		{v1.NodeReady, v1.ConditionTrue, false},
	} {
		if got := nodelifecycle.UnderPressure(nodeWith("a",
			v1.NodeCondition{Type: tc.conditionType, Status: tc.status})); got != tc.want {
			t.Errorf("%s=%s: got %v, want %v", tc.conditionType, tc.status, got, tc.want)
		}
	}
}

func TestVerifyConditionShowsWhatItFound(t *testing.T) {
	node := nodeWith("a", v1.NodeCondition{
		Type: v1.NodeReady, Status: v1.ConditionTrue, Reason: "Fine", Message: "all well",
	})
	const found = `node a has Ready=True (reason "Fine", message "all well"); want `
	for want, condition := range map[string]v1.NodeCondition{
		"<nil>": {Type: v1.NodeReady, Reason: "Fine"},
		`node a has no condition "DiskPressure"; it has ["Ready"]`: {Type: v1.NodeDiskPressure},
		found + `Ready=False (reason "Fine", message "all well")`:  {Type: v1.NodeReady, Status: v1.ConditionFalse},
		found + `Ready=True (reason "Other", message "all well")`:  {Type: v1.NodeReady, Reason: "Other"},
		found + `Ready=True (reason "Fine", message "other")`:      {Type: v1.NodeReady, Message: "other"},
	} {
		if got := fmt.Sprint(nodelifecycle.VerifyCondition(node, condition)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestWaitingForACondition(t *testing.T) {
	simulate(t, func(w *healthRig) {
		pressure := v1.NodeCondition{Type: v1.NodeDiskPressure, Status: v1.ConditionTrue}
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(5*s, func() { w.Cluster.Add(nodeWith("a", pressure)) })
		time.AfterFunc(10*s, func() { w.post("a", v1.NodeDiskPressure, v1.ConditionUnknown) })
		time.AfterFunc(15*s, func() { w.post("a", v1.NodeDiskPressure, v1.ConditionFalse) })
		w.Client.Inject(fake.APIFault{Err: errAway, For: 2 * s})

		w.Check(nodelifecycle.WaitForCondition(ctx, w.Client, "a", pressure))
		appeared := w.Elapsed().Truncate(s)
		w.Check(nodelifecycle.WaitForConditionToClear(ctx, w.Client, "a", v1.NodeDiskPressure))
		w.Check(nodelifecycle.WaitForConditionToClear(ctx, w.Client, "a", "Absent"))
		if cleared := w.Elapsed().Truncate(s); appeared != 5*s || cleared != 15*s {
			t.Errorf("the waits ended at %v and %v, want 5s and 15s", appeared, cleared)
		}

		err := nodelifecycle.WaitForCondition(ctx, w.Client, "a", pressure)
		if !errors.Is(err, context.DeadlineExceeded) || !strings.Contains(err.Error(), "has DiskPressure=False") {
			t.Errorf("got %v, want a timeout that shows the condition", err)
		}
		w.Client.Inject(fake.APIFault{Err: errForbidden})
		if err := nodelifecycle.WaitForCondition(w.Context(), w.Client, "a", pressure); !apierrors.IsForbidden(err) {
			t.Errorf("got %v, want to hear at once that it is forbidden", err)
		}
	})
}
