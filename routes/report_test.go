package routes_test

import (
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func TestWarningsAreRepeatedWhileTheyHold(t *testing.T) {
	play(t, func(w *routeRig) {
		mendCloud := w.Cloud.Inject(fake.Fault{Operations: lists, Err: cloudprovider.ErrDenied})
		mendAPI := w.Client.Inject(fake.APIFault{
			Verbs: []fake.Verb{fake.Patch}, Name: "a", Err: errors.New("a webhook said no"),
		})
		w.join("a", cidrA)
		w.join("bad", "nonsense")
		w.start()
		wantEach := func(told int) {
			for _, reason := range []string{"FailedToListRoutes", "FailedToUpdateNetworkCondition", "InvalidPodCIDR"} {
				w.WantEvents(told, reason)
			}
		}
		w.Pass(15 * time.Minute)
		wantEach(1)
		w.Pass(time.Hour)
		wantEach(3)

		mendCloud()
		mendAPI()
		w.leave("bad")
		w.Pass(2 * time.Hour)
		wantEach(3)
	})
}

func TestAStoppedMachineIsToldOfOnce(t *testing.T) {
	play(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.post("a", v1.NodeReady, v1.ConditionUnknown, "NodeStatusUnknown")
		w.Cloud.SetState("a", fake.Stopped)
		w.start()
		w.Pass(2 * time.Hour)
		w.wantEvent("RouteHeld", "stopped")
		w.wantNoWarnings()
	})
}
