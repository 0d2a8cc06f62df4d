package routes

import (
	"context"
	"fmt"
	"net/netip"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/record"

	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/call"
)

// fed is a controller that is fed Nodes directly, on a cloud with no limiter.
type fed struct {
	*Controller
	ctx context.Context
}

// freeCloud answers writes at once, and keeps nothing.
type freeCloud struct{ cloudprovider.Routes }

func (freeCloud) CreateRoute(ctx context.Context, req cloudprovider.CreateRouteRequest) (cloudprovider.Route, error) {
	call.From(ctx).Wanted()
	return cloudprovider.Route{Destination: req.Destination, Target: req.Target}, nil
}

func (freeCloud) DeleteRoute(ctx context.Context, _ cloudprovider.DeleteRouteRequest) error {
	call.From(ctx).Wanted()
	return nil
}

// nthNode is called routable already, so that it costs no API request.
func nthNode(i int) *v1.Node {
	name := fmt.Sprint("node-", i)
	return &v1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec: v1.NodeSpec{ProviderID: "fake:///" + name, PodCIDRs: []string{
			fmt.Sprintf("10.%d.%d.%d/28", i>>12&255, i>>4&255, i<<4&255),
		}},
		Status: v1.NodeStatus{
			Conditions: []v1.NodeCondition{{Type: v1.NodeNetworkUnavailable, Status: v1.ConditionFalse}},
		},
	}
}

func routedCloud(size int) (*fake.Cloud, []*v1.Node) {
	cloud, all := fake.NewCloud(fake.CloudOptions{}), make([]*v1.Node, size)
	for i := range all {
		all[i] = nthNode(i)
		cloud.AddInstance(fake.Instance{Name: all[i].Name, ProviderID: all[i].Spec.ProviderID})
		cloud.AddRoute(cloudprovider.Route{
			Destination: netip.MustParsePrefix(all[i].Spec.PodCIDRs[0]), Target: cloudprovider.TargetOf(all[i]),
		})
	}
	return cloud, all
}

func newFed(tb testing.TB, cloud *fake.Cloud, all []*v1.Node) fed {
	cluster, ctx := fake.NewCluster(), tb.Context()
	c, err := New(cluster, informers.NewSharedInformerFactory(cluster, 0).Core().V1().Nodes(), cloud,
		Options{ClusterCIDRs: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/8")}, Recorder: &record.FakeRecorder{}})
	if err != nil {
		tb.Fatal(err)
	}
	c.sync.cloud = freeCloud{cloud.Capabilities().Routes}
	tb.Cleanup(c.sync.startReporting(ctx))
	for _, node := range all {
		c.nodeChanged(nil, node, false)
	}
	c.list(ctx)
	return fed{Controller: c, ctx: ctx}
}

// joinAndLeave does the loop's work itself.
func (r fed) joinAndLeave(node *v1.Node) {
	r.nodeChanged(nil, node, false)
	d := r.sync.table.nodes[node.Name].claims[0]
	_ = r.advance(r.ctx, d)
	r.nodeChanged(node, nil, false)
	r.sync.table.cache.began = time.Now()
	_ = r.advance(r.ctx, d)
}

func TestChurnLeavesNothingBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cloud, all := routedCloud(10)
		r := newFed(t, cloud, all)
		for i := range 500 {
			r.joinAndLeave(nthNode(100 + i))
		}
		time.Sleep(listingLag)
		r.list(r.ctx)
		table := r.sync.table
		got := [...]int{len(table.nodes), len(table.instances), len(table.destinations), table.claimed.Len()}
		if want := [...]int{10, 10, 10, 10}; got != want {
			t.Errorf("the indexes hold %v entries, want %v", got, want)
		}
	})
}

// BenchmarkJoinAndLeave leaves out the limiter, the provider and the API server.
func BenchmarkJoinAndLeave(b *testing.B) {
	for _, size := range []int{500, 50_000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			cloud, all := routedCloud(size)
			r := newFed(b, cloud, all)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				r.joinAndLeave(nthNode(size + i%100_000))
			}
		})
	}
}

// BenchmarkDriftPass includes the fake's own listing.
func BenchmarkDriftPass(b *testing.B) {
	for _, size := range []int{5000, 50_000} {
		b.Run(fmt.Sprint("nodes=", size), func(b *testing.B) {
			cloud, all := routedCloud(size)
			r := newFed(b, cloud, all)
			b.ReportAllocs()
			for b.Loop() {
				r.list(r.ctx)
			}
		})
	}
}

// BenchmarkHeap measures the controller's own heap, before and after 100,000
// Nodes have joined and left.
func BenchmarkHeap(b *testing.B) {
	const size = 5000
	heap := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	cloud, all := routedCloud(size)
	for b.Loop() {
		base := heap()
		r := newFed(b, cloud, all)
		b.ReportMetric((heap()-base)/size, "B/node")
		for i := range 100_000 {
			r.joinAndLeave(nthNode(size + i))
			if (i+1)%1000 == 0 {
				l := r.sync.list(r.ctx)
				l.began.Time = l.began.Add(listingLag)
				r.sync.absorb(l, l.began.Time)
			}
		}
		b.ReportMetric((heap()-base)/size, "B/node-after-churn")
		runtime.KeepAlive(r)
	}
}
