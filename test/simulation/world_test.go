package simulation

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/ccmkit/ccmkit/fake"
	"github.com/ccmkit/ccmkit/internal/timing"
)

// background is the context of the world's own calls, which never wait.
var background = context.Background()

// world is everything but the controllers. Only the bubble's first goroutine
// touches it, apart from the timeline; others go through do.
type world struct {
	setting
	stopping
	// dice are those of the appointment or call at hand.
	dice
	seed  uint64
	draws map[string]uint64
	// plot is nil in a seed with random incidents, and cue while no step of it waits.
	plot *plot
	cue  *cue

	cloud       *fake.Cloud
	cluster     *fake.Cluster
	nodes       mirror[*v1.Node]
	pods        mirror[*v1.Pod]
	attachments mirror[*storagev1.VolumeAttachment]
	balancing

	machines []*machine
	// poweredOff are those that the controllers have stopped.
	poweredOff []*machine
	byUID      map[types.UID]*machine
	// lost holds the Nodes that a restore of etcd took away.
	lost      map[types.UID]bool
	workloads []*workload
	// hosts holds the names of the Nodes that have had a VolumeAttachment.
	hosts map[string]bool
	// process is the leader, and deposed the paused one that it took over from, or nil.
	process, deposed *process
	// writer is the process whose write landed last.
	writer *process

	// calmAt is when every fault has ended, and spells say when each kind does.
	calmAt time.Time
	spells map[spell]time.Time
	// crashIn counts down the writes until the process dies.
	crashIn                        int
	crashAtAttach, crashAtDeletion bool
	// unwitnessedAt is the last deletion that no Ready Node vouched for.
	unwitnessedAt time.Time
	// lastReady is when a Ready Node last changed, or ceased to be one.
	lastReady time.Time
	// staleUntil is when the controllers' caches are sure to be current again.
	staleUntil time.Time
	// stalls say until when the watches of each resource stall, or of all.
	stalls map[string]time.Time
	// pauseIn counts down the calls of the kind pauseAfter until the leader is paused.
	pauseAfter string
	pauseIn    int
	// toldOfAdoption holds the names of the Nodes that had an Event with that remedy.
	toldOfAdoption sync.Map
	// origins are those of the routes that the controllers made, by their handles.
	origins map[string]origin
	// removedAt is when a destination last lost a route to its own Node.
	removedAt map[netip.Prefix]time.Time
	// tampered holds the destinations that an outsider was the last to write.
	tampered map[netip.Prefix]bool
	// unknowable holds those where a fault beyond the limits on routes has ever struck.
	unknowable map[netip.Prefix]bool

	agenda   []appointment
	requests chan func()

	timeline    timeline
	counts      map[string]int
	violation   string
	convergence time.Duration
}

type appointment struct {
	at   time.Time
	act  func()
	dice dice
}

func newWorld(seed uint64) *world {
	w := &world{
		dice: newDice(seed, ""), seed: seed, draws: map[string]uint64{},
		cluster: fake.NewCluster(), byUID: map[types.UID]*machine{}, spells: map[spell]time.Time{},
		origins: map[string]origin{}, removedAt: map[netip.Prefix]time.Time{},
		tampered: map[netip.Prefix]bool{}, unknowable: map[netip.Prefix]bool{},
		stalls: map[string]time.Time{}, lost: map[types.UID]bool{}, hosts: map[string]bool{},
		requests: make(chan func()), counts: map[string]int{},
	}
	w.setting = drawSetting(w.dice)
	w.stopping = drawStopping(newDice(seed, "stopping"), w.setting)
	w.balanced = newDice(seed, "Services").oneIn(3)
	w.drawPlot()
	w.cloud = fake.NewCloud(fake.CloudOptions{RouteConflict: w.routeConflict})
	all := metav1.ListOptions{}
	w.nodes = newMirror(must(w.cluster.CoreV1().Nodes().Watch(background, all)), w.nodeChanged)
	w.pods = newMirror(must(w.cluster.CoreV1().Pods(namespace).Watch(background, all)), w.podChanged)
	w.attachments = newMirror(must(w.cluster.StorageV1().VolumeAttachments().Watch(background, all)), w.attachmentChanged)
	w.watchServices()
	return w
}

// begin sets a scene that is old enough for no rule about new Nodes to apply.
func (w *world) begin() {
	const age = 10 * time.Minute
	w.timeline.start = time.Now().Add(age)
	shortest := 4 * time.Minute
	if w.plot != nil {
		shortest = 8 * time.Minute
	}
	w.calmAt = w.timeline.start.Add(w.between(shortest, 9*time.Minute))
	w.note("world", "%v", w.setting)
	w.addMachines()
	w.addExtraWorkers()
	w.addForeignRoutes()
	w.addWorkloads()
	time.Sleep(age)

	for _, m := range w.machines {
		w.startKubelet(m)
	}
	w.playKubernetes()
	w.startProcess()
	if w.plot != nil {
		w.planPlot()
		return
	}
	if !w.undisturbed {
		w.planIncidents()
	}
	w.planSilences()
	w.planServices()
}

// close ends the controllers, and serves their last calls.
func (w *world) close() {
	violation := w.violation
	w.agenda, w.cue, w.violation = nil, nil, ""
	for _, p := range w.processes() {
		w.stopProcess(p)
	}
	w.runUntil(time.Now().Add(stopWithin + time.Millisecond))
	if violation != "" {
		w.violation = violation
	}
	w.nodes.watch.Stop()
	w.pods.watch.Stop()
	w.attachments.watch.Stop()
	w.services.watch.Stop()
}

// runUntil keeps appointments and serves the controllers, unless a rule is broken.
func (w *world) runUntil(end time.Time) {
	for w.violation == "" && time.Now().Before(end) {
		next := end
		if len(w.agenda) > 0 && w.agenda[0].at.Before(end) {
			next = w.agenda[0].at
		}
		if serve := w.awaitRequest(next); serve != nil {
			serve()
			w.observe(byControllers)
			w.takeCue()
		} else if next.Before(end) {
			due := w.agenda[0]
			w.agenda, w.dice = slices.Delete(w.agenda, 0, 1), due.dice
			due.act()
		}
	}
}

// awaitRequest returns nil if there is none by the given time. One that comes at just
// that time counts, since a select would choose at random.
func (w *world) awaitRequest(until time.Time) (serve func()) {
	select {
	case serve = <-w.requests:
		return serve
	case <-timing.After(time.Until(until)):
	}
	synctest.Wait()
	select {
	case serve = <-w.requests:
	default:
	}
	return serve
}

// do runs f in the world, on behalf of another goroutine.
func (w *world) do(f func()) {
	done := make(chan struct{})
	w.requests <- func() {
		defer close(done)
		f()
	}
	<-done
}

// after makes an appointment.
func (w *world) after(d time.Duration, act func()) {
	at := time.Now().Add(d)
	i := len(w.agenda)
	for i > 0 && w.agenda[i-1].at.After(at) {
		i--
	}
	w.agenda = slices.Insert(w.agenda, i, appointment{at, act, w.split()})
}

// untilCalm shortens a fault that would outlast calmAt.
func (w *world) untilCalm(d time.Duration) time.Duration {
	return max(min(d, time.Until(w.calmAt)), 0)
}

// observe brings the mirrors up to date. Every request waits for the world just
// before it lands, so all changes since the last call have one author.
func (w *world) observe(by author) {
	for more := true; more; {
		synctest.Wait()
		more = w.nodes.step(by) || w.pods.step(by) || w.attachments.step(by) || w.services.step(by)
	}
}

// wrote takes the result of one of the world's own API writes.
func (w *world) wrote(_ any, err error) {
	must(0, err)
	w.observe(byWorld)
}

// must panics on a mistake in the simulation itself.
func must[T any](value T, err error) T {
	if err != nil {
		panic(fmt.Sprintf("the simulation's own call failed: %v", err))
	}
	return value
}
