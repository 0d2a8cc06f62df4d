package model_test

import (
	"math"
	"runtime"
	"runtime/debug"
	"strconv"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/cloud-provider/names"

	"github.com/ccmkit/ccmkit/test/model"
)

// The tests in this file report CPU time, which depends on the machine, and
// assert only that the measured work was done. Without -full they are tiny.

// never is a period that does not come round.
const never = 1000 * time.Hour

func forSizes(t *testing.T, sizes []int, test func(t *testing.T, size int)) {
	for _, size := range sized([]int{20}, sizes) {
		t.Run(strconv.Itoa(size), func(t *testing.T) { test(t, size) })
	}
}

func processCPU() time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		panic(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// cheapest reports the CPU time and the allocations of one step, from the best of
// several samples. The collector runs between samples, since one that fell inside
// would cost far more than the steps' share of it.
func cheapest(t trial, samples, steps int, step func()) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	seconds, allocations := math.Inf(1), math.Inf(1)
	for range sized(1, samples) {
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		start := processCPU()
		for range steps {
			step()
		}
		seconds = min(seconds, (processCPU() - start).Seconds())
		runtime.ReadMemStats(&after)
		allocations = min(allocations, float64(after.Mallocs-before.Mallocs))
	}
	t.report("cpu-seconds", seconds/float64(steps))
	t.report("allocations", allocations/float64(steps))
}

// A new Node is initialized and routed. Periodic work is off, except for stock's
// route pass, without which it would route nobody.
func TestCostOfAJoin(t *testing.T) {
	forSizes(t, []int{500, 50_000}, func(t *testing.T, size int) {
		compareIn(t, func(t trial, w *model.World) {
			w.UnlimitedAPI = true
			w.Flags.NodeStatusUpdateFrequency.Duration = never
			w.Flags.NodeLifecycleController.NodeMonitorPeriod.Duration = never
			w.Flags.NodeController.ConcurrentNodeStatusUpdates = 200 // So that the first refresh ends soon.
			samples, joins := 3, 1
			if w.Contender == model.CCMKit {
				setPeriod(w, never)
				samples, joins = 5, 20
			}
			w.AddMany(size, routed)
			w.Start()
			for refreshed := 0; refreshed < size; refreshed += w.Cloud.TakeCalls().Descriptions {
				time.Sleep(10 * time.Second)
			}
			cheapest(t, samples, joins, func() {
				n := w.Add(joining)
				w.Await(model.Initialized, n)
				w.Await(model.Routable, n)
			})
		})
	})
}

func TestCostOfADriftPass(t *testing.T) {
	forSizes(t, []int{5000, 50_000}, func(t *testing.T, size int) {
		compare(t, func(t trial) {
			if t.contender == model.StockWatch {
				return // It makes the same pass, twice a day.
			}
			t.play(func(w *model.World) {
				w.Flags.Generic.Controllers = []string{names.NodeRouteController}
				w.AddMany(size, routed)
				w.Start()
				time.Sleep(5 * time.Second)
				w.Cloud.TakeCalls()
				cheapest(t, 10, 1, func() {
					time.Sleep(10 * time.Second)
					if calls := w.Cloud.TakeCalls(); calls != (model.Calls{Listings: 1}) {
						t.Errorf("a pass made the calls %+v, want one listing", calls)
					}
				})
			})
		})
	})
}

// With the API's limits a larger start would also last through more periodic work.
// The collector runs as usual.
func TestCostOfAColdStart(t *testing.T) {
	forSizes(t, []int{5000, 50_000}, func(t *testing.T, size int) {
		ours, best := trial{t, model.CCMKit}, math.Inf(1)
		for range sized(1, 3) {
			ours.play(func(w *model.World) {
				w.UnlimitedAPI = true
				setPeriod(w, 5*time.Minute)
				all := w.AddMany(size, model.Spec{})
				synctest.Wait()
				runtime.GC()
				start := processCPU()
				w.Start()
				w.Await(model.Routable, all...)
				for refreshed := 0; refreshed < size; refreshed += w.Cloud.TakeCalls().Descriptions {
					time.Sleep(time.Second)
				}
				best = min(best, (processCPU() - start).Seconds())
			})
		}
		ours.report("cpu-seconds", best)
	})
}
