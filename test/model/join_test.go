package model_test

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/test/model"
)

// joinAtRandom has Nodes join at random moments, a given time apart on average.
func joinAtRandom(w *model.World, count int, apart time.Duration) (joiners []*model.Node) {
	random := rand.New(rand.NewPCG(1, 1))
	for range count {
		time.Sleep(time.Duration(random.Int64N(int64(2 * apart))))
		joiners = append(joiners, w.Add(joining))
	}
	return joiners
}

func TestJoin(t *testing.T) {
	for _, period := range periods {
		t.Run(period.String(), func(t *testing.T) {
			compareIn(t, func(t trial, w *model.World) {
				setPeriod(w, period)
				w.AddMany(1000, routed)
				w.Start()
				time.Sleep(time.Minute)
				took := w.Await(model.Routable, joinAtRandom(w, sized(100, 500), 3*time.Second)...)
				t.hold("p99", percentile(took, 99), 1.3)
			})
		})
	}
}

func TestJoinWhileACallHangs(t *testing.T) {
	compareIn(t, func(t trial, w *model.World) {
		w.AddMany(1000, routed)
		w.Start()
		time.Sleep(time.Minute)
		stuck := w.Add(model.Spec{Machine: model.Machine{CreateFailsAfter: 5 * time.Minute}})
		time.Sleep(15 * time.Second)
		w.Cloud.Launch(stuck, model.Machine{}) // Only the call in flight hangs.
		t.hold("seconds", slowest(w.Await(model.Routable, w.Add(joining))), 1.3)
	})
}

// Each joiner has a world of its own, since one that succeeds would ease the way
// for the next. The moments run from the arrival of the hopeless Nodes until their
// retries are at their slowest.
func TestJoinBesideHopelessNodes(t *testing.T) {
	moments := []time.Duration{0}
	for at := 50 * time.Millisecond; at < 15*time.Minute; at = at * sized[time.Duration](500, 125) / 100 {
		moments = append(moments, at)
	}
	for speed, failures := range map[string][]time.Duration{
		"fast": sized([]time.Duration{100 * time.Millisecond}, []time.Duration{time.Millisecond, 100 * time.Millisecond, time.Second}),
		"slow": sized([]time.Duration{5 * time.Second}, []time.Duration{5 * time.Second, 30 * time.Second, 5 * time.Minute}),
	} {
		t.Run(speed, func(t *testing.T) {
			compare(t, func(t trial) {
				var worst float64
				for _, after := range failures {
					for _, at := range moments {
						if took := joinBesideHopelessNodes(t, after, at); took > worst {
							worst = took
							t.Logf("creates fail after %v, and the join at %v takes %.2f s", after, at, took)
						}
					}
				}
				t.hold("slowest", worst, 3)
			})
		})
	}
}

func joinBesideHopelessNodes(t trial, failAfter, joinAt time.Duration) (seconds float64) {
	t.play(func(w *model.World) {
		w.AddMany(10, routed)
		w.Start()
		time.Sleep(time.Minute)
		w.AddMany(100, model.Spec{Machine: model.Machine{CreateFailsAfter: failAfter}})
		time.Sleep(joinAt)
		seconds = slowest(w.Await(model.Routable, w.Add(joining)))
	})
	return seconds
}

// Each removal has a world of its own, since the listing that checks on one repair would
// find the next. The moments cover the listings that follow a create, and a periodic one.
func TestRepair(t *testing.T) {
	const period = 5 * time.Minute
	compare(t, func(t trial) {
		var took []time.Duration
		for _, seconds := range []time.Duration{0, 6, 13, 19, 25, 59, 61, 300, 314} {
			t.play(func(w *model.World) {
				setPeriod(w, period)
				all := w.AddMany(3, model.Spec{})
				w.Start()
				w.Await(model.Routable, all...)
				time.Sleep(seconds * time.Second)
				took = append(took, removeAndAwaitRoute(w, all[0]))
			})
		}
		slices.Sort(took)
		t.hold("slowest", slowest(took), period.Seconds()+35)
	})
}

func removeAndAwaitRoute(w *model.World, n *model.Node) time.Duration {
	w.Cloud.RemoveRoute(n.CIDR)
	removed := time.Now()
	for w.Cloud.Target(n.CIDR) != n.Name {
		if time.Since(removed) > 25*time.Hour { // Informers resync sooner than that.
			return model.Never
		}
		time.Sleep(time.Second)
	}
	return time.Since(removed)
}
