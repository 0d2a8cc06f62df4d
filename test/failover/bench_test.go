package failover_test

import (
	"fmt"
	"os"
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
	// kill is nil for a machine that hangs, and that the manager is to stop.
	kill func(clouds.Cloud, testing.TB, clouds.Machine)
	// statefulSet leaves it to Kubernetes to make and place the next Pod. Otherwise that
	// Pod is waiting already.
	statefulSet bool
	// age is how old the Nodes are by then, at least.
	age time.Duration
}

func newAWS(t testing.TB) clouds.Cloud { return clouds.NewAWS(t, moto.Start(t)) }
func newGCE(t testing.TB) clouds.Cloud { return clouds.NewGCE(t) }

// vanish leaves no record of the deletion, so that the VM is merely not found.
func vanish(cloud clouds.Cloud, _ testing.TB, m clouds.Machine) {
	cloud.(clouds.GCE).Server.Vanish(gceserver.Link(m.ID))
}

// BenchmarkFailover reports the time from a machine's death until its disk is
// attached to the waiting Pod's Node. The emulators move a disk at once, so a
// real cloud adds its own detach and attach. Each run is one story: use
// -benchtime=1x. The last takes a quarter of an hour.
func BenchmarkFailover(b *testing.B) {
	for _, o := range []outage{
		{name: "aws-stopped", newCloud: newAWS, kill: clouds.Cloud.Stop},
		{name: "aws-hung", newCloud: newAWS},
		{name: "statefulset-stopped", newCloud: newAWS, kill: clouds.Cloud.Stop, statefulSet: true},
		{name: "statefulset-hung", newCloud: newAWS, statefulSet: true},
		{name: "aws-terminated", newCloud: newAWS, kill: clouds.Cloud.Terminate},
		{name: "gce-deleted", newCloud: newGCE, kill: clouds.Cloud.Terminate},
		{name: "gce-not-found", newCloud: newGCE, kill: vanish, age: 5 * time.Minute},
	} {
		b.Run(o.name, o.measure)
	}
}

// setUp returns a cluster with ten workloads that run. For ten machines to hang in one
// run, the hourly budget must allow ten stops, and they must be under a fifth of the Nodes.
func (o outage) setUp(b *testing.B) *cluster {
	const workloads, bystanders = 10, 35
	var flags []string
	if o.kill == nil {
		flags = []string{"--stop-silent-nodes-after=60s", fmt.Sprint("--max-stops-per-hour=", workloads)}
	}
	c := newCluster(b, o.newCloud(b), workloads, 2*time.Second, flags...)
	if o.kill == nil {
		for _, machine := range c.cloud.Launch(b, bystanders) {
			c.register(b, machine)
		}
	}
	if o.statefulSet {
		c.runStatefulSets(b)
	} else {
		contend(b, c.workloads...)
	}
	return c
}

// measure kills ten machines, 3 s apart. Their heartbeats are 2 s apart, so they
// die 0 to 9 s after one, and their last ones span the Pod collector's 20 s.
func (o outage) measure(b *testing.B) {
	c := o.setUp(b)
	age := max(time.Since(c.workloads[0].holder.registered), o.age).Truncate(heartbeat) + heartbeat

	var died, lastHeard []time.Time
	for i, w := range c.workloads {
		time.Sleep(time.Until(w.holder.registered.Add(age + time.Duration(i)*time.Second + 200*time.Millisecond)))
		w.holder.kubelet.Stop()
		died = append(died, time.Now())
		if o.kill != nil {
			o.kill(c.cloud, b, w.holder.Machine)
		}
		lease, err := c.Client.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(b.Context(), w.holder.NodeName, metav1.GetOptions{})
		check(b, err)
		lastHeard = append(lastHeard, lease.Spec.RenewTime.Time)
	}

	var afterDeath, afterHeartbeat []time.Duration
	for i, w := range c.workloads {
		podLeft := w.await(b, w.holder.step(podGone)).at
		if o.kill == nil {
			w.await(b, w.holder.step(fenced))
		} else if _, wasFenced := w.find(w.holder.step(fenced)); !wasFenced {
			// Kubernetes sits out its detach timeout, which outlasts the tests' patience.
			time.Sleep(time.Until(podLeft.Add(6 * time.Minute)))
		}
		moved := w.await(b, w.heir.step(attached)).at
		w.wantHolder(b, w.heir)
		afterDeath, afterHeartbeat = append(afterDeath, moved.Sub(died[i])), append(afterHeartbeat, moved.Sub(lastHeard[i]))
		b.Logf("%s, moved %.1f s", w.timeline(lastHeard[i], died[i]), moved.Sub(lastHeard[i]).Seconds())
	}
	// Each holder was fenced and so had stopped, which leaves no call for another machine.
	if stops := c.cloud.Calls()["StopInstances"]; o.kill == nil && stops != len(c.workloads) || o.kill != nil && stops > 0 {
		b.Errorf("the manager made %d calls to stop machines", stops)
	}
	slices.Sort(afterDeath)
	reportLoad(b)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(afterDeath[len(afterDeath)/2].Seconds(), "median-s")
	b.ReportMetric(slices.Max(afterDeath).Seconds(), "worst-s")
	b.ReportMetric(slices.Max(afterHeartbeat).Seconds(), "after-heartbeat-s")
}

// reportLoad reports the machine's load over the last minute, where Linux tells it.
func reportLoad(b *testing.B) {
	averages, _ := os.ReadFile("/proc/loadavg")
	var load float64
	if _, err := fmt.Sscan(string(averages), &load); err == nil {
		b.ReportMetric(load, "load")
	}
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
