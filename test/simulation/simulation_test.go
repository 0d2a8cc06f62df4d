package simulation

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

const (
	// convergeWithin bounds the time from the last fault to the last write.
	convergeWithin = 15 * time.Minute
	// quietFor is longer than any controller's period or back-off.
	quietFor = 6 * time.Minute
	// usualSeeds take about a minute under the race detector, on two cores.
	usualSeeds = 200
)

var (
	firstSeed     = flag.Uint64("first", 1, "the first seed")
	seeds         = flag.Uint64("seeds", usualSeeds, "how many seeds to run")
	showTimelines = flag.Bool("timeline", false, "with -v, print the timelines of seeds that pass")
)

func TestMain(m *testing.M) {
	// One of these sleeps against a time from outside the bubble.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{})
	debug.SetGCPercent(800) // The heap is tiny, and collecting it would take a fifth of the time.
	os.Exit(m.Run())
}

func TestSimulation(t *testing.T) {
	all := summary{counts: map[string]int{}}
	t.Run("seed", func(t *testing.T) {
		for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				t.Parallel()
				w := simulate(t, seed)
				all.add(w)
				if w.violation != "" {
					t.Errorf("seed %d breaks a rule: %s\nreplay: go test -C test ./simulation -first=%[1]d -seeds=1 -count=100 -failfast\n%[3]s",
						seed, w.violation, &w.timeline)
				} else if *showTimelines {
					t.Logf("seed %d\n%s", seed, &w.timeline)
				}
			})
		}
	})
	all.report(t)
}

// simulate returns the world of a seed as it ended.
func simulate(t *testing.T, seed uint64) (w *world) {
	defer func() {
		// That is how synctest reports goroutines that outlive their bubble.
		if cause := recover(); cause != nil {
			w.breaks(ruleNoLeak, "%v", cause)
		}
	}()
	synctest.Test(t, func(*testing.T) {
		w = newWorld(seed)
		defer w.close()
		w.begin()
		w.runUntil(w.calmAt)
		w.note("world", "the faults stop")
		w.awaitConvergence()
	})
	return w
}

// summary adds up what happened in many worlds.
type summary struct {
	mu          sync.Mutex
	counts      map[string]int
	convergence []time.Duration
}

func (s *summary) add(w *world) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, n := range w.counts {
		s.counts[name] += n
	}
	s.convergence = append(s.convergence, w.convergence.Round(time.Second))
}

// report fails a run in which some fault never struck or some write was never
// made, since its rule would then hold for no good reason.
func (s *summary) report(t *testing.T) {
	if t.Failed() || len(s.convergence) < usualSeeds {
		return
	}
	wanted := slices.Clone(deeds)
	for _, i := range incidents() {
		wanted = append(wanted, i.name)
	}
	for _, name := range wanted {
		if s.counts[name] == 0 {
			t.Errorf("%q happened in no seed", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%8d  %s", s.counts[name], name)
	}
	slices.Sort(s.convergence)
	n := len(s.convergence)
	t.Logf("%d seeds converged in %v at the median and %v at most", n, s.convergence[n/2], s.convergence[n-1])
}
