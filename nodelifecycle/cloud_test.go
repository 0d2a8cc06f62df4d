package nodelifecycle_test

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/machines"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

func TestWhatTheCloudSaysDecidesWhenANodeTurnsUnknown(t *testing.T) {
	for name, tc := range map[string]struct {
		state fake.State
		fault fake.Fault
		want  time.Duration
		event string
	}{
		"stopped": {
			state: fake.Stopped, want: 20 * s,
			event: "a InstanceNotRunning: Node a turns Unknown after 20s of silence, " +
				"before its grace period ends, because its machine is stopped",
		},
		"suspended":      {state: fake.Suspended, want: 20 * s, event: "its machine is stopped (suspended)"},
		"terminated":     {state: fake.Terminated, want: 20 * s, event: "its machine is terminated"},
		"running":        {state: fake.Running, want: 50 * s},
		"stopping":       {state: fake.Stopping, want: 50 * s},
		"only not found": {state: fake.Vanished, want: 50 * s},
		"denied": {
			state: fake.Stopped, fault: fake.Fault{Err: cloudprovider.ErrDenied}, want: 50 * s,
			event: "a InstanceLookupFailed",
		},
		"hangs": {
			state: fake.Stopped, fault: fake.Fault{Hang: true}, want: 50 * s, event: "a InstanceLookupFailed",
		},
		"too slow to use": {state: fake.Stopped, fault: fake.Fault{Latency: 12 * s}, want: 50 * s},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.join("a", "healthy")
				w.addPod("web", "a", v1.ConditionTrue)
				w.start(nodelifecycle.Options{Cloud: w.Cloud, Workers: 1})
				w.silence("a")
				w.Cloud.SetState("a", tc.state)
				w.Cloud.Inject(tc.fault)
				w.wantUnknown("a", tc.want)
				w.Check(nodelifecycle.VerifyCondition(w.Node("a"), v1.NodeCondition{
					Type: v1.NodeReady, Reason: "NodeStatusUnknown", Message: "Kubelet stopped posting node status.",
				}))
				w.wantPod("web", v1.ConditionFalse)

				w.Cloud.ResetCalls()
				w.Until(10 * time.Minute)
				if calls := w.Cloud.Calls(); len(calls) > 0 {
					t.Errorf("an Unknown and a healthy Node cost the calls %+v", calls)
				}
				if tc.event == "" {
					w.WantEvents(2, "")
				} else {
					w.WantEvents(3, "")
					w.WantEvents(1, tc.event)
				}
			})
		})
	}
}

func TestAMachineThatStopsSlowlyIsAskedAboutAgain(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{Cloud: w.Cloud})
		w.silence("a")
		w.Until(27 * s)
		w.Cloud.SetState("a", fake.Stopped)
		w.wantUnknownBetween("a", 29*s, 30*s)
	})
}

func TestAnAnswerIsVoidOnceTheMachineIsHeardAgain(t *testing.T) {
	for name, stalled := range map[string]bool{"through the watch": false, "through the live Lease": true} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.join("a")
				w.joinWith("chatty", nil, fake.KubeletOptions{NoLease: true})
				w.start(nodelifecycle.Options{Cloud: w.Cloud, AskCloudAfter: 12 * s})
				w.silence("a")
				w.Cloud.SetState("a", fake.Stopped)
				w.Cloud.Inject(fake.Fault{Latency: 3 * s, Lag: 5 * s})
				if stalled {
					w.StallWatch("leases", time.Minute)
				}
				w.Until(13 * s)
				w.Cloud.SetState("a", fake.Running)
				w.resume("a")
				w.Until(5 * time.Minute)
				w.wantNeverUnknown("a")
			})
		})
	}
}

func TestAnAnswerDoesNotOutliveItsSilence(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a")
		w.start(nodelifecycle.Options{Cloud: w.Cloud, AskCloudAfter: 2 * s})
		w.silence("a")
		w.Cloud.Inject(fake.Fault{
			Latency: s, Answer: &cloudprovider.InstanceStatus{State: cloudprovider.InstanceStopped}, Times: 1,
		})
		w.Until(3 * s)
		w.resume("a")
		w.Until(4 * s)
		w.silence("a")
		w.wantUnknown("a", 53*s)
	})
}

func TestAnExcludedNodeIsWatchedButNotAskedAbout(t *testing.T) {
	simulate(t, func(w *healthRig) {
		metal := map[string]string{"metal": "true"}
		w.joinWith("a", metal, fake.KubeletOptions{})
		w.start(nodelifecycle.Options{Cloud: w.Cloud, ExcludeNodes: labels.SelectorFromSet(metal)})
		w.Cloud.SetState("a", fake.Stopped)
		w.wantUnknown("a", 50*s)
		if calls := w.Cloud.Calls(); len(calls) > 0 {
			t.Errorf("got the calls %+v, want none", calls)
		}
	})
}

func TestAPartitionOfAThousandNodesCostsFewLookups(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.start(nodelifecycle.Options{Cloud: w.Cloud, Conditions: []v1.NodeConditionType{v1.NodeReady}})
		cutOff := rig.Names("node-", 1000)
		for _, name := range cutOff {
			node := w.Cloud.AddInstance(fake.Instance{Name: name}).Node()
			node.Status = readyNode(name).Status
			w.Cluster.Add(node)
			time.Sleep(10 * time.Millisecond)
		}
		w.Until(50*s - time.Millisecond)
		w.wantNeverUnknown(cutOff...)
		w.wantUnknown("node-999", 59990*time.Millisecond)

		asked := 0
		for _, call := range w.Cloud.Calls() {
			asked += len(call.Targets)
		}
		// Forty full batches would do. How many are partial depends on the order within an instant.
		if calls := w.Cloud.CallCount(); calls > 100 || asked < 1000 || asked > 4000 {
			t.Errorf("got %d calls with %d questions, want at most 100, and 1 to 4 questions a Node", calls, asked)
		}
		t.Logf("%d calls, %d questions", w.Cloud.CallCount(), asked)
	})
}

func TestThrottlingIsReportedIfItIsLongOrLasts(t *testing.T) {
	for name, tc := range map[string]struct {
		fault    fake.Fault
		by       time.Duration
		warnings int
	}{
		"once":      {fake.Fault{Err: cloudprovider.ErrThrottled, Times: 1}, time.Minute, 0},
		"again":     {fake.Fault{Err: cloudprovider.ErrThrottled}, 30 * s, 1},
		"for hours": {fake.Fault{Err: cloudprovider.Throttled(errors.New("429"), 65535*s), Times: 1}, 21 * s, 1},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				w.join("a", "b")
				w.start(nodelifecycle.Options{Cloud: w.Cloud})
				w.silence("a")
				w.Cloud.Inject(tc.fault)
				w.Until(tc.by)
				w.WantEvents(tc.warnings, "Warning a InstanceLookupFailed")
				w.wantUnknown("a", 50*s)

				w.Until(6 * time.Minute)
				w.Cloud.ResetCalls()
				w.silence("b")
				w.Pass(21 * s)
				w.WantCalls(1)
			})
		})
	}
}

func TestAnotherControllersFreshAnswerSavesACall(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		cloud := rig.Must(cloudprovider.Wrap(w.Cloud, cloudprovider.WrapOptions{}))
		w.start(nodelifecycle.Options{Cloud: cloud})
		w.Cloud.SetState("a", fake.Stopped)
		w.Until(19 * s)
		machines.New(cloud, informer.StoreOf(w.Node("a")), 0).Status(w.Context(), w.Node("a"))
		w.wantUnknown("a", 20*s)
		w.WantCalls(1)
	})
}
