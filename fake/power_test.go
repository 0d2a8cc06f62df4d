package fake_test

import (
	"context"
	"errors"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func (c twoMachines) stop(ctx context.Context, node *v1.Node) error {
	return c.Capabilities().Power.StopInstance(ctx, cloudprovider.StopInstanceRequest{Node: node})
}

func TestAStopTakesItsTimeAndHasItsEffect(t *testing.T) {
	for name, tc := range map[string]struct {
		effect       fake.StopEffect
		takes        time.Duration
		atOnce, then fake.State
	}{
		"at once":  {fake.StopKeeps, 0, fake.Stopped, fake.Stopped},
		"slow":     {fake.StopKeeps, time.Minute, fake.Stopping, fake.Stopped},
		"stuck":    {fake.StopKeeps, -1, fake.Stopping, fake.Stopping},
		"wipes":    {fake.StopWipes, time.Minute, fake.Stopping, fake.Stopped},
		"destroys": {fake.StopDestroys, time.Minute, fake.Stopping, fake.Terminated},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
				c.SetStop("a", tc.effect, tc.takes)
				err := c.Capabilities().Power.CheckStop(t.Context(), cloudprovider.StopInstanceRequest{Node: c.a})
				wantSame(t, "refused", errors.Is(err, cloudprovider.ErrInvalid), tc.effect != fake.StopKeeps)
				wantSame(t, "after the check", c.Instance("a").State, fake.Running)

				wantSame(t, "the stop's error", c.stop(t.Context(), c.a), nil)
				wantSame(t, "after the call", c.Instance("a").State, tc.atOnce)
				time.Sleep(time.Hour)
				wantSame(t, "later", c.Instance("a").State, tc.then)
				wantSame(t, "wiped", c.Instance("a").Wiped, tc.effect == fake.StopWipes)
				wantSame(t, "the other machine", c.Instance("b").State, fake.Running)
			})
		})
	}
}

func TestAStopLandsAfterItsCallerGaveUp(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.Inject(fake.Fault{Operations: []fake.Operation{fake.StopInstance}, Latency: time.Minute, GoesOn: true})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		wantSame(t, "timed out", errors.Is(c.stop(ctx, c.a), context.DeadlineExceeded), true)
		wantSame(t, "at the deadline", c.Instance("a").State, fake.Running)
		time.Sleep(time.Minute)
		wantSame(t, "later", c.Instance("a").State, fake.Stopped)
	})
}
