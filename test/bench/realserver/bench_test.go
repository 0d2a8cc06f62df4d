// Package realserver_test runs the example manager and a stock one against a real
// API server. It reads memory from /proc, so it needs Linux.
package realserver_test

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	"k8s.io/cloud-provider/api"

	"github.com/ccmkit/ccmkit/internal/timing"
	"github.com/ccmkit/ccmkit/test/controlplane"
	"github.com/ccmkit/ccmkit/test/process"
)

var size = flag.Int("nodes", 5000, "the size of the cluster")

// BenchmarkScaleUp starts each manager on Nodes that are neither initialized nor
// routed. Each run is one story: use -benchtime=1x.
func BenchmarkScaleUp(b *testing.B) {
	b.Run("stock", func(b *testing.B) {
		binary := filepath.Join(b.TempDir(), "stock")
		if out, err := exec.CommandContext(b.Context(), "go", "build", "-ldflags=-s -w", "-o", binary, "../stock").CombinedOutput(); err != nil {
			b.Fatalf("build the stock manager: %v\n%s", err, out)
		}
		scaleUp(b, binary)
	})
	b.Run("ccmkit", func(b *testing.B) { scaleUp(b, process.Example(b, "cloud-controller-manager")) })
}

func scaleUp(b *testing.B, binary string) {
	plane := controlplane.Start(b)
	start := func() *process.Process {
		return process.Start(b, nil, binary, "--kubeconfig="+plane.Kubeconfig, "--leader-elect=false", "--secure-port=0",
			"--cloud-provider=fake", "--cluster-cidr=10.0.0.0/8", "--kube-api-qps=100", "--kube-api-burst=150")
	}
	empty := start()
	time.Sleep(10 * time.Second)
	b.ReportMetric(peakMemory(b, empty), "empty-B")
	empty.Signal(os.Kill)
	empty.Wait(b)

	version := addNodes(b, plane)
	before, began := countRequests(b, plane), time.Now()
	manager := start()
	awaitServed(b, plane, version)
	b.ReportMetric(time.Since(began).Seconds(), "converged-s")
	b.ReportMetric(peakMemory(b, manager), "peak-B")
	manager.Signal(os.Kill)
	state := manager.Wait(b)
	b.ReportMetric((state.UserTime() + state.SystemTime()).Seconds(), "cpu-s")
	after := countRequests(b, plane)
	b.ReportMetric(after.nodes-before.nodes, "node-requests")
	b.ReportMetric(after.conflicts-before.conflicts, "conflicts")
	b.ReportMetric(after.events-before.events, "event-requests")
	b.ReportMetric(0, "ns/op")
}

// addNodes returns a resource version from after the last.
func addNodes(b *testing.B, plane *controlplane.Plane) string {
	var group errgroup.Group
	group.SetLimit(16)
	for i := range *size {
		group.Go(func() error {
			_, err := plane.Client.CoreV1().Nodes().Create(b.Context(), &v1.Node{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node-", i)},
				Spec: v1.NodeSpec{
					PodCIDRs: []string{fmt.Sprintf("10.%d.%d.0/24", 128+i/256, i%256)},
					Taints:   []v1.Taint{{Key: api.TaintExternalCloudProvider, Value: "true", Effect: v1.TaintEffectNoSchedule}},
				},
				Status: v1.NodeStatus{Conditions: []v1.NodeCondition{{Type: v1.NodeReady, Status: v1.ConditionTrue}}},
			}, metav1.CreateOptions{})
			return err
		})
	}
	if err := group.Wait(); err != nil {
		b.Fatal(err)
	}
	list, err := plane.Client.CoreV1().Nodes().List(b.Context(), metav1.ListOptions{Limit: 1})
	if err != nil {
		b.Fatal(err)
	}
	return list.ResourceVersion
}

// awaitServed watches, since listing so many Nodes would slow the server.
func awaitServed(b *testing.B, plane *controlplane.Plane, version string) {
	changes, err := watchtools.NewRetryWatcherWithContext(b.Context(), version, &cache.ListWatch{WatchFuncWithContext: plane.Client.CoreV1().Nodes().Watch})
	if err != nil {
		b.Fatal(err)
	}
	defer changes.Stop()
	for served := sets.New[string](); served.Len() < *size; {
		select {
		case change := <-changes.ResultChan():
			node, ok := change.Object.(*v1.Node)
			if !ok {
				b.Fatalf("the watch ended with %v", change)
			}
			if controlplane.IsServed(node) && len(node.Status.Addresses) > 0 {
				served.Insert(node.Name)
			}
		case <-timing.After(process.Patience):
			b.Fatalf("nothing has changed for %v, and %d Nodes are served", process.Patience, served.Len())
		}
	}
}

type requests struct{ nodes, conflicts, events float64 }

var requestTotal = regexp.MustCompile(`(?m)^apiserver_request_total\{(.*)\} (\S+)$`)

// countRequests asks the server, and leaves out watches, of which one is ours.
func countRequests(b *testing.B, plane *controlplane.Plane) (total requests) {
	metrics, err := plane.Client.CoreV1().RESTClient().Get().AbsPath("/metrics").DoRaw(b.Context())
	if err != nil {
		b.Fatal(err)
	}
	for _, match := range requestTotal.FindAllStringSubmatch(string(metrics), -1) {
		has := func(label string) bool { return strings.Contains(","+match[1], ","+label) }
		switch n := number(b, match[2]); {
		case has(`verb="WATCH"`):
		case has(`resource="events"`):
			total.events += n
		case has(`resource="nodes"`):
			if total.nodes += n; has(`code="409"`) {
				total.conflicts += n
			}
		}
	}
	return total
}

// peakMemory does not use the exit status, whose peak includes that of the parent.
func peakMemory(b *testing.B, p *process.Process) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", p.ID()))
	match := regexp.MustCompile(`VmHWM:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		b.Fatalf("found no peak memory of the manager (%v)", err)
	}
	return 1024 * number(b, string(match[1]))
}

func number(b *testing.B, text string) float64 {
	n, err := strconv.ParseFloat(text, 64)
	if err != nil {
		b.Fatal(err)
	}
	return n
}
