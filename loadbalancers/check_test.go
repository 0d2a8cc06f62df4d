package loadbalancers_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestABalancerDeletedByHandIsReportedAndNotMadeAgain(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.Cloud.RemoveLoadBalancer(w.service("web"))
		w.Pass(16 * time.Minute)
		w.wantCondition("web", "Missing", "change any annotation")
		w.WantEvents(1, "Warning", "LoadBalancerDrifted", "198.18.0.1", "the option RepairLoadBalancers")
		w.WantMetric(1, "ccmkit_load_balancers", "failing")
		w.join("c")
		w.Pass(24 * time.Hour)
		w.WantCalls(0, ensure, update)

		w.edit("web", withAnnotation("again"))
		w.Within(0, 3*time.Second, "web is served", w.isServed("web"))
		w.wantCondition("web", "Ready", "")
		warnings := w.Events.Count("Warning")
		w.Pass(2 * time.Hour)
		w.WantEvents(warnings, "Warning")
	})
}

func TestRepair(t *testing.T) {
	for _, replaced := range []bool{false, true} {
		play(t, func(w *world) {
			w.opts.RepairLoadBalancers = true
			w.serve("web")
			w.Cloud.RemoveLoadBalancer(w.service("web"))
			if replaced {
				w.Cloud.AddLoadBalancer(w.service("web"))
			}
			w.Within(15*time.Minute, 16*time.Minute, "web is served", w.isServed("web"))
			w.Pass(time.Hour)
			w.wantBackends("web", "a b")
			w.WantEvents(1, "Warning", "LoadBalancerDrifted")
			w.WantCalls(1, ensure)
		})
	}
}

func TestOneWrongAnswerOrAnErrorIsNoLoss(t *testing.T) {
	for _, fault := range []fake.Fault{{KnowsNobody: true, Times: 1}, {Err: errBroken}, {Hang: true}} {
		play(t, func(w *world) {
			w.opts.RepairLoadBalancers = true
			w.serve("web")
			w.inject(fault, get)
			w.Pass(3 * time.Hour)
			w.WantEvents(0, "Warning")
			w.WantCalls(0, ensure)
		})
	}
}

func TestABalancerThatIsFoundAgainCatchesUp(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{KnowsNobody: true, For: 20 * time.Minute}, get)
		w.Pass(19 * time.Minute)
		w.join("c")
		w.Pass(15 * time.Minute)
		w.wantCondition("web", "Ready", "")
		w.wantBackends("web", "a b c")
	})
}

func TestAHostNameDoesNotContradictAnAddress(t *testing.T) {
	play(t, func(w *world) {
		w.hook(hooked{instead: func(s *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			w.Cloud.AddLoadBalancer(s)
			return &v1.LoadBalancerStatus{Ingress: []v1.LoadBalancerIngress{{Hostname: "lb.example.com"}}}, true
		}})
		w.serve("web")
		w.Pass(time.Hour)
		w.WantCalls(4, get)
		w.WantEvents(0, "Warning")
	})
}

func TestChecksArePaced(t *testing.T) {
	play(t, func(w *world) {
		w.opts.CheckPeriod = time.Second
		w.serve(rig.Names("web", 20)...)
		w.Pass(10 * time.Minute)
		w.WantCalls(120, get)
	})
}

func TestAGetThatNeverFindsABalancerSaysNothing(t *testing.T) {
	play(t, func(w *world) {
		w.opts.RepairLoadBalancers = true
		w.inject(fake.Fault{KnowsNobody: true}, get)
		w.serve("web")
		w.Pass(time.Hour)
		w.join("c")
		w.Pass(3 * time.Second)
		w.wantBackends("web", "a b c")
		w.wantCondition("web", "Ready", "")
		w.WantCalls(0, ensure)
		w.delete("web")
		w.Within(0, 3*time.Second, "web is gone", w.isGone("web"))
		w.wantBalancers(0)
		w.WantEvents(0, "Warning")
	})
}

func TestAGetThatNeverShowsTheAddressSaysNothingOfIt(t *testing.T) {
	play(t, func(w *world) {
		w.hook(hooked{instead: func(s *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			w.Cloud.AddLoadBalancer(s)
			return new(fake.LoadBalancer{Address: "192.0.2.1"}.Status()), true
		}})
		w.serve("web")
		w.Pass(time.Hour)
		w.WantEvents(0, "Warning")
		w.Cloud.RemoveLoadBalancer(w.service("web"))
		w.Pass(16 * time.Minute)
		w.wantCondition("web", "Missing", "")
	})
}

func TestAGetThatLagsBehindTheCreateStillNoticesALoss(t *testing.T) {
	play(t, func(w *world) {
		w.inject(fake.Fault{KnowsNobody: true, For: 20 * time.Second}, get)
		w.serve("web")
		w.Pass(time.Minute)
		w.Cloud.RemoveLoadBalancer(w.service("web"))
		w.Pass(16 * time.Minute)
		w.wantCondition("web", "Missing", "")
	})
}

func TestAnEditMayMakeABalancerThatGetsDoNotFind(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{KnowsNobody: true}, get)
		w.edit("web", withAnnotation("another kind"))
		w.Pass(time.Hour)
		w.wantCondition("web", "Ready", "")
	})
}
