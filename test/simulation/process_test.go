package simulation

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/ccmkit/ccmkit/cloudnode"
	"github.com/ccmkit/ccmkit/cloudprovider"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// stopWithin is how long the controllers may take to end.
const stopWithin = 2 * time.Second

// process is one life of a manager with every controller, at default timings.
type process struct {
	ctx     context.Context
	cancel  context.CancelFunc
	started time.Time
	running atomic.Int32
	// told holds the names of the Pods that were told who has their volume.
	told sync.Map
	// claims holds each claim that its Node informer has shown.
	claims sync.Map

	// sawNodes means that the cluster has had a Node since it started.
	sawNodes bool
	// inherited are the routes that the cloud had when it started.
	inherited []cloudprovider.Route
	// unsettled holds the destinations whose last write may or may not have landed.
	unsettled map[netip.Prefix]bool
	// unwitnessedAt is its last deletion that no Ready Node vouched for.
	unwitnessedAt time.Time
}

// claim is a Node's having a Pod CIDR.
type claim struct {
	node        types.UID
	destination netip.Prefix
}

func (p *process) see(obj any) {
	node := obj.(*v1.Node)
	for _, destination := range podCIDRs(node) {
		p.claims.Store(claim{node.UID, destination}, true)
	}
}

// sawClaim reports whether the process has been shown a Node of m with that Pod CIDR.
func (w *world) sawClaim(m *machine, destination netip.Prefix) bool {
	for uid, other := range w.byUID {
		if _, saw := w.process.claims.Load(claim{uid, destination}); saw && other == m {
			return true
		}
	}
	return false
}

func (w *world) startProcess() {
	w.note("process", "starts")
	p := &process{started: time.Now(), sawNodes: len(w.nodes.byName) > 0, inherited: w.cloud.Routes(), unsettled: map[netip.Prefix]bool{}}
	p.ctx, p.cancel = context.WithCancel(klog.NewContext(background, klog.Logger{}))
	w.process = p

	cloud := must(cloudprovider.Wrap(w.provider(), cloudprovider.WrapOptions{}))
	nodes := informers.NewSharedInformerFactory(w.client("the Node informer"), 0).Core().V1().Nodes()
	must(nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: p.see, UpdateFunc: func(_, node any) { p.see(node) }}))
	events, exclude := &recorder{world: w, process: p}, labels.SelectorFromSet(labels.Set{excludeLabel: "true"})
	for _, run := range []func(context.Context) error{
		must(routes.New(w.client("routes"), nodes, cloud, routes.Options{ClusterCIDRs: clusterCIDRs, ExcludeNodes: exclude, Recorder: events})).Run,
		must(nodelifecycle.New(w.client("health"), nodes, nodelifecycle.Options{Cloud: cloud, ManageTaints: w.manageTaints, ExcludeNodes: exclude, Recorder: events})).Run,
		must(cloudnode.NewInitializer(w.client("initializer"), nodes, cloud, cloudnode.InitializerOptions{ExcludeNodes: exclude, Recorder: events})).Run,
		must(cloudnode.NewLifecycle(w.client("lifecycle"), nodes, cloud, cloudnode.LifecycleOptions{Fence: w.fence, ExcludeNodes: exclude, Recorder: events})).Run,
		must(volumes.NewAttachmentController(w.client("attacher"), cloud, volumes.AttachmentOptions{AttacherName: driver, Recorder: events})).Run,
		must(volumes.NewMultiAttachController(w.client("explainer"), nodes, volumes.MultiAttachOptions{Recorder: events})).Run,
		func(ctx context.Context) error { nodes.Informer().RunWithContext(ctx); return nil },
	} {
		p.running.Add(1)
		go func() {
			defer p.running.Add(-1)
			if err := run(p.ctx); p.ctx.Err() == nil {
				w.do(func() { w.breaks(ruleKeepsRunning, "Run returned %v", err) })
			}
		}()
	}
}

// kill ends the process, whose calls fail from now on, and plans its successor.
func (w *world) kill(when string) {
	if w.process.ctx.Err() != nil {
		return
	}
	w.note("process", "dies %s", when)
	w.process.cancel()
	w.after(stopWithin+w.untilCalm(pick(w.dice, 0, w.between(0, 20*time.Second), w.between(0, time.Minute))), func() {
		w.checkStopped()
		w.startProcess()
	})
}

func (w *world) checkStopped() {
	if n := w.process.running.Load(); n > 0 {
		w.breaks(ruleNoLeak, "%d controllers still run %v after their context ended", n, stopWithin)
	}
}

// mayWrite is the last word before a write lands. The process may die here, on
// either side of the write.
func (w *world) mayWrite(what string) bool {
	w.timeline.setLastWrite(what)
	if w.crashIn--; w.crashIn != 0 || !time.Now().Before(w.calmAt) {
		return true
	}
	w.counts[diedAtWrite]++
	if w.oneIn(2) {
		w.kill("just before " + what)
		return false
	}
	w.kill("just after " + what)
	return true
}

// recorder puts Events into the timeline. Controllers call it with locks held,
// so it cannot wait for the world.
type recorder struct {
	record.EventRecorder
	world   *world
	process *process
}

func (r *recorder) Event(about runtime.Object, _, reason, message string) {
	if r.process.ctx.Err() != nil {
		return
	}
	var name string
	switch about := about.(type) {
	case *v1.ObjectReference:
		name = about.Name
	case metav1.Object:
		name = about.GetName()
	}
	if reason == "VolumeHeldElsewhere" {
		r.process.told.Store(name, true)
	}
	r.world.note("event", "%s %s: %s", name, reason, message)
	r.world.timeline.setLastWrite(fmt.Sprintf("the Event %s about %s", reason, name))
}
