package loadbalancers_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/loadbalancers"
)

func TestTheLifeOfABalancer(t *testing.T) {
	play(t, func(w *world) {
		w.start()
		w.create("web")
		w.Pass(time.Second)
		w.wantCondition("web", "Provisioning", "")
		w.WantMetric(1, "ccmkit_load_balancers", "pending")
		w.Within(time.Second, time.Second, "web is served", w.isServed("web"))
		w.wantCondition("web", "Ready", "")
		w.WantMetric(1, "ccmkit_load_balancers", "ready")
		w.WantWrites(2)

		w.edit("web", withPort(443))
		w.Within(2*time.Second, 3*time.Second, "the port changed", func() bool { return w.balancer("web").Ports[0] == 443 })
		w.join("c")
		w.Pass(2 * time.Second)
		w.wantBackends("web", "a b c")
		w.WantMetric(1, "service_controller_loadbalancer_sync_total")

		w.delete("web")
		w.Within(2*time.Second, 3*time.Second, "web is gone", w.isGone("web"))
		w.wantBalancers(0)
		w.WantMetric(0, "ccmkit_load_balancers")
		w.WantEvents(2, "EnsuringLoadBalancer")
		w.WantEvents(2, "EnsuredLoadBalancer")
		for _, reason := range []string{"UpdatedLoadBalancer", "DeletingLoadBalancer", "DeletedLoadBalancer"} {
			w.WantEvents(1, reason)
		}
		w.WantEvents(0, "Warning")
	})
}

func TestAnIdleDayWritesNothing(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web", "api")
		w.edit("web", func(s *v1.Service) {
			s.Labels, s.Spec.Selector = map[string]string{"a": "b"}, map[string]string{"c": "d"}
		})
		w.Pass(24 * time.Hour)
		w.WantCalls(0, ensure, update, remove)
		w.AtMost("checks", w.Cloud.CallCount(get), 2*96)
		w.Want("requests", w.Client.RequestCount(), 0)
		w.start()
		w.Pass(time.Hour)
		w.WantWrites(0)
	})
}

func TestEachEditThatStockHeedsIsEnsured(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		for i, edit := range []func(*v1.Service){
			withAnnotation("x"),
			func(s *v1.Service) { s.Spec.Ports[0].NodePort = 30000 },
			func(s *v1.Service) { s.Spec.Ports[0].AppProtocol = new("h2") },
			func(s *v1.Service) { s.Spec.LoadBalancerSourceRanges = []string{"10.0.0.0/8"} },
			func(s *v1.Service) { s.Spec.LoadBalancerIP = "192.0.2.1" },
			func(s *v1.Service) { s.Spec.ExternalIPs = []string{"192.0.2.2"} },
			func(s *v1.Service) { s.Spec.SessionAffinity = v1.ServiceAffinityClientIP },
			func(s *v1.Service) { s.Spec.SessionAffinityConfig = &v1.SessionAffinityConfig{} },
			func(s *v1.Service) { s.Spec.ExternalTrafficPolicy = v1.ServiceExternalTrafficPolicyLocal },
			func(s *v1.Service) { s.Spec.HealthCheckNodePort = 30001 },
			func(s *v1.Service) { s.Spec.IPFamilies = []v1.IPFamily{v1.IPv4Protocol, v1.IPv6Protocol} },
		} {
			w.edit("web", edit)
			w.Pass(3 * time.Second)
			w.WantCalls(i+1, ensure)
		}
	})
}

func TestAnotherTypeLosesItsBalancer(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.edit("web", withType(v1.ServiceTypeClusterIP))
		w.Pass(time.Minute)
		w.wantBalancers(0)
		if s := w.service("web"); len(s.Finalizers)+len(s.Status.Conditions)+len(s.Status.LoadBalancer.Ingress) > 0 {
			w.Errorf("web is left with %v and %v", s.Finalizers, s.Status)
		}
		w.WantCalls(1, remove)

		// It changes its mind while the delete runs.
		w.edit("web", withType(v1.ServiceTypeLoadBalancer))
		w.Pass(time.Minute)
		w.edit("web", withType(v1.ServiceTypeClusterIP))
		w.Pass(time.Second)
		w.edit("web", withType(v1.ServiceTypeLoadBalancer))
		w.Within(0, 4*time.Second, "web is served", w.isServed("web"))
		w.Want("finalizers", len(w.service("web").Finalizers), 1)
		w.WantEvents(0, "Warning")
	})
}

func TestNewChangedAndDeletedServicesGoFirst(t *testing.T) {
	play(t, func(w *world) {
		w.inherit(rig.Names("old", 50)...)
		w.start()
		w.Pass(5 * time.Second)
		w.create("new")
		w.Within(0, 4*time.Second, "new is served", w.isServed("new"))
		w.delete("old0")
		w.Within(0, 4*time.Second, "old0 is gone", w.isGone("old0"))
		w.edit("old1", withPort(443))
		w.Within(0, 4*time.Second, "old1 is edited", func() bool { return w.balancer("old1").Ports[0] == 443 })
		w.join("c")
		w.Pass(52 * time.Second)
		w.wantBackends("old2", "a b c")
		w.Pass(time.Minute)
		w.WantMetric(50, "ccmkit_load_balancers", "ready")
		w.WantEvents(50, "EnsuredLoadBalancer")
	})
}

func TestANewServiceOvertakesThoseThatFail(t *testing.T) {
	play(t, func(w *world) {
		w.inject(fake.Fault{Latency: 8 * time.Second, Err: errBroken, When: func(c fake.Call) bool { return c.Targets[0] < "default/n" }}, ensure)
		w.start()
		for _, name := range rig.Names("broken", 30) {
			w.create(name)
		}
		for _, name := range rig.Names("new", 20) { // At each phase of first attempts and retries.
			w.Pass(21 * time.Second)
			w.create(name)
			w.Await(12100*time.Millisecond, name+" is served", w.isServed(name))
		}
	})
}

func TestTheRecheckIsSlowAndStartsWithTheLatestEdit(t *testing.T) {
	play(t, func(w *world) {
		w.opts.Workers = 40
		w.inherit(rig.Names("old", 30)...)
		w.edit("old7", withPort(443))
		w.start()
		w.Pass(2500 * time.Millisecond)
		w.WantCalls(3, ensure)
		w.Want("old7's port", int(w.balancer("old7").Ports[0]), 443)
		w.Pass(time.Minute)
		w.WantCalls(30, ensure)
	})
}

func TestOverlapIsStocks(t *testing.T) {
	for _, workers := range []int{1, 3} {
		play(t, func(w *world) {
			w.opts.Workers = workers
			names := rig.Names("web", 8)
			w.serve(names...)
			for i, node := range rig.Names("node", 30) {
				w.join(node)
				w.edit(names[i%8], withPort(int32(1000+i)))
				w.Pass(300 * time.Millisecond)
			}
			w.Pass(time.Minute)
			w.Want("ensures at once", w.peak(ensure), workers)
			w.AtMost("updates at once", w.peak(update), workers)
			for _, name := range names {
				w.Want(name+"'s backends", len(w.balancer(name).Backends), 32)
			}
		})
	}
}

func TestASlowCreateEndsAndHoldsUpNoUpdate(t *testing.T) {
	play(t, func(w *world) {
		w.serve("web")
		w.inject(fake.Fault{Target: "slow", Latency: 25 * time.Minute}, ensure)
		w.create("slow")
		w.Pass(time.Minute)
		w.join("c")
		w.Pass(2 * time.Second)
		w.wantBackends("web", "a b c")
		w.Within(23*time.Minute, 25*time.Minute, "slow is served", w.isServed("slow"))
		w.wantBackends("slow", "a b c")
		w.WantCalls(1, ensure)
	})
}

func TestClasses(t *testing.T) {
	play(t, func(w *world) {
		w.opts.Classes = []string{" example.com/ours"}
		w.create("plain")
		w.create("ours", withClass("example.com/ours"))
		theirs := w.create("theirs", withClass("example.com/theirs"), withFinalizer(finalizer), withAddress)
		w.start()
		w.Within(0, 5*time.Second, "both are served", func() bool { return w.isServed("plain")() && w.isServed("ours")() })
		w.join("c")
		w.Pass(time.Hour)
		w.wantBalancers(2)
		if now := w.service("theirs"); now.ResourceVersion != theirs.ResourceVersion {
			w.Errorf("another class's Service became %v", now)
		}
		// As in stock, the finalizer must not hold it for ever.
		w.delete("theirs")
		w.Within(0, time.Second, "theirs is gone", w.isGone("theirs"))
		w.WantCalls(0, remove)
	})
}

func TestADryRunChangesNothing(t *testing.T) {
	play(t, func(w *world) {
		w.opts.DryRun, w.opts.RepairLoadBalancers = true, true
		w.inherit("kept", "doomed", "lost")
		w.start()
		w.Pass(time.Minute)
		w.create("new")
		w.delete("doomed")
		w.edit("kept", withoutFinalizers)
		w.Pass(time.Minute)
		w.WantEvents(1, "new", "(dry run) Would ensure")
		w.WantEvents(1, "doomed", "(dry run) Would delete")
		w.WantEvents(2, "")
		w.join("c")
		w.Cloud.RemoveLoadBalancer(w.service("lost"))
		w.Pass(time.Hour)
		w.WantEvents(1, "kept", "(dry run) Would update")
		w.WantCalls(0, ensure, update, remove)
		w.WantWrites(0)
	})
}

func TestNewExplainsWhatIsWrong(t *testing.T) {
	r := rig.New(t, fake.CloudOptions{})
	core := informers.NewSharedInformerFactory(r.Client, 0).Core().V1()
	for phrase, opts := range map[string]loadbalancers.Options{
		"Workers is -1":            {Workers: -1},
		"CheckPeriod is -1s":       {CheckPeriod: -time.Second},
		`"a b" is not the name of`: {Classes: []string{"a b"}},
		"with no value":            {NodeLabels: []string{"pool=x"}},
	} {
		_, err := loadbalancers.New(r.Client, core.Services(), core.Nodes(), r.Cloud, opts)
		r.WantError(err, nil, phrase)
	}
	_, err := loadbalancers.New(r.Client, nil, core.Nodes(), r.Cloud, loadbalancers.Options{})
	r.WantError(err, nil, "informer is nil")
	_, err = loadbalancers.New(r.Client, core.Services(), core.Nodes(), bare{r.Cloud}, loadbalancers.Options{})
	r.WantError(err, errors.ErrUnsupported, "has no load balancers")
}

type bare struct{ cloudprovider.CloudProvider }

func (bare) Capabilities() cloudprovider.Capabilities { return cloudprovider.Capabilities{} }

func TestARoleWithoutGetIsEnough(t *testing.T) {
	play(t, func(w *world) {
		w.Client.Inject(fake.APIFault{Verbs: []fake.Verb{fake.Get}, Err: errForbidden})
		w.serve("web")
		w.edit("web", withFinalizer("example.com/other"))
		w.delete("web")
		w.Pass(time.Minute)
		w.wantBalancers(0)
		if left := w.service("web").Finalizers; !slices.Equal(left, []string{"example.com/other"}) {
			w.Errorf("web has the finalizers %v", left)
		}
		w.WantEvents(0, "Warning")
	})
}
