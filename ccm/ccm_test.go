package ccm_test

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8scloud "k8s.io/cloud-provider"
	"k8s.io/cloud-provider/api"
	"k8s.io/cloud-provider/app"
	"k8s.io/cloud-provider/app/config"
	"k8s.io/cloud-provider/names"
	controllerapp "k8s.io/controller-manager/app"
	"k8s.io/controller-manager/controller"

	"github.com/ccmkit/ccmkit/ccm"
	"github.com/ccmkit/ccmkit/cloudprovider/upstream"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/nodes"
)

// upstreamRoles are Kubernetes 1.36's, which know no Leases.
var upstreamRoles = map[string][]string{
	"route-controller": {"list nodes", "watch nodes", "patch nodes/status"},
	"node-controller": {
		"get nodes", "list nodes", "watch nodes", "update nodes", "patch nodes", "delete nodes", "patch nodes/status", "update nodes/status",
		"get pods", "list pods", "watch pods", "delete pods", "patch pods/status", "update pods/status",
	},
}

func TestReplaceChangesThreeEntriesOfACopy(t *testing.T) {
	address := func(entry app.ControllerInitFuncConstructor) uintptr {
		return reflect.ValueOf(entry.Constructor).Pointer()
	}
	theirs := maps.Clone(app.DefaultInitFuncConstructors)
	theirs["route"] = app.ControllerInitFuncConstructor{InitContext: app.ControllerInitContext{ClientName: "own"}, Constructor: app.StartRouteControllerWrapper}
	delete(theirs, names.NodeRouteController)

	ours := ccm.Replace(theirs, ccm.Options{})
	if got, want := app.ControllerNames(ours), app.ControllerNames(theirs); !slices.Equal(got, want) {
		t.Errorf("got the controllers %v, want %v", got, want)
	}
	for name, entry := range ours {
		if kept := address(entry) == address(theirs[name]); kept != (name == names.ServiceLBController) || entry.InitContext != theirs[name].InitContext {
			t.Errorf("%s: kept is %v, and the client name is %q", name, kept, entry.InitContext.ClientName)
		}
	}
}

func TestANodesLifeUnderUpstreamsRoles(t *testing.T) {
	constructors := ccm.Replace(stock(), ccm.Options{})
	for range 2 { // One map serves any number of managers.
		withRig(t, func(r *rig) {
			r.roles = upstreamRoles
			r.start(constructors)
			r.join("a", "10.244.0.0/24")
			r.join("b", "10.244.1.0/24")
			r.join("c", "10.244.2.0/24")
			pass(time.Second)
			a := r.node("a")
			if routable := nodes.Condition(a, v1.NodeNetworkUnavailable); a.Spec.ProviderID == "" || len(a.Spec.Taints) > 0 || routable == nil || routable.Status != v1.ConditionFalse {
				r.t.Fatalf("a is not initialized and routable: %+v", a)
			}

			pass(10 * time.Minute)
			r.lose("a", fake.Terminated)
			r.lose("b", fake.Stopped)
			pass(time.Minute)
			if r.node("a") != nil || len(r.cloud.Routes()) != 2 || nodes.Taint(r.node("b"), api.TaintNodeShutdown) == nil {
				r.t.Errorf("want a and its route gone and b tainted; got a: %v, routes: %v, b: %v", r.node("a"), r.cloud.Routes(), r.node("b").Spec)
			}
			if r.routesCalls != 1 {
				r.t.Errorf("the provider was asked for its Routes %d times", r.routesCalls)
			}
			for _, client := range r.clients {
				requests := client.Requests()
				isEvent := func(req fake.Request) bool { return req.Resource == "events" }
				if slices.ContainsFunc(requests, isEvent) && len(slices.DeleteFunc(requests, isEvent)) > 0 {
					r.t.Error("one client served both Events and work")
				}
			}
			if !slices.ContainsFunc(r.events(), func(e v1.Event) bool {
				return e.Reason == "DeletingNode" && e.Source.Component == names.CloudNodeLifecycleController
			}) {
				r.t.Errorf("no DeletingNode Event from upstream's source: %v", r.events())
			}
		})
	}
}

func TestThePeriodFlagSetsTheDriftListings(t *testing.T) {
	withRig(t, func(r *rig) {
		r.config.ComponentConfig.KubeCloudShared.RouteReconciliationPeriod.Duration = time.Minute
		r.start(ccm.Replace(stock(), ccm.Options{}))
		pass(time.Hour)
		if got := r.cloud.CallCount(fake.ListRoutes); got < 50 || got > 70 {
			r.t.Errorf("%d listings in an hour, want about 60", got)
		}
	})
}

func TestTheLagFlagHoldsTheFirstAttach(t *testing.T) {
	withRig(t, func(r *rig) {
		r.provider = upstream.To(r.cloud)
		r.cloud.AddInstance(fake.Instance{Name: "a"})
		r.cloud.AddDisk(fake.Disk{ID: "data"})
		meta := metav1.ObjectMeta{Name: "a"}
		volume := v1.PersistentVolumeSpec{PersistentVolumeSource: v1.PersistentVolumeSource{CSI: &v1.CSIPersistentVolumeSource{Driver: "x", VolumeHandle: "data"}}}
		r.cluster.Add(
			&storagev1.CSINode{ObjectMeta: meta, Spec: storagev1.CSINodeSpec{Drivers: []storagev1.CSINodeDriver{{Name: "x", NodeID: "a"}}}},
			&storagev1.VolumeAttachment{ObjectMeta: meta, Spec: storagev1.VolumeAttachmentSpec{
				Attacher: "x", NodeName: "a", Source: storagev1.VolumeAttachmentSource{InlineVolumeSpec: &volume},
			}},
		)
		r.config.ComponentConfig.Generic.Controllers = []string{ccm.VolumeAttachmentController}
		r.start(r.extend(stock(), "--volume-attacher-name=x", "--volume-max-lag=2m"))
		pass(115 * time.Second)
		early := r.cloud.CallCount(fake.AttachDisk)
		pass(10 * time.Second)
		if late := r.cloud.CallCount(fake.AttachDisk); early != 0 || late != 1 {
			r.t.Errorf("%d attaches just before the lag had passed and %d just after, want 0 and 1", early, late)
		}
	})
}

// bare is a provider that supports nothing.
type bare struct{ k8scloud.Interface }

func (bare) Routes() (k8scloud.Routes, bool)           { return nil, false }
func (bare) InstancesV2() (k8scloud.InstancesV2, bool) { return nil, false }

func TestWhatStarts(t *testing.T) {
	const route, node, lifecycle = names.NodeRouteController, names.CloudNodeController, names.CloudNodeLifecycleController
	controllers := func(list ...string) func(*rig) {
		return func(r *rig) { r.config.ComponentConfig.Generic.Controllers = list }
	}
	clusterCIDR := func(flag string) func(*rig) {
		return func(r *rig) { r.config.ComponentConfig.KubeCloudShared.ClusterCIDR = flag }
	}
	for name, tc := range map[string]struct {
		setUp   func(*rig)
		args    []string
		want    []string
		wantErr string
	}{
		"optional ones are off":  {setUp: controllers("*"), want: []string{node, lifecycle, route}},
		"until they are named":   {setUp: controllers(ccm.NodeHealthController, ccm.MultiAttachController), want: []string{ccm.MultiAttachController, ccm.NodeHealthController}},
		"routes turned off":      {setUp: func(r *rig) { r.config.ComponentConfig.KubeCloudShared.ConfigureCloudRoutes = false }, want: []string{node, lifecycle}},
		"a provider of nothing":  {setUp: func(r *rig) { r.provider = bare{r.provider} }},
		"dual stack":             {setUp: clusterCIDR("10.244.0.0/16,fd00::/56"), want: []string{node, lifecycle, route}},
		"no cluster CIDR":        {setUp: clusterCIDR(""), wantErr: "--cluster-cidr"},
		"two of one family":      {setUp: clusterCIDR("10.1.0.0/16,10.2.0.0/16"), wantErr: "at most one of each"},
		"a negative duration":    {setUp: controllers(ccm.NodeHealthController), args: []string{"--node-monitor-grace-period=-1s"}, wantErr: "-1s"},
		"no attacher name":       {setUp: controllers(ccm.VolumeAttachmentController), wantErr: "--volume-attacher-name"},
		"a provider of no disks": {setUp: controllers(ccm.VolumeAttachmentController), args: []string{"--volume-attacher-name=x"}, wantErr: "unsupported"},
		"disks behind To": {
			setUp: func(r *rig) { controllers(ccm.VolumeAttachmentController)(r); r.provider = upstream.To(r.cloud) },
			args:  []string{"--volume-attacher-name=x"}, want: []string{ccm.VolumeAttachmentController},
		},
		"health without Leases": {
			setUp:   func(r *rig) { controllers(ccm.NodeHealthController)(r); r.roles = upstreamRoles },
			wantErr: `resources: ["leases"], verbs: ["watch"]`,
		},
		"fencing that could not see a drain": {
			setUp: func(r *rig) {
				r.roles = map[string][]string{"node-controller": {"get leases", "list leases", "watch leases", "list pods"}}
			},
			args: []string{"--fence-dead-nodes"}, wantErr: `resources: ["volumeattachments"]`,
		},
		"fencing without Leases": {setUp: func(r *rig) { r.roles = upstreamRoles }, args: []string{"--fence-dead-nodes"}, wantErr: `resources: ["leases"]`},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				tc.setUp(r)
				err := r.tryStart(r.extend(stock(), tc.args...))
				if tc.wantErr != "" {
					if err == nil || !strings.Contains(err.Error(), tc.wantErr) {
						r.t.Errorf("got %v, want an error with %q", err, tc.wantErr)
					}
				} else if got := slices.Sorted(maps.Keys(r.started)); err != nil || !slices.Equal(got, tc.want) {
					r.t.Errorf("started %v (%v), want %v", got, err, tc.want)
				}
			})
		})
	}
}

func TestHealthFailsOnlyWhenAControllerHasStopped(t *testing.T) {
	withRig(t, func(r *rig) {
		r.cloud.Inject(fake.Fault{Hang: true})
		r.start(ccm.Replace(stock(), ccm.Options{}))
		for _, healthy := range []bool{true, false} {
			pass(time.Minute)
			for name, c := range r.started {
				if err := c.(controller.HealthCheckable).HealthChecker().Check(nil); (err == nil) != healthy || c.Name() != name {
					r.t.Errorf("%s: got %v, want healthy to be %v", name, err, healthy)
				}
			}
			r.stop()
		}
	})
}

func TestADryRunOnlyReports(t *testing.T) {
	withRig(t, func(r *rig) {
		r.provider = upstream.To(r.cloud)
		theirs := stock()
		theirs["theirs"] = app.ControllerInitFuncConstructor{Constructor: func(app.ControllerInitContext, *config.CompletedConfig, k8scloud.Interface) app.InitFunc {
			r.t.Error("another's constructor ran")
			return nil
		}}
		constructors := r.extend(theirs, "--dry-run", "--fence-dead-nodes", "--manage-node-taints")
		constructors["added-later"] = app.ControllerInitFuncConstructor{Constructor: func(app.ControllerInitContext, *config.CompletedConfig, k8scloud.Interface) app.InitFunc {
			return func(context.Context, controllerapp.ControllerContext) (controller.Interface, bool, error) {
				return nil, true, nil
			}
		}}
		generic := &r.config.ComponentConfig.Generic
		generic.Controllers = []string{ccm.NodeHealthController, "*"}
		r.start(constructors)
		if len(r.started) != 4 || generic.LeaderElection.LeaderElect {
			r.t.Errorf("started %v, and leader election is %v", r.started, generic.LeaderElection.LeaderElect)
		}

		r.join("a", "10.244.0.0/24")
		r.join("b", "10.244.1.0/24")
		pass(time.Minute)
		r.lose("a", fake.Terminated)
		r.cloud.SetState("b", fake.Stopped)
		pass(10 * time.Minute)
		for _, client := range r.clients {
			for _, req := range client.Requests(fake.Writes()...) {
				if req.Resource != "events" && req.Err == nil {
					r.t.Errorf("it wrote: %s %s %s", req.Verb, req.Resource, req.Name)
				}
			}
		}
		if got := r.cloud.CallCount(fake.CreateRoute, fake.DeleteRoute); got > 0 {
			r.t.Errorf("it made %d cloud writes", got)
		}
		sources := map[string]bool{}
		for _, event := range r.events() {
			if sources[event.Source.Component] = true; !strings.HasPrefix(event.Message, "(dry run) ") {
				r.t.Errorf("an Event is not marked: %s", event.Message)
			}
		}
		if len(sources) != 4 {
			r.t.Errorf("only %v reported", sources)
		}
	})
}

func TestADryRunKeepsOffWhatASecondReplacePutIn(t *testing.T) {
	withRig(t, func(r *rig) {
		r.start(ccm.Replace(r.extend(stock(), "--dry-run"), ccm.Options{}))
		if len(r.started) > 0 {
			r.t.Errorf("%v started, which know nothing of the dry run", slices.Sorted(maps.Keys(r.started)))
		}
	})
}

func TestExcludedNodesAreLeftAlone(t *testing.T) {
	withRig(t, func(r *rig) {
		r.provider = upstream.To(r.cloud)
		r.start(r.extend(stock(), "--exclude-nodes=pool in (edge)"))
		for name, pool := range map[string]string{"a": "edge", "b": "main"} {
			node := r.cloud.AddInstance(fake.Instance{Name: name, State: fake.Terminated}).Node()
			node.Labels = map[string]string{"pool": pool}
			r.cluster.Add(node)
		}
		pass(time.Minute)
		if r.node("a") == nil || r.node("b") != nil {
			r.t.Errorf("want only b deleted; a exists: %v, b exists: %v", r.node("a") != nil, r.node("b") != nil)
		}
	})
}
