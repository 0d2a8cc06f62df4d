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
	onEveryCloud(t, func(w *routeRig) {
		w.startAndSettle()
		w.join("a", cidrA)
		w.routableWithin("a", time.Second)
		w.WantCalls(1)
		w.Pass(2 * time.Minute)
		w.WantCalls(1, writes...)
		w.WantCalls(0, lists...)
		w.WantWrites(1)
		c := nodes.Condition(w.Node("a"), v1.NodeNetworkUnavailable)
		if c.Message != "RouteController created a route" {
			w.Errorf("the condition's message is %q", c.Message)
		}
	})
}

func TestCreateCarriesTheClusterAndTheNode(t *testing.T) {
	play(t, func(w *routeRig) {
		var got atomic.Pointer[cloudprovider.CreateRouteRequest]
		w.untidy().create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			got.Store(&req)
			return false, nil
		}
		w.join("a", "10.244.1.7/24")
		w.startAndSettle()
		a := w.Node("a")
		want := cloudprovider.CreateRouteRequest{
			ClusterName: "prod", NameHint: string(a.UID), Destination: prefix(cidrA), Target: cloudprovider.TargetOf(a),
		}
		if fmt.Sprint(*got.Load()) != fmt.Sprint(want) {
			t.Errorf("got %+v, want %+v", *got.Load(), want)
		}
	})
}

func TestForeignRoutesStay(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		vpn := w.machine("vpn")
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix("0.0.0.0/0")})
		w.route("10.244.0.0/15", vpn)
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix("10.50.0.0/24"), Blackhole: true})
		w.route("172.20.0.0/16", vpn)
		w.join("a", cidrA)
		w.start()
		w.Pass(time.Hour)
		w.wantRoutes("0.0.0.0/0", "10.244.0.0/15 vpn", "10.50.0.0/24", "172.20.0.0/16 vpn", cidrA+" a")
		w.wantNetwork("a", routed)
	})
}

func TestPodCIDROutsideTheClusterIsRoutedAndNeverDeleted(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", "10.42.3.0/24")
		w.start()
		w.Pass(time.Hour)
		w.wantNetwork("a", routed)
		w.wantEvent("PodCIDROutsideCluster", "10.42.3.0/24", "10.244.0.0/16", "--cluster-cidr")
		w.leave("a")
		w.Pass(time.Hour)
		w.wantRoutes("10.42.3.0/24 a")
	})
}

func TestPodCIDROutsideTheClusterDoesNotOverwriteAForeignRoute(t *testing.T) {
	scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
		w.route("172.20.0.0/16", w.machine("vpn"))
		w.join("a", "172.20.0.0/16")
		w.startAndSettle()
		w.wantRoutes("172.20.0.0/16 vpn")
		w.wantNetwork("a", unrouted)
		w.wantEvent("ConflictingPodCIDR", "not ours")
	})
}

func TestBlackholeOfATerminatedInstanceIsDeleted(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.route(cidrB, w.machine("b"))
		w.Cloud.SetState("b", fake.Terminated)
		w.startAndSettle()
		w.wantRoutes(cidrA + " a")
		w.wantEvent("DeletedRoute", cidrB, "blackhole")
	})
}

func TestBlackholeIsLeftWhileItsNodeIsUnknown(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.Cloud.SetState("a", fake.Stopped)
		w.post("a", v1.NodeReady, v1.ConditionUnknown, "NodeStatusUnknown")
		w.start()
		w.Pass(62 * time.Minute)
		w.wantNetwork("a", unrouted)
		w.wantEvent("RouteHeld", cidrA, "stopped")

		w.Cloud.SetState("a", fake.Running)
		w.heartbeat("a")
		w.routableWithin("a", time.Second)
		w.WantCalls(0, writes...)
	})
}

func TestBlackholeOfAReadyNodeIsReplaced(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		r := routeTo(cidrA, w.join("a", cidrA))
		r.Blackhole = true
		w.Cloud.AddRoute(r)
		w.start()
		w.routableWithin("a", 2500*time.Millisecond)
		w.WantCalls(1, deletes...)
	})
}

func TestCreateThatReturnsABlackholeBacksOff(t *testing.T) {
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.Cloud.SetState("a", fake.Stopped)
		w.start()
		w.Pass(10 * time.Minute)
		w.wantCallsAtMost(creates, 10)
		w.wantNetwork("a", unrouted)
	})
}

func TestPartialRouteIsCompletedWithoutADelete(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		r := routeTo(cidrA, w.join("a", cidrA))
		r.Partial = true
		w.Cloud.AddRoute(r)
		w.start()
		w.routableWithin("a", 1500*time.Millisecond)
		w.WantCalls(0, deletes...)
	})
}

func TestHandOverIsInOrderAndHoldsUpNobodyElse(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: deletes, Latency: 29 * time.Second})
		w.leave("a")
		w.join("b", cidrA)
		w.join("c", cidrC)
		w.routableWithin("c", 1100*time.Millisecond)
		if took := w.routableWithin("b", 30*time.Second); took < 29*time.Second {
			w.Errorf("node b was routable after %v, before the delete ended", took)
		}
		w.wantRoutes(cidrA+" b", cidrC+" c")
	})
}

func TestNamesakeOnAnotherMachineGetsItsOwnRoute(t *testing.T) {
	for name, watchBreaks := range map[string]bool{"deletion seen": false, "deletion missed": true} {
		t.Run(name, func(t *testing.T) {
			onEveryCloud(t, func(w *routeRig) {
				w.joinRouted("a", cidrA)
				w.startAndSettle()
				if watchBreaks {
					w.Client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
				}
				w.leave("a")
				a := w.join("a", cidrA)
				w.Cluster.Compact()
				w.routableWithin("a", time.Minute)
				if !w.delivers(cidrA, a) {
					w.Errorf("the routes are %+v", w.Cloud.Routes())
				}
			})
		})
	}
}

func TestNamesakeOnTheSameMachineKeepsTheRoute(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.Client.Inject(fake.APIFault{Err: errNoKind, For: time.Second})
		w.leave("a")
		w.add(a)
		w.Cluster.Compact()
		w.routableWithin("a", time.Minute)
		w.WantCalls(0, writes...)
	})
}

func TestNodeThatArrivesDuringTheDeleteOfItsRouteWaits(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		a := w.machine("a", cidrA)
		w.add(a.DeepCopy())
		w.startAndSettle()
		w.Cloud.Inject(fake.Fault{Operations: deletes, Latency: 10 * time.Second})
		w.leave("a")
		w.Pass(5 * time.Second)
		w.add(a)
		w.routableWithin("a", 7500*time.Millisecond)
		w.WantCalls(1, creates...)
		w.wantCallsAtMost(lists, 2)
	})
}

func TestRouteLastSeenLongAgoIsCheckedForANewNode(t *testing.T) {
	play(t, func(w *routeRig) {
		a := w.machine("a", cidrA)
		w.route(cidrA, a)
		w.startAndSettle()
		w.Cloud.RemoveRoutes(prefix(cidrA))
		w.add(a)
		w.routableWithin("a", 1300*time.Millisecond)
	})
}

func TestNodeThatRejoinedWithAnotherCIDRWhileTheControllerWasDown(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.route(cidrA, w.join("a", cidrB))
		w.startAndSettle()
		w.wantRoutes(cidrB + " a")
	})
}

func TestWithNoNodesOnlyBlackholesGo(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.route(cidrA, w.machine("a"))
		w.route(cidrB, w.machine("b"))
		w.route(cidrC, w.machine("c"))
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix("10.244.4.0/24"), Blackhole: true})
		w.start()
		w.Pass(time.Hour + time.Second)
		w.wantRoutes(cidrA+" a", cidrB+" b", cidrC+" c")
		w.WantEvents(3, "RouteHeld", "no Nodes at all")
	})
}

func TestScaleToZeroRemovesTheRoutes(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.joinRouted("a", cidrA)
		w.startAndSettle()
		w.join("b", cidrB)
		w.leave("a")
		w.Pass(500 * time.Millisecond) // The create for b is in flight.
		w.leave("b")
		w.Pass(5 * time.Second)
		w.wantRoutes()
	})
}

func TestDualStackNodeNeedsBothRoutes(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		const v6 = "fd00:244:0:1::/64"
		errNoIPv6 := cloudprovider.WithKind(errors.New("no IPv6 here"), cloudprovider.ErrInvalid)
		refuse := w.Cloud.Inject(fake.Fault{Operations: creates, Target: v6, Err: errNoIPv6})
		w.join("a", cidrA, v6)
		w.join("b")
		w.startAndSettle()
		w.wantRoutes(cidrA + " a")
		w.wantNetwork("a", unrouted)
		w.wantNetwork("b", "")
		w.wantEvent("FailedToCreateRoute", v6, "no IPv6 here")

		refuse()
		w.EditNode("b", func(n *v1.Node) { n.Spec.PodCIDRs = []string{cidrB} })
		w.routableWithin("b", 1300*time.Millisecond)
		w.routableWithin("a", 5*time.Minute)
	})
}

func TestAlreadyExistsIsSettledByAListing(t *testing.T) {
	for _, provider := range []string{"tidy", "untidy"} {
		for target, wantWrites := range map[string]int{"a": 1, "other": 3} {
			t.Run(provider+" route to "+target, func(t *testing.T) {
				play(t, func(w *routeRig) {
					if provider == "untidy" {
						w.untidy()
					}
					w.startAndSettle()
					machines := map[string]*v1.Node{"a": w.machine("a", cidrA), "other": w.machine("other")}
					w.route(cidrA, machines[target])
					w.add(machines["a"])
					w.routableWithin("a", 5*time.Second)
					w.wantRoutes(cidrA + " a")
					w.WantCalls(wantWrites, writes...)
					w.WantWrites(1)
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
			scenario(t, fake.CloudOptions{RouteConflict: fake.OverwriteRoute}, func(w *routeRig) {
				w.joinRouted("good", cidrA)
				w.startAndSettle()
				w.join("bad", tc.cidr)
				w.Pass(time.Second)
				w.join("later", cidrB)
				w.routableWithin("later", time.Second)
				w.Pass(time.Hour)
				w.wantRoutes(cidrA+" good", cidrB+" later")
				w.wantNetwork("good", routed)
				w.wantNetwork("bad", unrouted)
				w.WantEvents(3, v1.EventTypeWarning, "bad "+tc.reason, tc.word)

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
	play(t, func(w *routeRig) {
		w.join("a", cidrA)
		w.Cloud.AddRoute(cloudprovider.Route{Destination: prefix(cidrA)})
		w.Cloud.AddRoute(cloudprovider.Route{})
		w.start()
		w.Pass(time.Hour)
		w.wantRoutes("invalid Prefix", cidrA+" a")
		w.wantEvent("", "DeletedRoute", "names no target")
	})
}

func TestExcludedNodesAreLeftAlone(t *testing.T) {
	onEveryCloud(t, func(w *routeRig) {
		w.opts.ExcludeNodes = labels.SelectorFromSet(labels.Set{"edge": "true"})
		a, b := w.machine("a", cidrA), w.machine("b", cidrB)
		a.Labels, b.Labels = labels.Set{"edge": "true"}, labels.Set{"edge": "true"}
		w.route(cidrA, w.machine("gateway"))
		w.route(cidrC, b)
		w.add(a)
		w.add(b)
		w.start()
		w.Pass(time.Hour)
		w.WantCalls(0, writes...)
		w.WantWrites(0)

		w.EditNode("b", func(n *v1.Node) { n.Labels = nil })
		w.routableWithin("b", 1100*time.Millisecond)
	})
}

func TestDryRunReportsOnceAndChangesNothing(t *testing.T) {
	play(t, func(w *routeRig) {
		w.opts.DryRun = true
		w.join("a", cidrA)
		w.route(cidrB, w.join("b", cidrB))
		w.route(cidrC, w.machine("c"))
		w.start()
		w.Pass(time.Hour)
		w.WantCalls(0, writes...)
		w.WantWrites(0)
		w.wantEvent("WouldCreateRoute", "(dry run)", cidrA)
		w.wantEvent("WouldUpdateNetworkCondition", " b WouldUpdate", "(dry run)", "False")
		w.wantEvent("WouldDeleteRoute", "(dry run)", cidrC)
	})
}

func TestMetrics(t *testing.T) {
	play(t, func(w *routeRig) {
		w.Cloud.Inject(fake.Fault{Operations: creates, Target: "b", Err: cloudprovider.ErrDenied})
		w.startAndSettle()
		w.join("a", cidrA)
		w.join("b", cidrB)
		w.Pass(1500 * time.Millisecond)
		for name, want := range map[string]float64{
			"ccmkit_route_unroutable_nodes":                         1,
			"ccmkit_route_join_to_routable_seconds":                 1,
			"route_controller_route_sync_total noop periodic":       1,
			"route_controller_route_sync_total changed node_change": 1,
			"route_controller_route_sync_total error node_change":   1,
		} {
			if got := w.Metric(strings.Fields(name)[0], strings.Fields(name)[1:]...); got != want {
				t.Errorf("%s is %v, want %v", name, got, want)
			}
		}
		w.start()
		w.Pass(time.Second)
		if got := w.Metric("ccmkit_route_unroutable_nodes"); got != 1 {
			t.Errorf("after a restart %v Nodes are unroutable, want 1", got)
		}
	})
}

func TestWorksOnThePlainFakeClientset(t *testing.T) {
	play(t, func(w *routeRig) {
		client := k8sfake.NewSimpleClientset(w.machine("a", cidrA), w.machine("b", cidrA))
		w.route(cidrC, w.machine("c"))
		factory := informers.NewSharedInformerFactory(client, 0)
		defer factory.Shutdown()
		c, err := routes.New(client, factory.Core().V1().Nodes(), w.Cloud, routes.Options{ClusterCIDRs: clusterCIDRs})
		w.Check(err)
		ctx, cancel := context.WithTimeout(w.Context(), time.Minute)
		defer cancel()
		time.AfterFunc(time.Second, func() { factory.Start(ctx.Done()) })
		w.Check(c.Run(ctx))

		w.wantRoutes(cidrA + " a")
		a, err := client.CoreV1().Nodes().Get(w.Context(), "a", metav1.GetOptions{})
		w.Check(err)
		if c := nodes.Condition(a, v1.NodeNetworkUnavailable); c == nil || c.Status != v1.ConditionFalse {
			t.Errorf("the condition is %+v", c)
		}
		events, err := client.CoreV1().Events("").List(w.Context(), metav1.ListOptions{})
		w.Check(err)
		if len(events.Items) != 2 || events.Items[0].Source.Component != "route_controller" {
			t.Errorf("want a conflict and a deletion from route_controller, got %+v", events.Items)
		}
	})
}

func TestWorksThroughADecoratorOfAWrappedProvider(t *testing.T) {
	play(t, func(w *routeRig) {
		wrapped, err := cloudprovider.Wrap(w.Cloud, cloudprovider.WrapOptions{})
		w.Check(err)
		w.Provider = struct{ cloudprovider.CloudProvider }{wrapped}
		w.startAndSettle()
		w.join("a", cidrA)
		w.routableWithin("a", time.Second)
	})
}

func TestRunEndsThoughTheInformerNeverStarted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{})
		informer := informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes()
		c, err := routes.New(cluster, informer, cloud, routes.Options{ClusterCIDRs: clusterCIDRs})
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
		"DriftPeriod is -1ns":          withOptions(routes.Options{ClusterCIDRs: clusterCIDRs, DriftPeriod: -1}),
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
