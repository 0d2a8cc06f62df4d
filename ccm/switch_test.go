package ccm_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	clienttesting "k8s.io/client-go/testing"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	featuregatetesting "k8s.io/component-base/featuregate/testing"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"
	"k8s.io/controller-manager/pkg/features"
	"k8s.io/klog/v2"
	"k8s.io/klog/v2/ktesting"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/access"
)

// vendorsOwn stands for a constructor that hides some Nodes from stock's controller.
func vendorsOwn(app.ControllerInitContext, *config.CompletedConfig, k8scloud.Interface) app.InitFunc {
	return func(context.Context, controllerapp.ControllerContext) (controller.Interface, bool, error) {
		return nil, true, nil
	}
}

func TestAVendorsOwnConstructorStays(t *testing.T) {
	for _, key := range []string{names.CloudNodeLifecycleController, "cloud-node-lifecycle"} {
		theirs := stock()
		delete(theirs, names.CloudNodeLifecycleController)
		theirs[key] = app.ControllerInitFuncConstructor{Constructor: vendorsOwn}

		log := ktesting.NewLogger(t, ktesting.NewConfig(ktesting.BufferLogs(true)))
		klog.SetLoggerWithOptions(log, klog.ContextualLogger(true))
		constructors := ccm.Replace(theirs, ccm.Options{})
		klog.ClearLogger()
		logged := log.GetSink().(ktesting.Underlier).GetBuffer().String()
		if strings.Count(logged, "hand it over") != 1 || !strings.Contains(logged, key) {
			t.Errorf("want one line that says how to hand %s over, got %q", key, logged)
		}

		withRig(t, func(r *rig) {
			r.start(constructors)
			r.join("a", "10.244.0.0/24")
			r.join("b", "10.244.1.0/24")
			pass(time.Minute)
			r.lose("a", fake.Terminated)
			pass(10 * time.Minute)
			if _, started := r.started[key]; !started || r.node("a") == nil || len(r.node("b").Spec.Taints) > 0 {
				r.t.Errorf("want theirs started, a kept and b initialized; started %v, and a is %v", r.started, r.node("a"))
			}
		})
	}
}

func TestAFlagWhoseControllerIsOffIsRefused(t *testing.T) {
	const noLifecycle, noRoutes = "--controllers=*,-" + names.CloudNodeLifecycleController, "--controllers=*,-" + names.NodeRouteController
	for name, tc := range map[string]struct {
		edit func(*rig, ccm.Constructors)
		// The first is the flag that has no effect.
		args     []string
		accepted bool
	}{
		"fencing":            {args: []string{"--fence-dead-nodes", noLifecycle}},
		"a deletion delay":   {args: []string{"--node-deletion-min-age=1m", noLifecycle}},
		"schemes":            {args: []string{"--provider-id-schemes=x", noLifecycle}},
		"taints":             {args: []string{"--manage-node-taints"}},
		"a grace period":     {args: []string{"--node-monitor-grace-period=1m"}},
		"the attacher":       {args: []string{"--volume-attacher-name=x", "--controllers=*," + ccm.MultiAttachController}},
		"the lag":            {args: []string{"--volume-max-lag=1m"}},
		"route writes":       {args: []string{"--route-max-in-flight=1", noRoutes}},
		"in a dry run":       {args: []string{"--manage-node-taints", "--dry-run"}},
		"none of ours is on": {args: []string{"--exclude-nodes=a=b", "--controllers=theirs"}},
		"the vendor's own": {args: []string{"--fence-dead-nodes"}, edit: func(_ *rig, c ccm.Constructors) {
			c[names.CloudNodeLifecycleController] = c["theirs"]
		}},
		"not in the map": {args: []string{"--fence-dead-nodes"}, edit: func(_ *rig, c ccm.Constructors) {
			delete(c, names.CloudNodeLifecycleController)
		}},
		"a default, spelt out": {args: []string{"--fence-dead-nodes=false", noLifecycle}, accepted: true},
		"upstream's own":       {args: []string{"--concurrent-node-lifecycle-syncs=2", noLifecycle}, accepted: true},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				theirs := stock()
				theirs["theirs"] = app.ControllerInitFuncConstructor{Constructor: vendorsOwn}
				if tc.edit != nil {
					tc.edit(r, theirs)
				}
				err := r.tryStart(r.parse(theirs, tc.args...))
				flag, _, _ := strings.Cut(tc.args[0], "=")
				elects := r.config.ComponentConfig.Generic.LeaderElection.LeaderElect
				if tc.accepted {
					if err != nil || !elects {
						r.t.Errorf("got %v, and leader election is %v", err, elects)
					}
				} else if err == nil || !strings.Contains(err.Error(), flag) || len(r.started) > 0 || elects {
					r.t.Errorf("got %v, started %v, and leader election is %v", err, slices.Sorted(maps.Keys(r.started)), elects)
				}
			})
		})
	}
}

func TestAFlagWhoseControllerHasNothingToDoIsRefused(t *testing.T) {
	for _, flag := range []string{"--fence-dead-nodes", "--route-max-in-flight=1"} {
		withRig(t, func(r *rig) {
			r.provider = bare{r.provider}
			name, _, _ := strings.Cut(flag, "=")
			if err := r.tryStart(r.parse(stock(), flag)); err == nil || !strings.Contains(err.Error(), name) {
				r.t.Errorf("%s: got %v", flag, err)
			}
		})
	}
}

func TestTheLifecycleFlagsWorkOnThisMinor(t *testing.T) {
	t.Run("period", func(t *testing.T) {
		lookups := func(period string) (n int) {
			withRig(t, func(r *rig) {
				r.provider = upstream.To(r.cloud)
				r.start(r.parse(stock(), "--controllers="+names.CloudNodeLifecycleController, "--node-monitor-period="+period))
				r.addSilent("a", fake.Running)
				pass(time.Hour)
				n = r.cloud.CallCount(fake.LookupInstances)
			})
			return n
		}
		if often, seldom := lookups("10s"), lookups("100s"); seldom == 0 || often < 4*seldom {
			t.Errorf("%d lookups at 10s and %d at 100s", often, seldom)
		}
	})
	t.Run("syncs", func(t *testing.T) {
		withRig(t, func(r *rig) {
			cloud := &slowLookups{vendor: &vendor{}}
			r.provider = cloud
			for _, name := range strings.Split("abcdefgh", "") {
				r.addSilent(name, fake.Running)
			}
			r.start(r.parse(stock(), "--controllers="+names.CloudNodeLifecycleController, "--concurrent-node-lifecycle-syncs=2"))
			pass(500 * time.Millisecond)
			if got := cloud.begun.Load(); got != 2 {
				r.t.Errorf("%d lookups at once, want 2", got)
			}
			r.stop()
			pass(time.Minute) // The vendor's calls go on.
		})
	})
}

type slowLookups struct {
	*vendor
	begun atomic.Int32
}

func (s *slowLookups) InstancesV2() (k8scloud.InstancesV2, bool) { return s, true }

func (s *slowLookups) InstanceExists(context.Context, *v1.Node) (bool, error) {
	s.begun.Add(1)
	time.Sleep(time.Second)
	return true, nil
}

// addSilent adds a Node whose kubelet is not heard, and a machine in the given state.
func (r *rig) addSilent(name string, state fake.State) {
	r.cluster.Add(r.cloud.AddInstance(fake.Instance{Name: name}).Node())
	r.lose(name, state)
}

// findsNothing is a provider whose cloud has no machines.
type findsNothing struct{ *vendor }

func (f findsNothing) InstancesV2() (k8scloud.InstancesV2, bool)            { return f, true }
func (findsNothing) InstanceExists(context.Context, *v1.Node) (bool, error) { return false, nil }

func TestARemedyNamesWhatThisManagerHas(t *testing.T) {
	const option, flag = "option ProviderIDSchemes", "flag --provider-id-schemes"
	for want, wrong := range map[string]string{option: "--provider-id-schemes", flag: option} {
		withRig(t, func(r *rig) {
			r.provider = findsNothing{&vendor{}}
			r.config.ComponentConfig.Generic.Controllers = []string{names.CloudNodeLifecycleController}
			r.addSilent("a", fake.Running) // Its provider ID has another's scheme.
			if want == flag {
				r.start(r.extend(stock()))
			} else {
				r.start(ccm.Replace(stock(), ccm.Options{}))
			}
			pass(10 * time.Minute)
			var said string
			for _, event := range r.events() {
				said += event.Message + "\n"
			}
			if !strings.Contains(said, want) || strings.Contains(said, wrong) {
				r.t.Errorf("want a remedy with %q, got:\n%s", want, said)
			}
		})
	}
}

func TestTheDeletionDelaysCanBeSet(t *testing.T) {
	for name, tc := range map[string]struct {
		opts  ccm.Options
		flag  string
		state fake.State
	}{
		"confirmation": {ccm.Options{ConfirmAfter: 20 * time.Minute}, "--node-deletion-confirm-after=20m", fake.Terminated},
		"age":          {ccm.Options{MinNodeAge: 20 * time.Minute}, "--node-deletion-min-age=20m", fake.Vanished},
	} {
		for _, byFlag := range []bool{false, true} {
			withRig(t, func(r *rig) {
				r.provider = upstream.To(r.cloud)
				r.join("witness", "10.244.0.0/24")
				r.addSilent("a", tc.state)
				if byFlag {
					r.start(r.extend(stock(), tc.flag))
				} else {
					r.start(ccm.Replace(stock(), tc.opts))
				}
				pass(19 * time.Minute)
				early := r.node("a") == nil
				pass(3 * time.Minute)
				if late := r.node("a") == nil; early || !late {
					r.t.Errorf("%s (by flag: %v): deleted before the delay: %v, and after it: %v", name, byFlag, early, late)
				}
			})
		}
	}
}

func TestAnOptionThatIsOutOfRangeReachesItsController(t *testing.T) {
	for _, flag := range []string{"--node-deletion-unwitnessed-interval=-7s", "--route-max-in-flight=-7"} {
		withRig(t, func(r *rig) {
			if err := r.tryStart(r.extend(stock(), flag)); err == nil || !strings.Contains(err.Error(), "-7") {
				r.t.Errorf("%s: got %v", flag, err)
			}
		})
	}
}

func TestMaxInFlightCapsRouteWrites(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		cloud.onCreate = func(*k8scloud.Route) error {
			time.Sleep(10 * time.Second)
			return nil
		}
		b.join(10)
		b.start(ccm.Replace(stock(), ccm.Options{RouteMaxInFlight: 2}), cloud)
		pass(9 * time.Second)
		if creates, _ := cloud.writes(); creates != 2 {
			b.t.Errorf("%d creates at once, want 2", creates)
		}
	})
}

func TestTheWatchBasedGateStopsIdleListings(t *testing.T) {
	featuregatetesting.SetFeatureGateDuringTest(t, utilfeature.DefaultFeatureGate,
		features.CloudControllerManagerWatchBasedRoutesReconciliation, true)
	for flag, want := range map[string][2]int{"--cluster-name=prod": {0, 1}, "--route-reconciliation-period=5m": {10, 15}} {
		withRig(t, func(r *rig) {
			r.start(r.parse(stock(), flag))
			r.join("a", "10.244.0.0/24")
			pass(30 * time.Minute)
			for range 4 {
				before := r.cloud.CallCount(fake.ListRoutes)
				pass(time.Hour)
				if got := r.cloud.CallCount(fake.ListRoutes) - before; got < want[0] || got > want[1] {
					r.t.Errorf("%s: %d listings in an idle hour, want %d to %d", flag, got, want[0], want[1])
				}
			}
		})
	}
}

func TestAnAttacherThatTheCloudDeniesDoesNotStart(t *testing.T) {
	for fault, starts := range map[error]bool{cloudprovider.ErrDenied: false, cloudprovider.ErrThrottled: true} {
		withRig(t, func(r *rig) {
			r.provider = upstream.To(r.cloud)
			r.cloud.Inject(fake.Fault{Err: fault})
			err := r.tryStart(r.parse(stock(), "--controllers="+ccm.VolumeAttachmentController, "--volume-attacher-name=x"))
			if (err == nil) != starts {
				r.t.Errorf("with %v: got %v", fault, err)
			}
		})
	}
}

func TestEachKindIsWatchedOnce(t *testing.T) {
	withRig(t, func(r *rig) {
		r.provider = upstream.To(r.cloud)
		r.start(r.parse(stock(), "--fence-dead-nodes", "--volume-attacher-name=x",
			"--controllers="+strings.Join([]string{"*", ccm.NodeHealthController, ccm.VolumeAttachmentController, ccm.MultiAttachController}, ",")))
		pass(time.Minute)
		watches := map[string]int{}
		for _, client := range r.clients {
			for _, req := range client.Requests(fake.Watch) {
				// A check of access asks for one name, and stops at once.
				if selector := req.Action.(clienttesting.WatchAction).GetWatchRestrictions().Fields; !strings.Contains(selector.String(), access.Nobody) {
					watches[req.Resource]++
				}
			}
		}
		// Nodes come from the manager's own factory.
		want := map[string]int{"pods": 1, "leases": 1, "persistentvolumes": 1, "persistentvolumeclaims": 1, "volumeattachments": 1, "csinodes": 1}
		if !maps.Equal(watches, want) {
			r.t.Errorf("got the watches %v, want %v", watches, want)
		}
	})
}
