package model_test

import (
	"fmt"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/pflag"
	v1 "k8s.io/api/core/v1"
	"k8s.io/cloud-provider/app"
	cliflag "k8s.io/component-base/cli/flag"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/test/model"
)

// The tests in this file report heap, and assert only that the measured work was
// done. Without -full they are tiny.

// heapRig weighs a running manager. All growth since the Node cache was full
// counts as the controllers', including that of the informer and the model.
type heapRig struct {
	*model.World
	residents []*model.Node
	beaten    time.Time
	base      float64
}

// beatPeriod is how often a kubelet posts its status. With no Leases that is the
// only heartbeat, so the grace period is longer.
const beatPeriod = 5 * time.Minute

func startHeapRig(t trial, w *model.World, size int) *heapRig {
	w.UnlimitedAPI = true
	setPeriod(w, 5*time.Minute)
	if w.Contender == model.CCMKit {
		var sets cliflag.NamedFlagSets
		w.Constructors = ccm.Extend(app.DefaultInitFuncConstructors, ccm.Options{}, &sets)
		w.Flags.Generic.Controllers = append(w.Flags.Generic.Controllers, ccm.NodeHealthController, ccm.MultiAttachController)
		flags := pflag.NewFlagSet("", pflag.ContinueOnError)
		for _, set := range sets.FlagSets {
			flags.AddFlagSet(set)
		}
		if err := flags.Parse([]string{
			"--node-monitor-grace-period=12m", "--node-ask-cloud-after=11m", "--manage-node-taints", "--fence-dead-nodes",
			// In virtual time a stopped timer stays in memory until it is due. The real scheduler sweeps them.
			"--cloud-call-timeout=5s",
		}); err != nil {
			t.Error(err)
		}
	}
	r := &heapRig{World: w, residents: w.AddMany(size, routed)}
	w.StartNodeInformer()
	time.Sleep(time.Second) // Or the heartbeat would change nothing.
	r.beat()
	r.base = r.heap()
	w.Start()
	return r
}

func (r *heapRig) beat() {
	for _, n := range r.residents {
		r.PostReady(n, v1.ConditionTrue)
	}
	r.beaten = time.Now()
}

func (r *heapRig) beatIfDue() {
	if time.Since(r.beaten) > beatPeriod {
		r.beat()
	}
}

func (r *heapRig) heap() float64 {
	synctest.Wait()
	r.Tidy()
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only moves pooled objects aside.
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// bytesPerNode first lets every deadline come round once.
func (r *heapRig) bytesPerNode() float64 {
	for range 3 {
		time.Sleep(beatPeriod)
		r.beat()
	}
	time.Sleep(time.Minute)
	return r.weigh()
}

// awaitEndOfRound returns once no addresses are being refreshed.
func (r *heapRig) awaitEndOfRound() {
	for refreshing := true; refreshing; refreshing = r.Cloud.TakeCalls().Descriptions > 0 {
		time.Sleep(10 * time.Second)
		r.beatIfDue()
	}
}

func (r *heapRig) weigh() float64 { return (r.heap() - r.base) / float64(len(r.residents)) }

// churn has Nodes with new names and CIDRs join, lose their machines and be deleted.
func (r *heapRig) churn(count int) {
	for wave := min(count, 1000); count > 0; count -= wave {
		visitors := r.AddMany(wave, model.Spec{Uninitialized: true})
		r.Await(model.Initialized, visitors...)
		r.Await(model.Routable, visitors...)
		for _, n := range visitors {
			r.Cloud.Terminate(n)
			r.PostReady(n, v1.ConditionUnknown)
		}
		r.Await(model.Deleted, visitors...)
		r.Tidy()
		r.beatIfDue()
	}
	r.beat()
}

func TestHeap(t *testing.T) {
	forSizes(t, []int{5000, 50_000}, func(t *testing.T, size int) {
		compare(t, func(t trial) {
			if t.contender != model.CCMKit && size > 5000 {
				return
			}
			t.play(func(w *model.World) {
				r := startHeapRig(t, w, size)
				t.report("bytes-per-node", r.bytesPerNode())
				if calls := w.Cloud.TakeCalls(); calls.Listings == 0 || calls.Writes+calls.Lookups > 0 {
					t.Errorf("the calls were %+v, want those of a healthy cluster", calls)
				}
				if size <= 5000 { // A round of 50,000 takes hours.
					r.awaitEndOfRound()
					t.report("bytes-per-node-between-rounds", r.weigh())
				}
			})
		})
	})
}

func TestHeapUnderChurn(t *testing.T) {
	ours := trial{t, model.CCMKit}
	ours.play(func(w *model.World) {
		r, done := startHeapRig(ours, w, sized(20, 5000)), 0
		for _, total := range sized([]int{20}, []int{10_000, 100_000}) {
			r.churn(total - done)
			done = total
			ours.report(fmt.Sprint("bytes-per-node-after-", total), r.bytesPerNode())
		}
		if writes := w.Cloud.TakeCalls().Writes; writes != 2*done {
			t.Errorf("%d visitors cost %d route writes, want a create and a delete each", done, writes)
		}
	})
}
