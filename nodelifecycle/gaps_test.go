package nodelifecycle_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// Whenever an outage ends, some deadline is near, and the controller may be back
// before the kubelets, which back off.
func TestAnOutageThatSilencedTheKubeletsMarksNobody(t *testing.T) {
	faults := map[string]fake.APIFault{"refused": {Err: errAway}, "hung": {Hang: true}}
	for kind, fault := range faults {
		for _, cluster := range [][]string{{"a"}, {"a", "b", "c"}} {
			for _, outage := range []time.Duration{30 * s, 44 * s, 46 * s, 94 * s, 5 * time.Minute} {
				t.Run(fmt.Sprint(kind, cluster, outage), func(t *testing.T) {
					simulate(t, func(w *healthRig) {
						w.join(cluster...)
						w.start(nodelifecycle.Options{})
						w.Until(25 * s)
						fault.For = outage
						w.Client.Inject(fault)
						w.kubeletClient.Inject(fake.APIFault{Err: errAway, For: outage + 20*s})
						w.Until(outage + 4*time.Minute)
						w.wantNeverUnknown(cluster...)
						w.wantUpdates(0)
					})
				})
			}
		}
	}
}

func TestAfterAnOutageOfWritesTheFirstHeartbeatBuysTimeForAll(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("quick", "slow", "dead")
		w.start(nodelifecycle.Options{})
		w.silence("quick", "slow", "dead")
		w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errAway, For: time.Hour})
		w.Until(time.Hour)
		if writes := w.Client.RequestCount(fake.Writes()...); writes > 300 {
			t.Errorf("got %d attempts, want little more than one a Node and grace period", writes)
		}
		w.resume("quick")
		w.Until(time.Hour + 49*s)
		w.resume("slow")
		w.wantUnknown("dead", time.Hour+50*s)
		w.wantNeverUnknown("quick", "slow")
	})
}

func TestANodeThatDiedInAGapIsMarkedAGracePeriodAfterIt(t *testing.T) {
	const gap = 5 * time.Minute
	for name, open := range map[string]func(w *healthRig){
		"refused": func(w *healthRig) { w.Client.Inject(fake.APIFault{Err: errAway, For: gap}) },
		// To the controller this is also what a pause of its own process looks like.
		"hung": func(w *healthRig) { w.Client.Inject(fake.APIFault{Hang: true, For: gap}) },
		"restart": func(w *healthRig) {
			w.Stop()
			time.Sleep(gap)
			w.start(nodelifecycle.Options{})
		},
		"restart into an outage": func(w *healthRig) {
			w.Stop()
			w.Client.Inject(fake.APIFault{Err: errAway, Resource: "leases", For: gap})
			w.start(nodelifecycle.Options{})
		},
	} {
		for _, healthy := range [][]string{nil, {"healthy"}} {
			t.Run(fmt.Sprint(name, healthy), func(t *testing.T) {
				simulate(t, func(w *healthRig) {
					w.join(append(healthy, "dead")...)
					w.start(nodelifecycle.Options{})
					w.Until(5 * s)
					w.silence("dead")
					w.Until(45 * s)
					open(w)
					w.wantUnknownBetween("dead", 45*s+gap+50*s, 45*s+gap+55*s)
					w.Until(15 * time.Minute)
					w.wantNeverUnknown(healthy...)
				})
			})
		}
	}
}

func TestAShortOutageIsTakenOffTheSilence(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("dead")
		w.start(nodelifecycle.Options{})
		w.silence("dead")
		w.Until(16 * s)
		w.Client.Inject(fake.APIFault{Err: errAway, For: 8 * s})
		// The probes at 15 s and 25 s bound the gap.
		w.wantUnknown("dead", 60*s)
		w.WantMetric(10, "ccmkit_node_health_blind_seconds_total")
	})
}

func TestAFlakyServerDoesNotHideADeadNode(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("dead")
		w.start(nodelifecycle.Options{})
		w.silence("dead")
		for at := 16 * s; at < 100*s; at += 20 * s {
			w.Until(at)
			w.Client.Inject(fake.APIFault{Err: errAway, For: 3 * s})
		}
		w.wantUnknownBetween("dead", 56*s, 100*s)
	})
}

func TestAnUnreadableLeaseMarksNobody(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("dead", "healthy")
		w.start(nodelifecycle.Options{})
		w.silence("dead")
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Resource: "leases", Err: errAway, For: 200 * s})
		w.wantUnknownBetween("dead", 200*s, 230*s)
	})
}

func TestStalledWatchesMarkOnlyTheDead(t *testing.T) {
	for _, stalled := range [][]string{{"leases"}, {"nodes"}, {"leases", "nodes"}} {
		// A Node without a Lease keeps the cluster from falling quiet, so that the
		// live reads at each deadline are all that protects the others.
		for _, noLease := range []bool{false, true} {
			t.Run(fmt.Sprint(stalled, noLease), func(t *testing.T) {
				simulate(t, func(w *healthRig) {
					w.join("healthy", "dead")
					w.joinWith("other", nil, fake.KubeletOptions{NoLease: noLease})
					w.start(nodelifecycle.Options{})
					w.Until(5 * s)
					for _, resource := range stalled {
						w.StallWatch(resource, 5*time.Minute)
					}
					w.Until(125 * s)
					w.silence("dead")
					w.wantUnknownBetween("dead", 170*s, 220*s)
					w.Until(15 * time.Minute)
					w.wantNeverUnknown("healthy", "other")
					w.WantWrites(1)
				})
			})
		}
	}
}

func TestAStalledLeaseWatchCostsListingsAndNoReadOfEachNode(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join(rig.Names("node-", 20)...)
		w.start(nodelifecycle.Options{Cloud: w.Cloud})
		w.StallWatch("leases", 5*time.Minute)
		w.Until(10 * time.Minute)
		if gets, lists, calls := w.Client.RequestCount(fake.Get), w.Client.RequestCount(fake.List),
			w.Cloud.CallCount(); gets > 0 || lists > 24 || calls > 0 {
			t.Errorf("got %d gets, %d listings and %d cloud calls, want 24 listings at most and nothing else",
				gets, lists, calls)
		}
	})
}

// Reads work throughout, and the outage may end at any point before or after a deadline.
func TestAnOutageOfWritesMarksNobodyWheneverItEnds(t *testing.T) {
	for _, cluster := range [][]string{{"a"}, {"a", "b", "c"}} {
		for outage := 14 * s; outage < 120*s; outage += 5 * s {
			t.Run(fmt.Sprint(cluster, outage), func(t *testing.T) {
				simulate(t, func(w *healthRig) {
					w.join(cluster...)
					w.start(nodelifecycle.Options{})
					w.Until(25 * s)
					w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errAway, For: outage})
					w.kubeletClient.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errAway, For: outage + 15*s})
					w.Pass(outage + 2*time.Minute)
					w.wantNeverUnknown(cluster...)
				})
			})
		}
	}
}

func TestANodeThatCannotBeWrittenHidesNoOtherInAQuietCluster(t *testing.T) {
	simulate(t, func(w *healthRig) {
		w.join("a", "b")
		w.start(nodelifecycle.Options{})
		w.silence("a", "b")
		w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Name: "a", Err: errAway})
		w.wantUnknownBetween("b", 50*s, 70*s)
	})
}

func TestAWokenControllerDoesNotMarkOnALeaseThatItReadBeforeThePause(t *testing.T) {
	for _, pause := range []time.Duration{11 * s, time.Hour} {
		simulate(t, func(w *healthRig) {
			w.join("a", "b")
			w.start(nodelifecycle.Options{})
			w.silence("a")
			w.Before(fake.Get, "leases", w.Freeze)
			w.Until(51 * s)
			w.resume("a")
			w.Until(50*s + pause)
			w.Wake(time.Minute)
			w.Pass(5 * time.Minute)
			w.wantNeverUnknown("a", "b")
		})
	}
}

func TestStaleCountsOfAZoneEvictNobody(t *testing.T) {
	for name, goStale := range map[string]func(*healthRig){
		"a pause":         func(w *healthRig) { w.Freeze() },
		"a stalled watch": func(w *healthRig) { w.StallWatch("nodes", 2*time.Minute) },
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(w *healthRig) {
				zone := w.joinZone("east", 5)
				w.start(manageTaints)
				w.kubelets[zone[0]].SetReady(false)
				w.Until(2 * s)
				goStale(w)
				w.Until(3 * s)
				w.kubelets[zone[1]].SetReady(false)
				w.kubelets[zone[2]].SetReady(false)
				w.Until(time.Minute)
				w.Wake(time.Minute)
				w.Until(4 * time.Minute)
				w.wantEvictions()

				w.kubelets[zone[1]].SetReady(true)
				w.kubelets[zone[2]].SetReady(true)
				w.Pass(10 * s)
				w.wantTaints(zone[0], "not-ready:NoSchedule", "not-ready:NoExecute")
				w.Want("annotations", len(w.Node(zone[0]).Annotations), 0)
			})
		})
	}
}
