package inspect_test

import (
	"context"
	"net/netip"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/kubernetes"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/inspect"
	"github.com/ccmkit/ccmkit/nodelifecycle"
)

// The tests of internal/inspectcmd check the findings, from the command line to the page.

func cidrs(text string) []netip.Prefix { return []netip.Prefix{netip.MustParsePrefix(text)} }

func TestInvalidArgumentsAreErrorsAndReachNoServer(t *testing.T) {
	cluster, cloud := fake.NewCluster().NewClient(), fake.NewCloud(fake.CloudOptions{})
	for want, tc := range map[string]struct {
		client kubernetes.Interface
		cloud  cloudprovider.CloudProvider
		opts   inspect.Options
	}{
		"client is nil":      {nil, cloud, inspect.Options{}},
		"provider is nil":    {cluster, nil, inspect.Options{}},
		"RouteQuota is -1":   {cluster, cloud, inspect.Options{RouteQuota: -1}},
		"holds only Pods":    {cluster, cloud, inspect.Options{ClusterCIDRs: cidrs("0.0.0.0/0")}},
		"needs Fence":        {cluster, cloud, inspect.Options{Lifecycle: cloudnode.LifecycleOptions{StopSilentAfter: time.Minute}}},
		"GracePeriod is -1s": {cluster, cloud, inspect.Options{Health: nodelifecycle.Options{GracePeriod: -time.Second}}},
	} {
		if _, err := inspect.Run(t.Context(), tc.client, tc.cloud, tc.opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if calls := cluster.RequestCount() + cloud.CallCount(); calls > 0 {
		t.Errorf("it made %d calls", calls)
	}
}

// regional has a name that a cloud of ccmkit's has too, and facts of its own.
type regional struct{}

func (regional) Name() string { return "aws" }

func (regional) Capabilities() cloudprovider.Capabilities {
	return cloudprovider.Capabilities{
		Routes: fake.NewCloud(fake.CloudOptions{}).Capabilities().Routes,
		Region: "north", RouteQuota: cloudprovider.RouteQuota{Limit: 7, Source: "the price list"},
	}
}

func TestRegionAndQuotaComeFromTheProvider(t *testing.T) {
	report, err := inspect.Run(t.Context(), fake.NewCluster(), regional{}, inspect.Options{ClusterCIDRs: cidrs("10.244.0.0/16")})
	want := []inspect.Quota{{Family: "All", Limit: 7, Headroom: 7, Source: "the price list"}}
	if err != nil || report.Region != "north" || !slices.Equal(report.RouteQuotas, want) {
		t.Errorf("got %+v, %v", report, err)
	}
}

func TestALookupThatHangsLeavesTimeForTheRest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cluster, cloud := fake.NewCluster(), fake.NewCloud(fake.CloudOptions{MaxBatch: 1})
		cluster.Add(cloud.AddInstance(fake.Instance{Name: "a"}).Node(), cloud.AddInstance(fake.Instance{Name: "b"}).Node())
		cloud.Inject(fake.Fault{Target: "b", Hang: true})
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
		defer cancel()

		report, err := inspect.Run(ctx, cluster, cloud, inspect.Options{ClusterCIDRs: cidrs("10.244.0.0/16")})
		if err != nil || !report.RoutesChecked || len(report.Doubts) != 1 || !slices.Equal(report.Doubts[0].Nodes, []string{"b"}) {
			t.Errorf("got %+v, %v; want the routes checked, and a doubt about b alone", report, err)
		}
	})
}

func TestImportingItCompilesNoCloudSDKAndNoAPIServer(t *testing.T) {
	deps, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil {
		t.Fatal(err)
	}
	for _, heavy := range []string{"github.com/aws/", "google.golang.org/api", "k8s.io/apiserver", "ccmkit/ccmkit/ccm\n"} {
		if strings.Contains(string(deps), heavy) {
			t.Errorf("inspect imports %s", heavy)
		}
	}
}
