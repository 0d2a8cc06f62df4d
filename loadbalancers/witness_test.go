package loadbalancers_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// joinReady adds a Ready Node, but not its machine.
func (w *world) joinReady() {
	w.join("ready", func(node *v1.Node) {
		node.Status.Conditions = []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}
	})
}

func (w *world) joinWithMachine() {
	w.Cloud.AddInstance(fake.Instance{Name: "ready", ProviderID: "fake://ready"})
	w.joinReady()
}

type onlyBalancers struct{ cloudprovider.CloudProvider }

func (p onlyBalancers) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{LoadBalancers: p.CloudProvider.Capabilities().LoadBalancers}
}

func (w *world) dropInstances() { w.Provider = onlyBalancers{w.Provider} }

func TestADeletionOutlastsACloudThatKnowsNobody(t *testing.T) {
	for name, setUp := range map[string]func(*world){
		"another balancer": func(w *world) { w.dropInstances(); w.serve("web", "other") },
		"a machine":        func(w *world) { w.joinWithMachine(); w.serve("web") },
		"a half-built balancer": func(w *world) {
			w.inject(fake.Fault{Target: "web", Err: errBroken}, ensure)
			w.serve("other", "web")
			w.Cloud.HalfBuildLoadBalancer(w.service("web"))
		},
		"a delete that is not found": func(w *world) {
			w.serve("web", "other")
			w.inject(fake.Fault{Err: cloudprovider.ErrNotFound, For: time.Hour}, remove)
		},
		"from the start": func(w *world) { w.joinWithMachine(); w.inherit("web") },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				setUp(w)
				web := w.service("web")
				w.inject(fake.Fault{KnowsNobody: true, For: time.Hour})
				w.delete("web")
				if name == "from the start" {
					w.start()
				}
				w.Pass(time.Second)
				w.WantEvents(1, "Warning", "SyncLoadBalancerFailed", "account and region", finalizer)
				w.Within(59*time.Minute, 61*time.Minute, "web is gone", w.isGone("web"))
				w.Want("balancers of web", len(w.Cloud.LoadBalancers(web)), 0)
				w.WantEvents(0, "LoadBalancerAbandoned")
			})
		})
	}
}

func TestTheOnlyBalancerOutlastsAMinuteAndIsNeverLeftInSilence(t *testing.T) {
	for lasts, left := range map[time.Duration]int{time.Minute: 0, time.Hour: 1} {
		play(t, func(w *world) {
			w.dropInstances()
			w.serve("web")
			w.inject(fake.Fault{KnowsNobody: true, For: lasts})
			w.delete("web")
			w.Within(time.Minute, 2*time.Minute, "web is gone", w.isGone("web"))
			w.wantBalancers(left)
			w.WantEvents(left, "Warning", "LoadBalancerAbandoned")
		})
	}
}

func TestAnOrdinaryDeletionIsNotHeld(t *testing.T) {
	halfBuilt := func(w *world) {
		w.inject(fake.Fault{Err: errBroken}, ensure)
		w.serve("web")
		w.Cloud.HalfBuildLoadBalancer(w.service("web"))
	}
	deletedByHand := func(w *world, others ...string) {
		w.serve(append(others, "web")...)
		w.Cloud.RemoveLoadBalancer(w.service("web"))
	}
	for name, setUp := range map[string]func(*world){
		"the only Service":              func(w *world) { w.dropInstances(); w.serve("web") },
		"half-built, with no Instances": func(w *world) { w.dropInstances(); w.joinReady(); halfBuilt(w) },
		"half-built, on foreign Nodes":  func(w *world) { w.joinReady(); halfBuilt(w) },
		"gone, beside a machine":        func(w *world) { w.joinWithMachine(); deletedByHand(w) },
		"gone, beside a balancer":       func(w *world) { w.joinReady(); deletedByHand(w, "other") },
		"gone and reported, on foreign Nodes": func(w *world) {
			w.joinReady()
			deletedByHand(w)
			w.Pass(time.Hour)
		},
		"gets fail":      func(w *world) { w.serve("web"); w.inject(fake.Fault{Err: errBroken}, get) },
		"gets are blind": func(w *world) { w.inject(fake.Fault{KnowsNobody: true}, get); w.serve("web", "other") },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				setUp(w)
				web := w.service("web")
				w.delete("web")
				w.Within(0, 3*time.Second, "web is gone", w.isGone("web"))
				w.Want("balancers of web", len(w.Cloud.LoadBalancers(web)), 0)
				w.WantEvents(0, "LoadBalancerAbandoned")
			})
		})
	}
}

func TestAWitnessGetsOneCallAtATime(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web", "other")
		w.Cloud.RemoveLoadBalancer(w.service("web"))
		w.inject(fake.Fault{Target: "other", Latency: 5 * time.Second}, get)
		w.delete("web")
		w.join("c")
		w.Pass(time.Minute)
		w.wantBackends("other", "a b c")
	})
}

func TestABalancerThatACleanupFindsShowsTheAccountRight(t *testing.T) {
	for name, interrupt := range map[string]func(*world){
		"the delete's reply is lost": func(w *world) {
			w.inject(fake.Fault{Err: errBroken, AfterEffect: true, Times: 1}, remove)
		},
		"the next was deleted by hand": func(w *world) {
			w.inherit("worker")
			w.Cloud.RemoveLoadBalancer(w.service("worker"))
			w.delete("worker")
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.joinReady() // The provider does not know its machine.
				w.inherit("web")
				w.delete("web")
				interrupt(w)
				w.start()
				w.Await(15*time.Second, "both are gone", func() bool { return w.isGone("web")() && w.isGone("worker")() })
				w.wantBalancers(0)
			})
		})
	}
}

func TestAnAccountThatTurnsWrongAfterTheFirstCleanupIsNoticed(t *testing.T) {
	play(t, func(w *world) {
		w.joinWithMachine()
		w.inherit("web")
		w.delete("web")
		w.inject(fake.Fault{Err: errBroken, Times: 1}, remove)
		w.start()
		w.Pass(3 * time.Second)
		w.inject(fake.Fault{KnowsNobody: true, For: time.Hour})
		w.Within(59*time.Minute, 61*time.Minute, "web is gone", w.isGone("web"))
		w.wantBalancers(0)
	})
}

func TestAWitnessThatIsBusyIsNotBlamedOnTheCredentials(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web", "other")
		w.inject(fake.Fault{Target: "other", Latency: 20 * time.Second}, update)
		w.join("c")
		w.Pass(5 * time.Second)
		w.Cloud.RemoveLoadBalancer(w.service("web"))
		w.delete("web")
		w.Within(15*time.Second, 40*time.Second, "web is gone", w.isGone("web"))
		w.WantEvents(0, "account and region")
	})
}
