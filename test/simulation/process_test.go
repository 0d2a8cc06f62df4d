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
	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/informer"
	"github.com/ccmkit/ccmkit/internal/rig"
	"github.com/ccmkit/ccmkit/nodelifecycle"
	"github.com/ccmkit/ccmkit/routes"
	"github.com/ccmkit/ccmkit/volumes"
)

// stopWithin is how long the controllers may take to end.
const stopWithin = 2 * time.Second

// clientNames are those of a process's API clients. Each controller has its own, so
// that two who ask the same at once cannot swap fates.
var clientNames = []string{"informers", "routes", "health", "initializer", "lifecycle", "attacher", "explainer", "balancers"}

// process is one life of a manager with every controller, at default timings.
type process struct {
	*rig.Freezer
	ctx     context.Context
	cancel  context.CancelFunc
	clients map[string]*fake.Client
	running atomic.Int32
	// started is when it began, and awakeSince that or the end of its last pause.
	started, awakeSince time.Time
	// It may have been given another account's credentials, or another cluster's kubeconfig.
	wrongAccount, wrongCluster bool

	// told holds the names of the Pods that were told who has their volume.
	told sync.Map
	// nodes is its cache, which has shown the UIDs in seen and the claims in claims.
	nodes        cache.Store
	seen, claims sync.Map
	// routed holds the initialized Nodes that it has called routable.
	routed map[types.UID]bool

	// foundAt is when a status last showed it some machine, or else when metadata first did.
	foundAt time.Time
	// knowsAccount means that one of those cannot have been a dead namesake in another account.
	knowsAccount bool
	// deniedAt is when it first learnt that a machine is gone, and could believe it: the
	// Node was not new, and the cloud had found another.
	deniedAt map[*machine]time.Time
	// unwitnessedAt is its last deletion that no Ready Node vouched for.
	unwitnessedAt time.Time

	// inherited are the routes that the cloud had when it started, and listed those of
	// its last listing.
	inherited, listed []cloudprovider.Route
	hasListed         bool
	// unsettled holds the destinations whose last write may or may not have landed, and
	// contested those that another process was the last to write while it was awake.
	unsettled, contested map[netip.Prefix]bool
	// fewStrays means that it has had reason to delete working routes with no Node.
	fewStrays bool
}

func (p *process) dead() bool { return p.ctx.Err() != nil }

// processes returns those that are alive.
func (w *world) processes() []*process {
	return filter([]*process{w.deposed, w.process}, func(p *process) bool { return p != nil && !p.dead() })
}

func (w *world) startProcess() {
	p := &process{
		started: time.Now(), awakeSince: time.Now(), inherited: w.cloud.Routes(),
		wrongAccount: w.during(wrongAccount), wrongCluster: w.during(wrongCluster),
		clients: map[string]*fake.Client{}, routed: map[types.UID]bool{},
		deniedAt:  map[*machine]time.Time{},
		unsettled: map[netip.Prefix]bool{}, contested: map[netip.Prefix]bool{},
	}
	w.note("process", "starts (wrong account: %t, wrong cluster: %t)", p.wrongAccount, p.wrongCluster)
	ctx := informer.WithSet(klog.NewContext(background, klog.Logger{}), &informer.Set{})
	p.ctx, p.cancel = context.WithCancel(ctx)
	w.process = p

	cluster := w.cluster
	if p.wrongCluster {
		cluster = w.otherCluster()
	}
	var clients []*fake.Client
	for _, name := range clientNames {
		p.clients[name] = w.newClient(p, cluster, name)
		clients = append(clients, p.clients[name])
	}
	p.Freezer = rig.NewFreezer(clients...)

	for _, controller := range w.controllers(p) {
		p.running.Add(1)
		go func() {
			defer p.running.Add(-1)
			if err := controller.Run(p.ctx); !p.dead() {
				w.do(func() { w.breaks(ruleKeepsRunning, "Run returned %v", err) })
			}
		}()
	}
}

func (w *world) controllers(p *process) []rig.Controller {
	cloud := must(cloudprovider.Wrap(w.provider(p), cloudprovider.WrapOptions{}))
	nodes := informers.NewSharedInformerFactory(p.clients["informers"], 0).Core().V1().Nodes()
	must(nodes.Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: p.see, UpdateFunc: func(_, node any) { p.see(node) },
	}))
	p.nodes = nodes.Informer().GetStore()
	events, exclude := &recorder{world: w, process: p}, labels.SelectorFromSet(labels.Set{excludeLabel: "true"})

	all := []rig.Controller{
		rig.RunFunc(func(ctx context.Context) error { nodes.Informer().RunWithContext(ctx); return nil }),
		must(routes.New(p.clients["routes"], w.nodesFor(p, "routes", nodes), cloud, routes.Options{
			ClusterCIDRs: clusterCIDRs, ExcludeNodes: exclude, Recorder: events,
		})),
	}
	if p.wrongCluster {
		return all // No rule is about the objects of that cluster.
	}
	nodesFor := func(controller string) rig.Nodes { return w.nodesFor(p, controller, nodes) }
	all = append(all, w.balancerControllers(p, nodesFor("balancers"), cloud, events)...)
	if !w.stockRBAC {
		all = append(all, must(nodelifecycle.New(p.clients["health"], nodesFor("health"), nodelifecycle.Options{
			Cloud: cloud, ManageTaints: w.manageTaints, ExcludeNodes: exclude, Recorder: events,
		})))
	}
	return append(all,
		must(cloudnode.NewInitializer(p.clients["initializer"], nodesFor("initializer"), cloud,
			cloudnode.InitializerOptions{ExcludeNodes: exclude, Recorder: events})),
		must(cloudnode.NewLifecycle(p.clients["lifecycle"], nodesFor("lifecycle"), cloud, cloudnode.LifecycleOptions{
			Fence: w.fence, StopSilentAfter: w.stopAfter, ExcludeNodes: exclude, Recorder: events,
		})),
		must(volumes.NewAttachmentController(p.clients["attacher"], cloud, volumes.AttachmentOptions{
			AttacherName: driver, Recorder: events,
		})),
		must(volumes.NewMultiAttachController(p.clients["explainer"], nodesFor("explainer"), volumes.MultiAttachOptions{
			Recorder: events,
		})))
}

// kill ends the leader, and plans its successor.
func (w *world) kill(when string) {
	w.killFor(pick(w.dice, 0, w.between(0, 20*time.Second), w.between(0, time.Minute)), when)
}

// restart is kill with a successor that starts as soon as one can.
func (w *world) restart(when string) { w.killFor(0, when) }

func (w *world) killFor(gap time.Duration, when string) {
	if w.process.dead() {
		return
	}
	w.note("process", "dies %s", when)
	w.stopProcess(w.process)
	w.after(stopWithin+w.untilCalm(gap), w.startProcess)
}

// stopProcess makes a process's calls fail from now on.
func (w *world) stopProcess(p *process) {
	p.cancel()
	p.Wake(0)
	w.after(stopWithin, func() {
		if n := p.running.Load(); n > 0 {
			w.breaks(ruleNoLeak, "%d controllers still run %v after their context ended", n, stopWithin)
		}
	})
}

// restartDuring has the processes that start during a spell misconfigured, and
// restarts them as often as a crash loop might.
func (w *world) restartDuring(s spell) (lasts time.Duration) {
	lasts = w.untilCalm(w.between(time.Minute, 6*time.Minute))
	w.cast(s, lasts)
	w.kill("before its configuration changes")
	period := pick(w.dice, time.Hour, time.Hour, 90*time.Second, 40*time.Second)
	for at := period; at < lasts; at += period {
		w.after(at, func() { w.kill("again") })
	}
	w.after(lasts, func() { w.kill("before its configuration is mended") })
	return lasts
}

// mayWrite is the last word before a write lands. The leader may die here, on
// either side of the write.
func (w *world) mayWrite(p *process, what string) bool {
	w.writer = p
	w.timeline.setLastWrite(what)
	if p == w.deposed {
		w.counts[deposedWrite]++
		w.note("process", "the former leader makes %s", what)
		return true
	}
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

// recorder puts Events into the timeline. It cannot wait for the world, which may
// have ended when a controller flushes its Events.
type recorder struct {
	record.EventRecorder
	world   *world
	process *process
}

func (r *recorder) Event(about runtime.Object, _, reason, message string) {
	if r.process.dead() {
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
	if hasAdoptionRemedy(message) {
		r.world.toldOfAdoption.Store(name, true)
	}
	// A process that is really frozen would have said none of this yet.
	if !r.process.Frozen() {
		r.world.note("event", "%s %s: %s", name, reason, message)
		r.world.timeline.setLastWrite(fmt.Sprintf("the Event %s about %s", reason, name))
	}
}
