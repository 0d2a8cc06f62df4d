package teardown_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/teardown"
)

// FuzzRun runs 120 fixed seeds as a test, and any number with -fuzz.
func FuzzRun(f *testing.F) {
	for seed := range uint64(120) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		inWorld(t, func(_ *testing.T, w *world) {
			trial := &trial{world: w, Rand: rand.New(rand.NewPCG(seed, 0)), denied: map[string]bool{}}
			trial.build()
			trial.disturb()
			trial.check()
		})
	})
}

// trial is a random cloud with random faults.
type trial struct {
	*world
	*rand.Rand
	// scene lists each resource after those that it blocks.
	scene  []fake.Resource
	denied map[string]bool
}

func (tr *trial) oneIn(n int) bool { return tr.IntN(n) == 0 }

func (tr *trial) upTo(d time.Duration) time.Duration { return 1 + time.Duration(tr.Int64N(int64(d))) }

func (tr *trial) build() {
	tr.opts.Policy = teardown.Policy{DeleteData: tr.oneIn(2), DeleteLeftovers: tr.oneIn(2)}
	tr.opts.MaxInFlight = tr.IntN(8)
	tr.scene = []fake.Resource{owned("net")}
	strangers := 3 + tr.IntN(30)
	for i := range tr.IntN(30) {
		r := taking(tr.upTo(time.Minute), owned(fmt.Sprint("r", i)))
		r.Type = cloudprovider.ResourceType(fmt.Sprint("type", tr.IntN(3)))
		r.HoldsData, r.RunsCode = tr.oneIn(12), tr.oneIn(4)
		if tr.oneIn(2) {
			r.Group = string(r.Type)
		}
		if !tr.oneIn(3) {
			r.Network = "net"
		}
		for range tr.IntN(3) {
			r.Blocks = append(r.Blocks, tr.scene[tr.IntN(len(tr.scene))].ID)
		}
		switch tr.IntN(strangers) {
		case 0:
			r.Cluster = ""
		case 1:
			r.Cluster = "prod-2"
		case 2:
			r.Shared = true
		}
		tr.scene = append(tr.scene, r)
	}
	tr.AddResources(tr.scene...)
	time.Sleep(time.Minute) // So that lagging answers show the scene.
}

// disturb injects denials, and faults that pass well within the stall timeout.
func (tr *trial) disturb() {
	// Each run's first listing is spared, since a run that never starts shows little.
	started := func(fake.Call) bool { return tr.CallCount(listings...) > 1 || tr.CallCount(deletes...) > 0 }
	transient := []error{errOutage, cloudprovider.ErrInUse, cloudprovider.ErrConflict, cloudprovider.Throttled(errOutage, time.Second)}
	for range tr.IntN(8) {
		fault := fake.Fault{Operations: [][]fake.Operation{deletes, deletes, lookups, listings}[tr.IntN(4)], When: started, Times: 1 + tr.IntN(3)}
		if tr.oneIn(2) {
			fault.Target = tr.scene[tr.IntN(len(tr.scene))].ID
		}
		switch tr.IntN(6) {
		case 0:
			fault.Latency = tr.upTo(20 * time.Second)
		case 1:
			fault.Lag, fault.Times = tr.upTo(40*time.Second), tr.IntN(5)
		case 2:
			fault.Err, fault.AfterEffect = errOutage, true
		case 3:
			id := tr.scene[tr.IntN(len(tr.scene))].ID
			fault, tr.denied[id] = fake.Fault{Operations: deletes, Target: id, Err: cloudprovider.ErrDenied}, true
		default:
			fault.Err = transient[tr.IntN(len(transient))]
		}
		tr.Inject(fault)
	}
	tr.Inject(fake.Fault{Operations: deletes, When: func(call fake.Call) bool {
		tr.checkDelete(call.Targets)
		return false
	}})
}

// shouldGo restates the ownership rules from the marks in the cloud.
func (tr *trial) shouldGo(r fake.Resource) bool {
	policy := tr.opts.Policy
	leftover := r.Cluster == "" && r.Network == "net" && !r.RunsCode && policy.DeleteLeftovers
	return (r.Cluster == "prod" || leftover) && !r.Shared && (!r.HoldsData || policy.DeleteData)
}

func blocks(blocker fake.Resource, id string) bool {
	return blocker.Network == id || slices.Contains(blocker.Blocks, id)
}

func (tr *trial) checkDelete(ids []string) {
	existing := tr.Resources()
	for _, id := range ids {
		if i := slices.IndexFunc(tr.scene, func(r fake.Resource) bool { return r.ID == id }); !tr.shouldGo(tr.scene[i]) {
			tr.t.Errorf("a delete named %+v under %+v", tr.scene[i], tr.opts.Policy)
		}
		if i := slices.IndexFunc(existing, func(r fake.Resource) bool { return blocks(r, id) }); i >= 0 {
			tr.t.Errorf("a delete named %s before its blocker %s was gone", id, existing[i].ID)
		}
	}
}

func (tr *trial) check() {
	if tr.oneIn(3) {
		ctx, cancel := context.WithTimeout(tr.t.Context(), tr.upTo(2*time.Minute))
		defer cancel()
		tr.checkReport(tr.runContext(ctx))
		tr.ResetCalls()
	}
	ctx, cancel := context.WithTimeout(tr.t.Context(), 2*time.Hour)
	defer cancel()
	err := tr.runContext(ctx)
	if ctx.Err() != nil {
		tr.t.Fatalf("the run did not end: %v", err)
	}
	tr.checkReport(err)

	var stays []fake.Resource
	var wantLeft []string
	for _, r := range slices.Backward(tr.scene) {
		if !tr.shouldGo(r) || tr.denied[r.ID] || slices.ContainsFunc(stays, func(s fake.Resource) bool { return blocks(s, r.ID) }) {
			if stays = append(stays, r); tr.shouldGo(r) {
				wantLeft = append(wantLeft, r.ID)
			}
		}
	}
	tr.wantExisting(strings.Join(idsOf(stays, func(r fake.Resource) string { return r.ID }), " "))
	wantIDs(tr.t, "the report has left", tr.leftIDs(), strings.Join(wantLeft, " "))
	if (err == nil) != (len(wantLeft) == 0) {
		tr.t.Errorf("the error is %v with %v left", err, wantLeft)
	}
	for _, left := range tr.report.Left {
		if len(left.After)+len(left.HeldBy) == 0 && !errors.Is(left.Err, cloudprovider.ErrDenied) {
			tr.t.Errorf("%s is left for no good reason: %s", left.ID, left.Message())
		}
	}
}

// checkReport checks what must hold however a run ended.
func (tr *trial) checkReport(err error) {
	deleted, left := tr.deletedIDs(), tr.leftIDs()
	for _, r := range tr.Resources() {
		if slices.Contains(deleted, r.ID) {
			tr.t.Errorf("%s is reported deleted, and exists", r.ID)
		}
		if tr.shouldGo(r) && (err == nil || !slices.Contains(left, r.ID)) {
			tr.t.Errorf("%s exists, and the run left %v with error %v", r.ID, left, err)
		}
	}
	if last := tr.events[len(tr.events)-1]; last.Deleted != len(deleted) || last.Remaining != len(left) {
		tr.t.Errorf("the last event is %+v, and the report has %d deleted and %d left", last, len(deleted), len(left))
	}
}
