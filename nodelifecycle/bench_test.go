package nodelifecycle

import (
	"fmt"
	"runtime"
	"strconv"
	"testing"
	"time"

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
			c, err := New(client, informers.NewSharedInformerFactory(client, 0).Core().V1().Nodes(),
				Options{ManageTaints: true})
			if err != nil {
				b.Fatal(err)
			}
			all := make([]*v1.Node, size)
			for i := range all {
				all[i] = &v1.Node{
					ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)},
					Status: v1.NodeStatus{
						Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}},
					},
				}
			}
			recorder, stop := events.Start(b.Context(), events.Config{Client: client})
			defer stop()
			m := newMonitor(b.Context(), c, recorder)
			m.leases.Store = informer.StoreOf[*informer.Lease]()
			m.clock = silenceClock{gracePeriod: DefaultGracePeriod, origin: time.Now(), proof: time.Now()}

			before := liveHeap()
			for _, node := range all {
				m.nodeChanged(nil, node)
			}
			perNode := float64(liveHeap()-before) / float64(size)

			for i := 0; b.Loop(); i++ {
				name := all[i%size].Name
				lease := &coordinationv1.Lease{
					ObjectMeta: metav1.ObjectMeta{Name: name, ResourceVersion: strconv.Itoa(i)},
				}
				m.leaseChanged(nil, &informer.Lease{ObjectMeta: lease.ObjectMeta, Beat: informer.BeatOf(lease)})
				if i%2 == 0 {
					m.nodeLoop.Cancel(name) // As when the loop takes the key.
					if err := m.syncNode(b.Context(), m.records[name]); err != nil {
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
