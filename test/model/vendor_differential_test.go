package model_test

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	utilfeature "k8s.io/apiserver/pkg/util/feature"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	"k8s.io/controller-manager/pkg/features"

	"github.com/ccmkit/ccmkit/internal/timing"
	"github.com/ccmkit/ccmkit/test/model"
)

var (
	vendorSeeds = flag.Int("vendor-seeds", len(allQuirks), "how many histories TestNeverWorseThanStock plays")
	vendorTrace = flag.Bool("vendor-trace", false, "log the steps and the cloud calls of those histories")
)

// TestNeverWorseThanStock plays random histories on random mixes of vendors' quirks,
// under stock and after ccm.Replace. Each goal that stock meets, ccmkit must meet within
// that goal's delay, unless an allowance holds it back. It may make no more cloud calls.
func TestNeverWorseThanStock(t *testing.T) {
	sum := tally{happened: map[happening]bool{}, used: map[string][]int{}}
	for seed := range *vendorSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			p := newPlot(seed)
			if p.quirks[watchGate] {
				featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate,
					features.CloudControllerManagerWatchBasedRoutesReconciliation, true)
			}
			stock, ours := perform(t, model.Stock, p, new(sync.Map)), perform(t, model.CCMKit, p, &sum.shown)
			sum.add(p, stock, ours)
			if diverged := compareGoals(t, stock, ours, &sum); !diverged && endsAsWell(stock, ours) {
				compareCalls(t, stock, ours, &sum)
			}
			if t.Failed() {
				t.Logf("quirks: %q\n%d founders, and then:\n%s", slices.Sorted(maps.Keys(p.quirks)), p.founders, lines(p.beats))
			}
		})
	}
	if sum.seeds == *vendorSeeds { // -run may have picked some.
		sum.check(t)
	}
}

func lines(beats []beat) string {
	var text strings.Builder
	for _, b := range beats {
		fmt.Fprintln(&text, b)
	}
	return text.String()
}

// performance is what one contender made of a plot.
type performance struct {
	// frames has one for each slot and second.
	frames [][]frame
	calls  vendorCalls
}

type frame struct {
	outcomes [goalCount]outcome
	// allowed has a bit for each allowance that is running.
	allowed uint32
	adopted bool
}

func perform(t *testing.T, c model.Contender, p plot, shown *sync.Map) (result performance) {
	model.Run(t, c, func(w *model.World) {
		s := newSite(t, w, p, shown)
		result.frames = make([][]frame, p.slots)
		allowedUntil := make([]time.Time, p.slots*len(allowances))
		s.play(func() {
			for i, slot := range s.slots {
				view := scene{s, slot, s.node(slot.name)}
				f := frame{outcomes: view.outcomes(), adopted: slot.adopted}
				if n := len(result.frames[i]); n > 0 && result.frames[i][n-1].outcomes != f.outcomes {
					s.trace(slot.name, "goals", f.outcomes)
				}
				if c == model.CCMKit {
					f.allowed = renewAllowances(view, allowedUntil[i*len(allowances):])
				}
				result.frames[i] = append(result.frames[i], f)
			}
			result.calls = s.calls
		})
	})
	return result
}

// renewAllowances moves on the time at which each ends, and returns a bit for each that runs.
func renewAllowances(view scene, until []time.Time) (allowed uint32) {
	now := time.Now()
	for n, a := range allowances {
		if d := a.grants(view); d > 0 {
			until[n] = timing.Later(until[n], now.Add(d))
		}
		if now.Before(until[n]) {
			allowed |= 1 << n
		}
	}
	return allowed
}

// compareGoals reports whether a namesake adopted a Node under one contender only. Its
// deletion has been judged by then, and from there the slot's histories are not the same.
func compareGoals(t *testing.T, stock, ours performance, sum *tally) (diverged bool) {
	for i := range ours.frames {
		var late [goalCount]time.Duration
		used := map[string]int{}
		for second, our := range ours.frames[i] {
			their := stock.frames[i][second]
			if our.adopted != their.adopted {
				diverged = true
				sum.diverged++
				break
			}
			excuse := ""
			for g := range goalCount {
				if their.outcomes[g] != met || our.outcomes[g] != missed {
					late[g] = 0
				} else if rule := our.allowanceFor(g); rule != "" {
					late[g], excuse = 0, rule
				} else if late[g] += time.Second; late[g] == goals[g].delay+time.Second {
					t.Errorf("%s at %v: under stock %s, and under ccmkit not for over %v",
						slotName(i), time.Duration(second)*time.Second, goals[g].name, goals[g].delay)
				}
			}
			used[excuse]++
		}
		for rule, seconds := range used {
			sum.used[rule] = append(sum.used[rule], seconds)
		}
	}
	return diverged
}

func (f frame) allowanceFor(g goal) (rule string) {
	for n, a := range allowances {
		if f.allowed&(1<<n) != 0 && slices.Contains(a.goals, g) {
			return a.rule
		}
	}
	return ""
}

// endsAsWell reports whether stock kept every Node that ccmkit kept, and did all the work
// that ccmkit did. Work left undone costs no calls.
func endsAsWell(stock, ours performance) bool {
	for i, frames := range ours.frames {
		for second, our := range frames {
			for g := range goalCount {
				counts := g == nodeKept || second == len(frames)-1
				if counts && our.outcomes[g] == met && stock.frames[i][second].outcomes[g] == missed {
					return false
				}
			}
		}
	}
	return true
}

func compareCalls(t *testing.T, stock, ours performance, sum *tally) {
	sum.callsCompared++
	more := ours.calls.total() - stock.calls.total() - stock.calls.confirming
	if more > 0 {
		sum.costlier = append(sum.costlier, more)
	}
	// There are two allowances, where ccmkit does not wait for stock's next round. A route call
	// that fails is retried after 1, 2 and 4 s, each time after a listing. And a Node that ceases
	// to be Ready is asked about at once: whether it exists, and whether it is shut down.
	if more > 2*ours.calls.earlyFailures+2*ours.calls.silences {
		t.Errorf("ccmkit made the calls %+v, and stock %+v", ours.calls, stock.calls)
	}
}

// tally sums up the seeds.
type tally struct {
	seeds, slots, diverged, callsCompared int
	stockCalls, ourCalls, confirming      int
	// stockMissed and weMissed are in seconds, and stockMet counts the goals that could be compared.
	stockMissed, weMissed, stockMet [goalCount]int
	shown                           sync.Map
	happened                        map[happening]bool
	// used has, for each allowance, the seconds that it excused for each slot that needed it.
	used map[string][]int
	// costlier has by how many calls ccmkit exceeded stock, for each seed in which it did.
	costlier []int
}

func (s *tally) add(p plot, stock, ours performance) {
	s.seeds, s.slots = s.seeds+1, s.slots+p.slots
	s.stockCalls += stock.calls.total() + stock.calls.confirming
	s.ourCalls, s.confirming = s.ourCalls+ours.calls.total(), s.confirming+ours.calls.confirming
	for _, b := range p.beats {
		s.happened[b.what] = true
	}
	for i, frames := range ours.frames {
		for second, our := range frames {
			for g, their := range stock.frames[i][second].outcomes {
				switch their {
				case met:
					s.stockMet[g]++
				case missed:
					s.stockMissed[g]++
				}
				if our.outcomes[g] == missed {
					s.weMissed[g]++
				}
			}
		}
	}
}

// check fails a run that proved less than it seems to.
func (s *tally) check(t *testing.T) {
	for _, q := range allQuirks {
		if _, shown := s.shown.Load(q); !shown {
			t.Errorf("it never mattered that %s", q)
		}
	}
	for _, what := range allHappenings {
		if !s.happened[what] {
			t.Errorf("it never happened that %s", what)
		}
	}
	if s.callsCompared < s.seeds/2 {
		t.Errorf("calls could be compared in only %d of %d seeds", s.callsCompared, s.seeds)
	}
	t.Logf("%d seeds, %d names, %d adopted under one contender only; calls compared in %d seeds",
		s.seeds, s.slots, s.diverged, s.callsCompared)
	t.Logf("calls: stock %d, ccmkit %d and %d confirming lookups; seeds with more than stock, by %v",
		s.stockCalls, s.ourCalls, s.confirming, s.costlier)
	for g := range goalCount {
		if s.stockMet[g] == 0 {
			t.Errorf("under stock it never held that %s", goals[g].name)
		}
		t.Logf("seconds missed: stock %6d, ccmkit %6d: %s", s.stockMissed[g], s.weMissed[g], goals[g].name)
	}
	for _, a := range allowances {
		t.Logf("%4d names, each for at most %4d s in all: %s", len(s.used[a.rule]), slices.Max(append(s.used[a.rule], 0)), a.rule)
	}
}
