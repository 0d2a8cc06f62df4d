package model_test

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	k8scloud "k8s.io/cloud-provider"

	"github.com/ccmkit/ccmkit/internal/timing"
	"github.com/ccmkit/ccmkit/test/model"
)

// routesBesideStock plays a scenario under stock and under ccmkit, and returns the figure of each.
func routesBesideStock(t *testing.T, scenario func(trial, *model.World) float64) (stock, ccmkit float64) {
	for c, figure := range map[model.Contender]*float64{model.Stock: &stock, model.CCMKit: &ccmkit} {
		t.Run(string(c), func(t *testing.T) {
			trial{t, c}.play(func(w *model.World) { *figure = scenario(trial{t, c}, w) })
		})
	}
	return stock, ccmkit
}

func wantRoutesNoWorse(t *testing.T, scenario func(trial, *model.World) float64) {
	if stock, ccmkit := routesBesideStock(t, scenario); ccmkit > stock {
		t.Errorf("ccmkit's figure is %v, and stock's %v", ccmkit, stock)
	}
}

// secondsUntilRouted returns when each Node has its route and is called routable.
func secondsUntilRouted(t trial, w *model.World, all ...*model.Node) float64 {
	began := time.Now()
	for next := 0; next < len(all); {
		if n := all[next]; w.Cloud.Target(n.CIDR) == n.Name && w.NetworkUnavailable(n) == v1.ConditionFalse {
			next++
			continue
		}
		if time.Since(began) > time.Hour {
			t.Fatalf("%s is not routed after an hour", all[next].Name)
		}
		time.Sleep(500 * time.Millisecond)
		next = 0 // A route may have been lost since.
	}
	return time.Since(began).Seconds()
}

func TestNodeThatRegistersWithItsNetworkUnavailable(t *testing.T) {
	for _, reason := range []string{"NodeInitialization", "CalicoIsDown"} {
		t.Run(reason, func(t *testing.T) {
			wantRoutesNoWorse(t, func(t trial, w *model.World) float64 {
				w.Start()
				time.Sleep(time.Minute + time.Second)
				n := w.Add(joining)
				w.PostNetworkUnavailable(n, v1.ConditionTrue, reason)
				seconds := secondsUntilRouted(t, w, n)
				t.hold("seconds", seconds, 1.5)
				return seconds
			})
		})
	}
}

func TestPluginThatResetsTheCondition(t *testing.T) {
	routesBesideStock(t, func(t trial, w *model.World) float64 {
		var resets atomic.Int64
		n := w.Add(model.Spec{Machine: model.Machine{CreateFailsAfter: 100 * time.Millisecond}})
		w.AtEachNodeEvent(func() {
			if w.NetworkUnavailable(n) == v1.ConditionTrue {
				resets.Add(1)
				w.PostNetworkUnavailable(n, v1.ConditionFalse, "CiliumIsUp")
			}
		})
		w.Start()
		time.Sleep(5 * time.Minute)
		t.hold("patches", float64(resets.Load()), 60)
		return 0
	})
}

// longestUnrouted returns how long a Node is called routable with no route, in the next minutes.
func longestUnrouted(w *model.World, n *model.Node) (seconds float64) {
	const step = 100 * time.Millisecond
	var spell float64
	for range 2 * time.Minute / step {
		time.Sleep(step)
		if spell += step.Seconds(); w.Cloud.Target(n.CIDR) == n.Name || w.NetworkUnavailable(n) != v1.ConditionFalse {
			spell = 0
		}
		seconds = max(seconds, spell)
	}
	return seconds
}

func TestDeleteThatGoesByNodeName(t *testing.T) {
	for _, period := range periods {
		t.Run(period.String(), func(t *testing.T) {
			routesBesideStock(t, func(t trial, w *model.World) float64 {
				setPeriod(w, period)
				w.AddMany(3, routed)
				n := w.Add(model.Spec{})
				w.Cloud.SetRoute("10.200.0.0/24", n.Name)
				remove := func(ctx context.Context, _ *k8scloud.Route, call func() error) error {
					timing.Sleep(ctx, 500*time.Millisecond) // It ends after the create.
					defer w.Cloud.RemoveRoute(n.CIDR)
					return call()
				}
				w.ShapeRoutes(model.RouteShape{Delete: remove})
				w.Start()
				t.hold("seconds", longestUnrouted(w, n), 20)
				return secondsUntilRouted(t, w, n)
			})
		})
	}
}

func TestLossOfAFreshRoute(t *testing.T) {
	for _, age := range []time.Duration{0, 5 * time.Second, 11 * time.Second, 40 * time.Second} {
		t.Run(age.String(), func(t *testing.T) {
			routesBesideStock(t, func(t trial, w *model.World) float64 {
				n := w.Add(model.Spec{})
				w.Start()
				secondsUntilRouted(t, w, n)
				time.Sleep(age)
				w.Cloud.RemoveRoute(n.CIDR)
				t.hold("seconds", longestUnrouted(w, n), 20)
				return 0
			})
		})
	}
}

func TestQuotaThatIsFullForALongTime(t *testing.T) {
	wantRoutesNoWorse(t, func(t trial, w *model.World) float64 {
		var mended atomic.Bool
		var creates atomic.Int64
		create := func(ctx context.Context, _ *k8scloud.Route, call func() error) error {
			if creates.Add(1); mended.Load() {
				return call()
			}
			timing.Sleep(ctx, time.Second)
			return errors.New("the quota of routes is reached")
		}
		w.ShapeRoutes(model.RouteShape{Create: create})
		mended.Store(true)
		leaver := w.Add(model.Spec{})
		w.Start()
		w.Await(model.Routable, leaver)
		mended.Store(false)
		n := w.Add(model.Spec{})
		time.Sleep(20 * time.Minute)
		calls := float64(creates.Load()) + float64(w.Cloud.TakeCalls().Listings)
		t.report("calls", calls)
		mended.Store(true)
		w.Delete(leaver)
		t.hold("seconds", secondsUntilRouted(t, w, n), 13)
		return calls
	})
}

// Each create reads the table, and writes it back with one more route.
func TestCreatesThatRewriteTheWholeTable(t *testing.T) {
	for _, period := range []time.Duration{10 * time.Second, 2 * time.Hour} {
		t.Run(period.String(), func(t *testing.T) { rewriteTheWholeTable(t, period) })
	}
}

func rewriteTheWholeTable(t *testing.T, period time.Duration) {
	wantRoutesNoWorse(t, func(t trial, w *model.World) float64 {
		if t.contender == model.CCMKit {
			setPeriod(w, period) // Stock keeps its best.
		}
		var mu sync.Mutex
		table := map[string]string{}
		w.ShapeRoutes(model.RouteShape{Create: func(ctx context.Context, route *k8scloud.Route, _ func() error) error {
			mu.Lock()
			read := maps.Clone(table)
			mu.Unlock()
			timing.Sleep(ctx, time.Second)
			read[route.DestinationCIDR] = string(route.TargetNode)

			mu.Lock()
			defer mu.Unlock()
			for destination := range table {
				w.Cloud.RemoveRoute(destination)
			}
			table = read
			for destination, target := range table {
				w.Cloud.SetRoute(destination, target)
			}
			return nil
		}})
		all := w.AddMany(30, model.Spec{})
		w.Start()
		seconds := secondsUntilRouted(t, w, all...)
		t.hold("seconds", seconds, 60)
		return seconds
	})
}

// lockedNetwork refuses a write while another runs, with an error of no kind.
type lockedNetwork struct {
	busy, unlocked atomic.Bool
	refusalTakes   time.Duration
	requests       atomic.Int64
}

func (l *lockedNetwork) write(ctx context.Context, _ *k8scloud.Route, call func() error) error {
	l.requests.Add(1)
	if l.unlocked.Load() {
		return call()
	}
	if l.busy.Swap(true) {
		timing.Sleep(ctx, l.refusalTakes)
		return errors.New("the network is locked")
	}
	defer l.busy.Store(false)
	return call()
}

func TestNetworkThatRefusesOverlappingWrites(t *testing.T) {
	for _, refusalTakes := range []time.Duration{0, 100 * time.Millisecond, time.Second} {
		t.Run("a refusal takes "+refusalTakes.String(), func(t *testing.T) {
			wantRoutesNoWorse(t, func(t trial, w *model.World) float64 {
				network := &lockedNetwork{refusalTakes: refusalTakes}
				w.ShapeRoutes(model.RouteShape{Create: network.write})
				all := w.AddMany(100, model.Spec{})
				w.Start()
				seconds := secondsUntilRouted(t, w, all...)
				t.hold("seconds", seconds, 130)
				t.hold("calls", float64(network.requests.Load())+float64(w.Cloud.TakeCalls().Listings), 200)

				network.unlocked.Store(true)
				t.hold("seconds-once-unlocked", secondsUntilRouted(t, w, w.AddMany(100, model.Spec{})...), 25)
				return seconds
			})
		})
	}
}

// As in Hetzner's SDK, a create takes three requests besides the write, which is retried
// five times with a growing pause. A listing takes two.
func TestSDKThatHidesCollisions(t *testing.T) {
	wantRoutesNoWorse(t, func(t trial, w *model.World) float64 {
		network := &lockedNetwork{refusalTakes: 50 * time.Millisecond}
		var seed atomic.Uint64
		create := func(ctx context.Context, route *k8scloud.Route, call func() error) error {
			network.requests.Add(3)
			random := rand.New(rand.NewPCG(seed.Add(1), 0))
			err := network.write(ctx, route, call)
			for retry := 0; err != nil && retry < 5; retry++ {
				timing.Sleep(ctx, time.Second+time.Duration(random.Int64N(int64(time.Second<<retry))))
				err = network.write(ctx, route, call)
			}
			return err
		}
		w.ShapeRoutes(model.RouteShape{Create: create})
		w.Start()
		time.Sleep(time.Minute)
		w.Cloud.TakeCalls()
		t.hold("seconds", secondsUntilRouted(t, w, w.AddMany(100, joining)...), 160)
		requests := float64(network.requests.Load()) + 2*float64(w.Cloud.TakeCalls().Listings)
		t.hold("requests", requests, 475) // The creates and the listings alone take 422.
		return requests
	})
}

// OpenStack's create uses state that only a listing fills in, even one that fails.
func TestCreateThatNeedsAListingFirst(t *testing.T) {
	errNoNode := errors.New("a route leads to no Node")
	for name, listErr := range map[string]error{"listings work": nil, "listings fail": errNoNode} {
		t.Run(name, func(t *testing.T) {
			routesBesideStock(t, func(t trial, w *model.World) float64 {
				var listed atomic.Bool
				w.ShapeRoutes(model.RouteShape{
					List: func() error {
						listed.Store(true)
						return listErr
					},
					Create: func(_ context.Context, _ *k8scloud.Route, call func() error) error {
						if !listed.Load() {
							t.Error("a create came before any listing")
						}
						return call()
					},
				})
				all := w.AddMany(10, model.Spec{})
				w.Start()
				time.Sleep(5 * time.Second)
				t.hold("unroutable", float64(len(all)-w.Count(model.Routable, all...)), 0)
				return 0
			})
		})
	}
}

func TestWrongSetOfNodes(t *testing.T) {
	for name, tc := range map[string]struct {
		// add adds the Nodes that the kubeconfig shows, given those that have the routes.
		add func(w *model.World, owners []*model.Node)
	}{
		"one unrelated Node": {func(w *model.World, _ []*model.Node) { w.Add(model.Spec{}) }},
		"the same Pod CIDRs": {func(w *model.World, owners []*model.Node) {
			for _, owner := range owners {
				w.Add(model.Spec{CIDR: owner.CIDR, NoMachine: true})
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			wantRoutesNoWorse(t, func(t trial, w *model.World) (lost float64) {
				owners := w.AddMany(20, routed)
				for _, n := range owners {
					w.Delete(n)
					w.Cloud.Launch(n, model.Machine{})
				}
				time.Sleep(time.Second)
				tc.add(w, owners)
				create := func(_ context.Context, route *k8scloud.Route, call func() error) error {
					if name == "the same Pod CIDRs" {
						return errors.New("no such instance: " + string(route.TargetNode))
					}
					return call()
				}
				w.ShapeRoutes(model.RouteShape{Create: create})
				w.Start()
				time.Sleep(exposure)
				for _, n := range owners {
					if w.Cloud.Target(n.CIDR) != n.Name {
						lost++
					}
				}
				t.hold("deleted", lost, 0)
				return lost
			})
		})
	}
}
