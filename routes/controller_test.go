package routes_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/informers"
	k8sfake "k8s.io/client-go/kubernetes/fake"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
	"github.com/ccmkit/ccmkit/routes"
)

func TestJoinCostsOneCreateAndOneNodeWrite(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.startAndSettle()
		w.join("a", cidrA)
		w.routableWithin("a", time.Second)
		w.sleep(2 * time.Minute)
		w.wantCalls(nil, 1)
		w.wantNodeWrites(1)
		if c := nodes.Condition(w.node("a"), v1.NodeNetworkUnavailable); c.Message != "RouteController created a route" {
			w.t.Errorf("the condition's message is %q", c.Message)
		}
	})
}

func TestCreateCarriesTheClusterAndTheNode(t *testing.T) {
	play(t, func(w *world) {
		var got atomic.Pointer[cloudprovider.CreateRouteRequest]
		w.untidy().create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			got.Store(&req)
			return false, nil
		}
		w.join("a", "10.244.1.7/24")
		w.startAndSettle()
		a := w.node("a")
		want := cloudprovider.CreateRouteRequest{ClusterName: "prod", NameHint: string(a.UID), Destination: prefix(cidrA), Target: cloudprovider.TargetOf(a)}
		if fmt.Sprint(*got.Load()) != fmt.Sprint(want) {
			t.Errorf("got %+v, want %+v", *got.Load(), want)
		}
	})
}

func TestForeignRoutesStay(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		vpn := w.machine("vpn")
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix("0.0.0.0/0")})
		w.route("10.244.0.0/15", vpn)
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix("10.50.0.0/24"), Blackhole: true})
		w.route("172.20.0.0/16", vpn)
		w.join("a", cidrA)
		w.start()
		w.sleep(time.Hour)
		w.wantRoutes("0.0.0.0/0", "10.244.0.0/15 vpn", "10.50.0.0/24", "172.20.0.0/16 vpn", cidrA+" a")
		w.wantNetwork("a", routed)
	})
}

func TestPodCIDROutsideTheClusterIsRoutedAndNeverDeleted(t *testing.T) {
	play(t, func(w *world) {
		w.join("a", "10.42.3.0/24")
		w.start()
		w.sleep(time.Hour)
		w.wantNetwork("a", routed)
		w.wantEvent("PodCIDROutsideCluster", "10.42.3.0/24", "10.244.0.0/16", "--cluster-cidr")
		w.leave("a")
		w.sleep(time.Hour)
		w.wantRoutes("10.42.3.0/24 a")
	})
}

func TestPodCIDROutsideTheClusterDoesNotOverwriteAForeignRoute(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *world) {
		w.route("172.20.0.0/16", w.machine("vpn"))
		w.join("a", "172.20.0.0/16")
		w.startAndSettle()
		w.wantRoutes("172.20.0.0/16 vpn")
		w.wantNetwork("a", unrouted)
		w.wantEvent("ConflictingPodCIDR", "not ours")
	})
}

func TestBlackholeOfATerminatedInstanceIsDeleted(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.route(cidrB, w.machine("b"))
		w.cloud.SetState("b", fake.Terminated)
		w.startAndSettle()
		w.wantRoutes(cidrA + " a")
		w.wantEvent("DeletedRoute", cidrB, "blackhole")
	})
}

func TestBlackholeIsLeftWhileItsNodeIsUnknown(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.cloud.SetState("a", fake.Stopped)
		w.post("a", v1.NodeReady, v1.ConditionUnknown, "NodeStatusUnknown")
		w.start()
		w.sleep(62 * time.Minute)
		w.wantNetwork("a", unrouted)
		w.wantEvent("RouteHeld", cidrA, "stopped")

		w.cloud.SetState("a", fake.Running)
		w.heartbeat("a")
		w.routableWithin("a", time.Second)
		w.wantCalls(writes, 0)
	})
}

func TestBlackholeOfAReadyNodeIsReplaced(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		r := routeTo(cidrA, w.join("a", cidrA))
		r.Blackhole = true
		w.cloud.AddRoute(r)
		w.start()
		w.routableWithin("a", 2500*time.Millisecond)
		w.wantCalls(deletes, 1)
	})
}

func TestCreateThatReturnsABlackholeBacksOff(t *testing.T) {
	play(t, func(w *world) {
		w.join("a", cidrA)
		w.cloud.SetState("a", fake.Stopped)
		w.start()
		w.sleep(10 * time.Minute)
		w.wantCallsAtMost(creates, 10)
		w.wantNetwork("a", unrouted)
	})
}

func TestPartialRouteIsCompletedWithoutADelete(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		r := routeTo(cidrA, w.join("a", cidrA))
		r.Partial = true
		w.cloud.AddRoute(r)
		w.start()
		w.routableWithin("a", 1500*time.Millisecond)
		w.wantCalls(deletes, 0)
	})
}

func TestHandOverIsInOrderAndHoldsUpNobodyElse(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: deletes, Latency: 29 * time.Second})
		w.leave("a")
		w.join("b", cidrA)
		w.join("c", cidrC)
		w.routableWithin("c", 1100*time.Millisecond)
		if took := w.routableWithin("b", 30*time.Second); took < 29*time.Second {
			w.t.Errorf("node b was routable after %v, before the delete ended", took)
		}
		w.wantRoutes(cidrA+" b", cidrC+" c")
	})
}

func TestNamesakeOnAnotherMachineGetsItsOwnRoute(t *testing.T) {
	for name, watchBreaks := range map[string]bool{"deletion seen": false, "deletion missed": true} {
		t.Run(name, func(t *testing.T) {
			onEveryCloud(t, func(w *world) {
				w.joinRouted("a", cidrA)
				w.startAndSettle()
				if watchBreaks {
					w.client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
				}
				w.leave("a")
				a := w.join("a", cidrA)
				w.cluster.Compact()
				w.routableWithin("a", time.Minute)
				if !w.delivers(cidrA, a) {
					w.t.Errorf("the routes are %+v", w.cloud.Routes())
				}
			})
		})
	}
}

func TestNamesakeOnTheSameMachineKeepsTheRoute(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
		w.leave("a")
		w.add(a)
		w.cluster.Compact()
		w.routableWithin("a", time.Minute)
		w.wantCalls(writes, 0)
	})
}

func TestNodeThatArrivesDuringTheDeleteOfItsRouteWaits(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.cloud.Inject(fake.Fault{Operations: deletes, Latency: 10 * time.Second})
		w.leave("a")
		w.sleep(5 * time.Second)
		w.add(a)
		w.routableWithin("a", 7500*time.Millisecond)
		w.wantCalls(creates, 1)
		w.wantCallsAtMost(lists, 2)
	})
}

func TestRouteLastSeenLongAgoIsCheckedForANewNode(t *testing.T) {
	play(t, func(w *world) {
		a := w.machine("a", cidrA)
		w.route(cidrA, a)
		w.startAndSettle()
		w.cloud.RemoveRoutes(prefix(cidrA))
		w.add(a)
		w.routableWithin("a", 1300*time.Millisecond)
	})
}

func TestNodeThatRejoinedWithAnotherCIDRWhileTheControllerWasDown(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.route(cidrA, w.join("a", cidrB))
		w.startAndSettle()
		w.wantRoutes(cidrB + " a")
	})
}

func TestWithNoNodesOnlyBlackholesGo(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.route(cidrA, w.machine("a"))
		w.route(cidrB, w.machine("b"))
		w.route(cidrC, w.machine("c"))
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix("10.244.4.0/24"), Blackhole: true})
		w.start()
		w.sleep(time.Hour)
		w.wantRoutes(cidrA+" a", cidrB+" b", cidrC+" c")
		w.wantEvents(3, "RouteHeld", "no Nodes at all")

		w.join("d")
		w.sleep(6 * time.Minute)
		w.wantRoutes()
	})
}

func TestScaleToZeroRemovesTheRoutes(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.join("b", cidrB)
		w.leave("a")
		w.sleep(500 * time.Millisecond) // The create for b is in flight.
		w.leave("b")
		w.sleep(5 * time.Second)
		w.wantRoutes()
	})
}

func TestDualStackNodeNeedsBothRoutes(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		const v6 = "fd00:244:0:1::/64"
		refuse := w.cloud.Inject(fake.Fault{Operations: creates, Target: v6, Err: cloudprovider.WithKind(errors.New("no IPv6 here"), cloudprovider.ErrInvalid)})
		w.join("a", cidrA, v6)
		w.join("b")
		w.startAndSettle()
		w.wantRoutes(cidrA + " a")
		w.wantNetwork("a", unrouted)
		w.wantNetwork("b", "")
		w.wantEvent("FailedToCreateRoute", v6, "no IPv6 here")

		refuse()
		w.editSpec("b", func(n *v1.Node) { n.Spec.PodCIDRs = []string{cidrB} })
		w.routableWithin("b", 1300*time.Millisecond)
		w.routableWithin("a", 5*time.Minute)
	})
}

func TestAlreadyExistsIsSettledByAListing(t *testing.T) {
	for _, provider := range []string{"tidy", "untidy"} {
		for target, wantWrites := range map[string]int{"a": 1, "other": 3} {
			t.Run(provider+" route to "+target, func(t *testing.T) {
				play(t, func(w *world) {
					if provider == "untidy" {
						w.untidy()
					}
					w.startAndSettle()
					machines := map[string]*v1.Node{"a": w.machine("a", cidrA), "other": w.machine("other")}
					w.route(cidrA, machines[target])
					w.add(machines["a"])
					w.routableWithin("a", 5*time.Second)
					w.wantRoutes(cidrA + " a")
					w.wantCalls(writes, wantWrites)
					w.wantNodeWrites(1)
					w.wantNoWarnings()
				})
			})
		}
	}
}

func TestBadPodCIDRsHarmNoOtherNode(t *testing.T) {
	for _, tc := range []struct{ name, cidr, reason, word string }{
		{"malformed", "10.244.300.0/24\x1b[2J", "InvalidPodCIDR", `"10.244.300.0/24\x1b[2J"`},
		{"default route", "0.0.0.0/0", "InvalidPodCIDR", "0.0.0.0/0"},
		{"duplicate", cidrA, "ConflictingPodCIDR", "belongs to node good"},
		{"narrower", "10.244.1.128/25", "ConflictingPodCIDR", "overlaps " + cidrA},
		{"wider", "10.244.0.0/17", "ConflictingPodCIDR", "overlaps " + cidrA},
	} {
		t.Run(tc.name, func(t *testing.T) {
			scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *world) {
				w.joinRouted("good", cidrA)
				w.startAndSettle()
				w.join("bad", tc.cidr)
				w.sleep(time.Second)
				w.join("later", cidrB)
				w.routableWithin("later", time.Second)
				w.sleep(time.Hour)
				w.wantRoutes(cidrA+" good", cidrB+" later")
				w.wantNetwork("good", routed)
				w.wantNetwork("bad", unrouted)
				w.wantEvents(3, v1.EventTypeWarning, tc.reason+" bad", tc.word)

				if tc.reason == "ConflictingPodCIDR" {
					w.leave("good")
					w.leave("later")
					w.routableWithin("bad", 3*time.Second)
				}
			})
		})
	}
}

func TestRoutesWithNoTargetOrDestination(t *testing.T) {
	play(t, func(w *world) {
		w.join("a", cidrA)
		w.cloud.AddRoute(cloudprovider.Route{Destination: prefix(cidrA)})
		w.cloud.AddRoute(cloudprovider.Route{})
		w.start()
		w.sleep(time.Hour)
		w.wantRoutes("invalid Prefix", cidrA+" a")
		w.wantEvent("", "DeletedRoute", "names no target")
	})
}

func TestExcludedNodesAreLeftAlone(t *testing.T) {
	onEveryCloud(t, func(w *world) {
		w.opts.ExcludeNodes = labels.SelectorFromSet(labels.Set{"edge": "true"})
		a, b := w.machine("a", cidrA), w.machine("b", cidrB)
		a.Labels, b.Labels = labels.Set{"edge": "true"}, labels.Set{"edge": "true"}
		w.route(cidrA, w.machine("gateway"))
		w.route(cidrC, b)
		w.add(a)
		w.add(b)
		w.start()
		w.sleep(time.Hour)
		w.wantCalls(writes, 0)
		w.wantNodeWrites(0)

		w.editSpec("b", func(n *v1.Node) { n.Labels = nil })
		w.routableWithin("b", 1100*time.Millisecond)
	})
}

func TestDryRunReportsOnceAndChangesNothing(t *testing.T) {
	play(t, func(w *world) {
		w.opts.DryRun = true
		w.join("a", cidrA)
		w.route(cidrB, w.join("b", cidrB))
		w.route(cidrC, w.machine("c"))
		w.start()
		w.sleep(time.Hour)
		w.wantCalls(writes, 0)
		w.wantNodeWrites(0)
		w.wantEvent("WouldCreateRoute", "(dry run)", cidrA)
		w.wantEvent("WouldUpdateNetworkCondition", " b: (dry run)", "False")
		w.wantEvent("WouldDeleteRoute", "(dry run)", cidrC)
	})
}

func TestMetrics(t *testing.T) {
	play(t, func(w *world) {
		w.cloud.Inject(fake.Fault{Operations: creates, Target: "b", Err: cloudprovider.ErrDenied})
		w.startAndSettle()
		w.join("a", cidrA)
		w.join("b", cidrB)
		w.sleep(1500 * time.Millisecond)
		for name, want := range map[string]float64{
			"ccmkit_route_unroutable_nodes":                         1,
			"ccmkit_route_join_to_routable_seconds":                 1,
			"route_controller_route_sync_total noop periodic":       1,
			"route_controller_route_sync_total changed node_change": 1,
			"route_controller_route_sync_total error node_change":   1,
		} {
			if got := w.metric(name); got != want {
				t.Errorf("%s is %v, want %v", name, got, want)
			}
		}
		w.start()
		w.sleep(time.Second)
		if got := w.metric("ccmkit_route_unroutable_nodes"); got != 1 {
			t.Errorf("after a restart %v Nodes are unroutable, want 1", got)
		}
	})
}

// metric returns the value, or a histogram's sum, of "name labelValue...".
func (w *world) metric(series string) float64 {
	families, err := w.registry.Gather()
	w.must(err)
	for _, family := range families {
		for _, m := range family.GetMetric() {
			name := family.GetName()
			for _, label := range m.GetLabel() {
				name += " " + label.GetValue()
			}
			if name == series {
				return m.GetCounter().GetValue() + m.GetGauge().GetValue() + m.GetHistogram().GetSampleSum()
			}
		}
	}
	w.t.Fatalf("no metric %s", series)
	return 0
}

func TestWorksOnThePlainFakeClientset(t *testing.T) {
	play(t, func(w *world) {
		client := k8sfake.NewSimpleClientset(w.machine("a", cidrA), w.machine("b", cidrA))
		w.route(cidrC, w.machine("c"))
		factory := informers.NewSharedInformerFactory(client, 0)
		defer factory.Shutdown()
		c, err := routes.New(client, factory.Core().V1().Nodes(), w.cloud, routes.Options{ClusterCIDRs: clusterCIDRs})
		w.must(err)
		ctx, cancel := context.WithTimeout(w.t.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(time.Second, func() { factory.Start(ctx.Done()) })
		w.must(c.Run(ctx))

		w.wantRoutes(cidrA + " a")
		a, err := client.CoreV1().Nodes().Get(w.t.Context(), "a", metav1.GetOptions{})
		w.must(err)
		if c := nodes.Condition(a, v1.NodeNetworkUnavailable); c == nil || c.Status != v1.ConditionFalse {
			t.Errorf("the condition is %+v", c)
		}
		events, err := client.CoreV1().Events("").List(w.t.Context(), metav1.ListOptions{})
		w.must(err)
		if len(events.Items) != 2 || events.Items[0].Source.Component != "route_controller" {
			t.Errorf("want a conflict and a deletion from route_controller, got %+v", events.Items)
		}
	})
}

func TestWorksThroughADecoratorOfAWrappedProvider(t *testing.T) {
	play(t, func(w *world) {
		wrapped, err := cloudprovider.Wrap(w.cloud, cloudprovider.WrapOptions{})
		w.must(err)
		w.provider = struct{ cloudprovider.CloudProvider }{wrapped}
		w.startAndSettle()
		w.join("a", cidrA)
		w.routableWithin("a", time.Second)
	})
}

func TestRunEndsThoughTheInformerNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
		c, err := routes.New(cluster, informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes(), cloud, routes.Options{ClusterCIDRs: clusterCIDRs})
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		if err := c.Run(ctx); err != nil || cloud.CallCount() > 0 {
			t.Errorf("Run returned %v after %d cloud calls", err, cloud.CallCount())
		}
		if err := c.Run(ctx); err == nil {
			t.Error("a second Run was accepted")
		}
	})
}

type routeless struct{ *fake.Cloud }

func (routeless) Capabilities() cloudprovider.Capabilities { return cloudprovider.Capabilities{} }

func TestNewNamesWhatIsWrong(t *testing.T) {
	cluster, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
	informer := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes()
	good := routes.Options{ClusterCIDRs: clusterCIDRs}
	errOf := func(_ *routes.Controller, err error) error { return err }
	withOptions := func(opts routes.Options) error { return errOf(routes.New(cluster, informer, cloud, opts)) }
	unsupported := errOf(routes.New(cluster, informer, routeless{cloud}, good))
	for want, err := range map[string]error{
		"ClusterCIDRs is empty":        withOptions(routes.Options{}),
		"ClusterCIDRs[0] is invalid":   withOptions(routes.Options{ClusterCIDRs: []netip.Prefix{{}}}),
		"ClusterCIDRs[0] is 0.0.0.0/0": withOptions(routes.Options{ClusterCIDRs: []netip.Prefix{prefix("0.0.0.0/0")}}),
		"DriftPeriod is -1s":           withOptions(routes.Options{ClusterCIDRs: clusterCIDRs, DriftPeriod: -time.Second}),
		"MaxInFlight is -1":            withOptions(routes.Options{ClusterCIDRs: clusterCIDRs, MaxInFlight: -1}),
		"client is nil":                errOf(routes.New(nil, informer, cloud, good)),
		"informer is nil":              errOf(routes.New(cluster, nil, cloud, good)),
		"provider is nil":              errOf(routes.New(cluster, informer, nil, good)),
		"lacks the Routes capability":  unsupported,
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
	if !errors.Is(unsupported, errors.ErrUnsupported) {
		t.Errorf("%v is not ErrUnsupported", unsupported)
	}
}
