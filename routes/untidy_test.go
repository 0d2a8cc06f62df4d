package routes_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
)

// untidy makes the fake behave as a third party's provider does through the
// adapter: listings have a name in another case and no provider ID, creates
// describe nothing, and errors have no kind. The hooks add to that.
type untidy struct {
	cloud *fake.Cloud

	// list rewrites a listed route.
	list func(*cloudprovider.Route)
	// create answers in the cloud's place, if it returns true.
	create              func(cloudprovider.CreateRouteRequest) (bool, error)
	swallowsExists      bool
	deleteByDestination bool
	// looksUp gives it the fake's Instances.
	looksUp bool
}

func (w *routeRig) untidy() *untidy {
	u := &untidy{cloud: w.Cloud, list: func(r *cloudprovider.Route) {
		r.Target = cloudprovider.RouteTarget{NodeName: strings.ToUpper(r.Target.NodeName)}
		if r.Blackhole {
			r.Target.NodeName = ""
		}
	}}
	w.Provider = u
	return u
}

func (u *untidy) Name() string { return "untidy" }

func (u *untidy) Capabilities() cloudprovider.Capabilities {
	if u.looksUp {
		return cloudprovider.Capabilities{Routes: u, Instances: u.cloud.Capabilities().Instances}
	}
	return cloudprovider.Capabilities{Routes: u}
}

func (u *untidy) ListRoutes(ctx context.Context, req cloudprovider.ListRoutesRequest) ([]cloudprovider.Route, error) {
	listed, err := u.cloud.Capabilities().Routes.ListRoutes(ctx, req)
	for i := range listed {
		listed[i].UniqueHandle = false
		u.list(&listed[i])
	}
	return listed, stripKind(err)
}

func (u *untidy) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	if u.create != nil {
		if answered, err := u.create(req); answered {
			return cloudprovider.Route{}, err
		}
	}
	_, err := u.cloud.Capabilities().Routes.CreateRoute(ctx, req)
	if u.swallowsExists && errors.Is(err, cloudprovider.ErrAlreadyExists) {
		err = nil
	}
	return cloudprovider.Route{}, stripKind(err)
}

func (u *untidy) DeleteRoute(ctx context.Context, req cloudprovider.DeleteRouteRequest) error {
	if found := u.cloud.Routes(req.Route.Destination); len(found) > 0 && req.Route.Handle == byDestination(req.Route) {
		req.Route = found[0]
	}
	err := u.cloud.Capabilities().Routes.DeleteRoute(ctx, req)
	if u.deleteByDestination && err == nil {
		u.cloud.RemoveRoutes(req.Route.Destination)
	}
	return stripKind(err)
}

func byDestination(r cloudprovider.Route) cloudprovider.RouteHandle {
	return cloudprovider.RouteName("prod-" + r.Destination.String())
}

// namesByDestination gives all routes of a destination one handle.
func (u *untidy) namesByDestination() {
	list := u.list
	u.deleteByDestination, u.list = true, func(r *cloudprovider.Route) {
		list(r)
		r.Handle = byDestination(*r)
	}
}

func stripKind(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(err.Error())
}

func TestRouteThatWasNeverDescribedIsListedBeforeItIsDeleted(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy()
		w.joinRouted("b", cidrB)
		w.startAndSettle()
		w.join("a", cidrA)
		w.routableWithin("a", time.Second)
		w.WantCalls(0, lists...)
		w.Cloud.SetState("a", fake.Terminated)
		w.leave("a")
		w.Pass(2 * time.Second)
		w.wantRoutes(cidrB + " b")
		w.WantCalls(1, lists...)
		w.WantCalls(1, deletes...)
	})
}

func TestQuickHandOversFromTerminatedMachinesWhoseRoutesLookAlike(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy().namesByDestination()
		w.start()
		for range 10 {
			w.join("a", cidrA)
			w.routableWithin("a", 5*time.Second)
			w.Cloud.SetState("a", fake.Terminated)
			w.leave("a")
		}
	})
}

func TestOtherNamesForANodeAreRecognised(t *testing.T) {
	for name, spell := range map[string]func(*v1.Node) string{
		"next hop":      func(n *v1.Node) string { return n.Status.Addresses[0].Address },
		"instance name": func(n *v1.Node) string { return strings.TrimPrefix(n.Spec.ProviderID, "fake:///") },
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				a := w.joinRouted("a", cidrA)
				w.untidy().list = func(r *cloudprovider.Route) {
					r.Target = cloudprovider.RouteTarget{NodeName: spell(a)}
				}
				w.start()
				w.Pass(time.Hour)
				w.WantCalls(0, writes...)
			})
		})
	}
}

func TestNameFoundNowhereInTheNodeCostsOneReplacement(t *testing.T) {
	for _, name := range []string{"server-17", ""} {
		t.Run("listed as "+name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.untidy().list = func(r *cloudprovider.Route) { r.Target = cloudprovider.RouteTarget{NodeName: name} }
				w.opts.DriftPeriod = 10 * time.Second
				w.joinRouted("a", cidrA)
				w.start()
				w.Pass(time.Hour)
				w.WantCalls(2, writes...)
				w.WantWrites(0)
			})
		})
	}
}

func TestStrangerThatTakesARouteTwiceIsNotMistakenForTheNode(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy()
		w.joinRouted("a", cidrA)
		stranger := w.machine("stranger")
		w.startAndSettle()
		for range 3 {
			w.Cloud.RemoveRoutes(prefix(cidrA))
			w.route(cidrA, stranger)
			w.Pass(5 * time.Minute)
			w.wantRoutes(cidrA + " a")
		}
	})
}

func TestCreateThatClaimsSuccessForNothingDoesNotFlap(t *testing.T) {
	play(t, func(w *routeRig) {
		// Both families get one name, and the clash is reported as success.
		w.untidy().create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			return req.Destination.Addr().Is6(), nil
		}
		w.credulous, w.opts.DriftPeriod = true, 10*time.Second
		w.join("a", cidrA, "fd00:244:0:1::/64")
		w.start()
		w.Pass(time.Hour)
		w.wantNetwork("a", unrouted)
		w.WantWrites(2)
		if len(w.Events.With("lists no live route")) == 0 {
			t.Errorf("no Event explains the missing route: %q", w.Events.With())
		}
	})
}

func TestCreateThatSwallowsAlreadyExistsComesAfterTheDelete(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy().swallowsExists = true
		w.route(cidrA, w.machine("old"))
		w.join("a", cidrA)
		w.start()
		w.routableWithin("a", 3*time.Second)
		w.wantRoutes(cidrA + " a")
	})
}

func TestDeleteByDestinationTakesTheGoodDuplicateToo(t *testing.T) {
	for _, lag := range []time.Duration{0, 20 * time.Second} {
		t.Run("listings lag "+lag.String(), func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.untidy().deleteByDestination = true
				a := w.join("a", cidrA)
				w.route(cidrA, a)
				w.route(cidrA, w.machine("old"))
				w.Pass(time.Minute)
				w.Cloud.Inject(fake.Fault{Operations: lists, Lag: lag})
				w.start()
				w.routableWithin("a", 2*lag+5*time.Second)
				w.wantRoutes(cidrA + " a")
				w.WantCalls(1, deletes...)
			})
		})
	}
}

func TestRouteThatFollowsAddressesIsReplacedWhenTheyChange(t *testing.T) {
	play(t, func(w *routeRig) {
		var builtFrom sync.Map
		u := w.untidy()
		u.create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			builtFrom.Store(req.Destination, req.Target.Addresses)
			return false, nil
		}
		u.list = func(r *cloudprovider.Route) {
			addresses, _ := builtFrom.Load(r.Destination)
			r.FollowsAddresses, r.Target = true, cloudprovider.RouteTarget{
				NodeName: r.Target.NodeName, Addresses: addresses.([]v1.NodeAddress),
			}
		}
		w.join("a", cidrA)
		w.start()
		w.routableWithin("a", 2*time.Second)

		w.EditNode("a", func(n *v1.Node) { n.Status.Addresses[0].Address = "192.168.9.9" })
		w.Pass(5 * time.Second)
		w.wantEvent("DeletedRoute", "addresses have changed")
		w.WantCalls(2, creates...)

		w.EditNode("a", func(n *v1.Node) {
			n.Status.Addresses[0], n.Status.Addresses[1] = n.Status.Addresses[1], n.Status.Addresses[0]
		})
		w.Pass(time.Hour)
		w.WantCalls(3, writes...)
		w.WantWrites(1)
	})
}

func TestBackoffStartsAfreshWhenTheNodeChangesButNotOnHeartbeats(t *testing.T) {
	for name, mend := range map[string]func(w *routeRig, whole *v1.Node){
		"addresses": func(w *routeRig, whole *v1.Node) {
			w.EditNode("a", func(n *v1.Node) { n.Status.Addresses = whole.Status.Addresses })
		},
		"provider ID": func(w *routeRig, whole *v1.Node) {
			w.EditNode("a", func(n *v1.Node) { n.Spec.ProviderID = whole.Spec.ProviderID })
		},
	} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				refuse := w.Cloud.Inject(fake.Fault{Operations: creates, Err: errNoKind})
				w.untidy()
				whole := w.machine("a", cidrA)
				bare := whole.DeepCopy()
				bare.Spec.ProviderID, bare.Status.Addresses = "", nil
				w.add(bare)
				w.start()
				for range 60 {
					w.Pass(10 * time.Second)
					w.heartbeat("a")
				}
				w.wantCallsAtMost(creates, 10)
				w.wantNetwork("a", unrouted)

				refuse()
				mend(w, whole)
				w.routableWithin("a", 1300*time.Millisecond)
			})
		})
	}
}

func TestRouteListedOnlyByProviderIDWaitsForTheNodeToHaveOne(t *testing.T) {
	for name, leadsThere := range map[string]bool{"it leads to the Node": true, "it leads elsewhere": false} {
		t.Run(name, func(t *testing.T) {
			play(t, func(w *routeRig) {
				w.untidy().list = func(r *cloudprovider.Route) { r.Target.NodeName = "" }
				a := w.machine("a", cidrA)
				target, wantWrites := a, 0
				if !leadsThere {
					target, wantWrites = w.machine("other"), 3
				}
				w.route(cidrA, target)
				id := a.Spec.ProviderID
				a.Spec.ProviderID = ""
				w.add(a)
				w.start()
				w.Pass(20 * time.Minute)
				w.WantCalls(0, writes...)
				w.wantNetwork("a", "")
				w.wantEvent("RouteHeld", cidrA, "provider ID")

				w.EditNode("a", func(n *v1.Node) { n.Spec.ProviderID = id })
				w.routableWithin("a", 70*time.Second) // The first create's error says nothing.
				w.WantCalls(wantWrites, writes...)
			})
		})
	}
}

func TestPanicInTheProviderFailsOneDestination(t *testing.T) {
	play(t, func(w *routeRig) {
		w.untidy().create = func(req cloudprovider.CreateRouteRequest) (bool, error) {
			if req.Target.NodeName == "a" {
				panic("nil map")
			}
			return false, nil
		}
		w.join("a", cidrA)
		w.join("b", cidrB)
		w.start()
		w.Pass(time.Minute)
		w.wantNetwork("a", unrouted)
		w.wantNetwork("b", routed)
		w.wantEvent("FailedToCreateRoute", "nil map")
	})
}
