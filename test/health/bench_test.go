package health_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/ccmkit/ccmkit/test/controlplane"
)

// BenchmarkLateness reports how long after their deadlines ten Nodes are seen to
// be Unknown. They fall silent over one polling period of kube-controller-manager.
func BenchmarkLateness(b *testing.B) {
	plane := controlplane.Start(b)
	for _, contender := range []struct {
		name  string
		start func(*cluster)
	}{
		{"kube-controller-manager", func(c *cluster) { c.startTheirs(graceFlag) }},
		{"beside", func(c *cluster) { c.startTheirs(); c.startOurs(graceFlag) }},
		{"in place", func(c *cluster) { c.startOurs(graceFlag, "--manage-node-taints") }},
	} {
		b.Run(contender.name, func(b *testing.B) {
			c := newCluster(b, plane)
			contender.start(c)
			c.join(nil, "healthy")
			var late []time.Duration
			for b.Loop() {
				var names []string
				for i := range 10 {
					names = append(names, fmt.Sprint("node-", len(late)+i))
				}
				c.join(nil, names...)
				c.awaitTaints(all(healthy, names...))
				time.Sleep(5 * time.Second) // Every controller has seen them.
				for _, name := range names {
					c.resume(name) // One last heartbeat, now.
					time.Sleep(500 * time.Millisecond)
					c.silence(name)
				}
				for _, name := range names {
					late = append(late, c.awaitUnknown(name))
				}
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(slices.Min(late).Seconds(), "least-late-s")
			b.ReportMetric(slices.Max(late).Seconds(), "most-late-s")
		})
	}
}
