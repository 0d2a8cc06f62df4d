package routes_test

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/time/rate"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

func nthCIDR(i int) string { return fmt.Sprintf("10.%d.%d.0/24", i/256, i%256) }

// large makes room for many Nodes, and limits requests about Nodes as
// client-go's defaults in a cloud-controller-manager do.
func (w *routeRig) large() {
	w.opts.ClusterCIDRs = []netip.Prefix{prefix("10.0.0.0/8")}
	w.Client.Inject(fake.APIFault{Resource: "nodes", Limiter: rate.NewLimiter(20, 30)})
}

// joinMany adds Nodes with the CIDRs from first on.
func joinMany[T any](join func(string, ...string) T, name string, first, count int) {
	for i := first; i < first+count; i++ {
		join(fmt.Sprint(name, "-", i), nthCIDR(i))
	}
}

func isBad(call fake.Call) bool { return strings.HasPrefix(call.Targets[1], "bad") }

// slowestJoin has Nodes join one after another, and returns the longest wait.
func (w *routeRig) slowestJoin(count int, apart time.Duration) time.Duration {
	var took []time.Duration
	for i := range count {
		name := fmt.Sprint("new-", i)
		w.join(name, nthCIDR(60000+i))
		took = append(took, w.routableWithin(name, time.Minute))
		w.Pass(apart)
	}
	w.Logf("the slowest of %d joins took %v", count, slices.Max(took))
	return slices.Max(took)
}

// coldStart returns how long it takes to make count Nodes routable.
func (w *routeRig) coldStart(count int) time.Duration {
	joinMany(w.join, "node", 0, count)
	start := time.Now()
	w.start()
	for i := range count {
		w.routableWithin(fmt.Sprint("node-", i), time.Hour)
	}
	w.Logf("%d Nodes took %v, %d creates and %d listings",
		count, time.Since(start), w.Cloud.CallCount(creates...), w.Cloud.CallCount(lists...))
	return time.Since(start)
}

func (w *routeRig) throttle() {
	w.Cloud.Inject(fake.Fault{
		Operations: writes, Throttle: rate.NewLimiter(5, 100), Latency: 100 * time.Millisecond,
		Err: cloudprovider.Throttled(errNoKind, time.Second),
	})
}

func TestIdleHourWritesNothing(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		joinMany(w.joinRouted, "node", 0, 200)
		renamed := w.machine("instance-7", nthCIDR(200))
		w.route(nthCIDR(200), renamed)
		renamed.Name = "worker-7"
		w.add(renamed)
		w.startAndSettle()
		for round := range 12 {
			for i := round; i < 200; i += 12 {
				w.heartbeat(fmt.Sprint("node-", i))
			}
			w.Pass(5 * time.Minute)
		}
		w.WantCalls(0, writes...)
		w.WantCalls(12, lists...)
		w.WantWrites(0)
		w.wantNetwork("worker-7", routed)
		w.join("new", nthCIDR(201))
		w.routableWithin("new", time.Second)
	})
}

func TestJoinBesideAThousandNodesAndAHungCall(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		w.untidy()
		w.opts.DriftPeriod = 10 * time.Second
		joinMany(w.joinRouted, "node", 0, 1000)
		w.Cloud.Inject(fake.Fault{Operations: creates, When: isBad, Hang: true})
		w.join("bad", nthCIDR(1000))
		w.start()
		if took := w.slowestJoin(20, 700*time.Millisecond); took > 1300*time.Millisecond {
			t.Errorf("a join took %v", took)
		}
	})
}

func TestHopelessNodesCostLittleAndHoldUpNobody(t *testing.T) {
	for name, err := range map[string]error{"no kind": errNoKind, "invalid": cloudprovider.ErrInvalid} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.large()
				w.Cloud.Inject(fake.Fault{Operations: creates, When: isBad, Err: err})
				joinMany(w.join, "bad", 0, 100)
				w.start()
				// A Node from before the first listing is part of the backlog, at a place of chance.
				w.Pass(250 * time.Millisecond)
				if took := w.slowestJoin(30, 700*time.Millisecond); took > 2500*time.Millisecond {
					t.Errorf("a join took %v", took)
				}
				w.Pass(15 * time.Minute)
				t.Logf("the first minutes cost %d listings", w.Cloud.CallCount(lists...))
				w.wantCallsAtMost(lists, 60)
				w.WantWrites(130)
				w.Cloud.ResetCalls()
				w.Pass(10 * time.Minute)
				w.wantCallsAtMost(creates, 100*2)
				w.wantCallsAtMost(lists, 4)
			})
		})
	}
}

func TestHopelessNodesHoldUpNobodyAtAShortPeriod(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		w.opts.DriftPeriod = 10 * time.Second
		w.Cloud.Inject(fake.Fault{Operations: creates, When: isBad, Err: errNoKind})
		joinMany(w.join, "bad", 0, 100)
		w.start()
		w.Pass(250 * time.Millisecond)
		if took := w.slowestJoin(30, 2*time.Second); took > 2500*time.Millisecond {
			t.Errorf("a join took %v", took)
		}
	})
}

func TestCallsThatHangLeaveRoomForAJoin(t *testing.T) {
	for name, wait := range map[string]time.Duration{"first attempts": 30 * time.Second, "retries": 21 * time.Minute} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.large()
				w.opts.MaxInFlight = 20
				w.Cloud.Inject(fake.Fault{Operations: creates, When: isBad, Hang: true})
				joinMany(w.join, "bad", 0, 40)
				w.start()
				w.Pass(wait)
				joiners := map[string]int{"first attempts": 1, "retries": 10}[name]
				joinMany(w.join, "new", 100, joiners)
				w.Pass(3 * time.Second)
				for i := range joiners {
					w.wantNetwork(fmt.Sprint("new-", 100+i), routed)
				}
			})
		})
	}
}

func TestCallsInFlightAreCapped(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		w.opts.MaxInFlight = 7
		w.coldStart(50)
		if got := w.Cloud.PeakInFlight(); got != 7 {
			t.Errorf("%d calls were in flight at once, want 7", got)
		}
	})
}

func TestJoinOvertakesABacklogOfConditionWrites(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		for i := range 300 {
			w.route(nthCIDR(i), w.join(fmt.Sprint("node-", i), nthCIDR(i)))
		}
		w.start()
		w.Pass(time.Second)
		if took := w.slowestJoin(5, 0); took > 1400*time.Millisecond {
			t.Errorf("a join took %v", took)
		}
	})
}

// The cold starts are several times the bursts that the API server and the cloud allow.
// The reference model has them with 1,000 Nodes.
func TestColdStartIsAsFastAsTheAPIServerAllows(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		if took := w.coldStart(200); took > 11*time.Second {
			t.Errorf("it took %v, and the limit is 9.7 s", took)
		}
		w.WantCalls(201)
		w.WantWrites(200)
	})
}

func TestThrottledColdStartStaysNearTheLimit(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		w.throttle()
		if took := w.coldStart(300); took > 45*time.Second {
			t.Errorf("it took %v, and the limit is 41 s", took)
		}
		w.wantCallsAtMost(creates, 315)
		w.WantWrites(300)
		w.wantNoWarnings()
	})
}

func TestColdStartUnderThrottlingOfNoKind(t *testing.T) {
	play(t, func(w *routeRig) {
		w.large()
		w.untidy()
		w.throttle()
		if took := w.coldStart(250); took > 40*time.Second {
			t.Errorf("it took %v, and the limit is 31 s", took)
		}
		w.wantCallsAtMost(creates, 310)
	})
}

// It goes on for longer than our writes outrank listings, so that the first ones expire.
func TestCIDRHandedOverAgainAndAgain(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.DriftPeriod = 10 * time.Second
		w.join("node-0", cidrA)
		w.startAndSettle()
		for i := range 35 {
			w.leave(fmt.Sprint("node-", i))
			next := w.join(fmt.Sprint("node-", i+1), cidrA)
			w.routableWithin(next.Name, 5*time.Second)
			w.wantRoutes(cidrA + " " + next.Name)
		}
		w.WantCalls(70, writes...)
	})
}
