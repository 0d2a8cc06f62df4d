package providertest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/cloudprovider/providertest"
	"github.com/ccmkit/ccmkit/fake"
)

// harnessFor returns a harness with every optional function.
func harnessFor(cloud *fake.Cloud) providertest.Harness {
	become := func(state fake.State) func(context.Context, *v1.Node) error {
		return func(_ context.Context, node *v1.Node) error {
			cloud.SetState(node.Spec.ProviderID, state)
			return nil
		}
	}
	made := 0
	return providertest.Harness{
		Report:    io.Discard,
		Launch:    func(context.Context) (*v1.Node, error) { return cloud.AddInstance(fake.Instance{}).Node(), nil },
		Terminate: become(fake.Terminated),
		Stop:      become(fake.Stopped),
		Start:     become(fake.Running),
		BeginStop: become(fake.Stopping),
		Suspend:   become(fake.Suspended),
		LaunchEphemeral: func(context.Context) (*v1.Node, error) {
			return cloud.AddInstance(fake.Instance{OnStop: fake.StopWipes}).Node(), nil
		},
		CreateDisk: func(context.Context) (cloudprovider.DiskID, error) {
			return cloud.AddDisk(fake.Disk{AttachTime: 2 * time.Second, DetachTime: time.Second}).ID, nil
		},
		DeleteDisk: func(_ context.Context, id cloudprovider.DiskID) error {
			cloud.RemoveDisk(id)
			return nil
		},
		Refuse: func(kind error) func() {
			return cloud.Inject(fake.Fault{Err: cloudprovider.WithKind(errors.New("refused"), kind)})
		},
		Hang:          func() func() { return cloud.Inject(fake.Fault{Hang: true}) },
		CountRequests: func() map[string]int { return map[string]int{"any": cloud.CallCount()} },
		CreateResource: func(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef, error) {
			made++
			r := fake.Resource{
				Type: cloudprovider.ResourceType(spec.Role), ID: fmt.Sprint("r-", made), Cluster: spec.Cluster,
				Shared: spec.Shared, Network: spec.Network.ID,
				RunsCode: spec.Role == providertest.RoleInstance, HoldsData: spec.Role == providertest.RoleDataDisk,
				DeleteTakes: 5 * time.Second,
			}
			cloud.AddResources(r)
			return r.Ref(), nil
		},
		CreateProtectedResource: func(_ context.Context, spec providertest.ResourceSpec) (cloudprovider.ResourceRef,
			error) {
			r := fake.Resource{
				Type: "instance", ID: "protected", Cluster: spec.Cluster, Network: spec.Network.ID, RunsCode: true,
				Protected: true,
			}
			cloud.AddResources(r)
			return r.Ref(), nil
		},
		RemoveResource: func(_ context.Context, ref cloudprovider.ResourceRef) error {
			cloud.RemoveResource(ref.ID)
			return nil
		},
		HalfBuildLoadBalancer: func(_ context.Context, service *v1.Service) error {
			cloud.HalfBuildLoadBalancer(service)
			return nil
		},
		CountLoadBalancerParts: func(_ context.Context, service *v1.Service) (int, error) {
			return len(cloud.LoadBalancers(service)), nil
		},
		ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.244.0.0/16"), netip.MustParsePrefix("fd00:10:244::/56")},
	}
}

func TestTheFakePassesAndIsLeftClean(t *testing.T) {
	for name, tc := range map[string]struct {
		opts  fake.CloudOptions
		fault fake.Fault
	}{
		"rejecting":     {},
		"overwriting":   {opts: fake.CloudOptions{RouteConflict: fake.OverwriteRoute}},
		"duplicating":   {opts: fake.CloudOptions{RouteConflict: fake.DuplicateRoute}},
		"one at a time": {opts: fake.CloudOptions{MaxBatch: 1}},
		"builds balancers slowly": {fault: fake.Fault{
			Operations: []fake.Operation{fake.EnsureLoadBalancer}, Times: 3,
			Err: cloudprovider.RetryLater(errors.New("not yet"), time.Minute),
		}},
		"slow, and lags": {fault: fake.Fault{Latency: time.Second, Lag: 10 * time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fake.NewCloud(tc.opts)
				cloud.Inject(tc.fault)
				var report strings.Builder
				h := harnessFor(cloud)
				h.Report = &report
				if err := providertest.Check(t.Context(), cloud, h); err != nil {
					t.Error(err)
				}
				wantInReport(t, report.String(), " 0 warned, ")
				if routes := cloud.Routes(); len(routes) > 0 {
					t.Errorf("routes left behind: %v", routes)
				}
				if disks := cloud.Disks(); len(disks) > 0 {
					t.Errorf("disks left behind: %v", disks)
				}
				if resources, balancers := cloud.Resources(), cloud.LoadBalancers(); len(resources)+len(balancers) > 0 {
					t.Errorf("left behind: %v and %v", resources, balancers)
				}
				for _, instance := range cloud.Instances() {
					if instance.State != fake.Terminated {
						t.Errorf("%s was left %v", instance.Name, instance.State)
					}
				}
			})
		})
	}
}

func TestAWrappedProviderPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		wrapped, err := cloudprovider.Wrap(cloud, cloudprovider.WrapOptions{})
		if err != nil {
			t.Fatal(err)
		}
		h := harnessFor(cloud)
		uncounted(&h) // The limiter's waits must not look like retries.
		if err := providertest.Check(t.Context(), wrapped, h); err != nil {
			t.Error(err)
		}
	})
}

func TestAnInterruptedCheckCleansUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud := fake.NewCloud(fake.CloudOptions{})
		cloud.Inject(fake.Fault{Latency: time.Second})
		ctx, cancel := context.WithTimeout(t.Context(), 1500*time.Millisecond)
		defer cancel()
		if err := providertest.Check(ctx, cloud, harnessFor(cloud)); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v, want the context's error", err)
		}
		routes, instances := cloud.Routes(), cloud.Instances()
		if len(routes) > 0 || len(instances) != 1 || instances[0].State != fake.Terminated {
			t.Errorf("left behind %v and %v", routes, instances)
		}
	})
}

func TestABadHarnessIsExplained(t *testing.T) {
	for want, spoil := range map[string]func(*providertest.Harness){
		"set Harness.Launch and Harness.Terminate": func(h *providertest.Harness) { h.Terminate = nil },
		"set Harness.DeleteDisk":                   func(h *providertest.Harness) { h.DeleteDisk = nil },
		"set Harness.RemoveResource":               func(h *providertest.Harness) { h.RemoveResource = nil },
		"Patience is -1s":                          func(h *providertest.Harness) { h.Patience = -time.Second },
		"use a /19 or wider": func(h *providertest.Harness) {
			h.ClusterCIDRs[0] = netip.MustParsePrefix("10.0.0.0/20")
		},
		"Launch returned no named Node": func(h *providertest.Harness) {
			h.Launch = func(context.Context) (*v1.Node, error) { return nil, nil }
		},
		"Stop failed for i-": func(h *providertest.Harness) {
			h.Stop = func(context.Context, *v1.Node) error { return errors.New("no") }
		},
	} {
		t.Run(want, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cloud := fake.NewCloud(fake.CloudOptions{})
				h := harnessFor(cloud)
				spoil(&h)
				wantBreach(t, providertest.Check(t.Context(), cloud, h), want)
			})
		})
	}
}

func wantBreach(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v\nwant an error that says %q", err, want)
	}
}
