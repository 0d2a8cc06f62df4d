package nodelifecycle

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/events"
	"github.com/ccmkit/ccmkit/internal/informer"
)

// BenchmarkHeartbeat reports the cost of one heartbeat with the sync that every
// other one leads to, and the heap that a Node takes beyond the informers' caches.
func BenchmarkHeartbeat(b *testing.B) {
	for _, size := range []int{500, 50_000} {
		b.Run(fmt.Sprint(size, " Nodes"), func(b *testing.B) {
			client := fake.NewCluster()
			c, err := New(client, informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes(), Options{ManageTaints: true})
			if err != nil {
				b.Fatal(err)
			}
			all := make([]*v1.Node, size)
			for i := range all {
				all[i] = &v1.Node{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)},
					Status:     v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
				}
			}
			m := newMonitor(b.Context(), c, events.Recorder{})
			defer m.nodeQueue.ShutDown()
			defer m.podQueue.ShutDown()
			m.leases.Store = informer.StoreOf[*informer.Lease]()
			m.clock = newWatchClock(metav1.Now().Time, DefaultGracePeriod)

			before := liveHeap()
			for _, node := range all {
				m.nodeChanged(nil, node)
				name, _ := m.nodeQueue.Get()
				m.nodeQueue.process(b.Context(), name)
			}
			perNode := float64(liveHeap()-before) / float64(size)

			for i := 0; b.Loop(); i++ {
				name := all[i%size].Name
				m.leaseChanged(nil, &informer.Lease{ObjectMeta: all[i%size].ObjectMeta, Beat: informer.BeatOf(&coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(i)}})})
				if i%2 == 0 {
					if err := m.syncNode(b.Context(), name); err != nil {
						b.Fatal(err)
					}
				}
			}
			b.ReportMetric(perNode, "heap-B/node")
		})
	}
}

func liveHeap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The first only moves pooled objects aside.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}
