package teardown_test

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

// addRandomGraph adds 200 resources in six layers whose deletes take 1 to 60 s,
// and returns the length of the critical path.
func addRandomGraph(w *world, seed uint64) (critical time.Duration) {
	const size, layers = 200, 6
	random := rand.New(rand.NewPCG(seed, 0))
	finish := map[string]time.Duration{} // The longest chain that begins with each.
	var below, layer []string
	for i := range size {
		if i%(size/layers+1) == 0 {
			below, layer = layer, nil
		}
		r := taking(time.Second+time.Duration(random.Int64N(int64(59*time.Second))), owned(fmt.Sprint("r", i)))
		r.Type = cloudprovider.ResourceType(fmt.Sprint("type", i/(size/layers+1)))
		for range min(len(below), 2) {
			blocked := below[random.IntN(len(below))]
			r.Blocks, finish[r.ID] = append(r.Blocks, blocked), max(finish[r.ID], finish[blocked])
		}
		finish[r.ID] += r.DeleteTakes
		layer, critical = append(layer, r.ID), max(critical, finish[r.ID])
		w.AddResources(r)
	}
	w.Inject(fake.Fault{Operations: listings, Latency: 200 * time.Millisecond})
	w.Inject(fake.Fault{Operations: []fake.Operation{fake.DeleteResources, fake.LookupResources}, Latency: 100 * time.Millisecond})
	return critical
}

// inPasses is the usual method: list, delete all that nothing blocks, pause for
// 10 s, and repeat. With phases, a pass also waits for its deletes to end.
func inPasses(w *world, phases bool) time.Duration {
	api, start := w.Capabilities().Resources, time.Now()
	takes := map[string]time.Duration{}
	for _, r := range w.Resources() {
		takes[r.ID] = r.DeleteTakes
	}
	for {
		inventory, err := api.ListResources(w.t.Context(), cloudprovider.ListResourcesRequest{ClusterName: "prod"})
		plan, planErr := teardown.NewPlan(inventory, teardown.Policy{})
		if err != nil || planErr != nil {
			w.t.Fatal(err, planErr)
		}
		if len(plan.Delete) == 0 {
			return time.Since(start)
		}
		var pass sync.WaitGroup
		for _, step := range plan.Delete {
			if step.Depth > 0 {
				continue
			}
			pass.Go(func() {
				if _, err := api.DeleteResources(w.t.Context(), cloudprovider.DeleteResourcesRequest{Resources: []cloudprovider.Resource{step.Resource}}); err != nil {
					w.t.Error(err)
				}
				if phases {
					time.Sleep(takes[step.ID])
				}
			})
		}
		pass.Wait()
		if len(w.Resources()) > 0 {
			time.Sleep(10 * time.Second)
		}
	}
}

// Run it with -v for the figures.
func TestRunStaysNearTheCriticalPath(t *testing.T) {
	for seed := range uint64(5) {
		var critical, ours time.Duration
		var calls int
		inWorld(t, func(_ *testing.T, w *world) {
			critical = addRandomGraph(w, seed)
			w.mustRun()
			w.wantExisting("")
			w.wantTook(critical, critical*11/10)
			ours, calls = w.took, w.CallCount()
		})
		if !testing.Verbose() {
			continue // The rest only prints a comparison.
		}
		usual := func(phases bool) (ratio float64) {
			inWorld(t, func(_ *testing.T, w *world) {
				addRandomGraph(w, seed)
				ratio = inPasses(w, phases).Seconds() / critical.Seconds()
			})
			return ratio
		}
		t.Logf("seed %d: critical path %.0f s; teardown %.3f times that in %d calls; phase by phase %.2f; passes that do not wait %.2f",
			seed, critical.Seconds(), ours.Seconds()/critical.Seconds(), calls, usual(true), usual(false))
	}
}

func TestChainOfEqualDeletesStaysNearItsLength(t *testing.T) {
	for _, each := range []time.Duration{1, 2, 3, 5, 10, 30, 60} {
		inWorld(t, func(_ *testing.T, w *world) {
			for i := range 10 {
				w.AddResources(taking(each*time.Second+10*time.Millisecond, owned(fmt.Sprint(i), fmt.Sprint(i+1))))
			}
			w.mustRun()
			w.wantTook(10*each*time.Second, 11*each*time.Second+100*time.Millisecond)
		})
	}
}
