package ccm_test

import (
	"context"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	cliflag "k8s.io/component-base/cli/flag"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/fake"
)

// balancing counts the calls of LoadBalancer, and may have none.
type balancing struct {
	k8scloud.Interface
	asked int
	none  bool
}

func (b *balancing) LoadBalancer() (k8scloud.LoadBalancer, bool) {
	b.asked++
	balancers, _ := b.Interface.LoadBalancer()
	return struct{ k8scloud.LoadBalancer }{balancers}, !b.none
}

func (r *rig) addService(name string, class *string) *v1.Service {
	service, err := r.cluster.CoreV1().Services("default").Create(r.t.Context(), &v1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.ServiceSpec{Type: v1.ServiceTypeLoadBalancer, LoadBalancerClass: class},
	}, metav1.CreateOptions{})
	if err != nil {
		r.t.Fatal(err)
	}
	return service
}

func TestWhoServesLoadBalancers(t *testing.T) {
	vendors := maps.Clone(app.DefaultInitFuncConstructors)
	vendors[names.ServiceLBController] = app.ControllerInitFuncConstructor{
		Constructor: func(app.ControllerInitContext, *config.CompletedConfig, k8scloud.Interface) app.InitFunc {
			return func(context.Context, controllerapp.ControllerContext) (controller.Interface, bool, error) {
				return nil, true, nil
			}
		},
	}
	on := ccm.Options{LoadBalancers: true}
	for name, tc := range map[string]struct {
		opts             ccm.Options
		given            ccm.Constructors
		off, none        bool
		ours             bool
		asked, balancers int
	}{
		"stock, by default":       {asked: 1, balancers: 1},
		"ours, on request":        {opts: on, ours: true, asked: 1, balancers: 1},
		"ours, in a dry run":      {opts: ccm.Options{LoadBalancers: true, DryRun: true}, ours: true, asked: 1},
		"the vendor's own":        {opts: on, given: vendors},
		"nobody, if it is off":    {opts: on, off: true},
		"nobody, if there's none": {opts: on, none: true, asked: 1},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				provider := &balancing{Interface: r.provider, none: tc.none}
				r.provider = provider
				if tc.off {
					r.config.ComponentConfig.Generic.Controllers = []string{"*", "-" + names.ServiceLBController}
				}
				if tc.given == nil {
					tc.given = app.DefaultInitFuncConstructors
				}
				r.addService("web", nil)
				r.start(ccm.Replace(tc.given, tc.opts))
				pass(time.Minute)
				ours, balancers := r.started[names.ServiceLBController] != nil, len(r.cloud.LoadBalancers())
				if ours != tc.ours || provider.asked != tc.asked || balancers != tc.balancers {
					r.t.Errorf("ours runs: %v, LoadBalancer was asked %d times, and there are %d balancers", ours, provider.asked, balancers)
				}
			})
		})
	}
}

func TestLoadBalancerFlags(t *testing.T) {
	withRig(t, func(r *rig) {
		var sets cliflag.NamedFlagSets
		constructors := ccm.Extend(app.DefaultInitFuncConstructors, ccm.Options{LoadBalancers: true}, &sets)
		args := []string{"--load-balancer-classes=a.io/x, a.io/y", "--load-balancer-node-labels=pool"}
		if err := sets.FlagSet("ccmkit " + names.ServiceLBController).Parse(args); err != nil {
			r.t.Fatal(err)
		}
		r.config.ComponentConfig.ServiceController.ConcurrentServiceSyncs = 2
		r.cloud.Inject(fake.Fault{Operations: []fake.Operation{fake.EnsureLoadBalancer}, Latency: time.Minute})
		lost := r.addService("x", new("a.io/x"))
		r.addService("y", new("a.io/y"))
		r.addService("z", new("a.io/z"))
		r.start(constructors)
		pass(61 * time.Second)
		if got := r.cloud.LoadBalancers(); len(got) != 2 {
			r.t.Errorf("got the balancers %v, want those of x and y", got)
		}
		r.cloud.RemoveLoadBalancer(lost)
		pass(20 * time.Minute)
		if !slices.ContainsFunc(r.events(), func(e v1.Event) bool {
			return e.Source.Component == "service-controller" && strings.Contains(e.Message, "the flag --repair-load-balancers")
		}) {
			r.t.Errorf("no Event names the flag: %v", r.events())
		}
	})
}

func TestLoadBalancerOptionsAreNotIgnored(t *testing.T) {
	withRig(t, func(r *rig) {
		err := r.tryStart(ccm.Replace(stock(), ccm.Options{RepairLoadBalancers: true}))
		if err == nil || !strings.Contains(err.Error(), "set ccm.Options.LoadBalancers") {
			r.t.Errorf("got the error %v", err)
		}
	})
}
