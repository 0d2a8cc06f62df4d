package loadbalancers_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestAFailingServiceSaysWhyAndBacksOff(t *testing.T) {
	play(t, func(w *world) {
		mend := w.inject(fake.Fault{Err: fmt.Errorf("%w\n\x1b[2J", errBroken)}, ensure)
		w.serve("web")
		w.wantCondition("web", "EnsureFailed", errBroken.Error()+` \x1b[2J`)
		w.WantMetric(1, "ccmkit_load_balancers", "failing")
		w.WantMetric(1, "ccmkit_cloud_calls_total", "EnsureLoadBalancer", "fake", "error")
		w.Pass(time.Hour)
		w.WantCalls(16, ensure)
		w.WantEvents(17, "Warning", "SyncLoadBalancerFailed", errBroken.Error())
		w.WantWrites(0)
		mend()
		w.edit("web", withPort(443))
		w.Within(0, 2*time.Second, "web is served", w.isServed("web"))
	})
}

func TestARetryErrorIsHonoredFromEveryCall(t *testing.T) {
	for operation, provoke := range map[fake.Operation]func(*world){
		ensure: func(w *world) { w.edit("web", withPort(443)) },
		update: func(w *world) { w.join("c") },
		remove: func(w *world) { w.delete("web") },
		get:    func(w *world) { w.create("web2", withClass("x"), withFinalizer(finalizer)); w.delete("web2") },
	} {
		t.Run(string(operation), func(t *testing.T) {
			play(t, func(w *world) {
				w.hook(hooked{})
				w.serve("web")
				w.inject(fake.Fault{Err: api.NewRetryError("busy", 100*time.Second), Times: 1}, operation)
				provoke(w)
				w.Pass(10 * time.Second)
				w.create("other")
				w.Within(0, 2*time.Second, "other is served", w.isServed("other"))
				w.Pass(2 * time.Minute)
				isOthers := func(c fake.Call) bool { return c.Targets[0] == "default/other" }
				calls := slices.DeleteFunc(w.Cloud.Calls(), isOthers)
				i := slices.IndexFunc(calls, func(c fake.Call) bool { return c.Err != nil })
				if i < 0 || i == len(calls)-1 || calls[i+1].Start.Sub(calls[i].End) != 100*time.Second {
					w.Errorf("got the calls %v, want a repeat after 100 s", calls)
				}
			})
		})
	}
}

func TestABalancerThatIsBeingBuiltIsPolledAheadOfTheRecheck(t *testing.T) {
	play(t, func(w *world) {
		w.inherit(rig.Names("old", 60)...)
		w.start()
		w.Pass(30 * time.Second)
		w.inject(fake.Fault{Target: "new", Err: cloudprovider.RetryLater(errBroken, 5*time.Second), Times: 2}, ensure)
		w.create("new")
		w.Pass(5 * time.Second)
		w.wantCondition("new", "Provisioning", errBroken.Error())
		w.Within(0, 18*time.Second, "new is served", w.isServed("new"))
	})
}

func TestThrottlingSlowsEveryService(t *testing.T) {
	for name, err := range map[string]error{
		"with its kind": cloudprovider.Throttled(errBroken, time.Second), "as a RetryError": api.NewRetryError("slow down", time.Second),
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.opts.Workers = 19
				w.hook(hooked{})
				w.serve(rig.Names("web", 100)...)
				w.Cloud.Inject(fake.Fault{Throttle: rate.NewLimiter(2, 5), Latency: 100 * time.Millisecond, Err: err})
				w.join("c")
				w.Pass(2 * time.Minute)
				w.WantMetric(100, "ccmkit_load_balancers", "ready")
				w.AtMost("calls", w.Cloud.CallCount(), 160)
			})
		})
	}
}

func TestAPauseOfHoursIsCutShort(t *testing.T) {
	play(t, func(w *world) {
		w.inject(fake.Fault{Err: cloudprovider.Throttled(errBroken, 6*time.Hour), Times: 1}, ensure)
		w.serve("web")
		w.WantEvents(1, "Warning", "asked for a pause of 6h")
		w.create("other")
		w.Within(0, 5*time.Minute+5*time.Second, "both are served", func() bool { return w.isServed("web")() && w.isServed("other")() })
		w.WantEvents(1, "Warning")
	})
}

func TestBadAnswersHarmNoOtherService(t *testing.T) {
	for want, answer := range map[string]func() *v1.LoadBalancerStatus{
		"panicked":         func() *v1.LoadBalancerStatus { panic("oops") },
		"neither a status": func() *v1.LoadBalancerStatus { return nil },
	} {
		t.Run(want, func(t *testing.T) {
			play(t, func(w *world) {
				w.hook(hooked{instead: func(s *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, bool) {
					if s.Name == "bad" {
						return answer(), true
					}
					return nil, false
				}})
				w.serve("bad", "good")
				w.wantCondition("bad", "EnsureFailed", want)
				w.wantCondition("good", "Ready", "")
			})
		})
	}
}

func TestACallThatIgnoresItsContextIsNeverOverlapped(t *testing.T) {
	play(t, func(w *world) {
		release := make(chan struct{})
		w.hook(hooked{instead: func(s *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			if s.Name != "bad" {
				return nil, false
			}
			<-release
			return new(w.Cloud.AddLoadBalancer(s, nodes...).Status()), true
		}})
		w.serve("bad")
		w.create("good")
		w.Within(0, 31*time.Minute, "good is served", w.isServed("good"))
		w.delete("bad")
		w.Pass(time.Hour)
		w.wantCondition("bad", "DeleteFailed", "still running")
		close(release)
		w.Within(0, time.Minute, "bad is gone", w.isGone("bad"))
		w.wantBalancers(1)
	})
}

func TestARecheckThatHangsHasAShortDeadline(t *testing.T) {
	play(t, func(w *world) {
		w.inherit("old")
		w.inject(fake.Fault{Target: "old", Hang: true}, ensure)
		w.start()
		w.create("new")
		w.Within(0, 5*time.Minute+3*time.Second, "new is served", w.isServed("new"))
		w.wantCondition("old", "EnsureFailed", "no answer in 5m")
	})
}

func TestAProviderThatEditsItsArgumentsChangesNothing(t *testing.T) {
	play(t, func(w *world) {
		scribble := func(s *v1.Service, nodes []*v1.Node) {
			if s.Name == "bad" {
				s.Spec.Ports[0].Port, s.Finalizers[0] = 1, "scribbled"
				nodes[0].Status.Addresses[0].Address, nodes[1] = "scribbled", nodes[0]
			}
		}
		w.hook(hooked{updated: scribble, instead: func(s *v1.Service, nodes []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			scribble(s, nodes)
			return nil, false
		}})
		w.serve("bad")
		w.join("c")
		w.Pass(time.Minute)
		w.create("good")
		w.Pass(time.Minute)
		w.wantBackends("good", "a b c")
		if address := w.balancer("good").Backends["a"]; address != "10.0.0.1" || w.service("bad").Finalizers[0] != finalizer {
			w.Errorf("good has the backend %s, and bad the finalizers %v", address, w.service("bad").Finalizers)
		}
		w.WantCalls(1, ensure)
	})
}

func TestAProviderThatAnnotatesSettles(t *testing.T) {
	for name, tc := range map[string]struct {
		value   func() string
		err     error
		ensures int
	}{
		"the same value":        {func() string { return "lb-1" }, nil, 2},
		"a new value each time": {func() string { return time.Now().String() }, nil, 7},
		"and fails":             {func() string { return time.Now().String() }, errBroken, 18},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				w.inject(fake.Fault{Err: tc.err, When: func(fake.Call) bool { w.edit("web", withAnnotation(tc.value())); return true }}, ensure)
				w.start()
				w.create("web")
				w.Pass(time.Hour)
				w.AtMost("ensures in an hour", w.Cloud.CallCount(ensure), tc.ensures)
				w.Cloud.ResetCalls()
				w.edit("web", withPort(443))
				w.Pass(time.Second)
				w.WantCalls(1, ensure)
			})
		})
	}
}

func TestAUserWhoKeepsAnnotatingIsHeard(t *testing.T) {
	play(t, func(w *world) {
		var seen string
		w.hook(hooked{instead: func(s *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			seen = s.Annotations["example.com/note"]
			return nil, false
		}})
		w.serve("web")
		for i := range 50 {
			w.edit("web", withAnnotation(fmt.Sprint(i)))
			w.Pass(700 * time.Millisecond)
		}
		w.Within(0, 8*time.Second, "the last edit is ensured", func() bool { return seen == "49" })
	})
}

func TestAnAddressThatTheProvidersAgentWritesStays(t *testing.T) {
	play(t, func(w *world) {
		w.hook(hooked{instead: func(s *v1.Service, _ []*v1.Node) (*v1.LoadBalancerStatus, bool) {
			live := w.service("web")
			withAddress(live)
			rig.Must(w.services().UpdateStatus(w.Context(), live, metav1.UpdateOptions{}))
			return &s.Status.LoadBalancer, true
		}})
		w.serve("web")
		w.Want("addresses", len(w.service("web").Status.LoadBalancer.Ingress), 1)
	})
}

func TestNoBalancerIsMadeWhileTheAPIServerRefusesTheFinalizer(t *testing.T) {
	play(t, func(w *world) {
		w.Client.Inject(fake.APIFault{Verbs: fake.Writes(), Err: errForbidden, For: time.Minute})
		w.serve("web")
		w.WantEvents(1, "Warning", "add the finalizer", "not in the role")
		w.Within(time.Minute, 2*time.Minute, "there is a balancer", func() bool { return len(w.Cloud.LoadBalancers()) > 0 })
	})
}
