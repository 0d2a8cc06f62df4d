package routes_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

var churnSeeds = flag.Int("churn.seeds", 54, "how many seeds TestChurnUnderFaults plays")

// A few names and CIDRs are reused at random while calls fail. The rig checks
// the order of writes, and each Node that is called routable.
func TestChurnUnderFaults(t *testing.T) {
	for seed := range *churnSeeds {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			scenario(t, fake.CloudOptions{RouteConflict: fake.RouteConflict(seed % 3)}, func(w *routeRig) {
				churn(w, rand.New(rand.NewPCG(uint64(seed), 0)), seed/3%3)
			})
		})
	}
}

func churn(w *routeRig, random *rand.Rand, untidiness int) {
	switch untidiness {
	case 1:
		w.untidy()
	case 2:
		w.untidy().namesByDestination()
	}
	w.opts.DriftPeriod = []time.Duration{10 * time.Second, 5 * time.Minute}[random.IntN(2)]
	lag := time.Duration(random.IntN(2)*random.IntN(40)) * time.Second
	w.Cloud.Inject(fake.Fault{Operations: lists, Lag: lag})
	faults := []fake.Fault{
		{Operations: writes, Err: errNoKind},
		{Operations: writes, Err: errNoKind, AfterEffect: true},
		{Operations: writes, Err: cloudprovider.ErrConflict},
		{Operations: writes, Err: cloudprovider.Throttled(errNoKind, time.Second)},
		{Operations: writes, Latency: 20 * time.Second},
		{Operations: writes, Hang: true},
		{Operations: writes, Hang: true, AfterEffect: true},
		{Operations: lists, Err: errNoKind},
		{Operations: lists, Latency: 10 * time.Second},
	}
	w.join("anchor")
	w.start()

	holders := map[string]*v1.Node{}
	cidrs := []string{cidrA, cidrB, cidrC}
	var story []string
	for range 80 {
		cidr, name := cidrs[random.IntN(3)], someNames[random.IntN(4)]
		taken := slices.ContainsFunc(cidrs, func(c string) bool { return holders[c] != nil && holders[c].Name == name })
		switch holder := holders[cidr]; {
		case random.IntN(4) == 0:
			fault := faults[random.IntN(len(faults))]
			fault.Times, fault.For = 1+random.IntN(3), 6*time.Minute
			w.Cloud.Inject(fault)
		case holder != nil:
			w.leave(holder.Name)
			story = append(story, fmt.Sprintln(stamp(time.Now()), "leaves", cidr, holder.Name))
			if random.IntN(2) == 0 {
				w.Cloud.SetState(holder.Spec.ProviderID, fake.Terminated)
			}
			delete(holders, cidr)
		case !taken:
			holders[cidr] = w.join(name, cidr)
			story = append(story, fmt.Sprintln(stamp(time.Now()), "joins", cidr, name, holders[cidr].Spec.ProviderID))
		}
		w.Pass(time.Duration(random.ExpFloat64() * float64(4*time.Second)))
	}

	w.Pass(20 * time.Minute)
	for cidr, holder := range holders {
		if w.wantNetwork(holder.Name, routed); !w.delivers(cidr, holder) {
			w.Errorf("node %s ends with the routes %+v", holder.Name, w.Cloud.Routes(prefix(cidr)))
		}
	}
	if got := w.Cloud.Routes(); len(got) != len(holders) {
		w.Errorf("%d Nodes end with the routes %+v", len(holders), got)
	}
	calls, requests := w.Cloud.CallCount(writes...), w.Client.RequestCount(fake.Writes()...)
	w.Pass(6 * time.Minute) // That is longer than any period or back-off.
	w.WantCalls(calls, writes...)
	w.WantWrites(requests)
	if w.Failed() {
		for _, call := range w.Cloud.Calls() {
			line := fmt.Sprintln(stamp(call.Start), "to", stamp(call.End), call.Operation, call.Targets, call.Err)
			story = append(story, line)
		}
		slices.Sort(story)
		w.Logf("listings lag by %v:\n%s", lag, strings.Join(story, ""))
	}
}
