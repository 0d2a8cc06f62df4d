package ccm_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/names"
	controllerapp "k8s.io/controller-manager/app"

	"github.com/ccmkit/ccmkit/ccm"
)

func TestCreatesThatFailUntilANodeIsInitializedDoNotSlowAScaleUp(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		cloud.onCreate = func(route *k8scloud.Route) error {
			if len(route.TargetNodeAddresses) == 0 {
				return errors.New("the node has no private address")
			}
			return nil
		}
		b.start(ccm.Replace(stock(), ccm.Options{}), cloud)
		for range 100 {
			b.join(1)
			pass(300 * time.Millisecond)
		}
		b.wantServedWithin(5 * time.Second)
	})
}

func TestANetworkThatTakesOneWriteAtATimeIsKeptBusy(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		var locked atomic.Bool
		cloud.onCreate = func(*k8scloud.Route) error {
			if locked.Swap(true) {
				return apierrors.NewConflict(v1.Resource("networks"), "prod", errors.New("locked"))
			}
			defer locked.Store(false)
			time.Sleep(time.Second)
			return nil
		}
		b.start(ccm.Replace(stock(), ccm.Options{}), cloud)
		b.join(50)
		b.wantServedWithin(2 * time.Minute)
	})
}

func TestNodesThatTheProviderCannotDescribeDoNotSlowItsOwn(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		cloud.onMetadata = func(node *v1.Node) error {
			if strings.HasPrefix(node.Spec.ProviderID, "metal://") {
				return errors.New("cannot parse the provider ID")
			}
			return nil
		}
		b.join(40, func(node *v1.Node) { node.Spec = v1.NodeSpec{ProviderID: "metal://" + node.Name} })
		b.join(40)
		b.start(ccm.Replace(stock(), ccm.Options{}), cloud)
		pass(20 * time.Minute)
		for range 5 { // At any point of a round of refreshes.
			b.join(30)
			b.wantServedWithin(2 * time.Second)
			pass(70 * time.Second)
		}
	})
}

func TestARouteListedInOtherWordsIsLeftAlone(t *testing.T) {
	for name, respell := range map[string]func(*k8scloud.Route){
		"a destination with host bits": func(r *k8scloud.Route) { r.DestinationCIDR = "10.244.000.1/24" },
		"the next hop for a name":      func(r *k8scloud.Route) { r.TargetNode = "FD00:0:0:0:0:0:0:A" },
		"the addresses that it follows": func(r *k8scloud.Route) {
			r.EnableNodeAddresses = true
			r.TargetNodeAddresses = []v1.NodeAddress{{Type: v1.NodeHostName, Address: "NODE-0"}, {Type: v1.NodeInternalIP, Address: "fd00:0::000a"}}
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, func(b *bench, cloud *vendor) {
				cloud.respell = respell
				for range 2 { // The second manager has only the listing to go by.
					stop := b.start(ccm.Replace(stock(), ccm.Options{}), cloud)
					b.join(1 - b.joined)
					pass(10 * time.Minute)
					stop()
				}
				b.wantServedWithin(0)
				if creates, deletes := cloud.writes(); creates != 1 || deletes != 0 {
					b.t.Errorf("%d creates and %d deletes, want only the first create", creates, deletes)
				}
			})
		})
	}
}

// sessions makes a client for each call of InstancesV2, which expires.
type sessions struct{ *vendor }

type session struct {
	*vendor
	began time.Time
}

func (s sessions) InstancesV2() (k8scloud.InstancesV2, bool) {
	return session{s.vendor, time.Now()}, true
}

func (s session) InstanceMetadata(ctx context.Context, node *v1.Node) (*k8scloud.InstanceMetadata, error) {
	if time.Since(s.began) > time.Minute {
		return nil, errors.New("the token has expired")
	}
	return s.vendor.InstanceMetadata(ctx, node)
}

func TestInstancesAreAskedForAnewAsStockDoes(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		b.start(ccm.Replace(stock(), ccm.Options{}), sessions{cloud})
		pass(2 * time.Minute)
		b.join(1)
		b.wantServedWithin(time.Second)
	})
}

type withoutRoutes struct {
	*vendor
	t *testing.T
}

func (w withoutRoutes) Routes() (k8scloud.Routes, bool) {
	w.t.Error("the provider was asked for its Routes")
	return nil, false
}

func TestRoutesIsNotCalledWithoutARouteController(t *testing.T) {
	for name, turnOff := range map[string]func(*bench, ccm.Constructors){
		"not in the map": func(_ *bench, c ccm.Constructors) { delete(c, names.NodeRouteController) },
		"not named": func(b *bench, _ ccm.Constructors) {
			b.config.ComponentConfig.Generic.Controllers = []string{names.CloudNodeController}
		},
		"not configured": func(b *bench, _ ccm.Constructors) {
			b.config.ComponentConfig.KubeCloudShared.ConfigureCloudRoutes = false
		},
	} {
		t.Run(name, func(t *testing.T) {
			onBench(t, func(b *bench, cloud *vendor) {
				constructors := stock()
				turnOff(b, constructors)
				constructors = ccm.Replace(constructors, ccm.Options{})
				delete(constructors, names.NodeRouteController)
				b.start(constructors, withoutRoutes{cloud, b.t})
			})
		})
	}
}

// byValue cannot be compared with another.
type byValue struct {
	*vendor
	_ []string
}

func TestARestartWithTheSameConfigurationUsesTheNewProvider(t *testing.T) {
	constructors := ccm.Replace(stock(), ccm.Options{})
	onBench(t, func(b *bench, first *vendor) {
		second := &vendor{}
		stop := b.start(constructors, byValue{vendor: first})
		stop()
		b.start(constructors, byValue{vendor: second})
		b.join(1)
		b.wantServedWithin(time.Second)
		if creates, _ := second.writes(); creates != 1 {
			b.t.Errorf("the new provider got %d creates, want 1", creates)
		}
	})
}

func TestAPanicOrAHangHoldsUpOnlyItsNode(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		mended := make(chan struct{})
		trouble := func(node string) {
			select {
			case <-mended:
			default:
				switch node {
				case "node-0":
					panic("a nil map")
				case "node-1":
					<-mended
				}
			}
		}
		cloud.onCreate = func(r *k8scloud.Route) error {
			trouble(string(r.TargetNode))
			return nil
		}
		cloud.onMetadata = func(node *v1.Node) error {
			trouble(node.Name)
			return nil
		}
		b.start(ccm.Replace(stock(), ccm.Options{}), cloud)
		b.join(2)
		pass(20 * time.Minute)
		b.join(1)
		pass(time.Second)
		if listed, _ := cloud.ListRoutes(b.t.Context(), ""); !slices.ContainsFunc(listed, func(r *k8scloud.Route) bool { return r.TargetNode == "node-2" }) {
			b.t.Error("the third Node has no route")
		}
		close(mended)
		b.wantServedWithin(5*time.Minute + time.Second)
	})
}

func TestADryRunKeepsOffWhatReplacedOneOfOurs(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		generic := &b.config.ComponentConfig.Generic
		generic.Controllers = []string{"*"}
		constructors := ccm.Replace(stock(), ccm.Options{DryRun: true})
		constructors[names.NodeRouteController] = stock()[names.NodeRouteController]
		for name := range app.ConstructControllerInitializers(constructors, b.config, cloud) {
			if on := controllerapp.IsControllerEnabled(name, nil, generic.Controllers); on != (name != names.NodeRouteController) {
				b.t.Errorf("%s is on: %v", name, on)
			}
		}
	})
}

func TestADryRunWorksWithoutAListOfControllers(t *testing.T) {
	onBench(t, func(b *bench, cloud *vendor) {
		b.start(ccm.Replace(stock(), ccm.Options{DryRun: true}), cloud)
		b.join(1)
		pass(time.Minute)
		events, err := b.client.CoreV1().Events("").List(b.t.Context(), metav1.ListOptions{})
		if err != nil || !slices.ContainsFunc(events.Items, func(e v1.Event) bool { return e.Reason == "WouldCreateRoute" }) {
			b.t.Errorf("the route was not reported: %v, %v", events, err)
		}
	})
}
