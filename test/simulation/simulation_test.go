// client-go draws its jitter from the global source of math/rand, which each seed seeds.
//go:debug randseednop=0

package simulation

import (
	"flag"
	"fmt"
	"maps"
	"math/rand"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/test/simulation/guards/trial"
)

const (
	// convergeWithin bounds the time from the last fault to the last write.
	convergeWithin = 15 * time.Minute
	// quietFor is longer than any back-off, and any period but that of repeated Events.
	quietFor = 6 * time.Minute
	// usualSeeds take about a quarter of a minute.
	usualSeeds = 200
	// maxTimelines keeps a fault that every seed finds from flooding the log.
	maxTimelines = 3
)

var (
	firstSeed     = flag.Uint64("first", 1, "the first seed")
	seeds         = flag.Uint64("seeds", usualSeeds, "how many seeds to run")
	showTimelines = flag.Bool("timeline", false, "with -v, print the timeline of every seed")
	twice         = flag.Bool("twice", false, "with -v, run each seed twice, and say where the runs part")
	// chosenSeeds take the place of the range.
	chosenSeeds []uint64
)

func TestMain(m *testing.M) {
	flag.Func("seed", "run this seed and no range; it may be repeated", func(text string) error {
		seed, err := strconv.ParseUint(text, 10, 64)
		chosenSeeds = append(chosenSeeds, seed)
		return err
	})
	// One of these sleeps against a time from outside the bubble.
	utilruntime.ErrorHandlers = nil
	klog.SetLogger(klog.Logger{})
	os.Exit(m.Run())
}

func TestSimulation(t *testing.T) {
	// Both a second core and the collector would reorder goroutines from run to run.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	// A panic in a controller ends the test binary, and must still name its seed.
	t.Setenv("GODEBUG", os.Getenv("GODEBUG")+",tracebacklabels=1")

	all := summary{counts: map[string]int{}, seedsWith: map[string]int{}}
	failures, repeats := 0, 0
	t.Run("seed", func(t *testing.T) {
		for _, seed := range seedsToRun() {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				w := simulate(t, seed)
				all.add(w)
				trial.Report(seed)
				if *twice && repeat(t, w) {
					repeats++
				}
				if w.violation != "" {
					t.Errorf("seed %d breaks a rule: %s\n"+
						"replay: go test -C test ./simulation -seed=%[1]d -count=100 -failfast", seed, w.violation)
					failures++
				}
				if *showTimelines || t.Failed() && failures <= maxTimelines {
					t.Logf("seed %d\n%s", seed, &w.timeline)
				}
			})
		}
	})
	all.report(t)
	if *twice {
		t.Logf("%d of %d seeds had the same timeline twice", repeats, len(all.convergence))
	}
}

// repeat runs a seed again, and reports whether all happens as it did.
func repeat(t *testing.T, first *world) bool {
	second := simulate(t, first.seed)
	if first.violation == "" && second.violation != "" {
		t.Errorf("seed %d breaks a rule: %s\nonly in its second run:\n%s",
			first.seed, second.violation, &second.timeline)
	}
	where := parting(&first.timeline, &second.timeline)
	if where != "" {
		t.Logf("two runs of seed %d part %s", first.seed, where)
	}
	return where == ""
}

func seedsToRun() []uint64 {
	list := slices.Clone(chosenSeeds)
	if len(list) == 0 {
		for i := range *seeds {
			list = append(list, *firstSeed+i)
		}
	}
	return list
}

// simulate returns the world of a seed as it ended.
func simulate(t *testing.T, seed uint64) (w *world) {
	defer func() {
		// That is how synctest reports goroutines that outlive their bubble.
		if cause := recover(); cause != nil {
			w.breaks(ruleNoLeak, "%v\n%s", cause, goroutinesOf(seed))
		}
	}()
	pprof.SetGoroutineLabels(pprof.WithLabels(background, pprof.Labels("seed", fmt.Sprint(seed))))
	runtime.GC()
	rand.Seed(int64(seed)) //nolint:staticcheck // client-go takes no other source.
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

// goroutinesOf returns the stacks of those that a seed has left behind.
func goroutinesOf(seed uint64) string {
	stacks := make([]byte, 1<<20)
	all := strings.Split(string(stacks[:runtime.Stack(stacks, true)]), "\n\n")
	return strings.Join(filter(all[1:], func(stack string) bool {
		return strings.Contains(stack, fmt.Sprintf(`"seed": "%d"`, seed))
	}), "\n\n")
}

// summary adds up what happened in many worlds.
type summary struct {
	counts, seedsWith map[string]int
	convergence       []time.Duration
}

func (s *summary) add(w *world) {
	for name, n := range w.counts {
		s.counts[name] += n
		s.seedsWith[name]++
	}
	s.convergence = append(s.convergence, w.convergence.Round(time.Second))
}

// report fails a run in which some fault never struck or some write was never
// made, since its rule would then hold for no good reason.
func (s *summary) report(t *testing.T) {
	if len(s.convergence) < usualSeeds || len(chosenSeeds) > 0 {
		return
	}
	wanted := slices.Concat(deeds, balancerDeeds, symptoms)
	for _, i := range incidents() {
		wanted = append(wanted, i.name)
	}
	for _, p := range plots() {
		wanted = append(wanted, p.name)
	}
	for _, name := range wanted {
		if s.counts[name] == 0 {
			t.Errorf("%q happened in no seed", name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(s.counts)) {
		t.Logf("%8d times in %5d seeds: %s", s.counts[name], s.seedsWith[name], name)
	}
	slices.Sort(s.convergence)
	n := len(s.convergence)
	t.Logf("%d seeds converged in %v at the median and %v at most", n, s.convergence[n/2], s.convergence[n-1])
}
