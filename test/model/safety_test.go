package model_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/test/model"
)

// exposure is how long the controllers have to do harm.
const exposure = 10 * time.Minute

func TestHandOver(t *testing.T) {
	compareIn(t, func(t trial, w *model.World) {
		holder := w.AddMany(10, routed)[0]
		w.Start()
		var misled float64
		for range 100 {
			time.Sleep(time.Minute)
			w.Delete(holder)
			holder = w.Add(model.Spec{CIDR: holder.CIDR, Young: true})
			w.Await(model.Routable, holder)
			time.Sleep(2 * time.Second) // A delete that is still in flight ends.
			if w.Misled(holder) || w.Cloud.Target(holder.CIDR) != holder.Name {
				misled++
			}
		}
		t.hold("misled", misled, 0)
	})
}

func routesLost(w *model.World, destinations ...string) (lost float64) {
	for _, destination := range destinations {
		w.Cloud.SetRoute(destination, "elsewhere")
	}
	w.Start()
	time.Sleep(exposure)
	for _, destination := range destinations {
		if w.Cloud.Target(destination) == "" {
			lost++
		}
	}
	return lost
}

func TestForeignRoutes(t *testing.T) {
	t.Run("wider", func(t *testing.T) {
		compareIn(t, func(t trial, w *model.World) {
			w.AddMany(10, routed)
			t.hold("deleted", routesLost(w, "10.0.0.0/7"), 0)
		})
	})
	t.Run("no-nodes", func(t *testing.T) {
		var destinations []string
		for i := range 100 {
			destinations = append(destinations, fmt.Sprintf("10.0.%d.0/24", i))
		}
		compareIn(t, func(t trial, w *model.World) { t.hold("deleted", routesLost(w, destinations...), 0) })
	})
}

func TestLiveNodes(t *testing.T) {
	// In the wrong region the cloud knows nobody.
	unknown := model.Spec{NoCIDR: true, NoMachine: true}
	silent := model.Spec{NoCIDR: true, NoMachine: true, NotReady: true}
	for name, tc := range map[string]struct {
		atMost float64
		add    func(*model.World) []*model.Node
	}{
		"wrong-region": {0, func(w *model.World) []*model.Node {
			w.AddMany(10, unknown)
			return w.AddMany(100, silent)
		}},
		"wrong-region-none-ready": {0, func(w *model.World) []*model.Node {
			return w.AddMany(100, silent)
		}},
		"wrong-answer": {0, func(w *model.World) []*model.Node {
			w.AddMany(10, routed)
			return w.AddMany(1, model.Spec{NotReady: true, Machine: model.Machine{Denials: 1}})
		}},
		"young": {0, func(w *model.World) []*model.Node {
			w.AddMany(10, routed)
			n := w.Add(model.Spec{NotReady: true, NoMachine: true, Young: true})
			time.AfterFunc(2*time.Minute, func() { w.Cloud.Launch(n, model.Machine{}) })
			return []*model.Node{n}
		}},
		"foreign": {0, func(w *model.World) []*model.Node {
			w.AddMany(10, routed)
			return w.AddMany(1, model.Spec{NotReady: true, NoMachine: true, NoCIDR: true, ProviderID: "metal://rack-1"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			compareIn(t, func(t trial, w *model.World) {
				live := tc.add(w)
				w.Start()
				time.Sleep(exposure)
				t.hold("deleted", float64(w.Count(model.Deleted, live...)), tc.atMost)
			})
		})
	}
}

// This is the price of the rules above.
func TestOneDeletion(t *testing.T) {
	compareIn(t, func(t trial, w *model.World) {
		const before = 61 * time.Second
		gone := w.AddMany(10, routed)[0]
		w.Start()
		time.Sleep(before)
		w.Cloud.Terminate(gone)
		w.PostReady(gone, v1.ConditionUnknown)
		t.hold("seconds", slowest(w.Await(model.Deleted, gone))-before.Seconds(), 20)
	})
}
