package clouds_test

import (
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/moto"
)

// onEachCloud runs a benchmark with a way to make new clusters. Each is one
// story: run it with -benchtime=1x, and repeat it with -count.
func onEachCloud(b *testing.B, run func(b *testing.B, fresh func(*testing.B) *cluster)) {
	plane := controlplane.Start(b)
	b.Run("aws", func(b *testing.B) {
		server := moto.Start(b)
		run(b, func(b *testing.B) *cluster { return newCluster(b, plane, clouds.NewAWS(b, server)) })
	})
	b.Run("gce", func(b *testing.B) {
		run(b, func(b *testing.B) *cluster { return newCluster(b, plane, newGCE(b)) })
	})
}

// BenchmarkJoin reports every call to the cloud from the manager's start until
// 40 new Nodes are initialized and routable.
func BenchmarkJoin(b *testing.B) {
	onEachCloud(b, func(b *testing.B, fresh func(*testing.B) *cluster) {
		for _, gap := range []time.Duration{0, oneByOne, 200 * time.Millisecond, time.Second} {
			name := "every-" + gap.String()
			if gap == 0 {
				name = "waiting"
			}
			b.Run(name, func(b *testing.B) {
				j := fresh(b).join(gap)
				b.Log(j.calls)
				b.ReportMetric(0, "ns/op")
				b.ReportMetric(float64(j.total()), "calls")
			})
		}
	})
}

// BenchmarkLoss reports the time from terminating five of 40 machines and stopping
// a sixth until those five Nodes and their routes are gone and the sixth is tainted.
func BenchmarkLoss(b *testing.B) {
	onEachCloud(b, func(b *testing.B, fresh func(*testing.B) *cluster) {
		c := fresh(b)
		c.join(oneByOne)
		// The worst moment is just after a heartbeat.
		for _, m := range c.members {
			m.kubelet.Resume()
		}
		time.Sleep(200 * time.Millisecond)
		b.ReportMetric(0, "ns/op")
		b.ReportMetric(c.lose().Seconds(), "gone-s")
	})
}
