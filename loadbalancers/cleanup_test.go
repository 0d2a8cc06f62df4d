package loadbalancers_test

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
)

func TestNoUpdateFollowsTheStartOfADeletion(t *testing.T) {
	play(t, func(w *world) {
		names := rig.Names("web", 5)
		w.serve(names...)
		w.join("c")
		w.Pass(1500 * time.Millisecond)
		for _, name := range names {
			w.delete(name)
		}
		w.Pass(time.Minute)
		w.WantCalls(1, update)
		w.wantBalancers(0)
	})
}

func TestAServiceThatIsDeletedDuringItsCreate(t *testing.T) {
	play(t, func(w *world) {
		w.start()
		w.create("web")
		w.Pass(time.Second)
		w.delete("web")
		w.Within(3*time.Second, 4*time.Second, "web is gone", w.isGone("web"))
		w.wantBalancers(0)
	})
}

func TestAHalfBuiltBalancerIsDeleted(t *testing.T) {
	for name, leave := range map[string]func(*world){
		"by a create": func(w *world) {
			w.inject(fake.Fault{Err: errBroken}, ensure)
			w.serve("web")
			w.Cloud.HalfBuildLoadBalancer(w.service("web"))
			w.delete("web")
		},
		"by stock": func(w *world) {
			w.Cloud.HalfBuildLoadBalancer(w.create("web", withFinalizer(finalizer)))
			w.delete("web")
			w.start()
		},
		"by a delete that was cut short": func(w *world) {
			w.inherit("web")
			w.delete("web")
			w.start()
			w.Pass(time.Second)
			w.Cloud.HalfBuildLoadBalancer(w.service("web"))
			w.start()
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				leave(w)
				w.inject(fake.Fault{Err: errBroken, For: 3 * time.Minute}, remove)
				w.Within(0, 4*time.Minute, "web is gone", w.isGone("web"))
				w.wantBalancers(0)
			})
		})
	}
}

func TestTheFinalizerStaysWhileDeletesFail(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		mend := w.inject(fake.Fault{Err: errBroken}, remove)
		w.delete("web")
		w.Pass(time.Hour)
		w.wantCondition("web", "DeleteFailed", errBroken.Error())
		w.WantWrites(2)
		mend()
		w.Within(0, 33*time.Second, "web is gone", w.isGone("web"))
	})
}

// Stock never sends these deletes, so under it the Service would go.
func TestADeleteOfNothingThatFailsHoldsNoServiceForEver(t *testing.T) {
	for err, want := range map[error]struct {
		after    time.Duration
		warnings int
	}{errBroken: {5 * time.Minute, 1}, cloudprovider.ErrNotFound: {}} {
		play(t, func(w *world) {
			w.inject(fake.Fault{Err: err}, ensure, remove)
			w.serve("web")
			w.delete("web")
			w.Within(want.after, want.after+40*time.Second, "web is gone", w.isGone("web"))
			w.WantEvents(want.warnings, "Warning", "LoadBalancerAbandoned")
		})
	}
}

func TestABalancerThatIsImplementedElsewhere(t *testing.T) {
	for _, restart := range []bool{false, true} {
		play(t, func(w *world) {
			w.inject(fake.Fault{Err: cloudprovider.ErrImplementedElsewhere}, ensure, update)
			w.serve("web")
			service := w.service("web")
			w.Want("finalizers", len(service.Finalizers), 1)
			w.Want("conditions", len(service.Status.Conditions), 0)
			withAddress(service)
			rig.Must(w.services().UpdateStatus(w.Context(), service, metav1.UpdateOptions{}))
			w.join("c")
			w.Pass(time.Hour)
			w.WantCalls(1)
			w.WantWrites(0)
			w.WantEvents(1, "")

			if restart {
				w.Stop()
			}
			w.delete("web")
			if restart {
				w.start()
			}
			w.Within(0, time.Second, "web is gone", w.isGone("web"))
			w.WantCalls(0, remove)
		})
	}
}

func TestAFinalizerThatIsTakenOffIsPutBack(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{Hang: true}, ensure)
		w.create("stuck")
		w.Pass(time.Second)
		w.edit("web", withoutFinalizers)
		w.Within(0, 0, "it is back", func() bool { return len(w.service("web").Finalizers) == 1 })
		for range 600 {
			w.edit("web", withoutFinalizers)
			w.Pass(100*time.Millisecond + time.Microsecond)
		}
		w.AtMost("writes in a minute's fight", w.Writes(), 15)
		w.WantCalls(1, ensure)
	})
}

func TestAServiceThatGoesWithoutItsFinalizerKeepsItsBalancer(t *testing.T) {
	for _, held := range [][]string{nil, {"example.com/other"}} {
		play(t, func(w *world) {
			w.serve("web")
			w.StallWatch("services", time.Second)
			w.edit("web", func(s *v1.Service) { s.Finalizers = held })
			w.delete("web")
			w.Pass(time.Hour)
			w.wantBalancers(1)
			w.WantCalls(0)
			w.AtMost("writes", w.Writes(), 1)
			w.WantEvents(1, "Warning", "LoadBalancerAbandoned", "default/web", "198.18.0.1")
			w.WantMetric(1, "ccmkit_load_balancers_abandoned_total", "default", "web")
		})
	}
}

func TestATerminatingServiceGetsNoFinalizerAndNoBalancer(t *testing.T) {
	play(t, func(w *world) {
		w.create("web", withFinalizer("example.com/other"))
		w.delete("web")
		w.start()
		w.edit("web", withPort(443))
		w.Pass(time.Hour)
		w.WantCalls(0)
		w.WantWrites(0)
	})
}

func TestANamesakeInheritsNothing(t *testing.T) {
	play(t, func(w *world) {
		w.start()
		w.create("web")
		w.Pass(time.Second)
		w.StallWatch("services", time.Minute)
		w.edit("web", withoutFinalizers)
		w.delete("web")
		theirs := w.create("web", withClass("example.com/theirs"), withAddress)
		w.Pass(time.Hour)
		if now := w.service("web"); now.ResourceVersion != theirs.ResourceVersion {
			w.Errorf("the namesake became %v", now)
		}
		w.WantCalls(1)
		w.WantEvents(1, "LoadBalancerAbandoned")
	})
}

func TestAPatchLandsOnNoNamesake(t *testing.T) {
	play(t, func(w *world) {
		w.start()
		w.create("web")
		w.Pass(time.Second)
		w.Before(fake.Patch, "services", func() {
			w.edit("web", withoutFinalizers)
			w.delete("web")
			w.create("web")
		})
		w.Pass(2 * time.Second)
		w.Want("addresses", len(w.service("web").Status.LoadBalancer.Ingress), 0)
		w.Within(0, 2*time.Second, "the namesake is served", w.isServed("web"))
	})
}

func TestAStaleCacheNeitherDeletesNorLeaks(t *testing.T) {
	play(t, func(w *world) {
		w.serve("kept", "doomed")
		w.inject(fake.Fault{Target: "slow", Latency: time.Minute}, ensure)
		w.create("slow")
		w.Pass(time.Second)
		w.edit("kept", withType(v1.ServiceTypeClusterIP))
		w.edit("doomed", withPort(443))
		w.Pass(time.Second)

		w.StallWatch("services", time.Hour)
		w.edit("kept", withType(v1.ServiceTypeLoadBalancer))
		w.Cloud.RemoveLoadBalancer(w.service("doomed")) // As another process would.
		w.edit("doomed", withoutFinalizers)
		w.delete("doomed")
		w.Pass(2 * time.Hour)
		w.WantCalls(0, remove)
		w.wantBalancers(2)
	})
}

func TestAProcessThatWasFrozenDeletesNothingOnOldFacts(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.Before(fake.Patch, "services", w.Freeze)
		w.edit("web", withType(v1.ServiceTypeClusterIP))
		w.Pass(time.Minute)
		w.edit("web", withType(v1.ServiceTypeLoadBalancer))
		w.Wake(time.Minute)
		w.Pass(time.Hour)
		w.WantCalls(0, remove)
		w.wantCondition("web", "Ready", "")
	})
}

func TestAProcessThatWasFrozenKeepsTheFinalizerOfANewBalancer(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{Times: 1, When: func(fake.Call) bool { w.Freeze(); return true }}, remove)
		w.edit("web", withType(v1.ServiceTypeClusterIP))
		w.Pass(time.Minute)
		w.edit("web", withType(v1.ServiceTypeLoadBalancer))
		w.Cloud.AddLoadBalancer(w.service("web")) // As its successor would.
		w.delete("web")
		w.Wake(time.Minute)
		w.Within(0, time.Minute, "web is gone", w.isGone("web"))
		w.wantBalancers(0)
	})
}

func TestABalancerThatAnotherProcessHalfBuiltIsDeleted(t *testing.T) {
	for name, before := range map[string]func(*world){
		"a new Service": func(w *world) {
			w.start()
			w.Pass(time.Second)
			w.Freeze()
			w.create("web")
		},
		"a Service that this process has cleaned up": func(w *world) {
			w.serve("web")
			w.edit("web", withType(v1.ServiceTypeClusterIP))
			w.Pass(time.Minute)
			w.Freeze()
			w.edit("web", withType(v1.ServiceTypeLoadBalancer))
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *world) {
				before(w)
				w.edit("web", withFinalizer(finalizer))
				w.Cloud.HalfBuildLoadBalancer(w.service("web"))
				w.delete("web")
				w.Pass(time.Minute)
				w.Wake(0)
				w.Within(0, time.Minute, "web is gone", w.isGone("web"))
				w.wantBalancers(0)
			})
		})
	}
}
