package failover_test

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/ccmkit/ccmkit/internal/emulator/gceserver"
	"github.com/ccmkit/ccmkit/test/clouds"
	"github.com/ccmkit/ccmkit/test/moto"
)

const heartbeat = 10 * time.Second

// outage is one way for machines to die.
type outage struct {
	name     string
	newCloud func(testing.TB) clouds.Cloud
	kill     func(clouds.Cloud, testing.TB, clouds.Machine)
	// age is how old the Nodes are by then, at least.
	age time.Duration
}

func newAWS(t testing.TB) clouds.Cloud { return clouds.NewAWS(t, moto.Start(t)) }
func newGCE(t testing.TB) clouds.Cloud { return clouds.NewGCE(t) }

// newBlindGCE withholds the record of deletions, so that a deleted VM is merely not found.
func newBlindGCE(t testing.TB) clouds.Cloud {
	cloud := clouds.NewGCE(t)
	cloud.Server.Inject(gceserver.Fault{Method: "operations.list", Err: &gceserver.Error{Status: http.StatusForbidden, Reason: "forbidden"}})
	return cloud
}

// BenchmarkFailover reports the time from a machine's death until its disk is
// attached to the waiting Pod's Node. The emulators move a disk at once, so a
// real cloud adds its own detach and attach. Each run is one story: use
// -benchtime=1x. The last takes a quarter of an hour.
func BenchmarkFailover(b *testing.B) {
	for _, o := range []outage{
		{name: "aws-stopped", newCloud: newAWS, kill: clouds.Cloud.Stop},
		{name: "aws-terminated", newCloud: newAWS, kill: clouds.Cloud.Terminate},
		{name: "gce-deleted", newCloud: newGCE, kill: clouds.Cloud.Terminate},
		{name: "gce-not-found", newCloud: newBlindGCE, kill: clouds.Cloud.Terminate, age: 5 * time.Minute},
	} {
		b.Run(o.name, o.measure)
	}
}

// measure kills ten machines, 3 s apart. Their heartbeats are 2 s apart, so they
// die 0 to 9 s after one, and their last ones span the Pod collector's 20 s.
func (o outage) measure(b *testing.B) {
	c := newCluster(b, o.newCloud(b), 10, 2*time.Second)
	contend(b, c.workloads...)
	first := c.workloads[0].registered
	start := first.Add(max(time.Since(first), o.age).Truncate(heartbeat) + heartbeat + 200*time.Millisecond)

	var died, lastHeard []time.Time
	for i, w := range c.workloads {
		time.Sleep(time.Until(start.Add(time.Duration(i) * 3 * time.Second)))
		w.holder.kubelet.Stop()
		died = append(died, time.Now())
		o.kill(c.cloud, b, w.holder.Machine)
		lease, err := c.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(b.Context(), w.holder.NodeName, metav1.GetOptions{})
		check(b, err)
		lastHeard = append(lastHeard, lease.Spec.RenewTime.Time)
	}

	var afterDeath, afterHeartbeat []time.Duration
	for i, w := range c.workloads {
		podLeft := w.await(b, w.holder.step(podGone)).at
		if _, wasFenced := w.find(w.holder.step(fenced)); !wasFenced {
			// Kubernetes sits out its detach timeout, which outlasts the tests' patience.
			time.Sleep(time.Until(podLeft.Add(6 * time.Minute)))
		}
		moved := w.await(b, w.heir.step(attached)).at
		w.wantHolder(b, w.heir)
		afterDeath, afterHeartbeat = append(afterDeath, moved.Sub(died[i])), append(afterHeartbeat, moved.Sub(lastHeard[i]))
		b.Log(w.timeline(lastHeard[i], died[i]))
	}
	slices.Sort(afterDeath)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(afterDeath[len(afterDeath)/2].Seconds(), "median-s")
	b.ReportMetric(slices.Max(afterDeath).Seconds(), "worst-s")
	b.ReportMetric(slices.Max(afterHeartbeat).Seconds(), "after-heartbeat-s")
}

// timeline says how long after the last heartbeat each change came to the holder.
func (w *workload) timeline(lastHeard, died time.Time) string {
	line := fmt.Sprintf("dies %.1f s", died.Sub(lastHeard).Seconds())
	for _, c := range []change{unknown, fenced, podGone, diskGone, deleted} {
		if seen, ok := w.find(w.holder.step(c)); ok {
			line += fmt.Sprintf(", %s %.1f s", c, seen.at.Sub(lastHeard).Seconds())
		}
	}
	return line
}

// BenchmarkBlockerEvent reports the time from a Pod's creation until it has the
// Event that names the Pod which holds its disk.
func BenchmarkBlockerEvent(b *testing.B) {
	w := newCluster(b, newAWS(b), 1, 0).workloads[0]
	contend(b, w)
	start := time.Now()
	w.awaitTold(b, "still running")
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(time.Since(start).Seconds(), "event-s")
}
