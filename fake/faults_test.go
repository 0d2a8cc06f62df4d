package fake_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

var errInjected = errors.New("injected")

func TestWhatAFaultDoesToACallWithTenSecondsToLive(t *testing.T) {
	const second = time.Second
	timeout := context.DeadlineExceeded
	for name, tc := range map[string]struct {
		fault        fake.Fault
		err          error
		took         time.Duration
		atEnd, later string
	}{
		"latency":             {fake.Fault{Latency: second}, nil, second, "a", "a"},
		"error":               {fake.Fault{Err: errInjected}, errInjected, 0, "", ""},
		"lost reply":          {fake.Fault{Err: errInjected, AfterEffect: true}, errInjected, 0, "a", "a"},
		"hang":                {fake.Fault{Hang: true}, timeout, 10 * second, "", ""},
		"one hang":            {fake.Fault{Hang: true, Times: 1}, timeout, 10 * second, "", ""},
		"hang that expires":   {fake.Fault{Hang: true, For: 3 * second}, nil, 3 * second, "a", "a"},
		"hang after effect":   {fake.Fault{Hang: true, AfterEffect: true}, timeout, 10 * second, "a", "a"},
		"too slow":            {fake.Fault{Latency: time.Minute}, timeout, 10 * second, "", ""},
		"too slow, goes on":   {fake.Fault{Latency: time.Minute, GoesOn: true}, timeout, 10 * second, "", "a"},
		"wrong region":        {fake.Fault{KnowsNobody: true}, cloudprovider.ErrNotFound, 0, "", ""},
		"its destination":     {fake.Fault{Target: cidr1.String(), Err: errInjected}, errInjected, 0, "", ""},
		"its Node":            {fake.Fault{Target: "a", Err: errInjected}, errInjected, 0, "", ""},
		"another Node":        {fake.Fault{Target: "b", Err: errInjected}, nil, 0, "a", "a"},
		"another operation":   {fake.Fault{Operations: []fake.Operation{fake.DeleteRoute}, Err: errInjected}, nil, 0, "a", "a"},
		"a condition not met": {fake.Fault{When: func(fake.Call) bool { return false }, Err: errInjected}, nil, 0, "a", "a"},
	} {
		t.Run(name, func(t *testing.T) {
			withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
				c.Inject(tc.fault)
				ctx, cancel := context.WithTimeout(t.Context(), 10*second)
				defer cancel()
				wantError(t, c.createRoute(ctx, cidr1, c.a), tc.err)
				wantSame(t, "routes as the call ends", targetsOf(c.Routes()), tc.atEnd)
				time.Sleep(time.Minute)
				wantSame(t, "routes later", targetsOf(c.Routes()), tc.later)

				calls := c.Calls()
				wantSame(t, "calls", len(calls), 1)
				wantSame(t, "targets", calls[0].Targets, []string{cidr1.String(), "a"})
				wantSame(t, "duration", calls[0].End.Sub(calls[0].Start), tc.took)
				wantError(t, calls[0].Err, tc.err)
			})
		})
	}
}

func TestLatenciesAddUpAndTheEffectComesLast(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.Inject(fake.Fault{Latency: time.Second})
		c.Inject(fake.Fault{Latency: time.Second})
		go c.route(cidr1, c.a) //nolint:errcheck // The routes show the outcome.
		time.Sleep(2*time.Second - time.Nanosecond)
		wantSame(t, "routes just before the end", targetsOf(c.Routes()), "")
		wantSame(t, "the end of a call in flight", c.Calls()[0].End, time.Time{})
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		wantSame(t, "routes at the end", targetsOf(c.Routes()), "a")
	})
}

func TestAWrongAnswerEnds(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		gone := &cloudprovider.InstanceStatus{State: cloudprovider.InstanceGone}
		c.Inject(fake.Fault{Target: "a", Answer: gone, Times: 2})
		wantSame(t, "another Node, which uses up no strike", c.states(c.b), "Present")
		for _, want := range []string{"Gone Present", "Gone Present", "Present Present"} {
			wantSame(t, "states", c.states(c.a, c.b), want)
		}

		c.Inject(fake.Fault{Answer: gone, For: time.Minute})
		wantSame(t, "within its time", c.states(c.a), "Gone")
		time.Sleep(time.Minute)
		wantSame(t, "after its time", c.states(c.a), "Present")

		wantError(t, c.route(cidr1, c.a), nil)
		remove := c.Inject(fake.Fault{KnowsNobody: true})
		wantSame(t, "in the wrong region", c.states(c.a, c.b)+c.listed(), "Gone Gone")
		remove()
		remove()
		wantSame(t, "once removed", c.states(c.a)+" "+c.listed(), "Present a")
	})
}

func TestATargetedErrorSparesTheRestOfABatch(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.Inject(fake.Fault{Target: "a", Err: errInjected})
		statuses := c.statuses(c.a, c.b)
		wantError(t, statuses[0].Err, errInjected)
		wantSame(t, "the other's state", statuses[1].State, cloudprovider.InstancePresent)

		described, err := c.Capabilities().Metadata.LookupMetadata(t.Context(), cloudprovider.LookupMetadataRequest{Nodes: []*v1.Node{c.a, c.b}})
		wantError(t, err, nil)
		wantError(t, described[0].Err, errInjected)
		wantError(t, described[1].Err, nil)
	})
}

func TestLaggingReadsShowThePast(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		wantError(t, c.route(cidr1, c.a), nil)
		time.Sleep(time.Minute)
		c.RemoveRoutes(cidr1)
		wantError(t, c.route(cidr2, c.b), nil)
		c.SetState("a", fake.Terminated)
		young := c.AddInstance(fake.Instance{}).Node()

		c.Inject(fake.Fault{Lag: 30 * time.Second})
		time.Sleep(29 * time.Second)
		wantSame(t, "the lagging view", c.listed()+" "+c.states(c.a, young), "a Present Gone")
		wantSame(t, "the truth", targetsOf(c.Routes()), "b")
		time.Sleep(time.Second)
		wantSame(t, "the view that caught up", c.listed()+" "+c.states(c.a, young), "b Gone Present")
	})
}

// burst makes n lookups at once, and returns how many the cloud accepted.
func (c twoMachines) burst(n int) (accepted int) {
	c.ResetCalls()
	var calls sync.WaitGroup
	for range n {
		calls.Go(func() {
			_, _ = c.Capabilities().Instances.LookupInstances(c.t.Context(), cloudprovider.LookupInstancesRequest{Nodes: []*v1.Node{c.a}})
		})
	}
	calls.Wait()
	for _, call := range c.Calls() {
		if call.Err == nil {
			accepted++
		} else {
			wantError(c.t, call.Err, cloudprovider.ErrThrottled)
		}
	}
	return accepted
}

func TestABucketRejectsQuicklyAndItsRateCanChange(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		bucket := rate.NewLimiter(5, 10)
		c.Inject(fake.Fault{Latency: time.Second})
		c.Inject(fake.Fault{Throttle: bucket, Latency: 100 * time.Millisecond, Err: cloudprovider.Throttled(errInjected, time.Second)})
		wantSame(t, "accepted from a full bucket", c.burst(30), 10)
		wantSame(t, "peak in flight", c.PeakInFlight(), 30)
		for _, call := range c.Calls() {
			want := map[bool]time.Duration{true: time.Second, false: 100 * time.Millisecond}[call.Err == nil]
			wantSame(t, "duration", call.End.Sub(call.Start), want)
		}
		bucket.SetLimit(2)
		wantSame(t, "accepted after a second", c.burst(30), 5)
		wantSame(t, "accepted after a second at the new rate", c.burst(30), 2)
	})
}

func TestAQuotaRefillsOnlyOnTheMinute(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.Inject(fake.Fault{Throttle: fake.NewQuota(3, time.Minute)})
		for _, step := range []struct{ seconds, want int }{{30, 3}, {29, 0}, {1, 3}, {170, 3}, {10, 3}} {
			time.Sleep(time.Duration(step.seconds) * time.Second)
			wantSame(t, "accepted", c.burst(5), step.want)
		}
	})
}

func TestWhenMayChangeTheCloud(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.Inject(fake.Fault{When: func(call fake.Call) bool {
			c.SetState(call.Targets[0], fake.Stopped)
			return false
		}})
		wantSame(t, "states", c.states(c.a, c.b), "Stopped Present")
	})
}

func TestTheCallLogIsBoundedAndTheCountsAreNot(t *testing.T) {
	withTwoMachines(t, fake.CloudOptions{}, func(t *testing.T, c twoMachines) {
		c.states(c.a)
		for range 20_000 {
			c.listed()
		}
		wantSame(t, "logged", []int{len(c.Calls()), len(c.Calls(fake.LookupInstances))}, []int{20_000, 0})
		wantSame(t, "counted", []int{c.CallCount(), c.CallCount(fake.LookupInstances), c.PeakInFlight()}, []int{20_001, 1, 1})
		c.ResetCalls()
		wantSame(t, "after a reset", []int{len(c.Calls()), c.CallCount(), c.PeakInFlight()}, []int{0, 0, 0})
	})
}
